"""partial_fit, checkpoints, and many components."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from mixtura import BernoulliMixture, GaussianMixture, KMeans, LatentClassModel, Mixture, em, match_components
from mixtura.families import pruning

X = naive.blobs([4000, 3000, 2000], [[9, 9, 9], [13, 10, 9], [9, 13, 13]])[0]
HOLED = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
BITS = np.random.default_rng(0).random((9000, 12)) < np.where(X[:, :1] > 11, 0.8, 0.2)
CASES = [
    *((GaussianMixture(3, covariance_type=kind), X) for kind in ("full", "tied", "diag", "VEV", "factor")),
    (GaussianMixture(3), HOLED),
    (KMeans(3), X),
    (BernoulliMixture(2), BITS),
    (LatentClassModel(3), np.column_stack([X, X[:, 1] > 11])),
    (
        Mixture(naive.Exponential(), 2),
        np.random.default_rng(0).exponential(np.where(X[:, :1] > 11, [9, 1], [1, 9])),
    ),
]


@pytest.mark.parametrize(("model", "rows"), CASES)
def test_batches_come_near_the_whole_fit(model, rows):
    model = clone(model).set_params(random_state=0)
    whole = clone(model).fit(rows)
    for batch in np.split(rows, [300, 301, *range(400, 9000, 200)]):
        model.partial_fit(batch)
    assert model.n_samples_ == pytest.approx(9000, abs=20)
    assert model.score(rows) == pytest.approx(whole.score(rows), rel=1e-3)
    assert_allclose(model.weights_[match_components(whole, model)], whole.weights_, atol=0.02)


def test_one_component_is_exact():
    model = GaussianMixture()
    for batch in np.array_split(X, 7):
        model.partial_fit(batch)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True), rtol=1e-10)


@pytest.mark.parametrize("model", [GaussianMixture(3), KMeans(3)])
def test_forgetting_follows_a_drift(model):
    for step, batch in enumerate(np.split(X, 45)):
        model.partial_fit(batch + 0.1 * min(step, 30), forgetting=0.5)
    assert_allclose(model.weights_ @ model._get_locations(), X.mean(axis=0) + 3, atol=0.3)
    with pytest.raises(ValueError, match="forgetting"):
        model.partial_fit(X, forgetting=1)


@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(5, random_state=0),
        KMeans(9, n_init=2, random_state=0),
        GaussianMixture([2, 4], random_state=0),
    ],
)
def test_a_checkpoint_resumes_to_the_same_bits(model, tmp_path, monkeypatch):
    path, original = tmp_path / "progress", em.loop.Step

    def dying(*arguments):
        if path.stat().st_size > 12_000:
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(em.loop, "Step", dying)
        with pytest.raises(KeyboardInterrupt):
            clone(model).fit(X, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-50])  # killed in mid-write
    with pytest.raises(ValueError, match="another fit"):
        clone(model).fit(X + 1e-3, checkpoint=path)
    resumed, plain = clone(model).fit(X, checkpoint=path), clone(model).fit(X)
    assert_array_equal(resumed._get_locations(), plain._get_locations())
    assert_array_equal(resumed.history_, plain.history_)
    assert not path.exists()


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    (path := tmp_path / "data.csv").write_text("a,b\n")
    with pytest.raises(ValueError, match="not a checkpoint"):
        KMeans(2).fit(X, checkpoint=path)
    assert path.read_text() == "a,b\n"


@given(
    st.integers(0, 99),
    st.sampled_from(["diag", "full", "spherical"]),
    st.sampled_from([0.0, 1e6]),
    st.sampled_from([1e-10, 1e-3]),
)
def test_skipping_is_within_its_bound(seed, kind, offset, tolerance):
    random, K, D = np.random.default_rng(seed), 150, 2 + seed % 9
    weights, means, covariances = naive.random_mixture(random, K, D)
    covariances += 5 * (seed % 2) * np.eye(D)  # nearly round ones have a bound of their own
    covariances = {
        "full": covariances,
        "diag": covariances.diagonal(axis1=1, axis2=2),
        "spherical": covariances[:, 0, 0],
    }[kind]
    exact, quick = (
        GaussianMixture.from_parameters(
            weights, 200 / D * means + offset, covariances, skip_tol=each, random_state=0
        )
        for each in (0, tolerance)
    )
    rows = np.vstack([exact.sample(1500)[0], [[1e4] * D, [-1e25] * D]])
    assert_allclose(quick.score_samples(rows), exact.score_samples(rows), atol=tolerance, rtol=1e-13)
    assert_allclose(quick.predict_proba(rows), exact.predict_proba(rows), atol=tolerance, rtol=0)
    assert_array_equal(quick.predict(rows), exact.predict(rows))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_fit_with_many_components_skips(dtype, monkeypatch):
    centers = 10 * np.random.default_rng(0).normal(size=(260, 8))
    rows, original, skipped = (
        naive.blobs([160] * 260, centers)[0].astype(dtype),
        pruning.compute_pruned_posterior,
        [],
    )
    monkeypatch.setattr(
        pruning, "compute_pruned_posterior", lambda *a: skipped.append(result := original(*a)) or result
    )
    quick, exact = (
        GaussianMixture(260, covariance_type="diag", skip_tol=each, random_state=0).fit(rows)
        for each in (1e-10, 0)
    )
    assert skipped
    assert None not in skipped
    assert quick.log_likelihood_ == pytest.approx(exact.log_likelihood_, abs=1e-6 * len(rows))
    assert np.linalg.norm(centers[:, None] - quick.means_, axis=2).min(axis=1).max() < 0.7
