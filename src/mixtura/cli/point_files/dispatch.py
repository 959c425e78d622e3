"""Selection of the reader or writer for a point set file."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from plyfile import PlyData

from mixtura.cli.point_files import obj, ply, tabular
from mixtura.cli.point_files.detection import (
    detect_format,
    get_format_by_suffix,
    get_format_suffix,
    read_content,
)
from mixtura.cli.point_files.geometry import transform_point_file
from mixtura.cli.point_files.point_file import PointFile
from mixtura.registration import Registration
from mixtura.tables.table import ReadOptions

_OUTPUT_SUFFIXES = ".csv", ".tsv", ".txt", ".gz", ".parquet", ".xyz", ".npy", ".ply", ".obj"
_MESH_READERS = {"PLY": ply.read_ply, "OBJ": obj.read_obj}


def read_points(path: Path, options: ReadOptions, requested_columns: str | None) -> PointFile:
    """Read a point set. `options` and `requested_columns` apply only to tables."""
    if (format_name := detect_format(path)) is None:
        return tabular.read_point_table(path, options, requested_columns)
    if format_name not in _MESH_READERS:
        raise ValueError(
            f"Cannot read {path}: the {format_name} format is not supported. "
            "Convert it to PLY, OBJ, XYZ or CSV."
        )
    content = read_content(path)
    try:
        return _MESH_READERS[format_name](content, str(path))
    except ValueError as error:
        raise ValueError(f"Cannot read {path} as {format_name}: {str(error).rstrip('.')}.") from None


def check_output_path(path: Path, n_dimensions: int) -> None:
    suffix = path.suffix.lower()
    if suffix not in _OUTPUT_SUFFIXES:
        raise ValueError(f"Cannot write {path}: its name must end in one of {', '.join(_OUTPUT_SUFFIXES)}.")
    if suffix == ".gz" and (get_format_by_suffix(path) or get_format_suffix(path) == ".npy"):
        raise ValueError(f"Cannot write {path}: only tables are written with gzip compression.")
    if suffix in (".ply", ".obj") and n_dimensions != 3:
        raise ValueError(f"Cannot write {path}: a mesh has 3 dimensions, and the points have {n_dimensions}.")


def write_points(source: PointFile, fit: Registration, stream: BinaryIO, path: Path) -> list[str]:
    """Write `source`, transformed by `fit`, in the format of `path`, and return notes for the user."""
    suffix = path.suffix.lower()
    if suffix == ".ply" and isinstance(source.document, PlyData):
        return ply.rewrite_ply(source, fit, stream)
    if suffix == ".obj" and isinstance(source.document, obj.ObjDocument):
        obj.rewrite_obj(source, fit, stream)
        return []
    result = transform_point_file(source, fit)
    omitted = []
    if suffix == ".ply":
        omitted = ply.write_ply(result, stream)
    elif suffix == ".obj":
        omitted = obj.write_obj(result, stream)
    elif suffix == ".xyz":
        omitted = tabular.write_xyz(result, stream)
    elif suffix == ".npy":
        np.save(stream, result.points)
        omitted = result.describe_omitted([])
    else:
        tabular.write_point_table(result, stream, path)
    if suffix not in (".ply", ".obj") and len(source.faces):
        omitted.append("faces" if source.face_normals is None else "faces and face normals")
    omitted += source.format_specific
    return [f"{path} omits this content of {source.name}: {', '.join(omitted)}."] if omitted else []
