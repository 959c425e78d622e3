"""Comparison of fits: information criteria between models, and the ranking of one model's optima."""

import math
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Backend
from mixtura.models.mixture import MixtureModel, MixtureParams


class FitRank(NamedTuple):
    """Higher is better. Degeneracy comes first, so that a spurious maximum never wins by its likelihood."""

    negated_degenerate_count: float
    objective: float

    @property
    def is_degenerate(self) -> bool:
        return self.negated_degenerate_count < 0


def rank_fit(degenerate_mask: Array, objective: float) -> FitRank:
    """Rank a fit by its degenerate components (K,), and then by `objective`."""
    return FitRank(-int(np.count_nonzero(degenerate_mask)), objective)


def compute_penalty(criterion: str, n_parameters: int, n_samples: float) -> float:
    """Return the term that `criterion` adds to the deviance."""
    return 2 * n_parameters if criterion == "aic" else n_parameters * math.log(n_samples)


def compute_criterion(criterion: str, log_likelihood: float, n_parameters: int, n_samples: float) -> float:
    """Return "bic", "aic" or "icl". Lower is better.

    As in mclust, ICL is BIC on the log-likelihood of the samples together with their most probable labels.
    """
    return float(compute_penalty(criterion, n_parameters, n_samples) - 2 * log_likelihood)


def compute_criteria(model: MixtureModel, params: MixtureParams, data: Backend) -> dict[str, float]:
    """Return the log-likelihood, the parameter count and every criterion, from one pass over `data`."""
    log_likelihood, labeled_log_likelihood = data.reduce(model.likelihoods, params, cost=model.cost(params))
    n_parameters = model.n_parameters(params)
    likelihoods = {"bic": log_likelihood, "icl": labeled_log_likelihood, "aic": log_likelihood}
    return {"log_likelihood": log_likelihood, "n_parameters": n_parameters} | {
        criterion: compute_criterion(criterion, value, n_parameters, data.total_weight)
        for criterion, value in likelihoods.items()
    }
