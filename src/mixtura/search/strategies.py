"""The routes from data to a fitted mixture. `ModelSelection`, in `selection`, is the fourth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mixtura.backends import Backend
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.config import EMConfig
from mixtura.search.fitter import FitResult, MixtureFitter

type FitterFactory = Callable[[MixtureModel, Backend], MixtureFitter]


class FitStrategy(Protocol):
    def run(self, model: MixtureModel, data: Backend) -> FitResult: ...


@dataclass(frozen=True)
class WarmStart:
    """One run that continues an earlier fit."""

    em_config: EMConfig
    params: MixtureParams
    previous_history: Sequence[float]

    def run(self, model: MixtureModel, data: Backend) -> FitResult:
        fit = self.em_config.run_to_convergence(
            model, data, self.params, previous_history=self.previous_history
        )
        return FitResult(model, fit)


@dataclass(frozen=True)
class MultiStart:
    """The best of `n_starts` independent runs, as in scikit-learn."""

    create_fitter: FitterFactory
    create_start: Callable[[MixtureFitter], MixtureParams]
    n_starts: int

    def run(self, model: MixtureModel, data: Backend) -> FitResult:
        fitter = self.create_fitter(model, data)
        starts = (self.create_start(fitter) for _ in range(self.n_starts))
        fits = (fitter.em_config.run_to_convergence(model, data, start) for start in starts)
        return fitter.repair_fit(FitResult(model, max(fits, key=fitter.rank_run)))


@dataclass(frozen=True)
class LocalSearch:
    """The best optimum that varied starts and swaps of components find."""

    create_fitter: FitterFactory

    def run(self, model: MixtureModel, data: Backend) -> FitResult:
        fitter = self.create_fitter(model, data)
        n_components = fitter.n_components
        search = fitter.create_search(model)
        if data.total_weight < n_components * model.family.get_min_samples() / 2:
            # With so few samples every high likelihood is spurious, so the k-means start is kept.
            search.initialize(n_components)
            return fitter.finish_search(search)
        if fitter.pilot_params is not None:
            search.evaluate_move(lambda: fitter.pilot_params)
        if fitter.fits_in_memory_budget(n_components):
            search.run_search(n_components, fitter.compute_budget(model, n_components))
        elif search.state.incumbent is None:
            search.initialize(n_components)
        return fitter.finish_search(search)
