"""Slow, obvious versions of the fast routines, and data to try them on."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is absent")


def reference(group):
    """Each case of a group of reference values, with its table."""
    folder = SHARED / "data" / "tables"
    for case in json.loads((folder / "reference.json").read_text())[group]:
        yield case, pl.read_csv(folder / case["file"])


def blobs(sizes, means, seed=0, scales=1.0):
    """Shuffled rows and their groups."""
    random, means = np.random.default_rng(seed), np.asarray(means, float)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    scales = np.broadcast_to(scales, len(sizes))[groups, None]
    return means[groups] + scales * random.normal(size=(len(groups), means.shape[1])), groups


def three_blobs(seed=0):
    return blobs([150, 100, 50], [[0, 0], [12, 3], [4, 14]], seed)


def random_mixture(random, K, D):
    shapes = random.normal(size=(K, D, D)) / np.sqrt(D)
    return random.dirichlet(np.full(K, 5)), random.normal(size=(K, D)), shapes @ shapes.mT + 0.3 * np.eye(D)


def log_joint(X, weights, means, covariances):
    """ln p(observed cells, k), row by row."""
    out = np.tile(np.log(weights), (len(X), 1))
    seen = ~np.isnan(X)
    for pattern in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == pattern).all(axis=1)
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            density = multivariate_normal(mean[pattern], covariance[np.ix_(pattern, pattern)])
            out[rows, k] += density.logpdf(X[rows][:, pattern])
    return out


def posterior(joint):
    densities = logsumexp(joint, axis=1)
    return densities, np.exp(joint - densities[:, None])


def completed(x, mean, covariance):
    """The expected row, and the covariance of its missing cells, given the others."""
    gone = np.isnan(x)
    slopes = covariance[np.ix_(gone, ~gone)] @ np.linalg.inv(covariance[np.ix_(~gone, ~gone)])
    row, spread = x.copy(), np.zeros_like(covariance)
    row[gone] = mean[gone] + slopes @ (x[~gone] - mean[~gone])
    spread[np.ix_(gone, gone)] = covariance[np.ix_(gone, gone)] - slopes @ covariance[np.ix_(~gone, gone)]
    return row, spread


def em_step(X, row_weights, weights, means, covariances):
    """One step for full covariances, with missing cells."""
    shares = posterior(log_joint(X, weights, means, covariances))[1] * row_weights[:, None]
    new_means, new_covariances = [], []
    for share, mean, covariance in zip(shares.T, means, covariances, strict=True):
        rows, spreads = map(np.array, zip(*(completed(x, mean, covariance) for x in X), strict=True))
        new_means.append(np.average(rows, axis=0, weights=share))
        centered = rows - new_means[-1]
        new_covariances.append(np.average(centered[:, :, None] * centered[:, None] + spreads, 0, share))
    return shares.sum(axis=0) / shares.sum(), np.array(new_means), np.array(new_covariances)


def squared_distances(X, centres):
    return ((np.asarray(X, float)[:, None] - np.asarray(centres, float)) ** 2).sum(axis=2)


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def never_falls(history):
    return bool((np.diff(history) >= 0).all())


def assert_monotone(model, tolerance=0.0):
    """`em.run` discards a decreasing step, so a decrease shows in `converged_` and not in `history_`."""
    assert model.converged_, model.events_
    assert (np.diff(model.history_) >= -tolerance).all()


def compute_lloyd_history(X, centers, n_iterations):
    """Return the inertia after the first assignment, and then after each update and each assignment."""
    history = []
    for _ in range(n_iterations):
        distances = squared_distances(X, centers)
        labels = distances.argmin(axis=1)
        centers = np.array([X[labels == label].mean(axis=0) for label in range(len(centers))])
        history += [distances.min(axis=1).sum(), ((X - centers[labels]) ** 2).sum()]
    return np.array([*history, squared_distances(X, centers).min(axis=1).sum()])


class Exponential:
    """A user's family: independent waiting times, with a rate for each component and column."""

    def log_prob(self, X, rates):
        return np.log(rates).sum(axis=1) - X @ rates.T

    def summarize(self, X, responsibilities, rates):
        return responsibilities.T @ X

    def maximize(self, totals, counts, rates):
        return counts[:, None] / totals

    def n_parameters(self, rates):
        return rates.size

    def sample(self, rates, labels, random):
        return random.exponential(1 / rates[labels])


def point_drift(Y, X, kind, w, n_iter, beta=2.0, lam=2.0):
    """The moved source and σ², by figures 2 to 4 of Myronenko and Song (2010)."""
    (M, D), N, T = Y.shape, len(X), Y
    G = np.exp(-((Y[:, None] - Y) ** 2).sum(axis=2) / (2 * beta**2))
    variance = ((X - Y[:, None]) ** 2).mean()
    for _ in range(n_iter):
        P = np.exp(-((X - T[:, None]) ** 2).sum(axis=2) / (2 * variance))
        P /= P.sum(axis=0) + (2 * np.pi * variance) ** (D / 2) * w / (1 - w) * M / N
        P1 = P.sum(axis=1)
        mu_x, mu_y = P.sum(axis=0) @ X / P.sum(), P1 @ Y / P.sum()
        A, YPY = (X - mu_x).T @ P.T @ (Y - mu_y), (Y - mu_y).T @ np.diag(P1) @ (Y - mu_y)
        U, _, Vt = np.linalg.svd(A)
        R = U @ np.diag([1] * (D - 1) + [np.linalg.det(U @ Vt)]) @ Vt
        if kind == "nonrigid":
            T = Y + G @ np.linalg.solve(np.diag(P1) @ G + lam * variance * np.eye(M), P @ X - np.diag(P1) @ Y)
        else:
            matrices = {"rigid": R, "similarity": R * np.trace(A.T @ R) / np.trace(YPY)}
            T = (Y - mu_y) @ matrices.get(kind, A @ np.linalg.inv(YPY)).T + mu_x
        variance = (P * ((X - T[:, None]) ** 2).sum(axis=2)).sum() / (P.sum() * D)
    return T, variance
