"""Registration problems with known ground truth."""

import numpy as np
import polars as pl
from scipy.stats import special_ortho_group

from benchmarks.harness import REFERENCE_DIRECTORY


def normalize_points(points):
    """Center `points`, and scale them so that the diagonal of their bounding box is 1."""
    return (points - points.mean(axis=0)) / np.linalg.norm(np.ptp(points, axis=0))


def load_shape(name):
    return normalize_points(pl.read_csv(REFERENCE_DIRECTORY / "points" / f"{name}.csv.gz").to_numpy())


def compute_angle(rotation, other_rotation):
    """Return the angle between two rotation matrices, in degrees."""
    return float(np.degrees(np.abs(np.angle(np.linalg.eigvals(rotation @ other_rotation.T))).max()))


def make_trial(points, seed, size=1400, noise=0.005, outliers=0.3, overlap=1.0):
    """Return a source, a target and the true rotation between them.

    Each set has `size` independently drawn noisy inliers, and the fraction `outliers` of uniform outliers.
    """
    rng = np.random.default_rng(seed)
    n_dimensions = points.shape[1]
    projections = points @ rng.normal(size=n_dimensions)
    upper, lower = np.quantile(projections, [1 / (2 - overlap), 1 - 1 / (2 - overlap)])
    n_outliers = round(size * outliers / (1 - outliers))
    point_sets = []
    for region in points[projections <= upper], points[projections >= lower]:
        indices = rng.choice(len(region), size, replace=size > len(region))
        inliers = region[indices] + noise * rng.normal(size=(size, n_dimensions))
        outlier_points = rng.uniform(inliers.min(axis=0), inliers.max(axis=0), (n_outliers, n_dimensions))
        point_sets.append(rng.permutation(np.vstack([inliers, outlier_points])))
    source, target = point_sets
    rotation = special_ortho_group.rvs(n_dimensions, random_state=rng)
    return source, target @ rotation.T + rng.normal(size=n_dimensions), rotation


def warp_points(points, seed, amplitude=0.05):
    """Add a random sinusoidal displacement field to `points`."""
    rng = np.random.default_rng(seed)
    n_dimensions = points.shape[1]
    phases = points @ rng.normal(size=(n_dimensions, n_dimensions)) * 3 + rng.uniform(0, 6, n_dimensions)
    return points + amplitude * np.sin(phases)


def sample_directions(rng, n_directions):
    vectors = rng.normal(size=(n_directions, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_shapes(n_points=30_000):
    """Return normalized point sets by name: a perturbed sphere, a thin tube, boxes and a height field."""
    rng = np.random.default_rng(5)
    peak_directions = sample_directions(rng, 7)
    directions = sample_directions(rng, n_points)
    radii = 1 + 0.7 * np.exp(12 * (directions @ peak_directions.T - 1)).sum(axis=1, keepdims=True)
    t, u, v = rng.random((3, n_points))
    tube = np.column_stack([np.sin(7 * t) + t, np.cos(9 * t**2), np.sin(13 * t) * t]) + 0.1 * directions
    corners = rng.random((6, 3))
    side_lengths = 0.15 + 0.7 * rng.random((6, 3)) ** 2
    box_indices = rng.integers(6, size=n_points)
    cube = rng.random((n_points, 3))
    cube[np.arange(n_points), rng.integers(3, size=n_points)] = rng.integers(2, size=n_points)
    heights = sum(
        0.06 * np.sin(u_frequency * u + v_frequency * v + phase)
        for u_frequency, v_frequency, phase in 7 * rng.normal(size=(6, 3))
    )
    shapes = {
        "perturbed sphere": directions * radii * [1.3, 1, 0.8],
        "tube": tube,
        "boxes": corners[box_indices] + cube * side_lengths[box_indices],
        "height field": np.column_stack([u, v, heights]),
    }
    return {name: normalize_points(points) for name, points in shapes.items()}
