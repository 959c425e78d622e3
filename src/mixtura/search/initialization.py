"""Initial responsibilities (K, n_samples) of a mixture."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends import InMemory
from mixtura.backends.protocol import LocalBackend
from mixtura.families.distribution import Distribution
from mixtura.models.kmeans import CenterShiftCriterion, KMeansModel, compute_labels
from mixtura.models.seeding import kmeans_plus_plus
from mixtura.search.config import SearchConfig
from mixtura.search.kmeans import compute_quick_labels

INIT_METHODS = "kmeans", "k-means++", "random", "random_from_data"
_MAX_DENSE_VALUES = 2**22


def encode_one_hot(labels: Array, n_components: int) -> Any:
    """Return the indicators (K, n_samples) of `labels`, as a sparse array if they are large."""
    if len(labels) * n_components <= _MAX_DENSE_VALUES:
        return labels == np.arange(n_components)[:, None]
    shape = n_components, len(labels)
    return sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), shape)


class Initializer:
    """Partitions of `data` in the family's embedding. They are cached, so that candidates share starts."""

    def __init__(
        self, data: LocalBackend, family: Distribution, *, method: str, rng: Random, config: SearchConfig
    ) -> None:
        self.data = data
        self.method = method
        self.rng = rng
        self.config = config
        self.has_common_scale = family.comparable_columns
        points = family.embed(data.X)
        sample_weight = np.ones(len(points)) if data.weights is None else data.weights
        self.normalized_weights = sample_weight / data.total_weight
        self.centered = points - points[0]  # a constant feature is then exactly 0
        self.centered -= self.normalized_weights @ self.centered
        is_trimmed = family.trims_initialization and len(points) > config.trim_min_samples
        self.inlier_mask = self._find_inliers() if is_trimmed else None
        self._labels: dict[tuple[int, int], Array] = {}

    @cached_property
    def standardized(self) -> Array:
        if self.has_common_scale:
            return self.centered
        deviations = np.sqrt(self.normalized_weights @ self.centered**2)
        return self.centered / np.where(deviations > 0, deviations, 1)

    @cached_property
    def whitened(self) -> Array:
        points = self.standardized
        if points.shape[1] > min(self.config.max_whitened_features, len(points) / 4):
            return points
        eigenvalues, eigenvectors = np.linalg.eigh((points.T * self.normalized_weights) @ points)
        return points @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + 1e-6))

    def _find_inliers(self) -> Array:
        """Return the mask of the samples in dense regions, since k-means would put centers on outliers."""
        points = self.standardized
        tree = KDTree(points[:: 1 + len(points) // 1000])
        distances = tree.query(points, [self.config.trim_neighbor_rank])[0][:, 0]
        return distances <= np.quantile(distances, self.config.trim_inlier_fraction)

    def _encode_labels(self, labels: Array, n_components: int) -> Array:
        responsibilities = encode_one_hot(labels, n_components)
        return responsibilities if self.inlier_mask is None else responsibilities * self.inlier_mask

    def _wrap_points(self, points: Array) -> InMemory:
        # The precision of the data needs no kernel beyond those that k-means on the data would compile.
        dtype = np.float32 if self.data.X.dtype == np.float32 else np.float64
        weights = (
            self.data.weights if self.inlier_mask is None else self.normalized_weights * self.inlier_mask
        )
        return InMemory(np.ascontiguousarray(points, dtype), weights, self.data.n_jobs)

    def draw_varied_partition(self, n_components: int, attempt: int) -> Array:
        """Run k-means on the centered, standardized and whitened points in turn, the first two with swaps."""
        if self.method != "kmeans" or n_components == 1:
            return self.draw_partition(n_components)
        if (n_components, attempt) not in self._labels:
            points = (
                self.whitened if attempt % 3 == 2 else self.standardized if attempt % 3 else self.centered
            )
            self._labels[n_components, attempt] = compute_quick_labels(
                self._wrap_points(points), n_components, self.rng, use_swaps=attempt < 2
            )
        return self._encode_labels(self._labels[n_components, attempt], n_components)

    def draw_seed_indices(self, n_components: int) -> Array:
        if self.method == "random_from_data":
            return self.rng.choice(len(self.centered), size=n_components, replace=False)
        return kmeans_plus_plus(self._wrap_points(self.centered), n_components, self.rng)

    def draw_partition(self, n_components: int) -> Array:
        """Draw responsibilities by scikit-learn's method of the same name."""
        n_samples = len(self.centered)
        if n_components == 1 and self.method == "kmeans":
            return np.ones((1, n_samples))
        if self.method == "random":
            responsibilities = self.rng.uniform(size=(n_samples, n_components)).T
            return responsibilities / responsibilities.sum(axis=0)
        points = self._wrap_points(self.centered)
        model = KMeansModel.from_data(points)
        centers = model.create(points.X[self.draw_seed_indices(n_components)])
        if self.method == "kmeans":
            stop = CenterShiftCriterion(1e-4 * float(np.mean(self.normalized_weights @ self.centered**2)))
            max_iter = 8 if self.has_common_scale else 300  # on categories, converged k-means is no better
            centers = em.run(model, points, centers, stop=stop, max_iter=max_iter, slack=None).params
        return self._encode_labels(
            points.map(compute_labels, centers, cost=model.cost(centers)), n_components
        )
