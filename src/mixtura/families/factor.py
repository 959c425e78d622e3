"""Mixtures of factor analyzers (Ghahramani and Hinton 1996): covariances W Wᵀ + diag(ψ)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array, flatten, unflatten
from mixtura.backends import Cost
from mixtura.families.compiled import KernelArguments
from mixtura.families.full_diagonal import FullGaussian
from mixtura.families.gaussian import (
    LOG_TWO_PI,
    Gaussian,
    GaussianParams,
    IllDefinedCovarianceError,
    Sampler,
    sample_by_component,
)
from mixtura.kernels.factor import FactorComponents
from mixtura.kernels.tiles import make_strided, pad_to_block


class FactorAnalyzerParams(NamedTuple):
    means: Array  # (K, D)
    loadings: Array  # (K, D, q): W
    noise: Array  # (K, D): ψ
    projections: Array  # (K, q, D): from a centered sample to the posterior mean of its factors
    factor_covariances: Array  # (K, q, q): the posterior covariance of the factors
    constants: Array  # (K,)
    floored: Array  # (K,)
    dense: GaussianParams | None  # the same components as full Gaussians, if values are missing

    @property
    def covariances(self) -> Array:
        return self.loadings @ self.loadings.mT + self.noise[:, :, None] * np.eye(self.noise.shape[1])


@dataclass
class FactorGaussian(Gaussian):
    """Samples with missing values go through the kernels of full covariances, and cost O(D²)."""

    n_factors: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.full = FullGaussian(self.n_columns, self.dtype, ridge=0.0, has_missing=True)

    def create(self, means: Array, covariances: tuple[Array, Array]) -> FactorAnalyzerParams:
        loadings, noise = covariances[0], np.maximum(covariances[1], self.floor)
        if not noise.min() > 0:
            raise IllDefinedCovarianceError
        scaled = loadings / noise[:, :, None]
        precision = np.eye(self.n_factors) + loadings.mT @ scaled
        factor_covariances = np.linalg.inv(precision)
        log_determinants = np.log(noise).sum(axis=1) + np.linalg.slogdet(precision)[1]
        constants = -(log_determinants + self.n_columns * LOG_TWO_PI) / 2
        floored = (covariances[1] < self.floor).sum(axis=1)
        params = FactorAnalyzerParams(
            means,
            loadings,
            noise,
            factor_covariances @ scaled.mT,
            factor_covariances,
            constants,
            floored,
            None,
        )
        return (
            params._replace(dense=self.full.create(means, params.covariances)) if self.has_missing else params
        )

    def independent(self, means: Array, variances: Array) -> FactorAnalyzerParams:
        return self.create(means, (np.zeros((*means.shape, self.n_factors)), variances))

    def make_kernel_arguments(self, X: Array, params: FactorAnalyzerParams) -> KernelArguments:
        if params.dense is not None:
            return self.full.make_kernel_arguments(X, params.dense)
        K, D, q = params.loadings.shape
        projections = np.zeros((K, pad_to_block(q), D), self.dtype)
        projections[:, :q] = params.projections
        precision_cholesky, loadings = (
            np.ascontiguousarray(a, self.dtype) for a in (params.noise**-0.5, params.loadings)
        )
        components = FactorComponents(self.get_centers(params), precision_cholesky, loadings, projections)
        moments = np.zeros((K, 2 + pad_to_block(q), pad_to_block(D)))
        return KernelArguments(
            make_strided(X), components, params.constants, moments, 2 * pad_to_block(D) + pad_to_block(q)
        )

    def estimate(self, X: Array, responsibilities: Array, counts: Array) -> FactorAnalyzerParams:
        """Start from each component's leading principal directions, found by subspace iteration."""
        params = self.compute_initial_params(X, responsibilities, counts)
        basis = np.random.default_rng(0).normal(size=params.loadings.shape)
        scales = self.spread[:, None] * np.ones((len(counts), 1, 1))
        for _ in range(4):
            probe = params._replace(projections=(np.linalg.qr(basis)[0] / scales).mT)
            mean_shifts, variances, products = self.center_statistics(
                self.accumulate_statistics(X, responsibilities, probe), counts, probe
            )
            scales = np.sqrt(np.maximum(variances, 1e-6 * self.spread**2))[:, :, None]
            basis = products / scales
        values, eigenvectors = np.linalg.eigh(probe.projections @ products)
        # Nyström's approximation never exceeds the covariance. Shrinking it leaves every column some noise.
        loadings = 0.9 * products @ eigenvectors / np.sqrt(np.maximum(values, 1e-9))[:, None, :]
        noise = variances - (loadings**2).sum(axis=2) + (self.ridge or 0.0)
        return self.create(self.get_centers(params) + mean_shifts, (loadings, noise))

    def run_m_step(
        self, stats: Array, counts: Array, params: FactorAnalyzerParams, is_initial: bool
    ) -> FactorAnalyzerParams:
        mean_shifts, variances, products = self.center_statistics(stats, counts, params)
        means = self.get_centers(params) + mean_shifts
        if "means" in self.fixed:
            means, offsets = params.means, means - params.means
            variances, products = (
                variances + offsets**2,
                products + offsets[:, :, None] * (offsets[:, None] @ params.projections.mT),
            )
        # The factors' covariance is estimated too and folded into W (parameter expansion), which is faster.
        second_moments = params.factor_covariances + params.projections @ products
        loadings = np.linalg.solve(
            np.linalg.cholesky((second_moments + second_moments.mT) / 2), products.mT
        ).mT
        return self.create(means, (loadings, variances - (loadings**2).sum(axis=2) + (self.ridge or 0.0)))

    def center_statistics(
        self, moments: Array, counts: Array, params: FactorAnalyzerParams
    ) -> tuple[Array, Array, Array]:
        """Return the mean shifts, and diag(S) and S Aᵀ for the covariance S about the new means."""
        if params.dense is not None:
            mean_shifts, covariances = self.full.center_statistics(moments, counts)
            return mean_shifts, covariances.diagonal(axis1=1, axis2=2), covariances @ params.projections.mT
        moments = moments[:, : 2 + self.n_factors, : self.n_columns] / counts[:, None, None]
        mean_shifts = moments[:, 0]
        products = moments[:, 2:] - params.projections @ mean_shifts[:, :, None] * mean_shifts[:, None, :]
        return mean_shifts, moments[:, 1] - mean_shifts**2, products.mT

    def to_vector(self, params: FactorAnalyzerParams) -> Array:
        return flatten((params.means, params.loadings, np.log(params.noise)))

    def units(self, params: FactorAnalyzerParams) -> Array:
        pooled = np.sqrt(((params.loadings**2).sum(axis=2) + params.noise).mean(axis=0)) + 0 * params.means
        return flatten((pooled, pooled.repeat(self.n_factors), np.ones(pooled.shape)))

    def reconstruct_statistics(self, params: FactorAnalyzerParams, counts: Array) -> Array:
        if params.dense is not None:
            return self.full.reconstruct_statistics(params.dense, counts)
        K, D, q = params.loadings.shape
        moments = np.zeros((K, 2 + pad_to_block(q), pad_to_block(D)))
        moments[:, 1, :D] = (params.loadings**2).sum(axis=2) + params.noise
        moments[:, 2 : 2 + q, :D] = params.loadings.mT  # since A (W Wᵀ + diag ψ) = Wᵀ
        return moments * counts[:, None, None]

    def from_vector(self, vector: Array, template: FactorAnalyzerParams) -> FactorAnalyzerParams | None:
        means, loadings, log_noise = unflatten(vector, template[:3])
        if np.abs(log_noise - np.log(template.noise)).max() > 5:
            return None
        means = template.means if "means" in self.fixed else means
        return self.create(means, (loadings, np.exp(log_noise)))

    def sampler(self, covariances: tuple[Array, Array]) -> Sampler:
        loadings, noise = covariances

        def transform_normals(k: int, normals: Array) -> Array:
            common, specific = np.hsplit(normals, [self.n_factors])
            return common @ loadings[k].T + specific * np.sqrt(noise[k])

        return partial(sample_by_component, transform_normals, self.n_factors + self.n_columns)

    def expected(self, X: Array, weights: Array, params: Any) -> Array:
        return self.full.expected(X, weights, params.dense)

    def replace_means(self, params: FactorAnalyzerParams, means: Array) -> FactorAnalyzerParams:
        return self.create(means, (params.loadings, params.noise))

    def cost(self, n_components: int) -> Cost:
        if self.has_missing:
            return self.full.cost(n_components)
        n_entries = n_components * self.n_columns * (self.n_factors + 3)
        return Cost(2 + 2 * n_components + 0.12 * n_entries, 10.0 * n_entries + 60e3)

    def get_min_samples(self) -> float:
        return max(5.0, 2.0 * (self.n_factors + 1))

    def _n_covariance_parameters(self, K: int) -> int:
        D, q = self.n_columns, self.n_factors
        return K * min(D * (q + 1) - q * (q - 1) // 2, D * (D + 1) // 2)
