"""Small-matrix linear algebra for the Gaussian M step, where NumPy's call overhead would dominate."""

import math

from mixtura.arrays import Array
from mixtura.kernels.compiler import helper, kernel
from mixtura.kernels.simd import Pointer, get_pointer, offset_pointer


@helper
def _subtract_multiple(target: Pointer, factor: float, source: Pointer, count: int) -> None:
    for j in range(count):
        target[j] -= factor * source[j]


@helper
def factorize_cholesky(matrix: Pointer, D: int) -> bool:
    """Overwrite the upper triangle with U, where matrix = UᵀU. Return whether it is positive definite."""
    for i in range(D):
        row = offset_pointer(matrix, i * D + i)
        for j in range(i):
            above = offset_pointer(matrix, j * D + i)
            _subtract_multiple(row, above[0], above, D - i)
        if not 0 < row[0] < math.inf:
            return False
        scale = 1 / math.sqrt(row[0])
        for j in range(D - i):
            row[j] *= scale
    return True


@helper
def invert_factor(upper: Pointer, D: int, out: Pointer) -> None:
    """Set `out` to (Uᵀ)⁻¹, which is lower triangular, where U is `upper`."""
    for i in range(D):
        row = offset_pointer(out, i * D)
        for j in range(D):
            row[j] = 1.0 if j == i else 0.0
        for j in range(i):
            _subtract_multiple(row, upper[j * D + i], offset_pointer(out, j * D), j + 1)
        scale = 1 / upper[i * D + i]
        for j in range(i + 1):
            row[j] *= scale


@kernel
def compute_precision_factors(
    covariances: Array, floor: Array, workspace: Array, precision_factors: Array, below_floor: Array
) -> int:
    """Fill `precision_factors` (K, D, D) with the inverse Cholesky factors of `covariances`.

    Set `below_floor[k]` if `covariances[k] - diag(floor)` is not positive definite, and return their number.
    """
    K, D, _ = covariances.shape
    factor = get_pointer(workspace)
    n_below = 0
    for k in range(K):
        covariance = get_pointer(covariances, k)
        for attempt in range(2):
            for index in range(D * D):
                factor[index] = covariance[index]
            subtract_floor = attempt == 1
            for i in range(D if subtract_floor else 0):
                factor[i * D + i] -= get_pointer(floor)[i]
            if not factorize_cholesky(factor, D):
                get_pointer(below_floor)[k] = 1
                n_below += 1
                break
            if not subtract_floor:
                invert_factor(factor, D, get_pointer(precision_factors, k))
    return n_below


@kernel
def center_moments(moments: Array, counts: Array, mean_shifts: Array, covariances: Array) -> None:
    """Convert moments about any point to mean shifts and covariances (Bishop 9.24, 9.25)."""
    K, D = mean_shifts.shape
    for k in range(K):
        raw_moments = get_pointer(moments, k)
        mean_shift = get_pointer(mean_shifts, k)
        out = get_pointer(covariances, k)
        inverse_count = 1 / get_pointer(counts)[k]
        for i in range(D):
            mean_shift[i] = raw_moments[D * D + i] * inverse_count
            for j in range(i + 1):
                out[i * D + j] = raw_moments[i * D + j] * inverse_count - mean_shift[i] * mean_shift[j]
                out[j * D + i] = out[i * D + j]


@kernel
def rotate_axes(scatters: Array, precisions: Array, axes: Array) -> None:
    """Apply one cycle of Givens rotations, each minimizing Σ_k Σ_i precisions[k, i] * scatters[k, i, i].

    `scatters` are expressed in the columns of `axes`, and both are rotated in place. This is the pairwise
    algorithm of Flury and Gautschi (1986) for common principal components.
    """
    K, D = precisions.shape
    for p in range(D):
        for q in range(p):
            cosine_term = 0.0
            sine_term = 0.0
            for k in range(K):
                contrast = get_pointer(precisions, k)[p] - get_pointer(precisions, k)[q]
                scatter = get_pointer(scatters, k)
                cosine_term += contrast * (scatter[q * D + q] - scatter[p * D + p]) / 2
                sine_term -= contrast * scatter[p * D + q]
            angle = math.atan2(sine_term, cosine_term) / 2
            cos = math.cos(angle)
            sin = math.sin(angle)
            _apply_givens_rotation(get_pointer(axes), p, q, D, D, cos, sin)
            for k in range(K):
                _apply_givens_rotation(get_pointer(scatters, k), p, q, D, D, cos, sin)
                _apply_givens_rotation(get_pointer(scatters, k), p * D, q * D, 1, D, cos, sin)


@helper
def _apply_givens_rotation(
    matrix: Pointer, p: int, q: int, stride: int, count: int, cos: float, sin: float
) -> None:
    for i in range(count):
        a = matrix[p + i * stride]
        b = matrix[q + i * stride]
        matrix[p + i * stride] = cos * a + sin * b
        matrix[q + i * stride] = cos * b - sin * a
