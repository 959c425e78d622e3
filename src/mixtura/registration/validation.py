"""Validation of the arguments of `register`."""

from numbers import Integral, Real
from typing import Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mixtura.arrays import Array
from mixtura.registration.transforms import Pose, Transform

_MIN_POINTS = 3
_RANK_TOLERANCE = 1e-6  # Relative to the largest standard deviation.
_ROUNDING_TOLERANCE = 4e-16  # Relative to the magnitude of the coordinates.
_RANK_DESCRIPTIONS = {0: "are all identical", 1: "are collinear", 2: "are coplanar"}


@runtime_checkable
class SupportsPose(Protocol):
    """An object with a matrix and a translation, such as a `Registration`."""

    matrix: Array
    translation: Array


type PoseLike = SupportsPose | tuple[ArrayLike, ArrayLike] | ArrayLike


def check_matrix(values: object, name: str) -> Array:
    """Convert `values` to a finite 2-D float64 array. `name` is the parameter in error messages."""
    try:
        matrix = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a numeric array ({error}).") from None
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"{name} must be a 2-D array with at least one column, got shape {matrix.shape}.")
    finite_mask = np.isfinite(matrix)
    if not finite_mask.all():
        row, column = np.argwhere(~finite_mask)[0]
        value = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise ValueError(f"{name} contains {value} in row {row}, column {column}. All values must be finite.")
    return matrix


def check_point_sets(source: ArrayLike, target: ArrayLike, transform: Transform) -> tuple[Array, Array]:
    """Convert both point sets to arrays, and check that they determine `transform`."""
    source = check_matrix(source, "source")
    target = check_matrix(target, "target")
    D = source.shape[1]
    if target.shape[1] != D:
        raise ValueError(
            f"source has {D} dimensions and target has {target.shape[1]}, but they must be equal."
        )
    if D < 2:
        raise ValueError("source and target have 1 dimension, but registration requires at least 2.")
    if max(len(source), len(target)) <= _MIN_POINTS < D:
        raise ValueError(
            f"source and target have too few points for {D} dimensions. "
            "Each row must be one point: check whether the arrays are transposed."
        )
    min_rank = transform.get_min_rank(D)
    min_points = max(_MIN_POINTS, min_rank + 1)
    for name, points in ("source", source), ("target", target):
        if len(points) < min_points:
            raise ValueError(
                f"{name} has too few points: {len(points)}, "
                f"but transform={transform.name!r} requires at least {min_points}."
            )
        if (rank := _compute_rank(points)) < min_rank:
            description = _RANK_DESCRIPTIONS.get(rank, f"span only {rank} dimensions")
            raise ValueError(
                f"The {name} points {description}, so they do not determine the {transform.name} transform "
                f"in {D} dimensions."
            )
    return source, target


def _compute_rank(points: Array) -> int:
    """Count the principal directions whose standard deviation exceeds the rounding error."""
    centered = points - points[0]
    extent = np.abs(centered).max()
    if extent == 0:
        return 0
    centered = (centered - centered.mean(axis=0)) / extent
    deviations = np.sqrt(np.linalg.eigvalsh(centered.T @ centered / len(points)).clip(0))
    tolerance = max(_RANK_TOLERANCE * deviations[-1], _ROUNDING_TOLERANCE * np.abs(points[0]).max() / extent)
    return int(np.count_nonzero(deviations > tolerance))


def check_options(
    *, outliers: object, width: object, stiffness: object, max_iter: object, tol: object
) -> None:
    """Raise ValueError if a scalar argument of `register` has an invalid type or value."""
    if outliers != "auto" and not (isinstance(outliers, Real) and 0 <= float(outliers) < 1):
        raise ValueError(f"outliers must be 'auto' or a number in [0, 1), got {outliers!r}.")
    for name, value in ("width", width), ("stiffness", stiffness):
        if not (isinstance(value, Real) and 0 < float(value) < np.inf):
            raise ValueError(f"{name} must be a positive finite number, got {value!r}.")
    if not (isinstance(max_iter, Integral) and int(max_iter) >= 0):
        raise ValueError(f"max_iter must be a non-negative integer, got {max_iter!r}.")
    if not (isinstance(tol, Real) and float(tol) >= 0):
        raise ValueError(f"tol must be a non-negative number, got {tol!r}.")


def check_exact_size(transform: Transform, n_sources: int) -> None:
    """Raise ValueError if the source is too large for `approximate=False`."""
    if transform.max_exact_points is not None and n_sources > transform.max_exact_points:
        raise ValueError(
            f"transform={transform.name!r} with approximate=False supports at most "
            f"{transform.max_exact_points:,} source points, got {n_sources:,}."
        )


def check_features(
    source: ArrayLike | None, target: ArrayLike | None, sizes: tuple[int, int]
) -> tuple[Array, Array] | None:
    """Convert both feature arrays, for point sets of the given `sizes`, or return None if both are None.

    Bytes are not unpacked, because packed bits cannot be distinguished from small integers.
    """
    if source is None and target is None:
        return None
    if source is None or target is None:
        raise ValueError("Pass both source_features and target_features, or neither.")
    n_sources, n_targets = sizes
    source = _check_feature_matrix(source, "source_features", n_sources)
    target = _check_feature_matrix(target, "target_features", n_targets)
    if source.shape[1] != target.shape[1]:
        raise ValueError(
            f"source_features has {source.shape[1]} columns and target_features has {target.shape[1]}, "
            "but they must be equal."
        )
    return source, target


def _check_feature_matrix(values: ArrayLike, name: str, n_points: int) -> Array:
    features = check_matrix(np.reshape(values, (-1, 1)) if np.ndim(values) == 1 else values, name)
    if len(features) != n_points:
        raise ValueError(f"{name} has {len(features)} rows, but there are {n_points} points.")
    return features


def check_landmarks(landmarks: ArrayLike | None, sizes: tuple[int, int]) -> Array:
    """Convert `landmarks` to an (L, 2) array of indices into point sets of the given `sizes`."""
    if landmarks is None or np.size(landmarks) == 0:
        return np.empty((0, 2), np.intp)
    pairs = check_matrix(landmarks, "landmarks")
    if pairs.shape[1] != 2 or (pairs % 1).any():
        raise ValueError("landmarks must be pairs of integers: (source index, target index).")
    invalid_mask = ((pairs < 0) | (pairs >= sizes)).any(axis=1)
    if invalid_mask.any():
        n_sources, n_targets = sizes
        raise ValueError(
            f"The landmark {pairs[invalid_mask.argmax()].astype(int).tolist()} is out of range for "
            f"{n_sources} source points and {n_targets} target points. Indices start at 0."
        )
    return pairs.astype(np.intp)


def check_initial_pose(initial: PoseLike, n_dimensions: int, transform: Transform) -> Pose:
    """Convert a fit, a pair (matrix, translation), or a linear, augmented or homogeneous matrix to a pose."""
    D = n_dimensions
    shape_message = f"initial must be a ({D}, {D}) matrix and a translation, or a ({D + 1}, {D + 1}) matrix."
    if isinstance(initial, SupportsPose):
        initial = initial.matrix, initial.translation
    if isinstance(initial, tuple | list) and len(initial) == 2:
        linear_part, translation = cast("tuple[ArrayLike, ArrayLike]", initial)
        if np.ndim(linear_part) == 2:
            if np.shape(translation) != np.shape(linear_part)[:1]:
                raise ValueError(shape_message)
            initial = np.column_stack([linear_part, translation])
    matrix = check_matrix(initial, "initial")
    if matrix.shape not in ((D, D), (D, D + 1), (D + 1, D + 1)):
        raise ValueError(shape_message)
    if len(matrix) > D and matrix[D].tolist() != [0] * D + [1]:
        raise ValueError(
            "The last row of initial must be 0, …, 0, 1, with the translation in its last column."
        )
    transform.check_initial_matrix(matrix[:D, :D])
    return Pose(matrix[:D, :D], matrix[:D, D] if matrix.shape[1] > D else np.zeros(D))
