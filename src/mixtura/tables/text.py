"""Reading delimited UTF-8 text."""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.tables import records
from mixtura.tables.detection import NO_SEPARATOR, detect_header, detect_separator
from mixtura.tables.footer import remove_footer
from mixtura.tables.numbers import find_decimal_mark, is_number
from mixtura.tables.table import ReadOptions, Table, make_unique_names

HEAD_ROWS = 300


class TextLayout(NamedTuple):
    """The structure of a text file, and the position in it of one block of records."""

    separator: str
    header: list[str]  # one entry for each column, blank where it has no name
    has_header: bool
    padding_columns: list[int]  # those with no name and no value in the first rows
    decimal: str | None
    default_decimal: str | None
    notes: list[str]
    offset: int  # in bytes
    first_row: int


def detect_layout(head: bytes, options: ReadOptions) -> TextLayout:
    """Detect the layout from `head`, the first complete lines of a file."""
    lines = head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    if b"\0" in head:
        raise ValueError(f"it is not UTF-8 text. {records.ENCODING_ADVICE}")
    if not any(line.strip(b' \t\r\n"') for line in lines[:HEAD_ROWS]):
        raise ValueError("it is empty")

    @cache
    def read_head(separator: str) -> list[records.Record]:
        return list(islice(records.read_records(lines, separator), HEAD_ROWS))

    def read_rows(separator: str) -> list[list[str]]:
        rows = [[cell.strip() for cell in record.cells] for record in read_head(separator)]
        is_spaced = separator == " "
        return [[" ".join(row[:2]), *row[2:]] if is_spaced and row[:1] == ["#"] else row for row in rows]

    separator = options.separator or detect_separator(read_rows)
    if not any(map(any, rows := read_rows(separator))):
        raise ValueError("it is empty")
    notes = []
    if options.header_row is None:
        start, has_header = detect_header(rows)
        if any(any(row) and not row[0].startswith("sep=") for row in rows[:start]):
            notes.append(f"Skipped the rows above row {start + 1}. To read them, pass --header-row.")
        if not has_header:
            notes.append(f"Row {start + 1} is read as data. If it is the header, pass --header-row.")
        elif any(map(is_number, rows[start][:200])) and "0" not in rows[start][:2]:
            notes.append(f"Row {start + 1} is read as the header. If it is data, pass --header-row 0.")
    elif 0 <= options.header_row <= len(rows):
        has_header = options.header_row > 0
        start = max(options.header_row - 1, 0)
    else:
        raise ValueError(f"--header-row must be among the first {len(rows)} rows")
    header = (
        [re.sub(r"^# (?=\S+$)", "", rows[start][0]), *rows[start][1:]] if has_header and rows[start] else []
    )
    data_start = start + 1 if has_header else start
    body = [row for row in rows[data_start:] if any(row)]
    has_extra_cell = {len(row) for row in body} == {len(header) + 1} and any(row[-1] for row in body)
    if header and has_extra_cell and len({row[0] for row in body}) == len(body):
        header.insert(0, "")  # R omits the name of the row labels, which are unique
    width = len(header) or max(map(len, body), default=1)
    header += [""] * (width - len(header))
    padding_columns = [
        index
        for index, name in enumerate(header)
        if not name and not any("".join(row[index : index + 1]) for row in body)
    ]
    line_count = read_head(separator)[data_start - 1].stop if data_start else 0
    return TextLayout(
        separator=separator,
        header=header,
        has_header=has_header,
        padding_columns=padding_columns,
        decimal=options.decimal,
        default_decimal=find_decimal_mark(cell for row in body[:50] for cell in row[:200])
        or ("." if separator == " " else None),
        notes=notes,
        offset=len(head) - sum(map(len, lines[line_count:])),
        first_row=data_start + 1,
    )


def parse_block(
    name: str, block: bytes, layout: TextLayout, read_preceding: Callable[[], Iterable[Table]] | None
) -> Table:
    """Parse complete records. `read_preceding` yields the blocks before the last, and is otherwise None."""
    if read_preceding is not None and block.endswith((b"\n\n", b"\n\r\n")):
        block = block.rstrip(b"\r\n")
    frame, block, starts = _parse_records(block, layout)
    frame.columns = names = make_unique_names(layout.header)
    index_names = takewhile(lambda cell: cell in ("", "Unnamed: 0"), layout.header[:-1])
    index_count = len(list(index_names)) if layout.has_header else 0
    table = Table(
        name=name,
        frame=frame,
        row_numbers=layout.first_row + np.arange(frame.height),
        separator={" ": "\t", NO_SEPARATOR: ","}.get(layout.separator, layout.separator),
        decimal=layout.decimal,
        default_decimal=layout.default_decimal,
        has_header=layout.has_header,
        index_columns=names[:index_count],
        notes=list(layout.notes),
    )

    def lacks_separator(index: int) -> bool:
        return layout.separator.encode() not in block[starts[index] : starts[index + 1]]

    is_data = np.ones(frame.height, bool)
    if len(names) > 1:  # a blank line is not a record, but in a one-column file it is a missing value
        is_data[list(filter(lacks_separator, table.empty_rows))] = False
    for index in table.find_rows(layout.header) if layout.has_header else ():
        is_data[index] = False
        table.notes.append(f"Removed row {table.row_numbers[index]}, which repeats the header.")
    for name in (names[index] for index in layout.padding_columns):
        if not frame[name].str.contains(r"\S").any():
            table.frame = table.frame.drop(name)
    if read_preceding is not None:
        remove_footer(table, is_data, lacks_separator, read_preceding)
    return table if is_data.all() else table.take_rows(np.flatnonzero(is_data))


def _parse_records(block: bytes, layout: TextLayout) -> tuple[pl.DataFrame, bytes, Array]:
    """Return the cells, the RFC 4180 text that they were read from, and the offsets of its records."""
    separator = layout.separator
    schema = {str(index): pl.String for index in range(len(layout.header))}

    def parse(text: bytes) -> tuple[pl.DataFrame, bytes, Array] | None:
        if (ends := records.find_record_ends(text, separator)) is None:
            return None
        # Polars takes a leading "x" for the signature of zlib, so a blank line is put before it.
        prefix = b"\n" if text.startswith(b"x") else b""
        frame = pl.read_csv(
            prefix + text, has_header=False, separator=separator, schema=schema, missing_columns="insert"
        )
        frame = frame.slice(len(prefix))
        return (frame, text, np.append(0, ends + 1)) if frame.height == len(ends) else None

    if block and not block.endswith(b"\n"):
        block += b"\n"
    if separator != " ":
        with suppress(pl.exceptions.PolarsError):  # `standardize_records` names the cause
            if result := parse(block):
                return result
    if result := parse(records.standardize_records(block, separator, len(schema), layout.first_row)):
        return result
    raise ValueError("its quotation marks are inconsistent")
