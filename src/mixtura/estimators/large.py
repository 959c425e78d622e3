"""Input that is not in memory: paths, memory maps and Dask collections, taken part by part."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags

from mixtura.arrays import Array, is_dask, is_frame, normalize_container, stack, take
from mixtura.backends import Backend, Cost, InMemory
from mixtura.backends.partitions import LocalPartitions, PartitionedCollection
from mixtura.estimators.validation import row_weights
from mixtura.families.table import Table
from mixtura.files import relocated

MAPPED_BYTES = 2**26  # of a memory map, in one part
_METADATA_SAMPLE_SIZE = 4096  # rows


class InputPartition(NamedTuple):
    """A part as the user has it."""

    X: Any
    weights: Any
    name: str
    rows: Sequence[int] | Array  # their numbers there
    empty_rows: Array | None = None  # indices of the rows of a file whose NaNs were replaced by zeros

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            message = relocated(str(error), lambda row: f"row {self.rows[row]} of {self.name}")
            raise ValueError(message if self.name in message else f"In {self.name}: {message}") from None


def as_partitions(
    estimator: Any, X: Any, weights: Any = None, columns: Any = None
) -> PartitionedCollection | None:
    """Pieces, or None for rows in memory. `columns` are read from files whose scan names none."""
    if type(X) is np.ndarray or isinstance(X, PartitionedCollection):
        return X if isinstance(X, PartitionedCollection) else None
    if is_dask(X):
        from mixtura.backends.dask import DaskPartitions

        X = normalize_container(X)
        weights = normalize_container(weights)
        lazy = is_dask(weights)
        partitions, weights = (
            DaskPartitions.from_collection(X, weights if lazy else None).map_partitions(_from_dask),
            None if lazy else weights,
        )
    elif isinstance(X, np.memmap) and X.filename is not None and X.ndim == 2 and X.nbytes > MAPPED_BYTES:
        step = 1 + MAPPED_BYTES // (X.shape[1] * max(X.itemsize, 4))
        spans = (range(start, min(start + step, len(X))) for start in range(0, len(X), step))
        partitions = LocalPartitions(
            [partial(InputPartition, np.asarray(X[s.start : s.stop]), None, "X", s) for s in spans],
            estimator.n_jobs,
        )
    elif isinstance(X, str | os.PathLike) or type(X).__name__ == "Scan":
        return _read_partitions(estimator, X, weights, columns)
    else:
        return None
    return partitions if weights is None else _weighted(partitions, weights)


def _read_partitions(
    estimator: Any, source: Any, weights: Any, feature_names: list[str] | None
) -> PartitionedCollection:
    """Read a path or a `Scan`. An estimator that refuses NaN gets each empty row as zeros of weight 0."""
    from mixtura.tables.frames import ColumnRequest, create_loaders

    input_tags = get_tags(estimator).input_tags
    weight_column = weights if isinstance(weights, str) else None
    categories = getattr(estimator, "categories_", {}) if feature_names else {}
    request = ColumnRequest(feature_names, categories, weight_column, input_tags.string)

    def convert_partition(partition: Any, _: int) -> InputPartition:
        frame, column = (
            partition.frame.split_column(weight_column) if weight_column else (partition.frame, None)
        )
        return InputPartition(frame, column, partition.name, partition.row_numbers)

    def mask_empty_rows(partition: InputPartition, _: int) -> InputPartition:
        values = partition.X.values
        rows = np.flatnonzero(np.isnan(values[:, 0]))
        rows = rows[np.isnan(values[rows]).all(axis=1)]
        if not len(rows) or (input_tags.allow_nan and partition.weights is None):
            return partition
        sample_weight = np.ones(len(values)) if partition.weights is None else np.array(partition.weights)
        sample_weight[rows] = 0
        if input_tags.allow_nan:
            return partition._replace(weights=sample_weight)
        values = values.copy()
        values[rows] = 0
        return partition._replace(
            X=replace(partition.X, values=values), weights=sample_weight, empty_rows=rows
        )

    partitions = LocalPartitions(create_loaders(source, request), estimator.n_jobs).map_partitions(
        convert_partition
    )
    return (
        partitions if weights is None or weight_column else _weighted(partitions, weights)
    ).map_partitions(mask_empty_rows)


def _from_dask(pair: tuple[Any, Any], number: int) -> InputPartition:
    return InputPartition(*pair, f"partition {number}", range(pair[0].shape[0]))


def _weighted(partitions: PartitionedCollection, weights: Any) -> PartitionedCollection:
    def from_column(partition: InputPartition, _: int) -> InputPartition:
        if not is_frame(partition.X) or weights not in partition.X.columns:
            raise ValueError(f"sample_weight names the column {weights!r}, which {partition.name} lacks.")
        others = [name for name in partition.X.columns if name != weights]
        return partition._replace(X=partition.X[others], weights=partition.X[weights].to_numpy())

    if isinstance(weights, str):
        return partitions.map_partitions(from_column)
    edges = np.cumsum([0, *partitions.map_reduce(lambda partition, _: [partition.X.shape[0]])])
    checked = row_weights(weights, edges[-1])
    assert checked is not None
    return partitions.map_partitions(
        lambda partition, i: partition._replace(weights=checked[edges[i] : edges[i + 1]])
    )


def drop_weight_column(X: Any, sample_weight: Any) -> Any:
    """Return `X` without the column that `sample_weight` names, for prediction after a fit.

    A path is returned unchanged, because prediction reads the fitted columns from it by name.
    """
    if not isinstance(sample_weight, str):
        return X
    if is_dask(X):
        return X[[name for name in X.columns if name != sample_weight]]
    return X


def _make_worker_estimator(estimator: Any, partitions: PartitionedCollection) -> Any:
    """A copy that is light enough to send to a worker."""
    worker_estimator = copy(estimator)
    worker_estimator.n_jobs = partitions.n_jobs
    worker_estimator.__dict__.pop("labels_", None)
    return worker_estimator


def _named_columns(estimator: Any) -> list[str] | None:
    return list(getattr(estimator, "feature_names_in_", ())) or None


def predict_partitions(estimator: Any, method: str, X: Any, width: int | None, dtype: Any) -> Any:
    """A method's result as a memory map or a lazy Dask array. None for input in memory."""
    if (partitions := as_partitions(estimator, X, None, _named_columns(estimator))) is None:
        return None
    call, like = (
        getattr(_make_worker_estimator(estimator, partitions), method),
        np.empty((0, width) if width else 0, dtype),
    )

    def task(partition: InputPartition, _: int) -> Array:
        with partition.locating():
            result = call(partition.X) if partition.X.shape[0] else like
        if partition.empty_rows is not None:
            result[partition.empty_rows] = -1 if result.dtype.kind == "i" else np.nan
        return result

    return partitions.map_concatenate(task, like)


def sum_over_partitions(estimator: Any, method: str, X: Any, weights: Any, *arguments: Any) -> Any:
    """The sum of a method's results on rows and their weights, over the partitions if there are any."""
    if (partitions := as_partitions(estimator, X, weights, _named_columns(estimator))) is None:
        return getattr(estimator, method)(X, weights, *arguments)
    call = getattr(_make_worker_estimator(estimator, partitions), method)

    def task(partition: InputPartition, _: int) -> list[Any]:
        with partition.locating():
            return [call(partition.X, partition.weights, *arguments)] if _counts(partition) else []

    if not (totals := partitions.map_reduce(task)):
        raise ValueError("X has no rows.")
    return np.sum(totals, axis=0)


def partial_fit_partitions(estimator: Any, X: Any, weights: Any, forgetting: float) -> bool:
    """`partial_fit` on each part, and forget once. False, with nothing done, for input in memory."""
    if (partitions := as_partitions(estimator, X, weights, _named_columns(estimator))) is None:
        return False
    with estimator._fitting():
        for partition in filter(_counts, partitions):
            with partition.locating():
                estimator.partial_fit(partition.X, None, partition.weights, forgetting=forgetting)
            forgetting = 0.0
    return True


def _counts(partition: InputPartition) -> bool:
    return bool(partition.X.shape[0] and np.any(1 if partition.weights is None else partition.weights))


def encoded(
    estimator: Any, partitions: PartitionedCollection, tidy: Callable[..., Any]
) -> PartitionedCollection:
    """Learn the columns, and keep each part as `tidy(a copy of the estimator, encoded rows, weights)`."""
    worker_estimator = _make_worker_estimator(estimator, partitions)
    if select_samples := getattr(worker_estimator, "_select_schema_samples", None):
        partitions = partitions.persist()
        heads = partitions.map_reduce(
            lambda partition, _: (
                [take(partition.X, select_samples(partition.X))] if partition.X.shape[0] else []
            )
        )
    else:
        firsts = partitions.map_partitions(
            lambda partition, _: (
                [take(partition.X, np.arange(np.clip(n, 2, 1000)) % n)] if (n := partition.X.shape[0]) else []
            )
        )
        heads = next(filter(None, firsts), [])
    if not heads:
        raise ValueError("X has no rows.")
    try:
        min_dtype = estimator._encode(stack(heads), reset=True).dtype
    except ValueError:
        _locate_error(estimator, partitions)
        raise
    worker_estimator = _make_worker_estimator(estimator, partitions)
    worker_estimator.__dict__.pop("means_", None)

    def prepare(partition: InputPartition, _: int) -> Any:
        with partition.locating():
            if not (n_rows := partition.X.shape[0]):
                return None
            return tidy(
                worker_estimator,
                worker_estimator._encode(partition.X, reset=False),
                row_weights(partition.weights, n_rows, zeros=True),
            )

    persisted = partitions.map_partitions(prepare).persist()
    if len({min_dtype, *persisted.map_reduce(lambda part, _: [part[0].dtype] if part else [])}) == 1:
        return persisted
    return persisted.map_partitions(
        lambda part, _: part and (part[0].astype(np.float64, copy=False), *part[1:])
    ).persist()


def _locate_error(estimator: Any, partitions: PartitionedCollection) -> None:
    """The columns are learned from a digest of the rows, so an error there is sought where it came from."""
    worker_estimator = _make_worker_estimator(estimator, partitions)

    def task(partition: InputPartition, _: int) -> int:
        with partition.locating():
            if partition.X.shape[0] > 1:
                copy(worker_estimator)._encode(partition.X, reset=True)
        return 0

    partitions.map_reduce(task)


def specimen(data: Backend, n_components: int) -> InMemory:
    """Rows that show what a family must know: a fair sample, and each column's extremes and NaNs."""
    subset = data.sample(max(_METADATA_SAMPLE_SIZE, 8 * n_components), np.random.RandomState(0))
    if subset.n_rows == data.n_rows:
        return InMemory(subset.X, subset.weights)
    X = stack(data.reduce(lambda chunk: [chunk.X[_find_extreme_samples(chunk.X)]], cost=Cost(10.0)))
    X = X[_find_extreme_samples(X)]
    ordinary = np.ones(subset.n_rows) if subset.weights is None else subset.weights
    return InMemory(
        stack([subset.X, X]), np.append(ordinary, np.full(X.shape[0], subset.n_rows / data.n_rows))
    )


def _find_extreme_samples(X: Any) -> Array:
    """The least and greatest of each column of numbers, and a row with a NaN. The first row, if no other."""
    numbers, rows = X.numbers if isinstance(X, Table) else X, [np.intp(0)]
    for column in numbers.T if isinstance(numbers, np.ndarray) else ():
        column = np.ascontiguousarray(column)
        rows += [low := column.argmin(), column.argmax()]
        if np.isnan(column[low]) and not np.isnan(column).all():
            rows += [np.nanargmin(column), np.nanargmax(column)]
    return np.unique(rows)
