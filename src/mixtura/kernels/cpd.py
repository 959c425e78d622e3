"""The E step of Coherent Point Drift, vectorized across source points, and point pair feature voting.

Source points are stored in blocks of `BLOCK_SIZE`. Each nested range of target points prunes its parent's
list of blocks by the distance between bounding boxes, so both point sets should be in a spatial order.
"""

import math
from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.exp_log import sqrt_exp
from mixtura.kernels.simd import (
    FLOAT64_LANES,
    VECTOR_REGISTERS,
    Pointer,
    get_pointer,
    load,
    minimum,
    offset_pointer,
    reduce_min,
    reduce_sum,
    splat,
    store,
)

BLOCK_SIZE = VECTOR_REGISTERS * FLOAT64_LANES
BATCH_SIZE = 4  # Target points per pass over the sums. `_accumulate_batch` is unrolled to this size.
N_LEVELS = 4  # Levels of nested target ranges. Each range is 16 times as long as the next.


class DescriptorSimilarity(NamedTuple):
    """Pair weights min_weight + amplitude exp(-max(|f - g|² - threshold, 0) / 2) for descriptors f and g."""

    source: Array  # (F, padded M); F = 0 disables the weights
    target: Array  # (N, F)
    threshold: float
    min_weight: float
    amplitude: float


@helper
def _compute_bounding_box(
    points: Pointer, n_points: int, point_stride: int, D: int, axis_stride: int, box: Pointer
) -> None:
    """Write the D lower bounds and then the D upper bounds of `points` to `box`."""
    for j in range(D):
        low = points[j * axis_stride]
        high = low
        for i in range(1, n_points):
            x = points[i * point_stride + j * axis_stride]
            low = x if x < low else low
            high = x if x > high else high
        box[j] = low
        box[D + j] = high


@helper
def _prune_blocks(
    boxes: Array, target_box: Pointer, limit: float, margin: float, blocks: Pointer, retained: Pointer
) -> None:
    """Copy to `retained` the `blocks` whose squared distance from `target_box` is at most a bound + `margin`.

    The bound is the smaller of `limit` and an upper bound on the squared distance to the nearest source
    point. The first element of a block list is its length.
    """
    D = boxes.shape[1] // 2
    n_retained = 0
    for i in range(1, blocks[0] + 1 if limit > margin else 0):
        box = get_pointer(boxes, blocks[i])
        max_distance = 0.0
        for j in range(D):
            above = box[D + j] - target_box[j]
            below = target_box[D + j] - box[j]
            max_distance += above * above if above > below else below * below
        limit = max_distance if max_distance < limit else limit
    for i in range(1, blocks[0] + 1):
        box = get_pointer(boxes, blocks[i])
        min_distance = 0.0
        for j in range(D):
            above = box[j] - target_box[D + j]
            below = target_box[j] - box[D + j]
            separation = above if above > below else below
            min_distance += separation * separation if separation > 0 else 0.0
        retained[n_retained + 1] = blocks[i]
        n_retained += 1 if min_distance <= limit + margin else 0
    retained[0] = n_retained


@helper
def _compute_pair_weights(
    point: Pointer,
    descriptor: Pointer,
    means: Array,
    similarity: DescriptorSimilarity,
    blocks: Pointer,
    variance: float,
    outlier_distance: float,
    out: Pointer,
) -> tuple[float, float, float]:
    """Write the unnormalized responsibilities for one target point to `out`.

    Return their normalizer, the point's unnormalized log density, and its squared error Σ p d².
    """
    D = means.shape[0] - 1
    F = similarity.source.shape[0]
    lane_minima = splat(out, outlier_distance)
    for i in range(blocks[0]):
        offset = blocks[i + 1] * BLOCK_SIZE
        squared_distances = load(get_pointer(means, D), 0, offset)
        for j in range(D):
            difference = load(get_pointer(means, j), 0, offset) - point[j]
            squared_distances += difference * difference
        store(out, 0, i * BLOCK_SIZE, squared_distances)
        lane_minima = minimum(squared_distances, lane_minima)
    min_distance = reduce_min(lane_minima)
    precision = 1 / variance
    weight_sums = splat(out, 0.0)
    error_sums = splat(out, 0.0)
    for i in range(blocks[0]):
        squared_distances = load(out, 0, i * BLOCK_SIZE)
        weight = sqrt_exp((min_distance - squared_distances) * precision)
        if F > 0:
            exponent = splat(out, similarity.threshold)
            offset = blocks[i + 1] * BLOCK_SIZE
            for j in range(F):
                difference = load(get_pointer(similarity.source, j), 0, offset) - descriptor[j]
                exponent -= difference * difference
            weight *= similarity.min_weight + similarity.amplitude * sqrt_exp(minimum(exponent, 0.0))
        store(out, 0, i * BLOCK_SIZE, weight)
        weight_sums = weight_sums + weight
        error_sums = error_sums + weight * squared_distances
    normalizer = reduce_sum(weight_sums) + math.exp((min_distance - outlier_distance) * precision / 2)
    return (
        normalizer,
        math.log(normalizer) - min_distance * precision / 2,
        reduce_sum(error_sums) / normalizer,
    )


@kernel
def run_e_step(
    X: Array,
    means: Array,
    similarity: DescriptorSimilarity,
    variance: float,
    outlier_distance: float,
    margin: float,
    boxes: Array,
    block_lists: Array,
    pair_weights: Array,
    sums: Array,
    log_densities: Array,
) -> float:
    """Add P X to the first D rows of `sums` and P 1 to the last row, and return Σ p d².

    `log_densities` receives ln(Σ exp(-d² / 2σ²) + c) for each target point in `X` (N, D). The outlier term c
    equals the term of a pair at the squared distance `outlier_distance`. `means` is (D + 1, padded M); its
    last row is added to d², and is huge in the padding and 0 elsewhere. An infinite `margin` disables
    pruning. The scratch arrays are `boxes` (n_blocks + 1, 2 D), `block_lists` (N_LEVELS + 1, n_blocks + 2)
    and `pair_weights` (BATCH_SIZE, padded M).
    """
    N, D = X.shape
    n_blocks = means.shape[1] // BLOCK_SIZE
    squared_error = 0.0
    target_box = get_pointer(boxes, n_blocks)
    inverse_normalizers = target_box  # The box is not needed after pruning, and 2 D >= BATCH_SIZE.
    n_levels = N_LEVELS if margin < math.inf else 0
    get_pointer(block_lists)[0] = n_blocks
    for block in range(n_blocks):
        get_pointer(block_lists)[block + 1] = block
        _compute_bounding_box(
            get_pointer(means, 0, block * BLOCK_SIZE),
            n_points=BLOCK_SIZE,
            point_stride=1,
            D=D,
            axis_stride=means.shape[1],
            box=get_pointer(boxes, block),
        )
    for start in range(0, N, BATCH_SIZE):
        for level in range(n_levels):
            range_size = BATCH_SIZE << 4 * (N_LEVELS - 1 - level)
            if start % range_size == 0:
                n_points = range_size if start + range_size < N else N - start
                _compute_bounding_box(
                    get_pointer(X, start),
                    n_points=n_points,
                    point_stride=D,
                    D=D,
                    axis_stride=1,
                    box=target_box,
                )
                _prune_blocks(
                    boxes,
                    target_box,
                    limit=outlier_distance,
                    margin=margin,
                    blocks=get_pointer(block_lists, level),
                    retained=get_pointer(block_lists, level + 1),
                )
        blocks = get_pointer(block_lists, n_levels)
        for i in range(BATCH_SIZE):
            index = start + i if start + i < N else N - 1
            normalizer, log_density, point_error = _compute_pair_weights(
                get_pointer(X, index),
                get_pointer(similarity.target, index),
                means=means,
                similarity=similarity,
                blocks=blocks,
                variance=variance,
                outlier_distance=outlier_distance,
                out=get_pointer(pair_weights, i),
            )
            get_pointer(log_densities)[index] = log_density
            inverse_normalizers[i] = 1 / normalizer if start + i < N else 0.0
            squared_error += point_error if start + i < N else 0.0
        _accumulate_batch(
            X, start, scales=inverse_normalizers, blocks=blocks, weights=pair_weights, sums=sums
        )
    return squared_error


@helper
def _accumulate_batch(
    X: Array, start: int, scales: Pointer, blocks: Pointer, weights: Array, sums: Array
) -> None:
    """Add the terms of P X and P 1 for the `BATCH_SIZE` target points from index `start` to `sums`."""
    N, D = X.shape
    x0 = get_pointer(X, start)
    x1 = offset_pointer(x0, D if start + 1 < N else 0)
    x2 = offset_pointer(x0, 2 * D if start + 2 < N else 0)
    x3 = offset_pointer(x0, 3 * D if start + 3 < N else 0)
    for i in range(blocks[0]):
        offset = blocks[i + 1] * BLOCK_SIZE
        weight_offset = i * BLOCK_SIZE
        p0 = load(get_pointer(weights, 0), 0, weight_offset) * scales[0]
        p1 = load(get_pointer(weights, 1), 0, weight_offset) * scales[1]
        p2 = load(get_pointer(weights, 2), 0, weight_offset) * scales[2]
        p3 = load(get_pointer(weights, 3), 0, weight_offset) * scales[3]
        for j in range(D):
            row = get_pointer(sums, j)
            store(row, 0, offset, load(row, 0, offset) + p0 * x0[j] + p1 * x1[j] + p2 * x2[j] + p3 * x3[j])
        store(get_pointer(sums, D), 0, offset, load(get_pointer(sums, D), 0, offset) + (p0 + p1) + (p2 + p3))


@kernel
def accumulate_votes(
    keys: Array, angle_bins: Array, key_offsets: Array, vote_indices: Array, weights: Array, votes: Array
) -> None:
    """For each target pair (reference, point), add a vote for each source pair that has the same key.

    The source pairs of a key are `vote_indices[key_offsets[key] : key_offsets[key + 1]]`. Each is a column
    index in `votes`, to which the target pair's angle bin is added.
    """
    for reference in range(keys.shape[0]):
        for point in range(keys.shape[1]):
            key = get_pointer(keys, reference)[point]
            row = get_pointer(votes, reference, get_pointer(angle_bins, reference)[point])
            weight = get_pointer(weights)[key]
            for i in range(get_pointer(key_offsets)[key], get_pointer(key_offsets)[key + 1] if weight else 0):
                row[get_pointer(vote_indices)[i]] += weight
