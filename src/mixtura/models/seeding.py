"""Greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from mixtura.arrays import Array, Random
from mixtura.backends import Chunk, Cost
from mixtura.backends.protocol import LocalBackend
from mixtura.kernels import nearest_center
from mixtura.kernels.tiles import allocate_tile, make_strided, pad_to_block
from mixtura.models.kmeans import convert_to_dense

_BLOCK_SIZE = 256  # samples whose weights are summed, to avoid a cumulative sum over all of them
_MIN_BLOCKS = 16


def compute_squared_distances(X: Any, centers: Array, max_distances: Array | None = None) -> Array:
    """Return the squared distances (n_centers, n_samples), clipped to each sample's `max_distances`."""
    if sparse.issparse(X):
        X = X.astype(np.float64, copy=False)
        squared_norms = sparse.csr_array((X.data**2, X.indices, X.indptr), X.shape) @ np.ones(X.shape[1])
        distances = (X @ np.multiply(centers.T, -2.0, order="C")).T
        distances += np.vecdot(centers, centers)[:, None]
        distances += squared_norms
        return distances.clip(0, max_distances, out=distances)
    distances = np.empty((len(centers), len(X)), X.dtype)
    max_distances = np.empty(0, X.dtype) if max_distances is None else max_distances
    tile = allocate_tile(pad_to_block(X.shape[1]) + 1, X.dtype)
    centers = np.array(centers, X.dtype, order="C")
    nearest_center.compute_squared_distances(make_strided(X), centers, max_distances, tile, distances)
    return distances


def _evaluate_candidates(
    chunk: Chunk, candidates: Array, nearest_distances: Array
) -> tuple[Array, list[tuple[slice, Array]]]:
    """Return the inertia with each of `candidates` as one more center, and the resulting distances."""
    distances = compute_squared_distances(chunk.X, candidates, nearest_distances[chunk.rows])
    inertias = distances.sum(axis=1) if chunk.weights is None else distances @ chunk.weights
    return inertias.astype(np.float64), [(chunk.rows, distances)]


def find_quantile_indices(weights: Array, quantiles: Array) -> Array:
    """Return the indices at which the cumulative fraction of `weights` exceeds `quantiles`."""
    if len(weights) <= _MIN_BLOCKS * _BLOCK_SIZE:
        cumulative = weights.cumsum(dtype=np.float64)
        return cumulative[:-1].searchsorted(quantiles * cumulative[-1], side="right")
    block_ends = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK_SIZE)).cumsum(dtype=np.float64)
    targets = quantiles * block_ends[-1]
    blocks = block_ends[:-1].searchsorted(targets, side="right")
    indices = np.minimum(blocks[:, None] * _BLOCK_SIZE + np.arange(_BLOCK_SIZE), len(weights) - 1)
    remainders = targets - np.where(blocks > 0, block_ends[blocks - 1], 0)
    offsets = (remainders >= weights[indices[:, :-1]].cumsum(axis=1, dtype=np.float64).T).sum(axis=0)
    return indices[np.arange(len(indices)), offsets]


def kmeans_plus_plus(data: LocalBackend, n_centers: int, rng: Random) -> Array:
    """Return the indices of the initial centers. It consumes `rng` as scikit-learn does."""
    X = data.X
    weights = data.weights
    n_trials = 2 + int(math.log(n_centers))
    effective_width = X.nnz / data.n_rows * 10 if sparse.issparse(X) else X.shape[1]
    cost = Cost(effective_width * (0.3 + 0.05 * n_trials) + n_trials)
    nearest_distances = np.full(data.n_rows, np.inf, np.float64 if sparse.issparse(X) else X.dtype)
    candidates = find_quantile_indices(
        np.ones(data.n_rows) if weights is None else weights, rng.random_sample(1)
    )
    center_indices = []
    while True:
        inertias, chunk_distances = data.reduce(
            _evaluate_candidates, convert_to_dense(X[candidates]), nearest_distances, cost=cost
        )
        best = inertias.argmin()
        center_indices.append(candidates[best])
        if len(center_indices) == n_centers:
            return np.array(center_indices)
        for span, distances in chunk_distances:
            nearest_distances[span] = distances[best]
        potentials = nearest_distances if weights is None else nearest_distances * weights
        candidates = find_quantile_indices(potentials, rng.random_sample(n_trials))
