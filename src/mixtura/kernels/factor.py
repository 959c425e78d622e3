"""Factor analyzers, with covariance W Wᵀ + diag(ψ) and q columns in W. A sample costs O(D q).

With d = x - mean and the factors' posterior mean z = A d, the squared Mahalanobis distance is ‖z‖² + Σ_j (d -
W z)_j² / ψ_j. This sum of squares has no cancellation where a ψ_j is tiny.
"""

from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper
from mixtura.kernels.simd import (
    Pointer,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    offset_pointer,
    reduce_sum,
    splat,
    store,
)
from mixtura.kernels.tiles import StridedMatrix, add_inner_products, load_samples


@helper
def _project_to_factors(
    tile: Pointer, D: int, t: int, mean: Pointer, projection: Pointer, n_factors: int, out: Pointer
) -> None:
    """Write z = A (x - mean) to `out` for the vector of samples at `t`. A has a multiple of four rows."""
    for i in range(0, n_factors, 4):
        p = offset_pointer(projection, i * D)
        a = splat(tile, 0.0)
        b = splat(tile, 0.0)
        c = splat(tile, 0.0)
        d = splat(tile, 0.0)
        for j in range(D):
            x = load(tile, j, t) - mean[j]
            a = a + x * p[j]
            b = b + x * p[D + j]
            c = c + x * p[2 * D + j]
            d = d + x * p[3 * D + j]
        store(out, i, t, a)
        store(out, i + 1, t, b)
        store(out, i + 2, t, c)
        store(out, i + 3, t, d)


class FactorComponents(NamedTuple):
    """Moments are (K, 2 + padded q, padded D): Σ r d, Σ r d², then Σ r z dᵀ.

    Scratch is two blocks of padded D tile rows and one of padded q.
    """

    means: Array  # (K, D)
    precision_factors: Array  # (K, D): ψ^-½
    loadings: Array  # (K, D, q)
    projections: Array  # (K, padded q, D): A

    def load_tile(
        self, X: StridedMatrix, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_samples(X, start, n_valid, scratch_tile, n_padded)

    def add_log_densities(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        log_joint: Pointer,
    ) -> None:
        K, D, n_factors = self.loadings.shape
        factors = get_subtile(scratch_tile, D)
        for t in range(0, n_padded, get_lane_count(scratch_tile)):
            for k in range(K):
                mean = get_pointer(self.means, k)
                precision_factor = get_pointer(self.precision_factors, k)
                _project_to_factors(
                    scratch_tile, D, t, mean, get_pointer(self.projections, k), n_factors, factors
                )
                distance = splat(scratch_tile, 0.0)
                for i in range(n_factors):
                    distance += load(factors, i, t) * load(factors, i, t)
                for j in range(D):
                    x = load(scratch_tile, j, t) - mean[j]
                    loading = get_pointer(self.loadings, k, j)
                    for i in range(n_factors):
                        x -= load(factors, i, t) * loading[i]
                    x *= precision_factor[j]
                    distance += x * x
                store(log_joint, k, t, load(log_joint, k, t) - 0.5 * distance)

    def add_moments(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: Array,
    ) -> None:
        K, D, n_factors = self.loadings.shape
        padded_size = moments.shape[2]
        weighted = get_subtile(scratch_tile, padded_size)
        factors = get_subtile(scratch_tile, 2 * padded_size)
        for k in range(K):
            mean = get_pointer(self.means, k)
            for j in range(D):
                first_moment = splat(scratch_tile, 0.0)
                second_moment = splat(scratch_tile, 0.0)
                for t in range(0, n_padded, get_lane_count(scratch_tile)):
                    x = load(scratch_tile, j, t) - mean[j]
                    y = x * load(sqrt_resp, k, t) * load(sqrt_resp, k, t)
                    store(weighted, j, t, y)
                    first_moment = first_moment + y
                    second_moment = second_moment + x * y
                get_pointer(moments, k, 0)[j] += reduce_sum(first_moment)
                get_pointer(moments, k, 1)[j] += reduce_sum(second_moment)
            for t in range(0, n_padded, get_lane_count(scratch_tile)):
                _project_to_factors(
                    scratch_tile, D, t, mean, get_pointer(self.projections, k), n_factors, factors
                )
            for i in range(0, n_factors, 4):
                add_inner_products(
                    get_subtile(factors, i),
                    weighted,
                    D,
                    n_padded,
                    get_pointer(moments, k, 2 + i),
                    padded_size,
                )
