"""The evidence lower bound on a mixture's log-likelihood (Bishop, section 9.4)."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, xlogy

from mixtura import em
from mixtura.arrays import Array
from mixtura.backends import Backend, Chunk
from mixtura.families.distribution import OutputFlags
from mixtura.models.mixture import MixtureModel, MixtureParams


class Decomposition(NamedTuple):
    expected_log_likelihood: float  # Q (9.30)
    elbo: float  # Q plus the entropy of q (9.71)
    kl_divergence: float  # of q from the posterior (9.72)


def decompose_likelihood(chunk: Chunk, model: MixtureModel, params: MixtureParams, q: Array) -> Decomposition:
    """Decompose ln p(X) for the responsibilities `q` (n_samples, K)."""
    log_joint = np.asarray(model.family.log_joint(chunk.X, params.weights, params.components), np.float64)
    log_posterior = log_joint - logsumexp(log_joint, axis=1, keepdims=True)
    weighted_q = q if chunk.weights is None else q * chunk.weights[:, None]

    def compute_expectation(values: Array) -> float:
        return float((weighted_q * np.where(q > 0, values, 0)).sum())

    expected_log_likelihood = compute_expectation(log_joint)
    entropy = -float(xlogy(weighted_q, q).sum())
    kl_divergence = -entropy - compute_expectation(log_posterior)
    return Decomposition(expected_log_likelihood, expected_log_likelihood + entropy, kl_divergence)


def trace_half_steps(model: MixtureModel, fit: em.Fit, data: Backend) -> list[dict[str, Any]]:
    """Repeat a plain run, and return the log-likelihood and its bound after each E step and each M step."""

    def decompose_iteration(
        chunk: Chunk, before: MixtureParams, after: MixtureParams
    ) -> tuple[Decomposition, ...]:
        posterior = model.family.posterior(
            chunk._replace(weights=None), *before, OutputFlags(responsibilities=True), model.hard
        )
        q = posterior.responsibilities / posterior.responsibilities.sum(
            axis=1, keepdims=True, dtype=np.float64
        )
        return decompose_likelihood(chunk, model, before, q), decompose_likelihood(chunk, model, after, q)

    steps: list[em.Step] = []
    em.run(
        model, data, fit.start, stop=lambda *_: False, max_iter=fit.n_iter, callback=steps.append, slack=None
    )
    trace = []
    for iteration, (before, after) in enumerate(pairwise(steps), 1):
        decompositions = data.reduce(
            decompose_iteration, before.params, after.params, cost=model.cost(before.params)
        )
        trace += [
            {
                "iteration": iteration,
                "step": step_name,
                "log_likelihood": decomposition.elbo + decomposition.kl_divergence,
                "lower_bound": decomposition.elbo,
            }
            for step_name, decomposition in zip("EM", decompositions, strict=True)
        ]
    return trace
