"""A finite mixture of any family (Bishop, sections 9.2 and 9.3)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.em import Model
from mixtura.families.distribution import MIN_COUNT, Distribution, OutputFlags


class MixtureParams(NamedTuple):
    weights: Array  # (K,), positive
    components: Any  # the family's parameters


class MixtureStats(NamedTuple):
    objective: float  # the log-likelihood; under hard assignment, that of the completed data
    counts: Array  # (K,): N_k (9.27)
    moments: Any


@dataclass(frozen=True)
class MixtureModel(Model[MixtureParams, MixtureStats]):
    family: Distribution
    hard: bool = False
    fixed_weights: bool = False
    resettable: bool = True  # whether a degenerate component may be reinitialized
    median_sample_weight: float = 1.0  # among distinct samples, so that duplicates count once

    def sweep(self, chunk: Chunk, params: MixtureParams) -> MixtureStats:
        return MixtureStats(*self.family.posterior(chunk, *params, OutputFlags(moments=True), self.hard)[:3])

    def maximize(self, stats: MixtureStats, params: MixtureParams) -> MixtureParams:
        counts = np.maximum(stats.counts, MIN_COUNT)
        weights = params.weights if self.fixed_weights else counts / counts.sum()
        return MixtureParams(weights, self.family.maximize(stats.moments, counts, params.components))

    def estimate(self, X: Any, responsibilities: Array) -> MixtureParams:
        """Run an M step on responsibilities (n_samples, K) that include the sample weights."""
        counts = np.maximum(responsibilities.sum(axis=0, dtype=np.float64), MIN_COUNT)
        return MixtureParams(counts / counts.sum(), self.family.estimate(X, responsibilities, counts))

    def likelihoods(self, chunk: Chunk, params: MixtureParams) -> tuple[float, ...]:
        """Return the log-likelihood, and that of the samples together with their most probable labels."""
        return self.likelihood(chunk, params, False), self.likelihood(chunk, params, True)

    def likelihood(self, chunk: Chunk, params: MixtureParams, hard: bool) -> float:
        return self.family.posterior(chunk, *params, OutputFlags(), hard).objective

    def log_densities(self, chunk: Chunk, params: MixtureParams) -> Array:
        return self.family.posterior(chunk, *params, OutputFlags(densities=True)).densities

    def find_degenerate_components(
        self, params: MixtureParams, counts: Array, subsample_weight: float = 1.0
    ) -> Array:
        """Return the mask of collapsed components, where a typical sample has `subsample_weight`."""
        min_count = self.family.get_min_samples() * max(subsample_weight, self.median_sample_weight)
        mean_count = counts.sum() / len(counts)
        # Duplicates multiply the gain of a spurious maximum, so they get no lower threshold.
        if self.median_sample_weight == 1 or mean_count < min_count:
            min_count = min(min_count, mean_count / 2)
        distinct_counts = np.maximum(counts / self.median_sample_weight, np.minimum(counts, 0.5))
        return self.family.find_degenerate_components(
            params.components, distinct_counts, min_count / self.median_sample_weight
        )

    def take(self, params: MixtureParams, components: Array) -> MixtureParams:
        return MixtureParams(params.weights[components], self.family.take(params.components, components))

    def n_parameters(self, params: MixtureParams) -> int:
        return (0 if self.fixed_weights else len(params.weights) - 1) + self.family.n_parameters(
            params.components
        )

    def cost(self, params: MixtureParams) -> Cost:
        return self.family.cost(len(params.weights))

    def to_vector(self, params: MixtureParams) -> Array:
        return np.concatenate([params.weights, self.family.to_vector(params.components)])

    def units(self, params: MixtureParams) -> Array:
        return np.concatenate([np.ones(len(params.weights)), self.family.units(params.components)])

    def from_vector(self, vector: Array, like: MixtureParams) -> MixtureParams | None:
        K = len(like.weights)
        if not vector[:K].min() > 0:
            return None
        components = self.family.from_vector(vector[K:], like.components)
        weights = like.weights if self.fixed_weights else vector[:K]
        return None if components is None else MixtureParams(weights, components)
