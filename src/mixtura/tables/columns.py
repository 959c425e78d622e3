"""Conversion of a table's columns to numbers and to labels."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mixtura.arrays import MAX_EXACT_INTEGER, Array
from mixtura.limits import check_category_count
from mixtura.tables import numbers
from mixtura.tables.numbers import ParsedNumbers
from mixtura.tables.table import Table

_BOOLEANS = {"true": True, "false": False}
_MAX_BOOLEAN_SPELLINGS = 100
_FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@])")  # the apostrophe that `writing` adds
# As opposed to the letters of codes such as 12A.
_QUANTITY_UNIT = re.compile(r"|%|[kKmM]|bn|[mk]?g|t|oz|lbs?|[mck]m|in|ft|mi|m?[lL]|m?s|min|h|[kKMG]B")


class TypedColumns:
    """The columns of `table`, each parsed on first use."""

    def __init__(self, table: Table) -> None:
        self.table = table
        # Polars reads a name such as "^b$" or "*" as a pattern, so the series here have no names.
        self.cells = {column.name: column.alias("") for column in table.frame.get_columns()}
        self._parsed: dict[str, ParsedNumbers] = {}

    def is_text(self, name: str) -> bool:
        """Whether the file leaves the type of the column to the reader."""
        return name not in self.table.typed_columns

    def _detect_column_mark(self, name: str) -> str | None:
        text = self.cells[name]
        if mark := numbers.find_decimal_mark(text.head(4).to_list()):
            return mark
        text = text.filter(text.str.contains("[.,]"))
        if text.is_empty():
            return None
        return numbers.find_decimal_mark(text.filter(~text.str.contains(numbers.AMBIGUOUS_NUMBER)).head(1000))

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark of the file, unless its columns disagree or give no evidence."""
        if self.table.decimal:
            return self.table.decimal
        marks = {self._detect_column_mark(name) for name in self.cells if self.is_text(name)} - {None}
        if not marks:
            return self.table.default_decimal
        return marks.pop() if len(marks) == 1 else None

    def get_decimal_mark(self, name: str) -> str:
        """Return the mark of one text column. Raise ValueError if cells such as 1.120 could have either."""
        if mark := self.table.decimal or self._detect_column_mark(name):
            return mark
        text = self.cells[name]
        if not (is_ambiguous := text.str.contains(numbers.AMBIGUOUS_NUMBER)).any():
            return "."
        is_number = numbers.find_numbers(text)
        if not (is_ambiguous & is_number).any() or 5 * is_number.sum() < len(text) - text.null_count():
            return "."  # the column is text
        row = (is_ambiguous & is_number).arg_true()[0]
        has_points = "." in text[row]
        has_integers = text.str.contains(r"^[^\d.,]*[1-9]\d*[^\d.,]*$").any()
        # No program writes both 950 and 1.120 with a decimal point: it pads all numbers or none.
        is_grouped = has_points and has_integers and text.str.contains(r"\.\d\d0").any()
        if self.decimal == "," or (self.decimal == "." and not is_grouped):
            return self.decimal
        if has_points and not has_integers and (self.table.separator in ",|" or not self.table.has_header):
            return "."
        raise ValueError(
            f"Column {name!r} has {text[row]!r} in {self.table.describe_row(row)}, whose "
            f"{'point' if has_points else 'comma'} may mark decimals or thousands. Pass --decimal , or "
            "--decimal ."
        )

    def _parse(self, name: str) -> ParsedNumbers:
        if name not in self._parsed:
            cells = self.cells[name]
            if self.is_text(name):
                self._parsed[name] = numbers.parse_numbers(cells, self.get_decimal_mark(name))
            else:
                if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.String):
                    values = cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64, strict=False)
                else:
                    values = pl.Series(dtype=pl.Float64).extend_constant(None, len(cells))
                invalid_rows = np.empty(0, np.intp)
                if values.null_count() > cells.null_count():
                    invalid_rows = (values.is_null() & cells.is_not_null()).arg_true().to_numpy()
                self._parsed[name] = ParsedNumbers(values.to_numpy(), invalid_rows, {})
        return self._parsed[name]

    def get_units(self, name: str) -> dict[str, str]:
        """Return the units of a numeric column, each with a description of its first cell."""
        return {unit: self._describe_cell(name, row) for unit, row in self._parse(name).units.items()}

    def get_unit(self, name: str) -> str:
        """Return the unit of a column that has been read as numbers, or "" if it has none."""
        return next(iter(self._parsed[name].units), "") if name in self._parsed else ""

    def _describe_cell(self, name: str, row: int) -> str:
        return f"{str(self.cells[name][row])[:60]!r} in {self.table.describe_row(row)}"

    def is_numeric(self, name: str) -> bool:
        """Whether the column holds numbers, or so many that its other cells are errors."""
        if not self.is_text(name):
            return self.cells[name].dtype.is_numeric() or self.cells[name].dtype == pl.Null
        values, invalid_rows, units = self._parse(name)
        if len(units) > 1 and not all(
            _QUANTITY_UNIT.fullmatch(unit.strip(numbers.CURRENCIES)) for unit in units
        ):
            values = self.cells[name].cast(pl.Float64, strict=False).to_numpy()
            invalid_rows = np.flatnonzero(np.isnan(values) & self.cells[name].is_not_null().to_numpy())
        if not len(invalid_rows):
            return True
        values = values[~np.isnan(values)]
        if len(invalid_rows) > len(values) / 4 and self.cells[name].gather(invalid_rows).n_unique() > 10:
            return False  # codes, some of which are digits
        return len(values) >= len(invalid_rows) or (
            len(values) > 0.2 * len(invalid_rows) and len(np.unique(values)) > 10
        )

    def get_numbers(self, name: str) -> Array:
        """Return the column as floats with NaN for missing values, or raise ValueError."""
        values, invalid_rows, units = self._parse(name)
        may_be_boolean = (
            len(invalid_rows) and format_cells(self.cells[name]).n_unique() < _MAX_BOOLEAN_SPELLINGS
        )
        if may_be_boolean and (labels := self.get_labels(name)).dtype == pl.Boolean:
            return labels.cast(pl.Float64).to_numpy()
        if len(invalid_rows) or len(invalid_rows := np.flatnonzero(np.isinf(values))):
            others = f", and {len(invalid_rows) - 1} more such cells" if len(invalid_rows) > 1 else ""
            is_first = invalid_rows[0] == 0 and self.is_text(name)
            raise ValueError(
                f"Column {name!r} must hold finite numbers, but has "
                f"{self._describe_cell(name, int(invalid_rows[0]))}{others}. Correct or empty the cell, or "
                "exclude the column."
                + (" If the header has several rows, pass --header-row." if is_first else "")
            )
        if len(units) > 1:
            check_units(name, self.get_units(name))
        return values

    def get_labels(self, name: str, categories: Sequence[object] = ()) -> pl.Series:
        """Return the column as strings or Booleans.

        In text, labels that differ only in case or padding become the spelling in `categories`, or else the
        most frequent one.
        """
        text = format_cells(self.cells[name])
        if not categories:
            check_category_count(name, text.drop_nulls().n_unique())
        if not self.is_text(name):
            return self.cells[name] if self.cells[name].dtype == pl.Boolean else text
        counts = (
            text.alias("label").drop_nulls().value_counts().sort("count", "label", descending=[True, False])
        )
        known_labels = {label for label in categories if isinstance(label, str)}
        spellings = {_normalize_label(label): label for label in sorted(known_labels)}
        replacements: dict[str, str | None] = {}
        for label in counts["label"]:
            if label in known_labels:
                replacements[label] = label
            elif (key := _normalize_label(label)) not in numbers.MISSING_LABELS:
                replacements[label] = spellings.setdefault(key, _FORMULA_ESCAPE.sub("", label.strip()))
        if spellings and not known_labels and spellings.keys() <= _BOOLEANS.keys():
            booleans = {label: _BOOLEANS[_normalize_label(label)] for label in replacements}
            return text.replace_strict(booleans, default=None, return_dtype=pl.Boolean)
        return text.replace_strict(replacements, default=None, return_dtype=pl.String)

    def get_column(
        self, name: str, is_categorical: bool, categories: Sequence[Any] | None = None
    ) -> pl.Series:
        """Return the column as a model takes it. `categories` are those that were seen before."""
        if is_categorical and self.needs_labels(name, categories):
            return self.get_labels(name, categories or ()).alias(name)
        return pl.Series(name, self.get_numbers(name), nan_to_null=True)

    def needs_labels(self, name: str, categories: Sequence[Any] | None) -> bool:
        """Whether a categorical column must be read as labels, because floats would lose or merge some."""
        if categories:
            return any(
                isinstance(label, str | bool) or abs(label) >= MAX_EXACT_INTEGER for label in categories
            )
        if not self.is_numeric(name) or self.has_wide_codes(name):
            return True
        has_leading_zeros = self.is_text(name) and self.cells[name].str.contains(r"^0\d+$").any()
        return bool(
            has_leading_zeros or len(self._parse(name).invalid_rows) or len(self._parse(name).units) > 1
        )

    def has_wide_codes(self, name: str) -> bool:
        """Whether the column has distinct integers that are equal in float64."""
        values = self._parse(name).values
        is_wide = np.abs(values) >= MAX_EXACT_INTEGER
        return bool(is_wide.any()) and self.cells[name].filter(is_wide).n_unique() > len(
            np.unique(values[is_wide])
        )

    def find_name(self, name: str) -> str:
        """Return `name`, or else the only column name that differs from it in case or spacing."""
        if name in self.cells:
            return name
        if len(matches := self._names_by_key.get(_normalize_name(name), [])) == 1:
            return matches[0]
        shown = ", ".join(list(self.cells)[:15]) + (", …" if len(self.cells) > 15 else "")
        raise ValueError(f"{self.table.name} has no column {name!r}. Its columns are: {shown}.")

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in self.cells:
            names_by_key.setdefault(_normalize_name(name), []).append(name)
        return names_by_key


def check_units(name: str, units: dict[str, str]) -> None:
    if len(units) > 1:
        first, second, *_ = units.values()
        raise ValueError(f"Column {name!r} mixes units: it has {first}, and {second}. Convert or exclude it.")


def format_cells(cells: pl.Series) -> pl.Series:
    """Convert a series of any type to strings."""
    if isinstance(cells.dtype, pl.BaseExtension):
        cells = cells.ext.storage()
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        return pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return cells.cast(pl.String)


def _normalize_label(label: str) -> str:
    return _FORMULA_ESCAPE.sub("", " ".join(unicodedata.normalize("NFC", label).split())).casefold()


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_]", "", _normalize_label(name))
