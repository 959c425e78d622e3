"""Gaussian EM: a complete fit of 20 iterations from the same initialization."""

from contextlib import suppress

import daal4py
import numpy as np
from sklearn import mixture

import mixtura
from benchmarks.harness import (
    compute_geometric_mean,
    make_clusters,
    print_header,
    print_row,
    time_call,
    time_interleaved,
)

# (n_samples, n_features, n_components, covariance_type)
HEADLINE_SHAPES = [
    (2**19, 2, 8, "full"),
    (2**17, 8, 16, "full"),
    (2**16, 16, 32, "full"),
    (2**15, 64, 16, "full"),
    (2**16, 32, 64, "diag"),
    (2**14, 128, 256, "diag"),
]
IRREGULAR_SHAPES = [
    (300_001, 1, 5, "full"),
    (200_003, 3, 7, "full"),
    (100_003, 11, 9, "full"),
    (50_001, 27, 13, "full"),
    (20_011, 101, 5, "full"),
    (100_003, 7, 19, "diag"),
    (30_011, 75, 33, "diag"),
]
N_ITERATIONS = 20


def benchmark_shape(shape, dgemm_rate, separation=2.0):
    """Print one row, and return the speedup over scikit-learn: as measured, and at `dgemm_rate` FLOP/s."""
    n_samples, n_features, n_components, covariance_type = shape
    is_full = covariance_type == "full"
    X = make_clusters(n_samples, n_features, n_components, separation=separation)
    weights = np.full(n_components, 1 / n_components)
    means = X[:n_components].copy()
    identity = (
        np.tile(np.eye(n_features), (n_components, 1, 1)) if is_full else np.ones((n_components, n_features))
    )
    options = {"covariance_type": covariance_type, "tol": 0, "max_iter": N_ITERATIONS, "reg_covar": 1e-6}
    options |= {"weights_init": weights, "means_init": means, "precisions_init": identity}
    model = mixtura.GaussianMixture(n_components, accelerate=False, **options)
    # scikit-learn runs init_params even when initial parameters are given; this is its cheapest method.
    peer = mixture.GaussianMixture(n_components, init_params="random_from_data", **options)
    storage = "full" if is_full else "diagonal"
    onedal_em = daal4py.em_gmm(
        n_components, maxIterations=N_ITERATIONS, accuracyThreshold=0.0, covarianceStorage=storage
    )
    onedal_iterations = []

    def fit_onedal():
        with suppress(RuntimeError):  # oneDAL raises this for some shapes
            result = onedal_em.compute(X, weights[None], means, list(map(np.atleast_2d, identity)))
            onedal_iterations.append(result.nIterations.item())

    seconds, onedal_seconds, peer_seconds = time_interleaved(
        lambda: model.fit(X), fit_onedal, lambda: peer.fit(X)
    )
    onedal_seconds *= N_ITERATIONS / onedal_iterations[0] if onedal_iterations else np.nan
    np.testing.assert_allclose(model.lower_bound_, peer.lower_bound_, rtol=1e-8)
    # Whitening and the scatter matrix each cost a triangular product (full) or an elementwise one (diag).
    flops_per_pair = 2 * n_features * (n_features + 3) if is_full else 8 * n_features
    flops = N_ITERATIONS * n_samples * n_components * flops_per_pair
    print_row(
        *shape,
        seconds * 1e3,
        peer_seconds / seconds,
        onedal_seconds / seconds,
        flops / seconds / 1e9,
        f"{flops / seconds / dgemm_rate:.0%}",
    )
    return peer_seconds / seconds, peer_seconds / (flops / dgemm_rate)


def main():
    matrix = np.random.default_rng(0).normal(size=(2000, 2000))
    dgemm_rate = 2 * 2000**3 / time_call(lambda: matrix @ matrix, budget_seconds=12)[0]
    print(f"dgemm: {dgemm_rate / 1e9:.0f} GFLOP/s")
    for shapes, separation in (HEADLINE_SHAPES, 2.0), (IRREGULAR_SHAPES, 2.0), (HEADLINE_SHAPES[2:4], 20.0):
        print_header("N", "D", "K", "type", "ms", "× scikit-learn", "× oneDAL", "GFLOP/s", "of dgemm")
        results = [benchmark_shape(shape, dgemm_rate, separation) for shape in shapes]
        speedup, dgemm_speedup = map(compute_geometric_mean, zip(*results, strict=True))
        print(f"\n{'Overlapping' if separation < 5 else 'Separated'} clusters. Geometric mean: ", end="")
        print(f"{speedup:.1f}× scikit-learn; at dgemm's rate {dgemm_speedup:.1f}×")
