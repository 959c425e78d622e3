"""Memory use, startup time, and the command line on a large CSV file."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import make_clusters, print_header, print_row, time_call

FIT_SCRIPT = (
    "import numpy, {0}; {0}.GaussianMixture(2).fit(numpy.random.default_rng(0).normal(size=(500, 2)))"
)
PEER_CSV_SCRIPT = """
import sys, pandas, sklearn.mixture
sklearn.mixture.GaussianMixture(8, random_state=0).fit(pandas.read_csv(sys.argv[1]))
"""
MEMORY_SCRIPT = """
import re, numpy, mixtura
def read_peak_kilobytes():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
rng = numpy.random.default_rng(0)
X = rng.normal(size=(10_000_000, 8))
centers = rng.normal(size=(8, 8))
mixtura.GaussianMixture(8).fit(X[:100_000])
for label in range(8):
    X[label::8] += centers[label]
baseline_kilobytes = read_peak_kilobytes()
mixtura.GaussianMixture(8, random_state=0).fit(X)
print((read_peak_kilobytes() - baseline_kilobytes) * 1024 / X.nbytes)
"""


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True).stdout


def main():
    print_header("Measure", "mixtura", "scikit-learn")
    with tempfile.TemporaryDirectory() as directory:
        run_fit = partial(run_python, "-c", FIT_SCRIPT.format("mixtura"), NUMBA_CACHE_DIR=directory)
        start_time = time.perf_counter()
        run_fit()
        print_row("First fit ever, s", time.perf_counter() - start_time, "")
        seconds = time_call(run_fit)[0]
        peer_seconds = time_call(partial(run_python, "-c", FIT_SCRIPT.format("sklearn.mixture")))[0]
        print_row("A later process, s", seconds, peer_seconds)
        print_row("`mixtura --help`, s", time_call(partial(run_python, "-m", "mixtura", "--help"))[0], "")
        memory_fraction = float(run_python("-c", MEMORY_SCRIPT))
        print_row("Memory in addition to X at 10,000,000 × 8", f"{memory_fraction:.1%}", "")
        for separation in 2.0, 6.0:
            path = Path(directory) / "large.csv"
            pl.DataFrame(make_clusters(2_000_000, 8, 8, separation=separation).round(6)).write_csv(path)
            seconds = time_call(partial(run_python, "-m", "mixtura", "fit", path, "-k", 8), repeats=1)[0]
            peer_seconds = time_call(partial(run_python, "-c", PEER_CSV_SCRIPT, path), repeats=0)[0]
            label = f"A CSV of 2,000,000 × 8, K = 8, centers {1.4 * separation:.0f}σ apart, s"
            print_row(label, seconds, peer_seconds)
