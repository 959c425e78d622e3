"""The fused E step: log densities, responsibilities and sufficient statistics, one tile at a time.

`sqrt_resp` holds the square roots of the weighted responsibilities, so that a weighted scatter matrix is the
product of one tile with itself. Samples from `n_valid` to `n_padded` are padding with weight 0.
"""

import math
from typing import Protocol

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel, make_method_dispatcher
from mixtura.kernels.exp_log import log, sqrt_exp
from mixtura.kernels.simd import (
    TILE_SIZE,
    TILE_STRIDE,
    Pointer,
    align_pointer,
    cast_to_wide,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    maximum,
    reduce_sum,
    select_equal,
    select_less,
    splat,
    sqrt,
    store,
)
from mixtura.kernels.tiles import StridedMatrix, dot

# How `run_e_step` obtains the responsibilities, and the role of `sample_matrix`.
MODE_SOFT = 0  # the posterior (Bishop 9.23); written to `sample_matrix`
MODE_HARD = 1  # one-hot at the most probable component
MODE_GIVEN = 2  # their square roots are read from `sample_matrix`
MODE_LOG_JOINT = 3  # not computed; `sample_matrix` receives ln p(x, k)

# Rows of `sample_tile`.
_WEIGHT, _LOG_DENSITY, _LABEL = range(3)
N_SAMPLE_ROWS = 3
_MAX_POOLED_COMPONENTS = 128  # a lane's product of normalizers, each at most K, must fit float32


class Components[Data, Moments](Protocol):
    """The parameters of K components: a named tuple whose methods Numba compiles."""

    def load_tile(self, X: Data, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int) -> None:
        """Load `n_valid` samples of `X` from index `start` into `scratch_tile`."""

    def add_log_densities(
        self, X: Data, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int, log_joint: Pointer
    ) -> None:
        """Add ln p(x | k), without its log normalizer, to row k of `log_joint`."""

    def add_moments(
        self,
        X: Data,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: Moments,
    ) -> None:
        """Add the tile's sufficient statistics to `moments`."""


class GaussianComponents(Components[StridedMatrix, Array], Protocol):
    """Components on dense samples that other components can wrap."""

    @property
    def means(self) -> Array: ...


load_tile = make_method_dispatcher("load_tile")
add_log_densities = make_method_dispatcher("add_log_densities")
add_moments = make_method_dispatcher("add_moments")


@helper
def _normalize(
    log_joint: Pointer,
    n_components: int,
    sample_tile: Pointer,
    n_padded: int,
    hard: bool,
    compute_labels: bool,
    pool_logarithms: bool,
) -> float:
    """Overwrite `log_joint` with `sqrt_resp`, and return the tile's weighted log-likelihood.

    `pool_logarithms` takes one logarithm of the product of the normalizers. It requires unit weights, and
    leaves the log densities in `sample_tile` incomplete.
    """
    objective = 0.0
    normalizer_product = splat(log_joint, 1.0)
    for t in range(0, n_padded, get_lane_count(log_joint)):
        log_density = load(log_joint, 0, t)
        best_label = splat(log_joint, 0.0)
        for k in range(1, n_components):
            value = load(log_joint, k, t)
            if compute_labels:
                best_label = select_less(log_density, value, k, best_label)
            log_density = maximum(value, log_density)
        weight = load(sample_tile, _WEIGHT, t)
        if hard:
            sqrt_resp_k = sqrt(weight)
            for k in range(n_components):
                store(log_joint, k, t, select_equal(best_label, k, sqrt_resp_k, 0.0))
        else:
            normalizer = splat(log_joint, 0.0)
            for k in range(n_components):
                sqrt_resp_k = sqrt_exp(load(log_joint, k, t) - log_density)
                store(log_joint, k, t, sqrt_resp_k)
                normalizer += sqrt_resp_k * sqrt_resp_k
            scale = sqrt(weight / normalizer)
            for k in range(n_components):
                store(log_joint, k, t, load(log_joint, k, t) * scale)
            if pool_logarithms:
                normalizer_product *= normalizer
            else:
                log_density += log(normalizer)
            log_density += 0.0 * normalizer  # propagates NaN, which `log` does not
        store(sample_tile, _LOG_DENSITY, t, log_density)
        store(sample_tile, _LABEL, t, best_label)
        objective += reduce_sum(log_density * weight)
    return objective + reduce_sum(log(normalizer_product))


@kernel
def run_e_step[Data, Moments](
    X: Data,
    n_samples: int,
    sample_weight: Array,
    components: Components[Data, Moments],
    weights: Array,
    log_normalizers: Array,
    mode: int,
    workspace: Array,
    counts: Array,
    moments: Moments,
    log_likelihoods: Array,
    labels: Array,
    sample_matrix: Array,
) -> float:
    """Return the log-likelihood, and fill each output array that is not empty.

    `weights` (K,) are the mixing proportions, and `log_normalizers` (K,) complete the log densities. An empty
    `sample_weight` means unit weights. `workspace` has `N_SAMPLE_ROWS + K` tile rows, then the components'
    scratch rows. The outputs are `counts` (K,), which also enables `moments`; `log_likelihoods` and `labels`
    (n_samples,); and `sample_matrix` (K, n_samples), whose role depends on `mode`.
    """
    n_components = weights.shape[0]
    buffer = align_pointer(get_pointer(workspace))
    # Components take `log_joint` with the default vector width.
    narrow_joint = get_subtile(buffer, N_SAMPLE_ROWS)
    sample_tile = cast_to_wide(buffer)
    log_joint = cast_to_wide(narrow_joint)
    scratch_tile = get_subtile(narrow_joint, n_components)
    n_lanes = get_lane_count(sample_tile)
    objective = 0.0
    for start in range(0, n_samples, TILE_SIZE):
        n_valid = n_samples - start if n_samples - start < TILE_SIZE else TILE_SIZE
        n_padded = (n_valid + n_lanes - 1) // n_lanes * n_lanes
        load_tile(components, X, start, n_valid, scratch_tile, n_padded)
        if mode == MODE_GIVEN:
            for k in range(n_components):
                joint_row = get_subtile(log_joint, k)
                given_row = get_pointer(sample_matrix, k, start)
                store(joint_row, 0, n_padded - n_lanes, splat(joint_row, 0.0))
                for t in range(n_valid):
                    joint_row[t] = given_row[t]
        else:
            for t in range(0, n_padded, n_lanes):
                store(sample_tile, _WEIGHT, t, splat(sample_tile, 1.0 if t + n_lanes <= n_valid else 0.0))
            for t in range(0 if sample_weight.shape[0] else n_valid - n_valid % n_lanes, n_valid):
                sample_tile[t] = get_pointer(sample_weight, start)[t] if sample_weight.shape[0] else 1.0
            for k in range(n_components):
                offset = splat(log_joint, math.log(get_pointer(weights)[k]) + get_pointer(log_normalizers)[k])
                for t in range(0, n_padded, n_lanes):
                    store(log_joint, k, t, offset)
            add_log_densities(components, X, start, n_valid, scratch_tile, n_padded, narrow_joint)
            if mode != MODE_LOG_JOINT:
                compute_labels = mode == MODE_HARD or labels.shape[0] > 0
                pool_logarithms = (
                    n_valid == n_padded
                    and n_components <= _MAX_POOLED_COMPONENTS
                    and sample_weight.shape[0] + log_likelihoods.shape[0] == 0
                )
                objective += _normalize(
                    log_joint,
                    n_components,
                    sample_tile,
                    n_padded,
                    mode == MODE_HARD,
                    compute_labels,
                    pool_logarithms,
                )
            for t in range(n_valid if log_likelihoods.shape[0] else 0):
                get_pointer(log_likelihoods, start)[t] = sample_tile[_LOG_DENSITY * TILE_STRIDE + t]
            for t in range(n_valid if labels.shape[0] else 0):
                get_pointer(labels, start)[t] = sample_tile[_LABEL * TILE_STRIDE + t]
            for k in range(sample_matrix.shape[0]):
                joint_row = get_subtile(log_joint, k)
                out = get_pointer(sample_matrix, k, start)
                for t in range(n_valid):
                    out[t] = joint_row[t] if mode == MODE_LOG_JOINT else joint_row[t] * joint_row[t]
        if counts.shape[0]:
            for k in range(n_components):
                get_pointer(counts)[k] += dot(get_subtile(log_joint, k), get_subtile(log_joint, k), n_padded)
            add_moments(components, X, start, n_valid, scratch_tile, n_padded, narrow_joint, moments)
    # Rounding an offset to float32 biases every sample equally, by more than EM's last improvements.
    # Storing it in the tile reproduces that rounding, so that the bias can be removed.
    for k in range(counts.shape[0]):
        exact_offset = math.log(get_pointer(weights)[k]) + get_pointer(log_normalizers)[k]
        sample_tile[0] = exact_offset
        if get_pointer(counts)[k] > 0:
            objective += get_pointer(counts)[k] * (exact_offset - sample_tile[0])
    return objective
