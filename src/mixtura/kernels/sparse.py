"""Products of CSR samples with a dense table that has one row per feature. Lanes are components."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy.sparse import csr_array

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.e_step import add_log_densities, add_moments, load_tile
from mixtura.kernels.gaussian import DiagonalComponents
from mixtura.kernels.simd import (
    FLOAT64_LANES,
    TILE_STRIDE,
    Pointer,
    get_pointer,
    load_column,
    load_float64,
    offset_pointer,
    store,
)
from mixtura.kernels.tiles import StridedMatrix

# (indptr, indices, data). `indptr` need not start at 0, and an empty `data` means all ones.
type CSRArrays = tuple[Array, Array, Array]
type SparseData = tuple[CSRArrays, StridedMatrix]  # the sparse features, then the Gaussian ones


def get_csr_arrays(X: csr_array) -> CSRArrays:
    """Return the arrays of `X` in the form that kernels take."""
    return X.indptr, X.indices, X.data


def allocate_aligned_table(n_rows: int, length: int) -> Array:
    """Allocate float64 zeros that start on a cache line, with each row padded to whole registers."""
    padded_size = -(-length // FLOAT64_LANES) * FLOAT64_LANES
    memory = np.zeros(n_rows * padded_size + 8)
    offset = -memory.ctypes.data % 64 // 8
    return memory[offset : offset + n_rows * padded_size].reshape(n_rows, padded_size)


@helper
def multiply_row(X: CSRArrays, row: int, table: Array, out: Pointer) -> None:
    """Set `out = X[row] @ table`."""
    first = get_pointer(X[0])[row]
    last = get_pointer(X[0])[row + 1]
    columns = get_pointer(X[1])
    values = get_pointer(X[2])
    padded_size = table.shape[1]
    for k in range(0, padded_size, FLOAT64_LANES):
        block = offset_pointer(get_pointer(table), k)
        a = load_float64(block, 0, 0)
        b = load_float64(block, 0, 0)
        paired_end = last - (last - first) % 2 if X[2].shape[0] == 0 else first
        for i in range(first, paired_end, 2):
            a = a + load_float64(block, columns[i] * padded_size)
            b = b + load_float64(block, columns[i + 1] * padded_size)
        for i in range(paired_end, last):
            a, b = (
                b,
                a + load_float64(block, columns[i] * padded_size) * (values[i] if X[2].shape[0] else 1.0),
            )
        store(out, 0, k, a + b)


class SparseComponents(NamedTuple):
    """Independent features: sparse ones with a linear log density, and Gaussian ones.

    `X` and `moments` are pairs in that order. The sparse moments are Σ r x, shaped like `slopes`. Scratch is
    at least `BLOCK_SIZE` tile rows, because loads for the padding of K extend into it.
    """

    slopes: Array  # (features, padded K)
    row: Array  # (padded K,), scratch
    gaussian: DiagonalComponents

    def load_tile(
        self, X: SparseData, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_tile(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded)

    def add_log_densities(
        self,
        X: SparseData,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        log_joint: Pointer,
    ) -> None:
        row = get_pointer(self.row)
        for t in range(n_valid):
            multiply_row(X[0], start + t, self.slopes, row)
            for k in range(self.gaussian.means.shape[0]):
                log_joint[k * TILE_STRIDE + t] += row[k]
        add_log_densities(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded, log_joint)

    def add_moments(
        self,
        X: SparseData,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: tuple[Array, Array],
    ) -> None:
        indptr = get_pointer(X[0][0], start)
        columns = get_pointer(X[0][1])
        values = get_pointer(X[0][2])
        padded_size = self.slopes.shape[1]
        K = self.gaussian.means.shape[0]
        is_binary = X[0][2].shape[0] == 0
        for k in range(0, K, FLOAT64_LANES):
            block = get_pointer(moments[0], 0, k)
            for t in range(n_valid):
                sqrt_resp_k = load_column(offset_pointer(sqrt_resp, k * TILE_STRIDE + t))
                responsibility = sqrt_resp_k * sqrt_resp_k
                for i in range(indptr[t], indptr[t + 1]):
                    offset = columns[i] * padded_size
                    store(
                        block,
                        0,
                        offset,
                        load_float64(block, offset) + responsibility * (1.0 if is_binary else values[i]),
                    )
        add_moments(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded, sqrt_resp, moments[1])


@kernel
def find_nonzero_indices(
    X: StridedMatrix, threshold: float, lengths: Array, indices: Array
) -> tuple[int, int]:
    """Write to `indices` the column j of each value above `threshold`, and j + D for each NaN.

    `lengths` receives the count for each sample. Return the total count, and the number of values that are
    neither 0 nor 1.
    """
    first_element, n_rows, D, row_stride, column_stride = X
    out = get_pointer(indices)
    n_indices = 0
    n_nonbinary = 0
    for i in range(n_rows):
        row = offset_pointer(get_pointer(first_element), i * row_stride)
        row_start = n_indices
        for first_column in range(0, D, 64):
            block = offset_pointer(row, first_column * column_stride)
            word = np.int64(0)
            for j in range(64 if first_column + 64 < D else D - first_column):
                x = block[j * column_stride]
                # Booleans as integers keep this loop branch-free. The negation is true for NaN.
                word |= np.int64(not x <= threshold) << j
                n_nonbinary += (x != 0) & (x != 1)
            while word:
                j = trailing_zeros(word)
                out[n_indices] = (
                    first_column + j
                    if block[j * column_stride] == block[j * column_stride]
                    else first_column + j + D
                )
                n_indices = n_indices + 1
                word = word & (word - 1)
        get_pointer(lengths)[i] = n_indices - row_start
    return n_indices, n_nonbinary
