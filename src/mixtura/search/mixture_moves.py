"""The moves of a mixture. They edit responsibilities, and so apply to every family."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixtura import em
from mixtura.arrays import Array
from mixtura.backends import Chunk
from mixtura.families.distribution import OutputFlags
from mixtura.models.mixture import MixtureModel, MixtureParams, MixtureStats
from mixtura.models.seeding import find_quantile_indices
from mixtura.search.initialization import Initializer
from mixtura.search.moves import MoveSet


class _SplitScores(NamedTuple):
    params: MixtureParams  # for which they were computed
    responsibilities: Array  # (K, n_samples)
    errors: Array  # (K,): each component's weight times its squared width, as in k-means


@dataclass(kw_only=True)
class MixtureMoves(MoveSet[MixtureModel, MixtureParams, MixtureStats]):
    initializer: Initializer
    subsample_weight: float = 1.0  # the weight that a typical sample of `data` represents
    is_subsample: bool = False

    def __post_init__(self) -> None:
        self.sample_weight = np.ones(self.data.n_rows) if self.data.weights is None else self.data.weights
        self._split_scores: _SplitScores | None = None

    def estimate_params(self, responsibilities: Array) -> MixtureParams:
        """Run an M step on `responsibilities` (K, n_samples)."""
        self.estimated_cost_ns += (
            2 * self.config.step_overhead_ns
            + 10 * responsibilities.size
            + self.model.family.cost(responsibilities.shape[0]).estimate_total(self.data.n_rows)
        )
        return self.model.estimate(self.data.X, (responsibilities * self.sample_weight).T)

    def compute_responsibilities(self, params: MixtureParams) -> Array:
        """Return the responsibilities (K, n_samples), without those of a noise component."""
        chunk = Chunk(self.data.X, None, slice(None))
        posterior = self.model.family.posterior(chunk, *params, OutputFlags(responsibilities=True))
        return posterior.responsibilities.T[: len(params.weights)]

    def draw_start(self, n_components: int, attempt: int) -> MixtureParams:
        return self.estimate_params(self._draw_partition(n_components, n_components, attempt))

    def _draw_partition(self, n_components: int, n_clusters: int, attempt: int) -> Array:
        self.estimated_cost_ns += (n_components + 15) * self.config.step_overhead_ns / 2
        return self.initializer.draw_varied_partition(n_clusters, attempt)

    def split_components(self, fit: em.Fit, count: int, attempt: int) -> MixtureParams:
        return self.estimate_params(self._split_responsibilities(fit.params, count, attempt))

    def swap_components(self, fit: em.Fit, count: int, attempt: int) -> MixtureParams:
        """On odd attempts, and if a component is degenerate, remove first and then split."""
        removed_mask = self.find_degenerate_components(fit)
        if attempt % 2 == 0 and not removed_mask.any():
            return super().swap_components(fit, count, attempt)
        responsibilities = self._score_splits(fit.params).responsibilities
        losses = self._draw_removal_losses(responsibilities, fit.params.weights, attempt)
        if not removed_mask.any():
            removed_mask = losses.argsort().argsort() < count
        return self.replace_components(fit, removed_mask, attempt)

    def replace_components(self, fit: em.Fit, removed_mask: Array, attempt: int) -> MixtureParams:
        """Return parameters in which appended components replace those in `removed_mask`."""
        indices = np.flatnonzero(~removed_mask)
        if not len(indices):
            indices = np.array([fit.params.weights.argmax()])
        smaller_fit = fit._replace(params=self.model.take(fit.params, indices))
        return self.split_components(smaller_fit, len(removed_mask) - len(indices), attempt)

    def remove_components(
        self, params: MixtureParams, stats: MixtureStats, *, count: int, attempt: int
    ) -> MixtureParams:
        degenerate_mask = self.model.find_degenerate_components(params, stats.counts, self.subsample_weight)
        for _ in range(count):
            losses = self._draw_removal_losses(self.compute_responsibilities(params), params.weights, attempt)
            indices = np.delete(np.arange(len(losses)), np.lexsort([losses, ~degenerate_mask])[0])
            params = self.model.take(params, indices)
            degenerate_mask = degenerate_mask[indices]
        return self.estimate_params(self.compute_responsibilities(params))

    def _draw_removal_losses(self, responsibilities: Array, weights: Array, attempt: int) -> Array:
        """Return, randomized, the log-likelihood that is lost if a component's weight goes to the others."""
        loss = -np.log(np.maximum(1 - responsibilities, 1e-7)) @ self.sample_weight
        gain = -self.data.total_weight * np.log(np.maximum(1 - weights / weights.sum(), 1e-7))
        factors = self._draw_score_factors(len(weights), min(attempt, self.config.max_noisy_attempts))
        return np.maximum(loss - gain, 1e-9) * factors

    def _score_splits(self, params: MixtureParams) -> _SplitScores:
        if self._split_scores is None or self._split_scores.params is not params:
            responsibilities = self.compute_responsibilities(params)
            log_densities = self.model.family.log_prob(self.data.X, params.components).T
            counts = responsibilities @ self.sample_weight + 1e-300
            entropies = -(responsibilities * np.maximum(log_densities, -1e30)) @ self.sample_weight / counts
            order = np.argsort(entropies)
            median = entropies[order[np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2)]]
            log_widths = (entropies - median) * 2 / self.initializer.centered.shape[1]
            widths = np.exp(np.minimum(log_widths, self.config.max_log_relative_width))
            self._split_scores = _SplitScores(params, responsibilities, counts * widths)
        return self._split_scores

    def _split_responsibilities(self, params: MixtureParams, count: int, attempt: int) -> Array:
        """Give part of the samples of the `count` components with the largest errors to new components."""
        scores = self._score_splits(params)
        n_components = len(scores.errors)
        factors = self._draw_score_factors(n_components, min(attempt, self.config.max_noisy_attempts))
        order = np.argsort(-scores.errors * factors)
        responsibilities = np.vstack([scores.responsibilities, np.zeros((count, self.data.n_rows))])
        for child, parent in enumerate(np.resize(order, count), n_components):
            indices = np.flatnonzero(responsibilities[parent] > self.config.split_responsibility)
            if len(indices) < 2:
                continue
            is_local = attempt > 1 and self.rng.random_sample() < self.config.neighborhood_split_probability
            select_points = self._select_neighborhood if is_local else self._select_half_space
            weights = responsibilities[parent, indices] * self.sample_weight[indices]
            indices = indices[select_points(self.initializer.standardized[indices], weights)]
            responsibilities[child, indices] = responsibilities[parent, indices]
            responsibilities[parent, indices] = 0
        return responsibilities

    def _select_half_space(self, points: Array, weights: Array) -> Array:
        """Select one side of a hyperplane through the mean. Power iteration gives its normal."""
        points = points - weights @ points / weights.sum()
        direction = self.rng.standard_normal(points.shape[1])
        for _ in range(self.rng.randint(1, 4)):
            direction = (points @ direction * weights) @ points
            direction /= np.abs(direction).max() + 1e-300
        return points @ direction > 0

    def _select_neighborhood(self, points: Array, weights: Array) -> Array:
        """Select the points nearest to a random one, in a randomly stretched metric."""
        center = points[find_quantile_indices(weights, self.rng.random_sample(1))[0]]
        metric = np.exp(self.config.neighborhood_stretch * self.rng.standard_normal(points.shape[1]))
        order = np.argsort((points - center) ** 2 @ metric)
        max_weight = weights.sum() / 2
        min_weight = min(self.model.family.get_min_samples() * self.subsample_weight, max_weight)
        selected_weight = min_weight * (max_weight / min_weight) ** self.rng.random_sample()
        return order[: np.searchsorted(np.cumsum(weights[order]), selected_weight) + 1]

    def find_degenerate_components(self, fit: em.Fit) -> Array:
        return self.model.find_degenerate_components(fit.params, fit.stats.counts, self.subsample_weight)

    def get_acceptance_threshold(self, incumbent: em.Fit) -> float:
        """On a subsample, a moved component gains by fitting noise, which does not carry to all samples."""
        threshold = incumbent.objective + self.get_objective_tolerance(incumbent.objective)
        if not self.is_subsample:
            return threshold
        n_parameters = self.model.n_parameters(incumbent.params) / len(incumbent.params.weights)
        noise_gain = self.config.subsample_gain_offset + self.config.subsample_gain_factor * n_parameters**0.5
        return threshold + self.subsample_weight * noise_gain

    def accepts_candidate(self, candidate: em.Fit, incumbent: em.Fit) -> bool:
        """Among many well-populated components, reject a small gain that increases their overlap.

        Real clusters are more peaked than Gaussians, so on large data the likelihood rises slightly if two
        are merged and the spare component is nested in a third. That is a better density, but worse clusters.
        """
        config = self.config
        may_nest = (
            self.model.family.allows_nested_components
            and len(incumbent.params.weights) >= config.nesting_min_components
            and self.data.n_rows >= config.nesting_min_samples
        )
        mean_count = incumbent.stats.counts.mean()
        gain = (candidate.objective - incumbent.objective) / mean_count
        if not may_nest or gain > config.nesting_unconditional_gain:
            return True
        labeled_gain = (
            self.data.reduce(self.model.likelihoods, candidate.params)[1]
            - self.data.reduce(self.model.likelihoods, incumbent.params)[1]
        )
        return labeled_gain > config.nesting_min_labeled_gain * mean_count and gain > config.nesting_min_gain

    def get_objective_tolerance(self, objective: float) -> float:
        return (
            self.config.tolerance_per_sample_weight * self.subsample_weight
            + self.config.tolerance_per_total_weight * self.data.total_weight
        )

    def get_stopping_rule(self) -> em.StoppingRule:
        return em.RemainingGain(self.get_objective_tolerance(0.0), patience=1)
