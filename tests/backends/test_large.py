"""Files, memory maps and Dask give what memory gives."""

import gzip
import json
import os
import signal
import threading
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from mixtura import BernoulliMixture, GaussianMixture, KMeans, LatentClassModel, Scan, em, load
from mixtura.estimators import large, training
from mixtura.tables import reading

N, EDGES = 9000, [0, 0, 1, 700, 700, 5000, 9000]
X, GROUPS = naive.blobs([4000, 3000, 2000], [[0, 0, 0], [3, 1, 0], [0, 3, 3]])
X, GROUPS = X[np.argsort(GROUPS)], np.sort(GROUPS)
RANDOM = np.random.default_rng(0)
HOLED = np.where((RANDOM.random(X.shape) < 0.2) & (np.arange(N)[:, None] > 6000), np.nan, X)
BITS = (RANDOM.random((N, 30)) < RANDOM.uniform(0.1, 0.9, (3, 30))[GROUPS]).astype(float)
BITS[-5, 3] = np.nan
MIXED = pl.DataFrame(
    {
        "x": X[:, 0],
        "kind": np.array(["a", "b", "c"])[(GROUPS + (X[:, 1] > 2)) % 3],
        "late": X[:, 2].round().clip(1, 4) * (GROUPS > 0),
    }
)
START = {
    "weights_init": [0.3, 0.3, 0.4],
    "means_init": X[[0, 5000, 8000]],
    "precisions_init": 1.0 * np.array([np.eye(3)] * 3),
}
PROFILES = LatentClassModel(3, max_iter=1, n_init=1, random_state=0).fit(MIXED).profiles_
CASES = {
    "gaussian": (GaussianMixture(3, **START), pl.DataFrame(X)),
    "missing": (GaussianMixture(3, **START), pl.DataFrame(HOLED)),
    "kmeans": (KMeans(4, init=np.vstack([X[:3], [[99, 0, 0]]])), pl.DataFrame(X)),
    "bernoulli": (
        BernoulliMixture(3, weights_init=[0.3, 0.3, 0.4], means_init=0.25 + BITS[[0, 5000, 8000]] / 2),
        pl.DataFrame(BITS),
    ),
    "classes": (
        LatentClassModel(
            3, weights_init=[0.3, 0.3, 0.4], profiles_init=PROFILES, max_iter=30, accelerate=False
        ),
        MIXED,
    ),
    "patterns": (LatentClassModel(2, n_init=1, max_iter=9, random_state=0), pl.DataFrame(BITS[:, 4:10])),
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as own,
    ):
        yield own


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(reading, "PARTITION_BYTES", 2**16)
    monkeypatch.setattr(reading, "LARGE_FILE_BYTES", 2**17)
    monkeypatch.setattr(large, "MAPPED_BYTES", 2**16)


def uneven(table):
    return [table[a:b] for a, b in pairwise(EDGES)]


def folder(table, path, suffix="parquet"):
    (path := path / suffix).mkdir()
    for i, part in enumerate(uneven(table)):
        getattr(part, f"write_{suffix}")(path / f"{i}.{suffix}")
    return path


def assert_same(model, table, outside, **options):
    actual, expected = clone(model).fit(outside, **options), clone(model).fit(table, **options)
    assert_allclose(actual._get_locations(), expected._get_locations(), atol=1e-9, rtol=0)
    assert_allclose(actual.history_[-1], expected.history_[-1], rtol=1e-12)
    assert (actual.n_samples_, actual.events_) == (pytest.approx(expected.n_samples_), expected.events_)
    assert_array_equal(actual.predict(outside), expected.predict(table))
    assert actual.score(outside) == pytest.approx(expected.score(table))
    return actual


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_folders(name, suffix, tmp_path):
    assert_same(*CASES[name], folder(CASES[name][1], tmp_path, suffix))


@pytest.mark.parametrize("name", CASES)
def test_dask_frames(name, client):
    model, table = CASES[name]
    assert_same(model, table, dd.from_map(pl.DataFrame.to_pandas, uneven(table)))


@pytest.mark.parametrize("name", ["missing", "kmeans", "bernoulli"])
def test_weighted_arrays_and_memory_maps(name, client, tmp_path):
    model, rows = CASES[name][0], CASES[name][1].to_numpy()
    np.save(tmp_path / "rows.npy", rows)
    weights, lazy = RANDOM.random(N) * (np.arange(N) > 800), da.from_array(rows, (tuple(np.diff(EDGES)), 2))
    for outside in np.load(tmp_path / "rows.npy", "r"), lazy:
        fitted = assert_same(model, rows, outside, sample_weight=weights)
    assert isinstance(fitted.predict(lazy), da.Array)
    assert_allclose(
        clone(model).fit(lazy, sample_weight=da.from_array(weights))._get_locations(), fitted._get_locations()
    )


def test_patterns_that_are_too_many_to_gather(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_MAX_COLLECTED_PATTERNS", 0)
    table = CASES["patterns"][1]
    fitted = LatentClassModel(2, random_state=0).fit(folder(table, tmp_path))
    assert fitted.log_likelihood_ == pytest.approx(
        LatentClassModel(2, random_state=0).fit(table).log_likelihood_, abs=0.1
    )


def test_search_and_choice_on_sorted_rows(client, tmp_path):
    expected = GaussianMixture(3, covariance_type="EII", random_state=0).fit(X)
    for outside in da.from_array(X, (1000, 3)), folder(pl.DataFrame(X), tmp_path):
        result = GaussianMixture(range(1, 5), covariance_type=["EII", "VVV"], random_state=0).fit(outside)
        assert (result.n_components_, result.covariance_type_) == (3, "EII")
        assert result.bic(outside) == pytest.approx(expected.bic_, abs=0.5)
        assert_allclose(np.asarray(result.predict_proba(outside)).sum(axis=1), 1)
        assert_array_equal((means := KMeans(3, random_state=0).fit(outside)).labels_, means.predict(outside))


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    model, lazy = CASES["gaussian"][0], da.from_array(X, (1000, 3)) + 0
    expected, original, calls = clone(model).fit(lazy), em.loop.Step, []

    def step(*arguments):
        calls.append(None)
        if len(calls) == 4:
            threading.Timer(0.01, os.kill, (min(client.run(os.getpid).values()), signal.SIGKILL)).start()
        return original(*arguments)

    monkeypatch.setattr(em.loop, "Step", step)
    assert_array_equal(clone(model).fit(lazy).covariances_, expected.covariances_)
    client.wait_for_workers(2)


def test_bad_files_are_named(tmp_path):
    path = folder(pl.DataFrame(X), tmp_path)
    spoilt = {
        "Cannot read .*9.parquet": lambda out: out.write_bytes((path / "4.parquet").read_bytes()[:999]),
        "9.parquet does not match .* 'column_2'": pl.DataFrame(X[:, :2]).write_parquet,
        "infinity in row 2 of .*9.parquet": pl.DataFrame(
            X[:5] * [[1], [np.inf], [1], [1], [1]]
        ).write_parquet,
    }
    for message, write in spoilt.items():
        write(path / "9.parquet")
        with pytest.raises(ValueError, match=message.replace("infinity", "inf.*")):
            GaussianMixture(2).fit(path)


def test_columns_and_weights_by_name(tmp_path):
    (table := MIXED.with_columns(w=RANDOM.integers(3, size=N))).write_csv(tmp_path / "t.csv")
    actual = KMeans(2, init=[[0, 0], [3, 3]]).fit(Scan(tmp_path / "t.csv", ["x", "late"]), sample_weight="w")
    assert_allclose(
        actual.cluster_centers_,
        clone(actual).fit(table["x", "late"], sample_weight=table["w"]).cluster_centers_,
    )
    assert len(actual.labels_) == N


@pytest.mark.parametrize("where", ["file", "gz", "cluster"])
@pytest.mark.parametrize("model", ["gaussian", "kmeans", "latent-class"])
def test_the_command_streams(where, model, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pl.DataFrame(X.round(5)).with_columns(
        id=np.arange(N), note=pl.lit('a;"b"\nc'), kind=MIXED["kind"]
    )
    totals = ";".join(f"{total:.3f}".replace(".", ",") for total in X.round(5).sum(axis=0))
    text = "Survey\n\n" + table.write_csv(separator=";", decimal_comma=True) + f"{totals};Total\n"
    (tmp_path / "t.csv").write_bytes(gzip.compress(text.encode()) if where == "gz" else text.encode())
    extra = ["--scheduler", client.scheduler.address] * (where == "cluster")
    result = run(
        "fit",
        "t.csv",
        "-k",
        3,
        "--model",
        model,
        "--json",
        "--labels",
        "l.parquet",
        "-o",
        "m",
        "--report",
        "r.html",
        *extra,
    )
    assert result.status == 0, result.err
    assert "(an identifier): id" in result.err
    found, rows = json.loads(result.out), pl.read_parquet("l.parquet")
    assert found["n_rows"] == N
    assert rows["id", "note"].equals(table["id", "note"].cast(pl.String))
    assert_array_equal(rows["cluster"], load("m").predict(table[found["columns"]]))
    assert run("predict", "m", "t.csv").out.count("Survey") == 0
    assert run("predict", "m", "t.csv").out.count("cluster") == 1


def test_the_command_names_a_late_fault(tmp_path):
    (tmp_path / "t.csv").write_text(pl.DataFrame(X).write_csv() + "1,oops,3\n4,5,6\n")
    assert_refused(run("fit", tmp_path / "t.csv", "-k", 2), f"'oops' in row {N + 2}")
