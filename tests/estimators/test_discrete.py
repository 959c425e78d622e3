"""Bernoulli mixtures, latent classes, and a user's family."""

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from mixtura import BernoulliMixture, LatentClassModel, Mixture

RANDOM = np.random.default_rng(0)
GROUPS = (RANDOM.random(1500) < 0.3).astype(int)
MEANS = np.array([[0.9] * 6 + [0.1] * 6, [0.2] * 6 + [0.8] * 6])
BITS = RANDOM.random((1500, 12)) < MEANS[GROUPS]
SURVEY = {
    "colour": np.where(RANDOM.random(1500) < 0.1, "grey", np.array(["red", "blue"])[GROUPS]).tolist(),
    "smokes": BITS[:, 0].tolist(),
    "rating": (1 + RANDOM.binomial(4, 0.2 + 0.6 * GROUPS)).tolist(),
    "visits": RANDOM.poisson(2 + 9 * GROUPS).tolist(),
    "height": RANDOM.normal(160 + 15 * GROUPS, 6).tolist(),
}
for number, cells in enumerate(SURVEY.values()):
    cells[number::40] = [None] * len(cells[number::40])


@pytest.mark.parametrize(
    "container", [np.array, np.float32, np.int64, sparse.csr_matrix, sparse.csc_array, pl.DataFrame]
)
def test_bernoulli_recovers_its_means_from_any_container(container):
    model = BernoulliMixture(2, random_state=0).fit(container(BITS))
    assert_allclose(model.means_, MEANS, atol=0.06)
    assert_allclose(model.mean_, BITS.mean(axis=0), atol=1e-8)
    assert_allclose(model.covariance_, np.cov(BITS.T), atol=0.02)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_binarize_and_values_that_are_not_binary(container):
    grey = BITS * 200.0 + 20 * (np.arange(12) % 2)
    plain, cut = BernoulliMixture(random_state=0).fit(BITS), BernoulliMixture(binarize=127, random_state=0)
    assert_array_equal(cut.fit(container(grey)).means_, plain.means_)
    bad = BITS.astype(float)
    bad[1400, 7] = 0.25
    with pytest.raises(ValueError, match=r"Column 7 has the value 0\.25 in row 1400"):
        plain.predict(container(bad))


def test_a_certain_column_makes_no_row_impossible():
    model = BernoulliMixture(2, random_state=0).fit(np.column_stack([BITS, np.zeros(1500), np.ones(1500)]))
    assert -70 < model.score_samples([[*BITS[0], 1, 0]])[0] < -40


def test_bernoulli_samples_and_choice_of_size():
    rows, labels = BernoulliMixture.from_parameters([0.7, 0.3], MEANS, random_state=0).sample(4000)
    assert_allclose(rows[labels == 1].mean(axis=0), MEANS[1], atol=0.05)
    assert BernoulliMixture(range(1, 5), random_state=0).fit(rows).n_components_ == 2


@pytest.mark.parametrize(
    "frame", [pl.DataFrame, pd.DataFrame, lambda cells: pd.DataFrame(cells).convert_dtypes()]
)
def test_latent_classes_of_a_mixed_table(frame):
    model = LatentClassModel(2, {"visits": "poisson", "smokes": "bernoulli"}, random_state=0).fit(
        frame(SURVEY)
    )
    assert list(model.families_.values()) == [
        "categorical",
        "bernoulli",
        "categorical",
        "poisson",
        "gaussian",
    ]
    assert model.n_parameters_ == 1 + 2 * (2 + 1 + 4 + 1 + 2)
    assert_allclose(model.profiles_["visits"]["rate"], [2, 11], atol=0.4)
    joint = np.tile(np.log(model.weights_), (1500, 1))
    for name, cells in SURVEY.items():
        own = model.profiles_[name]
        for row, cell in ((row, cell) for row, cell in enumerate(cells) if cell is not None):
            if name == "height":
                joint[row] += stats.norm.logpdf(cell, own["mean"], np.sqrt(own["variance"]))
            else:
                joint[row] += (
                    stats.poisson.logpmf(cell, own["rate"]) if name == "visits" else np.log(own[cell])
                )
    densities, shares = naive.posterior(joint)
    assert_allclose(model.score_samples(frame(SURVEY)), densities, atol=1e-8)
    assert model.log_likelihood_ == pytest.approx(densities.sum())
    assert model.entropy_ == pytest.approx(stats.entropy(shares, axis=1).sum())
    assert "colour = blue" in model.summary()
    rows, labels = model.sample(3000)
    assert (model.predict(rows) == labels).mean() > 0.97


def test_fit_statistics_against_the_whole_table():
    rows = BITS[:, 4:8].astype(int)
    model = LatentClassModel(2, random_state=0).fit(rows)
    patterns = np.array(list(np.ndindex(2, 2, 2, 2)))
    observed, expected = (
        np.bincount(rows @ [8, 4, 2, 1], minlength=16),
        1500 * np.exp(model.score_samples(patterns)),
    )
    assert model.chi_squared_ == pytest.approx(stats.chisquare(observed, expected).statistic)
    assert model.g_squared_ == pytest.approx(stats.power_divergence(observed, expected, lambda_=0).statistic)
    assert model.degrees_of_freedom_ == 15 - 9
    weighted = LatentClassModel(2, random_state=0).fit(patterns, sample_weight=observed)
    assert weighted.log_likelihood_ == pytest.approx(model.log_likelihood_)


def test_too_many_parameters_are_reported():
    with pytest.warns(UserWarning, match="not identified: it has 11 free parameters.*at most 7"):
        assert "not identified" in LatentClassModel(3, random_state=0).fit(BITS[:, :3]).summary()


@pytest.mark.parametrize(
    ("column", "value"),
    [("colour", "green"), ("rating", 9), ("visits", -1), ("visits", 2.5), ("smokes", 2), ("height", "tall")],
)
def test_an_impossible_cell_is_named(column, value):
    model = LatentClassModel(2, {"visits": "poisson", "smokes": "bernoulli"}, n_init=1).fit(
        pl.DataFrame(SURVEY)
    )
    row = {name: [cells[10]] for name, cells in SURVEY.items()} | {column: [value]}
    with pytest.raises(ValueError, match=f"Column '{column}' has the value {value!r} in row 0"):
        model.predict(pl.DataFrame(row))


WAITS = RANDOM.exponential(np.array([[1, 10], [20, 0.5]])[GROUPS])


def test_a_users_family_gets_search_selection_and_samples():
    model = Mixture(naive.Exponential(), range(1, 5), random_state=0).fit(WAITS)
    assert (model.n_components_, model.n_parameters_) == (2, 5)
    assert_allclose(1 / model.params_, [[1, 10], [20, 0.5]], rtol=0.12)
    naive.assert_monotone(model)
    assert_allclose(model.sample(20_000)[0].mean(axis=0), WAITS.mean(axis=0), rtol=0.07)
    assert "params[1]" in model.summary()


def test_a_family_whose_step_is_wrong_is_reported():
    class Wrong(naive.Exponential):
        def maximize(self, totals, counts, rates):
            return super().maximize(totals, counts, rates) * (1 if rates is None else 9)

    with pytest.warns(UserWarning), pytest.warns(RuntimeWarning, match="lowered the likelihood"):  # noqa: PT030
        assert not Mixture(Wrong(), 2, random_state=0).fit(WAITS).converged_


def test_rows_that_a_family_cannot_explain_are_an_error():
    with pytest.raises(ValueError, match="impossible under the model"):
        Mixture(naive.Exponential(), 2).fit(-WAITS)
