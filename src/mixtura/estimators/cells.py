"""The columns of a pandas frame, a Polars frame or an array, read as numbers or as categories."""

from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from mixtura.arrays import (
    MAX_EXACT_INTEGER,
    Array,
    is_dask,
    is_frame,
    is_pandas,
    is_sparse,
    normalize_container,
    take,
)
from mixtura.column_frame import ColumnFrame
from mixtura.estimators.validation import check_frame_supported, unmasked, unwrap_polars_column
from mixtura.limits import MAX_CATEGORIES

MAX_CODES = 10  # whole numbers with more distinct values than this are measurements
_SHORT_RANGE = 2**16


class Categories(NamedTuple):
    codes: Array  # (rows,): an index into `labels`, or -1 if the value is missing
    labels: list[Any]


_NOTHING = Categories(np.array([-1]), [])


def read_columns(X: Any) -> list[Array | Categories]:
    """Return each column of `X` as categories, or as a numeric array with NaN for missing values.

    Integers that no NumPy dtype holds exactly are returned as Python integers in an object array.
    """
    if isinstance(X, ColumnFrame):
        return [
            _tidy(np.nan_to_num(column, nan=-1).astype(np.intp), X.categories[name])
            if name in X.categories
            else column
            for name, column in zip(X.columns, X.values.T, strict=True)
        ]
    X = normalize_container(X)
    check_frame_supported(X)
    if not is_frame(X):
        X = np.array(X, object) if isinstance(X, list | tuple) else unmasked(X)
        if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "iuf"):
            X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
        return [_from_array(column) for column in np.asfortranarray(X).T]
    if 0 in X.shape:
        raise ValueError(f"X has the shape {X.shape}, but at least one row and one column are needed.")
    read_column = _from_pandas if is_pandas(X) else _from_polars
    columns = []
    for name, column in X.items() if is_pandas(X) else zip(X.columns, X, strict=True):
        try:
            columns.append(read_column(column))
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"Column {name!r} of dtype {column.dtype} holds values that are neither numbers nor "
                "categories. Remove or convert it."
            ) from error
    return columns


def subsample_long_table(X: Any) -> Any:
    """Return evenly spaced rows of `X`, or None if `X` is short enough to read whole.

    Too many categories show in these rows long before all distinct strings of `X` could be sorted.
    """
    if not (is_frame(X) or isinstance(X, np.ndarray)) or not X.shape or X.shape[0] < 10 * MAX_CATEGORIES:
        return None
    return take(X, np.linspace(0, X.shape[0] - 1, 2 * MAX_CATEGORIES, dtype=np.intp))


def _from_array(column: Array) -> Array | Categories:
    if column.dtype.kind in "iuf":
        return column
    if column.dtype.kind == "b":
        return _observed(column.astype(np.intp), [False, True])
    codes_by_label: dict[Any, int] = {}
    try:
        codes = np.fromiter(
            (codes_by_label.setdefault(cell, len(codes_by_label)) for cell in column.tolist()),
            np.intp,
            len(column),
        )
    except TypeError as error:
        raise TypeError(f"Each cell of the argument must be a string or a number ({error}).") from None
    return _tidy(codes, list(codes_by_label))


def _from_pandas(column: Any) -> Array | Categories:
    if column.dtype == "category":
        return _observed(column.cat.codes.to_numpy(), list(map(_plain, column.cat.categories.tolist())))
    if column.dtype.kind in "iuf":
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy()
        numbers = column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind != "f" and _exceeds_exact_range(numbers):
            return column.astype(object).to_numpy(na_value=np.nan)
        return numbers
    if str(column.dtype).startswith("dictionary<"):  # Arrow's categorical type
        return _from_pandas(column.astype(object).astype("category"))
    codes, labels = column.factorize()
    return _tidy(codes, labels.tolist())


def _from_polars(column: Any) -> Array | Categories:
    import polars as pl

    column = unwrap_polars_column(column)
    if column.dtype.is_integer() and (column.has_nulls() or column.dtype in (pl.Int128, pl.UInt128)):
        numbers = column.cast(pl.Float64).to_numpy()
        if not _exceeds_exact_range(numbers):
            return numbers
        return np.array([np.nan if value is None else value for value in column.to_list()], object)
    if column.dtype.is_numeric():
        return (column.cast(pl.Float64) if column.dtype.is_decimal() else column).to_numpy()
    if column.dtype.is_nested():
        raise TypeError(f"{column.dtype} is a nested dtype.")
    if column.dtype in (pl.Binary, pl.Object):
        return _from_array(np.fromiter(column.to_list(), object))
    if column.dtype == pl.Boolean:
        labels = [False, True]
    else:
        if column.dtype != pl.Enum:
            column = column.cast(pl.String)
            column = column.cast(pl.Enum(column.drop_nulls().unique().sort()))
        labels = column.dtype.categories.to_list()
    return _observed(column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy(), labels)


def _exceeds_exact_range(numbers: Array) -> bool:
    """Return whether the conversion to float64 may have merged distinct integers."""
    return bool((np.abs(numbers) >= MAX_EXACT_INTEGER).any())


def make_label_array(labels: list[Any]) -> Array:
    """Return `labels` as an array, of dtype object if a numeric dtype would round an integer."""
    array = np.array(labels)
    return (
        np.array(labels, object) if array.dtype.kind == "f" and any(map(is_wide_integer, labels)) else array
    )


def is_wide_integer(label: Any) -> bool:
    """Return whether `label` is an integer that float64 may round."""
    return isinstance(label, int) and abs(label) >= MAX_EXACT_INTEGER


def _plain(label: Any) -> Any:
    """Intervals and the like become text, which can be saved."""
    return label if isinstance(label, str | Real) else str(label)


def _tidy(codes: Array, labels: list[Any]) -> Array | Categories:
    """Labels in order, without those that stand for a missing value; or numbers, if that is what they are."""
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    real = [
        i
        for i, label in enumerate(labels)
        if type(label).__name__ != "NAType" and label is not None and label == label
    ]
    if all(isinstance(labels[i], Real | Decimal) and not isinstance(labels[i], bool) for i in real):
        numbers = np.full(len(labels) + 1, np.nan)
        numbers[real] = [labels[i] for i in real]
        if _exceeds_exact_range(numbers):
            numbers = numbers.astype(object)
            for index in real:
                if isinstance(labels[index], int):
                    numbers[index] = labels[index]
        return numbers[codes]
    labels = list(map(_plain, labels))
    return _renumber(codes, labels, sorted(real, key=lambda i: (isinstance(labels[i], str), labels[i])))


def _observed(codes: Array, labels: list[Any]) -> Categories:
    return _renumber(
        codes, labels, np.flatnonzero(np.bincount(codes.astype(np.intp, copy=False) + 1)[1:]).tolist()
    )


def _renumber(codes: Array, labels: list[Any], used_codes: list[int]) -> Categories:
    if used_codes == list(range(len(labels))):
        return Categories(codes, labels)
    new_codes = np.full(len(labels) + 1, -1)
    new_codes[used_codes] = np.arange(len(used_codes))
    return Categories(new_codes[codes], [labels[i] for i in used_codes])


def as_categories(column: Array | Categories) -> Categories:
    if isinstance(column, Categories):
        return column
    if len(column) == 1:
        value = column.item()
        return (
            Categories(np.array([0]), [int(value) if value % 1 == 0 else value])
            if value == value
            else _NOTHING
        )
    if column.dtype.kind in "iu" and (low := int(column.min())) + _SHORT_RANGE > (high := int(column.max())):
        offsets = column - low if column.dtype.kind == "u" else np.subtract(column, low, dtype=np.int64)
        return _observed(offsets.astype(np.intp, copy=False), list(range(low, high + 1)))
    observed = column == column
    values = np.unique(column[observed])
    codes = np.full(len(column), -1)
    codes[observed] = np.searchsorted(values, column[observed])
    return Categories(codes, [int(value) if value % 1 == 0 else value for value in values.tolist()])


def has_few_codes(column: Array) -> bool:
    """Whether the numbers are whole, and take few enough values to be the codes of categories."""
    for part in column[:200], column:  # the first rows settle it for most measurements
        if column.dtype.kind in "iu" and len(part) > 200:
            return int(column.max()) - int(column.min()) < MAX_CODES or len(np.unique(column)) <= MAX_CODES
        values = np.unique(part[part == part])
        if len(values) > MAX_CODES or find_fractional_values(values).any():
            return False
    return True


def find_fractional_values(values: Array) -> Array:
    """Return a mask of the values that are not integers."""
    numbers = values.astype(np.float64, copy=False)
    return numbers != np.rint(numbers)


def get_missing_mask(X: Any) -> Array | None:
    """Return the missing-value mask, or None if none is, or if `X` is sparse or not in memory."""
    if is_sparse(X) or is_dask(X) or not (hasattr(X, "shape") or isinstance(X, list | tuple)):
        return None
    missing_mask = np.column_stack(
        [
            column.codes < 0 if isinstance(column, Categories) else column != column
            for column in read_columns(X)
        ]
    )
    return missing_mask if missing_mask.any() else None


def apply_missing_mask(X: Any, missing_mask: Array) -> Any:
    """An array or a Polars frame, with the masked values missing."""
    if isinstance(X, np.ndarray):
        return np.where(missing_mask, np.nan, X)
    return type(X)(
        {
            column.name: column.alias("values").scatter(np.flatnonzero(mask), None)
            for column, mask in zip(X, missing_mask.T, strict=True)
        }
    )
