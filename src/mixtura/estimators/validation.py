"""Checks on what users pass in."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_array, validate_data

from mixtura.arrays import Array, is_dask, is_frame, is_pandas, normalize_container
from mixtura.column_frame import ColumnFrame, compare_units
from mixtura.limits import MAX_CANDIDATES

AUTO = StrOptions({"auto"})
POSITIVE = Interval(Integral, 1, None, closed="left")
N_JOBS = [None, POSITIVE, Interval(Integral, None, -1, closed="right")]
_CELLS = 2**16  # looked at in one go
_TEMPORAL_PREFIXES = "date", "time", "duration", "period", "extension('pandas.period'"


def get_column_keys(estimator: Any) -> list[Any]:
    """The columns' names, or their positions where they have none."""
    return list(getattr(estimator, "feature_names_in_", range(estimator.n_features_in_)))


def as_matrix(
    estimator: Any, X: Any, reset: bool, dtypes: tuple[Any, ...] = (np.float64, np.float32), **options: Any
) -> Any:
    """`X` as a matrix in one of `dtypes`, copied only if it must be. Its values are not checked."""
    if isinstance(X, ColumnFrame):
        _check_file_columns(estimator, X, reset)
        return check_array(
            X.values, dtype=list(dtypes), ensure_all_finite=False, estimator=estimator, **options
        )
    if (plain := _plain(X, dtypes)) is not None and known_columns(estimator, X, reset):
        return plain if plain.flags.aligned else plain.copy()
    X = unmasked(normalize_container(X))
    check_frame_supported(X)
    options |= {"dtype": list(dtypes), "ensure_all_finite": False}
    if is_frame(X):
        matrix = check_array(convert_numeric_frame(X), input_name="X", estimator=estimator, **options)
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        X = matrix
    else:
        X = validate_data(estimator, X, reset=reset, **options)
    if not sparse.issparse(X):
        return X if X.flags.aligned else X.copy()
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _check_file_columns(estimator: Any, X: ColumnFrame, reset: bool) -> None:
    """Record or check the columns of a file, whose frame scikit-learn does not recognize."""
    if reset:
        estimator.feature_names_in_ = np.array(X.columns, object)
        estimator.n_features_in_ = len(X.columns)
        if X.units:
            estimator.feature_units_ = {name: X.units[name] for name in X.columns if name in X.units}
        return
    expected = list(getattr(estimator, "feature_names_in_", X.columns))
    if X.columns != expected or len(expected) != estimator.n_features_in_:
        raise ValueError(
            f"X has the columns {X.columns[:20]}, but the fit had {get_column_keys(estimator)[:20]}."
        )
    for message in compare_units(vars(estimator).get("feature_units_", {}), X.units, X.columns):
        warnings.warn(message, stacklevel=2)


def _plain(X: Any, dtypes: tuple[Any, ...]) -> Array | None:
    """The cells of an array or a frame that needs no conversion, which is slow to rule out.

    scikit-learn would also widen a Polars frame of float32.
    """
    if type(X) is not np.ndarray:
        if type(X).__name__ != "DataFrame" or not hasattr(type(X), "to_numpy"):
            return None
        if X.size > _CELLS if is_pandas(X) else not all(kind.is_float() for kind in X.dtypes):
            return None
        X = X.to_numpy()
    return X if X.ndim == 2 and X.size and X.dtype in dtypes else None


def known_columns(estimator: Any, X: Any, reset: bool) -> bool:
    """Whether the columns are the fitted ones, or with `reset` have been noted. If not, validate them."""
    if isinstance(X, ColumnFrame):
        _check_file_columns(estimator, X, reset)
        return True
    attributes, names = vars(estimator), X.columns if is_frame(X) else []
    names = names if isinstance(names, list) else names.tolist()
    if not reset:
        return X.shape[1] == attributes.get("n_features_in_") and names == list(
            attributes.get("feature_names_in_", ())
        )
    if X.shape[0] < 2 or not all(type(name) is str for name in names) or len(set(names)) < len(names):
        return False
    attributes.pop("feature_names_in_", None)
    attributes.update(
        {"feature_names_in_": np.array(names, object)} if names else {}, n_features_in_=X.shape[1]
    )
    return True


def unmasked(X: Any) -> Any:
    """Return `X` with its masked values as missing values."""
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "biuf" else None, X.data)  # type: ignore[arg-type]


def check_frame_supported(X: Any) -> None:
    """Rows that are not in memory, or that hold times, which have no unit that we could choose."""
    if isinstance(X, str | os.PathLike) or type(X).__name__ == "Scan" or is_dask(X):
        raise ValueError(f"This method needs the rows in memory, but X is a {type(X).__name__}.")
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a LazyFrame. Pass X.collect(), or the path of its file.")
    for name, kind in zip(X.columns, X.dtypes, strict=True) if is_frame(X) else ():
        if str(kind).lower().startswith(_TEMPORAL_PREFIXES):
            raise ValueError(
                f"Column {name!r} is of type {kind}. Leave it out, or convert it to a number, such as days."
            )


def convert_numeric_frame(frame: Any) -> Any:
    """Return the values of a pandas or Polars frame, in a form that `check_array` converts correctly.

    Column names are dropped, because scikit-learn takes a pandas column named "dtype" or "sparse" for an
    attribute. Columns without a NumPy equivalent become float64, with NaN for missing values.
    """
    if not is_pandas(frame):
        columns = {str(index): _convert_polars_column(column) for index, column in enumerate(frame)}
        return type(frame)(columns).to_numpy()
    converted = frame.set_axis(range(frame.shape[1]), axis=1)
    for index, dtype in enumerate(frame.dtypes):
        if (isinstance(dtype, np.dtype) and dtype.kind in "biufc") or str(dtype).startswith("Sparse"):
            continue
        column = converted[index]
        with _naming_non_numeric_column(frame.columns[index]):
            if dtype.kind not in "biuf":
                column = column.astype(object).mask(column.isna(), np.nan)
            converted[index] = column.to_numpy(np.float64, na_value=np.nan)
    return converted


def _convert_polars_column(column: Any) -> Any:
    import polars as pl

    name = column.name
    column = unwrap_polars_column(column)
    if column.dtype.is_float():
        return column
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        is_wide = column.dtype in (pl.Int128, pl.UInt128) or column.dtype.is_decimal()
        return column.cast(pl.Float64) if is_wide or column.has_nulls() else column
    with _naming_non_numeric_column(name):
        if column.dtype.is_nested():
            raise TypeError(f"its dtype is {column.dtype}")
        return np.asarray(column.to_list(), np.float64)


def unwrap_polars_column(column: Any) -> Any:
    """Return the storage of a Polars series, under a name that its methods cannot take for a pattern."""
    import polars as pl

    column = column.alias("values")
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


@contextmanager
def _naming_non_numeric_column(name: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(
            f"Column {name!r} is not numeric ({error}). Leave it out, or use LatentClassModel."
        ) from None


def check_candidate_count(n_components: Any) -> None:
    """Raise ValueError if `n_components` holds more than `MAX_CANDIDATES` values, without expanding it."""
    if isinstance(n_components, str | Integral):
        return
    # len() overflows on a range of 2**63 or more values.
    candidates = n_components[: MAX_CANDIDATES + 1] if isinstance(n_components, range) else n_components
    is_long_sequence = isinstance(candidates, Sequence) and len(candidates) > MAX_CANDIDATES
    if is_long_sequence or np.size(candidates) > MAX_CANDIDATES:
        raise ValueError(
            f"n_components holds more than the limit of {MAX_CANDIDATES:,} candidates. "
            "Pass a shorter range, or one with a step."
        )


def check_missing_values(estimator: Any, X: Any, allowed: bool = True) -> bool:
    """Whether any value is NaN. Infinity is refused, and so is NaN unless it is `allowed`."""
    cells, has_missing = X.data[:, None] if sparse.issparse(X) else X, False
    if len(cells) == 1 and math.isfinite(np.vdot(cells, cells)):
        return False
    if cells.size > _CELLS and cells.flags.f_contiguous:  # a block of rows would be scattered in memory
        values = cells.ravel("F")
        if all(np.isfinite(values[start : start + _CELLS]).all() for start in range(0, len(values), _CELLS)):
            return False
    step = 1 + _CELLS // cells.shape[1]
    for first in range(0, len(cells), step):
        block = cells[first : first + step]
        if np.isfinite(block).all():
            continue
        has_missing, bad = True, np.isinf(block) if allowed else ~np.isfinite(block)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            what, row = "infinity" if np.isinf(block[row, column]) else "NaN", row + first
            if sparse.issparse(X):
                row, column = np.searchsorted(X.indptr, row, side="right") - 1, X.indices[row]
            advice = "GaussianMixture fits missing cells." if what == "NaN" else "Remove or replace it."
            raise ValueError(
                f"Input X contains {what} in row {row}, "
                f"column {get_column_keys(estimator)[column]!r}. {advice}"
            )
    return has_missing


def check_no_empty_columns(keys: list[Any], empty: Any) -> None:
    if empty.any():
        raise ValueError(f"Column {keys[empty.argmax()]!r} has no observed value. Leave it out.")


def row_weights(sample_weight: Any, n_rows: int, zeros: bool = False) -> Array | None:
    """`zeros` lets all be 0, as in one part of many."""
    if sample_weight is None:
        return None
    if zeros and not np.any(sample_weight):
        return np.zeros(n_rows)
    weights = _check_sample_weight(
        sample_weight, np.empty((n_rows, 0)), dtype=np.float64, ensure_non_negative=True
    )
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return np.require(weights, np.float64, ["C", "W", "A"])


def shaped(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Finite numbers of a given shape. The messages are scikit-learn's, since programs match on them."""
    array = np.array(values, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"The parameter '{name}' contains NaN or infinity.")
    return array


def fitted(estimator: Any, name: str, shape: tuple[int, ...]) -> Array:
    """A fitted attribute. Users may assign their own, and the kernels trust its shape."""
    if (array := np.asarray(getattr(estimator, name))).shape != shape:
        raise ValueError(
            f"{name} has the shape {array.shape}, but the components and the columns call for {shape}."
        )
    return array


def probabilities(values: Any, shape: tuple[int, ...], name: str) -> Array:
    array = shaped(values, shape, name)
    if (outside := (array < 0) | (array > 1)).any():
        raise ValueError(
            f"The parameter '{name}' should be in the range [0, 1], but has {array[outside][0]:g}."
        )
    return array


def check_mixing_weights(values: Any, n_components: int) -> Array:
    weights = shaped(values, (n_components,), "weights")
    if weights.min() < 0 or weights.max() > 1:  # scikit-learn's own tests pin this order of the extremes
        raise ValueError(
            f"The parameter 'weights' should be in the range [0, 1], but got max value {weights.min():.5f}, "
            f"min value {weights.max():.5f}"
        )
    if abs(1 - weights.sum()) > 1e-6:
        raise ValueError(
            f"The parameter 'weights' should be normalized, but got sum(weights) = {weights.sum():.5f}"
        )
    return np.maximum(weights / weights.sum(), 1e-300)
