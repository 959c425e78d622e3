"""The interface between the EM loop and a model, and the loop's results."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from mixtura.arrays import Array, flatten, unflatten
from mixtura.backends import Chunk, Cost


class Model[P = Any, S = Any](Protocol):
    """A latent-variable model with parameters of type `P` and sufficient statistics of type `S`.

    Subclass it and implement `sweep` and `maximize`. The other methods are optional. Parameters and
    statistics are numbers, arrays, or tuples of them, and must not be modified in place.
    """

    def sweep(self, chunk: Chunk, params: P) -> S:
        """Run the E step on `chunk`. Return a named tuple of sums over its samples, with an `objective`."""

    def maximize(self, stats: S, params: P) -> P:
        """Run the M step. The result must raise the expected objective, but need not maximize it."""

    def log_prior(self, params: P) -> float:
        """Return the term that is added once to the objective, for a maximum a posteriori fit."""
        return 0.0

    def objective(self, stats: S, params: P) -> float:
        """Return the value that EM raises, given the statistics of all samples."""
        return float(cast(Any, stats).objective) + self.log_prior(params)

    def cost(self, params: P) -> Cost:
        """Estimate the time of `sweep`, which determines the size of the chunks."""
        return Cost()

    def to_vector(self, params: P) -> Array:
        """Return the coordinates in which acceleration extrapolates."""
        return flatten(params)

    def units(self, params: P) -> Array | float:
        """Return the scale of each coordinate, by which the length of a step is measured."""
        return 1.0

    def from_vector(self, vector: Array, like: P) -> P | None:
        """Invert `to_vector`, with the structure of `like`. Return None if the parameters are invalid."""
        return unflatten(vector, like) if np.isfinite(vector).all() else None


class Step[P = Any, S = Any](NamedTuple):
    """One iterate of EM.

    Attributes
    ----------
    params : P
        The parameters.
    stats : S
        The result of the E step under `params`.
    objective : float
        The objective at `params`.
    extrapolated : bool
        Whether acceleration produced this iterate.
    """

    params: P
    stats: S
    objective: float
    extrapolated: bool = False


class Status(StrEnum):
    """Why a run ended."""

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    DECREASED = "decreased"  # an M step lowered the objective, which a correct one cannot do
    STOPPED = "stopped"  # by the callback


class Fit[P = Any, S = Any](NamedTuple):
    """The result of one run of EM.

    Attributes
    ----------
    params : P
        The final parameters.
    stats : S
        The result of the E step under `params`.
    history : list of float
        The objective at the start and after each iteration.
    status : Status
        Why the run ended.
    start : P
        The initial parameters.
    """

    params: P
    stats: S
    history: list[float]
    status: Status
    start: P

    @property
    def objective(self) -> float:
        """The final objective."""
        return self.history[-1]

    @property
    def n_iter(self) -> int:
        """The number of iterations."""
        return len(self.history) - 1


# Returns whether to stop, given the history of the objective and the last two iterates.
type StoppingRule = Callable[[Sequence[float], Step, Step], bool]
