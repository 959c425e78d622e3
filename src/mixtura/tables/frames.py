"""The partitions of a path as numeric frames, for an estimator."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.column_frame import ColumnFrame
from mixtura.files import Location
from mixtura.forking import call_polars
from mixtura.tables import scanning
from mixtura.tables.columns import TypedColumns, check_units
from mixtura.tables.numbers import merge_units
from mixtura.tables.reading import Loader
from mixtura.tables.scanning import Scan
from mixtura.tables.table import ReadOptions, summarize_notes


class Partition(NamedTuple):
    frame: ColumnFrame
    name: str
    row_numbers: Array
    notes: list[str]
    units: dict[str, dict[str, str]]  # by column, as `TypedColumns.get_units` gives them


class ColumnRequest(NamedTuple):
    """What an estimator needs from a file."""

    feature_names: Sequence[str] | None  # those of a fitted estimator
    categories: Mapping[str, list[Any]]  # those of a fitted estimator
    weight_column: str | None
    accepts_labels: bool


class _Schema(NamedTuple):
    template: tuple[str, list[str], Sequence[str]]  # the arguments of `scanning.load_aligned`
    file_columns: dict[str, str]  # by feature name
    categories: Mapping[str, list[Any]]


def create_loaders(source: Location | Scan, request: ColumnRequest) -> list[Callable[[], Partition]]:
    """Return a loader for each partition. The first call of each warns of what the reader skipped."""
    scan = source if isinstance(source, Scan) else Scan(source)
    options = ReadOptions(scan.separator, scan.decimal, scan.header_row, scan.sheet, scan.encoding)
    loaders = scanning.partition_path(scan.path, options)
    first_index, schema, first = call_polars(_infer_schema, scan, loaders, request)
    units: dict[str, dict[str, str]] = {}
    reported_notes: set[str] = set()

    def load(index: int) -> Partition:
        partition = first if index == first_index else call_polars(_load_partition, loaders[index], schema)
        for name, column_units in partition.units.items():
            units[name] = merge_units(column_units, units.get(name, {}))
            check_units(name, units[name])
        for line in summarize_notes(partition.notes):
            if (message := f"{partition.name}: {line}") not in reported_notes:
                reported_notes.add(message)
                warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))
        return partition

    return [partial(load, index) for index in range(len(loaders))]


def _infer_schema(
    scan: Scan, loaders: list[Loader], request: ColumnRequest
) -> tuple[int, _Schema, Partition]:
    """The first partition decides which columns are categorical, unless a fitted estimator does."""
    index, table = scanning.load_first_partition(scan.path, loaders)
    typed = TypedColumns(table)
    names = [name for name in typed.cells if name not in table.index_columns]
    if scan.columns is not None:
        names = [scan.columns] if isinstance(scan.columns, str) else list(scan.columns)
    file_columns = {name: typed.find_name(name) for name in request.feature_names or names}
    if scan.columns is not None and (others := {*file_columns.values()} - {*map(typed.find_name, names)}):
        raise ValueError(f"The model was fitted on the column {min(others)!r}, which Scan.columns omits.")
    if request.weight_column is not None:
        weight_column = typed.find_name(request.weight_column)
        file_columns = {name: column for name, column in file_columns.items() if column != weight_column}
        file_columns[request.weight_column] = weight_column
    categories = request.categories
    if request.accepts_labels and not request.feature_names:
        categories = {
            name: typed.get_labels(column).drop_nulls().unique().to_list()
            for name, column in file_columns.items()
            if name != request.weight_column
            and (not typed.is_numeric(column) or typed.has_wide_codes(column))
        }
    schema = _Schema((table.name, table.frame.columns, table.index_columns), file_columns, categories)
    return index, schema, _convert_table(typed, schema)


def _load_partition(loader: Loader, schema: _Schema) -> Partition:
    return _convert_table(TypedColumns(scanning.load_aligned(loader, *schema.template)), schema)


def _convert_table(typed: TypedColumns, schema: _Schema) -> Partition:
    table = typed.table
    columns = []
    categories = {}
    units = {}
    for name, file_column in schema.file_columns.items():
        known_labels = schema.categories.get(name)
        if known_labels is None or (known_labels and not typed.needs_labels(file_column, known_labels)):
            columns.append(typed.get_numbers(file_column))
            units[name] = typed.get_units(file_column)
            continue
        labels = typed.get_labels(file_column, known_labels)
        categories[name] = labels.drop_nulls().unique().sort().to_list()
        columns.append((labels.rank("dense").cast(pl.Float64) - 1).to_numpy())
    values = np.array(columns).T.reshape(table.frame.height, len(columns))
    column_units = {name: unit for name in units if (unit := typed.get_unit(schema.file_columns[name]))}
    frame = ColumnFrame(list(schema.file_columns), values, categories, column_units)
    return Partition(frame, table.name, table.row_numbers, table.notes, units)
