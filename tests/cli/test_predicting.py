import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run
from table_cases import TABLE, TRUE_LABELS

from mixtura import MixtureClassifier


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("t.csv")


def test_saved_classifier_is_applied():
    MixtureClassifier(random_state=0).fit(TABLE["x", "y"], np.array(["p", "q", "r"])[TRUE_LABELS]).save("m")
    labels = pl.read_csv(run("predict", "m", "t.csv").out.encode())["mixtura_cluster_label"]
    assert labels.to_list() == np.array(["p", "q", "r"])[TRUE_LABELS].tolist()
    assert_refused(run("sample", "m"), "cannot be sampled")
