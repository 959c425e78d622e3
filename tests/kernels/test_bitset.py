"""Tests of `kernels.bitset` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import seeds
from numpy.testing import assert_allclose

from mixtura import BernoulliMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(seeds, st.integers(64, 700), st.integers(128, 270), st.integers(1, 19), st.booleans())
def test_bernoulli_steps_match_naive(rng, N, D, K, has_missing):
    X = np.where(rng.random((N, D)) < 0.2 * has_missing, np.nan, rng.random((N, D)) < 0.4)
    weights, means = np.full(K, 1 / K), rng.uniform(0.39, 0.41, (K, D))
    model = BernoulliMixture(K, weights_init=weights, means_init=means, max_iter=2, accelerate=False, tol=0)
    for _ in range(2):  # the samples are packed for the second E step
        log_densities, responsibilities = naive.posterior(
            (X == 1) @ np.log(means).T + (X == 0) @ np.log1p(-means).T + np.log(weights)
        )
        weights, means = (
            responsibilities.mean(axis=0),
            responsibilities.T @ (X == 1) / (responsibilities.T @ ~np.isnan(X)),
        )
    assert model.fit(X).history_[1] == pytest.approx(log_densities.sum(), rel=1e-12)
    assert_allclose(model.means_, means, atol=1e-9)
