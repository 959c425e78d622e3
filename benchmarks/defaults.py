"""Default fits, including the search, compared with scikit-learn's defaults."""

from functools import partial

import numpy as np
from sklearn import cluster, mixture

import mixtura
from benchmarks.harness import (
    compute_geometric_mean,
    make_clusters,
    print_header,
    print_row,
    time_call,
    time_interleaved,
)

# (n_samples, n_features, n_components)
SHAPES = [
    (50_000, 2, 3),
    (50_000, 5, 8),
    (100_000, 2, 20),
    (100_000, 16, 10),
    (60_000, 40, 6),
    (1_000_000, 4, 5),
]


def make_anisotropic_clusters(n_samples, n_features, n_clusters, seed):
    """Sample Gaussians with unequal weights and random covariances."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(n_clusters, n_samples, p=rng.dirichlet(np.full(n_clusters, 3.0)))
    X = np.empty((n_samples, n_features))
    for label in range(n_clusters):
        mask = labels == label
        transform = rng.normal(size=(n_features, n_features)) / np.sqrt(n_features)
        deviations = rng.normal(size=(np.sum(mask), n_features)) @ transform
        X[mask] = deviations + rng.normal(size=n_features) * 5 / n_features**0.5
    return X


def generate_datasets(seed=0):
    for shape in SHAPES:
        yield shape, "overlapping", make_clusters(*shape, separation=2.0, seed=seed)
        yield shape, "separated", make_clusters(*shape, separation=12.0, seed=seed)
        yield shape, "anisotropic", make_anisotropic_clusters(*shape, seed=seed)


def fit_new_model(estimator_class, X, **options):
    return estimator_class(**options).fit(X)


def benchmark_gaussian_mixture(seed=0):
    print_header("N", "D", "K", "clusters", "ms", "× scikit-learn", "log-likelihood improvement")
    speedups = []
    for (n_samples, n_features, n_components), geometry, X in generate_datasets(seed):
        fit = partial(fit_new_model, X=X, n_components=n_components, random_state=seed)
        seconds, model = time_call(partial(fit, mixtura.GaussianMixture), repeats=1)
        peer_seconds, peer = time_call(partial(fit, mixture.GaussianMixture), repeats=1)
        speedups.append(peer_seconds / seconds)
        improvement = (model.score(X) - peer.score(X)) * n_samples
        print_row(n_samples, n_features, n_components, geometry, seconds * 1e3, speedups[-1], improvement)
    print(f"\nGeometric mean: {compute_geometric_mean(speedups):.1f}× scikit-learn")


def benchmark_kmeans(seed=0):
    print_header("N", "D", "K", "clusters", "ms", "× scikit-learn, n_init=10", "inertia reduction, %")
    for (n_samples, n_features, n_clusters), geometry, X in generate_datasets(seed):
        model = mixtura.KMeans(n_clusters, random_state=seed)
        peer = cluster.KMeans(n_clusters, n_init=10, random_state=seed)
        seconds, peer_seconds = time_interleaved(
            partial(model.fit, X), partial(peer.fit, X), round_seconds=0.15, slow_call_seconds=0.4
        )
        reduction = 100 * (1 - model.inertia_ / peer.inertia_)
        print_row(
            n_samples, n_features, n_clusters, geometry, seconds * 1e3, peer_seconds / seconds, reduction
        )


def benchmark_missing_values():
    print_header("Missing values at 131,072 × 8, K = 16", "ms per E step", "× the time on complete data")
    X = make_clusters(2**17, 8, 16)
    times = []
    initial_params = {
        "weights_init": np.full(16, 1 / 16),
        "means_init": X[:16],
        "precisions_init": np.tile(np.eye(8), (16, 1, 1)),
    }
    for missing_fraction in 0.0, 0.1, 0.3:
        X_missing = np.where(np.random.default_rng(0).random(X.shape) < missing_fraction, np.nan, X)
        model = mixtura.GaussianMixture(16, tol=0, max_iter=40, accelerate=False, **initial_params)
        times.append(time_call(partial(model.fit, X_missing))[0] / 41)  # max_iter + 1 E steps
        print_row(f"{missing_fraction:.0%}", times[-1] * 1e3, times[-1] / times[0])


def main():
    benchmark_gaussian_mixture()
    benchmark_kmeans()
    benchmark_missing_values()
