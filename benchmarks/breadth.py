"""Every method compared with its peer's, on shapes and input types that were not used for tuning."""

import itertools
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import skops.io
from scipy import sparse
from sklearn import cluster, mixture
from stepmix import StepMix
from threadpoolctl import threadpool_limits

import mixtura
from benchmarks.harness import (
    compute_geometric_mean,
    make_clusters,
    print_header,
    print_row,
    time_interleaved,
)

# (n_samples, n_features, n_components)
SHAPES = [
    (200, 1, 1),
    (200, 4, 3),
    (200, 30, 2),
    (3000, 10, 6),
    (1_000_000, 1, 1),
    (1_000_000, 5, 4),
    (100_000, 24, 1),
    (20_000, 3, 1024),
    (20_000, 200, 3),
    (4000, 512, 1),
    (4000, 512, 4),
]
INPUT_CONVERTERS = {
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
}


class Measurement(NamedTuple):
    speedup: float
    method: str
    case: str
    milliseconds: float


def dump_with_fsync(model, path):
    with open(path, "wb") as file:
        skops.io.dump(model, file)
        file.flush()
        os.fsync(file.fileno())


def generate_method_calls(model, peer, X, method_names):
    """Yield (name, call, peer call) for `method_names`, one-sample prediction, `sample`, `save` and `load`.

    The peer for serialization is skops, which also avoids pickle.
    """
    for name in method_names:
        yield name, partial(getattr(model, name), X), partial(getattr(peer, name), X)
    yield "predict one sample", partial(model.predict, X[:1]), partial(peer.predict, X[:1])
    if hasattr(model, "sample"):
        yield "sample", partial(model.sample, X.shape[0]), partial(peer.sample, X.shape[0])
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        peer_path = Path(directory, "peer")
        dump_with_fsync(peer, peer_path)
        yield "save", partial(model.save, model_path), partial(dump_with_fsync, peer, peer_path)
        trusted_types = skops.io.get_untrusted_types(file=peer_path)
        yield "load", partial(mixtura.load, model_path), partial(skops.io.load, peer_path, trusted_types)


def generate_gaussian_calls(X, n_components, covariance_type):
    values = np.asarray(X)
    n_features = X.shape[1]
    precisions = {
        "full": [np.eye(n_features)] * n_components,
        "tied": np.eye(n_features),
        "diag": np.ones((n_components, n_features)),
        "spherical": np.ones(n_components),
    }
    options = {
        "covariance_type": covariance_type,
        "tol": 0,
        "max_iter": 3,
        "reg_covar": 1e-2,
        "random_state": 0,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": values[:n_components].copy(),
        "precisions_init": np.array(precisions[covariance_type], values.dtype),
    }
    model = mixtura.GaussianMixture(n_components, accelerate=False, **options)
    peer = mixture.GaussianMixture(n_components, init_params="random_from_data", **options)
    yield "fit", partial(model.fit, X), partial(peer.fit, X)
    yield from generate_method_calls(
        model, peer, X, method_names=["predict", "predict_proba", "score_samples", "bic"]
    )


def generate_kmeans_calls(X, n_clusters, sample_weight=None):
    initial_centers = X[:n_clusters].toarray() if sparse.issparse(X) else np.array(X)[:n_clusters]
    options = {"n_init": 1, "tol": 0, "max_iter": 5}
    fit_arguments = (X, None, sample_weight)
    model = mixtura.KMeans(n_clusters, init=initial_centers, **options)
    peer = cluster.KMeans(n_clusters, init=initial_centers, **options)
    yield "fit", partial(model.fit, *fit_arguments), partial(peer.fit, *fit_arguments)
    yield from generate_method_calls(model, peer, X, method_names=["predict", "transform", "score"])
    model = mixtura.KMeans(n_clusters, random_state=0, **options)
    peer = cluster.KMeans(n_clusters, random_state=0, **options)
    yield "fit with k-means++", partial(model.fit, *fit_arguments), partial(peer.fit, *fit_arguments)


def generate_discrete_calls(shape, n_components, data_type, has_missing):
    X = np.random.default_rng(0).integers(2 if data_type == "binary" else 4, size=shape).astype(float)
    measurement = data_type
    if has_missing:
        X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
        measurement += "_nan"
    estimator_class = mixtura.BernoulliMixture if data_type == "binary" else mixtura.LatentClassModel
    model = estimator_class(n_components, n_init=1, max_iter=10, tol=0, accelerate=False, random_state=0)
    peer = StepMix(
        n_components, measurement=measurement, max_iter=10, abs_tol=0, progress_bar=0, random_state=0
    )
    yield "fit", partial(model.fit, X), partial(peer.fit, X)
    yield from generate_method_calls(model, peer, X, method_names=["predict", "predict_proba", "score"])


def generate_cases():
    for n_samples, n_features, n_components in SHAPES:
        X = make_clusters(n_samples, n_features, n_components)
        label = f"{n_samples} × {n_features}, K = {n_components}"
        for covariance_type in "full", "tied", "diag", "spherical":
            yield f"{covariance_type}, {label}", generate_gaussian_calls(X, n_components, covariance_type)
        yield f"k-means, {label}", generate_kmeans_calls(X, n_components)
    for input_type, convert in INPUT_CONVERTERS.items():
        for n_samples, n_features, n_components in (200, 4, 3), (200_000, 12, 5):
            X = convert(make_clusters(n_samples, n_features, n_components, separation=10))
            label = f"{n_samples} × {n_features}, K = {n_components}, {input_type}"
            yield f"full, {label}", generate_gaussian_calls(X, n_components, "full")
            yield f"k-means, {label}", generate_kmeans_calls(X, n_components)
    X = make_clusters(200_000, 12, 5)
    yield "k-means, 200000 × 12, K = 5, weights", generate_kmeans_calls(X, 5, np.abs(X[:, 0]))
    yield (
        "k-means, 50000 × 5000, K = 20, sparse",
        generate_kmeans_calls(sparse.random(50_000, 5000, density=0.004, format="csr", rng=0), 20),
    )
    with threadpool_limits(1):
        yield "full, 200000 × 12, K = 5, one thread", generate_gaussian_calls(X, 5, "full")
        yield "k-means, 200000 × 12, K = 5, one thread", generate_kmeans_calls(X, 5)
    for shape, data_type, has_missing in itertools.product(
        [(200, 6), (50_000, 25)], ["binary", "categorical"], [False, True]
    ):
        suffix = ", missing values" if has_missing else ""
        calls = generate_discrete_calls(shape, 4, data_type=data_type, has_missing=has_missing)
        yield f"{data_type}, {shape[0]} × {shape[1]}, K = 4{suffix}", calls


def main(case_filter=""):
    results = []
    for case, calls in generate_cases():
        if case_filter not in case:
            continue
        for method, call, peer_call in calls:
            seconds, peer_seconds = time_interleaved(
                call, peer_call, round_seconds=0.02, slow_call_seconds=0.3
            )
            results.append(Measurement(peer_seconds / seconds, method, case, milliseconds=seconds * 1e3))
    print_header("call", "cases", "geometric mean × peer", "worst × peer", "the worst case")
    for method in dict.fromkeys(result.method for result in results):
        method_results = sorted(result for result in results if result.method == method)
        mean_speedup = compute_geometric_mean([result.speedup for result in method_results])
        worst = method_results[0]
        print_row(method, len(method_results), mean_speedup, worst.speedup, worst.case)
    print_header("× peer", "call", "case", "ms")
    for result in sorted(results):
        if result.speedup < (2.5 if "one sample" in result.method else 1.1):
            print_row(*result)
