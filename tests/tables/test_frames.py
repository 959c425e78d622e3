"""An estimator that is given a path sees every row and column of the file."""

import json
import os
import subprocess
import sys

import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import assert_refused, run
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import GaussianMixture, KMeans, LatentClassModel, Scan, StudentMixture
from mixtura.tables import columns

FRAME = pd.DataFrame(naive.three_blobs()[0].round(4) + 20, columns=["a", "b"])


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_wide_table_keeps_its_shape(suffix):
    X = np.random.default_rng(0).normal(size=(12, 2001))
    getattr(pl.DataFrame(X), f"write_{suffix}")(path := f"wide.{suffix}")
    assert_allclose(KMeans(1).fit(path).cluster_centers_[0], X.mean(axis=0))
    result = run("fit", path, "-k", 1, "--model", "kmeans", "--json", "--labels", "labels.csv")
    assert_allclose(json.loads(result.out)["means"][0], X.mean(axis=0))
    assert pl.read_csv("labels.csv").shape == (12, 2003)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (KMeans, "kmeans"),
        (GaussianMixture, "gaussian"),
        (StudentMixture, "student"),
        (LatentClassModel, "latent-class"),
    ],
)
def test_empty_rows_keep_results_aligned(estimator, name, weights):
    frame = FRAME.assign(w=1.0) if weights else FRAME.copy()
    frame.iloc[[0, 5, -1]] = np.nan
    frame.to_csv("rows.csv", index=False)
    is_filled = frame["a"].notna().to_numpy()
    model = estimator(3, random_state=0).fit("rows.csv", sample_weight=weights)
    expected = estimator(3, random_state=0).fit(FRAME[is_filled]).predict(FRAME[is_filled])
    labels = model.predict("rows.csv")
    assert model.n_samples_ == 297
    assert_array_equal(labels[is_filled], expected)
    if estimator is KMeans:
        assert_array_equal(model.labels_, labels)
        assert labels[~is_filled].tolist() == [-1] * 3
    options = ["--weights", weights] if weights else []
    result = run("fit", "rows.csv", "-k", 3, "--model", name, "--labels", "labels.csv", *options)
    assert result.status == 0, result.err
    assert_array_equal(pd.read_csv("labels.csv")["cluster"][is_filled], expected)


def test_removed_row_gives_one_warning():
    pd.concat([FRAME, FRAME.sum().to_frame().T]).to_csv("rows.csv", index=False)
    with pytest.warns(UserWarning, match=r"rows\.csv: Removed row 302") as warnings:
        model = KMeans(3, random_state=0).fit("rows.csv", sample_weight=np.ones(300))
    assert len(model.labels_) == 300
    assert warnings[0].filename == __file__


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.to_csv("rows"),
        lambda frame: frame.to_parquet("rows"),
        lambda frame: frame.to_feather("rows"),
        lambda frame: frame.rename_axis("customer").to_parquet("rows"),
        lambda frame: frame.rename_axis("customer").to_feather("rows"),
        lambda frame: frame.set_index(frame.index % 2, append=True).to_csv("rows"),
        lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, 3).to_parquet("rows"),
        lambda frame: pytest.importorskip("dask.dataframe").from_pandas(frame, 3).to_csv("rows/*.csv"),
    ],
)
def test_index_is_not_a_feature(write):
    write(FRAME.query("a > 19"))
    assert KMeans(3, random_state=0).fit("rows").feature_names_in_.tolist() == ["a", "b"]
    assert json.loads(run("fit", "rows", "-k", 3, "--json").out)["columns"] == ["a", "b"]


def test_typed_categories_equal_those_in_memory():
    frame = pl.DataFrame(
        {
            "region": ["NA", "na", "EU"] * 20,
            "code": ["01", "1"] * 30,
            "^id$": [2**60, 2**60 + 1] * 30,
            "*": [True, None, False] * 20,
        }
    )
    frame.write_parquet("rows.parquet")
    model = LatentClassModel(1).fit("rows.parquet")
    assert [len(labels) for labels in model.categories_.values()] == [3, 2, 2, 2]
    assert_allclose(model.score_samples("rows.parquet"), model.score_samples(frame))


def test_index_of_a_pyarrow_table_is_not_a_feature():
    table = pa.Table.from_pandas(FRAME.query("a > 19"))
    assert KMeans(3, random_state=0).fit(table).feature_names_in_.tolist() == ["a", "b"]


def test_blank_name_in_parquet_is_numbered():
    FRAME.rename(columns={"b": ""}).to_parquet("rows")
    assert json.loads(run("fit", "rows", "-k", 3, "--json").out)["columns"] == ["a", "column_2"]


def test_identifier_column_is_refused_before_its_labels_are_merged(monkeypatch):
    monkeypatch.setattr(columns, "_normalize_label", None)
    pl.DataFrame({"name": [f"user {index}" for index in range(10_001)], "a": 0.5}).write_csv("rows.csv")
    with pytest.raises(ValueError, match="'name' has more than the limit of 10,000 categories"):
        LatentClassModel(2).fit("rows.csv")


def test_scan_options_are_applied():
    FRAME.rename(columns={"a": "größe"}).to_csv("rows.csv", index=False, encoding="cp1252")
    with pytest.raises(ValueError, match="--encoding"):
        KMeans(3).fit("rows.csv")
    model = KMeans(3, random_state=0).fit(Scan("rows.csv", ["größe"], encoding="cp1252"))
    with pytest.raises(ValueError, match=r"'größe', which Scan\.columns omits"):
        model.predict(Scan("rows.csv", ["b"], encoding="cp1252"))


def test_unit_is_compared_with_that_of_the_fit():
    for name, unit in ("kilograms", " kg"), ("grams", " g"), ("percent", "%"), ("bare", ""):
        FRAME.assign(a=FRAME["a"].astype(str) + unit).to_csv(name, index=False)
    model = GaussianMixture(3, random_state=0).fit("kilograms")
    assert_array_equal(model.predict("bare"), model.predict("kilograms"))
    for method in model.predict, model.partial_fit:
        with pytest.raises(ValueError, match="'a' is in 'g', but was in 'kg'"):
            method("grams")
    with pytest.warns(UserWarning, match="'%' only in this file"):
        model.fit(FRAME).predict("percent")
    run("fit", "kilograms", "-k", 3, "-o", "model")
    assert_refused(run("predict", "model", "grams"), "'a' is in 'g', but was in 'kg'")


FORK_PROGRAM = """
import multiprocessing, mixtura
def fit_models(path):
    gaussian = mixtura.GaussianMixture(3, random_state=0).fit(mixtura.Scan(path, ["a", "b"]))
    latent_class = mixtura.LatentClassModel(2, random_state=0).fit(path)
    try:
        mixtura.KMeans(3).fit(path)
    except ValueError as error:
        return gaussian.predict(path).tolist(), latent_class.bic_, str(error)
paths = ["rows.csv", "rows.parquet"]
expected = list(map(fit_models, paths))
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(fit_models, paths).get(timeout=120) == expected != [None, None]
"""


@pytest.mark.skipif(os.name != "posix", reason="requires fork")
def test_forked_child_reads_files():
    frame = FRAME.assign(kind=["x", "y"] * 150)
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    result = subprocess.run([sys.executable, "-c", FORK_PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
