"""k-means as EM with hard assignments (Bishop, section 9.1). The objective is minus the inertia J."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mixtura.arrays import Array
from mixtura.backends import Backend, Chunk, Cost
from mixtura.em import Model, Step
from mixtura.kernels import nearest_center
from mixtura.kernels.simd import FLOAT64_LANES
from mixtura.kernels.sparse import allocate_aligned_table, get_csr_arrays
from mixtura.kernels.tiles import allocate_tile, make_strided, pad_to_block

# An empty array tells a kernel to skip that input or output.
_NO_WEIGHTS = np.empty(0)
_NO_SUMS = np.empty((0, 0))
_NO_LABELS = np.empty(0, np.int32)


class KMeansParams(NamedTuple):
    centers: Array  # (K, D), float64
    kernel_centers: Any  # the centers in the kernel's layout
    inertia_decrease: float = 0.0  # caused by the M step that produced these centers, at fixed labels
    center_shifts: Array | None = None  # of that M step, if the model records them


class KMeansStats(NamedTuple):
    objective: float
    counts: Array  # (K,)
    residual_sums: Array  # (K, D): Σ w (x - center)
    errors: Array  # (K,): each cluster's term of the inertia
    label_hash: int


class _DistantSample(NamedTuple):
    squared_distance: float
    values: Array
    weight: float
    label: int


def _assign_samples(chunk: Chunk, params: KMeansParams, sums: Array, labels: Array) -> int:
    """Fill `sums` and `labels`, and return the hash of the labels."""
    X = chunk.X
    weights = _NO_WEIGHTS if chunk.weights is None else chunk.weights
    if sparse.issparse(X):
        columns, norms = params.kernel_centers
        products = np.empty(columns.shape[1])
        return nearest_center.assign_sparse(
            get_csr_arrays(X), weights, columns, norms, products, sums, labels
        )
    screening_data = params.kernel_centers
    tile = allocate_tile(pad_to_block(X.shape[1]), X.dtype)
    screening_tile = allocate_tile(nearest_center.count_screening_rows(screening_data), np.dtype(np.float32))
    samples = make_strided(np.ascontiguousarray(X))
    return nearest_center.assign_dense(samples, weights, screening_data, tile, screening_tile, sums, labels)


def compute_labels(chunk: Chunk, params: KMeansParams) -> Array:
    """Return each sample's nearest center (9.2), the first on a tie, or -1 if no dense distance is finite."""
    labels = np.empty(chunk.X.shape[0], np.int32)
    _assign_samples(chunk, params, _NO_SUMS, labels)
    return labels


def compute_nearest_distances(chunk: Chunk, params: KMeansParams) -> Array:
    """Return the squared distance from each sample to its nearest center."""
    labels = compute_labels(chunk, params)
    X = chunk.X
    if sparse.issparse(X):
        entries = X.tocoo()
        terms = entries.data * (entries.data - 2 * params.centers[labels[entries.row], entries.col])
        return np.maximum(np.bincount(entries.row, terms, X.shape[0]) + params.kernel_centers[1][labels], 0)
    differences = X - params.centers[labels]
    return np.einsum("nd,nd->n", differences, differences)


def convert_to_dense(X: Any) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


@dataclass(frozen=True)
class KMeansModel(Model[KMeansParams, KMeansStats]):
    """The M step reads `data` only to relocate an empty cluster."""

    data: Backend
    dtype: np.dtype
    nnz_per_sample: float | None = None  # None for dense data

    @classmethod
    def from_data(cls, data: Any, metadata_sample: Any = None) -> KMeansModel:
        """`metadata_sample` holds some of the samples, if `data` is not in memory."""
        X = (metadata_sample or data).X
        return cls(data, X.dtype, X.nnz / X.shape[0] if sparse.issparse(X) else None)

    def create(self, centers: Array, inertia_decrease: float = 0.0) -> KMeansParams:
        centers = np.asarray(centers, np.float64)
        if self.nnz_per_sample is None:
            return KMeansParams(
                centers, nearest_center.make_screening_data(centers, self.dtype), inertia_decrease
            )
        columns = allocate_aligned_table(*centers.shape[::-1])
        columns[:, : len(centers)] = centers.T
        return KMeansParams(centers, (columns, np.einsum("kd,kd->k", centers, centers)), inertia_decrease)

    @staticmethod
    def sweep(chunk: Chunk, params: KMeansParams) -> KMeansStats:
        K, D = params.centers.shape
        is_sparse = sparse.issparse(chunk.X)
        padded_size = D if is_sparse else pad_to_block(D)
        n_lanes = 1 if is_sparse else FLOAT64_LANES
        sums = allocate_aligned_table(K, padded_size + 2 * n_lanes)
        label_hash = _assign_samples(chunk, params, sums, _NO_LABELS)
        residual_sums = sums[:, :D]
        errors = sums[:, padded_size : padded_size + n_lanes].sum(axis=1)
        counts = sums[:, padded_size + n_lanes]
        if is_sparse:  # the sparse kernel sums the samples, since residuals would be dense
            residual_sums = residual_sums - counts[:, None] * params.centers
        return KMeansStats(-errors.sum(), counts, residual_sums, errors, label_hash)

    def maximize(self, stats: KMeansStats, params: KMeansParams) -> KMeansParams:
        centers = params.centers
        decrease = 0.0
        if not stats.counts.all():
            centers, stats, decrease = self._relocate_empty_clusters(stats, params)
        shifts = stats.residual_sums / np.where(stats.counts > 0, stats.counts, np.inf)[:, None]  # (9.4)
        return self.create(centers + shifts, decrease + float(np.vdot(shifts, stats.residual_sums)))

    def _relocate_empty_clusters(
        self, stats: KMeansStats, params: KMeansParams
    ) -> tuple[Array, KMeansStats, float]:
        """Move each empty cluster to one of the farthest samples. Also return the inertia that this saves."""
        centers = params.centers.copy()
        counts = stats.counts.copy()
        residual_sums = stats.residual_sums.copy()
        empty_indices = np.flatnonzero(counts == 0)
        decrease = 0.0
        samples = self.data.reduce(_find_distant_samples, params, len(empty_indices), cost=self.cost(params))
        samples.sort(key=lambda sample: -sample.squared_distance)
        for index, sample in zip(empty_indices, samples, strict=False):
            if sample.squared_distance > 0:
                residual_sums[sample.label] -= sample.weight * (sample.values - params.centers[sample.label])
                has_other_samples = counts[sample.label] > sample.weight * (1 + 1e-12)
                counts[sample.label] = counts[sample.label] - sample.weight if has_other_samples else 0.0
                centers[index] = sample.values
                counts[index] = sample.weight
                decrease += sample.weight * sample.squared_distance
        return centers, stats._replace(counts=counts, residual_sums=residual_sums), decrease

    def cost(self, params: KMeansParams) -> Cost:
        K, D = params.centers.shape
        if self.nnz_per_sample is not None:
            return Cost(10 + K + self.nnz_per_sample * (2 + K / 8), 4.0 * K * D)
        return Cost(3 + 0.4 * D + K * (0.05 + 0.012 * D), 2.0 * K * D)


def _find_distant_samples(chunk: Chunk, params: KMeansParams, count: int) -> list[_DistantSample]:
    distances = compute_nearest_distances(chunk, params)
    indices = np.argpartition(-distances, min(count, len(distances)) - 1)[:count]
    weights = np.ones(len(indices)) if chunk.weights is None else chunk.weights[indices]
    labels = compute_labels(Chunk(chunk.X[indices], None, chunk.rows), params)
    return list(
        map(
            _DistantSample,
            distances[indices],
            convert_to_dense(chunk.X[indices]),
            weights,
            labels,
            strict=True,
        )
    )


def have_same_labels(before: Step, after: Step) -> bool:
    return bool(before.stats.label_hash == after.stats.label_hash)


def compute_squared_shift(before: Step, after: Step) -> float:
    return float(((after.params.centers - before.params.centers) ** 2).sum())


@dataclass(frozen=True)
class CenterShiftCriterion:
    """scikit-learn's rule: no label changed, or the centers' squared shifts sum to at most `tolerance`."""

    tolerance: float

    def __call__(self, history: Sequence[float], before: Step, after: Step) -> bool:
        return have_same_labels(before, after) or compute_squared_shift(before, after) <= self.tolerance


@dataclass(frozen=True)
class RelativeInertiaCriterion:
    """No label changed, or the M step lowered the inertia by at most the fraction `tolerance`."""

    tolerance: float

    def __call__(self, history: Sequence[float], before: Step, after: Step) -> bool:
        return (
            have_same_labels(before, after)
            or after.params.inertia_decrease <= -self.tolerance * after.objective
        )


def compute_mean_variance(model: KMeansModel, origin: Array) -> float:
    """Return the mean of the features' variances, from the inertia of one cluster that starts at `origin`."""
    params = model.create(origin)
    stats = model.data.reduce(model.sweep, params, cost=model.cost(params))
    inertia = float(-stats.objective - model.maximize(stats, params).inertia_decrease)
    return inertia / model.data.total_weight / origin.size
