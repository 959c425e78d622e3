"""A sequence of values that need not fit in memory together, such as the partitions of a table."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from mixtura.arrays import Array, add
from mixtura.backends.spill import SpillFile

type PartitionTask[T] = Callable[[Any, int], T]  # receives a partition and its index


class PartitionedCollection(ABC):
    n_jobs: int | None  # the threads that process one partition

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """Load one partition into this process."""

    @abstractmethod
    def map_partitions(self, task: PartitionTask[object]) -> PartitionedCollection:
        """Return the results of `task` lazily. They are recomputed on each access."""

    @abstractmethod
    def persist(self) -> PartitionedCollection:
        """Compute the partitions once, and store them."""

    @abstractmethod
    def map_reduce[T](self, task: PartitionTask[T], indices: Sequence[int] | None = None) -> T:
        """Sum the results of `task`, in a fixed order."""

    @abstractmethod
    def map_concatenate(self, task: PartitionTask[Array], template: Array) -> Any:
        """Concatenate the results of `task` out of core, with the dtype and the columns of `template`."""

    def map_tasks[T](self, function: Callable[..., T], tasks: Sequence[tuple[object, ...]]) -> list[T]:
        return [function(*task) for task in tasks]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))


class LocalPartitions(PartitionedCollection):
    """Partitions that this process loads one at a time."""

    def __init__(self, loaders: Sequence[Callable[[], object]], n_jobs: int | None = None) -> None:
        self.loaders = loaders
        self.n_jobs = n_jobs

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> Any:
        return self.loaders[index]()

    def map_partitions(self, task: PartitionTask[object]) -> PartitionedCollection:
        def load_result(index: int) -> object:
            return task(self[index], index)

        return LocalPartitions([partial(load_result, index) for index in range(len(self))], self.n_jobs)

    def persist(self) -> PartitionedCollection:
        return LocalPartitions(list(map(SpillFile().store_value, self)), self.n_jobs)

    def map_reduce[T](self, task: PartitionTask[T], indices: Sequence[int] | None = None) -> T:
        indices = range(len(self)) if indices is None else indices
        return reduce(add, (task(self[index], index) for index in indices))

    def map_concatenate(self, task: PartitionTask[Array], template: Array) -> Array:
        with tempfile.TemporaryFile() as file:
            n_samples = 0
            for result in self.map_partitions(task):
                file.write(np.ascontiguousarray(result, template.dtype).data)
                n_samples += len(result)
            file.flush()
            if not n_samples:  # an empty file cannot be mapped
                return template[:0]
            return np.memmap(file, template.dtype, "r+", shape=(n_samples, *template.shape[1:]))
