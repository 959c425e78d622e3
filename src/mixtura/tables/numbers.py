"""The syntax of numbers in text cells: decimal marks, digit grouping and units."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from mixtura.arrays import Array

MISSING_LABELS = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"]
MISSING_NUMBERS = [*MISSING_LABELS, "none", "-", "–", "—", "--", "?", "."]
CURRENCIES = "$€£¥₹₩₽₺₪₫₴₦₱฿¢"
_PARALLEL_CAST_ROWS = 2**17  # a query uses all cores, but takes 0.2 ms to plan

# These patterns are valid both in `re` and in Polars. <M> is the decimal mark and <G> the group separator.
_DIGITS = (
    r"(?:[0-9]+(?:<M>[0-9]*)?|<M>[0-9]+|[1-9](?:[0-9]{0,2}(?:<G>[0-9]{3})+"
    r"|[0-9]?(?:<G>[0-9]{2})+<G>[0-9]{3})(?:<M>[0-9]*)?)(?:[eE][+-]?[0-9]+)?"
)
_NUMBER = (
    rf"^\s*(?P<sign>[-+−–(]?)(?P<prefix>[{CURRENCIES}]?)\s?(?P<inner_sign>[-−(]?)(?P<digits>{_DIGITS})"
    rf"\s?(?P<suffix>[%{CURRENCIES}]|(?:[^\W\d_]|°)(?:[^\W\d_]|[°/²³]){{0,5}})?(?P<closing>\)?)\s*$"
)
_GROUP_SEPARATORS = {".": r"[,\s'’]", ",": r"[.\s'’]"}  # noqa: RUF001
_PATTERNS = {
    mark: re.compile(_NUMBER.replace("<M>", f"[{mark}]").replace("<G>", separators))
    for mark, separators in _GROUP_SEPARATORS.items()
}
AMBIGUOUS_NUMBER = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"  # valid under both marks


class ParsedNumbers(NamedTuple):
    values: Array  # NaN where a cell is missing or invalid
    invalid_rows: Array  # the indices of the cells that are neither numbers nor missing
    units: dict[str, int]  # the first row of each unit; the unit of a nonzero bare number is ""


def is_number(cell: str) -> bool:
    return get_unit(cell) is not None


def find_numbers(text: pl.Series) -> pl.Series:
    """Return the mask of the cells that are numbers under either decimal mark."""
    return text.str.contains(_PATTERNS["."].pattern) | text.str.contains(_PATTERNS[","].pattern)


def get_unit(cell: str) -> str | None:
    """Return the unit after a number, which is "" if it has none, or None if `cell` is not a number."""
    match = _PATTERNS["."].match(cell) or _PATTERNS[","].match(cell)
    return match and (match["suffix"] or "")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_NUMBERS


def find_decimal_mark(cells: Iterable[str | None]) -> str | None:
    """Return the mark under which more of `cells` are numbers, or None on a tie."""
    cells = [cell for cell in cells if cell]
    point_count, comma_count = (len([*filter(pattern.match, cells)]) for pattern in _PATTERNS.values())
    if point_count == comma_count:
        return None
    return "." if point_count > comma_count else ","


def parse_numbers(text: pl.Series, mark: str) -> ParsedNumbers:
    """Cast the plain numbers of `text`, and match only the other cells against the full syntax."""
    swapped = text if mark == "." else text.str.replace_many([".", ","], [",", "."])
    if len(text) < _PARALLEL_CAST_ROWS:
        plain = swapped.cast(pl.Float64, strict=False)
    else:
        plain = swapped.to_frame("text").lazy().cast(pl.Float64, strict=False).collect().to_series()
    values = plain.to_numpy()
    is_bare = np.abs(values) > 0
    units = {"": int(is_bare.argmax())} if is_bare.any() else {}
    if plain.null_count() == text.null_count():
        return ParsedNumbers(values, np.empty(0, np.intp), units)
    rows = (plain.is_null() & text.is_not_null()).arg_true()
    cells = pl.DataFrame({"row": rows, "text": text.gather(rows)})
    field = pl.col("fields").struct.field
    digits = field("digits").str.replace_all(_GROUP_SEPARATORS[mark], "").str.replace(",", ".")
    signs = field("sign") + field("inner_sign")
    is_balanced = signs.str.contains(r"\(") == (field("closing") == ")")
    value = digits.cast(pl.Float64, strict=False) * pl.when(signs.is_in(["", "+"])).then(1).otherwise(-1)
    cells = cells.with_columns(fields=pl.col("text").str.extract_groups(_PATTERNS[mark].pattern)).select(
        "row",
        value=pl.when(is_balanced & (signs.str.len_chars() < 2)).then(value),
        unit=field("prefix") + field("suffix").fill_null(""),
        is_missing=pl.col("text").str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBERS),
    )
    values = values.copy()
    values[rows.to_numpy()] = cells["value"].to_numpy()
    first_rows = cells.filter(pl.col("value") != 0).unique("unit", keep="first", maintain_order=True)
    invalid_rows = cells.filter(pl.col("value").is_null() & ~pl.col("is_missing"))["row"].to_numpy()
    return ParsedNumbers(values, invalid_rows, merge_units(dict(first_rows["unit", "row"].rows()), units))


def merge_units[T](first: dict[str, T], second: dict[str, T]) -> dict[str, T]:
    """A bare number beside amounts of money is an amount too, since a currency sign is no scale factor."""
    units = first | second
    if len(units) == 2 and set("".join(units)) <= set(CURRENCIES):
        units.pop("", None)
    return units
