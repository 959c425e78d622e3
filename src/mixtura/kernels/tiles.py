"""Allocation of tiles, transposition of samples into them, and inner products of their rows."""

import numpy as np

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper
from mixtura.kernels.simd import (
    BLOCK_SIZE,
    TILE_STRIDE,
    VECTOR_REGISTERS,
    Pointer,
    add_register_sums,
    deinterleave_pairs,
    deinterleave_triples,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    load_repeated,
    load_stacked,
    offset_pointer,
    prefetch,
    reduce_sum,
    splat,
    transpose_block,
)

# (first element, n_rows, n_columns, row stride, column stride), with strides in elements. Every memory layout
# has this one Numba type, so a kernel is compiled once for each dtype.
type StridedMatrix = tuple[Array, int, int, int, int]


def make_strided(X: Array) -> StridedMatrix:
    """Describe `X` as a `StridedMatrix`, without copying it."""
    first_element = X[:1, :1]
    first_element.setflags(write=False)
    n_rows, n_columns = X.shape
    row_stride, column_stride = X.strides
    itemsize = X.itemsize
    return first_element, n_rows, n_columns, row_stride // itemsize, column_stride // itemsize


def allocate_tile(n_rows: int, dtype: np.dtype) -> Array:
    """Allocate a zeroed buffer for a tile of `n_rows` rows, with padding for `align_pointer`."""
    return np.zeros(n_rows * TILE_STRIDE + 16, dtype)


def pad_to_block(count: int) -> int:
    """Round `count` up to a multiple of `BLOCK_SIZE`, so that unrolled loops need no remainder loop."""
    return -(-count // BLOCK_SIZE) * BLOCK_SIZE


@helper
def load_samples(X: StridedMatrix, start: int, n_valid: int, tile: Pointer, n_padded: int) -> None:
    """Set `tile[j, t] = X[start + t, j]` for `t < n_valid`, and repeat the last sample up to `n_padded`."""
    first_element, _, n_columns, row_stride, column_stride = X
    source = offset_pointer(get_pointer(first_element), start * row_stride)
    n_transposed = 0
    if column_stride == 1 and n_columns > 3:
        n_transposed = n_valid - n_valid % BLOCK_SIZE
        for t in range(0, n_transposed, BLOCK_SIZE):
            for j in range(0, n_columns, BLOCK_SIZE):
                # The hardware prefetcher does not predict reads from BLOCK_SIZE interleaved rows.
                for offset in range(0, BLOCK_SIZE * BLOCK_SIZE, BLOCK_SIZE):
                    prefetch(
                        offset_pointer(source, (t + 2 * BLOCK_SIZE) * row_stride + j * BLOCK_SIZE + offset)
                    )
                transpose_block(
                    offset_pointer(source, t * row_stride + j),
                    row_stride,
                    n_columns - j,
                    offset_pointer(tile, j * TILE_STRIDE + t),
                )
    elif column_stride == 1 and 1 < n_columns == row_stride:
        n_transposed = n_valid - n_valid % (2 * BLOCK_SIZE)
        for t in range(0, n_transposed, 2 * BLOCK_SIZE):
            if n_columns == 2:
                deinterleave_pairs(offset_pointer(source, t * row_stride), offset_pointer(tile, t))
            else:
                deinterleave_triples(offset_pointer(source, t * row_stride), offset_pointer(tile, t))
    for j in range(n_columns):
        tile_row = get_subtile(tile, j)
        column = offset_pointer(source, j * column_stride)
        for t in range(n_transposed, n_valid):
            tile_row[t] = column[t * row_stride]
        t = n_valid
        while t < n_padded:
            tile_row[t] = tile_row[n_valid - 1]
            t += 1


@helper
def dot(a: Pointer, b: Pointer, n_padded: int) -> float:
    """Compute the inner product of the first `n_padded` elements of two tile rows."""
    products = splat(a, 0.0)
    for t in range(0, n_padded, get_lane_count(a)):
        products += load(a, 0, t) * load(b, 0, t)
    return reduce_sum(products)


@helper
def add_inner_products(
    left: Pointer, right: Pointer, n_right: int, n_padded: int, out: Pointer, out_stride: int
) -> None:
    """Add `left[i] · right[j]` to `out[i * out_stride + j]`, for `i < 4` and `j < n_right`.

    `n_right` is rounded up to a multiple of `VECTOR_REGISTERS`.
    """
    for j in range(0, n_right, VECTOR_REGISTERS):
        a = splat(left, 0.0)
        b = splat(left, 0.0)
        c = splat(left, 0.0)
        d = splat(left, 0.0)
        for t in range(0, n_padded, get_lane_count(left) // VECTOR_REGISTERS):
            stacked = load_stacked(right, j, t)
            a += stacked * load_repeated(left, 0, t)
            b += stacked * load_repeated(left, 1, t)
            c += stacked * load_repeated(left, 2, t)
            d += stacked * load_repeated(left, 3, t)
        add_register_sums(out, j, a)
        add_register_sums(out, j + out_stride, b)
        add_register_sums(out, j + 2 * out_stride, c)
        add_register_sums(out, j + 3 * out_stride, d)
