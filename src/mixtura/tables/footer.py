"""Removal of the last rows of a text table where they are provably not data."""

import re
from collections.abc import Callable, Iterable
from itertools import chain, takewhile

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.tables.numbers import is_missing, is_number, parse_numbers
from mixtura.tables.table import Table

_TAIL_ROWS = 16
_MIN_ROWS_WITHOUT_LABEL = 10  # in fewer rows, one can equal the column totals by chance
_SUMMARY_LABEL = re.compile(r"(?i)((grand |sub)?totals?|sum|(?P<mean>average|mean))\s*:?")


def remove_footer(
    table: Table,
    is_data: Array,
    lacks_separator: Callable[[int], bool],
    read_preceding: Callable[[], Iterable[Table]],
) -> None:
    """Clear `is_data` for the footnotes and summary rows at the end of `table`, with a note for each."""
    is_filled = is_data.copy()
    is_filled[table.empty_rows] = False
    indices = np.flatnonzero(is_filled)[-_TAIL_ROWS:]
    rows = {
        int(index): [(cell or "").strip() for cell in row]
        for index, row in zip(indices, table.frame[indices].rows(), strict=True)
    }

    def remove_row(index: int, reason: str) -> None:
        is_data[index] = False
        table.notes.append(f"Removed row {table.row_numbers[index]}, which {reason}.")

    def is_footnote(index: int) -> bool:
        """One text below an empty line, where it is no record or stands in a column of numbers."""
        first_cell, *other_cells = rows[index]
        if not other_cells or any(other_cells) or is_number(first_cell) or is_missing(first_cell):
            return False
        above = [other for other in rows if other < index and any(rows[other][1:])]
        if not above or (is_filled[above[-1] : index].all() and first_cell != "```"):
            return False
        return lacks_separator(index) or all(is_number(rows[other][0]) for other in above[:-3] or above[:1])

    for index in list(takewhile(is_footnote, reversed(rows))):
        remove_row(index, f"is a footnote: {rows.pop(index)[0][:40]!r}")
    labels = {
        index: next(filter(None, map(_SUMMARY_LABEL.fullmatch, row)), None) for index, row in rows.items()
    }
    # A label that recurs above the last rows is a category.
    candidates = [
        index
        for index in takewhile(labels.get, reversed(rows))
        if not _recurs(table.frame, rows[index]) and index != indices[0]
    ]
    if not candidates and len(rows) > _MIN_ROWS_WITHOUT_LABEL and _is_extreme(table, rows):
        labels[max(rows)] = None
        candidates = [max(rows)]
    if not candidates:
        return
    body = table.take_rows(np.flatnonzero(is_data[: min(candidates)]))
    marks = [table.decimal] if table.decimal else [".", ","]
    sums, counts = np.sum(
        [_sum_columns(part.frame, marks) for part in chain(read_preceding(), [body])], axis=0
    )
    for index in candidates:
        is_mean = (label := labels[index]) is not None and label["mean"] is not None
        fraction = _compare_row(rows[index], sums / counts.clip(1) if is_mean else sums, marks)
        if fraction == 1 or (label and not is_mean and fraction >= 0.5):
            remove_row(index, "holds the column means" if is_mean else "holds the column totals")
        elif label:
            table.notes.append(
                f"Row {table.row_numbers[index]} is read as data: its label is {label[0]!r}, but its "
                "numbers do not summarize the rows above it."
            )


def _parse_cells(cells: pl.Series, marks: list[str]) -> Array:
    """Return the numbers under each decimal mark, as (marks, cells)."""
    return np.array([parse_numbers(cells.alias(""), mark).values for mark in marks])


def _recurs(frame: pl.DataFrame, row: list[str]) -> bool:
    label = next(filter(_SUMMARY_LABEL.fullmatch, row))
    return (frame.to_series(row.index(label)).alias("").str.strip_chars() == label).sum() > 1


def _is_extreme(table: Table, rows: dict[int, list[str]]) -> bool:
    """Whether a number in the last row is over twice every other one in its column, as a total is."""
    cells = pl.Series([cell for row in rows.values() for cell in row])
    marks = [table.decimal or table.default_decimal or "."]
    tail = np.nan_to_num(np.abs(_parse_cells(cells, marks)), posinf=0).reshape(len(rows), -1)
    ratios = tail[-1] / np.where(tail[:-1].any(axis=0), tail[:-1].max(axis=0), np.inf)
    if ratios[column := int(ratios.argmax())] <= 2:
        return False
    numbers = _parse_cells(table.frame.to_series(column)[: max(rows)], marks)
    return bool(tail[-1, column] > 2 * np.nanmax(np.abs(numbers)))


def _sum_columns(frame: pl.DataFrame, marks: list[str]) -> Array:
    """Return the sums and the counts of the numbers, as (2, marks, columns)."""
    cells = pl.concat([column.alias("") for column in frame.get_columns()])
    numbers = _parse_cells(cells, marks).reshape(len(marks), frame.width, frame.height)
    return np.array([np.nansum(numbers, axis=2), np.count_nonzero(~np.isnan(numbers), axis=2)])


def _compare_row(row: list[str], expected: Array, marks: list[str]) -> float:
    """Return the fraction of the numbers in `row` that equal `expected` (marks, columns) after rounding."""
    actual = _parse_cells(pl.Series(row), marks)
    decimals = [[len("".join(re.findall(rf"[{mark}](\d+)", cell))) for cell in row] for mark in marks]
    is_equal = np.isclose(actual, expected, rtol=1e-3, atol=0.5 * 0.1 ** np.array(decimals))
    return is_equal.any(axis=0).sum() / max((~np.isnan(actual)).any(axis=0).sum(), 1)
