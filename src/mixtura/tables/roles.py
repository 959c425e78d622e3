"""Classification of a table's columns by their use in a model."""

import re
from enum import StrEnum

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.tables.columns import TypedColumns

_MAX_CODES = 10
_MAX_LABELS = 50
_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.])?(id|uuid)|id[ _.].*|index|idx|key|row(names|[ _]?(no|number))?|no\.?|nr\.?|#"
    r"|unnamed: ?\d+|(zip|post(al)?)[ _]?(code)?|phone)|.*[a-z]I[dD]"
)
_CALENDAR = re.compile(r"(?i)year|month|day|date|(date|time)[ _]?(time|stamp)")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?i)\s*(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d{4}-\d\d\s*$|\d+:\d\d"
    rf"|\d\d?[ .-]+{_MONTH}[ .,-]+\d\d|{_MONTH}[ .]+\d\d?,? \d\d)"
)


class Role(StrEnum):
    """Each value is also the reason that is shown when the column is not fitted."""

    MEASUREMENT = "measurements"
    CODES = "whole numbers with few values"
    FLAG = "only two values"
    LABELS = "text categories"
    IDENTIFIER = "an identifier"
    INDEX = "the row index"
    DATE = "dates or times"
    TEXT = "free text or names"
    OTHER = "neither numbers nor text"
    CONSTANT = "the same in every row"
    EMPTY = "empty"

    @property
    def is_numeric(self) -> bool:
        return self in (Role.MEASUREMENT, Role.CODES, Role.FLAG)

    @property
    def is_categorical(self) -> bool:
        return self in (Role.CODES, Role.FLAG, Role.LABELS)


def detect_role(columns: TypedColumns, name: str) -> Role:
    """Classify a column. An invalid cell among numbers raises ValueError, except in an identifier."""
    cells = columns.cells[name]
    if name in columns.table.index_columns:
        return Role.INDEX
    if cells.dtype.is_nested() or cells.dtype == pl.Binary or isinstance(cells.dtype, pl.BaseExtension):
        return Role.OTHER
    sample = cells.drop_nulls().gather_every(1 + len(cells) // 20_000)
    head = sample.head(20).to_list() if cells.dtype == pl.String else []
    if cells.dtype.is_temporal() or len([*filter(_DATE.match, head)]) > len(head) / 2:
        return Role.DATE
    is_identifier = _IDENTIFIER.fullmatch(name) and sample.n_unique() > min(_MAX_CODES, len(sample) - 1)
    if is_identifier and not sample.cast(pl.String).str.contains(r"^\W*\d*[.,]\d*[1-9]\d*\s*$").any():
        return Role.IDENTIFIER
    if columns.is_numeric(name):
        return _detect_numeric_role(name, columns.get_numbers(name), columns.table.row_numbers)
    if sample.n_unique() > 4 * _MAX_LABELS:
        return Role.TEXT
    labels = columns.get_labels(name).drop_nulls()
    if (label_count := labels.n_unique()) < 2:
        return Role.CONSTANT if label_count else Role.EMPTY
    return Role.LABELS if label_count <= min(_MAX_LABELS, max(2, len(labels) / 2)) else Role.TEXT


def _detect_numeric_role(name: str, values: Array, row_numbers: Array) -> Role:
    # A counter rises with the row number, which also shows in a sample of the rows.
    if len(values) > 1000 and np.mean(np.diff(values[:1000]) == np.diff(row_numbers[:1000])) > 0.95:
        return Role.IDENTIFIER
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        return Role.CONSTANT if len(values) else Role.EMPTY
    if (values[:1000] % 1).any() or (values % 1).any():
        return Role.MEASUREMENT
    if _CALENDAR.fullmatch(name):
        return Role.DATE
    distinct_count = len(np.unique(values))
    if distinct_count == len(values) == np.ptp(values) + 1 > _MAX_CODES:
        return Role.IDENTIFIER
    if distinct_count > min(_MAX_CODES, max(2, len(values) / 3)):
        return Role.MEASUREMENT
    return Role.FLAG if distinct_count == 2 else Role.CODES
