"""Partitions that stay on Dask's workers. Functions are sent to them, and only results return."""

import math
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import cloudpickle
import dask
import numpy as np

from mixtura.arrays import Array, add
from mixtura.backends.partitions import PartitionedCollection, PartitionTask

_REDUCTION_FAN_IN = 8


def _serialize(function: Callable[..., object]) -> object:
    """Wrap `function` as bytes, which Dask does not traverse, and whose arrays load writable."""
    return dask.delayed(cloudpickle.dumps(function), traverse=False)


def _call_serialized(function: bytes, *arguments: object) -> object:
    return pickle.loads(function)(*arguments)


_delayed_call = dask.delayed(_call_serialized)


class DaskPartitions(PartitionedCollection):
    n_jobs = 1  # a worker runs as many tasks as it has threads

    def __init__(self, delayed: Sequence[Any], sizes: Sequence[float] | None = None) -> None:
        self.delayed = delayed
        self.sizes = sizes or [math.nan] * len(delayed)

    @classmethod
    def from_loaders(cls, loaders: Sequence[Callable[[], object]]) -> DaskPartitions:
        return cls([_delayed_call(_serialize(loader)) for loader in loaders])

    @classmethod
    def from_collection(cls, X: Any, weights: Any = None) -> DaskPartitions:
        """Pair the partitions of the Dask array or frame `X` with those of `weights`, or with None."""
        sizes = None
        if hasattr(type(X), "chunks"):
            if X.ndim != 2:
                raise ValueError(f"Expected a 2-D Dask array, but its shape is {X.shape}.")
            sizes = X.chunks[0]
            X = X.rechunk({1: -1})
            if hasattr(type(weights), "chunks") and not math.isnan(sum(sizes)):
                weights = weights.rechunk((sizes,))
        blocks = list(np.ravel(X.to_delayed()) if sizes else X.to_delayed())
        weight_blocks = [None] * len(blocks) if weights is None else list(weights.to_delayed())
        if len(weight_blocks) != len(blocks):
            raise ValueError(f"sample_weight has {len(weight_blocks)} partitions, but X has {len(blocks)}.")
        return cls(
            [dask.delayed(tuple)(list(pair)) for pair in zip(blocks, weight_blocks, strict=True)], sizes
        )

    def __len__(self) -> int:
        return len(self.delayed)

    def __getitem__(self, index: int) -> Any:
        return self.delayed[index].compute()

    def _delay_task(self, task: PartitionTask[object], indices: Sequence[int] | None = None) -> list[object]:
        function = _serialize(task)
        indices = range(len(self)) if indices is None else indices
        return [_delayed_call(function, self.delayed[index], index) for index in indices]

    def map_partitions(self, task: PartitionTask[object]) -> PartitionedCollection:
        return DaskPartitions(self._delay_task(task), self.sizes)

    def persist(self) -> PartitionedCollection:
        return DaskPartitions(dask.persist(*self.delayed))

    def map_reduce[T](self, task: PartitionTask[T], indices: Sequence[int] | None = None) -> T:
        terms = self._delay_task(task, indices)
        while len(terms) > _REDUCTION_FAN_IN:
            terms = [dask.delayed(add)(*group) for group in batched(terms, _REDUCTION_FAN_IN, strict=False)]
        return add(*dask.compute(*terms, optimize_graph=False))

    def map_concatenate(self, task: PartitionTask[Array], template: Array) -> Any:
        from dask import array

        results = self._delay_task(
            lambda partition, index: np.asarray(task(partition, index), template.dtype)
        )
        return array.concatenate(
            [
                array.from_delayed(result, (size, *template.shape[1:]), meta=template[:0])
                for result, size in zip(results, self.sizes, strict=True)
            ]
        )

    def map_tasks[T](self, function: Callable[..., T], tasks: Sequence[tuple[object, ...]]) -> list[T]:
        return list(dask.compute(*(_delayed_call(_serialize(partial(function, *task))) for task in tasks)))
