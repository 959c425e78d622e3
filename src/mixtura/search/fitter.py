"""The steps that the fit strategies share: search on a subsample, and then converge on all samples."""

from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends import Backend, Chunk
from mixtura.backends.protocol import LocalBackend
from mixtura.models.criteria import FitRank, rank_fit
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.config import EMConfig, SearchConfig
from mixtura.search.initialization import Initializer
from mixtura.search.local_search import NUMERICAL_ERRORS, OptimumSearch, SearchBudget
from mixtura.search.mixture_moves import MixtureMoves
from mixtura.search.subsampling import subsample_with_outliers

type MixtureSearch = OptimumSearch[MixtureMoves]


@dataclass(frozen=True)
class FitResult:
    """The result of a fit strategy."""

    model: MixtureModel
    fit: em.Fit
    n_resets: int = 0  # how often a degenerate component was replaced, or a run with one was discarded


def _compute_sample_losses(model: MixtureModel, params: MixtureParams, chunk: Chunk) -> Array:
    return -model.log_densities(chunk, params)


def _find_resettable_components(model: MixtureModel, fit: em.Fit) -> Array:
    """Return the mask of degenerate components, which is empty if the user's settings forbid a reset."""
    return (
        model.find_degenerate_components(fit.params, fit.stats.counts)
        if model.resettable
        else np.zeros(0, bool)
    )


@dataclass
class MixtureFitter:
    """`model` and `n_components` are those of the largest candidate, and determine the subsample."""

    model: MixtureModel
    data: Backend
    _: KW_ONLY
    n_components: int
    n_features: int
    em_config: EMConfig
    rng: Random
    init_method: str = "kmeans"
    config: SearchConfig = field(default_factory=SearchConfig)
    pilot_params: MixtureParams | None = field(default=None, init=False)  # of the fit that finds outliers

    moves_class: ClassVar[type[MixtureMoves]] = MixtureMoves

    @cached_property
    def subsample_size(self) -> int:
        min_samples = self.config.subsample_size_per_required_sample * self.model.family.get_min_samples()
        size = self.n_components * max(self.config.subsample_size_per_component, min_samples)
        return int(max(self._get_min_subsample_size(), size))

    def _get_min_subsample_size(self) -> int:
        return self.config.min_subsample_size

    def _create_initializer(self, samples: LocalBackend) -> Initializer:
        return Initializer(
            samples, self.model.family, method=self.init_method, rng=self.rng, config=self.config
        )

    def _create_moves(
        self, model: MixtureModel, initializer: Initializer, subsample_weight: float = 1.0
    ) -> MixtureMoves:
        return self.moves_class(
            model,
            initializer.data,
            self.rng,
            max_iter=self.em_config.max_iter,
            accelerate=self.em_config.accelerate,
            decrease_tolerance=self.em_config.decrease_tolerance,
            callback=self.em_config.callback,
            config=self.config,
            initializer=initializer,
            subsample_weight=subsample_weight,
            is_subsample=initializer.data.n_rows < self.data.n_rows,
        )

    @cached_property
    def _search_subsample(self) -> tuple[Initializer, float]:
        """The samples to search on, and the weight that a typical one represents."""
        if self.data.n_rows <= self.config.min_subsampling_ratio * self.subsample_size:
            return self._create_initializer(self.data.load_all()), 1.0
        initializer = self._create_initializer(self.data.sample(self.subsample_size, self.rng))
        moves = self._create_moves(self.model, initializer)
        moves.max_iter = self.config.pilot_iterations
        params = OptimumSearch(moves).initialize(self.n_components).params
        self.pilot_params = params
        samples, subsample_weight = subsample_with_outliers(
            self.data,
            self.subsample_size,
            compute_losses=partial(_compute_sample_losses, self.model, params),
            reference_data=moves.data,
            cost=self.model.cost(params),
            rng=self.rng,
            config=self.config,
        )
        return self._create_initializer(samples), subsample_weight

    def create_search(self, model: MixtureModel) -> MixtureSearch:
        return OptimumSearch(self._create_moves(model, *self._search_subsample))

    def compute_budget(self, model: MixtureModel, n_components: int) -> SearchBudget:
        """Small data has many optima and a cheap search. Large data gets the cost of some passes over it."""
        n_samples = self.data.n_rows
        pass_cost_ns = model.family.cost(n_components).estimate_total(min(n_samples, 10**7))
        cost_ns = model.family.search_time * min(1.0, self.config.small_data_samples / n_samples)
        cost_ns += self.config.budget_passes * pass_cost_ns
        if n_samples < self.config.large_data_samples:
            return SearchBudget(cost_ns)
        return SearchBudget(cost_ns, min_starts=2, max_failed_moves=12 + n_components)

    def fits_in_memory_budget(self, n_components: int) -> bool:
        """Whether the responsibilities that moves edit are small enough. If not, only starts are drawn."""
        n_values = n_components * min(self.data.n_rows, self.subsample_size)
        return n_values <= self.config.max_responsibility_values

    def finish_search(self, search: MixtureSearch) -> FitResult:
        """Run EM to convergence on all samples, from the best fit of `search`."""
        model = search.moves.model
        best_fit = search.best_fit
        em_config = self.em_config
        if em_config.restart_final_run:
            fit = em_config.run_to_convergence(model, self.data, best_fit.start)
        elif search.moves.is_subsample:
            start = self._refine_on_larger_subsample(model, best_fit.params)
            fit = em_config.run_to_convergence(model, self.data, start)
        else:
            history = best_fit.history[:-1]
            em_config = replace(em_config, max_iter=em_config.max_iter - len(history))
            fit = em_config.run_to_convergence(model, self.data, best_fit.params, previous_history=history)
            fit = fit._replace(history=history + fit.history)
        return self.repair_fit(FitResult(model, fit, search.state.n_discarded))

    def _refine_on_larger_subsample(self, model: MixtureModel, start: MixtureParams) -> MixtureParams:
        """Move the optimum of the subsample toward that of all samples."""
        data = self.data
        n_components = len(start.weights)
        size = min(data.n_rows // 8, 100 * self.subsample_size)
        if (
            size > 20 * self.subsample_size
            and start.weights.min() * size > 20 * model.family.get_min_samples()
        ):
            data = data.sample(size, self.rng)
        stop = em.SmallGain(1e-3 * data.total_weight)
        fit = em.run(model, data, start, stop=stop, max_iter=3)
        if fit.objective - fit.history[-2:][0] > stop.tolerance and self.fits_in_memory_budget(n_components):
            # Where clusters overlap, the subsample's optimum is mostly noise, from which EM recovers slowly.
            with suppress(*NUMERICAL_ERRORS):
                restarted_fit = em.run(
                    model, data, self.draw_start(model, n_components), stop=stop, max_iter=3
                )
                fit = max(
                    fit,
                    restarted_fit,
                    key=lambda fit: rank_fit(_find_resettable_components(model, fit), fit.objective),
                )
        if data is self.data:
            return fit.params
        rule = em.RemainingGain(1e-5 * data.total_weight, patience=1)
        return em.run(
            model, data, fit.params, stop=rule, max_iter=30, accelerate=self.em_config.accelerate
        ).params

    def draw_start(self, model: MixtureModel, n_components: int) -> MixtureParams:
        """Draw initial parameters by `init_method`, without a search."""
        size = max(self.subsample_size, self.config.max_start_values // max(n_components, self.n_features))
        initializer = self._create_initializer(self.data.sample(size, self.rng))
        return self._create_moves(model, initializer).estimate_params(
            initializer.draw_partition(n_components)
        )

    def rank_run(self, fit: em.Fit) -> FitRank:
        """Rank one of several plain runs by its objective before the last step, as scikit-learn does."""
        return rank_fit(_find_resettable_components(self.model, fit), fit.history[-2:][0])

    def repair_fit(self, result: FitResult) -> FitResult:
        """Reinitialize degenerate components, and keep their positions in the order."""
        model = result.model
        n_components = len(result.fit.params.weights)
        if (
            result.fit.status != em.Status.CONVERGED
            or self.data.total_weight < n_components * model.family.get_min_samples()
            or not self.fits_in_memory_budget(n_components)
        ):
            return result
        for attempt in range(self.config.repair_attempts):
            degenerate_mask = _find_resettable_components(model, result.fit)
            if not 0 < degenerate_mask.sum() < n_components:
                break
            start = self.create_search(model).moves.replace_components(result.fit, degenerate_mask, attempt)
            start = model.take(start, np.argsort(np.argsort(degenerate_mask, kind="stable")))
            fit = self.em_config.run_to_convergence(model, self.data, start)
            if _find_resettable_components(model, fit).sum() < degenerate_mask.sum():
                result = FitResult(model, fit, result.n_resets + 1)
        return result
