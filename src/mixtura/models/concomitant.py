"""The concomitant-variable model: covariates predict each sample's class."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.em import Model
from mixtura.families.columns import IndependentColumns
from mixtura.families.distribution import MIN_COUNT

_MAX_STEP_HALVINGS = 40
_HESSIAN_RIDGE = 1e-9
_COEFFICIENT_SCALE = 4.0  # log odds, by which acceleration measures a step


class ConcomitantParams(NamedTuple):
    coefficients: Array  # (n_terms, K); those of the first class are 0
    components: Any


class ConcomitantStats(NamedTuple):
    objective: float
    design_products: Array  # Σ z rᵀ, (n_terms, K). The intercept's row holds the counts
    moments: Any


@dataclass(frozen=True)
class ConcomitantModel(Model[ConcomitantParams, ConcomitantStats]):
    """The prior class probabilities are a multinomial logit of each sample's covariates."""

    family: IndependentColumns
    design: Array  # (n_samples, n_terms), with the intercept first
    sample_weight: Array  # (n_samples,)

    def compute_posterior(self, chunk: Chunk, params: ConcomitantParams) -> tuple[Array, Array, Array]:
        """Return ln p(x | z), the responsibilities, and the prior probabilities."""
        log_priors = log_softmax(self.design[chunk.rows] @ params.coefficients, axis=1)
        log_joint = self.family.log_prob(chunk.X, params.components) + log_priors
        log_densities = logsumexp(log_joint, axis=1)
        return log_densities, np.exp(log_joint - log_densities[:, None]), np.exp(log_priors)

    def sweep(self, chunk: Chunk, params: ConcomitantParams) -> ConcomitantStats:
        log_densities, responsibilities, _ = self.compute_posterior(chunk, params)
        sample_weight = self.sample_weight[chunk.rows]
        responsibilities *= sample_weight[:, None]
        return ConcomitantStats(
            objective=float(sample_weight @ log_densities),
            design_products=self.design[chunk.rows].T @ responsibilities,
            moments=self.family.summarize(chunk.X, responsibilities, params.components),
        )

    def maximize(self, stats: ConcomitantStats, params: ConcomitantParams) -> ConcomitantParams:
        counts = stats.design_products[0].clip(MIN_COUNT)
        components = self.family.maximize(stats.moments, counts, params.components)
        return ConcomitantParams(
            self._run_newton_step(stats.design_products, params.coefficients), components
        )

    def _run_newton_step(self, design_products: Array, coefficients: Array) -> Array:
        """Take one Newton step, halved until it does not lower the expected log-likelihood."""
        design = self.design
        n_terms, n_classes = coefficients.shape
        n_free = n_classes - 1

        def compute_expectation(values: Array) -> float:
            return float(
                np.vdot(design_products, values) - self.sample_weight @ logsumexp(design @ values, axis=1)
            )

        priors = np.exp(log_softmax(design @ coefficients, axis=1))[:, 1:]
        weighted_priors = priors * self.sample_weight[:, None]
        identity = np.eye(n_free)
        hessian = np.zeros((n_free, n_terms, n_free, n_terms))
        for row, column in np.ndindex(n_free, n_free):
            curvatures = weighted_priors[:, row] * (identity[row, column] - priors[:, column])
            hessian[row, :, column] = (design.T * curvatures) @ design
        gradient = (design_products[:, 1:] - design.T @ weighted_priors).T.ravel()
        hessian = hessian.reshape(len(gradient), -1) + _HESSIAN_RIDGE * np.eye(len(gradient))
        step = np.pad(np.linalg.solve(hessian, gradient).reshape(n_free, n_terms).T, ((0, 0), (1, 0)))
        initial_expectation = compute_expectation(coefficients)
        for n_halvings in range(_MAX_STEP_HALVINGS):
            candidate = coefficients + step / 2**n_halvings
            if compute_expectation(candidate) >= initial_expectation:
                return candidate
        return coefficients

    def compute_information(self, chunk: Chunk, params: ConcomitantParams) -> Array:
        """Return the empirical information, as poLCA does. The coefficients come first, class by class."""
        _, responsibilities, priors = self.compute_posterior(chunk, params)
        blocks = [
            residuals[:, None] * self.design[chunk.rows] for residuals in (responsibilities - priors).T[1:]
        ]
        blocks += [
            column[:, None] * self.family.scores(chunk.X, params.components, index)
            for index, column in enumerate(responsibilities.T)
        ]
        scores = np.hstack(blocks)
        return (scores.T * self.sample_weight[chunk.rows]) @ scores

    def cost(self, params: ConcomitantParams) -> Cost:
        n_classes = params.coefficients.shape[1]
        family_cost = self.family.cost(n_classes)
        return Cost(family_cost.per_row * 2 + 40 * n_classes, family_cost.per_chunk + 100e3)

    def to_vector(self, params: ConcomitantParams) -> Array:
        return np.append(params.coefficients, self.family.to_vector(params.components))

    def units(self, params: ConcomitantParams) -> Array:
        return np.append(
            np.full(params.coefficients.size, _COEFFICIENT_SCALE), self.family.units(params.components)
        )

    def from_vector(self, vector: Array, like: ConcomitantParams) -> ConcomitantParams | None:
        size = like.coefficients.size
        components = self.family.from_vector(vector[size:], like.components)
        return components and ConcomitantParams(vector[:size].reshape(like.coefficients.shape), components)
