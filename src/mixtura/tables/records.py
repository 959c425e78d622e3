"""Splitting delimited text into records.

Polars reads only RFC 4180. Python's `csv` module also reads what pandas does, such as an inch mark in an
unquoted cell, so it rewrites any other text first.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array

ENCODING_ADVICE = "Pass its encoding, such as --encoding cp1252 or --encoding utf-16"


class Record(NamedTuple):
    cells: list[str]
    start: int  # the index of its first line
    stop: int  # the index after its last line


def read_records(lines: Sequence[bytes], separator: str, first_row: int = 1) -> Iterator[Record]:
    """Parse UTF-8 `lines`. The separator " " stands for any run of spaces and tabs."""
    csv.field_size_limit(2**31 - 1)
    text: Iterator[str] = map(bytes.decode, lines)
    if separator == " ":
        text = (line.replace("\t", " ").strip() + "\n" for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            yield Record(cells, start, reader.line_num)
            start = reader.line_num
    except UnicodeDecodeError:
        raise ValueError(f"line {first_row + reader.line_num} is not UTF-8 text. {ENCODING_ADVICE}") from None


def find_record_ends(block: bytes, separator: str) -> Array | None:
    """Return the offsets of the line feeds that end records, or None unless `block` follows RFC 4180."""
    codes = np.frombuffer(block, np.uint8)
    line_ends = np.flatnonzero(codes == ord("\n"))
    quotes = np.flatnonzero(codes == ord('"')) if b'"' in block else np.empty(0, np.intp)
    neighbors = codes.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
    if not np.isin(neighbors, list(f'{separator}"\r\n'.encode())).all():
        return None
    if b"\r" in block:  # outside a quoted cell, it must precede a line feed
        returns = np.flatnonzero(codes[:-1] == ord("\r"))
        if (np.searchsorted(quotes, returns[codes[returns + 1] != ord("\n")]) % 2 == 0).any():
            return None
    return line_ends[np.searchsorted(quotes, line_ends) % 2 == 0] if len(quotes) else line_ends


def measure_complete_records(block: bytes, separator: str, first_row: int) -> tuple[int, int]:
    """Return the size in bytes and the number of the records that are complete within `block`."""
    if (ends := find_record_ends(block, separator)) is not None:
        return int(ends.max(initial=-1)) + 1, len(ends)
    lines = block.splitlines(keepends=True)[:-1]  # the last one may end inside a character
    starts = [record.start for record in read_records(lines, separator, first_row)] or [0]
    return sum(map(len, lines[: starts[-1]])), len(starts) - 1


def standardize_records(block: bytes, separator: str, width: int, first_row: int) -> bytes:
    """Rewrite `block` as RFC 4180 with at most `width` cells in a record."""
    lines = block.splitlines(keepends=True)
    writer = csv.writer(output := io.StringIO(), delimiter=separator)
    for row_number, (cells, start, stop) in enumerate(read_records(lines, separator, first_row), first_row):
        if stop - start > 1:  # an unmatched quotation mark would merge rows
            try:
                next(csv.reader(map(bytes.decode, lines[start:stop]), writer.dialect, strict=True))
            except csv.Error:
                raise ValueError(
                    f"a quotation mark in row {row_number} is not closed where its cell ends"
                ) from None
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"row {row_number} has {len(cells)} cells, but the table has {width} columns. Quote "
                f"cells that contain {separator!r}, or pass --separator or --header-row"
            )
        writer.writerow(cells[:width])
    return output.getvalue().encode()
