import naive
import numpy as np
import polars as pl
import pytest
from commands import run, run_fit
from table_cases import TABLE, TRUE_LABELS


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("t.csv")


def test_example_requires_no_input_file():
    result = run("fit", "--example", "iris")
    assert "2 components, VEV" in result.out
    assert "Best of 126 candidates" in result.out
    assert "Left out (text categories): species" in result.err


@naive.needs_shared
def test_reference_datasets():
    assert "Log-likelihood -1130.26" in run("fit", naive.SHARED / "data/tables/faithful.csv", "-k", 2).out
    assert (
        run_fit(
            naive.SHARED / "data/tables/penguins.csv", "--report", "r.html", "--labels", "l.csv", "-o", "m"
        )["n_rows"]
        == 344
    )
    assert pl.read_csv("l.csv")["cluster"].count() == 344
    assert run_fit(naive.SHARED / "data/tables/election.csv", "-k", 3)["log_likelihood"] == pytest.approx(
        -21311.54, abs=0.1
    )


@pytest.mark.parametrize("model", ["gaussian", "kmeans", "latent-class"])
def test_labels_and_predict_recover_the_clusters(model):
    record = run_fit(
        "t.csv", "-k", "2-4", "--model", model, "--columns", "X, y", "--labels", "l.csv", "-o", "m"
    )
    assert (record["n_rows"], record["columns"], record["n_components"], record["converged"]) == (
        300,
        ["x", "y"],
        3,
        True,
    )
    assert {"covariance_type", "log_likelihood", "bic", "weights"} < record.keys()
    np.testing.assert_allclose(record["means"], [[0, 0], [12, 3], [4, 14]], atol=0.4)
    labels = pl.read_csv("l.csv", infer_schema=False)
    assert labels["id"].equals(TABLE["id"])
    assert labels["x"].cast(float).equals(TABLE["x"])
    assert set(labels["cluster"]) == {"'=a", "b", "c"}
    assert labels["mixtura_cluster"].cast(int).to_list() == TRUE_LABELS.tolist()
    shuffled = TABLE["y", "id", "x"].rename({"y": "Y"}).write_csv(separator=";", decimal_comma=True)
    predicted = pl.read_csv(run("predict", "m", "-", stdin=shuffled.encode()).out.encode(), separator=";")
    assert predicted["cluster"].to_list() == TRUE_LABELS.tolist()
