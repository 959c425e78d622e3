"""Gaussians whose covariances are held as full matrices, or as diagonals."""

from functools import partial
from typing import Any

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.families.compiled import KernelArguments
from mixtura.families.distribution import OutputFlags
from mixtura.families.gaussian import (
    LOG_TWO_PI,
    GaussianParams,
    IllDefinedCovarianceError,
    Sampler,
    StructuredGaussian,
    sample_by_component,
)
from mixtura.kernels import gaussian as kernels
from mixtura.kernels.e_step import MODE_SOFT
from mixtura.kernels.linalg import center_moments, compute_precision_factors
from mixtura.kernels.missing import FullMissingComponents
from mixtura.kernels.simd import BLOCK_SIZE, TILE_SIZE
from mixtura.kernels.tiles import make_strided, pad_to_block


class FullGaussian(StructuredGaussian):
    def make_kernel_arguments(
        self, X: Array, params: GaussianParams, imputed: Array | None = None
    ) -> KernelArguments:
        K, D = params.means.shape
        precision_cholesky = (
            params.precision_cholesky
            if params.precision_cholesky.flags.carray
            else params.precision_cholesky.copy()
        )
        components: Any = kernels.FullComponents(self.get_centers(params), precision_cholesky)
        if params.precisions is not None:
            out = np.empty((0, D)) if imputed is None else imputed
            components = FullMissingComponents(
                components.means,
                precision_cholesky,
                params.precisions,
                out,
                np.empty((2, D * D)),
                np.empty(TILE_SIZE + D + 2, np.intp),
            )
        blocks = 2 if params.precisions is None else 3
        return KernelArguments(
            make_strided(X),
            components,
            params.constants,
            np.zeros((K, D + 1, D)),
            blocks * (D + BLOCK_SIZE) + 2,
        )

    def reconstruct_statistics(self, params: GaussianParams, counts: Array) -> Array:
        return np.pad(params.covariances, ((0, 0), (0, 1), (0, 0))) * counts[:, None, None]

    def expected(self, X: Array, weights: Array, params: GaussianParams) -> Array:
        out = np.zeros(X.shape)
        self._run_kernel(
            self.make_kernel_arguments(X, params, out),
            len(X),
            None,
            weights,
            MODE_SOFT,
            OutputFlags(moments=True),
        )
        return out

    def cost(self, n_components: int) -> Cost:
        D = self.n_columns
        per_pair = (1 + 0.1 * D + 0.022 * D * D) * self.dtype.itemsize / 8 * (2.5 if self.has_missing else 1)
        return Cost(
            2 + D / 3 + n_components * per_pair,
            n_components * D * D * 2.0 + self._estimate_sorting_cost(n_components),
        )

    def get_min_samples(self) -> float:
        return 5.0 if self.n_columns == 1 else 2.0 * (self.n_columns + 1)

    def create(self, means: Array, covariances: Array) -> GaussianParams:
        params, is_below_floor = self._whiten(means, covariances, self.floor)
        if params is not None:
            return params
        if self.ridge is not None:
            raise IllDefinedCovarianceError
        # Lifting eigenvalues, in units of the floor, gives the most likely covariance that respects it.
        # Under 1e-13 of a variance, the floor would be lost in that variance's rounding.
        covariances, low_covariances = covariances.copy(), covariances[is_below_floor]
        floor_scales = self.outer(
            np.sqrt(np.maximum(self.floor, 1e-13 * low_covariances.diagonal(axis1=1, axis2=2)))
        )
        values, vectors = np.linalg.eigh(low_covariances / floor_scales)
        lift = vectors * np.sqrt(np.maximum(1 - values, 0))[:, None, :]
        covariances[is_below_floor] = low_covariances + lift @ lift.transpose(0, 2, 1) * floor_scales
        params = self.from_covariances(means, covariances)
        if params is None:
            raise IllDefinedCovarianceError
        params.floored[is_below_floor] = (values < 1).sum(axis=1)
        return params

    def from_covariances(self, means: Array, covariances: Array) -> GaussianParams | None:
        return self._whiten(means, covariances, np.zeros(self.n_columns))[0]

    def _whiten(self, means: Array, covariances: Array, floor: Array) -> tuple[GaussianParams | None, Array]:
        precision_cholesky, is_below_floor = np.empty(covariances.shape), np.zeros(len(means), bool)
        failed = compute_precision_factors(
            covariances, floor, np.empty(self.n_columns**2), precision_cholesky, is_below_floor.view(np.uint8)
        )
        return None if failed else self.from_precision_cholesky(
            means, covariances, precision_cholesky
        ), is_below_floor

    def from_precision_cholesky(
        self, means: Array, covariances: Array, precision_cholesky: Array
    ) -> GaussianParams:
        precisions = None
        precision_cholesky = precision_cholesky.astype(self.dtype, copy=False)
        if self.has_missing:
            precisions = np.matmul(
                precision_cholesky.transpose(0, 2, 1), precision_cholesky, dtype=np.float64
            )
        constants = self._compute_log_normalizers(precision_cholesky.diagonal(axis1=1, axis2=2))
        return GaussianParams(
            means, covariances, precision_cholesky, constants, np.zeros(len(means), int), None, precisions
        )

    def sampler(self, covariances: Array) -> Sampler:
        try:
            cholesky_factors = np.linalg.cholesky(covariances, upper=True)
        except np.linalg.LinAlgError:  # rounding to float32 can leave a covariance at the floor singular
            cholesky_factors = np.linalg.cholesky(
                self.create(covariances[:, 0], covariances).covariances, upper=True
            )
        return partial(sample_by_component, lambda k, normal: normal @ cholesky_factors[k], self.n_columns)

    def center_statistics(self, moments: Array, counts: Array) -> tuple[Array, Array]:
        K, _, D = moments.shape
        mean_shifts, covariances = np.empty((K, D)), np.empty((K, D, D))
        center_moments(moments, counts, mean_shifts, covariances)
        return mean_shifts, covariances

    def diagonal(self, variances: Array) -> Array:
        return variances[..., None] * np.eye(self.n_columns)

    def outer(self, vectors: Array) -> Array:
        return vectors[..., :, None] * vectors[..., None, :]


class DiagonalGaussian(StructuredGaussian):
    def make_kernel_arguments(self, X: Array, params: GaussianParams) -> KernelArguments:
        K, D = params.means.shape
        padded_size = pad_to_block(D)
        means, missing_terms = (
            np.zeros((K, padded_size), self.dtype),
            np.zeros((K * self.has_missing, 2, padded_size), self.dtype),
        )
        means[:, :D] = params.means
        if self.has_missing:
            missing_terms[:, 0, :D] = params.covariances
            missing_terms[:, 1, :D] = 2 * np.log(params.precision_cholesky, dtype=np.float64) - LOG_TWO_PI
        components = kernels.DiagonalComponents(means, params.precision_cholesky, missing_terms)
        return KernelArguments(
            make_strided(X),
            components,
            params.constants,
            np.zeros((K, 2, padded_size)),
            padded_size + BLOCK_SIZE,
        )

    def reconstruct_statistics(self, params: GaussianParams, counts: Array) -> Array:
        moments = np.zeros((len(counts), 2, pad_to_block(self.n_columns)))
        moments[:, 1, : self.n_columns] = params.covariances * counts[:, None]
        return moments

    def expected(self, X: Array, weights: Array, params: GaussianParams) -> Array:
        chunk = Chunk(X, None, slice(None))
        return (
            self.posterior(chunk, weights, params, OutputFlags(responsibilities=True)).responsibilities
            @ params.means
        )

    def cost(self, n_components: int) -> Cost:
        per_pair = (1 + 0.11 * self.n_columns) * self.dtype.itemsize / 8
        return Cost(
            2 + self.n_columns / 3 + n_components * per_pair,
            n_components * self.n_columns * 6.0 + self._estimate_sorting_cost(n_components),
        )

    def get_min_samples(self) -> float:
        return 5.0

    def create(self, means: Array, covariances: Array) -> GaussianParams:
        lifted = np.maximum(covariances, self.floor)
        if self.ridge == 0:  # scikit-learn's rounding leaves a singleton this variance, and its fit continues
            lifted = np.where(lifted > 0, lifted, 2e-15 * (means**2).mean(axis=1, keepdims=True))
        if not lifted.min(initial=1.0) > 0:
            raise IllDefinedCovarianceError
        params = self.from_precision_cholesky(means, lifted, lifted**-0.5)
        return params._replace(floored=(covariances < self.floor).sum(axis=1))

    def from_covariances(self, means: Array, covariances: Array) -> GaussianParams | None:
        return (
            self.from_precision_cholesky(means, covariances, covariances**-0.5)
            if (covariances > 0).all()
            else None
        )

    def from_precision_cholesky(
        self, means: Array, covariances: Array, precision_cholesky: Array
    ) -> GaussianParams:
        precision_cholesky = precision_cholesky.astype(self.dtype, copy=False)
        return GaussianParams(
            means,
            covariances,
            precision_cholesky,
            self._compute_log_normalizers(precision_cholesky),
            np.zeros(len(means), int),
        )

    def sampler(self, covariances: Array) -> Sampler:
        standard_deviations = np.sqrt(covariances)

        def sample_deviations(labels: Array, random: np.random.Generator) -> Array:
            samples = random.standard_normal((len(labels), self.n_columns))
            return np.multiply(samples, standard_deviations.take(labels, axis=0), out=samples)

        return sample_deviations

    def center_statistics(self, moments: Array, counts: Array) -> tuple[Array, Array]:
        mean_shifts, squares = (moments[:, :, : self.n_columns] / counts[:, None, None]).transpose(1, 0, 2)
        return mean_shifts, squares - mean_shifts * mean_shifts

    def diagonal(self, variances: Array) -> Array:
        return variances

    def outer(self, vectors: Array) -> Array:
        return vectors * vectors
