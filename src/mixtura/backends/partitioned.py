"""The back end for samples in partitions: in files, in a memory map, or on a cluster."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixtura.arrays import Array, stack
from mixtura.backends.memory import InMemory
from mixtura.backends.partitions import PartitionedCollection
from mixtura.backends.protocol import Backend, Cost, LocalBackend


class Partitioned(Backend):
    """Each partition is None, or a tuple that starts with samples and their weights."""

    def __init__(self, partitions: PartitionedCollection) -> None:
        self.partitions = partitions
        self.n_jobs = partitions.n_jobs
        sizes, weight_sums, is_weighted = np.array(partitions.map_reduce(_measure_partition)).T
        self.offsets = np.append(0, np.cumsum(sizes)).astype(int)
        self.cumulative_weights = np.append(0, np.cumsum(weight_sums))
        self.n_rows = int(self.offsets[-1])
        self.total_weight = float(self.cumulative_weights[-1])
        self.nonempty_indices = np.flatnonzero(sizes).tolist()
        self.has_weights = is_weighted.any()

    def reduce[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        # A task is pickled, so it must not capture `self`.
        n_jobs = self.n_jobs
        offsets = self.offsets.tolist()

        def reduce_partition(partition: tuple[Any, ...], index: int) -> T:
            data = InMemory(partition[0], partition[1], n_jobs, first=offsets[index])
            return data.reduce(function, *arguments, cost=cost)

        return self.partitions.map_reduce(reduce_partition, self.nonempty_indices)

    def map[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        """`function` must return a single array."""
        n_jobs = self.n_jobs
        offsets = self.offsets.tolist()
        template: Any = self.take(np.arange(1)).map(function, *arguments)

        def map_partition(partition: tuple[Any, ...], index: int) -> Any:
            if offsets[index] == offsets[index + 1]:
                return template[:0]
            data = InMemory(partition[0], partition[1], n_jobs, first=offsets[index])
            return data.map(function, *arguments, cost=cost)

        return self.partitions.map_concatenate(map_partition, template)

    def _dispatch_positions[T](
        self, task: Callable[[InMemory, Array], T], positions: Array, boundaries: Array
    ) -> list[tuple[int, T]]:
        """Call `task(partition, positions relative to it)` wherever `boundaries` put some of `positions`."""
        nonempty_indices = np.array(self.nonempty_indices)
        indices = nonempty_indices[np.searchsorted(boundaries[nonempty_indices], positions, side="right") - 1]

        def run_task(partition: tuple[Any, ...], index: int) -> list[tuple[int, T]]:
            return [(index, task(InMemory(*partition[:2]), positions[indices == index] - boundaries[index]))]

        return self.partitions.map_reduce(run_task, np.unique(indices).tolist())

    def take(self, indices: Array) -> LocalBackend:
        subsets = [subset for _, subset in self._dispatch_positions(InMemory.take, indices, self.offsets)]
        weights = [np.ones(subset.n_rows) if subset.weights is None else subset.weights for subset in subsets]
        X = stack([subset.X for subset in subsets])
        return InMemory(X, np.concatenate(weights) if self.has_weights else None, self.n_jobs)

    def locate(self, targets: Array) -> Array:
        if not self.has_weights:
            return targets.astype(np.intp)
        results = self._dispatch_positions(InMemory.locate, targets, self.cumulative_weights)
        return np.concatenate([sample_indices + self.offsets[index] for index, sample_indices in results])

    def map_tasks[T](self, function: Callable[..., T], tasks: Sequence[tuple[object, ...]]) -> list[T]:
        return self.partitions.map_tasks(function, tasks)


def _measure_partition(partition: tuple[Any, ...] | None, _: int) -> list[tuple[float, float, bool]]:
    """Return the partition's size, its total weight, and whether it has weights."""
    if partition is None:
        return [(0, 0.0, False)]
    data = InMemory(*partition[:2])
    return [(data.n_rows, data.total_weight, data.weights is not None)]
