"""Samples in this process's memory, processed by threads."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from mixtura.arrays import Array, add, map_leaves
from mixtura.backends.protocol import Chunk, Cost, LocalBackend
from mixtura.backends.threads import get_thread_count, limit_blas_threads, run_tasks

_TASK_OVERHEAD_NS = 60e3  # of one chunk, in Python and in waking a thread
_MAX_TASK_NS = 50e6  # Ctrl-C waits for the current chunk
_CHUNK_ALIGNMENT = 256  # the samples in a kernel's tile


class InMemory(LocalBackend):
    """Samples in memory, with optional weights.

    The chunks depend only on the data and the cost, and are summed in order, so results do not depend on the
    number of threads.

    Parameters
    ----------
    X : array-like of shape (n_samples, ...)
        Any object that has a `shape` and can be sliced by sample.
    weights : ndarray of shape (n_samples,), default=None
        The sample weights.
    n_jobs : int, default=None
        The number of threads. By default, all usable cores.
    first : int, default=0
        The index of the first sample, if `X` is a partition of a larger data set.
    """

    def __init__(
        self, X: Any, weights: Array | None = None, n_jobs: int | None = None, first: int = 0
    ) -> None:
        self.X = X
        self.weights = weights
        self.n_jobs = n_jobs
        self.first = first
        self.n_rows: int = X.shape[0]
        self.total_weight = float(self.n_rows if weights is None else weights.sum())
        self._chunks_by_count = {1: [Chunk(X, weights, slice(first, first + self.n_rows))]}
        self._n_threads = 0

    def reduce[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        chunks = self._get_chunks(cost)
        if len(chunks) == 1:
            return function(chunks[0], *arguments)
        lock = threading.Lock()
        pending: dict[int, T] = {}
        total: Any = None
        n_added = 0

        def process_chunk(index: int) -> None:
            nonlocal total, n_added
            pending[index] = function(chunks[index], *arguments)
            with lock:
                while n_added in pending:
                    result = pending.pop(n_added)
                    total = add(total, result) if n_added else result
                    n_added += 1

        self._run_tasks(process_chunk, len(chunks))
        return total

    def map[T](self, function: Callable[..., T], *arguments: object, cost: Cost = Cost()) -> T:
        chunks = self._get_chunks(cost)
        if len(chunks) == 1:
            return function(chunks[0], *arguments)
        lock = threading.Lock()
        output: Any = None

        def allocate_output(array: Array) -> Array:
            return np.empty_like(array, shape=(self.n_rows, *array.shape[1:]))

        def process_chunk(index: int) -> None:
            nonlocal output
            result = function(chunks[index], *arguments)
            with lock:
                if output is None:
                    output = map_leaves(allocate_output, result)
            span = slice(chunks[index].rows.start - self.first, chunks[index].rows.stop - self.first)
            map_leaves(lambda destination, source: np.copyto(destination[span], source), output, result)

        self._run_tasks(process_chunk, len(chunks))
        return output

    def locate(self, targets: Array) -> Array:
        if self.weights is None:
            return targets.astype(np.intp)
        return np.searchsorted(np.cumsum(self.weights)[:-1], targets)

    def load_all(self) -> InMemory:
        return self

    def with_weights(self, weights: Array | None) -> InMemory:
        return InMemory(self.X, weights, self.n_jobs)

    def __reduce__(self) -> tuple[object, ...]:
        return InMemory, (self.X, self.weights, self.n_jobs, self.first)

    def take(self, indices: Array | slice) -> InMemory:
        return InMemory(self.X[indices], None if self.weights is None else self.weights[indices], self.n_jobs)

    def _run_tasks(self, task: Callable[[int], None], n_tasks: int) -> None:
        self._n_threads = self._n_threads or get_thread_count(self.n_jobs)
        with limit_blas_threads():  # OpenMP's limit is per thread, so the caller must set and restore it
            run_tasks(task, n_tasks, self._n_threads)

    def _get_chunks(self, cost: Cost) -> list[Chunk]:
        if self.n_rows <= _CHUNK_ALIGNMENT:
            return self._chunks_by_count[1]
        # More chunks add overhead, and fewer leave threads idle at the end. The square root balances the two.
        total_ns = cost.per_row * self.n_rows
        ideal_count = max(
            math.sqrt(total_ns / (_TASK_OVERHEAD_NS + cost.per_chunk)) / 1.5, total_ns / _MAX_TASK_NS
        )
        count = 1 if ideal_count < 1.3 else 2 if ideal_count < 3 else 4 * round(ideal_count / 4)
        if count not in self._chunks_by_count:
            size = math.ceil(self.n_rows / count / _CHUNK_ALIGNMENT) * _CHUNK_ALIGNMENT
            spans = [slice(start, min(start + size, self.n_rows)) for start in range(0, self.n_rows, size)]
            self._chunks_by_count[count] = [
                Chunk(
                    self.X[span],
                    None if self.weights is None else self.weights[span],
                    slice(self.first + span.start, self.first + span.stop),
                )
                for span in spans
            ]
        return self._chunks_by_count[count]
