"""Plots of a fit's objective and of model selection."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from mixtura.estimators.kmeans import KMeans
from mixtura.plot.style import FOREGROUND_COLOR, add_outside_legend, get_colors, prepare_axes


def _get_recorded(model: Any, name: str, advice: str) -> Any:
    check_is_fitted(model)
    if (record := getattr(model, name, None)) is None or not len(record):
        raise ValueError(f"This model has no {name}. {advice}")
    return record


def _plot_half_steps(ax: Axes, values: Any, label: str) -> None:
    steps = np.arange(1, len(values) + 1) / 2
    ax.plot(steps, values, color="#999999", linewidth=1, label=label)
    for offset, (name, color, marker) in enumerate(zip("EM", get_colors(2), "os", strict=True)):
        ax.plot(
            steps[offset::2],
            values[offset::2],
            marker,
            color=color,
            markersize=5,
            label=f"after an {name} step",
        )


def _label_axes(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    if ax.get_legend_handles_labels()[0]:
        add_outside_legend(ax)
    return ax


def objective(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the objective at each iteration of the fit's last run.

    E steps and M steps are drawn separately for k-means, and for a mixture fitted with `trace=True`.

    Parameters
    ----------
    model : estimator
        A fitted mixture or `KMeans`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    history, ax = (
        _get_recorded(model, "history_", "Call fit: partial_fit keeps no history."),
        prepare_axes(ax),
    )
    if isinstance(model, KMeans):
        _plot_half_steps(ax, history, "")
        return _label_axes(ax, "Iteration", "Sum of squared distances, J")
    if model.trace_:
        _plot_half_steps(ax, [row["lower_bound"] for row in model.trace_], "")
        return _label_axes(ax, "Iteration", "Lower bound on the log-likelihood")
    ax.plot(history, "o-", color=get_colors(1)[0], markersize=4)
    return _label_axes(ax, "Iteration", "Log-likelihood")


def lower_bound(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the log-likelihood and its lower bound, which an E step makes tight and an M step increases.

    Parameters
    ----------
    model : estimator
        A mixture fitted with `trace=True`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    trace, ax = _get_recorded(model, "trace_", "Fit a mixture with trace=True."), prepare_axes(ax)
    steps = np.arange(1, len(trace) + 1) / 2
    likelihoods, bounds = ([row[name] for row in trace] for name in ("log_likelihood", "lower_bound"))
    ax.plot(steps, likelihoods, color=FOREGROUND_COLOR, label="log-likelihood")
    ax.fill_between(
        steps, bounds, likelihoods, color=get_colors(4)[3], alpha=0.35, linewidth=0, label="KL divergence"
    )
    _plot_half_steps(ax, bounds, "lower bound")
    return _label_axes(ax, "Iteration", "Nats")


def selection(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the criterion by number of components, with one curve for each covariance structure.

    A ring marks the selected model, and collapsed candidates are omitted. The seven best structures are
    colored, and the others are gray.

    Parameters
    ----------
    model : estimator
        A mixture fitted with several candidates, such as `n_components="auto"`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    table, ax = (
        _get_recorded(model, "selection_", "Fit it with candidates, such as n_components='auto'."),
        prepare_axes(ax),
    )
    best = table[0]
    criterion = model._get_fit_param("criterion")
    table = [row for row in table if row["collapsed"] <= best["collapsed"]]
    names = list(dict.fromkeys(row.get("covariance_type") for row in table))
    for rank, (name, marker) in enumerate(zip(names, cycle("osD^vP<"))):
        curve = sorted(
            (row["n_components"], row[criterion]) for row in table if row.get("covariance_type") == name
        )
        style = (
            {"color": get_colors(7)[rank], "marker": marker, "label": name}
            if rank < 7
            else {"color": "#dddddd"}
        )
        ax.plot(*zip(*curve, strict=True), linewidth=1.2, markersize=4, zorder=3 - rank / 100, **style)
    ax.plot(
        best["n_components"],
        best[criterion],
        "o",
        markersize=14,
        fillstyle="none",
        color=FOREGROUND_COLOR,
        zorder=4,
    )
    scores = np.array([row[criterion] for row in table])
    if (
        len(names) > 1 and (y_range := np.quantile(scores, 0.7) - scores[0]) > 0
    ):  # clip the worst scores, which would compress the y axis
        ax.set_ylim(scores[0] - 0.07 * y_range, scores[0] + y_range)
    return _label_axes(ax, "Number of clusters", f"{criterion.upper()} (lower is better)")
