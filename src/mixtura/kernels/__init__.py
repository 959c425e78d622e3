"""Numba kernels on plain arrays. No other layer imports Numba.

A tile is a scratch buffer that holds up to `TILE_SIZE` samples transposed: a tile row is one feature or
component, and SIMD lanes are samples. `n_valid` counts its samples, and `n_padded` rounds that up to whole
vectors. A "padded" dimension is rounded up by `pad_to_block` or `allocate_aligned_table`.

As in Bishop, K is the number of components, D the number of features, and r a responsibility. `k` indexes
components, `j` features, and `t` the samples of a tile. In loops unrolled by four, `a` to `d` are the
accumulators and `p` to `s` point to the coefficient rows.

Kernels check no bounds and allocate nothing: callers pass every buffer, and an empty array disables an
optional input or output.
"""
