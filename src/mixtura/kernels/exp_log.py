"""Vectorized exponential and logarithm, accurate to a few ULPs."""

import math
from collections.abc import Sequence

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from mixtura.kernels.simd import Emitter, IRValue, define_intrinsic, infer_vector_type

# Truncation errors at these orders are within a few ULPs.
_EXP_DEGREE = {"float64": 10, "float32": 6}
_LOG_TERMS = {"float64": 11, "float32": 5}
# exp() of these leaves headroom above the subnormal range for products with weights and residuals.
_EXP_CUTOFF = {"float64": -500.0, "float32": -50.0}


class _FloatFormat:
    """The IEEE 754 layout of a vector's elements, and IR helpers for arithmetic with constants."""

    def __init__(self, emitter: Emitter, vector: IRValue) -> None:
        self.builder = emitter.builder
        self.float_type = vector.type
        self.is_float64 = vector.type.element == ir.DoubleType()
        self.dtype = "float64" if self.is_float64 else "float32"
        bits = 64 if self.is_float64 else 32
        self.mantissa_bits = 52 if self.is_float64 else 23
        self.bias = 1023 if self.is_float64 else 127
        self.int_type = ir.VectorType(ir.IntType(bits), vector.type.count)

    def splat_float(self, value: float) -> IRValue:
        return self.float_type([value] * self.float_type.count)

    def splat_int(self, value: int) -> IRValue:
        return self.int_type([value] * self.float_type.count)

    def fma(self, a: IRValue, b: IRValue, c: IRValue) -> IRValue:
        return self.builder.fadd(self.builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    def evaluate_polynomial(self, x: IRValue, coefficients: Sequence[float]) -> IRValue:
        value = self.splat_float(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = self.fma(value, x, self.splat_float(coefficient))
        return value


def _compute_exp2_coefficients(degree: int) -> list[float]:
    """Approximate 2^x on [-1/2, 1/2], exactly at 0, by Chebyshev economization of its Taylor series."""
    taylor = Polynomial([math.log(2) ** n / math.factorial(n) for n in range(1, degree + 5)])
    economized = taylor.convert(domain=[-0.5, 0.5], kind=Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *map(float, economized.coef.real)]


@define_intrinsic(infer_vector_type)
def sqrt_exp(emitter: Emitter, x: IRValue) -> IRValue:
    """Compute exp(x / 2) for x <= 0. Flush it to 0 where its square nears the slow subnormal range."""
    builder = emitter.builder
    layout = _FloatFormat(emitter, x)
    # Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    rounding_constant = layout.splat_float(1.5 * 2**layout.mantissa_bits + layout.bias)
    to_base_two = layout.splat_float(0.5 / math.log(2))
    shifted = layout.fma(x, to_base_two, rounding_constant)
    remainder = layout.fma(x, to_base_two, builder.fsub(rounding_constant, shifted))
    power = builder.bitcast(
        builder.shl(builder.bitcast(shifted, layout.int_type), layout.splat_int(layout.mantissa_bits)),
        layout.float_type,
    )
    value = builder.fmul(
        layout.evaluate_polynomial(remainder, _compute_exp2_coefficients(_EXP_DEGREE[layout.dtype])), power
    )
    return builder.select(
        builder.fcmp_ordered("<", x, layout.splat_float(_EXP_CUTOFF[layout.dtype])),
        layout.splat_float(0.0),
        value,
    )


@define_intrinsic(infer_vector_type)
def log(emitter: Emitter, x: IRValue) -> IRValue:
    """Compute ln x for finite x >= 1, as n ln 2 + 2 artanh((m - 1) / (m + 1)) with m in [0.75, 1.5)."""
    builder = emitter.builder
    layout = _FloatFormat(emitter, x)
    bits = builder.bitcast(x, layout.int_type)
    rounded = builder.add(bits, layout.splat_int(1 << (layout.mantissa_bits - 1)))
    n = builder.sub(
        builder.lshr(rounded, layout.splat_int(layout.mantissa_bits)), layout.splat_int(layout.bias)
    )
    m = builder.bitcast(
        builder.sub(bits, builder.shl(n, layout.splat_int(layout.mantissa_bits))), layout.float_type
    )
    s = builder.fdiv(builder.fsub(m, layout.splat_float(1.0)), builder.fadd(m, layout.splat_float(1.0)))
    series = layout.evaluate_polynomial(
        builder.fmul(s, s), [2 / (2 * i + 1) for i in range(_LOG_TERMS[layout.dtype])]
    )
    exponent = builder.sitofp(
        builder.trunc(n, ir.VectorType(ir.IntType(32), layout.float_type.count)), layout.float_type
    )
    return layout.fma(exponent, layout.splat_float(math.log(2)), builder.fmul(s, series))
