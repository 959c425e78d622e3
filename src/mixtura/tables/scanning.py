"""A file or a directory of files as a sequence of partitions with the same columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from mixtura.files import Location
from mixtura.tables import reading
from mixtura.tables.reading import Loader
from mixtura.tables.table import ReadOptions, Table

_METADATA_SUFFIXES = ".md", ".json", ".crc"
_TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".gz",
    ".parquet",
    ".pq",
    ".arrow",
    ".feather",
    ".npy",
    ".xlsx",
    ".xls",
)


@dataclass(frozen=True)
class Scan:
    """A file or a directory to fit or predict on. Where no option is needed, pass the path itself.

    Parameters
    ----------
    path : str or path-like
        A table, or a directory of tables with the same columns.
    columns : list of str, default=None
        The columns to use. By default, all but the index that pandas, Dask or R wrote.
    separator : str, default=None
        The character between cells. Detected by default.
    decimal : {".", ","}, default=None
        The decimal mark. Detected by default.
    header_row : int, default=None
        The row of column names, counted from 1, or 0 for none. Detected by default.
    sheet : str, default=None
        The sheet of a workbook. By default, the largest visible one.
    encoding : str, default=None
        The encoding of a text file. UTF-8 by default.
    """

    path: Location
    columns: Sequence[str] | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    encoding: str | None = None


def is_large(name: str) -> bool:
    """Whether `name` is a directory, or a file that is too large to read whole."""
    if name == "-" or not Path(name).is_file():
        return Path(name).is_dir()
    with reading.name_errors(name):
        return reading.estimate_size(Path(name)) > reading.LARGE_FILE_BYTES


def _walk_directory(directory: Path, visited: dict[Path, Path]) -> Iterator[Path]:
    if (first_path := visited.setdefault(directory.resolve(), directory)) != directory:
        raise ValueError(f"{directory} is a link to {first_path}, whose rows would be read twice.")
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "_")) or (path.suffix.lower() in _METADATA_SUFFIXES and path.is_file()):
            continue
        if path.is_dir():
            yield from _walk_directory(path, visited)
        elif path.is_file():
            yield path
        else:
            raise ValueError(f"{path} is a dangling link or a special file. Remove it from the directory.")


def list_files(path: Location) -> list[Path]:
    """Return the file itself, or the files below a directory in natural order."""
    if not (root := Path(path)).is_dir():
        if root.exists() and not root.is_file():
            raise ValueError(f"{path} is a pipe or a device, which can be read only once. Save it to a file.")
        return [root]
    if not (paths := list(_walk_directory(root, {}))):
        raise ValueError(f"The directory {path} contains no data files.")
    unknown_paths = [path for path in paths if path.suffix.lower() not in _TABLE_SUFFIXES]
    if 0 < len(unknown_paths) < len(paths):
        raise ValueError(f"{unknown_paths[0]} does not have the suffix of a table. Move it, or rename it.")
    return sorted(
        paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path)
    )


def _get_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def partition_path(path: Location, options: ReadOptions) -> list[Loader]:
    """Return a loader for each partition of each file."""
    loaders: list[Loader] = []
    for file_path in list_files(path):
        # Hive and Spark store a column's value in the name of a directory, as in year=2024.
        pairs = [part.split("=", 1) for part in file_path.relative_to(path).parts[:-1] if "=" in part]
        constants = {unquote(key): unquote(value) for key, value in pairs}
        load = partial(
            _load_partition, str(file_path), file_path.absolute(), _get_version(file_path), constants
        )
        with reading.name_errors(str(file_path)):
            loaders += [partial(load, loader) for loader in reading.partition_file(str(file_path), options)]
    return loaders


def _load_partition(
    name: str, path: Path, version: tuple[int, int], constants: dict[str, str], loader: Loader
) -> Table:
    try:
        with reading.name_errors(name):
            table = loader()
    finally:
        if _get_version(path) != version:
            raise ValueError(f"{name} changed while it was being read.")
    columns = {
        key: pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String)
        for key, value in constants.items()
        if key not in table.frame.columns
    }
    return replace(table, frame=table.frame.with_columns(**columns)) if columns else table


def load_first_partition(path: Location, loaders: Sequence[Loader]) -> tuple[int, Table]:
    """Return the first partition that has rows, after its index."""
    for index, loader in enumerate(loaders):
        if (table := loader()).frame.height:
            return index, table
    raise ValueError(f"{path} has a header but no rows.")


def load_aligned(loader: Loader, template_name: str, names: list[str], index_columns: Sequence[str]) -> Table:
    """Load a partition with the columns `names` of an earlier one. Only an index column may be absent."""
    table = loader()
    if table.frame.columns == names:
        return table
    columns = {column.name: column for column in table.frame.get_columns()}
    if differences := sorted((columns.keys() ^ names) - {*index_columns, *table.index_columns}):
        verb = "has" if differences[0] in columns else "lacks"
        raise ValueError(
            f"{table.name} does not match {template_name}: it {verb} the column {differences[0]!r}."
        )
    nulls = pl.Series(dtype=pl.Null).extend_constant(None, table.frame.height)
    return replace(table, frame=pl.DataFrame([columns.get(name, nulls).alias(name) for name in names]))
