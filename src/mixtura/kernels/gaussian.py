"""Gaussian components for the fused E step. Moments are centered on the current means."""

from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper
from mixtura.kernels.simd import (
    BLOCK_SIZE,
    TILE_STRIDE,
    WIDE_REGISTERS,
    Pointer,
    add_register_sums,
    add_unfused,
    broadcast_stacked,
    cast_to_wide,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    load_repeated,
    load_stacked,
    minimum,
    offset_pointer,
    reduce_min,
    reduce_sum,
    select_equal,
    select_less,
    splat,
    store,
)
from mixtura.kernels.tiles import StridedMatrix, add_inner_products, dot, load_samples

_MIN_GATHER_FEATURES = 10  # with fewer, the scatter matrix costs less than the gather
_MIN_RELATIVE_SQRT_RESP = 2.0**-32  # squared, it is below float64 rounding


@helper
def subtract_distances(
    tile: Pointer,
    D: int,
    n_padded: int,
    mean: Pointer,
    precision_factor: Pointer,
    centered: Pointer,
    out: Pointer,
) -> None:
    """Subtract ` precision_factor (x - mean) ² / 2` from `out`. The factor is (D, D), lower triangular.

    The first `D % 4` rows of the factor are handled on wide vectors, and the others four at a time.
    """
    n_lanes = get_lane_count(tile)
    remainder = D % 4
    wide_tile = cast_to_wide(tile)
    for t in range(0, n_padded if remainder else 0, get_lane_count(wide_tile)):
        residual_0 = mean[0] - load(wide_tile, 0, t)
        whitened = residual_0 * precision_factor[0]
        squared_norm = whitened * whitened
        if remainder > 1:
            residual_1 = mean[1] - load(wide_tile, 1, t)
            whitened = residual_0 * precision_factor[D] + residual_1 * precision_factor[D + 1]
            squared_norm += whitened * whitened
            if remainder > 2:
                whitened = residual_0 * precision_factor[2 * D] + residual_1 * precision_factor[2 * D + 1]
                whitened += (mean[2] - load(wide_tile, 2, t)) * precision_factor[2 * D + 2]
                squared_norm += whitened * whitened
        store(out, 0, t, load(cast_to_wide(out), 0, t) - 0.5 * squared_norm)
    for t in range(0, n_padded if D > 3 else 0, n_lanes):
        distance = splat(tile, 0.0)
        for i in range(remainder):
            store(centered, 0, i * n_lanes, load(tile, i, t) - mean[i])
        for i in range(remainder, D, 4):
            p = offset_pointer(precision_factor, i * D)
            q = offset_pointer(p, D)
            r = offset_pointer(p, 2 * D)
            s = offset_pointer(p, 3 * D)
            x = load(tile, i, t) - mean[i]
            store(centered, 0, i * n_lanes, x)
            a = x * p[i]
            b = x * q[i]
            c = x * r[i]
            d = x * s[i]
            for j in range(i):
                x = load(centered, 0, j * n_lanes)
                a = a + x * p[j]
                b = b + x * q[j]
                c = c + x * r[j]
                d = d + x * s[j]
            distance += a * a
            x = load(tile, i + 1, t) - mean[i + 1]
            store(centered, 0, (i + 1) * n_lanes, x)
            b = b + x * q[i + 1]
            c = c + x * r[i + 1]
            d = d + x * s[i + 1]
            distance += b * b
            x = load(tile, i + 2, t) - mean[i + 2]
            store(centered, 0, (i + 2) * n_lanes, x)
            c = c + x * r[i + 2]
            d = d + x * s[i + 2]
            x = load(tile, i + 3, t) - mean[i + 3]
            store(centered, 0, (i + 3) * n_lanes, x)
            d += x * s[i + 3]
            distance = distance + c * c + d * d
        store(out, 0, t, load(out, 0, t) - 0.5 * distance)


@helper
def add_scatter(
    tile: Pointer, D: int, n_padded: int, mean: Pointer, sqrt_resp_k: Pointer, scaled: Pointer, out: Pointer
) -> None:
    """Add Σ r (x - mean)(x - mean)ᵀ to the lower triangle of out[:D], and Σ r (x - mean) to out[D]."""
    remainder = D % 4
    wide_tile = cast_to_wide(tile)
    for i in range(D):
        first_moment = splat(wide_tile, 0.0)
        second_moment = splat(wide_tile, 0.0)
        center = mean[i]
        for t in range(0, n_padded, get_lane_count(wide_tile)):
            weight = load(cast_to_wide(sqrt_resp_k), 0, t)
            y = (load(wide_tile, i, t) - center) * weight
            store(scaled, i, t, y)
            first_moment = first_moment + y * weight
            second_moment = second_moment + y * y
        out[D * D + i] += reduce_sum(first_moment)
        if i < remainder:
            out[i * D + i] += reduce_sum(second_moment)
        for j in range(remainder if remainder < i else i):
            out[i * D + j] += dot(
                cast_to_wide(get_subtile(scaled, i)), cast_to_wide(get_subtile(scaled, j)), n_padded
            )
    for i in range(remainder, D, 4):
        add_inner_products(
            get_subtile(scaled, i),
            get_subtile(scaled, remainder),
            i + 4 - remainder,
            n_padded,
            offset_pointer(out, i * D + remainder),
            D,
        )


@helper
def _gather_active_samples(tile: Pointer, D: int, n_padded: int, sqrt_resp_k: Pointer, out: Pointer) -> int:
    """Copy the active samples to `out`, and their `sqrt_resp` to its row `D + BLOCK_SIZE`.

    A sample is active if its responsibility exceeds 2^-64 of the tile's maximum; rounding would lose the
    others. Return the padded number of copied samples, or 0 without copying if over half are active.
    """
    n_lanes = get_lane_count(tile)
    negated_max = splat(tile, 0.0)
    active_counts = splat(tile, 0.0)
    for t in range(0, n_padded, n_lanes):
        negated_max = minimum(negated_max, 0.0 - load(sqrt_resp_k, 0, t))
    threshold = reduce_min(negated_max) * -_MIN_RELATIVE_SQRT_RESP
    for t in range(0, n_padded, n_lanes):
        active_counts += select_less(threshold, load(sqrt_resp_k, 0, t), 1.0, 0.0)
    if 2 * reduce_sum(active_counts) > n_padded:
        return 0
    gathered_sqrt_resp = get_subtile(out, D + BLOCK_SIZE)
    n_active = 0
    sample_indices = get_subtile(gathered_sqrt_resp, 1)
    sample_indices[0] = 0
    for t in range(n_padded):
        sample_indices[n_active] = t
        n_active += sqrt_resp_k[t] > threshold  # branch-free stream compaction
    n_lanes = get_lane_count(cast_to_wide(tile))
    n_padded = n_active // n_lanes * n_lanes + n_lanes
    for t in range(n_padded):
        index = int(sample_indices[t if t < n_active else 0])
        gathered_sqrt_resp[t] = sqrt_resp_k[index] if t < n_active else 0.0
        for j in range(D):
            out[j * TILE_STRIDE + t] = tile[j * TILE_STRIDE + index]
    return n_padded


class FullComponents(NamedTuple):
    """Full covariances. Moments are (K, D + 1, D), and scratch is `2 * (D + BLOCK_SIZE) + 2` tile rows."""

    means: Array  # (K, D)
    precision_factors: Array  # (K, D, D): the inverse of each covariance's Cholesky factor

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
        K, D = self.means.shape
        for k in range(K):
            mean = get_pointer(self.means, k)
            precision_factor = get_pointer(self.precision_factors, k)
            subtract_distances(
                scratch_tile,
                D,
                n_padded,
                mean,
                precision_factor,
                get_subtile(scratch_tile, D + BLOCK_SIZE),
                get_subtile(log_joint, k),
            )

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
        K, D = self.means.shape
        for k in range(K):
            tile = scratch_tile
            sqrt_resp_k = get_subtile(sqrt_resp, k)
            scaled = get_subtile(scratch_tile, D + BLOCK_SIZE)
            n_selected = n_padded
            n_gathered = (
                _gather_active_samples(scratch_tile, D, n_padded, sqrt_resp_k, scaled)
                if D >= _MIN_GATHER_FEATURES
                else 0
            )
            if n_gathered:
                tile = scaled
                sqrt_resp_k = get_subtile(scaled, D + BLOCK_SIZE)
                n_selected = n_gathered
            add_scatter(
                tile, D, n_selected, get_pointer(self.means, k), sqrt_resp_k, scaled, get_pointer(moments, k)
            )


class DiagonalComponents(NamedTuple):
    """Diagonal covariances. Moments are (K, 2, padded D): sums, then sums of squares.

    Scratch is padded D tile rows. A missing value is marginalized out of the density, and adds the
    component's variance to the moments. Missing values have separate loops, selected by a zero trip count,
    because LLVM does not hoist a branch out of a loop this wide.
    """

    means: Array  # (K, padded D)
    precision_factors: Array  # (K, D): reciprocal standard deviations
    missing_terms: Array  # (K, 2, padded D): each variance v, and -ln(2πv). Empty for complete data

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
        has_missing = self.missing_terms.shape[0] > 0
        tile = cast_to_wide(scratch_tile)
        out = cast_to_wide(log_joint)
        for t in range(0, n_padded, get_lane_count(tile)):
            for k in range(self.means.shape[0]):
                mean = get_pointer(self.means, k)
                precision_factor = get_pointer(self.precision_factors, k)
                distance = splat(tile, 0.0)
                for j in range(0 if has_missing else X[2]):
                    whitened = (mean[j] - load(tile, j, t)) * precision_factor[j]
                    distance += whitened * whitened
                for j in range(X[2] if has_missing else 0):
                    whitened = (mean[j] - load(tile, j, t)) * precision_factor[j]
                    distance += select_equal(
                        whitened, whitened, whitened * whitened, get_pointer(self.missing_terms, k, 1)[j]
                    )
                store(out, k, t, load(out, k, t) - 0.5 * distance)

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
        K = self.means.shape[0]
        has_missing = self.missing_terms.shape[0] > 0
        tile = cast_to_wide(scratch_tile)
        responsibilities = cast_to_wide(sqrt_resp)
        for k in range(K):
            for t in range(0, n_padded, get_lane_count(tile)):
                store(responsibilities, k, t, load(responsibilities, k, t) * load(responsibilities, k, t))
        for j in range(0, X[2], WIDE_REGISTERS):
            for k in range(K):
                mean = broadcast_stacked(cast_to_wide(get_pointer(self.means, k)), j)
                first_moment = splat(tile, 0.0)
                second_moment = splat(tile, 0.0)
                for t in range(0, 0 if has_missing else n_padded, get_lane_count(tile) // WIDE_REGISTERS):
                    x = mean - load_stacked(tile, j, t)
                    weighted = x * load_repeated(responsibilities, k, t)
                    first_moment = add_unfused(first_moment, weighted)
                    second_moment = second_moment + weighted * x
                for t in range(0, n_padded if has_missing else 0, get_lane_count(tile) // WIDE_REGISTERS):
                    x = mean - load_stacked(tile, j, t)
                    responsibility = load_repeated(responsibilities, k, t)
                    first_moment += responsibility * select_equal(x, x, x, 0.0)
                    second_moment += responsibility * select_equal(
                        x, x, x * x, broadcast_stacked(cast_to_wide(get_pointer(self.missing_terms, k)), j)
                    )
                add_register_sums(get_pointer(moments, k, 0), j, 0.0 - first_moment)
                add_register_sums(get_pointer(moments, k, 1), j, second_moment)
