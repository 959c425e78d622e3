"""Rendering of the HTML report."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from mixtura import plot
from mixtura.arrays import Array, is_sparse, take
from mixtura.estimators.bernoulli import BernoulliMixture
from mixtura.estimators.cells import Categories
from mixtura.estimators.covariances import FORMS
from mixtura.estimators.kmeans import KMeans
from mixtura.estimators.student import StudentMixture
from mixtura.estimators.summary import get_class_names
from mixtura.estimators.validation import get_column_keys
from mixtura.plot.scene import compute_responsibilities, subsample
from mixtura.plot.style import get_colors
from mixtura.report.feature_summaries import (
    FeatureSummary,
    get_named_columns,
    select_distinctive_features,
    summarize_features,
)
from mixtura.reporting import text

_MAX_ENTRIES = 2**23  # larger inputs are subsampled to describe the clusters
_HIGH_CONFIDENCE, _LOW_CONFIDENCE = 0.9, 0.6
_MAX_CLUSTERS, _MAX_SUMMARY_ROWS, _MAX_OUTLIERS, _MAX_OUTLIER_COLUMNS = 24, 60, 10, 8


@dataclass
class Context:
    """Metadata of the input table that the fitted model does not store."""

    title: str | None = None
    row_numbers: Array | None = None  # in the file
    exclusion_reasons: Mapping[str, str] = field(default_factory=dict)
    background: Any = None  # a frame of categories that took no part in the fit
    notes: Sequence[str] = ()
    weights: Array | None = None
    covariates: Any = None  # a frame
    n_rows: int | None = None  # of the whole table, where the page is given a sample of it


class Page(str):
    """HTML that a notebook shows as a page."""

    def _repr_html_(self) -> str:
        from html import escape

        return f'<iframe srcdoc="{escape(self)}" style="width:100%;height:700px;border:0"></iframe>'


def render(model: Any, X: Any, context: Context | None = None) -> Page:
    context, X, K = context or Context(), subsample(X, 2**62), len(model.weights_)
    rows = subsample(np.arange(X.shape[0]), max(2000, _MAX_ENTRIES // (K + min(X.shape[1], 1000))))
    X_subset, n_rows = take(X, rows), context.n_rows or X.shape[0]
    responsibilities = compute_responsibilities(model, X_subset).astype(np.float64)
    if context.covariates is not None:
        responsibilities = model.predict_proba(X_subset, subsample(context.covariates, len(rows)))
    weights = np.ones(len(rows)) if context.weights is None else context.weights[rows]
    latent_scales = (
        model._compute_latent_scale_weights(X_subset) if isinstance(model, StudentMixture) else 1.0
    )
    summaries = list(
        summarize_features(_get_columns(model, X_subset), responsibilities * weights[:, None] * latent_scales)
    )
    background = []
    if (frame := context.background) is not None:
        background = list(
            summarize_features(
                get_named_columns(frame[rows], frame.columns, set(frame.columns)),
                responsibilities * weights[:, None],
            )
        )
    probabilities = np.column_stack([responsibilities, 1 - responsibilities.sum(axis=1)])  # the last is noise
    labels, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    sizes = np.bincount(labels, weights, K + 1)
    clusters = [
        {
            "number": k,
            "label": get_class_names(model).get(k),
            "color": to_hex(color),
            "fraction": sizes[k] / sizes.sum(),
            "rows": text.count(sizes[k] * n_rows / len(rows), "row"),
            "summaries": select_distinctive_features(summaries, k),
            "background": select_distinctive_features(background, k, 3),
            **_summarize_confidence(k, responsibilities[labels == k], weights[labels == k]),
        }
        for k, color in enumerate(get_colors(K)[:_MAX_CLUSTERS])
    ]
    variables = {
        "title": f"Clusters in {context.title or 'the data'}",
        "context": context,
        "model": model,
        "hard": isinstance(model, KMeans),
        "heading": model._format_heading(),
        "n_rows": n_rows,
        "n_described": len(rows),
        "n_clusters": K,
        "columns": [text.label(key) for key in get_column_keys(model)],
        "clusters": clusters,
        "high_confidence": np.average(confidence >= _HIGH_CONFIDENCE, weights=weights),
        "low_confidence": np.average(confidence < _LOW_CONFIDENCE, weights=weights),
        "table_rows": _select_top_summaries(summaries),
        "n_summaries": len(summaries),
        "shape": _describe_covariance(model),
        "runners_up": model._format_candidate_table() if getattr(model, "selection_", None) else None,
        "criterion": None if isinstance(model, KMeans) else model._get_fit_param("criterion"),
        "noise": sizes[K] / sizes.sum(),
        "conclusions": [] if isinstance(model, KMeans) else list(model._format_inference_tables()),
        "verdict": "" if isinstance(model, KMeans) else model._format_test_result(),
        "outliers": _find_outliers(model, X, summaries, context),
        "figures": _render_figures(model, X),
        "version": version("mixtura"),
    }
    environment = Environment(
        loader=PackageLoader("mixtura.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _format_percent, "counted": text.count, "figure": text.figure}
    return Page(environment.get_template("page.html").render(variables))


def _format_percent(fraction: float) -> str:
    return "under 1%" if 0 < fraction < 0.005 else "over 99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def _get_columns(model: Any, X: Any) -> dict[str, Array | Categories]:
    keys = get_column_keys(model)
    binary = isinstance(model, BernoulliMixture) and model._get_fit_param("binarize") is None
    return get_named_columns(X, keys, set(keys if binary else getattr(model, "categories_", ())))


def _summarize_confidence(k: int, responsibilities: Array, weights: Array) -> dict[str, Any]:
    if not weights.any():
        return {"confidence": None, "neighbor": None}
    average = np.average(responsibilities, axis=0, weights=weights)
    others = np.where(np.arange(len(average)) == k, 0, average)
    return {"confidence": average[k], "neighbor": int(others.argmax()) if others.max() >= 0.005 else None}


def _select_top_summaries(summaries: list[FeatureSummary]) -> list[FeatureSummary]:
    ranks = np.argsort([-np.abs(summary.scores).max() for summary in summaries], kind="stable")
    return [summaries[i] for i in sorted(ranks[:_MAX_SUMMARY_ROWS])]


def _describe_covariance(model: Any) -> str:
    name = getattr(model, "covariance_type_", None)
    if name is None or len(model.weights_) == 1:
        return ""
    if name == "factor":
        return "Within each cluster, a few hidden factors account for the way the columns vary together."
    size, shape, orientation = tuple(FORMS[name].structure.code)
    clauses = {"E": "have the same spread", "V": "differ in spread"}[size]
    if model.n_features_in_ == 1:
        return f"The clusters {clauses}."
    if shape == "I":
        return f"The clusters are round, and {clauses}."
    shapes = {"E": "share one shape", "V": "differ in shape"}
    orientations = {
        "I": "are not tilted",
        "E": "are tilted the same way",
        "V": "are each tilted their own way",
    }
    return f"The clusters {clauses}, {shapes[shape]}, and {orientations[orientation]}."


def _find_outliers(model: Any, X: Any, summaries: list[FeatureSummary], context: Context) -> dict[str, Any]:
    """Return the samples with the highest outlier scores, and the most extreme value of each."""
    block_size, block_scores = max(_MAX_ENTRIES // len(model.weights_), 1), []
    for start in range(0, X.shape[0], block_size):
        block = take(X, slice(start, start + block_size))
        block_scores.append(
            model.transform(block).min(axis=1) if isinstance(model, KMeans) else model.outlier_score(block)
        )
    outlier_scores = np.concatenate(block_scores)
    count = min(_MAX_OUTLIERS, 1 + len(outlier_scores) // 10)
    outlier_indices = np.argpartition(-outlier_scores, count - 1)[:count]
    outlier_indices = outlier_indices[np.argsort(-outlier_scores[outlier_indices], kind="stable")]
    rows = take(X, outlier_indices)
    columns, labels = (
        _get_columns(model, rows),
        (model if isinstance(model, KMeans) else model._get_inlier_model()).predict(rows),
    )
    by_name = {(summary.column, summary.label): summary for summary in summaries}
    numbers = outlier_indices if context.row_numbers is None else context.row_numbers[outlier_indices]
    table_rows = []
    for i, (number, k) in enumerate(zip(numbers, labels, strict=True)):
        cells = {name: _describe_value(name, column, i, k, by_name) for name, column in columns.items()}
        extreme_column = max(cells, key=lambda name: cells[name][1])
        shown = [cell[0] for cell in list(cells.values())[:_MAX_OUTLIER_COLUMNS]]
        table_rows.append(
            {
                "number": number,
                "cluster": k,
                "cells": shown,
                "column": extreme_column,
                "reason": cells[extreme_column][2],
            }
        )
    return {"columns": list(columns)[:_MAX_OUTLIER_COLUMNS], "table_rows": table_rows}


def _describe_value(
    name: str, column: Array | Categories, i: int, k: int, summaries: Mapping[Any, FeatureSummary]
) -> tuple[str, float, str]:
    """Return the formatted value of sample `i`, its surprisal in cluster `k`, and a description."""
    if isinstance(column, Categories):
        if column.codes[i] < 0:
            return "", -1.0, ""
        label = str(column.labels[column.codes[i]])
        fraction = (
            float(np.nan_to_num(summaries[name, label].means[k])) if (name, label) in summaries else 0.0
        )
        return (
            label,
            -np.log(fraction + 1e-9),
            f"is {label}, as in {_format_percent(fraction)} of its cluster",
        )
    if np.isnan(value := column[i]) or (summary := summaries.get((name, None))) is None:
        return "" if np.isnan(value) else f"{value:.7g}", -1.0, ""
    score = np.nan_to_num(
        (value - summary.means[k]) / max(summary.deviations[k], 1e-6 * summary.overall_deviation, 1e-300)
    )
    where = "above" if score > 0 else "below"
    return f"{value:.7g}", score**2 / 2, f"is {abs(score):.1f} standard deviations {where} its cluster's mean"


def _render_figures(model: Any, X: Any) -> dict[str, str]:
    figures = {"clusters": _render_png(lambda ax: plot.clusters(model, X, ax=ax), 8, 5)}
    if (
        3 <= model.n_features_in_ <= 200
        and (hasattr(model, "covariance_type_") or isinstance(model, KMeans))
        and not is_sparse(X)
    ):
        figures["pairs"] = _render_png(lambda ax: plot.pairs(model, X, ax=ax), 8, 6.5)
    if getattr(model, "selection_", None):
        figures["selection"] = _render_png(lambda ax: plot.selection(model, ax=ax), 8, 4)
    return figures


def _render_png(draw: Callable[[Any], Any], width: float, height: float) -> str:
    figure, stream = Figure((width, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the HTML has every name in full
        figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
