"""Reading one file, whole or as partitions that can each be loaded alone, in any process."""

import codecs
import gzip
import io
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.files import Location, TemporaryCopy
from mixtura.forking import call_polars
from mixtura.tables.records import measure_complete_records
from mixtura.tables.table import ReadOptions, Table, make_unique_names
from mixtura.tables.text import TextLayout, detect_layout, parse_block

type Loader = Callable[[], Table]

PARTITION_BYTES = 2**25
LARGE_FILE_BYTES = 2**28
# Each column of each partition has a fixed cost, so with fewer rows the time would be quadratic in the width.
MIN_PARTITION_ROWS = 2048
_HEAD_BYTES = 2**21
_GZIP_RATIO = 4
_SIGNATURES = {
    b"\x1f\x8b": "gzip",
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\x93NUMPY": "numpy",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


def detect_format(content: bytes | Path) -> str:
    with _open(content) as stream:
        start = stream.read(8)
    return next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), "text")


def _open(content: bytes | Location) -> BinaryIO:
    return io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb")


@contextmanager
def name_errors(name: str) -> Iterator[None]:
    """Raise any error of a reader as a one-line ValueError that names the file."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (
        ValueError,
        EOFError,
        OSError,
        zlib.error,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(".").removeprefix(f"Cannot read {name}: ")
        raise ValueError(f"Cannot read {name}: {cause}.") from None


def read_table(path: str, options: ReadOptions) -> Table:
    """Read a whole file. The path "-" is standard input."""
    name = "standard input" if path == "-" else path
    content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    with name_errors(name):
        table = _parse_content(name, content, options)
    if table.frame.is_empty():
        raise ValueError(f"{name} has a header but no rows.")
    return table


def _parse_content(name: str, content: bytes | Path, options: ReadOptions) -> Table:
    content = content if isinstance(content, bytes) else content.read_bytes()
    if detect_format(content) == "gzip":
        content = gzip.decompress(content)
    file_format = detect_format(content)
    if file_format in ("parquet", "arrow"):
        return _read_typed(name, content, 0, None)
    if file_format == "numpy":
        return _convert_array(name, np.load(io.BytesIO(content), allow_pickle=False), 0)
    if file_format == "workbook":
        from mixtura.tables.workbook import convert_workbook

        content, notes = convert_workbook(content, options.sheet, options.decimal or ".")
        layout = detect_layout(_read_head(io.BytesIO(content)), replace(options, separator=","))
        layout = layout._replace(notes=notes + layout.notes, default_decimal=".")
    else:
        content = b"".join(_transcode(io.BytesIO(content), options.encoding))
        layout = detect_layout(_read_head(io.BytesIO(content)), options)
    return parse_block(name, content[layout.offset :], layout, read_preceding=list)


def _transcode(stream: io.BufferedIOBase, encoding: str | None) -> Iterator[bytes]:
    """Yield the content of `stream` as UTF-8."""
    if encoding is None:
        yield from iter(partial(stream.read, 2**28), b"")
        return
    try:
        yield from map(str.encode, codecs.iterdecode(iter(partial(stream.read, 2**22), b""), encoding))
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding} text ({error}). Pass another --encoding") from None


def _read_head(stream: BinaryIO) -> bytes:
    """Read complete lines: `_HEAD_BYTES` of them, and some more in case they are long."""
    head = stream.read(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES:
        return head
    if b"\n" not in head and b"\r" in head[:-1]:
        return head[: head.rindex(b"\r") + 1]
    return head + b"".join(islice(stream, 8))


def _scan_typed(content: bytes | Path) -> pl.LazyFrame:
    scan = pl.scan_parquet if detect_format(content) == "parquet" else pl.scan_ipc
    return scan(content, glob=False, hive_partitioning=False)


def _get_shape(path: Path) -> tuple[int, int]:
    frame = _scan_typed(path)
    return frame.select(pl.len()).collect().item(), len(frame.collect_schema())


def _read_typed(name: str, content: bytes | Path, offset: int, row_count: int | None) -> Table:
    frame = _scan_typed(content).slice(offset, row_count).collect()
    if "" in frame.columns:  # Polars replaces this name whenever it builds a frame
        frame = frame.rename({"": make_unique_names(frame.columns)[frame.columns.index("")]})
    with _open(content) as stream:
        if detect_format(content) == "parquet":
            metadata = json.loads(pl.read_parquet_metadata(stream).get("pandas", "{}"))
        else:  # Polars does not expose an Arrow file's metadata, which is JSON in its first message
            match = re.search(rb'"index_columns": \[.*?\](?=, "column_indexes")', stream.read(_HEAD_BYTES))
            metadata = json.loads(b"{%s}" % match[0]) if match else {}
    index_columns = [key for key in metadata.get("index_columns", []) if isinstance(key, str)]
    return replace(Table.from_typed_frame(name, frame, offset), index_columns=index_columns)


def _convert_array(name: str, array: Array, offset: int) -> Table:
    if array.dtype.names:
        names: Sequence[str] = array.dtype.names
        columns = [array[field] for field in names]
    elif array.ndim in (1, 2) and array.size and array.dtype.kind in "biufU":
        columns = list(array.reshape(len(array), -1).T)
        names = make_unique_names([""] * len(columns))
    else:
        raise ValueError(f"it holds {array.dtype} in the shape {array.shape}, but a table has 2 dimensions")
    columns = [column.astype(column.dtype.newbyteorder("=")) for column in columns]
    table = Table.from_typed_frame(name, pl.DataFrame(dict(zip(names, columns, strict=True))), offset)
    return replace(table, has_header=array.dtype.names is not None)


def _read_array(name: str, path: Path, offset: int, row_count: int) -> Table:
    return _convert_array(name, np.load(path, "r")[offset : offset + row_count], offset)


def estimate_size(path: Path) -> int:
    """Estimate the bytes that the table needs in memory. A workbook counts as 0, since it is read whole."""
    file_format = detect_format(path)
    if file_format in ("parquet", "arrow"):
        return 8 * math.prod(call_polars(_get_shape, path))
    return path.stat().st_size * {"workbook": 0, "gzip": _GZIP_RATIO}.get(file_format, 1)


def partition_file(name: str, options: ReadOptions) -> list[Loader]:
    path = Path(name).resolve()
    file_format = detect_format(path)
    if file_format in ("parquet", "arrow"):
        read: Callable[..., Table] = _read_typed
        row_count, width = call_polars(_get_shape, path)
    elif estimate_size(path) <= PARTITION_BYTES:
        return [partial(_parse_content, name, path, options)]
    elif file_format == "numpy":
        read = _read_array
        row_count = len(np.load(path, "r"))
        width = path.stat().st_size // (4 * row_count) + 1
    elif file_format == "gzip" or options.encoding:
        with (gzip.open if file_format == "gzip" else open)(path, "rb") as stream:
            return _partition_text(name, TemporaryCopy(_transcode(stream, options.encoding)), options)
    else:
        return _partition_text(name, path, options)
    step = max(PARTITION_BYTES // (4 * width), MIN_PARTITION_ROWS)
    return [partial(read, name, path, offset, step) for offset in range(0, max(row_count, 1), step)]


def _partition_text(name: str, path: Location, options: ReadOptions) -> list[Loader]:
    loaders: list[Loader] = []
    file_size = os.path.getsize(path)
    with open(path, "rb") as stream:
        layout = detect_layout(_read_head(stream), options)
        block_size = max(PARTITION_BYTES, 4 * len(layout.header) * MIN_PARTITION_ROWS)
        while stream.seek(layout.offset) + 1.5 * block_size < file_size:  # the footer needs rows above it
            size, row_count = measure_complete_records(
                stream.read(block_size), layout.separator, layout.first_row
            )
            if not size:
                raise ValueError(
                    f"row {layout.first_row} has an unclosed quotation mark, or over {block_size:,} bytes"
                )
            loaders.append(partial(_read_block, name, path, layout, size, None))
            layout = layout._replace(
                offset=layout.offset + size, first_row=layout.first_row + row_count, notes=[]
            )
    return [*loaders, partial(_read_block, name, path, layout, file_size - layout.offset, loaders)]


def _read_block(
    name: str, path: Location, layout: TextLayout, size: int, preceding: list[Loader] | None
) -> Table:
    with open(path, "rb") as stream:
        stream.seek(layout.offset)
        block = stream.read(size)
    return parse_block(
        name, block, layout, None if preceding is None else lambda: (load() for load in preceding)
    )
