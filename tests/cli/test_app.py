import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run
from table_cases import TABLE, TRUE_LABELS


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("t.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv", "absent.csv: No such file"),
        ("fit empty.csv", "it is empty"),
        ("fit header.csv", "a header but no rows"),
        ("fit t.csv --columns x,z", "no column 'z'"),
        ("fit t.csv --labels absent/l.csv", "there is no directory"),
        ("fit t.csv --labels t.csv", "it is an input"),
        ("fit t.csv -o a --report a", "twice"),
        ("fit t.csv -k 0", "-k must be"),
        ("fit t.csv -k 500", "at least 500 rows"),
        ("fit t.csv --covariance round", "--covariance must be"),
        ("fit t.csv --model kmeans --covariance full", "applies to --model gaussian"),
        ("fit t.csv --model gaussian --columns cluster", "'cluster' must hold finite numbers"),
        ("fit t.csv --unknown", "No such option"),
        ("fit", "either a table or --example"),
        ("predict t.csv t.csv", "not a saved mixtura model"),
    ],
)
def test_usage_errors_print_one_line(arguments, message):
    Path("empty.csv").touch()
    Path("header.csv").write_text("x,y\n")
    assert_refused(run(*arguments.split()), message)
    assert sorted(path.name for path in Path().iterdir()) == ["empty.csv", "header.csv", "t.csv"]


def test_help_imports_no_numerical_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mixtura", "--help"], capture_output=True, text=True
    )
    assert "Examples:" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "polars", "numba"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_signal_during_a_write_leaves_no_file(name):
    program = f"""
import os, signal, mixtura.report, mixtura.cli.app
mixtura.report.render = lambda *_: os.kill(os.getpid(), signal.{name})
mixtura.cli.app.main()"""
    arguments = ["fit", "t.csv", "-k", "2", "-o", "m", "--labels", "l.csv", "--report", "r.html"]
    assert (
        subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True).returncode
        == 128 + signal.Signals[name]
    )
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_control_characters_do_not_reach_the_terminal():
    labels = np.array(["\x1b[2Jyes", "two\nlines", "\u202eno\x9b"])[TRUE_LABELS]
    pl.DataFrame({"\x1b[31mp": labels, "q\x07": labels}).write_csv("\x1b.csv")
    results = [run("fit", "\x1b.csv", "-k", 2, "-o", "m"), run("fit", "\x1b.csv", "--columns", "absent")]
    assert "\x1b[2Jyes" in run("predict", "m", "\x1b.csv").out  # a pipe gets the data unchanged
    results.append(run("predict", "m", "\x1b.csv", is_terminal=True))
    assert [result.status for result in results] == [0, 2, 0]
    for result in results:
        assert r"\x1b[31mp" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()
    assert r"two\nlines" in results[0].out
