"""Variational EM for a Gaussian mixture (Bishop, section 10.2), in scikit-learn's parameterization.

The E step is an ordinary mixture's with other constants, so the parameters are an ordinary mixture's too.
The whole posterior follows from them and from the counts that produced them.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from mixtura.arrays import Array
from mixtura.families.distribution import MIN_COUNT
from mixtura.families.gaussian import GaussianParams, IllDefinedCovarianceError
from mixtura.models.mixture import MixtureModel, MixtureParams, MixtureStats


class Prior(NamedTuple):
    is_dirichlet_process: bool  # a Dirichlet process by stick-breaking, or else a Dirichlet distribution
    concentration: float
    mean_precision: float  # β₀
    mean: Array  # (D,)
    degrees_of_freedom: float  # ν₀
    covariance: Array  # W₀⁻¹: (D, D), or (D,) for diagonal covariances
    tied: bool

    def compute_concentrations(self, counts: Array) -> Any:
        if not self.is_dirichlet_process:
            return self.concentration + counts  # (10.58)
        return 1 + counts, self.concentration + np.append(np.cumsum(counts[:0:-1])[::-1], 0)

    def compute_degrees_of_freedom(self, counts: Array) -> Array:
        return self.degrees_of_freedom + (
            np.full(len(counts), counts.mean()) if self.tied else counts
        )  # (10.63)


def compute_expected_weights(concentrations: Any) -> tuple[Array, Array]:
    """Return the normalized E[π], and E[ln π] (10.66)."""
    if not isinstance(concentrations, tuple):
        return concentrations / concentrations.sum(), digamma(concentrations) - digamma(concentrations.sum())
    alphas, betas = concentrations
    weights = alphas / (alphas + betas) * np.append(1, np.cumprod(betas / (alphas + betas))[:-1])
    log_weights = (
        digamma(alphas)
        - digamma(alphas + betas)
        + np.append(0, np.cumsum(digamma(betas) - digamma(alphas + betas))[:-1])
    )
    return np.maximum(weights / weights.sum(), 1e-300), log_weights


def make_variational_params(
    gaussians: GaussianParams, concentrations: Any, mean_precisions: Array, degrees_of_freedom: Array
) -> MixtureParams:
    """Return parameters whose responsibilities are the variational ones (10.46, 10.64, 10.65)."""
    weights, log_weights = compute_expected_weights(concentrations)
    D = gaussians.means.shape[1]
    log_determinants = digamma((degrees_of_freedom[:, None] - np.arange(D)) / 2).sum(axis=1) + D * np.log(
        2 / degrees_of_freedom
    )
    log_offsets = (log_determinants - D / mean_precisions) / 2 + log_weights - np.log(weights)
    return MixtureParams(weights, gaussians._replace(constants=gaussians.constants + log_offsets))


@dataclass(frozen=True)
class VariationalModel(MixtureModel):
    """Its objective is the lower bound that the next M step reaches, without constant terms."""

    family: Any
    prior: Prior = field(kw_only=True)
    last_m_step: list[Any] = field(
        default_factory=lambda: [(None, None)], kw_only=True
    )  # the statistics, and the result of their M step

    def create(self, counts: Array, gaussians: GaussianParams) -> MixtureParams:
        prior = self.prior
        counted_gaussians = gaussians._replace(counts=counts)
        return make_variational_params(
            counted_gaussians,
            prior.compute_concentrations(counts),
            prior.mean_precision + counts,
            prior.compute_degrees_of_freedom(counts),
        )

    def update(self, counts: Array, means: Array, sample_covariances: Array) -> MixtureParams:
        """Return the posterior for each component's sample count, mean and covariance (10.60 to 10.62)."""
        family = self.family
        prior = self.prior
        ridge = family.diagonal(np.full(len(prior.mean), family.ridge or 0.0))
        offsets = means - prior.mean
        shrinkage = prior.mean_precision / (prior.mean_precision + counts)
        scatters = (
            (sample_covariances + ridge).T * counts + family.outer(offsets).T * (shrinkage * counts)
        ).T
        scatters = family.structure.rule(scatters, np.full(len(counts), 1 / len(counts)), None)
        covariances = np.ascontiguousarray(
            ((prior.covariance + scatters).T / prior.compute_degrees_of_freedom(counts)).T
        )
        if (gaussians := family.from_covariances(means - offsets * shrinkage[:, None], covariances)) is None:
            raise IllDefinedCovarianceError
        return self.create(counts, gaussians)

    def _from_moments(self, moments: Array, counts: Array, reference: GaussianParams) -> MixtureParams:
        mean_shifts, sample_covariances = self.family.center_statistics(moments, counts)
        return self.update(counts, self.family.get_centers(reference) + mean_shifts, sample_covariances)

    def maximize(self, stats: MixtureStats, params: MixtureParams) -> MixtureParams:
        if (last_m_step := self.last_m_step[0])[0] is not stats:
            counts = np.maximum(stats.counts, MIN_COUNT)
            last_m_step = self.last_m_step[0] = (
                stats,
                self._from_moments(stats.moments, counts, params.components),
            )
        return last_m_step[1]

    def estimate(self, X: Any, responsibilities: Array) -> MixtureParams:
        counts = np.maximum(responsibilities.sum(axis=0, dtype=np.float64), MIN_COUNT)
        guess = self.family.compute_initial_params(X, responsibilities, counts)
        return self._from_moments(
            self.family.accumulate_statistics(X, responsibilities, guess), counts, guess
        )

    def objective(self, stats: MixtureStats, params: MixtureParams) -> float:
        current = params.components
        updated = self.maximize(stats, params).components
        prior = self.prior
        mean_shifts, sample_covariances = self.family.center_statistics(stats.moments, updated.counts)
        D = len(prior.mean)
        second_moments = sample_covariances + self.family.outer(mean_shifts)
        precision_cholesky = current.precision_cholesky.astype(np.float64)
        squares = (
            precision_cholesky @ second_moments
            if second_moments.ndim == 3
            else precision_cholesky * second_moments
        ) * precision_cholesky
        expected = (
            np.log(params.weights) + current.constants - squares.reshape(len(mean_shifts), -1).sum(axis=1) / 2
        )
        degrees_of_freedom = prior.compute_degrees_of_freedom(updated.counts)
        concentrations = prior.compute_concentrations(updated.counts)
        log_cholesky_diagonals = np.log(
            updated.precision_cholesky
            if second_moments.ndim == 2
            else updated.precision_cholesky.diagonal(axis1=1, axis2=2),
            dtype=np.float64,
        )
        wishart_terms = degrees_of_freedom * (
            log_cholesky_diagonals.sum(axis=1) + D / 2 * np.log(2 / degrees_of_freedom)
        )
        wishart_terms += gammaln((degrees_of_freedom[:, None] - np.arange(D)) / 2).sum(
            axis=1
        ) - D / 2 * np.log(prior.mean_precision + updated.counts)
        weights = (
            betaln(*concentrations).sum()
            if prior.is_dirichlet_process
            else gammaln(concentrations).sum() - math.lgamma(concentrations.sum())
        )
        return float(stats.objective - stats.counts @ expected + wishart_terms.sum() + weights)

    def find_degenerate_components(
        self, params: MixtureParams, counts: Array, subsample_weight: float = 1.0
    ) -> Array:
        """The prior keeps an empty component well defined."""
        return np.zeros(len(counts), bool)

    def to_vector(self, params: MixtureParams) -> Array:
        return np.append(params.components.counts, self.family.to_vector(params.components))

    def units(self, params: MixtureParams) -> Array:
        counts = params.components.counts
        return np.append(np.full(len(counts), counts.sum()), self.family.units(params.components))

    def from_vector(self, vector: Array, like: MixtureParams) -> MixtureParams | None:
        K = len(like.weights)
        gaussians = self.family.from_vector(vector[K:], like.components)
        return gaussians and self.create(np.maximum(vector[:K], like.components.counts / 10), gaussians)
