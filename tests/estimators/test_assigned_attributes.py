"""Programs written for scikit-learn assign fitted attributes, and pass frames as they have them."""

import datetime
import pickle

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

from mixtura import BernoulliMixture, GaussianMixture, KMeans, LatentClassModel, load

X = naive.three_blobs()[0]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(
            (GaussianMixture(3, covariance_type=kind), name)
            for kind in ("full", "tied", "diag", "spherical")
            for name in ("weights_", "means_", "precisions_cholesky_")
        ),
        (GaussianMixture(3, covariance_type="factor"), "noise_variances_"),
        (KMeans(3), "cluster_centers_"),
        (BernoulliMixture(2, binarize=1), "means_"),
        (LatentClassModel(3), "weights_"),
    ],
)
def test_an_attribute_of_the_wrong_shape_is_refused(model, name):
    model.set_params(n_init=1, random_state=0).fit(X)
    setattr(model, name, getattr(model, name)[..., :-1])
    for rows in X, X[:1]:
        with pytest.raises(ValueError, match=r"has the shape|one entry for each"):
            model.predict(rows)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_model_made_of_assigned_attributes(kind):
    expected = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    actual = GaussianMixture(3, covariance_type=kind, random_state=0)
    actual.weights_, actual.means_, actual.covariances_ = (
        expected.weights_,
        expected.means_,
        expected.covariances_,
    )
    rows, labels = actual.sample(60_000)
    component_variances = actual._variances()[0]
    assert_allclose(rows[labels == 0].var(axis=0), component_variances, rtol=0.06)
    actual.precisions_cholesky_ = expected.precisions_cholesky_
    assert actual.bic(X) == pytest.approx(expected.bic(X))


def test_sampling_from_collinear_float32_columns():
    rows = (X[:, :1] * [1, 3, -7] * 1000).astype(np.float32)
    drawn = GaussianMixture(2, random_state=0).fit(rows).sample(500)[0]
    assert_allclose(drawn[:, 1], 3 * drawn[:, 0], atol=0.02 * rows[:, 1].std())


def test_centres_as_a_list_keep_their_precision():
    model = KMeans(2).fit(X)
    model.cluster_centers_ = (centers := 1e6 + X[:2]).tolist()
    rows = (1e6 + X).astype(np.float32)
    assert_allclose(model.transform(rows), np.linalg.norm(rows[:, None] - centers, axis=2))


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_one_row_has_the_same_bits_after_loading(kind, tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 7))
    model = GaussianMixture(2, covariance_type=kind, n_init=1, random_state=0).fit(rows)
    model.save(tmp_path / "model")
    for again in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        for row in rows[:30, None]:
            assert_array_equal(again.predict_proba(row), model.predict_proba(row))


@pytest.mark.parametrize("estimator", [GaussianMixture, KMeans, LatentClassModel])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("origin", [datetime.datetime(2020, 1, 1), datetime.timedelta()])
def test_times_are_refused_by_name(estimator, frame, origin):
    times = [origin + datetime.timedelta(days=day) for day in range(len(X))]
    with pytest.raises(ValueError, match=r"Column 'when' .* convert it to a number"):
        estimator(2).fit(frame({"x": X[:, 0], "when": times}))


@pytest.mark.parametrize("estimator", [GaussianMixture, KMeans, LatentClassModel])
def test_a_lazy_frame_is_refused(estimator):
    with pytest.raises(ValueError, match=r"X\.collect"):
        estimator(2).fit(pl.DataFrame(X).lazy())


def test_a_latent_class_model_refuses_a_number_too_large_to_square():
    with pytest.raises(ValueError, match="too large to square"):
        LatentClassModel(2, random_state=0).fit(X).predict_proba(X[:1] * 1e200)


def test_an_attribute_changed_in_place_takes_effect():
    model = GaussianMixture(3, random_state=0).fit(X)
    before = model.score_samples(X[:5])
    model.means_ += 4
    assert_allclose(model.score_samples(X[:5] + 4), before)
