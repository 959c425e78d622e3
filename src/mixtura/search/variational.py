"""The search for a variational mixture, whose moves also change the number of active components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mixtura import em
from mixtura.arrays import Array
from mixtura.families.gaussian import StructuredGaussian
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.models.variational import VariationalModel
from mixtura.search.fitter import MixtureFitter
from mixtura.search.initialization import Initializer
from mixtura.search.local_search import SearchBudget
from mixtura.search.mixture_moves import MixtureMoves

_MAX_START_VALUES = 2**24  # up to this size of the data, a start equals scikit-learn's


@dataclass(kw_only=True)
class VariationalMoves(MixtureMoves):
    def _estimate_padded_params(
        self, responsibilities: Array | sparse.sparray, n_components: int
    ) -> MixtureParams:
        """Order the components by decreasing weight, as stick-breaking favors, and append empty ones."""
        dense = responsibilities if isinstance(responsibilities, np.ndarray) else responsibilities.toarray()
        ordered = dense[np.argsort(-(dense @ self.sample_weight), kind="stable")]
        return self.estimate_params(np.pad(ordered, ((0, n_components - len(dense)), (0, 0))))

    def draw_start(self, n_components: int, attempt: int) -> MixtureParams:
        """EM empties a spare component slowly or never, so starts have all, half or a quarter in turn."""
        n_active = -(-n_components // 2 ** (attempt % 3))
        return self._estimate_padded_params(
            self._draw_partition(n_components, n_active, attempt // 3), n_components
        )

    def swap_components(self, fit: em.Fit, count: int, attempt: int) -> MixtureParams:
        """Remove a component, add one, and move one, in turn."""
        counts = fit.stats.counts
        active_indices = np.flatnonzero(counts >= min(1.0, counts.max()))
        n_active = len(active_indices)
        params = self.model.take(fit.params, active_indices)
        move = ("remove", "add", "move")[attempt % 3]
        if move == "add" and n_active == len(counts):
            move = "move"
        if move != "add" and n_active > 1:
            losses = self._draw_removal_losses(
                self.compute_responsibilities(params), params.weights, attempt // 3
            )
            params = self.model.take(params, np.delete(np.arange(n_active), losses.argmin()))
        if move == "remove" and n_active > 1:
            responsibilities = self.compute_responsibilities(params)
        else:
            responsibilities = self._split_responsibilities(params, 1, attempt // 3)
        return self._estimate_padded_params(responsibilities, len(counts))

    def get_acceptance_threshold(self, incumbent: em.Fit) -> float:
        """The variational bound already penalizes each component."""
        return incumbent.objective + self.get_objective_tolerance(incumbent.objective)

    def accepts_candidate(self, candidate: em.Fit, incumbent: em.Fit) -> bool:
        return True


class VariationalFitter(MixtureFitter):
    moves_class = VariationalMoves

    def _get_min_subsample_size(self) -> int:
        return self.config.min_variational_subsample_size

    @cached_property
    def _search_subsample(self) -> tuple[Initializer, float]:
        """Each sample keeps the weight 1. With more, it would support any number of components."""
        return self._create_initializer(self.data.sample(2 * self.subsample_size, self.rng)), 1.0

    def compute_budget(self, model: MixtureModel, n_components: int) -> SearchBudget:
        return super().compute_budget(model, n_components)._replace(min_starts=3, min_failed_moves=4)

    def draw_start(self, model: MixtureModel, n_components: int) -> MixtureParams:
        """Draw exactly scikit-learn's start, since its class takes a seed but no initial parameters."""
        initializer = self._create_initializer(
            self.data.sample(_MAX_START_VALUES // self.n_features, self.rng)
        )
        if self.init_method in ("kmeans", "random"):
            return self._create_moves(model, initializer).estimate_params(
                initializer.draw_partition(n_components)
            )
        assert isinstance(model, VariationalModel)
        assert isinstance(model.family, StructuredGaussian)
        X = model.family.embed(initializer.data.X)
        means = X[initializer.draw_seed_indices(n_components)]
        covariances = 0 * model.family.outer(means)
        if model.prior.tied:
            covariances += (X.T @ X - means.T @ means) / n_components
        return model.update(np.ones(n_components), means, covariances)
