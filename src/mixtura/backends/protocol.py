"""The interface of a back end."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mixtura.arrays import Array, Random


class Chunk(NamedTuple):
    """Consecutive samples."""

    X: Any
    weights: Array | None  # (n_samples,); None means ones
    rows: slice  # their indices among all samples


class Cost(NamedTuple):
    """The estimated nanoseconds of a function of a chunk. It determines the size of the chunks."""

    per_row: float = 100.0
    per_chunk: float = 0.0

    def estimate_total(self, n_samples: int) -> float:
        return self.per_row * n_samples + self.per_chunk


class Backend(Protocol):
    """Samples and their weights. A function and its arguments may be pickled and sent to the samples."""

    n_rows: int
    total_weight: float

    def reduce[T](self, function: Callable[..., T], *arguments: object, cost: Cost = ...) -> T:
        """Return the sum of `function(chunk, *arguments)` over the chunks. Tuples are added by field."""

    def map[T](self, function: Callable[..., T], *arguments: object, cost: Cost = ...) -> T:
        """Concatenate `function(chunk, *arguments)`, one or several arrays with an entry for each sample."""

    def take(self, indices: Array) -> LocalBackend:
        """Load the samples at `indices`, which are increasing."""

    def locate(self, targets: Array) -> Array:
        """Return the indices at which the cumulative weight exceeds `targets`, which are increasing."""

    def map_tasks[T](self, function: Callable[..., T], tasks: Sequence[tuple[object, ...]]) -> list[T]:
        """Call `function(*task)` for independent tasks that read no samples, on any worker."""
        return [function(*task) for task in tasks]

    def draw_indices(self, size: int, rng: Random) -> tuple[Array, Array]:
        """Return distinct sample indices, and how often each was drawn.

        The draw is stratified by cumulative weight, so it is representative even of sorted data.
        """
        targets = (np.arange(size) + rng.random_sample(size)) / size * self.total_weight
        indices, counts = np.unique(self.locate(targets).clip(max=self.n_rows - 1), return_counts=True)
        return indices, counts.astype(np.float64)

    def sample(self, size: int, rng: Random) -> LocalBackend:
        """Return an unbiased subsample of about `size` samples, or all of them if there are no more."""
        if self.n_rows <= size:
            return self.load_all()
        indices, counts = self.draw_indices(size, rng)
        subsample = self.take(indices)
        return subsample if subsample.weights is None else subsample.with_weights(counts)

    def load_all(self) -> LocalBackend:
        return self.take(np.arange(self.n_rows))


class LocalBackend(Backend, Protocol):
    """A back end whose samples are directly accessible."""

    X: Any
    weights: Array | None
    n_jobs: int | None

    def with_weights(self, weights: Array | None) -> LocalBackend:
        """Return the same samples with other weights."""
