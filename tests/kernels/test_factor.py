"""Tests of `kernels.factor` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import seeds
from numpy.testing import assert_allclose

from mixtura import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(seeds, st.integers(2, 21), st.integers(1, 6), st.booleans())
def test_log_densities_match_naive_and_em_is_monotone(rng, D, q, has_missing):
    X = rng.normal(size=(200, D)) @ rng.normal(size=(D, D))
    X[:, 1:][rng.random((200, D - 1)) < 0.1 * has_missing] = np.nan
    model = GaussianMixture(
        2, covariance_type="factor", n_factors=min(q, D - 1), n_init=1, max_iter=8, tol=0, random_state=0
    ).fit(X)
    joint = naive.log_joint(X, model.weights_, model.means_, model.covariances_)
    assert_allclose(model.score_samples(X), naive.posterior(joint)[0], rtol=1e-7)
    assert model.n_iter_ > 2
    # A numeric `tol` keeps decreasing steps in the history.
    assert np.diff(model.history_).min() >= -1e-9 * abs(model.history_[-1])
