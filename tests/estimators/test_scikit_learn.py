"""Changing the import is the whole migration."""

import os
import subprocess
import sys
from pathlib import Path

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mixtura import (
    BayesianGaussianMixture,
    BernoulliMixture,
    GaussianMixture,
    KMeans,
    LatentClassModel,
    MixtureClassifier,
    StudentMixture,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = naive.blobs([200, 150, 100], [[0, 0, 0], [2, 1, 0], [0, 2, 2]])[0]


@parametrize_with_checks(
    [
        GaussianMixture(),
        KMeans(),
        BernoulliMixture(binarize=0.5),
        LatentClassModel(),
        BayesianGaussianMixture(),
        StudentMixture(),
        MixtureClassifier(GaussianMixture()),
    ]
)
def test_common_checks(estimator, check):
    check(estimator)


def test_scikit_learns_own_tests(tmp_path):
    modules = (
        "sklearn.mixture.tests.test_gaussian_mixture",
        "sklearn.mixture.tests.test_bayesian_mixture",
        "sklearn.cluster.tests.test_k_means",
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap_estimators", "--pyargs", *modules]
    environment = os.environ | {"PYTHONPATH": str(Path(naive.__file__).parent)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:]


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("steps", "tol"), [(1, 0), (25, 0), (100, 1e-3)])
def test_gaussian_iterates(kind, steps, tol):
    precisions = {
        "full": [np.eye(3)] * 3,
        "tied": np.eye(3),
        "diag": np.ones((3, 3)),
        "spherical": np.ones(3),
    }
    same = {"covariance_type": kind, "tol": tol, "max_iter": steps, "reg_covar": 1e-3}
    same |= {"weights_init": [0.2, 0.3, 0.5], "means_init": X[:3], "precisions_init": precisions[kind]}
    actual, expected = (
        GaussianMixture(3, accelerate=False, **same).fit(X),
        mixture.GaussianMixture(3, **same).fit(X),
    )
    for name in (name for name in vars(expected) if name.endswith("_")):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-8, err_msg=name)
    for method in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(actual, method)(X), getattr(expected, method)(X), atol=1e-8)


@pytest.mark.parametrize(("steps", "tol"), [(1, 0), (5, 0), (300, 0), (300, 1e-2)])
@pytest.mark.parametrize("stray", [0, 100], ids=["plain", "empty cluster"])
def test_kmeans_iterates(steps, tol, stray):
    same = {"init": X[:6] + np.eye(6, 1) * stray, "n_init": 1, "tol": tol, "max_iter": steps}
    actual, expected = KMeans(6, **same).fit(X), cluster.KMeans(6, **same).fit(X)
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, atol=1e-8)
    assert_array_equal(actual.labels_, expected.labels_)
    assert (actual.inertia_, actual.n_iter_) == (pytest.approx(expected.inertia_), expected.n_iter_)
    assert bool(actual.events_) == bool(stray)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(n_init=2, random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=3).fit(
        naive.three_blobs()[0]
    )
    assert search.best_params_ == {"gaussianmixture__n_components": 3}


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize(
    ("method", "steps", "tol"),
    [("kmeans", 200, 1e-2), ("random", 20, 0), ("k-means++", 1, 0), ("random_from_data", 20, 0)],
)
def test_bayesian_iterates(kind, prior, method, steps, tol):
    same = {"n_components": 5, "covariance_type": kind, "weight_concentration_prior_type": prior, "n_init": 1}
    same |= {"init_params": method, "tol": tol, "max_iter": steps, "reg_covar": 1e-3, "random_state": 1}
    actual, expected = (
        BayesianGaussianMixture(accelerate=False, **same).fit(X),
        mixture.BayesianGaussianMixture(**same).fit(X),
    )
    for name in (name for name in vars(expected) if name.endswith("_")):
        assert_allclose(
            np.squeeze(getattr(actual, name)),
            np.squeeze(getattr(expected, name)),
            atol=1e-7,
            rtol=1e-9,
            err_msg=name,
        )
    for name in "predict", "predict_proba", "score_samples":
        assert_allclose(getattr(actual, name)(X), getattr(expected, name)(X), atol=1e-7)
