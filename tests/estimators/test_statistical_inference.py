"""Priors, robustness, labels, conditionals, covariates and resampling."""

import json

import naive
import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn import mixture
from sklearn.base import clone

import mixtura
from mixtura import (
    BayesianGaussianMixture,
    BernoulliMixture,
    GaussianMixture,
    LatentClassModel,
    Mixture,
    MixtureClassifier,
    StudentMixture,
)
from mixtura.inference import bootstrap

MEANS = np.array([[0, 0], [7, 1], [2, 8]])
X, GROUPS = naive.blobs([400, 300, 200], MEANS)


def dirty(seed, reach):
    return np.vstack([X, np.random.default_rng(seed).uniform(-reach, reach, (100, 2))])


@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_variational_search_finds_the_size(prior):
    same = {"n_components": 12, "weight_concentration_prior_type": prior, "random_state": 0}
    actual = BayesianGaussianMixture(**same).fit(X)
    assert (actual.weights_ > 0.01).tolist() == [True] * 3 + [False] * 9
    assert (
        actual.lower_bound_ > mixture.BayesianGaussianMixture(max_iter=1000, **same).fit(X).lower_bound_ - 0.1
    )
    naive.assert_monotone(actual, 1e-6)


def test_variational_weights_and_gaps():
    repeats = np.arange(900) % 3
    a, b = (
        BayesianGaussianMixture(4, random_state=0).fit(*each)
        for each in ((X, None, repeats), (X.repeat(repeats, 0),))
    )
    assert_allclose(a.means_, b.means_, atol=1e-6)
    X_missing = BayesianGaussianMixture(6, random_state=0).fit(
        np.where(np.arange(1800).reshape(-1, 2) % 7, X, np.nan)
    )
    assert_allclose(X_missing.means_[:3], MEANS, atol=0.3)


@pytest.mark.parametrize("reach", [15, 60, 1e4])
@pytest.mark.parametrize(
    "model", [GaussianMixture(3, noise=True, random_state=0), StudentMixture(3, random_state=0)]
)
def test_gross_outliers(model, reach):
    assert_allclose(model.fit(rows := dirty(0, reach)).means_, MEANS, atol=0.25)
    assert model.is_outlier(rows)[900:].mean() > 0.8
    naive.assert_monotone(model, 1e-6)
    if model.noise:
        assert model.noise_weight_ == pytest.approx(0.1, abs=0.02)
        assert_array_equal(model.predict(rows), (model.predict_proba(rows).argmax(axis=1) + 1) % 4 - 1)
        assert np.mean(model.sample(4000)[1] == -1) == pytest.approx(0.1, abs=0.03)


@given(st.integers(0, 99), st.sampled_from(["full", "tied", "diag"]))
def test_a_student_step_against_the_equations(seed, kind):
    random, D = np.random.default_rng(seed), 1 + seed % 5
    rows, (weights, means, _) = random.standard_t(3, (300, D)), naive.random_mixture(random, 3, D)
    start = {
        "weights_init": weights,
        "means_init": means,
        "precisions_init": 1.0
        * {"full": np.array([np.eye(D)] * 3), "tied": np.eye(D), "diag": np.ones((3, D))}[kind],
    }
    with pytest.warns(UserWarning, match="converge"):
        model = StudentMixture(3, covariance_type=kind, max_iter=1, reg_covar=0, **start).fit(rows)
    densities, responsibilities = naive.posterior(
        np.log(weights) + np.column_stack([stats.multivariate_t(mean, df=8).logpdf(rows) for mean in means])
    )
    u = (8 + D) / (8 + ((rows[:, None] - means) ** 2).sum(axis=2))
    expected = (responsibilities * u).T @ rows / (responsibilities * u).sum(axis=0)[:, None]
    scatters = np.einsum("nk,nki,nkj->kij", responsibilities * u, *[rows[:, None] - expected] * 2)
    full = scatters / responsibilities.sum(axis=0)[:, None, None]
    assert model.history_[0] == pytest.approx(densities.sum())
    assert_allclose(model.means_, expected)
    assert_allclose(
        model.covariances_,
        {"full": full, "tied": scatters.sum(axis=0) / 300, "diag": full.diagonal(axis1=1, axis2=2)}[kind],
    )
    slope = (
        1
        + (responsibilities * (np.log(u) - u)).sum() / 300
        + sum(sign * (np.log(x / 2) - special.digamma(x / 2)) for sign, x in ((1, model.dof_), (-1, 8 + D)))
    )
    assert abs(slope) < 1e-8


@pytest.mark.parametrize("kind", ["full", "diag", "factor"])
def test_noise_with_gaps_against_the_equations(kind):
    rows = np.where(np.random.default_rng(0).random((1000, 2)) < [0.2, 0], np.nan, dirty(0, 30))
    model = GaussianMixture(3, covariance_type=kind, noise=True, random_state=0).fit(rows)
    joint = naive.log_joint(
        rows, model.weights_ * (1 - model.noise_weight_), model.means_, model._get_covariance_matrices()
    )
    noise = np.log(model.noise_weight_) - ~np.isnan(rows) @ np.log(np.nanmax(rows, 0) - np.nanmin(rows, 0))
    densities, responsibilities = naive.posterior(np.column_stack([joint, noise]))
    assert_allclose(model.predict_proba(rows), responsibilities, atol=1e-9)
    assert (
        model.log_likelihood_
        == pytest.approx(densities.sum())
        == pytest.approx(model.elbo(rows, responsibilities))
    )


def test_the_threshold_flags_its_share_with_or_without_gaps():
    model = GaussianMixture(3, random_state=1).fit(X)
    rows = model.sample(40_000)[0]
    rows[20_000:, 0] = np.nan
    assert_allclose(model.is_outlier(rows, 0.05).reshape(2, -1).mean(axis=1), 0.05, atol=0.015)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(3),
        GaussianMixture(2, covariance_type="diag"),
        GaussianMixture(3, noise=True),
        StudentMixture(3, dof=5),
    ],
)
def test_conditionals_against_integration(model):
    model.set_params(random_state=0).fit(dirty(0, 12) @ [[1, 0.5], [0, 1]])
    grid = np.linspace(*getattr(model, "noise_bounds_", np.array([[-300] * 2, [300] * 2]))[:, 1], 60_001)
    joint = np.exp(model.score_samples(np.column_stack([np.full(len(grid), 3.0), grid])))
    mass = integrate.simpson(joint, x=grid)
    assert np.exp(model.marginal([0]).score([[3.0]])) == pytest.approx(mass, rel=1e-5)
    assert_allclose(
        np.exp(model.condition({0: 3.0}).score_samples(grid[:, None])), joint / mass, rtol=1e-5, atol=1e-12
    )
    if not model.noise:
        mean = integrate.simpson(grid * joint, x=grid) / mass
        expected = mean, integrate.simpson((grid - mean) ** 2 * joint, x=grid) / mass
        assert_allclose(np.ravel(model.regress([[3.0]], 1)), expected, rtol=1e-4)


def test_discrete_conditionals_obey_the_product_rule():
    table = pl.DataFrame({"a": np.where(X[:, 0] > 3, "hi", "lo"), "b": X[:, 1], "c": X[:, 1] > 1})
    for model, rows, value in (
        (LatentClassModel(3), table, "hi"),
        (BernoulliMixture(2), pl.DataFrame(X[:, [0, 1, 1]] > [3, 1, 5], list("abc")), True),
    ):
        rows = rows.filter(pl.col("a") == value) if model.set_params(random_state=0).fit(rows) else rows
        parts = model.marginal("a").score_samples(rows[["a"]]) + model.condition({"a": value}).score_samples(
            rows["b", "c"]
        )
        assert_allclose(parts, model.score_samples(rows))


@pytest.mark.parametrize(
    "model", [GaussianMixture(3), BayesianGaussianMixture(3), LatentClassModel(3), StudentMixture(3)]
)
def test_labels_name_the_components(model):
    labels = np.where(np.arange(900) < 15, np.array([2, 0, 1])[GROUPS], -1)
    model.set_params(random_state=0).fit(X, labels=labels)
    assert np.mean(model.predict(X) == np.array([2, 0, 1])[GROUPS]) > 0.99


def test_labels_enter_the_likelihood():
    labels = np.where(np.arange(900) % 2, None, np.where(X[:, 0] > 0, "right", "left"))
    model = GaussianMixture(3, random_state=0).fit(X, labels=labels)
    assert model.classes_.tolist() == ["left", "right", None]
    joint = naive.log_joint(X, model.weights_, model.means_, model.covariances_)
    assert model.log_likelihood_ == pytest.approx(
        special.logsumexp(joint[1::2], axis=1).sum() + joint[::2][np.arange(450), 1 * (X[::2, 0] > 0)].sum()
    )
    for wrong, message in (labels[1:], "900 rows"), (np.arange(900) % 4, "4 classes"):
        with pytest.raises(ValueError, match=message):
            model.fit(X, labels=wrong)


def test_the_classifier_has_several_components_in_a_class(tmp_path):
    rows, corners = naive.blobs([80] * 4, [[0, 0], [9, 9], [0, 9], [9, 0]])
    y = np.where(corners < 2, "same", "other")
    MixtureClassifier(GaussianMixture(range(1, 4), random_state=0)).fit(rows, y).save(tmp_path / "m")
    model = mixtura.load(tmp_path / "m")
    assert model.score(rows, y) == 1
    assert [own.n_components_ for own in model.estimators_] == [2, 2]


def test_bootstrap_errors_are_the_textbooks():
    model = GaussianMixture(3, random_state=0).fit(X)
    result = model.bootstrap(X, 400)
    assert_allclose(
        result.standard_errors["means"], np.sqrt(model._variances().T / [400, 300, 200]).T, rtol=0.15
    )
    assert_allclose(
        result.standard_errors["weights"], np.sqrt(model.weights_ * (1 - model.weights_) / 900), rtol=0.15
    )
    assert (result.lower["covariances"] < model.covariances_).all()
    assert result.stability.min() > 0.99
    assert "95% interval" in model.summary()
    assert "95% interval" in model.report(X)
    assert "interval" not in model.fit(X).summary()


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (LatentClassModel(2), np.where(X > 9, np.nan, X).round()),
        (BernoulliMixture(2, binarize=2), np.hstack([X, X + 1])),
        (Mixture(naive.Exponential(), 2), abs(X)),
        (StudentMixture(3), X),
        (GaussianMixture(3, noise=True), dirty(0, 30)),
        (BayesianGaussianMixture(3), X),
    ],
)
def test_any_mixture_resamples(model, rows, tmp_path):
    result = model.set_params(random_state=0).fit(rows).bootstrap(rows, 20)
    assert 0 < result.standard_errors["weights"].max() < 0.2
    if not isinstance(model, BayesianGaussianMixture | Mixture):
        one_component = clone(model).set_params(n_components=1).fit(rows)
        assert one_component.likelihood_ratio_test(rows, 3).p_value == 1 / 4  # above every replicate
        model.save(tmp_path / "m")
        assert mixtura.load(tmp_path / "m").summary() == model.summary()


def test_failed_refits_are_reported(monkeypatch):
    model, original, calls = GaussianMixture(3, random_state=0).fit(X), bootstrap.refit_model, iter(range(99))
    monkeypatch.setattr(bootstrap, "refit_model", lambda *args: 1 / (next(calls) % 5) and original(*args))
    with pytest.warns(UserWarning, match="4 of 20 refits failed"):
        assert model.bootstrap(X, 20).failures == {"broke down": 4}
    assert "4 broke down" in model.summary()


def test_the_size_test():
    few, enough = (GaussianMixture(K, random_state=0).fit(X).likelihood_ratio_test(X, 39) for K in (2, 3))
    assert few.p_value == 1 / 40 < 0.05 < enough.p_value


def survey(n=3000):
    random = np.random.default_rng(0)
    age, town = random.normal(40, 10, n), random.choice(["east", "west"], n)
    keen = random.random(n) < special.expit(-4.5 + 0.08 * age + (town == "west"))
    answers = random.random((n, 12)) < np.where(keen, 0.95, 0.05)[:, None]
    return pl.DataFrame(answers), pl.DataFrame({"age": age, "town": town}), keen


def test_with_certain_classes_the_regression_is_logistic():
    from sklearn.linear_model import LogisticRegression

    answers, covariates, keen = survey()
    model = LatentClassModel(2, random_state=0).fit(answers, covariates=covariates)
    Z = np.column_stack([np.ones(3000), covariates["age"], covariates["town"] == "west"])
    plain = LogisticRegression(alpha=0, fit_intercept=False, solver="newton-cg", tol=1e-9).fit(Z, keen)
    p = plain.predict_proba(Z)[:, 1]
    assert model.terms_ == ["intercept", "age", "town = west"]
    assert_allclose(model.coefficients_[:, 1], plain.coef_[0], rtol=0.01)
    assert_allclose(
        model.standard_errors_[:, 1], np.sqrt(np.linalg.inv((Z.T * p * (1 - p)) @ Z).diagonal()), rtol=0.05
    )
    assert model.score_samples(answers, covariates).sum() == pytest.approx(model.log_likelihood_)
    with pytest.raises(ValueError, match=r"'age' is missing.* row 0"):
        model.fit(answers, covariates=covariates.with_columns(pl.col("age").shift()))


def test_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = [["c", "a", "b"][k] if i < 20 else None for i, k in enumerate(GROUPS)] + [None] * 100
    pl.DataFrame(dirty(0, 40)).with_columns(tag=pl.Series(known)).write_csv("t.csv")
    extras = "--json", "--labels", "l.csv", "--report", "r.html", "-o", "m"
    result = json.loads(run("fit", "t.csv", "-k", 3, "--noise", "--bootstrap", 20, "--test", 5, *extras).out)
    assert result["bootstrap"]["n_resamples"] == 20
    assert result["size_test"]["n_components"] == 3
    assert (pl.read_csv("l.csv")["cluster"][900:] == -1).mean() > 0.9
    assert "are noise" in (tmp_path / "r.html").read_text()
    assert json.loads(run("fit", "t.csv", "--model", "student", "--known", "tag", *extras).out)[
        "classes"
    ] == list("abc")
    assert json.loads(run("fit", "t.csv", "--model", "bayesian", *extras).out)["n_components"] == 10
    assert_refused(run("fit", "t.csv", "--known", "tag", "-k", 2), "3 classes")
    pl.concat(survey(500)[:2], how="horizontal").write_csv("s.csv")
    assert "town = west" in run("fit", "s.csv", "-k", 2, "--covariates", "age,town", *extras[1:]).out
    assert run("predict", "m", "s.csv").out == (tmp_path / "l.csv").read_text()


def test_resampling_refuses_other_rows_and_weights():
    weights = np.full(len(X), 10)
    model = GaussianMixture(3, random_state=0).fit(X, sample_weight=weights)
    for rows, own in (X, None), (X * 10, weights), (X[:70], weights[:70]):
        with pytest.raises(ValueError, match="the rows and the sample_weight of the fit"):
            model.bootstrap(rows, 5, sample_weight=own)
    assert model.partial_fit(X).bootstrap(X, 5).n_resamples == 5


def test_a_covariate_that_separates_has_no_finite_error():
    random = np.random.default_rng(0)
    keen = random.random(800) < 0.5
    answers = random.random((800, 5)) < np.where(keen, 0.85, 0.2)[:, None]
    with pytest.warns(UserWarning, match="separates the classes"):
        model = LatentClassModel(2, random_state=0).fit(answers, covariates=keen)
    assert np.isinf(model.standard_errors_[1, 1])
    assert "separates the classes" in model.report(answers, covariates=keen)


def test_known_labels_show_in_the_results(tmp_path):
    labels = np.where(np.arange(len(X)) % 10 == 0, GROUPS + 1, -1)
    labels[0] = labels[0] % 3 + 1
    model = GaussianMixture(3, random_state=0)
    result = model.fit_predict(X, labels=labels)
    assert_array_equal(model.classes_[result][::10], labels[::10])
    assert "0 is 1, 1 is 2" in model.summary()
    names = [None if own < 0 else "abc"[own - 1] for own in labels]
    pl.DataFrame(X, ["x", "y"]).with_columns(kind=pl.Series(names)).write_csv(tmp_path / "t.csv")
    run("fit", tmp_path / "t.csv", "--known", "kind", "--labels", tmp_path / "out.csv")
    assert (pl.read_csv(tmp_path / "out.csv")["cluster_label"] == np.array(list("abc"))[GROUPS]).mean() > 0.98
    with pytest.raises(ValueError, match="y contains NaN or None in row 1"):
        MixtureClassifier().fit(X, names)


def test_outliers_do_not_drag_a_student_report():
    model = StudentMixture(3, random_state=0).fit(rows := dirty(0, 200))
    scaled_weights = model.predict_proba(rows) * model._compute_latent_scale_weights(rows)
    assert_allclose(scaled_weights.T @ rows / scaled_weights.sum(axis=0)[:, None], model.means_, atol=0.01)
    assert "± scale" in model.summary()
    assert "much higher" in model.report(rows)


def test_a_variational_likelihood_is_on_the_scale_of_the_weights():
    model = BayesianGaussianMixture(3, random_state=0).fit(X, sample_weight=np.full(len(X), 0.25))
    assert model.log_likelihood_ == pytest.approx(model.score_samples(X).sum() / 4)
