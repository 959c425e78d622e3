"""The assignment step of k-means (Bishop 9.2), and squared distances for seeding.

Dense samples are screened in float32 by the scores ‖c‖²/2 - x·c, at one FMA per feature and center, or in
int16 if there are many of both. If a sample's two best scores differ by less than their rounding error, its
distances are recomputed in float64 from differences, so every label is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.kernels import int16
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.simd import (
    FLOAT64_LANES,
    HAS_AVX2,
    TILE_SIZE,
    TILE_STRIDE,
    Pointer,
    Vector,
    align_pointer,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    load_float64,
    maximum,
    minimum,
    offset_pointer,
    reduce_sum,
    select_less,
    splat,
    sqrt,
    store,
)
from mixtura.kernels.sparse import CSRArrays, allocate_aligned_table, multiply_row
from mixtura.kernels.tiles import StridedMatrix, load_samples, pad_to_block

# A hash of the labels detects convergence without storing them.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# From these sizes on, int16 screening saves more time than quantization costs.
_MIN_INT16_FEATURES = 40
_MIN_INT16_CENTERS = 32
_MAX_FULL_TILE_FEATURES = 16  # wider samples are processed one vector at a time, to stay in the L1 cache
_NORM_EPSILON = 1e-15  # keeps the quantization step of a zero vector positive


class ScreeningData(NamedTuple):
    """The centers, and a copy shifted to `origin` and scaled into the unit ball to limit float32 error."""

    centers: Array  # (K, padded D), float64
    origin: Array  # (D,), in the dtype of X
    scale: float
    scaled_centers: Array  # (padded K, D), float32; or int16 pairs, each row scaled to MAX_NORM
    quantization_steps: Array  # (padded K,), float32: the inverse of that scaling. Empty without int16
    half_norms: Array  # (padded K,), float32; infinite in the padding


def make_screening_data(centers: Array, dtype: np.dtype) -> ScreeningData:
    """Prepare `centers` (K, D) for screening samples of `dtype`."""
    K, D = centers.shape
    padded_centers = allocate_aligned_table(K, pad_to_block(D))
    padded_centers[:, :D] = centers
    # A per-feature quantile of at most 16 centers, so that an outlying center does not move the origin.
    origin = np.sort(centers[:: K // 16 + 1], axis=0)[min(K, 16) // 4].astype(dtype)
    shifted = centers - origin
    squared_norms = np.vecdot(shifted, shifted)
    scale = 2.0 ** -max(math.frexp(math.sqrt(squared_norms.max()))[1], -126 if dtype == np.float32 else -1022)
    scaled_centers = np.zeros((pad_to_block(K), D), np.float32)
    half_norms = np.full(pad_to_block(K), np.inf, np.float32)
    scaled_centers[:K] = shifted * scale
    half_norms[:K] = squared_norms * (scale / 2) * scale
    quantization_steps = np.empty(0, np.float32)
    if (
        HAS_AVX2
        and D >= _MIN_INT16_FEATURES
        and K >= _MIN_INT16_CENTERS
        and np.isfinite(half_norms[:K]).all()
    ):
        quantization_steps = (
            np.linalg.norm(scaled_centers, axis=1) + np.float32(_NORM_EPSILON)
        ) / np.float32(int16.MAX_NORM)
        scaled_centers = int16.pack_matrix(scaled_centers / quantization_steps[:, None])
    return ScreeningData(padded_centers, origin, scale, scaled_centers, quantization_steps, half_norms)


def count_screening_rows(screen: ScreeningData) -> int:
    """Count the rows of `workspace32`: D features, the label, the score limit, then the int16 scores.

    A center's scores are one vector, which is at most a quarter of a tile row.
    """
    return len(screen.origin) + 2 + len(screen.quantization_steps) // 4


@helper
def _screen_vector(tile: Pointer, D: int, t: int, screen: ScreeningData, scores: Pointer) -> None:
    """Write each sample's nearest center to row D of `tile`, or -1 if rounding makes it ambiguous.

    In int16, also store a vector of `scores` per center, and in row D + 1 the highest score that could be the
    nearest center's.
    """
    use_int16 = screen.quantization_steps.shape[0] > 0
    n_columns = screen.scaled_centers.shape[1]
    n_lanes = get_lane_count(tile)
    best = splat(tile, math.inf)
    second_best = splat(tile, math.inf)
    label = splat(tile, 0.0)
    squared_norm = splat(tile, 0.0)
    for j in range(D):
        squared_norm += load(tile, j, t) * load(tile, j, t)
    norm = sqrt(squared_norm) + _NORM_EPSILON
    quantization_step = norm * (1 / int16.MAX_NORM)
    for j in range(n_columns if use_int16 else 0):
        store(
            tile,
            j,
            t,
            int16.pack_vectors(
                load(tile, 2 * j, t) * (1 / quantization_step),
                load(tile, 2 * j + 1, t) * (1 / quantization_step),
            ),
        )
    for k in range(0, screen.centers.shape[0], 4):
        p = get_pointer(screen.scaled_centers, k)
        half_norms = get_pointer(screen.half_norms, k)
        quantization_steps = get_pointer(screen.quantization_steps, k)
        q = offset_pointer(p, n_columns)
        r = offset_pointer(p, 2 * n_columns)
        s = offset_pointer(p, 3 * n_columns)
        if use_int16:
            a = splat(tile, 0.0)
            b = splat(tile, 0.0)
            c = splat(tile, 0.0)
            d = splat(tile, 0.0)
            for j in range(n_columns):
                x = load(tile, j, t)
                a = int16.multiply_add(a, x, p[j])
                b = int16.multiply_add(b, x, q[j])
                c = int16.multiply_add(c, x, r[j])
                d = int16.multiply_add(d, x, s[j])
            a = half_norms[0] - int16.convert_to_float(a) * quantization_step * quantization_steps[0]
            b = half_norms[1] - int16.convert_to_float(b) * quantization_step * quantization_steps[1]
            c = half_norms[2] - int16.convert_to_float(c) * quantization_step * quantization_steps[2]
            d = half_norms[3] - int16.convert_to_float(d) * quantization_step * quantization_steps[3]
            store(scores, 0, k * n_lanes, a)
            store(scores, 0, (k + 1) * n_lanes, b)
            store(scores, 0, (k + 2) * n_lanes, c)
            store(scores, 0, (k + 3) * n_lanes, d)
        else:
            a = splat(tile, half_norms[0])
            b = splat(tile, half_norms[1])
            c = splat(tile, half_norms[2])
            d = splat(tile, half_norms[3])
            for j in range(D):
                x = load(tile, j, t)
                a = a - x * p[j]
                b = b - x * q[j]
                c = c - x * r[j]
                d = d - x * s[j]
        second_best = minimum(maximum(a, best), second_best)
        label = select_less(a, best, k, label)
        best = minimum(a, best)
        second_best = minimum(maximum(b, best), second_best)
        label = select_less(b, best, k + 1, label)
        best = minimum(b, best)
        second_best = minimum(maximum(c, best), second_best)
        label = select_less(c, best, k + 2, label)
        best = minimum(c, best)
        second_best = minimum(maximum(d, best), second_best)
        label = select_less(d, best, k + 3, label)
        best = minimum(d, best)
    # A competing center lies within `radius` of the origin, and a score's error is below
    # (D + 4) 2^-24 (|x||c| + |c|²/2). int16 adds √D |x||c| / MAX_NORM. The margin covers the errors of two
    # scores, with a safety factor of at least 1.25.
    radius = minimum(norm + sqrt(maximum(squared_norm + 2.0 * best, 0.0)), 1.0)
    margin = (norm + 0.5 * radius) * radius * (3 * (D + 4) * 2.0**-24) + 1e-30
    if use_int16:
        margin += norm * (radius + _NORM_EPSILON) * (2.5 * math.sqrt(D) / int16.MAX_NORM)
        store(tile, D + 1, t, best + margin)
    store(tile, D, t, select_less(margin, second_best - best, label, -1.0))


@helper
def _find_nearest_exact(row: Pointer, D: int, screen: ScreeningData, scores: Pointer, limit: float) -> int:
    """Return the center nearest to `row` in float64, or -1 if no distance is finite."""
    best = math.inf
    label = -1
    centers = screen.centers
    for k in range(centers.shape[0]):
        if screen.quantization_steps.shape[0] and scores[k * get_lane_count(scores)] > limit:
            continue
        squared_sum = load_float64(row, 0, 0)
        for j in range(0, D, FLOAT64_LANES):
            difference = load_float64(row, j, D) - load_float64(get_pointer(centers, k), j)
            squared_sum += difference * difference
        if reduce_sum(squared_sum) < best:
            best = reduce_sum(squared_sum)
            label = k
    return label


@helper
def _accumulate_residual(difference: Vector, weight: float, out: Pointer) -> Vector:
    """Add one register of w (x - center) to `out`, and return that of w (x - center)²."""
    weighted = difference * weight
    store(out, 0, 0, load_float64(out, 0) + weighted)
    return weighted * difference


@kernel
def assign_dense(
    X: StridedMatrix,
    sample_weight: Array,
    screen: ScreeningData,
    workspace: Array,
    workspace32: Array,
    sums: Array,
    labels: Array,
) -> np.uint64:
    """Fill `labels` and `sums` unless they are empty, and return a hash of the labels.

    `X` must have unit column stride. A row of `sums` holds Σ w (x - center) in padded D elements, then
    partial sums of Σ w ‖x - center‖² in `FLOAT64_LANES` elements, then Σ w. `workspace` has padded D tile
    rows, and `workspace32` has `count_screening_rows(screen)`.
    """
    first_element, n_samples, D, row_stride, _ = X
    padded_size = screen.centers.shape[1]
    last_offset = (D - 1) // FLOAT64_LANES * FLOAT64_LANES
    tile = align_pointer(get_pointer(workspace))
    tile32 = align_pointer(get_pointer(workspace32))
    label_hash = np.uint64(0)
    n_lanes = get_lane_count(tile32)
    scores = get_subtile(tile32, D + 2)
    batch_size = TILE_SIZE if D <= _MAX_FULL_TILE_FEATURES else n_lanes
    for start in range(0, n_samples, batch_size):
        n_valid = n_samples - start if n_samples - start < batch_size else batch_size
        n_padded = (n_valid + n_lanes - 1) // n_lanes * n_lanes
        load_samples(X, start, n_valid, tile, n_padded)
        for j in range(D):
            for t in range(0, n_padded, get_lane_count(tile)):
                store(tile32, j, t, (load(tile, j, t) - get_pointer(screen.origin)[j]) * screen.scale)
        for t in range(0, n_padded, n_lanes):
            _screen_vector(tile32, D, t, screen, scores)
        for t in range(n_valid):
            row = offset_pointer(get_pointer(first_element), (start + t) * row_stride)
            k = int(tile32[D * TILE_STRIDE + t])
            if k < 0:
                k = _find_nearest_exact(
                    row, D, screen, offset_pointer(scores, t), tile32[(D + 1) * TILE_STRIDE + t]
                )
            label_hash = label_hash * _HASH_MULTIPLIER + np.uint64(k)
            if labels.shape[0]:
                get_pointer(labels, start)[t] = k
            if not sums.shape[0]:
                continue
            k = k if k > 0 else 0
            weight = get_pointer(sample_weight, start)[t] if sample_weight.shape[0] else 1.0
            out = get_pointer(sums, k)
            center = get_pointer(screen.centers, k)
            squared_sum = _accumulate_residual(
                load_float64(row, last_offset, D) - load_float64(center, last_offset),
                weight,
                offset_pointer(out, last_offset),
            )
            for j in range(0, last_offset, FLOAT64_LANES):
                squared_sum += _accumulate_residual(
                    load_float64(row, j) - load_float64(center, j), weight, offset_pointer(out, j)
                )
            store(out, 0, padded_size, load_float64(out, padded_size) + squared_sum)
            out[padded_size + FLOAT64_LANES] += weight
    return label_hash


@kernel
def assign_sparse(
    X: CSRArrays,
    sample_weight: Array,
    centers_transposed: Array,
    squared_norms: Array,
    scores: Array,
    sums: Array,
    labels: Array,
) -> np.uint64:
    """Assign CSR samples as `assign_dense` does. `squared_norms` (K,) are those of the centers.

    A row of `sums` holds Σ w x in D elements, then Σ w ‖x - center‖², then Σ w.
    """
    indptr = get_pointer(X[0])
    indices = get_pointer(X[1])
    values = get_pointer(X[2])
    label_hash = np.uint64(0)
    D = centers_transposed.shape[0]
    for row in range(X[0].shape[0] - 1):
        multiply_row(X, row, centers_transposed, get_pointer(scores))
        best = math.inf
        label = 0
        for k in range(squared_norms.shape[0]):
            score = get_pointer(squared_norms)[k] - 2 * get_pointer(scores)[k]
            if score < best:
                best = score
                label = k
        label_hash = label_hash * _HASH_MULTIPLIER + np.uint64(label)
        if labels.shape[0]:
            get_pointer(labels)[row] = label
        if sums.shape[0]:
            weight = get_pointer(sample_weight)[row] if sample_weight.shape[0] else 1.0
            out = get_pointer(sums, label)
            for i in range(indptr[row], indptr[row + 1]):
                value = np.float64(values[i])
                out[indices[i]] += weight * value
                best += value * value
            out[D] += weight * best if best > 0 else 0.0
            out[D + 1] += weight
    return label_hash


@kernel
def compute_squared_distances(
    X: StridedMatrix, centers: Array, limits: Array, workspace: Array, out: Array
) -> None:
    """Set `out[k, n] = ‖X[n] - centers[k]‖²`, capped at `limits[n]` unless `limits` is empty.

    `workspace` has padded D + 1 tile rows.
    """
    _, n_samples, D, _, _ = X
    result = align_pointer(get_pointer(workspace))
    tile = get_subtile(result, 1)
    n_lanes = get_lane_count(result)
    for start in range(0, n_samples, TILE_SIZE):
        n_valid = n_samples - start if n_samples - start < TILE_SIZE else TILE_SIZE
        load_samples(X, start, n_valid, tile, (n_valid + n_lanes - 1) // n_lanes * n_lanes)
        for k in range(centers.shape[0]):
            center = get_pointer(centers, k)
            out_row = get_pointer(out, k, start)
            limit = get_pointer(limits, start)
            for t in range(0, n_valid, n_lanes):
                squared_sum = splat(tile, 0.0)
                for j in range(D):
                    difference = load(tile, j, t) - center[j]
                    squared_sum += difference * difference
                store(result, 0, t, squared_sum)
            for t in range(n_valid):
                out_row[t] = limit[t] if limits.shape[0] and limit[t] < result[t] else result[t]
