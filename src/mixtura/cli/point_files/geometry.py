"""Application of a fitted transform to the coordinates and normals of a file."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.cli.point_files.column_names import find_normal_columns
from mixtura.cli.point_files.point_file import PointFile
from mixtura.registration import Registration

# The central-difference step, relative to the displacement field's kernel width. The truncation error is
# about its square, and a smaller step would amplify the rounding error of large coordinates.
_RELATIVE_STEP = 1e-3


def compute_jacobians(fit: Registration, positions: Array) -> Array:
    """Return the Jacobian of `fit.transform` at each position, with shape (n_positions, D, D)."""
    if fit.field is None:
        return np.broadcast_to(fit.matrix, (len(positions), *fit.matrix.shape))
    step = _RELATIVE_STEP * fit.field["unit"] * fit.field["width"]
    offsets = step * np.eye(positions.shape[1])
    differences = [
        fit.transform(positions + offset) - fit.transform(positions - offset) for offset in offsets
    ]
    return np.stack(differences, axis=-1) / (2 * step)


def transform_normals(fit: Registration, normals: Array, positions: Array) -> Array:
    """Multiply each normal by the inverse transpose of the Jacobian at its position.

    Lengths are preserved. Zero and non-finite normals, which denote a missing value, are unchanged.
    """
    result = np.array(normals, np.float64)
    lengths = np.linalg.norm(result, axis=1)
    valid = np.isfinite(lengths) & (lengths > 0)
    if valid.any():
        jacobians = compute_jacobians(fit, positions[valid])
        directions = np.linalg.solve(jacobians.mT, result[valid, :, None])[..., 0]
        result[valid] = directions * (lengths[valid] / np.linalg.norm(directions, axis=1))[:, None]
    return result


def compute_centroids(points: Array, faces: Any) -> Array:
    """Return the mean of each face's vertices, or the origin for an empty face."""
    sizes = np.array([len(face) for face in faces], np.intp)
    sums = np.zeros((len(sizes), points.shape[1]))
    if sizes.any():
        np.add.at(
            sums, np.repeat(np.arange(len(sizes)), sizes), points[np.concatenate(faces).astype(np.intp)]
        )
    return sums / sizes.clip(1)[:, None]


def transform_point_file(source: PointFile, fit: Registration) -> PointFile:
    """Return a copy of `source` with transformed coordinates and normals. `document` is unchanged."""
    points = fit.transform(source.points)
    normals: dict[str, Array] = {}
    for names in find_normal_columns(source.table.columns, source.coordinate_columns):
        if non_numeric := [name for name in names if name not in source.attributes]:
            raise ValueError(f"The normal columns {non_numeric} of {source.name} have non-numeric values.")
        vectors = np.column_stack([source.attributes[name] for name in names])
        normals.update(zip(names, transform_normals(fit, vectors, source.points).T, strict=True))
    updates = dict(zip(source.coordinate_columns, points.T, strict=True)) | normals
    columns = [
        pl.Series(column.name, updates[column.name], nan_to_null=True) if column.name in updates else column
        for column in source.table
    ]
    result = replace(
        source, table=pl.DataFrame(columns), points=points, attributes=source.attributes | normals
    )
    if source.face_normals is not None:
        centroids = compute_centroids(source.points, source.faces)
        result.face_normals = transform_normals(fit, source.face_normals, centroids)
    return result
