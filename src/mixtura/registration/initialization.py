"""Candidate poses from principal axes, point pair features and descriptor matches."""

from itertools import islice, product
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array, Random
from mixtura.kernels.cpd import accumulate_votes
from mixtura.registration.descriptors import find_nearest_neighbors
from mixtura.registration.point_set import OrientedPoints, PointSet, PrincipalAxes
from mixtura.registration.transforms import LinearTransform, Pose, Transform, compute_nearest_rotation

_MAX_AXIS_ALIGNMENTS = 16

# Point pair features.
_MAX_ORIENTED_POINTS = 400  # Half as many in 2-D.
_N_ANGLE_BINS = 32  # Of the angle about the reference normal.
_N_DISTANCE_BINS = 24  # Of the distances along and from the reference normal.
_N_TILT_BINS = 5  # Of each tangential component of the second normal.
_N_KEYS = (_N_DISTANCE_BINS * _N_TILT_BINS) ** 2
_MIN_RADIAL_BIN = 2  # The angle of a shorter pair is unreliable.
_BINS_PER_RADIUS = 7
_INVALID_KEY = 0
_KEY_PSEUDOCOUNT = 20.0

# RANSAC on descriptor matches.
_MAX_MATCHES = 200
_N_RANSAC_SAMPLES = 600
_INLIER_DISTANCE = 0.08  # In source radii.
_MAX_CONSENSUS_SETS = 12

# The test for identical point sets.
_N_TEST_POINTS = 100
_MAX_RELATIVE_DISTANCE = 0.5  # Of the upper quartile of nearest-neighbor distances, in target spacings.
_SIGMAS_PER_SPACING = 5


def estimate_scale(transform: Transform, source: PrincipalAxes, target: PrincipalAxes) -> float:
    """Return the ratio of the root-mean-square radii, or 1 if `transform` cannot scale."""
    return (target.variances.sum() / source.variances.sum()) ** 0.5 if transform.allows_scaling else 1.0


def make_centered_poses(source: PrincipalAxes, target: PrincipalAxes, matrices: Array) -> list[Pose]:
    """Return one pose for each of `matrices`, which maps the source's center to the target's."""
    return [Pose(matrix, target.center - matrix @ source.center) for matrix in matrices]


def align_principal_axes(source: PrincipalAxes, target: PrincipalAxes, scale: float) -> list[Pose]:
    """Return the poses that align the axes without a reflection. The first also matches their skewness."""
    sign_choices = islice(product([1, -1], repeat=len(source.directions) - 1), _MAX_AXIS_ALIGNMENTS)
    signs = np.array([(np.prod(choice), *choice) for choice in sign_choices])
    rotations = target.directions * signs[:, None, :] @ source.directions.T
    return make_centered_poses(source, target, scale * rotations)


def sample_rotations(n_dimensions: int, n_rotations: int, rng: Random) -> Array:
    """Return a stack of rotations: evenly spaced in 2-D, and otherwise random."""
    if n_dimensions > 2:
        return compute_nearest_rotation(rng.standard_normal((n_rotations, n_dimensions, n_dimensions)))
    angles = 2 * np.pi * (np.arange(n_rotations) + 0.5) / n_rotations
    return np.moveaxis(np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), 2, 0)


class _PairFeatures(NamedTuple):
    keys: Array  # (references, points): the quantized feature, which is invariant under rotation
    angle_bins: Array  # (references, points): the point's angle about the reference normal


def _make_oriented_points(point_set: PointSet) -> OrientedPoints:
    """Return a subsample with local frames. A 2-D point set is embedded in the plane z = 0."""
    if point_set.points.shape[1] == 3:
        return point_set.estimate_surface(_MAX_ORIENTED_POINTS)
    points = point_set.points[point_set.inlier_indices[: _MAX_ORIENTED_POINTS // 2]]
    frames = np.tile(np.eye(3)[[2, 0, 1]], (len(points), 1, 1))
    return OrientedPoints(np.pad(points, ((0, 0), (0, 1))), frames)


def _compute_pair_features(
    references: OrientedPoints, surface: OrientedPoints, bin_width: float
) -> _PairFeatures:
    """Quantize the position and the normal of each point of `surface` in the frame of each reference."""
    frames = references.frames.astype(np.float32)
    origins = np.einsum("nij,nj->in", frames, references.points).astype(np.float32)[:, :, None]
    positions = (frames @ surface.points.T.astype(np.float32)).transpose(1, 0, 2)
    normals = (frames @ surface.frames[:, 0].T.astype(np.float32)).transpose(1, 0, 2)
    height, x, y = (position - origin for position, origin in zip(positions, origins, strict=True))
    normal_height, normal_x, normal_y = normals
    radius = np.sqrt(x * x + y * y) + np.float32(1e-9)
    # The sign of a normal is arbitrary. Divisors slightly above 2 keep the extreme values in the last bin.
    tilt_scale = np.copysign(_N_TILT_BINS / 2.001 / radius, normal_height)
    radial_bins = (radius / bin_width).astype(np.int32)
    height_bins = (height / bin_width + _N_DISTANCE_BINS / 2 + 0.5).astype(np.int32)
    radial_tilts = ((normal_x * x + normal_y * y) * tilt_scale + _N_TILT_BINS / 2).astype(np.int32)
    lateral_tilts = ((normal_y * x - normal_x * y) * tilt_scale + _N_TILT_BINS / 2).astype(np.int32)
    position_keys = radial_bins * _N_DISTANCE_BINS + height_bins
    keys = (position_keys * _N_TILT_BINS + radial_tilts) * _N_TILT_BINS + lateral_tilts
    invalid_radii = (radial_bins < _MIN_RADIAL_BIN) | (radial_bins >= _N_DISTANCE_BINS)
    keys[invalid_radii | (height_bins < 0) | (height_bins >= _N_DISTANCE_BINS)] = _INVALID_KEY
    angle_bins = (np.arctan2(y, x) + np.pi) * (_N_ANGLE_BINS / 2.00001 / np.pi)
    return _PairFeatures(keys.astype(np.uint16), angle_bins.astype(np.int32))


def _find_vote_peaks(votes: Array) -> tuple[Array, Array]:
    """Return, for each target reference, the best source index and the rotation about the normal."""
    n_references = len(votes)
    periods = votes.reshape(n_references, -1, 2, _N_ANGLE_BINS)
    histogram = periods[:, :, 0] + periods[:, :, 1]
    histogram += np.roll(histogram, -1, axis=2)
    source_indices, angle_bins = np.divmod(histogram.reshape(n_references, -1).argmax(axis=1), _N_ANGLE_BINS)
    angles = (angle_bins + 0.5) * 2 * np.pi / _N_ANGLE_BINS
    rotations = np.tile(np.eye(3), (n_references, 1, 1))
    rotations[:, 1, 1] = np.cos(angles)
    rotations[:, 1, 2] = -np.sin(angles)
    rotations[:, 2, 1] = np.sin(angles)
    rotations[:, 2, 2] = np.cos(angles)
    return source_indices, rotations


def vote_for_poses(
    source: PointSet, target: PointSet, *, scales: list[float], n_references: int
) -> list[Pose]:
    """Return a pose for each scale and target reference, by point pair feature voting (Drost et al. 2010).

    A correct vote needs only two inliers, so the method tolerates clutter and partial overlap.
    """
    D = source.points.shape[1]
    source_surface = _make_oriented_points(source)
    target_surface = _make_oriented_points(target)
    n_sources = len(source_surface.points)
    bin_width = source.inlier_axes.radius / _BINS_PER_RADIUS
    source_features = _compute_pair_features(source_surface, source_surface, bin_width)
    source_keys = source_features.keys.ravel()
    # Angle differences span two periods, which `_find_vote_peaks` adds.
    period_offsets = np.arange(1, n_sources + 1, dtype=np.int32)[:, None] * 2 * _N_ANGLE_BINS - _N_ANGLE_BINS
    vote_indices = (period_offsets - source_features.angle_bins).ravel()[
        np.argsort(source_keys, kind="stable")
    ]
    key_counts = np.bincount(source_keys, minlength=_N_KEYS)
    key_offsets = np.append(0, np.cumsum(key_counts))
    weights = (1 / np.sqrt(key_counts + _KEY_PSEUDOCOUNT)).astype(
        np.float32
    )  # Frequent keys are less informative.
    weights[_INVALID_KEY] = 0
    points = target_surface.points[:n_references]
    frames = target_surface.frames[:n_references]
    if D == 3:  # Try both signs of each normal.
        points = np.vstack([points, points])
        frames = np.vstack([frames, frames * [[-1], [1], [-1]]])
    poses = []
    for scale in scales:
        votes = np.zeros((len(points), n_sources * 2 * _N_ANGLE_BINS), np.float32)
        features = _compute_pair_features(OrientedPoints(points, frames), target_surface, bin_width * scale)
        accumulate_votes(
            features.keys,
            features.angle_bins,
            key_offsets=key_offsets,
            vote_indices=vote_indices,
            weights=weights,
            votes=votes,
        )
        source_indices, rotations = _find_vote_peaks(votes)
        matrices = scale * frames.mT @ rotations @ source_surface.frames[source_indices]
        translations = points - (matrices @ source_surface.points[source_indices, :, None])[..., 0]
        for matrix, translation in zip(matrices, translations, strict=True):
            poses.append(Pose(matrix[:D, :D], translation[:D]))
    return poses


def run_ransac(
    transform: LinearTransform,
    source: Array,
    target: Array,
    *,
    source_features: Array,
    target_features: Array,
    rng: Random,
) -> list[Pose]:
    """Return the poses with the largest consensus among the descriptor matches of lowest distance ratio."""
    D = source.shape[1]
    neighbors = find_nearest_neighbors(source_features, target_features)
    ratios = (neighbors.squared_distances + 1e-9) / (neighbors.second_squared_distances + 1e-9)
    match_indices = np.argsort(ratios, kind="stable")[:_MAX_MATCHES]
    _, first_occurrences = np.unique(neighbors.indices[match_indices], return_index=True)
    match_indices = match_indices[np.sort(first_occurrences)]
    if len(match_indices) <= D:
        return []
    source = source[match_indices]
    target = target[neighbors.indices[match_indices]]
    # Squaring biases the samples toward the lowest ratios.
    samples = (rng.random_sample((_N_RANSAC_SAMPLES, D)) ** 2 * len(match_indices)).astype(int)
    hypotheses = transform.fit_pairs(source[samples], target[samples])
    scales = np.sqrt((hypotheses.matrix**2).sum(axis=(1, 2)) / D)
    residuals = source @ hypotheses.matrix.mT + hypotheses.translation[:, None] - target
    inlier_masks = (residuals**2).sum(axis=2) < (_INLIER_DISTANCE * scales[:, None]) ** 2
    ranking = np.argsort(-np.count_nonzero(inlier_masks, axis=1), kind="stable")[:_MAX_CONSENSUS_SETS]
    return [
        transform.fit_pairs(source[mask], target[mask])
        for mask in inlier_masks[ranking]
        if np.count_nonzero(mask) >= D
    ]


def find_exact_alignment(
    transform: Transform, source: PointSet, target: PointSet, *, poses: list[Pose]
) -> tuple[Pose, float] | None:
    """Return a pose under which the point sets coincide, and an initial variance, or None.

    Only `poses` and the principal-axis alignments are tested. Subsamples of large sets have few points in
    common, so the pose search cannot align identical sets that have no distinctive shape.
    """
    source_axes = PrincipalAxes.from_points(source.points)
    target_axes = PrincipalAxes.from_points(target.points)
    scale = estimate_scale(transform, source_axes, target_axes)
    neighbor_distances, _ = target.tree.query(target.points[target.permutation[:_N_TEST_POINTS]], [2])
    spacing = np.median(neighbor_distances)
    test_points = source.points[source.permutation[:_N_TEST_POINTS]]
    for pose in poses + align_principal_axes(source_axes, target_axes, scale):
        distances, _ = target.tree.query(pose.apply_affine(test_points), distance_upper_bound=spacing)
        if np.sort(distances)[3 * len(distances) // 4] < _MAX_RELATIVE_DISTANCE * spacing:
            return pose, float(spacing) ** 2 / _SIGMAS_PER_SPACING**2
    return None
