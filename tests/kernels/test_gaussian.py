"""Tests of `kernels.gaussian` against reference results, through the estimators."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_strategies import dtypes, layouts, seeds
from numpy.testing import assert_allclose

from mixtura import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@given(
    seeds,
    st.integers(30, 600),
    st.integers(1, 19),
    st.integers(1, 6),
    dtypes,
    layouts,
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_em_step_matches_naive(rng, N, D, K, dtype, layout, diagonal, has_missing, weighted):
    dtype = np.float64 if has_missing else dtype
    weights, means, covariances = naive.random_mixture(rng, K, D)
    covariances = covariances * np.eye(D) if diagonal else covariances
    X = (means[rng.integers(K, size=N)] + rng.normal(size=(N, D))).astype(dtype)
    if has_missing:
        X[:, 1:][rng.random((N, D - 1)) < 0.2] = np.nan
    sample_weight = rng.uniform(1, 3, N) if weighted else None
    precisions = 1 / covariances.diagonal(axis1=1, axis2=2) if diagonal else np.linalg.inv(covariances)
    model = GaussianMixture(
        K,
        covariance_type="diag" if diagonal else "full",
        weights_init=weights,
        means_init=means,
        precisions_init=precisions,
        reg_covar=0.01,
        max_iter=1,
    ).fit(layout(X), sample_weight=sample_weight)
    X, sample_weight = X.astype(float), np.ones(N) if sample_weight is None else sample_weight
    expected = naive.em_step(X, sample_weight, weights, means, covariances)
    tolerance = {"atol": 1e-9 if dtype == np.float64 else 2e-3, "rtol": 0}
    is_populated = expected[0] > 1e-6
    assert_allclose(model.weights_, expected[0], **tolerance)
    assert_allclose(model.means_[is_populated], expected[1][is_populated], **tolerance)
    expected_covariances = expected[2] * (np.eye(D) if diagonal else 1) + 0.01 * np.eye(D)
    assert_allclose(
        model._get_covariance_matrices()[is_populated], expected_covariances[is_populated], **tolerance
    )
    log_densities = naive.posterior(naive.log_joint(X, weights, means, covariances))[0]
    assert model.history_[0] == pytest.approx(sample_weight @ log_densities, rel=tolerance["atol"] / 100)


@given(seeds, st.integers(10, 23), st.integers(3, 6), st.sampled_from([3, 10, 100]))
def test_gathered_moments_match_naive(rng, D, K, separation):
    weights, means, covariances = naive.random_mixture(rng, K, D)
    means *= separation
    X, sample_weight = means[np.arange(700) % K] + rng.normal(size=(700, D)), rng.uniform(1, 3, 700)
    start = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covariances)}
    model = GaussianMixture(K, max_iter=1, reg_covar=0, **start).fit(X, sample_weight=sample_weight)
    expected = naive.em_step(X, sample_weight, weights, means, covariances)
    assert_allclose(model.means_, expected[-2], rtol=1e-10, atol=1e-11)
    assert_allclose(model.covariances_, expected[-1], atol=1e-11)


@given(seeds, st.integers(17, 40), st.integers(9, 20), dtypes, st.sampled_from([0.3, 30, 1e4]))
def test_tied_whitening_matches_full(rng, D, K, dtype, separation):
    means = 50 + separation * rng.normal(size=(K, D))
    X = means[np.arange(500) % K] + rng.normal(size=(500, D)) @ (np.eye(D) + 0.1 * rng.random((D, D)))
    X, weights = X.astype(dtype), rng.uniform(1, 3, 500)
    options = {"weights_init": np.full(K, 1 / K), "means_init": means, "max_iter": 1, "reg_covar": 1e-3}
    tied, full = (
        GaussianMixture(K, covariance_type=covariance_type, precisions_init=precisions, **options).fit(
            X, sample_weight=weights
        )
        for covariance_type, precisions in (("tied", np.eye(D)), ("full", [np.eye(D)] * K))
    )
    tolerance = 1e-9 if dtype == np.float64 else 1e-4
    assert_allclose(tied.means_, full.means_, rtol=tolerance, atol=tolerance)
    assert_allclose(tied.covariances_, np.tensordot(full.weights_, full.covariances_, 1), atol=tolerance)
    full.means_, full.precisions_cholesky_ = tied.means_, np.array([tied.precisions_cholesky_] * K)
    assert_allclose(tied.score_samples(X), full.score_samples(X), rtol=tolerance)
