"""Gaussians that share one covariance. A row is whitened once, and costs O(D² + K D), not O(K D²)."""

import numpy as np
from scipy.linalg import solve_triangular

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.backends.threads import limit_blas_threads
from mixtura.families.distribution import OutputFlags, Posterior
from mixtura.families.full_diagonal import DiagonalGaussian, FullGaussian
from mixtura.families.gaussian import GaussianParams

_MIN_SAMPLES = 16
# Samples are centered on one point for all components. The standard deviations from there to a mean that
# keep a scatter accurate to 1e-10 in float64, and a whitened value to 1e-5 in float32:
_MAX_CENTER_DISTANCE = {8: 1e3, 4: 1e2}


def _all_equal(matrices: Array) -> bool:
    return not matrices.strides[0] or bool((matrices[1:] == matrices[0]).all())


class TiedGaussian(FullGaussian):
    def _is_sharing_faster(self, K: int) -> bool:
        D = self.n_columns
        return not self.has_missing and K * D * (1 + D / 256) / 2 > D + 2 * K + 30

    def cost(self, n_components: int) -> Cost:
        full_cost, D = super().cost(n_components), self.n_columns
        if not self._is_sharing_faster(n_components):
            return full_cost
        return Cost(3 * D + 0.03 * D * D + n_components * (1 + 0.11 * D), full_cost.per_chunk + 100e3)

    def _whiten(self, means: Array, covariances: Array, floor: Array) -> tuple[GaussianParams | None, Array]:
        if self.n_columns < 16 or not _all_equal(covariances):
            return super()._whiten(means, covariances, floor)
        single_component, is_below_floor = super()._whiten(means[:1], covariances[:1], floor)
        indices = np.zeros(len(means), int)
        return single_component and self.take(single_component, indices)._replace(
            means=means
        ), is_below_floor[indices]

    def posterior(
        self, chunk: Chunk, weights: Array, params: GaussianParams, outputs: OutputFlags, hard: bool = False
    ) -> Posterior:
        if (
            len(chunk.X) >= _MIN_SAMPLES
            and self._is_sharing_faster(len(weights))
            and _all_equal(params.precision_cholesky)
        ):
            with limit_blas_threads(), np.errstate(all="ignore"):
                if result := self._compute_shared_posterior(chunk, weights, params, outputs, hard):
                    return result
        return super().posterior(chunk, weights, params, outputs, hard)

    def _compute_shared_posterior(
        self, chunk: Chunk, weights: Array, params: GaussianParams, outputs: OutputFlags, hard: bool
    ) -> Posterior | None:
        """Return the posterior, or None if the means are too far apart to share one origin."""
        dtype, D = np.dtype(np.float64) if outputs.moments else self.dtype, self.n_columns
        shared_cholesky, centers = (
            params.precision_cholesky[0].astype(dtype, copy=False),
            self.get_centers(params),
        )
        origin = centers.mean(axis=0).astype(dtype)
        offsets = np.subtract(centers, origin, dtype=np.float64)
        if not (np.abs(offsets) @ np.abs(shared_cholesky).T).max() < _MAX_CENTER_DISTANCE[dtype.itemsize]:
            return None
        centered, ones = chunk.X - origin, np.ones(offsets.shape, dtype)
        whitened_params = params._replace(
            means=offsets @ shared_cholesky.T, covariances=ones, precision_cholesky=ones
        )
        result = DiagonalGaussian(D, dtype, skip_tol=self.skip_tol).posterior(
            chunk._replace(X=centered @ shared_cholesky.T), weights, whitened_params, outputs, hard
        )
        if not outputs.moments:
            return result
        first_moments = solve_triangular(
            shared_cholesky, result.moments[:, 0, :D].T, lower=True, check_finite=False
        ).T
        if chunk.weights is not None:
            centered *= np.sqrt(chunk.weights)[:, None]
        between = offsets.T @ (first_moments + result.counts[:, None] * offsets / 2)
        moments = np.empty((len(weights), D + 1, D))
        # The M step uses only the sum of the scatters, so each component gets a proportional part.
        proportions = result.counts[:, None, None] / max(result.counts.sum(), 1e-300)
        np.multiply(proportions, centered.T @ centered - between - between.T, out=moments[:, :D])
        moments[:, D] = first_moments
        return result._replace(moments=moments)
