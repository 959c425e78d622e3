"""Tests of `kernels.sparse` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import seeds
from numpy.testing import assert_allclose
from scipy import sparse

from mixtura import BernoulliMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(
    seeds,
    st.integers(100, 600),
    st.integers(9, 40),
    st.integers(1, 19),
    st.booleans(),
    st.sampled_from([np.array, sparse.csr_array]),
)
def test_bernoulli_step_matches_naive(rng, N, D, K, has_missing, container):
    weights, means = rng.dirichlet(np.full(K, 5)), rng.uniform(0.3, 0.7, (K, D))
    X = np.where(rng.random((N, D)) < 0.2 * has_missing, np.nan, rng.random((N, D)) < 0.4)
    X[:, 0] = rng.random(N) < 0.5
    model = BernoulliMixture(K, weights_init=weights, means_init=means, max_iter=1).fit(container(X))
    log_densities, responsibilities = naive.posterior(
        (X == 1) @ np.log(means).T + (X == 0) @ np.log1p(-means).T + np.log(weights)
    )
    assert model.history_[0] == pytest.approx(log_densities.sum(), rel=1e-12)
    assert_allclose(model.weights_, responsibilities.mean(axis=0), atol=1e-12)
    assert_allclose(
        model.means_, responsibilities.T @ (X == 1) / (responsibilities.T @ ~np.isnan(X)), atol=1e-9
    )
