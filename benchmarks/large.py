"""Out-of-core and distributed fits: Parquet, memory maps, Dask, and many components."""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl
from dask_ml import cluster as dask_ml
from distributed import Client, LocalCluster, wait

import mixtura
from benchmarks.harness import make_clusters, print_header, print_row, time_call, time_iteration

# RssAnon is the memory that the kernel cannot reclaim. It has no recorded peak, so a thread polls it.
MONITORED_FIT_SCRIPT = """
import re, sys, threading, time, mixtura
peak_kilobytes = 0
def read_status():
    return open("/proc/self/status").read()
def poll_memory():
    global peak_kilobytes
    while not time.sleep(0.02):
        peak_kilobytes = max(peak_kilobytes, int(re.search(r"RssAnon:\\s*(\\d+)", read_status())[1]))
threading.Thread(target=poll_memory, daemon=True).start()
model = mixtura.GaussianMixture(8, random_state=0)
start_time = time.perf_counter()
model.fit(sys.argv[1])
print(time.perf_counter() - start_time, model.n_iter_, peak_kilobytes / 1e3)
print(int(re.search(r"VmHWM:\\s*(\\d+)", read_status())[1]) / 1e3)
"""


def make_model(X, n_components, max_iter, covariance_type="full", **options):
    """Return a mixture that runs `max_iter` plain EM iterations from a fixed initialization."""
    if covariance_type == "full":
        identity = np.tile(np.eye(X.shape[1]), (n_components, 1, 1))
    else:
        identity = np.ones((n_components, X.shape[1]))
    defaults = {
        "tol": 0,
        "max_iter": max_iter,
        "accelerate": False,
        "reg_covar": 1e-6,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": np.asarray(X[:n_components]),
        "precisions_init": identity,
    }
    return mixtura.GaussianMixture(n_components, covariance_type=covariance_type, **defaults | options)


def time_e_step(X, n_components, max_iterations, **options):
    def fit_model(max_iter):
        return make_model(X, n_components, max_iter, **options).fit(X)

    return time_iteration(fit_model, 1, max_iterations)


def benchmark_parquet(directory):
    print_header(
        "Samples × 8, float32, in Parquet",
        "s, default fit",
        "iterations",
        "MB, anonymous",
        "MB with mapped pages",
    )
    block_path = directory / "block"
    data_path = directory / "data.parquet"
    pl.DataFrame(make_clusters(5_000_000, 8, 8, separation=6.0).astype(np.float32)).write_parquet(block_path)
    for n_copies in 2, 2, 20:  # the first fit compiles the kernels
        pl.scan_parquet([block_path] * n_copies).sink_parquet(data_path)
        output = subprocess.check_output([sys.executable, "-c", MONITORED_FIT_SCRIPT, data_path])
        print_row(f"{5_000_000 * n_copies:,}", *map(float, output.split()))


def benchmark_memory_map(directory):
    X = make_clusters(8_000_000, 8, 8)
    path = directory / "data.npy"
    np.save(path, X)
    X_mapped = np.load(path, "r")
    memory_seconds = time_e_step(X, 8, max_iterations=9)
    mapped_seconds = time_e_step(X_mapped, 8, max_iterations=9)
    print_header("An E step on 8,000,000 × 8, K = 8", "ms in memory", "ms on a memory map", "ratio")
    print_row("", memory_seconds * 1e3, mapped_seconds * 1e3, mapped_seconds / memory_seconds)


def compute_kmeans_labels(estimator_class, X, options):
    return estimator_class(32, **options).fit(X).labels_.compute()


def benchmark_dask():
    print_header("Dask, single-thread workers", "s per Gaussian E step", "s k-means", "× dask-ml")
    X = make_clusters(4_000_000, 16, 32)
    for n_workers in 1, 2:
        with (
            LocalCluster(
                n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster) as client,
        ):
            futures = client.scatter(np.array_split(X, 8))
            partitions = [da.from_delayed(future, (len(X) // 8, 16), float) for future in futures]
            X_dask = da.concatenate(partitions).persist()
            wait(X_dask)
            options = {"init": X[:32], "tol": 0, "max_iter": 20}
            compute_labels = partial(compute_kmeans_labels, X=X_dask, options=options)
            seconds = time_call(partial(compute_labels, mixtura.KMeans), repeats=1)[0]
            peer_seconds = time_call(partial(compute_labels, dask_ml.KMeans), repeats=0)[0]
            print_row(n_workers, time_e_step(X_dask, 32, max_iterations=4), seconds, peer_seconds / seconds)
    model = make_model(X, 32, max_iter=0).fit(X[:9999])
    em_model, params, backend = model._prepare(X[:9999])
    messages = (params, backend.reduce(em_model.sweep, params))
    kilobytes = (len(pickle.dumps(message)) / 1e3 for message in messages)
    print("\nD = 16, K = 32: parameters {:.0f} kB, statistics {:.0f} kB".format(*kilobytes))


def benchmark_component_skipping():
    print_header(
        "262,144 × 32, K = 1,024, diagonal", "ms per E step", "× the full E step", "error, nats per sample"
    )
    for separation in 12.0, 30.0, 2.0:
        centers = np.random.default_rng(0).normal(size=(1024, 32)) * separation / 32**0.5
        X = make_clusters(2**18, 32, 1024, separation=separation)
        options = {"covariance_type": "diag", "means_init": centers}
        seconds = time_e_step(X, 1024, max_iterations=7, skip_tol=1e-10, **options)
        exact_seconds = time_e_step(X, 1024, max_iterations=7, skip_tol=0, **options)
        log_likelihood = make_model(X, 1024, max_iter=2, skip_tol=1e-10, **options).fit(X).log_likelihood_
        exact_log_likelihood = make_model(X, 1024, max_iter=2, skip_tol=0, **options).fit(X).log_likelihood_
        error = abs(log_likelihood - exact_log_likelihood) / len(X)
        print_row(f"centers {1.4 * separation:.0f}σ apart", seconds * 1e3, exact_seconds / seconds, error)

    def fit_default_model():
        X = make_clusters(2**18, 32, 1024, separation=12.0)
        return mixtura.GaussianMixture(1024, covariance_type="diag").fit(X)

    print(f"\nA default fit at 17σ: {time_call(fit_default_model, repeats=0)[0]:.0f} s")


def main():
    benchmark_component_skipping()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_memory_map(Path(directory))
        benchmark_parquet(Path(directory))
    benchmark_dask()
