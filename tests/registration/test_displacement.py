import numpy as np
from scipy.spatial.distance import cdist

from mixtura.registration.displacement import GaussianKernelBasis

POINTS = np.random.default_rng(0).normal(size=(300, 2))


def test_low_rank_basis_approximates_kernel_within_tolerance():
    basis = GaussianKernelBasis.from_points(POINTS, kernel_width=2.0, tolerance=1e-7, max_rank=300)
    values = basis.evaluate(POINTS)
    assert len(values) < 100
    np.testing.assert_allclose(
        values.T @ values, np.exp(-cdist(POINTS, POINTS, "sqeuclidean") / 8), atol=1e-7, rtol=0
    )


def test_rank_is_limited_to_max_rank():
    basis = GaussianKernelBasis.from_points(POINTS, kernel_width=0.1, tolerance=1e-7, max_rank=12)
    assert basis.evaluate(POINTS).shape == (12, 300)
