"""Each class stores exactly its declared keys, and rejects a state that lacks one."""

import copy
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from format_cases import CASES, ESTIMATOR_CASES, X, compute_results, load_model
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

from mixtura import BernoulliMixture, load
from mixtura.serialization.archive import write_state

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@cache
def create_model(name):
    return CASES[name][0]()


@pytest.mark.parametrize("name", CASES)
def test_loaded_model_is_identical(name, tmp_path):
    model = create_model(name)
    model.save(tmp_path / name)
    loaded = load_model(tmp_path / name)
    assert type(loaded) is type(model)
    assert {
        key: type(value) for key, value in vars(loaded).items() if key in ("bootstrap_", "size_test_")
    } == {key: type(value) for key, value in vars(model).items() if key in ("bootstrap_", "size_test_")}
    assert vars(loaded).keys() == vars(model).keys()
    expected = compute_results(model, CASES[name][1])
    for duplicate in loaded, pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded):
        assert_equal(compute_results(duplicate, CASES[name][1]), expected)
        if hasattr(model, "summary"):
            assert duplicate.summary() == model.summary()


@pytest.mark.parametrize("name", ESTIMATOR_CASES)
def test_every_fitted_attribute_is_declared(name):
    """An undeclared attribute would change the format without a new version."""
    model = create_model(name)
    state = model.to_state()
    assert sorted([*state.attributes, *state.unset]) == sorted(model._state_keys)
    assert clone(type(model).from_state(state)).get_params().keys() == model.get_params().keys()


@pytest.mark.parametrize(
    "name",
    [
        "gaussian-noise",
        "student",
        "bayesian-full",
        "bernoulli",
        "latent-class-covariates",
        "user-family",
        "kmeans",
        "classifier",
        "segmenter-gaussian",
    ],
)
def test_missing_attribute_is_rejected(name, tmp_path):
    state = create_model(name).to_state()
    for key in state.attributes:
        attributes = {other: value for other, value in state.attributes.items() if other != key}
        write_state(replace(state, attributes=attributes), tmp_path / name)
        with pytest.raises(ValueError, match=f"{key} is missing"):
            load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gaussian-full", ["weights_", "means_", "precisions_cholesky_"]),
        ("gaussian-factor", ["loadings_", "noise_variances_"]),
        ("gaussian-noise", ["noise_weight_", "noise_bounds_"]),
        ("student", ["dof_"]),
        ("bayesian-full", ["weight_concentration_", "mean_precision_", "degrees_of_freedom_"]),
        ("bernoulli", ["means_"]),
        ("latent-class-covariates", ["profiles_", "families_", "categories_", "coefficients_"]),
        ("kmeans", ["cluster_centers_"]),
        ("classifier", ["classes_", "class_prior_", "estimators_"]),
        ("segmenter-kmeans", ["means_", "weights_"]),
    ],
)
def test_misshapen_parameter_is_rejected(name, keys, tmp_path):
    state = create_model(name).to_state()
    for key in keys:
        write_state(
            replace(state, attributes=state.attributes | {key: np.full((1, 7), 0.5)}), tmp_path / name
        )
        with pytest.raises(ValueError, match="is damaged"):
            load(tmp_path / name)


class ThresholdedMixture(BernoulliMixture):
    def __init__(self, cutoff=3):
        super().__init__(2, binarize=cutoff, random_state=0)
        self.cutoff = cutoff


def test_subclass_loads_as_its_base_class_with_added_attributes(tmp_path):
    model = ThresholdedMixture().fit(X)
    model.source_ = "survey"
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.source_) == (BernoulliMixture, "survey")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
