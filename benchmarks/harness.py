"""Timing, synthetic data and table output for the benchmark suites."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def time_call(call, repeats=3, budget_seconds=4.0):
    """Return the minimum time of repeated calls, and the last result. The first call also warms caches."""
    times = []
    time.sleep(0.2)  # a peer's threads busy-wait briefly after a call
    while sum(times) < budget_seconds / 4 or (
        len(times) <= repeats and sum(times[1:]) < budget_seconds and sum(times) < 12
    ):
        start_time = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start_time)
    return min(times), result


def time_interleaved(*calls, round_seconds=1.0, slow_call_seconds=6.0):
    """Return the minimum time of each call over three interleaved rounds, since the machine's speed drifts.

    A round repeats each call for `round_seconds`. A call that takes at least `slow_call_seconds` is skipped
    in the last round.
    """
    times = [[] for _ in calls]
    for round_index in range(3):
        for call_times, call in zip(times, calls, strict=True):
            time.sleep(round_seconds / 5)  # a peer's threads busy-wait briefly after a call
            round_start = time.perf_counter()
            while round_index < 2 or min(call_times) < slow_call_seconds:
                call_start = time.perf_counter()
                if call_start - round_start >= round_seconds:
                    break
                call()
                call_times.append(time.perf_counter() - call_start)
    return list(map(min, times))


def time_iteration(call, min_iterations, max_iterations):
    """Return the marginal time of one iteration of `call(n_iterations)`, which excludes the setup time."""
    short_seconds = time_call(partial(call, min_iterations), repeats=2)[0]
    long_seconds = time_call(partial(call, max_iterations), repeats=2)[0]
    return (long_seconds - short_seconds) / (max_iterations - min_iterations)


def make_clusters(n_samples, n_features, n_clusters, separation=2.0, seed=0):
    """Sample unit-variance Gaussians whose centers are about 1.4 * `separation` apart."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(n_clusters, n_features)) * separation / np.sqrt(n_features)
    return rng.normal(size=(n_samples, n_features)) + centers[rng.integers(n_clusters, size=n_samples)]


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*values):
    print("|", " | ".join(map(format_value, values)), "|", flush=True)


def format_value(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"


def compute_geometric_mean(ratios):
    return float(np.exp(np.nanmean(np.log(ratios))))


def run_r_script(script, **tables):
    """Run `script` with `Rscript` and return the numbers that it prints. `tables` become R data frames."""
    import polars as pl

    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            pl.DataFrame(table).write_csv(Path(directory) / name)
            script = f'{name} <- read.csv("{name}")\n{script}'
        process = subprocess.run(["Rscript", "-e", script], cwd=directory, check=True, capture_output=True)
    return [float(token) for token in process.stdout.split()]


def measure_peak_memory(command):
    """Run `command` and return its peak resident set size in bytes.

    A minimal parent process starts it, so that the measurement excludes this process's memory.
    """
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", script, *map(str, command)]))
