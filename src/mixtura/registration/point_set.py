"""A point set in normalized coordinates, with its subsamples and its local and global geometry."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from mixtura.arrays import Array, Random

SEARCH_SAMPLE_SIZE = 2000  # The maximum number of points per set in the pose search.

_NORMALIZATION_SAMPLE_SIZE = 20_000
_MAX_RADIUS_RATIO = 4  # Normalization excludes points beyond this multiple of the upper-quartile radius.

_SPACING_SAMPLE_SIZE = 300
_SPACING_NEIGHBORS = 6
_DUPLICATE_DISTANCE = 1e-9

# An inlier's k-th neighbor distance is at most a multiple of a reference quantile of those distances.
_DENSITY_NEIGHBORS = 8
_MIN_FILTERED_POINTS = 10 * _DENSITY_NEIGHBORS
_REFERENCE_QUANTILE = 0.4
_MAX_NEIGHBOR_DISTANCE_RATIO = 1.6
_MIN_INLIER_FRACTION = 0.55

_MAX_VOLUME_RADIUS = 6  # In root-mean-square radii.
_BOX_SIDE = 4  # In standard deviations.
_MIN_BOX_VARIANCE_RATIO = 0.01  # Gives a flat point set a positive volume.

# The neighborhood from which a surface normal is estimated.
_POINTS_PER_NORMAL_NEIGHBOR = 60
_MIN_NORMAL_NEIGHBORS = 6
_MAX_NORMAL_NEIGHBORS = 24


class Normalization(NamedTuple):
    """The map p -> (p - center) / radius."""

    center: Array
    radius: float

    @classmethod
    def from_points(cls, points: Array, rng: Random) -> Self:
        """Estimate the mean and the root-mean-square radius of `points`, excluding distant outliers."""
        sample = points[rng.permutation(len(points))[:_NORMALIZATION_SAMPLE_SIZE]]
        radii = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
        inliers = sample[radii <= _MAX_RADIUS_RATIO * np.quantile(radii, 0.75)]
        if not np.ptp(inliers, axis=0).any():
            inliers = points
        center = inliers[0] + (inliers - inliers[0]).mean(axis=0)
        return cls(center, float(np.sqrt(((inliers - center) ** 2).sum(axis=1).mean())))

    def apply(self, points: Array) -> Array:
        return (points - self.center) / self.radius


class PrincipalAxes(NamedTuple):
    center: Array
    directions: Array  # The columns of a rotation. All but the first are oriented to have positive skewness.
    variances: Array  # Ascending.

    @classmethod
    def from_points(cls, points: Array) -> Self:
        center = points.mean(axis=0)
        centered = points - center
        variances, directions = np.linalg.eigh(centered.T @ centered / len(points))
        projections = centered[:SEARCH_SAMPLE_SIZE] @ directions
        directions *= np.where((projections * projections * projections).sum(axis=0) < 0, -1, 1)
        directions[:, 0] *= np.sign(np.linalg.det(directions))
        return cls(center, directions, variances.clip(0))

    @property
    def radius(self) -> float:
        """The root-mean-square distance from `center`."""
        return self.variances.sum() ** 0.5


class OrientedPoints(NamedTuple):
    points: Array  # (n, 3)
    frames: Array  # (n, 3, 3): rotations whose rows are the normal and two tangents


class PointSet:
    """Points (n, D), and a random permutation whose prefixes are nested subsamples."""

    def __init__(self, points: Array, permutation: Array) -> None:
        self.points = points
        self.permutation = permutation
        self.search_indices = permutation[:SEARCH_SAMPLE_SIZE]

    @classmethod
    def from_points(cls, points: Array, rng: Random) -> Self:
        return cls(points, rng.permutation(len(points)))

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points)

    def select_indices(self, max_points: int) -> Array:
        """Return the indices of a subsample in spatial order. A larger subsample contains a smaller one."""
        if max_points >= len(self):
            return self.tree.indices
        return self.sort_spatially(self.permutation[:max_points])

    def sort_spatially(self, indices: Array) -> Array:
        """Return `indices` in k-d tree order, which the E step needs for pruning."""
        return indices[KDTree(self.points[indices]).indices]

    def compute_spacing(self, indices: Array) -> float:
        """Return the median nearest-neighbor distance among the points at `indices`, ignoring duplicates."""
        points = self.points[indices]
        queries = points[:: 1 + len(points) // _SPACING_SAMPLE_SIZE]
        distances, _ = KDTree(points).query(queries, min(len(points), _SPACING_NEIGHBORS))
        return float(np.median(np.where(distances > _DUPLICATE_DISTANCE, distances, 1.0).min(axis=1)))

    @cached_property
    def inlier_indices(self) -> Array:
        """`search_indices` without the points in low-density regions, in random order."""
        points = self.points[self.search_indices]
        if len(points) < _MIN_FILTERED_POINTS:
            return self.search_indices
        distances, _ = KDTree(points).query(points, [_DENSITY_NEIGHBORS + 1])
        max_distance = max(
            _MAX_NEIGHBOR_DISTANCE_RATIO * np.quantile(distances, _REFERENCE_QUANTILE),
            np.quantile(distances, _MIN_INLIER_FRACTION),
        )
        return self.search_indices[distances[:, 0] <= max_distance]

    @cached_property
    def inlier_axes(self) -> PrincipalAxes:
        return PrincipalAxes.from_points(self.points[self.inlier_indices])

    def project(self, matrix: Array) -> PointSet:
        """Return the point set `points @ matrix`, with the same subsamples and inliers."""
        projected = PointSet(self.points @ matrix, self.permutation)
        projected.inlier_indices = self.inlier_indices
        return projected

    @cached_property
    def volume(self) -> float:
        """The volume of a box along the principal axes, with sides proportional to the standard deviation."""
        points = self.points[self.search_indices]
        radii = np.linalg.norm(points - self.inlier_axes.center, axis=1)
        inlier_mask = radii <= _MAX_VOLUME_RADIUS * self.inlier_axes.radius
        if np.count_nonzero(inlier_mask) > 2:
            points = points[inlier_mask]
        variances = np.linalg.eigvalsh(np.cov(points.T, bias=True))
        variances = np.maximum(variances, _MIN_BOX_VARIANCE_RATIO * variances.max() + 1e-12)
        return float(np.prod(np.sqrt(_BOX_SIDE**2 * variances)))

    def estimate_surface(self, max_points: int) -> OrientedPoints:
        """Project up to `max_points` 3-D inliers onto their local tangent planes, with outward normals."""
        inliers = self.points[self.inlier_indices]
        points = inliers[:max_points]
        n_neighbors = max(len(inliers) // _POINTS_PER_NORMAL_NEIGHBOR, _MIN_NORMAL_NEIGHBORS)
        n_neighbors = min(n_neighbors, _MAX_NORMAL_NEIGHBORS, len(inliers))
        _, neighbor_indices = KDTree(inliers).query(points, n_neighbors)
        neighbors = inliers[neighbor_indices]
        centers = neighbors.mean(axis=1)
        neighbors -= centers[:, None]
        frames = np.linalg.eigh(neighbors.mT @ neighbors).eigenvectors.mT
        normals = frames[:, 0]
        outward_mask = np.einsum("nd,nd->n", normals, points - self.inlier_axes.center) > 0
        normals *= np.where(outward_mask, 1, -1)[:, None]
        frames[:, 2] = np.cross(normals, frames[:, 1])
        heights = np.einsum("nd,nd->n", normals, points - centers)
        return OrientedPoints(points - normals * heights[:, None], frames)
