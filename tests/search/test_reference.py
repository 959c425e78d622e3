"""Optima that mclust, poLCA and StepMix reached on public tables."""

import subprocess
import sys

import naive
import numpy as np
import pytest

from mixtura import BernoulliMixture, GaussianMixture, LatentClassModel

pytestmark = naive.needs_shared


def numbers(case, table):
    return table[case["columns"]].drop_nulls()


@pytest.mark.parametrize("name", ["test_hard_cases.py", "integrity"])
def test_acceptance_cases(name):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", naive.SHARED / "cases" / name]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]


def test_best_known_gaussian_optima():
    reached = []
    for case, table in naive.reference("gaussian"):
        model = GaussianMixture(case["k"], covariance_type=case["model"], random_state=0).fit(
            numbers(case, table)
        )
        assert model.n_parameters_ == case["n_parameters"]
        assert not any("has collapsed" in event for event in model.events_)
        assert (
            model.log_likelihood_ > min(case["sklearn_default_median"] or -np.inf, case["best_known"]) - 0.1
        )
        reached.append(model.log_likelihood_ > case["best_known"] - 0.1)
    assert np.mean(reached) >= 0.9


def test_structures_reproduce_mclust():
    exact_vve = {"iris.csv": -214.053208, "diabetes.csv": -2327.783916}  # mclust stops short of these
    for case, table in naive.reference("structures"):
        model = GaussianMixture(case["k"], covariance_type=case["model"], random_state=0)
        wanted = exact_vve[case["file"]] if case["model"] == "VVE" else case["log_likelihood"]
        assert model.fit(numbers(case, table)).log_likelihood_ > wanted - 0.01
        model.fit(numbers(case, table), start_labels=table[case["start_labels"]])
        assert (model.log_likelihood_, model.n_parameters_) == (
            pytest.approx(wanted, abs=0.01),
            case["n_parameters"],
        )


def test_missing_cells():
    for case, table in naive.reference("missing"):
        model = GaussianMixture(case["k"], random_state=0).fit(table[case["columns"]])
        assert model.log_likelihood_ == pytest.approx(case["best_known"], abs=0.01)


def test_selection_is_no_worse_than_mclusts():
    for case, table in naive.reference("selection"):
        model = GaussianMixture("auto", covariance_type="auto", random_state=0).fit(numbers(case, table))
        assert model.bic_ < case["bic"] + 0.001


@pytest.mark.parametrize("group", ["latent_class", "mixed"])
def test_latent_classes(group):
    for case, table in naive.reference(group):
        columns = case.get("columns") or case["gaussian_columns"] + case["categorical_columns"]
        model = LatentClassModel(case["k"], random_state=0).fit(table[columns])
        assert model.log_likelihood_ == pytest.approx(case["best_known"], abs=0.1)
        assert model.n_parameters_ == case["n_parameters"]


@pytest.mark.parametrize("seed", range(5))
def test_digits(seed):
    ((case, table),) = naive.reference("bernoulli")
    model = BernoulliMixture(3, random_state=seed).fit(table[:, :784])
    assert model.log_likelihood_ > case["best_known"] * 1.0002
    digits = table[:, 784].to_numpy()
    averages = np.array([table[:, :784].to_numpy()[digits == digit].mean(axis=0) for digit in (2, 3, 4)])
    assert (np.corrcoef(averages, model.means_)[:3, 3:].max(axis=1) > 0.97).all()
