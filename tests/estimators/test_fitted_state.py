"""Fitted attributes stay consistent through weights, online updates, `set_params` and warm starts."""

import naive
import numpy as np
import polars as pl
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mixtura import (
    BayesianGaussianMixture,
    BernoulliMixture,
    GaussianMixture,
    KMeans,
    LatentClassModel,
    Mixture,
    MixtureClassifier,
    StudentMixture,
    load,
)
from mixtura.families.full_diagonal import FullGaussian

RNG = np.random.default_rng(0)
CLASSES = np.arange(300) % 2
X = RNG.normal(size=(300, 3)) + 10 + 6 * CLASSES[:, None]
BINARY = RNG.random((300, 6)) < np.where(CLASSES, 0.85, 0.2)[:, None]
DURATIONS = RNG.exponential(np.where(CLASSES[:, None], [9, 1], [1, 9]))
COVARIATES = pl.DataFrame({"age": RNG.normal(size=300) + CLASSES})

ONLINE_MIXTURES = [
    (GaussianMixture(2, random_state=0), X),
    (BernoulliMixture(2, random_state=0), BINARY),
    (LatentClassModel(2, random_state=0), BINARY),
    (Mixture(naive.Exponential(), 2, random_state=0), DURATIONS),
]
MIXTURES = [
    *ONLINE_MIXTURES,
    (GaussianMixture(2, noise=True, random_state=0), X),
    (StudentMixture(2, random_state=0), X),
    (BayesianGaussianMixture(2, random_state=0), X),
]


@given(st.integers(-200, 6), st.lists(st.integers(-3, 3), min_size=2, max_size=4))
def test_partial_fit_equals_fit_for_any_weight_scales(exponent, batch_exponents):
    batches = [X[:50] + 5 * index for index in range(len(batch_exponents))]
    weights = [np.full(50, 10.0 ** (exponent + offset)) for offset in batch_exponents]
    online = GaussianMixture()
    for batch, batch_weights in zip(batches, weights, strict=True):
        online.partial_fit(batch, sample_weight=batch_weights)
    expected = GaussianMixture().fit(np.vstack(batches), sample_weight=np.concatenate(weights))
    for name in "means_", "covariances_", "n_samples_", "total_weight_", "n_rows_":
        assert_allclose(getattr(online, name), getattr(expected, name), rtol=1e-7)


@pytest.mark.parametrize(("template", "data"), ONLINE_MIXTURES)
def test_partial_fit_is_invariant_to_small_weights(template, data):
    expected = clone(template).partial_fit(data).partial_fit(data[::2], forgetting=0.2)
    actual = clone(template).partial_fit(data, sample_weight=np.full(300, 1e-3))
    actual.partial_fit(data[::2], sample_weight=np.full(150, 1e-3), forgetting=0.2)
    assert_allclose(actual.weights_, expected.weights_, atol=1e-4)
    assert actual.bic_ == pytest.approx(expected.bic_, rel=1e-4)


def test_partial_fit_skips_samples_without_observed_values():
    model = GaussianMixture(2, random_state=0).partial_fit(X)
    model.partial_fit(np.full((5, 3), np.nan)).partial_fit(np.vstack([X, np.full((50, 3), np.nan)]))
    assert model.n_samples_ == 600


@pytest.mark.parametrize(("template", "data"), [*ONLINE_MIXTURES, (KMeans(2, random_state=0), X)])
def test_partial_fit_leaves_no_stale_statistics(template, data):
    model = clone(template)
    if not isinstance(model, KMeans):
        model.set_params(trace=True)
    model.partial_fit(data)
    n_iter = model.n_iter_
    model.events_.append("from the first batch")
    model.partial_fit(data[::2])
    for name in "history_", "lower_bounds_", "trace_", "entropy_", "relative_entropy_", "g_squared_":
        assert getattr(model, name, None) is None
    assert (model.n_iter_, model.converged_, model.events_) == (n_iter + 1, False, [])
    if not isinstance(model, KMeans):
        assert model.lower_bound_ == pytest.approx(model.log_likelihood_ / 450)
    assert "450 rows" in model.summary()
    assert "before it converged" not in model.report(data)
    assert "converged after" in model.fit(data).summary()


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (GaussianMixture(2), {"n_components": 3}),
        (GaussianMixture(2), {"covariance_type": "diag"}),
        (LatentClassModel(2), {"families": "poisson"}),
        (KMeans(2), {"n_clusters": 3}),
    ],
)
def test_partial_fit_rejects_a_changed_structure(model, change):
    with pytest.raises(ValueError, match=f"cannot change {next(iter(change))}"):
        model.fit(X).set_params(**change).partial_fit(X)


@pytest.mark.parametrize(("template", "data"), MIXTURES)
@pytest.mark.parametrize("scale", [1e-9, 30])
def test_criteria_scale_weights_as_fit_does(template, data, scale):
    weights = scale * (np.arange(300) % 3)
    model = clone(template).fit(data, sample_weight=weights)
    penalty_difference = model.n_parameters_ * (2 - np.log(model.n_samples_))
    assert model.bic(data, weights) == pytest.approx(model.bic_)
    assert model.aic(data, weights) == pytest.approx(model.bic_ + penalty_difference)
    assert model.icl(data, weights) >= model.bic_ * (1 - 1e-9)


def test_bic_ignores_samples_without_observed_values():
    padded = np.vstack([X, np.full((200, 3), np.nan)])
    model = GaussianMixture(2, random_state=0).fit(padded)
    assert model.bic(padded) == pytest.approx(model.bic_, rel=1e-12)


def test_bootstrap_and_trace_follow_small_weights():
    weights = np.full(300, 1e-4)
    model = GaussianMixture(2, trace=True, random_state=0).fit(X, sample_weight=weights)
    assert model.trace_[-1]["log_likelihood"] == pytest.approx(model.log_likelihood_)
    errors = model.bootstrap(X, 30, sample_weight=weights).standard_errors["means"]
    assert_allclose(errors, 150**-0.5, rtol=0.6)


@pytest.mark.parametrize("weights", [None, np.linspace(0, 0.01, 300)])
def test_criteria_use_covariates(weights):
    model = LatentClassModel(2, random_state=0).fit(BINARY, sample_weight=weights, covariates=COVARIATES)
    arguments = {"sample_weight": weights, "covariates": COVARIATES}
    assert model.bic(BINARY, **arguments) == pytest.approx(model.bic_)
    assert model.aic(BINARY, **arguments) < model.bic_ < model.icl(BINARY, **arguments)
    assert model.score(BINARY, **arguments) == pytest.approx(model.log_likelihood_ / model.total_weight_)
    for method in model.bic, model.aic, model.icl:
        with pytest.raises(ValueError, match="covariates="):
            method(BINARY)


def test_covariate_names_do_not_replace_terms():
    covariates = COVARIATES.rename({"age": "intercept"}).with_columns(
        pl.Series("a", RNG.choice(["x", "y"], 300)), pl.Series("a = y", RNG.normal(size=300))
    )
    model = LatentClassModel(2, random_state=0).fit(BINARY, covariates=covariates)
    assert model.terms_ == ["intercept", "covariate intercept", "a = y", "a = y"]
    assert model.coefficients_.shape == (4, 2)


def test_bic_counts_components_that_remain_after_assignment():
    model = BernoulliMixture(2, random_state=0).fit(BINARY)
    model.weights_ = np.ones(1)
    model.means_ = model.means_[:1]
    assert model.bic(BINARY) == pytest.approx(-600 * model.score(BINARY) + 6 * np.log(300))


@pytest.mark.parametrize(("template", "data"), MIXTURES[:-1])
def test_parameter_count_from_attributes_equals_that_of_fit(template, data):
    model = clone(template).fit(data)
    assert model._count_parameters() == model.n_parameters_


def test_noise_has_two_parameters_as_in_mclust():
    model = GaussianMixture(2, noise=True, random_state=0).fit(X)
    assert model.n_parameters_ == 1 + 2 * (3 + 6) + 2
    assert model.marginal([0]).n_parameters_ == 1 + 2 * (1 + 1) + 2


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_labeled_outlier_is_not_noise(covariance_type, assignment):
    data = np.vstack([X, [[90, -90, 0], [-200, 0, 300]]])
    labels = np.append(CLASSES, [0, -1])
    model = GaussianMixture(
        2, covariance_type=covariance_type, assignment=assignment, noise=True, random_state=0
    ).fit(data, labels=labels)
    assert_allclose(model.means_[0], data[labels == 0].mean(axis=0), atol=1e-3)
    assert model.noise_weight_ == pytest.approx(1 / 302, rel=1e-3)


class BiasedExponential(naive.Exponential):
    def maximize(self, totals, counts, rates):
        return 3 * super().maximize(totals, counts, rates)


@pytest.mark.filterwarnings("ignore:An M step lowered:RuntimeWarning")
@pytest.mark.parametrize("tol", ["auto", 1e-3])
def test_decreasing_user_family_does_not_converge(tol):
    model = Mixture(BiasedExponential(), 1, params_init=1 / DURATIONS.mean(axis=0, keepdims=True), tol=tol)
    with pytest.warns(ConvergenceWarning, match="lowered the likelihood"):
        assert not model.fit(DURATIONS).converged_


@pytest.mark.parametrize("tol", ["auto", 1e-3])
def test_decreasing_builtin_family_does_not_converge(tol, monkeypatch):
    model = GaussianMixture(2, warm_start=True, tol=tol, random_state=0).fit(X)
    maximize = FullGaussian.maximize

    def maximize_with_bias(*arguments):
        params = maximize(*arguments)
        return params._replace(means=params.means + 0.5)

    monkeypatch.setattr(FullGaussian, "maximize", maximize_with_bias)
    with pytest.warns(ConvergenceWarning, match="lowered the likelihood"):
        assert not model.fit(X).converged_


@pytest.mark.parametrize(
    ("model", "data", "changes"),
    [
        (GaussianMixture(2, noise=True), X, {"noise": False, "n_components": 5, "covariance_type": "diag"}),
        (GaussianMixture(2), X, {"noise": True, "reg_covar": 9.0, "fixed": {"covariances": 1.0}}),
        (GaussianMixture([1, 2]), X, {"criterion": "aic", "assignment": "hard", "max_iter": 1}),
        (StudentMixture(2), X, {"dof": 2.0}),
        (BayesianGaussianMixture(2), X, {"covariance_type": "tied", "mean_precision_prior": 50.0}),
        (BernoulliMixture(2, binarize=13), X, {"binarize": 10}),
        (BernoulliMixture(2, binarize=13), X, {"binarize": None}),
        (LatentClassModel(2), X, {"families": "categorical"}),
    ],
)
def test_set_params_changes_nothing_until_the_next_fit(model, data, changes, tmp_path):
    def compute_outputs(fitted):
        return [
            fitted.summary(),
            fitted.predict_proba(data).tolist(),
            fitted.bic(data),
            fitted.outlier_threshold(0.2),
            fitted.marginal([0, 1]).score_samples(data[:, :2]).tolist(),
            fitted.bootstrap(data, 3).standard_errors["weights"].tolist(),
        ]

    compute_outputs(model.set_params(random_state=0).fit(data))  # The summary now includes the bootstrap.
    expected = compute_outputs(model)
    model.set_params(**changes).save(tmp_path / "model")
    assert compute_outputs(model) == expected
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert compute_outputs(loaded) == expected


@pytest.mark.parametrize("covariance_type", ["VEI", "EVI", "VEE", "EVE", "VVE", "VEV", "EVV"])
def test_variance_floor_does_not_lower_the_likelihood(covariance_type):
    model = GaussianMixture(4, covariance_type=covariance_type, random_state=0).fit(load_iris().data.round())
    assert model.converged_


def test_latent_class_marginal_supports_partial_fit():
    marginal = LatentClassModel(2, random_state=0).fit(X).marginal([2, 0])
    assert marginal.partial_fit(X[:, [2, 0]]).n_samples_ == 300


def test_set_params_keeps_the_fitted_family():
    model = Mixture(naive.Exponential(), 2, random_state=0).fit(DURATIONS)
    expected = model.predict_proba(DURATIONS)
    assert_array_equal(model.set_params(family=None).predict_proba(DURATIONS), expected)


def test_warm_start_uses_changed_dof():
    model = StudentMixture(2, dof=1000, warm_start=True, random_state=0).fit(X)
    assert model.set_params(dof="auto").fit(X).dof_ <= 300
    assert model.converged_
    assert model.set_params(dof=3).fit(X).dof_ == 3


@pytest.mark.parametrize("noise", [False, True])
def test_warm_start_uses_changed_fixed_values(noise):
    model = GaussianMixture(2, noise=not noise, warm_start=True, random_state=0).fit(X)
    means = [[9.0] * 3, [17.0] * 3]
    model.set_params(noise=noise, fixed={"means": means, "weights": [0.3, 0.7]}).fit(X)
    assert_allclose(model.means_, means)
    assert_allclose(model.weights_, [0.3, 0.7])
    assert hasattr(model, "noise_weight_") == hasattr(model, "noise_bounds_") == noise
    assert_allclose(model.set_params(fixed={"covariances": 2.0}).fit(X).covariances_[0], 2 * np.eye(3))


def test_warm_start_uses_changed_priors():
    changes = {"mean_precision_prior": 400.0, "weight_concentration_prior_type": "dirichlet_distribution"}
    model = BayesianGaussianMixture(1, warm_start=True, random_state=0).fit(X).set_params(**changes).fit(X)
    expected = BayesianGaussianMixture(1, random_state=0, **changes).fit(X)
    assert_allclose(model.mean_precision_, expected.mean_precision_)
    assert_allclose(model.weight_concentration_, expected.weight_concentration_)


def test_warm_start_uses_start_labels_and_rejects_changed_n_factors():
    model = GaussianMixture(2, covariance_type="factor", warm_start=True, random_state=0).fit(X)
    labels = 1 - model.predict(X)
    assert_array_equal(model.fit(X, start_labels=labels).predict(X), labels)
    with pytest.raises(ValueError, match="n_factors = 1"):
        model.set_params(n_factors=2).fit(X)


@pytest.mark.parametrize("model", [KMeans(2), GaussianMixture(2), LatentClassModel(2), MixtureClassifier()])
def test_metadata_routing_passes_sample_weight(model):
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(StandardScaler(), model).fit(X, CLASSES, sample_weight=np.full(300, 2.0))
    assert sum(fitted.n_samples_ for fitted in getattr(model, "estimators_", [model])) == 600
