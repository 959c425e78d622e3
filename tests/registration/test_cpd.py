import naive
import numpy as np
import pytest

from mixtura.registration import register

pytestmark = pytest.mark.filterwarnings("ignore::mixtura.registration.PoorFitWarning")

EXACT_OPTIONS = {"normalize": False, "search": False, "approximate": False, "tol": 0}


@pytest.mark.parametrize(("D", "outlier_fraction", "n_iter"), [(2, 0.0, 1), (3, 0.2, 12), (4, 0.05, 6)])
def test_iterates_match_reference_implementation(transform_name, D, outlier_fraction, n_iter):
    rng = np.random.default_rng(D)
    source = rng.normal(size=(150, D))
    target = rng.normal(size=(201, D)) * 1.2 + 0.3
    fit = register(
        source, target, transform_name, outliers=outlier_fraction, max_iter=n_iter, **EXACT_OPTIONS
    )
    expected_points, expected_variance = naive.point_drift(
        source, target, transform_name, outlier_fraction, n_iter
    )
    np.testing.assert_allclose(fit.transform(source), expected_points, atol=1e-8, rtol=0)
    assert fit.sigma**2 == pytest.approx(expected_variance, abs=1e-8)


def test_objective_increases_with_landmarks_and_estimated_outliers(transform_name, sample_surface):
    # With approximate=False, EM records a decreasing step instead of discarding it.
    source = sample_surface(150, seed=0)
    target = sample_surface(200, seed=1) + 0.3
    fit = register(source, target, transform_name, landmarks=[[0, 0], [5, 7]], max_iter=15, **EXACT_OPTIONS)
    assert fit.n_iter == 15
    assert np.diff(fit.history).min() > -1e-8
