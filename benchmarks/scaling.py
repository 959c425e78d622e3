"""Growth of the time when one dimension of the input grows tenfold."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import mixtura
from benchmarks.harness import make_clusters, print_header, print_row, time_call


def time_path_fit(directory, suffix, row_count, column_count):
    """Time a fit of one iteration, which is mostly reading."""
    X = make_clusters(row_count, column_count, 2).round(4)
    path = directory / f"data.{suffix}"
    getattr(pl.DataFrame(X), f"write_{suffix}")(path)
    return time_call(partial(mixtura.KMeans(2, init=X[:2], max_iter=1).fit, path))[0]


def time_sample(category_count):
    codes = np.arange(10 * category_count)[:, None] % [category_count, 2]
    model = mixtura.LatentClassModel(2, "categorical", n_init=1, random_state=0).fit(codes)
    return time_call(partial(model.sample, 1_000_000))[0]


def report_growth(name, measure, size):
    seconds = measure(size)
    tenfold_seconds = measure(10 * size)
    print_row(name, f"{size:,}", seconds * 1e3, tenfold_seconds * 1e3, tenfold_seconds / seconds)


def main():
    print_header("Call", "Size", "ms", "ms at 10× the size", "Growth")
    with tempfile.TemporaryDirectory() as directory:
        for suffix in "csv", "parquet":
            for row_count in 100, 2000:
                measure = partial(time_path_fit, Path(directory), suffix, row_count)
                report_growth(f"`fit(path)` on {row_count:,} rows of {suffix}, by columns", measure, 2000)
        measure = partial(time_path_fit, Path(directory), "parquet", column_count=2000)
        report_growth("`fit(path)` on 2,000 columns of parquet, by rows", measure, 2000)
    report_growth("`LatentClassModel.sample(1_000_000)`, by categories", time_sample, 100)
