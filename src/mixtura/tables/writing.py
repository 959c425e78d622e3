"""Writing tables. Text that a spreadsheet would evaluate is escaped."""

import gzip
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl

from mixtura.files import TemporaryCopy
from mixtura.tables.columns import format_cells
from mixtura.tables.table import concatenate_frames

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001
_SIGNED_NUMBER = r"^\s*([+-]?(\p{Sc} ?)?([\d.,]*\d[\d.,\s]*([eE][+-]?\d+)?) ?[%\p{Sc}]?|-+)\s*$"


def check_format(path: Path | None) -> None:
    if path is not None and path.suffix.lower() in (".xlsx", ".xls", ".ods", ".npy", ".arrow", ".feather"):
        raise ValueError(
            f"Cannot write {path}: tables are written as .csv, .tsv, either with .gz, or .parquet."
        )


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would evaluate."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return cells
    text = format_cells(cells)
    rows = text.str.contains(_FORMULA).arg_true()
    rows = rows.filter(~text.gather(rows).str.contains(_SIGNED_NUMBER))
    return text.clone().scatter(rows, "'" + text.gather(rows)) if len(rows) else text


def write_table(
    frames: Iterable[pl.DataFrame],
    stream: BinaryIO | gzip.GzipFile,
    name: str = "",
    separator: str = ",",
    decimal: str | None = None,
) -> None:
    """Write `frames` as one table, in the format that the suffix of `name` gives."""
    suffix = Path(name).suffix.lower()
    if suffix == ".gz":
        with gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=3, mtime=0) as compressed_stream:
            return write_table(frames, compressed_stream, name[:-3], separator, decimal)
    first_frame = next(frames := iter(frames))
    if suffix == ".parquet":
        try:
            return _write_parquet(first_frame, frames, cast(BinaryIO, stream))
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"Cannot write {name}: {error}") from None
    separator = "\t" if suffix == ".tsv" else ";" if separator == ";" else ","
    header = pl.DataFrame([_escape_formulas(pl.Series(first_frame.columns)).to_list()], orient="row")
    stream.write(header.write_csv(include_header=False, separator=separator).encode())
    decimal_comma = decimal == "," and separator != ","
    for frame in chain([first_frame], frames):
        for rows in frame.iter_slices(2**17):
            escaped = pl.DataFrame([_escape_formulas(column.alias("")) for column in rows.get_columns()])
            text = escaped.write_csv(include_header=False, separator=separator, decimal_comma=decimal_comma)
            stream.write(text.encode())
    return None


def _write_parquet(first_frame: pl.DataFrame, frames: Iterator[pl.DataFrame], stream: BinaryIO) -> None:
    """Stage several frames in temporary files, because their common schema is known only at the end."""
    if (second_frame := next(frames, None)) is None:
        return first_frame.write_parquet(stream)
    copies = [
        TemporaryCopy([frame.write_ipc(None, compression="lz4").getvalue()])
        for frame in chain([first_frame, second_frame], frames)
    ]
    scans = [pl.scan_ipc(Path(copy), glob=False) for copy in copies]
    return concatenate_frames(scans).sink_parquet(stream)
