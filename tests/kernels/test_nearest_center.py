"""Tests of `kernels.nearest_center` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import dtypes, seeds
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mixtura import KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(
    seeds,
    st.integers(40, 700),
    st.integers(1, 40),
    st.integers(1, 21),
    dtypes,
    st.sampled_from([0, 1e4]),
    st.booleans(),
)
def test_kmeans_step_matches_naive(rng, N, D, K, dtype, offset, is_integer):
    X = (rng.integers(0, 50, (N, D)) if is_integer else rng.normal(size=(N, D))) + offset
    X, weights = X.astype(dtype), rng.uniform(0.5, 2, N)
    start = rng.permutation(np.unique(X, axis=0))[:K]
    labels = naive.squared_distances(X, start).argmin(axis=1)  # ties go to the lowest index
    model = KMeans(len(start), init=start, max_iter=1).fit(X, sample_weight=weights)
    means = [np.average(X[labels == k].astype(float), 0, weights[labels == k]) for k in range(len(start))]
    assert_allclose(model.cluster_centers_, means, rtol=2e-7 if dtype == np.float32 else 1e-12, atol=1e-12)
    distances = naive.squared_distances(X, model.cluster_centers_)
    assert_allclose(distances[np.arange(N), model.labels_], distances.min(axis=1), rtol=1e-12)
    assert_allclose(model.transform(X), np.sqrt(distances), rtol=1e-5, atol=1e-9)


@given(seeds, st.integers(1, 19))
def test_sparse_kmeans_matches_dense(rng, K):
    X = rng.normal(size=(150, 30)) * (rng.random((150, 30)) < 0.3)
    dense, other = (KMeans(K, init=X[:K]).fit(samples) for samples in (X, sparse.coo_array(X)))
    assert_array_equal(dense.labels_, other.labels_)
    assert_allclose(dense.cluster_centers_, other.cluster_centers_, atol=1e-12)
    assert dense.inertia_ == pytest.approx(other.inertia_)
