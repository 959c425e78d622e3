"""The subsample on which a search on large data runs."""

from collections.abc import Callable

import numpy as np

from mixtura.arrays import Array, Random
from mixtura.backends import Backend, Chunk, Cost
from mixtura.backends.protocol import LocalBackend
from mixtura.search.config import SearchConfig

type LossFunction = Callable[[Chunk], Array]


def subsample_with_outliers(
    data: Backend,
    size: int,
    *,
    compute_losses: LossFunction,
    reference_data: LocalBackend,
    cost: Cost,
    rng: Random,
    config: SearchConfig,
) -> tuple[LocalBackend, float]:
    """Return an unbiased weighted subsample that includes the worst-fitted samples, and the others' weight.

    A small, distant cluster can determine the objective, and a uniform subsample would miss it. Only samples
    whose loss exceeds nearly all of those in `reference_data`, a uniform subsample, are collected.
    """
    reference_losses = reference_data.map(compute_losses)
    max_outliers = size // config.outlier_fraction_divisor
    rank = min(len(reference_losses) - 1, 2 + 2 * max_outliers * len(reference_losses) // data.n_rows)
    threshold = -np.partition(-reference_losses, rank)[rank]
    chunk_outliers = data.reduce(_find_outliers, compute_losses, threshold, max_outliers, cost=cost)
    indices, losses = (np.concatenate(arrays) for arrays in zip(*chunk_outliers, strict=True))
    outlier_indices = np.sort(indices[np.argsort(-losses, kind="stable")[:max_outliers]])

    drawn_indices, draw_counts = data.draw_indices(size - len(outlier_indices), rng)
    is_inlier = ~np.isin(drawn_indices, outlier_indices)
    indices = np.union1d(outlier_indices, drawn_indices)
    subsample = data.take(indices)
    weights = np.ones(len(indices)) if subsample.weights is None else subsample.weights.copy()
    inlier_total = data.total_weight - weights[np.searchsorted(indices, outlier_indices)].sum()
    inlier_weight = inlier_total / max(draw_counts[is_inlier].sum(), 1)
    weights[np.searchsorted(indices, drawn_indices[is_inlier])] = inlier_weight * draw_counts[is_inlier]
    return subsample.with_weights(weights), inlier_weight


def _find_outliers(
    chunk: Chunk, compute_losses: LossFunction, threshold: float, max_count: int
) -> list[tuple[Array, Array]]:
    losses = compute_losses(chunk)
    indices = np.flatnonzero(losses > threshold)
    indices = indices[np.argsort(-losses[indices], kind="stable")[:max_count]]
    return [(indices + chunk.rows.start, losses[indices])]
