"""Point sets and numeric arguments in tables."""

import io
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.cli import columns
from mixtura.cli.point_files.column_names import AXES, COLORS, NORMALS, find_axis_columns, find_normal_columns
from mixtura.cli.point_files.detection import get_format_suffix
from mixtura.cli.point_files.point_file import PointFile
from mixtura.tables.columns import TypedColumns
from mixtura.tables.reading import read_table
from mixtura.tables.roles import Role, detect_role
from mixtura.tables.table import ReadOptions
from mixtura.tables.writing import write_table

# In these formats, attributes follow the three coordinates.
_XYZ_SUFFIXES = ".xyz", ".xyzn", ".xyzrgb", ".pts"
_UNIT_LENGTH_TOLERANCE = 0.02  # allows for components printed with two decimals


class NumericTable(NamedTuple):
    column_names: list[str]
    values: Array
    notes: list[str]


def _read_columns(path: Path, options: ReadOptions) -> tuple[TypedColumns, list[str]]:
    """Read the rows that are not empty. A missing header is usual for points, and so gets no note."""
    table = read_table(str(path), options)
    notes = [line for line in table.notes if table.has_header or "If it is the header" not in line]
    if len(empty_rows := table.empty_rows):
        notes.append(
            f"Skipped {len(empty_rows)} empty rows, from row {table.row_numbers[empty_rows[0]]}. "
            "Point indices do not count them."
        )
        table = table.take_rows(np.delete(np.arange(table.frame.height), empty_rows))
    return TypedColumns(table), [f"{table.name}: {line}" for line in notes]


def _find_measurement_columns(typed: TypedColumns) -> list[str]:
    return [
        name
        for name in typed.table.frame.columns
        if detect_role(typed, name) not in (Role.IDENTIFIER, Role.INDEX, Role.EMPTY)
        and typed.is_numeric(name)
    ]


def _parse_matrix(typed: TypedColumns, names: list[str]) -> Array:
    """Parse the columns `names` as float64, and raise ValueError for a missing value."""
    matrix = np.column_stack([typed.get_numbers(name) for name in names]).astype(np.float64)
    if np.isnan(matrix).any():
        row, column = np.argwhere(np.isnan(matrix))[0]
        raise ValueError(f"Column {names[column]!r} is missing or NaN in {typed.table.describe_row(row)}.")
    return matrix


def _parse_attribute(typed: TypedColumns, column: pl.Series) -> Array | None:
    """Return the numbers in `column`, with NaN for missing values, or None if it is not numeric."""
    if column.dtype == pl.String:
        integers = column.cast(pl.Int64, strict=False)
        if not integers.null_count():
            return integers.to_numpy()
        try:
            return typed.get_numbers(column.name)
        except ValueError:
            return None
    if column.dtype == pl.Boolean:
        return column.cast(pl.UInt8).to_numpy()
    if column.dtype.is_numeric():
        return (column.cast(pl.Float64) if column.dtype.is_decimal() else column).to_numpy()
    return None


def _infer_attribute_names(attributes: dict[str, Array], suffix: str) -> dict[str, str]:
    """Map the generated column names of a headerless table to the names of normals and colors."""
    names = list(attributes)
    inferred: dict[str, str] = {}
    for start in range(len(names) - 2) if suffix != ".xyzrgb" else ():
        candidates = names[start : start + 3]
        lengths = np.linalg.norm(np.column_stack([attributes[name] for name in candidates]), axis=1)
        lengths = lengths[lengths > 0]  # zero and NaN denote a missing normal
        if suffix == ".xyzn" or (len(lengths) and np.allclose(lengths, 1, atol=_UNIT_LENGTH_TOLERANCE)):
            inferred.update(zip(candidates, NORMALS, strict=True))
            break
    remaining = [name for name in names if name not in inferred]
    if suffix == ".pts":  # the intensity precedes the color
        remaining = remaining[-3:]
    if len(remaining) == len(COLORS):
        colors = np.column_stack([attributes[name] for name in remaining])
        if suffix == ".xyzrgb" or (np.isin(colors, np.arange(256)).all() and colors.max() > 1):
            inferred.update(zip(remaining, COLORS, strict=True))
    return inferred


def _select_coordinate_columns(typed: TypedColumns, requested: str | None, suffix: str) -> list[str]:
    source = typed.table
    if (source.has_header or "column_" in (requested or "")) and (
        names := columns.parse_names(typed, requested)
    ):
        return names
    try:
        names = find_axis_columns(source.frame.columns, source.name)
    except ValueError as error:
        raise ValueError(f"{error} Select the coordinates with --columns.") from None
    if names:
        return names
    if not (names := _find_measurement_columns(typed)):
        raise ValueError(f"{source.name} has no numeric columns.")
    normal_sets = find_normal_columns(names, AXES) or find_normal_columns(names, AXES[:2])
    names = [name for name in names if not any(name in normals for normals in normal_sets)] or names
    return names[:3] if suffix in _XYZ_SUFFIXES else names


def read_point_table(path: Path, options: ReadOptions, requested_columns: str | None) -> PointFile:
    typed, notes = _read_columns(path, options)
    source = typed.table
    suffix = get_format_suffix(path)
    coordinate_columns = _select_coordinate_columns(typed, requested_columns, suffix)
    points = _parse_matrix(typed, coordinate_columns)
    if len(coordinate_columns) < source.frame.width or len(coordinate_columns) > len(AXES):
        notes.append(
            f"The coordinates in {source.name} are {', '.join(coordinate_columns)}. "
            "Select others with --columns."
        )
    attributes = {
        column.name: numbers
        for column in source.frame
        if column.name not in coordinate_columns and (numbers := _parse_attribute(typed, column)) is not None
    }
    inferred = {}
    has_generated_names = all(name.startswith("column_") for name in source.frame.columns)
    if has_generated_names and len(coordinate_columns) == len(AXES):
        inferred = _infer_attribute_names(attributes, suffix)
    if inferred:
        notes.append(f"{source.name}: read {', '.join(inferred)} as {', '.join(inferred.values())}.")
    return PointFile(
        name=source.name,
        table=pl.DataFrame([column.alias(inferred.get(column.name, column.name)) for column in source.frame]),
        coordinate_columns=coordinate_columns,
        points=points,
        attributes={inferred.get(name, name): numbers for name, numbers in attributes.items()},
        has_header=source.has_header,
        separator=source.separator,
        decimal=None if source.separator == "," else typed.decimal,
        notes=notes,
    )


def read_numeric_table(path: Path, options: ReadOptions, *, measurements_only: bool = False) -> NumericTable:
    """Read a matrix. With `measurements_only`, exclude the identifier and text columns under a header."""
    typed, notes = _read_columns(path, ReadOptions(decimal=options.decimal, encoding=options.encoding))
    names = typed.table.frame.columns
    if measurements_only and typed.table.has_header and (measurements := _find_measurement_columns(typed)):
        if excluded := [name for name in names if name not in measurements]:
            notes.append(f"{path}: excluded the identifier, text or empty columns {excluded}.")
        names = measurements
    return NumericTable(names, _parse_matrix(typed, names), notes)


def write_point_table(point_file: PointFile, stream: BinaryIO, path: Path) -> None:
    omit_header = not point_file.has_header and path.suffix.lower() in (".csv", ".txt")
    buffer = io.BytesIO()
    write_table(
        [point_file.table], buffer, path.name, separator=point_file.separator, decimal=point_file.decimal
    )
    stream.write(buffer.getvalue().partition(b"\n")[2] if omit_header else buffer.getvalue())


def write_xyz(point_file: PointFile, stream: BinaryIO) -> list[str]:
    """Write the coordinates and numeric attributes, and return descriptions of the omitted content."""
    numbers = (
        dict(zip(point_file.coordinate_columns, point_file.points.T, strict=True)) | point_file.attributes
    )
    stream.write(pl.DataFrame(numbers).write_csv(include_header=False, separator=" ").encode())
    omitted = point_file.describe_omitted(list(point_file.attributes))
    if point_file.has_header and point_file.attributes:
        omitted.append(f"the column names ({' '.join(numbers)})")
    return omitted
