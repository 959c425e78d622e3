"""An E step for many Gaussians that evaluates, per block of samples, only the candidate components.

The components that are skipped hold at most the fraction `tolerance` of any sample's density, so each
sample's log density and responsibilities are within `tolerance` of the exact ones.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk
from mixtura.families.distribution import OutputFlags, Posterior
from mixtura.kernels.pruning import DensityBounds, find_candidate_components
from mixtura.kernels.simd import REGISTER_BYTES, VECTOR_REGISTERS
from mixtura.kernels.tiles import allocate_tile, make_strided, pad_to_block

MIN_COMPONENTS, MIN_SAMPLES = 128, 512
_BLOCK_OVERHEAD_NS = 80e3  # the interpreter's time per block


def make_bounds(weights: Array, params: Any, dtype: np.dtype, tolerance: float) -> DensityBounds:
    (K, D), precision_cholesky = params.means.shape, params.precision_cholesky.astype(np.float64)
    means = params.means.astype(dtype).astype(np.float64)
    lower_precisions = upper_precisions = (
        precision_cholesky**2
        if precision_cholesky.ndim == 2
        else np.einsum("kij,kij->kj", precision_cholesky, precision_cholesky)
    )
    if precision_cholesky.ndim == 3:  # a precision lies between two multiples of its own diagonal
        normalized = precision_cholesky / np.sqrt(upper_precisions)[:, None, :]
        values = np.linalg.eigvalsh(normalized.mT @ normalized)
        lower_precisions, upper_precisions = (
            upper_precisions * (values[:, :1] - 1e-12).clip(0),
            upper_precisions * values[:, -1:],
        )
    origin = np.median(means[:: 1 + K // 64], axis=0).astype(dtype)
    scales = np.sqrt(np.median(upper_precisions[:: 1 + K // 64], axis=0)).astype(dtype)
    centers, curvatures, max_log_joints = (
        (means - origin) * scales,
        lower_precisions / scales.astype(np.float64) ** 2 / 2,
        params.constants + np.log(weights),
    )
    if np.median(curvatures.min(axis=1) / (curvatures.mean(axis=1) + 1e-300)) > 0.6:  # nearly spherical
        curvatures = curvatures.min(axis=1, keepdims=True)
    # Shrinking the two negative terms by this covers the rounding of all three in float32.
    safety_factor, terms = (
        1 - 4 * (2 * D + 6) * 2.0**-24,
        np.zeros((pad_to_block(K), D + curvatures.shape[1] + 1), np.float32),
    )
    terms[:K, :D], terms[:K, D:-1], terms[K:, -1] = (
        2 * curvatures * centers,
        -safety_factor * curvatures,
        -np.inf,
    )
    terms[:K, -1] = (
        max_log_joints
        + (1 - safety_factor) * np.abs(max_log_joints)
        - safety_factor * (curvatures * centers**2).sum(axis=1)
    )
    return DensityBounds(
        origin, scales, terms, means, upper_precisions, max_log_joints, math.log(K / tolerance) + 0.1
    )


def _find_candidates(X: Array, bounds: DensityBounds) -> tuple[Array, Array]:
    (K, D), float32 = bounds.means.shape, np.dtype(np.float32)
    labels, bits = np.empty(len(X), np.intp), np.zeros((len(X), -(-K // 64)), "<u8")
    buffers = (
        allocate_tile(pad_to_block(D), X.dtype),
        allocate_tile(2 * D + 2, float32),
        np.empty((pad_to_block(K) + 1) * VECTOR_REGISTERS * REGISTER_BYTES // 4, float32),
    )
    find_candidate_components(make_strided(X), bounds, *buffers, labels, bits.view(np.uint8))
    return labels, bits


def compute_pruned_posterior(
    chunk: Chunk,
    bounds: DensityBounds,
    per_pair: float,
    outputs: OutputFlags,
    run_subset_e_step: Callable[[Chunk, Array], Posterior],
) -> Posterior | None:
    """Return the posterior, or None if the components overlap too much for pruning to save time."""
    X, K = chunk.X, len(bounds.max_log_joints)
    if (
        not np.isfinite(bounds.terms[:K]).all()
        or np.bitwise_count(_find_candidates(X[:: len(X) // 64][:64], bounds)[1]).sum() > 64 * K / 32
    ):
        return None
    labels, bits = _find_candidates(X, bounds)
    order, block_size = (
        np.argsort(labels.astype(np.min_scalar_type(K)), kind="stable"),
        64 * math.ceil(math.sqrt(_BLOCK_OVERHEAD_NS / per_pair / min(1, K / len(X))) / 64),
    )
    block_starts = np.arange(0, len(X), block_size)
    candidate_masks = np.unpackbits(
        np.bitwise_or.reduceat(bits[order], block_starts).view(np.uint8), axis=1, count=K, bitorder="little"
    )
    objective, counts, moments = 0.0, np.zeros(K), None
    densities = np.empty(len(X) * outputs.densities, X.dtype)
    responsibilities = np.zeros((K * outputs.responsibilities, len(X)), X.dtype).T
    for start, candidates in zip(block_starts, map(np.flatnonzero, candidate_masks), strict=True):
        indices = order[start : start + block_size]
        result = run_subset_e_step(
            Chunk(X[indices], None if chunk.weights is None else chunk.weights[indices], chunk.rows),
            candidates,
        )
        objective += result.objective
        if outputs.moments:
            moments = np.zeros((K, *result.moments.shape[1:])) if moments is None else moments
            counts[candidates] += result.counts
            moments[candidates] += result.moments
        if outputs.densities:
            densities[indices] = result.densities
        if outputs.labels:
            labels[indices] = candidates[result.labels]
        if outputs.responsibilities:
            responsibilities[indices[:, None], candidates] = result.responsibilities
    return Posterior(objective, counts, moments, densities, labels, responsibilities)
