"""The search for the best optimum: varied starts, and then swaps of components while they improve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixtura import em
from mixtura.models.criteria import FitRank
from mixtura.search.moves import MoveSet

# What a run raises when a component collapses in a family that has no variance floor.
NUMERICAL_ERRORS = ArithmeticError, np.linalg.LinAlgError
_WORST_RANK = FitRank(-np.inf, -np.inf)


class SearchBudget(NamedTuple):
    """Starts and swaps continue to their minimum counts, and beyond those while `cost_ns` lasts."""

    cost_ns: float
    min_starts: int = 3
    min_failed_moves: int = 2
    max_failed_moves: int = 60


@dataclass
class SearchState:
    """The progress of a search. It holds no samples, so a worker can return it cheaply."""

    incumbent: em.Fit | None = None
    rank: FitRank = _WORST_RANK
    n_starts: int = 0
    n_discarded: int = 0  # runs that had a higher objective only because they were degenerate
    last_error: Exception | None = None


class OptimumSearch[M: MoveSet[Any, Any, Any]]:
    """Applies the moves of a `MoveSet`, and keeps the best fit."""

    def __init__(self, moves: M) -> None:
        self.moves = moves
        self.state = SearchState()

    @property
    def best_fit(self) -> em.Fit:
        assert self.state.incumbent is not None, "initialize must be called first"
        return self.state.incumbent

    def initialize(self, n_components: int, start: object = None) -> em.Fit:
        """Evaluate `start`, or else one more drawn start. Draw further ones while every run has failed."""
        if start is None:
            self._evaluate_next_start(n_components)
        else:
            self.evaluate_move(lambda: start)
        while self.state.incumbent is None:
            if self.state.n_starts >= self.moves.config.max_failed_starts and self.state.last_error:
                raise self.state.last_error
            self._evaluate_next_start(n_components)
        return self.best_fit

    def _evaluate_next_start(self, n_components: int) -> None:
        self.state.n_starts += 1
        self.evaluate_move(partial(self.moves.draw_start, n_components, self.state.n_starts - 1))

    def evaluate_move(self, move: Callable[[], object]) -> bool:
        """Run EM from `move()`, and keep a better fit. Return whether it is better beyond the tolerance."""
        state = self.state
        previous_rank = state.rank
        threshold = -np.inf
        if not previous_rank.is_degenerate:
            threshold = self.moves.get_acceptance_threshold(self.best_fit)
        try:
            fit = self.moves.run_short_em(move(), threshold)
        except NUMERICAL_ERRORS as error:
            state.last_error = error
            return False
        if not previous_rank.is_degenerate and (
            fit.objective <= threshold or not self.moves.accepts_candidate(fit, self.best_fit)
        ):
            return False
        rank = self.moves.rank_fit(fit)
        if rank <= previous_rank:
            if rank.objective > previous_rank.objective:
                state.n_discarded += 1
            return False
        if rank.objective < previous_rank.objective:
            state.n_discarded += 1
        state.incumbent = fit
        state.rank = rank
        if rank.negated_degenerate_count > previous_rank.negated_degenerate_count:
            return True
        tolerance = self.moves.get_objective_tolerance(previous_rank.objective)
        return rank.objective > previous_rank.objective + tolerance

    def run_search(self, n_components: int, budget: SearchBudget) -> em.Fit:
        """Spend up to a quarter of `budget` on starts, and the rest on swaps."""
        initial_cost_ns = self.moves.estimated_cost_ns
        if self.state.incumbent is None:
            self.initialize(n_components)
        if n_components == 1 or self.moves.max_iter == 0:
            return self.best_fit
        while True:
            cost_ns = self.moves.estimated_cost_ns - initial_cost_ns
            n_starts = budget.min_starts if cost_ns > budget.cost_ns / 4 else budget.max_failed_moves // 4
            if self.state.n_starts >= n_starts:
                return self.run_swaps(budget._replace(cost_ns=budget.cost_ns - cost_ns))
            self._evaluate_next_start(n_components)

    def run_swaps(self, budget: SearchBudget) -> em.Fit:
        """With many components, move several at a time at first, and half as many after each failure."""
        moves = self.moves
        config = moves.config
        initial_cost_ns = moves.estimated_cost_ns
        count = 1 + len(self.best_fit.stats.counts) // config.components_per_moved
        n_failures = 0

        def is_over_budget() -> bool:
            return moves.estimated_cost_ns - initial_cost_ns > budget.cost_ns

        for _ in range(4 * budget.max_failed_moves):
            min_failures = budget.min_failed_moves
            if self.state.rank.is_degenerate:
                min_failures += config.extra_failures_if_degenerate
            if n_failures >= (min_failures if is_over_budget() else budget.max_failed_moves):
                break
            previous_objective = self.best_fit.objective
            large_improvement = config.large_improvement * moves.get_objective_tolerance(previous_objective)
            if not self.evaluate_move(partial(moves.swap_components, self.best_fit, count, n_failures)):
                if count == 1:
                    n_failures += 1
                count = max(1, count // 2)
            elif self.best_fit.objective - previous_objective > large_improvement:
                n_failures = 0
            elif is_over_budget():  # on data without clusters, small improvements never end
                n_failures += 1
        return self.best_fit
