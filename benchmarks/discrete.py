"""Bernoulli mixtures and latent class models, compared with StepMix."""

from functools import partial

import numpy as np
from stepmix import StepMix

import mixtura
from benchmarks.harness import print_header, print_row, time_call, time_interleaved

N_ITERATIONS = 20


def make_binary_data(n_samples=60_000, n_features=784, n_components=10):
    """Sample binary features with the sparsity of handwritten digits."""
    rng = np.random.default_rng(0)
    means = rng.beta(0.3, 1.8, n_features) * rng.uniform(0.6, 1.0, (n_components, n_features))
    uniforms = rng.random((n_samples, n_features))
    return (uniforms < means[rng.integers(n_components, size=n_samples)]).astype(np.float64)


def make_categorical_data(n_samples=200_000, n_features=20, n_components=5):
    rng = np.random.default_rng(0)
    cumulative_probabilities = rng.dirichlet(np.full(4, 2.0), (n_components, n_features)).cumsum(axis=2)
    uniforms = rng.random((n_samples, n_features, 1))
    return (uniforms > cumulative_probabilities[rng.integers(n_components, size=n_samples)]).sum(axis=2)


def main():
    print_header(
        "Data",
        "K",
        f"ms, {N_ITERATIONS} iterations",
        "× StepMix",
        "× with k-means initialization",
        "ms, default",
        "× StepMix",
        "log-likelihood improvement",
    )
    for data_type, X, n_components, estimator_class in (
        ("binary", make_binary_data(), 10, mixtura.BernoulliMixture),
        ("categorical", make_categorical_data(), 5, mixtura.LatentClassModel),
    ):
        peer_options = {"measurement": data_type, "random_state": 0, "verbose": 0, "progress_bar": 0}
        model = estimator_class(
            n_components, n_init=1, tol=0, max_iter=N_ITERATIONS, accelerate=False, random_state=0
        )
        peer = StepMix(n_components, max_iter=N_ITERATIONS, abs_tol=0, rel_tol=0, **peer_options)
        default_model = estimator_class(n_components, random_state=0)
        default_peer = StepMix(n_components, **peer_options)
        # StepMix initializes with random responsibilities. Without start_labels, mixtura runs k-means first.
        random_labels = np.random.default_rng(1).integers(n_components, size=len(X))
        random_init_seconds, kmeans_init_seconds, peer_seconds = time_interleaved(
            partial(model.fit, X, start_labels=random_labels), partial(model.fit, X), partial(peer.fit, X)
        )
        default_seconds = time_call(partial(default_model.fit, X), repeats=2)[0]
        default_peer_seconds = time_call(partial(default_peer.fit, X), repeats=2)[0]
        assert model.n_iter_ == peer.n_iter_
        print_row(
            f"{len(X):,} × {X.shape[1]} {data_type}",
            n_components,
            random_init_seconds * 1e3,
            peer_seconds / random_init_seconds,
            peer_seconds / kmeans_init_seconds,
            default_seconds * 1e3,
            default_peer_seconds / default_seconds,
            (default_model.score(X) - default_peer.score(X)) * len(X),
        )
