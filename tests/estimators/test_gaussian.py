import tracemalloc

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import GaussianMixture, KMeans, match_components
from mixtura.families.structures import STRUCTURES

X, GROUPS = naive.three_blobs()
KINDS = [*STRUCTURES, "factor"]


def test_known_responsibilities():
    assert GaussianMixture.from_parameters([0.5, 0.5], [0, 5], [1, 1]).predict_proba([[2.5]])[
        0
    ] == pytest.approx(0.5)
    model = GaussianMixture.from_parameters([0.5, 0.5], [[1], [2]], [[[1]], [[1]]])
    assert model.predict_proba([[0]])[0, 0] == pytest.approx(0.818, abs=5e-4)


def test_parallel_groups_that_kmeans_cuts_across():
    rows, groups = naive.blobs([300, 300], [[0, 0], [0, 9]])
    rows = rows * [10, 0.3] @ [[0.8, 0.6], [-0.6, 0.8]]
    assert naive.same_partition(GaussianMixture(2, random_state=0).fit_predict(rows), groups)
    assert abs(np.corrcoef(KMeans(2, random_state=0).fit_predict(rows), groups)[0, 1]) < 0.3


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.booleans(), st.booleans())
def test_likelihood_never_falls_and_is_that_of_the_result(seed, kind, gaps, accelerate):
    rows = naive.blobs([80, 60], [[0, 0, 0], [2, 1, 0]], seed, [1, 2])[0]
    rows[:, 1:][np.random.default_rng(seed).random((140, 2)) < 0.15 * gaps] = np.nan
    model = GaussianMixture(
        2, covariance_type=kind, n_init=1, accelerate=accelerate, max_iter=5000, random_state=seed
    ).fit(rows)
    naive.assert_monotone(model)
    joint = naive.log_joint(rows, model.weights_, model.means_, model.covariances_)
    assert model.log_likelihood_ == pytest.approx(naive.posterior(joint)[0].sum())
    assert model.weights_[0] >= model.weights_[1]


@pytest.mark.parametrize("code", STRUCTURES)
def test_each_structure_holds(code):
    rows = naive.blobs([90, 70, 60], [[0, 0, 0], [9, 0, 0], [0, 9, 0]], scales=[1, 2, 0.5])[0] @ np.triu(
        np.ones((3, 3))
    )
    covariances = GaussianMixture(3, covariance_type=code, n_init=1, random_state=0).fit(rows).covariances_
    volumes = np.linalg.det(covariances) ** (1 / 3)
    shapes = np.linalg.eigvalsh(covariances) / volumes[:, None]
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(shapes, shapes[0]) == (code[1] != "V")
    assert np.allclose(shapes, 1) == (code[1] == "I")
    assert np.allclose(covariances, covariances * np.eye(3)) == (code[2] == "I")
    assert np.allclose(covariances @ covariances[0], covariances[0] @ covariances) == (code[2] != "V")


def test_factor_model_recovers_a_low_rank_covariance():
    random = np.random.default_rng(0)
    loadings, groups = random.normal(size=(2, 2, 40)), np.arange(1200) % 2
    rows = np.einsum("nq,nqd->nd", random.normal(size=(1200, 2)), loadings[groups]) + 0.3 * random.normal(
        size=(1200, 40)
    )
    model = GaussianMixture(2, covariance_type="factor", n_factors=2, random_state=0).fit(
        rows + 0.5 * groups[:, None]
    )
    assert naive.same_partition(model.predict(rows + 0.5 * groups[:, None]), groups)
    assert_allclose(model.noise_variances_, 0.09, rtol=0.3)
    assert model.n_parameters_ == 1 + 2 * (40 + 40 + 79)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    table = frame({"height": X[:, 0], "weight": X[:, 1]})
    model = GaussianMixture(3, random_state=0).fit(table)
    assert naive.same_partition(model.predict(table), GROUPS)
    assert "height (mean ± sd)" in model.summary()
    with pytest.raises(ValueError, match="Column 'name' is not numeric"):
        model.fit(frame({"height": [1.0, 2.0], "name": ["a", "b"]}))


@pytest.mark.parametrize("estimator", [GaussianMixture, KMeans])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.vstack([X, [0, np.inf]]), "infinity in row 300, column 1"),
        ([["a", "b"]] * 5, "string"),
        (np.empty((0, 2)), "0 sample"),
        (X[:2], "n_samples"),
        (X[:, 0], "2D array"),
        (X * 1e200, "Rescale|too large"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_alone(estimator, rows, message):
    model = estimator(3, random_state=0).fit(X)
    with pytest.raises(ValueError, match=message):
        model.fit(rows)
    assert naive.same_partition(model.predict(X), GROUPS)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(np.ones((4, 3)))


def test_more_components_than_distinct_rows():
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        GaussianMixture(3).fit(np.tile(X[:2], (5000, 1)))


def test_rows_and_columns_with_nothing_observed():
    model = GaussianMixture(3, random_state=0).fit(np.vstack([X, [np.nan] * 2]))
    assert model.n_samples_ == 300
    assert_allclose(model.predict_proba([[np.nan] * 2])[0], model.weights_)
    with pytest.raises(ValueError, match="Column 2 has no observed value"):
        model.fit(np.column_stack([X, np.full(300, np.nan)]))


@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 1e4), (np.float64, 1e200), (np.float32, 1e25)])
def test_far_rows_go_to_the_widest_component(dtype, far):
    rows = naive.blobs([200, 100], [[0, 0], [20, 0]], scales=[1, 3])[0].astype(dtype)
    model, distant = GaussianMixture(2, random_state=0).fit(rows), np.array([[-far, far], [0, 0]], dtype)
    assert_allclose(model.predict_proba(distant), [[0, 1], [1, 0]], atol=1e-6)
    assert_array_equal(model.predict(distant), [1, 0])
    assert model.score_samples(distant)[0] < -1e6


def test_samples_follow_the_model_in_random_order():
    model = GaussianMixture.from_parameters(
        *naive.random_mixture(np.random.default_rng(0), 2, 3), random_state=0
    )
    rows, labels = model.sample(40_000)
    assert labels[:2000].mean() == pytest.approx(model.weights_[1], abs=0.04)
    assert_allclose(np.cov(rows[labels == 1].T), model.covariances_[1], atol=0.06)
    assert_allclose(rows[labels == 1].mean(axis=0), model.means_[1], atol=0.04)


@pytest.mark.parametrize("estimator", [GaussianMixture, KMeans])
def test_match_components(estimator):
    a = estimator(3, random_state=0).fit(X)
    b = estimator(3, random_state=0).fit(X, sample_weight=np.array([1, 9, 5])[GROUPS])
    assert match_components(a, b).tolist() == [2, 0, 1]
    assert_array_equal(match_components(a, b)[a.predict(X)], b.predict(X))


def test_a_fit_holds_no_table_of_rows_by_components():
    rows = naive.blobs([250_000] * 4, 9 * np.eye(4, 8))[0]
    GaussianMixture(4, random_state=0).fit(rows[:20_000])
    tracemalloc.start()
    GaussianMixture(4, random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_kmeans_history_equals_lloyds(seed, K):
    centers = np.random.default_rng(seed).choice(X, K, replace=False)
    model = KMeans(K, init=centers).fit(X)
    assume(not model.events_)  # the reference does not relocate an empty cluster
    assert_allclose(model.history_, naive.compute_lloyd_history(X, centers, len(model.history_) // 2))
    assert model.inertia_ == pytest.approx(
        naive.squared_distances(X, model.cluster_centers_).min(axis=1).sum()
    )
