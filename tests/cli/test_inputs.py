"""Irregular input: nonstandard text files, the commands' output, duplicate rows and masked values."""

import json

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run

from mixtura import GaussianMixture, KMeans, LatentClassModel, load

X = naive.three_blobs()[0].round(3) + 20
ROWS = X.tolist()
FILES = {
    "unlabeled totals": "a,b\n" + "".join(f"{a},{b}\n" for a, b in [*ROWS, X.sum(axis=0).round(2).tolist()]),
    "R's write.table": '"a" "b"\n' + "".join(f'"{i}" {a} {b}\n' for i, (a, b) in enumerate(ROWS, 1)),
    "NumPy's savetxt": "# scan 1 of 2\n# a b\n" + "".join(f"{a} {b}\n" for a, b in ROWS),
    "row count header": "300\n" + "".join(f"{a} {b}\n" for a, b in ROWS),
    "mixed tabs and spaces": "".join(f"{a}{' ' if i % 2 else chr(9)}{b}\n" for i, (a, b) in enumerate(ROWS)),
    "units": "a,b\n" + "".join(f"{a} mm,{b}kg\n" for a, b in ROWS),
    "Markdown code fence": "```\na,b\n" + "".join(f"{a},{b}\n" for a, b in ROWS) + "```\n",
}


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_nonstandard_text_formats_give_the_same_means(name):
    record = json.loads(run("fit", "-", "-k", 1, "--json", stdin=FILES[name].encode()).out)
    assert record["n_rows"] == 300
    np.testing.assert_allclose(record["means"], [X.mean(axis=0)])


def test_command_output_is_valid_input():
    table = pl.DataFrame(
        {"sign": np.where(X[:, 0] > 26, "+", "=a"), "code": np.where(X[:, 1] > 26, "01", "02"), "x": X[:, 0]}
    )
    table.write_csv("t.csv")
    run("fit", "t.csv", "-k", 2, "-o", "m", "--labels", "l.csv")
    run("sample", "m", "-o", "s.csv")
    assert run("predict", "m", "s.csv").status == 0
    assert load("m").categories_ == {"sign": ["+", "=a"], "code": ["01", "02"]}
    assert json.loads(run("fit", "l.csv", "-k", 2, "--json").out)["columns"] == table.columns


def test_duplicate_rows_do_not_become_components():
    samples = np.random.default_rng(0).normal(size=(60, 2)).repeat(2, axis=0)
    assert GaussianMixture("auto", random_state=0).fit(samples).n_components_ < 4


def test_history_covers_a_complete_run():
    samples = naive.blobs([200, 150, 100], [[0, 0], [3, 1], [0, 3]])[0]
    assert len(GaussianMixture(3, random_state=0).fit(samples).history_) > 4
    assert np.ptp(KMeans(3, random_state=0).fit(samples).history_) > 0


def test_masks_intervals_and_unseen_categories():
    masked = np.ma.masked_equal(np.vstack([X, [-999, 20]]), -999)
    assert GaussianMixture(3, random_state=0).fit(masked).means_.min() > 0
    frame = pd.DataFrame({"bin": pd.cut(X[:, 0], 3), "x": X[:, 1]})
    LatentClassModel(2, handle_unknown="missing").fit(frame).save("m")
    unseen, missing = (load("m").score_samples(frame.assign(bin=value)) for value in ("other", None))
    np.testing.assert_array_equal(unseen, missing)
