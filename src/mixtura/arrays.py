"""Arrays, and nested tuples of them: the form that all parameters and statistics take."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Random = np.random.RandomState


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to the matching leaves of nested tuples and dicts, and keep the nesting."""
    first = trees[0]
    if isinstance(first, tuple):
        parts = [map_leaves(function, *branches) for branches in zip(*trees, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    if isinstance(first, dict):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    return None if first is None else function(*trees)


def add(*terms: Any) -> Any:
    """The sum of matching leaves. Lists are leaves, and so are joined."""
    return reduce(partial(map_leaves, operator.add), terms)


def flatten(tree: Any) -> Array:
    """All the numbers of `tree` in one vector."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return np.concatenate(leaves, axis=None, dtype=np.float64)


def unflatten(vector: Array, like: Any) -> Any:
    """The inverse of `flatten`, with the nesting and shapes of `like`."""
    used = 0

    def refill(leaf: Any) -> Any:
        nonlocal used
        used += np.size(leaf)
        return vector[used - np.size(leaf) : used].reshape(np.shape(leaf))[()]

    return map_leaves(refill, like)


MAX_EXACT_INTEGER = 2**53  # in float64

# These predicates inspect the class, because a pandas or Dask frame exposes each column as an attribute.


def is_frame(X: Any) -> bool:
    """Return whether `X` has named columns, as a pandas, Polars or Dask frame does."""
    return hasattr(type(X), "columns")


def is_pandas(X: Any) -> bool:
    """Return whether `X` is a frame or a series with the pandas interface."""
    return hasattr(type(X), "iloc")


def is_series(X: Any) -> bool:
    """Return whether `X` is a pandas or Polars series."""
    return hasattr(type(X), "to_frame")


def is_sparse(X: Any) -> bool:
    """Return whether `X` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(type(X), "tocsr")


def is_dask(X: Any) -> bool:
    """Return whether `X` is a Dask collection. An xarray object is one only if it wraps a Dask array."""
    if not hasattr(type(X), "__dask_graph__"):
        return False
    return _get_package_name(X) != "xarray" or X.__dask_graph__() is not None


def _get_package_name(X: Any) -> str:
    return type(X).__module__.partition(".")[0]


def normalize_container(X: Any) -> Any:
    """Convert a pyarrow table to a Polars frame without a pandas index, and a `DataArray` to its array.

    Any other input is returned unchanged.
    """
    package_name = _get_package_name(X)
    if package_name == "xarray" and hasattr(type(X), "data"):
        return X.data
    if package_name != "pyarrow" or not is_frame(X):
        return X
    check_unique_names(X.column_names, "The table")
    index_names = (X.schema.pandas_metadata or {}).get("index_columns", [])
    columns = [pair for pair in zip(X.column_names, X.columns, strict=True) if pair[0] not in index_names]
    return import_module("polars").DataFrame({name: _convert_arrow_column(data) for name, data in columns})


def _convert_arrow_column(column: Any) -> Any:
    polars = import_module("polars")
    pyarrow = import_module("pyarrow")
    if pyarrow.types.is_decimal(column.type):  # Polars panics on decimal256.
        return polars.Series(column.cast(pyarrow.float64()))
    series = polars.Series(column).alias("values")
    if pyarrow.types.is_dictionary(column.type) and series.dtype.is_integer():
        # Polars decodes a dictionary of integers, which would make the column numeric.
        categories = series.drop_nulls().unique().sort().cast(polars.String)
        return series.cast(polars.String).cast(polars.Enum(categories))
    return series


def check_unique_names(names: Sequence[Any], owner: str) -> None:
    """Raise ValueError if a column name occurs more than once. `owner` is the subject of the message."""
    if len(set(names)) < len(names):
        duplicate, count = Counter(names).most_common(1)[0]
        raise ValueError(f"{owner} has {count} columns named {duplicate!r}. Column names must be unique.")


def take(X: Any, rows: Any) -> Any:
    """Some rows of an array, a sparse matrix or a frame."""
    return X.iloc[rows] if is_pandas(X) else X.tocsr()[rows] if is_sparse(X) else X[rows]


def stack(tables: Sequence[Any]) -> Any:
    """Arrays, sparse matrices, frames or other tables of one kind, one below the other."""
    first = tables[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(tables)
    if is_sparse(first):
        return import_module("scipy.sparse").vstack(tables, format="csr")
    if is_pandas(first):
        return _stack_pandas_frames(tables)
    if _get_package_name(first) == "polars":
        return import_module("polars").concat(tables, how="vertical_relaxed")
    return first.stack(tables)


def _stack_pandas_frames(frames: Sequence[Any]) -> Any:
    """Concatenate `frames`. A categorical column stays categorical when the frames' categories differ."""
    pandas = import_module("pandas")
    stacked = pandas.concat(frames)
    for name, dtype in frames[0].dtypes.items():
        if dtype == "category" and stacked.dtypes[name] != "category":
            values = pandas.concat([frame[name].astype(object) for frame in frames])
            stacked[name] = pandas.Categorical(values.to_numpy())
    return stacked
