"""Pruning of the diagonal Gaussian components whose responsibility for a sample is negligible.

A float32 pass bounds every log joint density from above, at one or two FMAs per feature and component. The
component with the highest bound is then bounded from below in float64. A component is pruned if its upper
bound is more than `log_margin` below that lower bound.
"""

import math
from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.simd import (
    TILE_STRIDE,
    Pointer,
    align_pointer,
    get_lane_count,
    get_pointer,
    load,
    maximum,
    minimum,
    offset_pointer,
    reduce_min,
    select_less,
    splat,
    store,
)
from mixtura.kernels.tiles import StridedMatrix, load_samples

_THRESHOLD_TOLERANCE = 1e-6  # relative; covers rounding the threshold to float32
_MAX_SQUARED_DISTANCE = 1e12  # beyond it the float32 bounds are unreliable, so nothing is pruned


class DensityBounds(NamedTuple):
    """With z = (x - origin) * scales, the upper bound is offset + Σ (linear z + quadratic z²).

    One quadratic coefficient may be shared by all features, which halves the cost.
    """

    origin: Array  # (D,), in the dtype of X
    scales: Array  # (D,), in the dtype of X
    terms: Array  # (padded K, n_terms + 1), float32: D linear, 1 or D quadratic, then the offset
    means: Array  # (K, D)
    precisions: Array  # (K, D): the lower bound is max_log_joint - Σ precision (x - mean)² / 2
    max_log_joints: Array  # (K,)
    log_margin: float


@helper
def _compute_upper_bounds(
    tile: Pointer, D: int, n_terms: int, K: int, terms: Pointer, scores: Pointer
) -> None:
    """Fill `scores` with one vector per component, and write the argmax to row D of `tile`."""
    best = splat(tile, -math.inf)
    label = splat(tile, 0.0)
    n_lanes = get_lane_count(tile)
    term_stride = n_terms + 1
    for k in range(0, K, 4):
        p = offset_pointer(terms, k * term_stride)
        q = offset_pointer(p, term_stride)
        r = offset_pointer(p, 2 * term_stride)
        s = offset_pointer(p, 3 * term_stride)
        a = splat(tile, p[n_terms])
        b = splat(tile, q[n_terms])
        c = splat(tile, r[n_terms])
        d = splat(tile, s[n_terms])
        for j in range(n_terms):
            z = load(tile, D + 1, j * n_lanes)
            a = a + z * p[j]
            b = b + z * q[j]
            c = c + z * r[j]
            d = d + z * s[j]
        store(scores, 0, k * n_lanes, a)
        store(scores, 0, (k + 1) * n_lanes, b)
        store(scores, 0, (k + 2) * n_lanes, c)
        store(scores, 0, (k + 3) * n_lanes, d)
        label = select_less(best, a, k, label)
        best = maximum(a, best)
        label = select_less(best, b, k + 1, label)
        best = maximum(b, best)
        label = select_less(best, c, k + 2, label)
        best = maximum(c, best)
        label = select_less(best, d, k + 3, label)
        best = maximum(d, best)
    store(tile, D, 0, label)


@kernel
def find_candidate_components(
    X: StridedMatrix,
    bounds: DensityBounds,
    workspace: Array,
    workspace32: Array,
    scores: Array,
    labels: Array,
    candidate_mask: Array,
) -> None:
    """Fill `labels`, and set bit k of a sample's row of `candidate_mask` unless component k is pruned.

    `workspace` has padded D tile rows and `workspace32` has 2 D + 2. `scores` has padded K vectors.
    """
    K, D = bounds.means.shape
    n_samples = X[1]
    tile = align_pointer(get_pointer(workspace))
    tile32 = align_pointer(get_pointer(workspace32))
    upper_bounds = align_pointer(get_pointer(scores))
    n_lanes = get_lane_count(tile32)
    n_terms = bounds.terms.shape[1] - 1
    for start in range(0, n_samples, n_lanes):
        n_valid = n_samples - start if n_samples - start < n_lanes else n_lanes
        load_samples(X, start, n_valid, tile, n_lanes)
        for t in range(0, n_lanes, get_lane_count(tile)):
            squared_norm = splat(tile, 0.0)
            for j in range(D):
                z = (load(tile, j, t) - get_pointer(bounds.origin)[j]) * get_pointer(bounds.scales)[j]
                store(tile32, D + 1, j * n_lanes + t, z)
                store(tile32, D + 1, (D + j) * n_lanes + t, z * z)
                squared_norm += z * z
            if n_terms < 2 * D:
                store(tile32, D + 1, D * n_lanes + t, squared_norm)
        _compute_upper_bounds(tile32, D, n_terms, K, get_pointer(bounds.terms), upper_bounds)
        for t in range(n_lanes):
            k = int(tile32[D * TILE_STRIDE + t])
            squared_distance = 0.0
            for j in range(D):
                difference = tile[j * TILE_STRIDE + t] - get_pointer(bounds.means, k)[j]
                squared_distance += difference * difference * get_pointer(bounds.precisions, k)[j]
            threshold = get_pointer(bounds.max_log_joints)[k] - squared_distance / 2 - bounds.log_margin
            tile32[t] = threshold - _THRESHOLD_TOLERANCE * abs(threshold) if t < n_valid else math.inf
            if t < n_valid:
                get_pointer(labels, start)[t] = k
                get_pointer(candidate_mask, start + t)[k >> 3] |= 1 << (k & 7)
                for byte in range(0 if squared_distance < _MAX_SQUARED_DISTANCE else candidate_mask.shape[1]):
                    get_pointer(candidate_mask, start + t)[byte] = 255
        for k in range(K):
            if reduce_min(minimum(load(tile32, 0, 0) - load(upper_bounds, 0, k * n_lanes), 0.0)) < 0:
                for t in range(n_valid):
                    if upper_bounds[k * n_lanes + t] > tile32[t]:
                        get_pointer(candidate_mask, start + t)[k >> 3] |= 1 << (k & 7)
