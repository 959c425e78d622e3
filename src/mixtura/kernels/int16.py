"""Pairs of int16 values in float32 lanes. One `pmaddwd` multiplies both, at twice the float32 throughput."""

import numpy as np
from llvmlite import ir

from mixtura.arrays import Array
from mixtura.kernels.simd import Emitter, IRValue, define_intrinsic, infer_vector_type

MAX_NORM = 32000.0  # the largest norm whose inner products fit int32 after rounding


def pack_matrix(matrix: Array) -> Array:
    """Round `matrix` to int16, and view each pair of columns as one float32 column."""
    integers = np.zeros((len(matrix), matrix.shape[1] + matrix.shape[1] % 2), "<i2")
    integers[:, : matrix.shape[1]] = np.rint(matrix)
    return integers.view("<f4")


def _bitcast_to_int(emitter: Emitter, vector: IRValue, bits: int) -> IRValue:
    return emitter.builder.bitcast(vector, ir.VectorType(ir.IntType(bits), vector.type.count * 32 // bits))


@define_intrinsic(infer_vector_type)
def pack_vectors(emitter: Emitter, first: IRValue, second: IRValue) -> IRValue:
    """Round two vectors to int16 and interleave them. Adding 1.5 × 2²³ leaves the integer in the low bits."""
    n_lanes = first.type.count
    low, high = (
        _bitcast_to_int(emitter, emitter.builder.fadd(x, x.type([1.5 * 2**23] * n_lanes)), 16)
        for x in (first, second)
    )
    return emitter.builder.bitcast(
        emitter.shuffle(low, high, [i + 2 * n_lanes * j for i in range(0, 2 * n_lanes, 2) for j in (0, 1)]),
        emitter.result_type,
    )


@define_intrinsic(infer_vector_type)
def multiply_add(emitter: Emitter, *values: IRValue) -> IRValue:
    """`multiply_add(sums, a, b)` adds the inner product of the int16 pairs to the int32 `sums`."""
    sums, a, b = emitter.broadcast_arguments(values)
    n_lanes = sums.type.count
    builder = emitter.builder
    int32_type = ir.VectorType(ir.IntType(32), 2 * n_lanes)
    products = builder.mul(
        builder.sext(_bitcast_to_int(emitter, a, 16), int32_type),
        builder.sext(_bitcast_to_int(emitter, b, 16), int32_type),
    )
    even, odd = (emitter.shuffle(products, products, range(i, 2 * n_lanes, 2)) for i in (0, 1))
    return builder.bitcast(
        builder.add(_bitcast_to_int(emitter, sums, 32), builder.add(even, odd)), emitter.result_type
    )


@define_intrinsic(infer_vector_type)
def convert_to_float(emitter: Emitter, sums: IRValue) -> IRValue:
    """Convert the int32 `sums` of `multiply_add` to float32."""
    return emitter.builder.sitofp(_bitcast_to_int(emitter, sums, 32), emitter.result_type)
