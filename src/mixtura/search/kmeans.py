"""The moves and the search of k-means."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends import Backend
from mixtura.backends.protocol import LocalBackend
from mixtura.models.kmeans import (
    KMeansModel,
    KMeansParams,
    KMeansStats,
    RelativeInertiaCriterion,
    compute_labels,
    compute_nearest_distances,
    convert_to_dense,
)
from mixtura.models.seeding import kmeans_plus_plus
from mixtura.search.config import EMConfig, SearchConfig
from mixtura.search.local_search import OptimumSearch, SearchBudget
from mixtura.search.moves import MoveSet
from mixtura.search.subsampling import subsample_with_outliers


@dataclass(kw_only=True)
class KMeansMoves(MoveSet[KMeansModel, KMeansParams, KMeansStats]):
    stopping_tolerance: float  # a run stops once a step lowers the inertia by less than this fraction
    objective_tolerance: float  # two optima differ if their inertias do by this fraction

    def draw_start(self, n_components: int, attempt: int) -> KMeansParams:
        distance_cost_ns = self.data.n_rows * (3 + self.data.X.shape[1] / 3)
        self.estimated_cost_ns += n_components * (self.config.step_overhead_ns / 2 + distance_cost_ns)
        return self.model.create(
            convert_to_dense(self.data.X[kmeans_plus_plus(self.data, n_components, self.rng)])
        )

    def split_components(self, fit: em.Fit, count: int, attempt: int) -> KMeansParams:
        """Split the clusters with the largest errors, with more randomness after each failure."""
        centers = fit.params.centers
        errors = fit.stats.errors
        factors = self._draw_score_factors(len(errors), min(attempt, self.config.kmeans_max_noisy_attempts))
        indices = np.argsort(-errors * factors)[:count]
        radii = np.sqrt(errors[indices] / np.maximum(fit.stats.counts[indices], 1e-300) / centers.shape[1])
        directions = self.rng.standard_normal((count, centers.shape[1]))
        offsets = self.config.kmeans_split_offset * radii[:, None] * directions
        split_centers = np.vstack([centers, centers[indices] + offsets])
        split_centers[indices] -= offsets
        return self.model.create(split_centers)

    def remove_components(
        self, params: KMeansParams, stats: KMeansStats, *, count: int, attempt: int
    ) -> KMeansParams:
        """Merge the disjoint pairs of clusters whose union adds least to the inertia (Ward's criterion)."""
        counts = np.maximum(stats.counts, 1e-100)
        centers = params.centers + stats.residual_sums / counts[:, None]
        centered = centers - centers.mean(axis=0)
        norms = np.einsum("kd,kd->k", centered, centered)
        costs = (norms[:, None] - 2 * centered @ centered.T + norms) / (1 / counts[:, None] + 1 / counts)
        np.fill_diagonal(costs, np.inf)
        factors = self._draw_score_factors(len(counts), min(attempt, self.config.kmeans_max_noisy_attempts))
        is_retained = np.ones(len(counts), bool)
        for _ in range(count):
            source = (costs.min(axis=1) * factors).argmin()
            target = costs[source].argmin()
            centers[target] += (
                (centers[source] - centers[target]) * counts[source] / (counts[source] + counts[target])
            )
            costs[[source, target]] = np.inf
            costs[:, [source, target]] = np.inf
            is_retained[source] = False
        return self.model.create(centers[is_retained])

    def get_acceptance_threshold(self, incumbent: em.Fit) -> float:
        """Exceed the rounding error by which two runs to the same optimum differ."""
        return incumbent.objective * (1 - 1e-10)

    def get_objective_tolerance(self, objective: float) -> float:
        return -self.objective_tolerance * objective

    def get_stopping_rule(self) -> em.StoppingRule:
        return RelativeInertiaCriterion(self.stopping_tolerance)


def compute_quick_labels(data: LocalBackend, n_clusters: int, rng: Random, *, use_swaps: bool) -> Array:
    """Return the labels of a k-means fit with loose tolerances, to initialize a mixture."""
    model = KMeansModel.from_data(data)
    moves = KMeansMoves(
        model, data, rng, max_iter=12, stopping_tolerance=1e-3, objective_tolerance=1e-3 / n_clusters
    )
    search = OptimumSearch(moves)
    search.initialize(n_clusters)
    if use_swaps and n_clusters > 1:
        search.run_swaps(SearchBudget(cost_ns=0, min_failed_moves=1 + n_clusters // 20))
    return data.map(compute_labels, search.best_fit.params, cost=model.cost(search.best_fit.params))


def search_centers(
    data: Backend,
    n_clusters: int,
    *,
    em_config: EMConfig,
    rng: Random,
    start: KMeansParams | None,
    config: SearchConfig = SearchConfig(),
) -> KMeansParams:
    """Return the centers from which the final run starts. `start` replaces the first drawn start."""

    def create_search(samples: LocalBackend, max_iter: int) -> OptimumSearch[KMeansMoves]:
        moves = KMeansMoves(
            KMeansModel.from_data(samples),
            samples,
            rng,
            max_iter=max_iter,
            callback=em_config.callback,
            config=config,
            stopping_tolerance=config.kmeans_tolerance,
            objective_tolerance=config.kmeans_tolerance,
        )
        return OptimumSearch(moves)

    subsample_size = max(
        config.kmeans_min_subsample_size, config.kmeans_subsample_size_per_cluster * n_clusters
    )
    if data.n_rows <= 2 * subsample_size:
        samples = data.load_all()
    else:
        pilot = create_search(data.sample(subsample_size // 4, rng), config.kmeans_pilot_iterations)
        centers = pilot.initialize(n_clusters).params
        samples, _ = subsample_with_outliers(
            data,
            subsample_size,
            compute_losses=partial(compute_nearest_distances, params=centers),
            reference_data=pilot.moves.data,
            cost=pilot.moves.model.cost(centers),
            rng=rng,
            config=config,
        )
    search = create_search(samples, em_config.max_iter)
    centers = search.initialize(n_clusters, start).params
    pass_cost_ns = search.moves.model.cost(centers).estimate_total(min(data.n_rows, 100 * subsample_size))
    cost_ns = config.kmeans_base_budget_ns + (5 * search.moves.estimated_cost_ns + 8 * pass_cost_ns)
    fit = search.run_search(
        n_clusters, SearchBudget(cost_ns, min_starts=1, min_failed_moves=3, max_failed_moves=32)
    )
    return fit.start if data.n_rows <= config.kmeans_max_rerun_samples else fit.params
