"""Tests of `kernels.missing` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import seeds
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(seeds, st.integers(1, 300), st.integers(1, 12), st.integers(1, 5), st.booleans())
def test_prediction_and_imputation_match_naive(rng, N, D, K, diagonal):
    weights, means, covariances = naive.random_mixture(rng, K, D)
    stored_covariances = covariances.diagonal(axis1=1, axis2=2) if diagonal else covariances
    covariances = covariances * np.eye(D) if diagonal else covariances
    model = GaussianMixture.from_parameters(
        weights, means, stored_covariances, covariance_type="diag" if diagonal else "full"
    )
    X = np.where(rng.random((N, D)) < 0.3, np.nan, 3 * rng.normal(size=(N, D)))
    log_densities, responsibilities = naive.posterior(naive.log_joint(X, weights, means, covariances))
    assert_allclose(model.score_samples(X), log_densities, atol=1e-9)
    assert_allclose(model.predict_proba(X), responsibilities, atol=1e-10)
    assert_array_equal(model.predict(X), responsibilities.argmax(axis=1))
    samples = [
        [naive.completed(x, *component)[0] for component in zip(means, covariances, strict=True)] for x in X
    ]
    assert_allclose(model.impute(X), np.einsum("nk,nkd->nd", responsibilities, samples), atol=1e-9)
