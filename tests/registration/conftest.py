import numpy as np
import pytest


@pytest.fixture
def sample_surface():
    """Return a function that samples points from a fixed, closed, asymmetric surface in 3-D."""

    def sample(n_points, seed):
        directions = np.random.default_rng(seed).normal(size=(n_points, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        peaks = np.random.default_rng(5).normal(size=(7, 3))
        peaks /= np.linalg.norm(peaks, axis=1, keepdims=True)
        radii = 1 + 0.7 * np.exp(12 * (directions @ peaks.T - 1)).sum(axis=1, keepdims=True)
        return directions * radii * [1.3, 1, 0.8]

    return sample


@pytest.fixture(params=["rigid", "similarity", "affine", "nonrigid"])
def transform_name(request):
    return request.param
