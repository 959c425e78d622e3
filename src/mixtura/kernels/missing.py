"""Full-covariance Gaussian components for samples with missing values.

With precision Λ, the missing part m of a sample has conditional covariance C = (Λ_mm)⁻¹ and conditional mean
μ_m - C Λ_mo (x_o - μ_o). The density of the observed part o is that of the sample completed with this mean,
times det(2πC)^½, and the expected scatter is the completed sample's plus C. So the kernels for complete data
apply. Consecutive samples with the same missing pattern form a run and share C: any order is correct, and
sorting by pattern is faster.
"""

import math
from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper
from mixtura.kernels.gaussian import add_scatter, subtract_distances
from mixtura.kernels.linalg import factorize_cholesky, invert_factor
from mixtura.kernels.simd import (
    BLOCK_SIZE,
    TILE_SIZE,
    TILE_STRIDE,
    Pointer,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    offset_pointer,
    reduce_sum,
    select_equal,
    splat,
    store,
)
from mixtura.kernels.tiles import StridedMatrix, load_samples

# Scratch is three blocks of D + BLOCK_SIZE tile rows. The first block's last row holds the run indices.
_SAMPLES, _COMPLETED, _TEMPORARY = range(3)
_LOG_TWO_PI = math.log(2 * math.pi)


@helper
def _get_block(scratch_tile: Pointer, D: int, index: int) -> Pointer:
    return get_subtile(scratch_tile, index * (D + BLOCK_SIZE))


@helper
def _compute_conditional_covariance(
    precision: Pointer, D: int, missing: Pointer, n_missing: int, workspace: Array
) -> float:
    """Write C to `workspace[0]`, and return ln det(2πC) / 2."""
    matrix = get_pointer(workspace, 0)
    inverse_factor = get_pointer(workspace, 1)
    for a in range(n_missing):
        for b in range(n_missing):
            matrix[a * n_missing + b] = precision[missing[a] * D + missing[b]]
    factorize_cholesky(matrix, n_missing)
    invert_factor(matrix, n_missing, inverse_factor)
    log_volume = 0.0
    for a in range(n_missing):
        log_volume += math.log(inverse_factor[a * n_missing + a]) + _LOG_TWO_PI / 2
        for b in range(a + 1):
            entry = 0.0
            for c in range(a, n_missing):
                entry += inverse_factor[c * n_missing + a] * inverse_factor[c * n_missing + b]
            matrix[a * n_missing + b] = entry
            matrix[b * n_missing + a] = entry
    return log_volume


@helper
def _impute_tile(
    components: FullMissingComponents,
    k: int,
    scratch_tile: Pointer,
    n_padded: int,
    component_row: Pointer,
    scatter: Pointer,
    update_density: bool,
) -> None:
    """Fill the `_COMPLETED` block with the samples, imputed by the conditional means of component `k`.

    With `update_density`, add ln det(2πC) / 2 to `component_row`. Otherwise `component_row` holds
    `sqrt_resp`, and Σ r C is added to `scatter`.
    """
    D = components.means.shape[1]
    n_lanes = get_lane_count(scratch_tile)
    completed = _get_block(scratch_tile, D, _COMPLETED)
    gradients = _get_block(scratch_tile, D, _TEMPORARY)
    run_indices = get_subtile(scratch_tile, D + BLOCK_SIZE - 1)
    mean = get_pointer(components.means, k)
    precision = get_pointer(components.precisions, k)
    covariance = get_pointer(components.workspace)
    run_starts = get_pointer(components.indices)
    missing = get_pointer(components.indices, TILE_SIZE + 1)
    for j in range(D):
        for t in range(0, n_padded, n_lanes):
            x = load(scratch_tile, j, t)
            store(completed, j, t, select_equal(x, x, x, mean[j]))
    run = 0
    while run_starts[run] < n_padded:
        run_start = run_starts[run]
        n_missing = 0
        for j in range(D):
            missing[n_missing] = j
            # Branch-free stream compaction: only NaN differs from itself.
            n_missing += (
                scratch_tile[j * TILE_STRIDE + run_start] != scratch_tile[j * TILE_STRIDE + run_start]
            )
        if n_missing:
            log_volume = _compute_conditional_covariance(
                precision, D, missing, n_missing, components.workspace
            )
            resp_sum = splat(scratch_tile, 0.0)
            for t in range(run_start - run_start % n_lanes, run_starts[run + 1], n_lanes):
                for a in range(n_missing):
                    gradient = splat(scratch_tile, 0.0)
                    row = offset_pointer(precision, missing[a] * D)
                    for j in range(D):
                        gradient += (load(completed, j, t) - mean[j]) * row[j]
                    store(gradients, 0, a * n_lanes, gradient)
                lane_runs = load(run_indices, 0, t)
                for a in range(n_missing):
                    x = splat(scratch_tile, 0.0)
                    for b in range(n_missing):
                        x += load(gradients, 0, b * n_lanes) * covariance[a * n_missing + b]
                    store(
                        completed,
                        missing[a],
                        t,
                        load(completed, missing[a], t) - select_equal(lane_runs, run, x, 0.0),
                    )
                x = load(component_row, 0, t)
                if update_density:
                    store(component_row, 0, t, x + select_equal(lane_runs, run, log_volume, 0.0))
                else:
                    resp_sum += select_equal(lane_runs, run, x * x, 0.0)
            for a in range(0 if update_density else n_missing):
                for b in range(a + 1):
                    scatter[missing[a] * D + missing[b]] += (
                        reduce_sum(resp_sum) * covariance[a * n_missing + b]
                    )
        run += 1


class FullMissingComponents(NamedTuple):
    """Moments are those of `FullComponents`. A nonempty `imputed` receives the samples' expected values."""

    means: Array  # (K, D)
    precision_factors: Array  # (K, D, D)
    precisions: Array  # (K, D, D), float64
    imputed: Array  # (n_samples, D) or empty
    workspace: Array  # (2, D * D), float64
    indices: Array  # (TILE_SIZE + D + 2,): run starts, then the current run's missing features

    def load_tile(
        self, X: StridedMatrix, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_samples(X, start, n_valid, scratch_tile, n_padded)
        D = X[2]
        run_starts = get_pointer(self.indices)
        run_indices = get_subtile(scratch_tile, D + BLOCK_SIZE - 1)
        run = -1
        for t in range(0, n_padded, get_lane_count(scratch_tile)):
            changes = splat(scratch_tile, 0.0)
            for j in range(D):
                x = load(scratch_tile, j, t)
                previous = load(scratch_tile, j, t - 1)
                changes += select_equal(
                    select_equal(x, x, 0.0, 1.0), select_equal(previous, previous, 0.0, 1.0), 0.0, 1.0
                )
            store(run_indices, 0, t, changes)
        for t in range(n_padded):
            if t == 0 or run_indices[t] > 0:
                run += 1
                run_starts[run] = t
            run_indices[t] = run
        run_starts[run + 1] = n_padded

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
        completed = _get_block(scratch_tile, D, _COMPLETED)
        temporary = _get_block(scratch_tile, D, _TEMPORARY)
        for k in range(K):
            _impute_tile(
                self, k, scratch_tile, n_padded, get_subtile(log_joint, k), get_pointer(self.workspace), True
            )
            mean = get_pointer(self.means, k)
            precision_factor = get_pointer(self.precision_factors, k)
            subtract_distances(
                completed, D, n_padded, mean, precision_factor, temporary, get_subtile(log_joint, k)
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
        completed = _get_block(scratch_tile, D, _COMPLETED)
        temporary = _get_block(scratch_tile, D, _TEMPORARY)
        for k in range(K):
            sqrt_resp_k = get_subtile(sqrt_resp, k)
            out = get_pointer(moments, k)
            _impute_tile(self, k, scratch_tile, n_padded, sqrt_resp_k, out, False)
            add_scatter(completed, D, n_padded, get_pointer(self.means, k), sqrt_resp_k, temporary, out)
            for t in range(n_valid if self.imputed.shape[0] else 0):
                row = get_pointer(self.imputed, start + t)
                for j in range(D):
                    row[j] += sqrt_resp_k[t] * sqrt_resp_k[t] * completed[j * TILE_STRIDE + t]
