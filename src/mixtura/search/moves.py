"""The moves between a model's optima, which the local search applies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends.protocol import LocalBackend
from mixtura.models.criteria import FitRank, rank_fit
from mixtura.search.callbacks import FitCallback
from mixtura.search.config import SearchConfig


def make_early_stopping_callback(
    incumbent_objective: float, config: SearchConfig
) -> Callable[[em.Step], bool]:
    """Return a callback that stops a run whose extrapolated objective is below `incumbent_objective`."""
    history: list[float] = []

    def should_stop(step: em.Step) -> bool:
        history.append(step.objective)
        if len(history) <= 3:
            return False
        improvement = history[-1] - history[-3]
        return history[-1] + config.early_stopping_extrapolation * improvement < incumbent_objective

    return should_stop


@dataclass
class MoveSet[M: em.Model, P, S](ABC):
    """A model with parameters `P` and statistics `S`, on data that is small enough to search."""

    model: M
    data: LocalBackend
    rng: Random
    _: KW_ONLY
    max_iter: int = 1000
    accelerate: bool = False
    decrease_tolerance: float | None = 1e-9
    callback: FitCallback = field(default_factory=FitCallback)
    config: SearchConfig = field(default_factory=SearchConfig)
    estimated_cost_ns: float = 0.0  # of all work so far

    @abstractmethod
    def draw_start(self, n_components: int, attempt: int) -> P:
        """Return initial parameters. Early attempts are the most likely to succeed, and later ones vary."""

    @abstractmethod
    def split_components(self, fit: em.Fit, count: int, attempt: int) -> P:
        """Return parameters with `count` more components, appended where the fit is poor."""

    @abstractmethod
    def remove_components(self, params: P, stats: S, *, count: int, attempt: int) -> P:
        """Return parameters without the `count` components that contribute least."""

    @abstractmethod
    def get_objective_tolerance(self, objective: float) -> float:
        """Return the smallest difference of objectives that distinguishes two optima."""

    @abstractmethod
    def get_stopping_rule(self) -> em.StoppingRule:
        """Return the rule that ends a run once it is close enough to its optimum to be compared."""

    def swap_components(self, fit: em.Fit, count: int, attempt: int) -> P:
        """Move `count` components: split, run a few iterations, and remove (Fritzke 2020)."""
        start = self.split_components(fit, count, attempt)
        larger_fit = self.run_short_em(start, max_iter=self.config.split_iterations)
        return self.remove_components(larger_fit.params, larger_fit.stats, count=count, attempt=attempt)

    def find_degenerate_components(self, fit: em.Fit) -> Array:
        return fit.stats.counts <= 0

    def rank_fit(self, fit: em.Fit) -> FitRank:
        return rank_fit(self.find_degenerate_components(fit), fit.objective)

    def get_acceptance_threshold(self, incumbent: em.Fit) -> float:
        """Return the objective that a candidate must exceed to replace a non-degenerate `incumbent`."""
        return incumbent.objective

    def accepts_candidate(self, candidate: em.Fit, incumbent: em.Fit) -> bool:
        """Whether `candidate`, whose objective exceeds the acceptance threshold, replaces `incumbent`."""
        return True

    def run_short_em(
        self, params: P, incumbent_objective: float = -np.inf, max_iter: int | None = None
    ) -> em.Fit:
        """Run EM from `params`. Stop early if the extrapolated objective is below `incumbent_objective`."""
        self.callback.on_heartbeat()
        fit = em.run(
            self.model,
            self.data,
            params,
            stop=self.get_stopping_rule(),
            max_iter=min(max_iter or self.config.max_short_iterations, self.max_iter),
            accelerate=self.accelerate,
            calm=np.inf,
            callback=make_early_stopping_callback(incumbent_objective, self.config),
            slack=self.decrease_tolerance,
        )
        n_passes = len(fit.history) * (1.5 if self.accelerate else 1)  # every second step has two E steps
        pass_cost_ns = self.config.step_overhead_ns + self.model.cost(params).estimate_total(self.data.n_rows)
        self.estimated_cost_ns += (n_passes + 2) * pass_cost_ns
        return fit

    def _draw_score_factors(self, size: int, n_failures: int) -> Array:
        """Draw log-normal factors that randomize the choice of a move more after each failure."""
        return np.exp(self.config.move_noise * n_failures * self.rng.standard_normal(size))
