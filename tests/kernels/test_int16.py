"""Tests of `kernels.int16` against reference results, through the estimators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mixtura import KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(
    st.sampled_from([(40, 32), (41, 37), (130, 90)]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0.0, 30.0, 1e5]),
    st.sampled_from([1e-20, 1.0, 1e15]),
    st.integers(0, 99),
)
def test_int16_screening_gives_exact_labels(shape, dtype, separation, scale, seed):
    """Samples lie almost midway between two centers, among groups of centers that are far apart."""
    (D, K), rng = shape, np.random.default_rng(seed)
    centers = rng.normal(size=(K, D)) + separation * rng.normal(size=(3, D))[rng.integers(3, size=K)]
    endpoints = centers[rng.integers(K, size=(2, 300))]
    offsets = 10 ** rng.uniform(-7, 0, (300, 1))
    X = (scale * (endpoints.mean(axis=0) + offsets * (endpoints[0] - endpoints[1]))).astype(dtype)
    model = KMeans(K)
    model.cluster_centers_ = scale * centers
    distances = ((X[:, None] - model.cluster_centers_) ** 2).sum(axis=2)
    assert_allclose(distances[np.arange(300), model.predict(X)], distances.min(axis=1), rtol=1e-14)
