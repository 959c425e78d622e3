"""The files of every format version load whole, and support every public method."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from format_cases import CASES, COVARIATES, ESTIMATOR_CASES, X, compute_results, load_model
from numpy.testing import assert_allclose, assert_equal

from mixtura import BayesianGaussianMixture, KMeans, MixtureClassifier
from mixtura.serialization.archive import read_state
from mixtura.serialization.state import FORMAT_VERSION

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format-{}".format)
def directory(request):
    return DATA_DIRECTORY / f"format-{request.param}"


@pytest.mark.parametrize("name", CASES)
def test_stored_values_and_results_are_unchanged(name, directory):
    model = load_model(path := directory / f"{name}.mixtura")
    state, version = read_state(path)
    assert directory.name == f"format-{version}"
    for key, value in (state.arguments | state.attributes).items():
        if key not in ("estimator", "estimators_", "random_state"):
            assert_equal(getattr(model, key), value, err_msg=key)
    expected = json.loads((directory / "expected.json").read_text())[name]
    actual = compute_results(model, CASES[name][1])
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert_allclose(actual[key], value, rtol=1e-5, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", [name for name in ESTIMATOR_CASES if not name[-3:].isupper()])
def test_methods_that_draw_or_refit(name, directory):
    model = load_model(directory / f"{name}.mixtura")
    samples = CASES[name][1]
    model.save(io.BytesIO())
    if isinstance(model, MixtureClassifier):
        assert set(model.predict(samples)) == set(model.classes_)
        return
    options = {"covariates": COVARIATES} if hasattr(model, "coefficients_") else {}
    assert "weight" in model.summary()
    assert ("Bootstrap" in model.summary()) == hasattr(model, "bootstrap_")
    if directory.name == "format-1":  # a report takes most of this test's time
        assert "</html>" in model.report(samples, **options)
    if not isinstance(model, KMeans):
        assert model.sample(5)[0].shape == (5, samples.shape[1])
        assert model.is_outlier(samples, 0.05).mean() < 0.5
    if not isinstance(model, KMeans) and not options and not hasattr(model, "classes_"):
        sample_weight = np.full(90, 0.01) if name == "gaussian-weighted" else None
        assert model.bootstrap(samples, 4, sample_weight=sample_weight).stability.min() > 0.5
        if not isinstance(model, BayesianGaussianMixture) and not model.fixed:
            assert len(model.likelihood_ratio_test(samples, 3, sample_weight=sample_weight).replicates) > 1
    if hasattr(model, "partial_fit") and not options:
        labels = model.predict(samples)
        assert np.mean(model.partial_fit(samples).predict(samples) == labels) > 0.95


def test_weight_scale_is_recovered(directory):
    model = load_model(directory / "gaussian-weighted.mixtura")
    assert model.total_weight_ == pytest.approx(0.9)
    model.partial_fit(X + 1, sample_weight=np.full(90, 0.01))
    assert_allclose(model.weights_ @ model.means_, X.mean(axis=0) + 0.5)
