"""A last row is removed only on proof, and with a note."""

import numpy as np
import pytest
from table_files import read_content

from mixtura.tables import reading
from mixtura.tables.table import ReadOptions

X = np.random.default_rng(0).uniform(10, 30, (40, 2)).round(2)
BODY = "grade,a,b\n" + "".join(f"{'Good' if a > 20 else 'Poor'},{a},{b}\n" for a, b in X)
SUMS = "{:.2f},{:.2f}\n".format(*X.sum(axis=0))
MEANS = "{:.1f},{:.1f}\n".format(*X.mean(axis=0))


@pytest.mark.parametrize(
    "footer",
    [f"Total,{SUMS}", f",{SUMS}", f"Average,{MEANS}", f"Sum:,{SUMS}Mean,{MEANS}", "\nSource: the lab\n"],
)
def test_proven_footer_is_removed(footer, tmp_path):
    table = read_content(tmp_path, BODY + footer).table
    assert table.frame.height == 40
    assert len(table.notes) == footer.strip().count("\n") + 1
    assert table.notes[-1].startswith("Removed row 4")


@pytest.mark.parametrize(
    "footer",
    [
        "Average,11,29\n",
        f"Average,11,29\nAverage,{MEANS}",
        "Total,11,29\n",
        "Good,900,900\n",
        ",,\nGood,,\n",
        "\nGood,,\n",
    ],
)
def test_unproven_footer_is_data(footer, tmp_path):
    table = read_content(tmp_path, BODY + footer).table
    assert table.frame.height == 40 + len(footer.split())


def test_totals_of_a_partitioned_file_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PARTITION_BYTES", 400)
    monkeypatch.setattr(reading, "MIN_PARTITION_ROWS", 1)
    for padding in range(0, 400, 19):  # which moves the last boundary
        (path := tmp_path / "table").write_text(BODY.replace("\n", "\n" * (padding + 1), 1) + f",{SUMS}")
        tables = [load() for load in reading.partition_file(str(path), ReadOptions())]
        assert len(tables) > 1
        assert sum(table.frame.height for table in tables) == 40
