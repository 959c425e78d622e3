"""Tests of `kernels.tiles` against reference results, through the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import GaussianMixture, KMeans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_single_sample_matches_batch(covariance_type, dtype):
    X = np.random.default_rng(0).normal(size=(900, 140)).astype(dtype)
    model, centers = (
        GaussianMixture(2, covariance_type=covariance_type, max_iter=1).fit(X),
        KMeans(9, n_init=1).fit(X),
    )
    X[1], X[2, 5] = 1e30, np.nan
    for method in model.predict, model.predict_proba, model.score_samples:
        individual = np.concatenate([method(X[[row]]) for row in range(5)])
        assert_allclose(individual, method(X[:5]), rtol=1e-4, atol=1e-4, strict=True)
    assert_array_equal([centers.predict(X[[row]])[0] for row in range(3, 9)], centers.predict(X[3:9]))
    for method, samples in (centers.predict, X[2:3]), (centers.predict, X), (centers.score, X):
        with pytest.raises(ValueError, match=r"NaN in row ., column 5"):
            method(samples)
