"""A table as it was read from a file, and the options that control reading."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat

import numpy as np
import polars as pl

from mixtura.arrays import Array
from mixtura.files import relocated


@dataclass(frozen=True)
class ReadOptions:
    """Properties of a file that the user specifies. Those that are None are detected."""

    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # counted from 1; 0 for no header
    sheet: str | None = None
    encoding: str | None = None  # never detected: None means UTF-8

    def __post_init__(self) -> None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)
        object.__setattr__(self, "separator", separator)
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"--separator must be one character, 'tab' or 'space', but is {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , but is {self.decimal!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding must be a text encoding, but is {self.encoding!r}.") from None


@dataclass
class Table:
    """A file, or one partition of it. Columns hold the file's text, except for `typed_columns`."""

    name: str
    frame: pl.DataFrame
    row_numbers: Array  # in the file, counted from 1
    separator: str = ","
    decimal: str | None = None  # the mark that the user specified
    default_decimal: str | None = None  # the mark that the format or the start of the file implies
    has_header: bool = True
    typed_columns: frozenset[str] = frozenset()  # those whose type the file declares
    index_columns: Sequence[str] = ()  # row labels that pandas, Dask or R wrote
    notes: list[str] = field(default_factory=list)  # what was skipped or assumed
    file_names: Array | None = None  # each row's file, in a sample of several files

    @classmethod
    def from_typed_frame(cls, name: str, frame: pl.DataFrame, offset: int = 0) -> Table:
        return cls(name, frame, np.arange(frame.height) + offset + 1, typed_columns=frozenset(frame.columns))

    def take_rows(self, indices: Array) -> Table:
        return replace(self, frame=self.frame[indices], row_numbers=self.row_numbers[indices])

    def find_rows(self, expected: Iterable[str]) -> Array:
        """Return the indices of the rows that equal `expected` but for padding. A null equals a blank."""
        indices = np.arange(self.frame.height)
        for column, text in zip(self.frame.iter_columns(), expected, strict=False):
            cells = column.alias("") if len(indices) == len(column) else column.alias("").gather(indices)
            if column.name not in self.typed_columns:
                is_equal = cells.str.strip_chars(" \t\xa0\ufeff").fill_null("") == text
            else:
                is_equal = cells.is_null()
            if not len(indices := indices[is_equal.to_numpy()]):
                break
        return indices

    @cached_property
    def empty_rows(self) -> Array:
        return self.find_rows(repeat(""))

    def describe_row(self, index: int) -> str:
        name = self.name if self.file_names is None else self.file_names[index]
        return f"row {self.row_numbers[index]} of {name}"

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Replace the row index in an estimator's error message by the row's number in the file."""
        try:
            yield
        except ValueError as error:
            raise ValueError(relocated(str(error), self.describe_row)) from None


def concatenate_frames(frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Concatenate with common types. Columns are numbered meanwhile, since a cast reads names as patterns."""
    names = {str(index): name for index, name in enumerate(frames[0].collect_schema())}
    numbered = [frame.rename({name: index for index, name in names.items()}) for frame in frames]
    return pl.concat(numbered, how="vertical_relaxed", parallel=False).rename(names)


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Name a blank column by its position, and add the position to a duplicate name."""
    unique_names: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or f"column_{position}"
        while name in unique_names:
            name += f"_{position}"
        unique_names[name] = None
    return list(unique_names)


def summarize_notes(notes: list[str], limit: int = 20) -> list[str]:
    return (
        notes
        if len(notes) <= limit
        else [*notes[:limit], f"{len(notes) - limit} more such notes are not shown."]
    )
