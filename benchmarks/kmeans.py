"""k-means: a complete fit of 20 iterations from the same initialization."""

from functools import partial

import faiss
import numpy as np
from sklearn import cluster

import mixtura
from benchmarks.harness import (
    compute_geometric_mean,
    make_clusters,
    print_header,
    print_row,
    time_interleaved,
)

# (n_samples, n_features, n_clusters)
HEADLINE_SHAPES = [(2**19, 3, 16), (2**17, 16, 64), (2**15, 128, 256)]
IRREGULAR_SHAPES = [(400_001, 1, 5), (200_003, 9, 3), (50_001, 45, 21), (20_011, 300, 10), (50_001, 20, 1000)]
N_ITERATIONS = 20


def fit_faiss(X, initial_centers):
    model = faiss.Kmeans(X.shape[1], len(initial_centers), niter=N_ITERATIONS, max_points_per_centroid=len(X))
    model.train(X, init_centroids=initial_centers)
    return model.assign(X)


def benchmark_shape(shape, dtype):
    """Print one row, and return the speedup over the fastest peer."""
    n_samples, n_features, n_clusters = shape
    X = make_clusters(n_samples, n_features, n_clusters).astype(dtype)
    options = {"init": X[:n_clusters].copy(), "n_init": 1, "tol": 0, "max_iter": N_ITERATIONS}
    model = mixtura.KMeans(n_clusters, **options)
    lloyd = cluster.KMeans(n_clusters, **options)
    elkan = cluster.KMeans(n_clusters, algorithm="elkan", **options)
    calls = [partial(estimator.fit, X) for estimator in (model, lloyd, elkan)]
    if dtype == "float32":
        calls.append(partial(fit_faiss, X, options["init"]))
    times = time_interleaved(*calls, round_seconds=0.3, slow_call_seconds=1.0)
    seconds, lloyd_seconds, elkan_seconds = times[:3]
    faiss_seconds = times[3] if dtype == "float32" else np.nan
    sklearn_seconds = min(lloyd_seconds, elkan_seconds)
    np.testing.assert_allclose(model.inertia_, lloyd.inertia_, rtol=1e-9 if dtype == "float64" else 1e-3)
    print_row(*shape, dtype, seconds * 1e3, sklearn_seconds / seconds, faiss_seconds / seconds)
    return np.nanmin([sklearn_seconds, faiss_seconds]) / seconds


def main():
    for shapes in HEADLINE_SHAPES, IRREGULAR_SHAPES:
        for dtype in "float64", "float32":
            print_header("N", "D", "K", "dtype", "ms", "× scikit-learn", "× faiss")
            speedups = [benchmark_shape(shape, dtype) for shape in shapes]
            print(f"\nGeometric mean: {compute_geometric_mean(speedups):.1f}× the fastest peer")
