"""Fitting when the labels of some rows are known."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from mixtura.arrays import Array, is_series
from mixtura.backends import Chunk, InMemory
from mixtura.estimators.cells import as_categories, make_label_array, read_columns
from mixtura.families.distribution import OutputFlags
from mixtura.models.criteria import rank_fit
from mixtura.models.semi_supervised import SemiSupervisedModel
from mixtura.search.config import EMConfig
from mixtura.search.fitter import FitResult


def encode_labels(labels: Any, K: int) -> tuple[Array, Array]:
    """Each row's component or -1, and each component's label.

    Numbers from 0 to K - 1 name their components. Other labels take the first components, in sorted order.
    """
    # Converting a series with missing values to an array rounds integers beyond 2**53.
    values = np.array(labels.to_list() if is_series(labels) else labels, object)
    codes, names = as_categories(read_columns(values[:, None])[0])
    known = [name for name in names if name not in (-1, "-1", "")]
    if len(known) > K:
        raise ValueError(f"labels has {len(known)} classes, more than n_components = {K}.")
    classes = list(range(K)) if set(known) <= set(range(K)) else known + [None] * (K - len(known))
    component_indices = np.array([classes.index(name) if name in known else -1 for name in names] + [-1])
    are_integers = all(isinstance(label, int) for label in classes)
    return component_indices[codes], make_label_array(classes) if are_integers else np.array(classes, object)


def fit_semi_supervised(
    result: FitResult, rows: InMemory, codes: Array, em_config: EMConfig, ordered: bool
) -> FitResult:
    """Go on from the fit without labels, and start afresh from the labeled rows; the better wins."""
    unsupervised_model, params, K = result.model, result.fit.params, len(result.fit.params.weights)
    rows, codes = rows.take(order := np.argsort(codes, kind="stable")), codes[order]
    model: Any = SemiSupervisedModel(unsupervised_model, codes)
    sample_weight, known_labels = (
        np.ones(len(codes)) if rows.weights is None else rows.weights,
        codes[:, None] == np.arange(K),
    )
    chunk = Chunk(rows.X, sample_weight, slice(None))
    responsibilities = unsupervised_model.family.posterior(
        chunk, params.weights, params.components, OutputFlags(responsibilities=True)
    ).responsibilities[:, :K]
    component_order = (
        np.arange(K)
        if ordered
        else linear_sum_assignment(known_labels.T @ responsibilities, maximize=True)[1]
    )
    starts = [unsupervised_model.take(params, component_order)]
    if not ordered:  # a row's worth of all the data keeps a few labeled ones from making a spike
        initial_responsibilities = np.where(
            known_labels.any(axis=0),
            (known_labels + 1 / sample_weight.sum()) * sample_weight[:, None],
            responsibilities[:, component_order],
        )
        starts.append(
            unsupervised_model.estimate(rows.X, initial_responsibilities)._replace(weights=np.full(K, 1 / K))
        )
    with np.errstate(divide="ignore"):
        fits = [em_config.run_to_convergence(model, rows, start) for start in starts]
    best = max(
        fits,
        key=lambda fit: rank_fit(
            model.find_degenerate_components(fit.params, fit.stats.counts), fit.objective
        ),
    )
    return FitResult(unsupervised_model, best)
