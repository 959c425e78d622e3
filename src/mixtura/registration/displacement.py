"""The low-rank displacement field of a non-rigid transform."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from mixtura.arrays import Array

_BLOCK_SIZE = 2**13  # Points per evaluation of the basis, to bound memory use.


class GaussianKernelBasis(NamedTuple):
    """A basis φ with φ(a)·φ(b) ≈ exp(-|a - b|² / 2 kernel_width²), from a pivoted Cholesky factorization."""

    pivot_points: Array  # (rank, D)
    cholesky_factor: Array  # (rank, rank), lower triangular
    kernel_width: float

    @classmethod
    def from_points(cls, points: Array, *, kernel_width: float, tolerance: float, max_rank: int) -> Self:
        """Add pivots until the kernel on `points` (M, D) is within `tolerance`, or the rank is `max_rank`."""
        factor = np.empty((min(max_rank, len(points)), len(points)))
        residuals = np.ones(len(points))
        pivots = []
        for rank, row in enumerate(factor):
            pivot = residuals.argmax()
            if residuals[pivot] <= tolerance:
                break
            kernel_row = _compute_kernel(points[pivot, None], points, kernel_width)[0]
            row[:] = (kernel_row - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(residuals[pivot])
            residuals -= row * row
            pivots.append(pivot)
        return cls(points[pivots], np.tril(factor[: len(pivots), pivots].T), kernel_width)

    def evaluate(self, points: Array) -> Array:
        """Return φ at `points` (M, D), as (rank, M)."""
        kernel = _compute_kernel(self.pivot_points, points, self.kernel_width)
        return solve_triangular(self.cholesky_factor, kernel, lower=True, check_finite=False)


class DisplacementField(NamedTuple):
    """The function y -> coefficients φ(y)."""

    basis: GaussianKernelBasis
    coefficients: Array  # (D, rank)

    def evaluate(self, points: Array) -> Array:
        """Return the displacement of each of `points` (M, D)."""
        blocks = np.array_split(points, 1 + len(points) // _BLOCK_SIZE)
        return np.vstack([(self.coefficients @ self.basis.evaluate(block)).T for block in blocks])


def _compute_kernel(left: Array, right: Array, kernel_width: float) -> Array:
    return np.exp(cdist(left, right, "sqeuclidean") / (-2 * kernel_width**2))
