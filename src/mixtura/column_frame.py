"""A frame that needs only NumPy, in which the partitions of a file reach an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mixtura.arrays import Array


@dataclass(frozen=True, slots=True)
class ColumnFrame:
    """Named columns. Unlike a Polars frame, it is safe to use after `fork`."""

    columns: list[str]
    values: Array  # (n_samples, n_features) floats, with NaN for missing values
    categories: dict[str, list[Any]]  # for the columns whose values are indices into a list of labels
    units: dict[str, str]  # for the columns whose cells have one, such as "kg"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtypes(self) -> list[np.dtype]:
        return [self.values.dtype] * len(self.columns)

    def __getitem__(self, sample_indices: Any) -> ColumnFrame:
        return replace(self, values=self.values[sample_indices])

    def split_column(self, name: str) -> tuple[ColumnFrame, Array]:
        """Return the frame without the numeric column `name`, and that column."""
        index = self.columns.index(name)
        columns = self.columns[:index] + self.columns[index + 1 :]
        return ColumnFrame(
            columns, np.delete(self.values, index, axis=1), self.categories, self.units
        ), self.values[:, index]

    @staticmethod
    def stack(frames: Sequence[ColumnFrame]) -> ColumnFrame:
        """Concatenate frames with the same columns, and merge their categories."""
        columns = frames[0].columns
        values = np.concatenate([frame.values for frame in frames])
        blocks = np.split(values, np.cumsum([len(frame.values) for frame in frames[:-1]], dtype=int))
        categories = {}
        for index, name in enumerate(columns):
            if not any(name in frame.categories for frame in frames):
                continue
            codes: dict[Any, int] = {}
            for frame, block in zip(frames, blocks, strict=True):
                new_codes = [codes.setdefault(label, len(codes)) for label in frame.categories[name]]
                block[:, index] = np.append(new_codes, np.nan)[
                    np.nan_to_num(block[:, index], nan=-1).astype(int)
                ]
            categories[name] = list(codes)
        return ColumnFrame(columns, values, categories, frames[0].units)


def compare_units(
    fitted_units: Mapping[str, str], units: Mapping[str, str], names: Sequence[str]
) -> list[str]:
    """Raise ValueError for another unit than in the fit. Return notes where only one is a scale factor."""
    notes = []
    for name in names if fitted_units or units else ():
        fitted_unit = fitted_units.get(name, "")
        unit = units.get(name, "")
        if fitted_unit and unit and fitted_unit != unit:
            raise ValueError(
                f"Column {name!r} is in {unit!r}, but was in {fitted_unit!r} in the fit. Convert it."
            )
        if fitted_unit != unit and fitted_unit + unit in ("%", "k", "K", "M", "bn"):
            source = "this file" if unit else "the fit"
            notes.append(f"Column {name!r} has the unit {fitted_unit + unit!r} only in {source}.")
    return notes
