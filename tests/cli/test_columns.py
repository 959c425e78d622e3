from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run, run_fit
from table_cases import TABLE, X


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("t.csv")


def test_excluded_columns_are_reported_with_reasons():
    record = run_fit("t.csv", "-k", 3, "--weights", "count")
    assert record["left_out"] == {"id": "an identifier", "cluster": "text categories", "count": "the weights"}
    assert record["weights"][0] == pytest.approx(0.4)


def test_categorical_table_selects_a_latent_class_model():
    TABLE.select(kind="cluster", big=pl.col("x") > 6, code="count", y="y").write_csv("s.csv")
    record = run_fit("s.csv", "-k", 3, "-o", "m", "--family", "code=poisson")
    assert record["families"] == {
        "kind": "categorical",
        "big": "categorical",
        "code": "poisson",
        "y": "gaussian",
    }
    assert run("sample", "m", "-n", 50, "-o", "new.csv").status == 0
    assert pl.read_csv("new.csv").columns == ["kind", "big", "code", "y", "cluster"]
    Path("new.csv").write_text("kind,big,code,y\nB,TRUE,1,2.5\n\npurple,false,2,1.5\n")
    assert_refused(run("predict", "m", "new.csv"), "'kind' has the value 'purple' in row 4 of new.csv")


def test_bernoulli_model_requires_binary_columns():
    pl.DataFrame((X > 6).astype(int)).with_columns(never=0).write_csv("b.csv")
    assert np.shape(run_fit("b.csv", "-k", 2, "--model", "bernoulli")["means"]) == (2, 3)
    assert_refused(run("fit", "t.csv", "--model", "bernoulli"), "Column 'x' has the value")
