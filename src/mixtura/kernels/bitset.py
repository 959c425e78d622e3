"""Products of a bit-packed binary matrix with a dense table, by the method of Four Russians.

The sums of all subsets of four table rows are precomputed, so one lookup handles four bits. Lanes are
components. The E step multiplies the samples by the slopes, and the statistics multiply the features by the
responsibilities.
"""

from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.e_step import add_log_densities, add_moments, load_tile
from mixtura.kernels.gaussian import DiagonalComponents
from mixtura.kernels.simd import (
    FLOAT64_LANES,
    TILE_SIZE,
    TILE_STRIDE,
    Pointer,
    cast_like,
    get_lane_count,
    get_pointer,
    load,
    load_column,
    make_width_cast,
    offset_pointer,
    splat,
    store,
)
from mixtura.kernels.sparse import CSRArrays
from mixtura.kernels.tiles import StridedMatrix

type BitsetData = tuple[tuple[Array, Array], StridedMatrix]  # ((by_row, by_column), Gaussian features)

WORD_BITS = 64
_HALF_WORD_BITS = WORD_BITS // 2  # bits per batch of subset sums, which must fit the L1 cache
ENTRY_SIZE = 12 // FLOAT64_LANES * FLOAT64_LANES  # components that share a lookup
N_SCRATCH_ENTRIES = 4 * _HALF_WORD_BITS + TILE_SIZE  # the subset sums, then one entry per sample

_cast_to_one_register, _cast_to_two_registers, _cast_to_three_registers = map(make_width_cast, (1, 2, 3))


@kernel
def pack_bits(X: CSRArrays, by_row: Array, by_column: Array) -> None:
    """Set a bit for each stored entry of `X`, in both layouts.

    `by_row` is (n_features / WORD_BITS, n_samples), and `by_column` is (n_samples / WORD_BITS, n_features).
    """
    indptr = get_pointer(X[0])
    columns = get_pointer(X[1])
    one = np.int64(1)
    for row in range(by_row.shape[1]):
        column_words = get_pointer(by_column, row >> 6)
        row_bit = one << (row & 63)
        for i in range(indptr[row], indptr[row + 1]):
            get_pointer(by_row, columns[i] >> 6)[row] |= one << (columns[i] & 63)
            column_words[columns[i]] |= row_bit


@helper
def _add_subset_sums(
    subset_sums: Pointer,
    words: Pointer,
    n_words: int,
    source: tuple[Pointer, int, int],
    target: tuple[Pointer, int],
) -> None:
    table, table_stride, n_table_rows = source
    out, out_stride = target
    entry_size = get_lane_count(subset_sums)
    for first_bit in range(0, n_table_rows if n_table_rows < WORD_BITS else WORD_BITS, _HALF_WORD_BITS):
        for b in range(_HALF_WORD_BITS):
            subsets = offset_pointer(subset_sums, b // 4 * 16 * entry_size)
            n_subsets = 1 << (b & 3)
            table_row = (
                load(cast_like(table, subset_sums), 0, (first_bit + b) * table_stride)
                if first_bit + b < n_table_rows
                else splat(subset_sums, 0.0)
            )
            store(subsets, 0, 0, splat(subset_sums, 0.0))
            for s in range(n_subsets):
                store(subsets, 0, (n_subsets + s) * entry_size, load(subsets, 0, s * entry_size) + table_row)
        for a in range(n_words):
            word = words[a] >> first_bit
            even = load(cast_like(out, subset_sums), 0, a * out_stride)
            odd = splat(subset_sums, 0.0)
            for b in range(0, _HALF_WORD_BITS, 8):
                even += load(subset_sums, 0, (4 * b + (word >> b & 15)) * entry_size)
                odd += load(subset_sums, 0, (4 * b + 16 + (word >> b + 4 & 15)) * entry_size)
            store(out, 0, a * out_stride, even + odd)


@helper
def _multiply_bits(
    entry_size: int,
    subset_sums: Pointer,
    words: Pointer,
    n_words: int,
    source: tuple[Pointer, int, int],
    target: tuple[Pointer, int],
) -> None:
    """For each set bit b of `words[a]`, add `table[b * table_stride]` to `out[a * out_stride]`.

    Each is `entry_size` consecutive elements. `source` is (table, table_stride, n_table_rows), and `target`
    is (out, out_stride). The branches make the vector width a compile-time constant.
    """
    if entry_size == FLOAT64_LANES:
        _add_subset_sums(_cast_to_one_register(subset_sums), words, n_words, source, target)
    elif entry_size == 2 * FLOAT64_LANES:
        _add_subset_sums(_cast_to_two_registers(subset_sums), words, n_words, source, target)
    else:
        _add_subset_sums(_cast_to_three_registers(subset_sums), words, n_words, source, target)


class BitsetComponents(NamedTuple):
    """`SparseComponents` whose sparse features are the two arrays that `pack_bits` fills."""

    slopes: Array  # (features, padded K)
    scratch: Array  # (N_SCRATCH_ENTRIES, ENTRY_SIZE)
    gaussian: DiagonalComponents

    def load_tile(
        self, X: BitsetData, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_tile(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded)

    def add_log_densities(
        self,
        X: BitsetData,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        log_joint: Pointer,
    ) -> None:
        n_features, padded_size = self.slopes.shape
        K = self.gaussian.means.shape[0]
        subset_sums = get_pointer(self.scratch)
        sample_entries = get_pointer(self.scratch, 4 * _HALF_WORD_BITS)
        for k in range(0, K, ENTRY_SIZE):
            entry_size = min(ENTRY_SIZE, padded_size - k)
            for index in range(n_valid * entry_size):
                sample_entries[index] = 0.0
            for j in range(0, n_features, WORD_BITS):
                words = get_pointer(X[0][0], j // WORD_BITS, start)
                slopes = get_pointer(self.slopes, j, k)
                _multiply_bits(
                    entry_size,
                    subset_sums,
                    words,
                    n_valid,
                    (slopes, padded_size, n_features - j),
                    (sample_entries, entry_size),
                )
            for lane in range(min(ENTRY_SIZE, K - k)):
                for t in range(n_valid):
                    log_joint[(k + lane) * TILE_STRIDE + t] += sample_entries[t * entry_size + lane]
        add_log_densities(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded, log_joint)

    def add_moments(
        self,
        X: BitsetData,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: tuple[Array, Array],
    ) -> None:
        n_features, padded_size = self.slopes.shape
        K = self.gaussian.means.shape[0]
        subset_sums = get_pointer(self.scratch)
        sample_entries = get_pointer(self.scratch, 4 * _HALF_WORD_BITS)
        for k in range(0, K, ENTRY_SIZE):
            entry_size = min(ENTRY_SIZE, padded_size - k)
            for lane in range(0, entry_size, FLOAT64_LANES):
                for t in range(n_valid):
                    sqrt_resp_k = load_column(offset_pointer(sqrt_resp, (k + lane) * TILE_STRIDE + t))
                    store(sample_entries, 0, t * entry_size + lane, sqrt_resp_k * sqrt_resp_k)
            for t in range(0, n_valid, WORD_BITS):
                words = get_pointer(X[0][1], (start + t) // WORD_BITS)
                responsibilities = offset_pointer(sample_entries, t * entry_size)
                _multiply_bits(
                    entry_size,
                    subset_sums,
                    words,
                    n_features,
                    (responsibilities, entry_size, n_valid - t),
                    (get_pointer(moments[0], 0, k), padded_size),
                )
        add_moments(self.gaussian, X[1], start, n_valid, scratch_tile, n_padded, sqrt_resp, moments[1])
