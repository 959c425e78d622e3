"""Plots of the components' parameters."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array
from mixtura.estimators.bernoulli import BernoulliMixture
from mixtura.estimators.gaussian_density import GaussianDensity
from mixtura.estimators.validation import get_column_keys
from mixtura.plot.style import create_panel_grid, escape_label, prepare_axes
from mixtura.reporting import text

_MAX_PROFILE_ROWS = 40


def _list_profile_rows(model: Any) -> list[tuple[str, Array, Array, list[str]]]:
    """Return, per row of the plot: its name, the components' values and variances, and the value labels."""
    keys, entries = get_column_keys(model), []
    for j, key in enumerate(keys):
        name = text.label(key)
        if not hasattr(model, "profiles_"):
            means = model._get_locations()[:, j]
            if not isinstance(model, BernoulliMixture):
                within = model._variances()[:, j] if isinstance(model, GaussianDensity) else 0 * means
                entries.append(
                    (name, means, within, [text.figure(mean, np.ptp(means) / 3) for mean in means])
                )
                continue
            probabilities = {name: means}
        elif key in model.categories_:
            probabilities = {f"{name} = {label}": values for label, values in model.profiles_[key].items()}
        else:
            means, *variances = model.profiles_[key].values()
            entries.append(
                (name, means, (variances or [means])[0], [text.figure(round(mean, 6)) for mean in means])
            )
            continue
        entries += [
            (label, values, values * (1 - values), [f"{p:.0%}" for p in values])
            for label, values in probabilities.items()
        ]
    return entries


def profiles(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each component's means or probabilities, shaded by standardized distance from the overall mean.

    At most 40 features or categories are shown: those that differ most between the components.

    Parameters
    ----------
    model : estimator
        A fitted `KMeans`, or a fitted mixture of a built-in family.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    check_is_fitted(model)
    if hasattr(model, "params_"):
        raise ValueError("Profiles need one of the built-in families.")
    names, means, within, value_labels = zip(*_list_profile_rows(model), strict=True)
    centered = np.array(means) - (np.array(means) @ model.weights_)[:, None]
    scores = centered / np.sqrt((centered**2 + np.array(within)) @ model.weights_ + 1e-300)[:, None]
    shown_indices, K = (
        np.sort(np.argsort(-(scores**2 @ model.weights_), kind="stable")[:_MAX_PROFILE_ROWS]),
        len(model.weights_),
    )
    ax = prepare_axes(ax, (min(4 + 0.9 * K, 16), 1.4 + 0.3 * len(shown_indices)))
    image = ax.imshow(scores[shown_indices], cmap="PuOr_r", vmin=-2.5, vmax=2.5, aspect="auto")
    for i, k in np.ndindex(len(shown_indices), K) if K <= 14 else ():
        color = "white" if abs(scores[shown_indices[i], k]) > 1.6 else "black"
        ax.text(k, i, value_labels[shown_indices[i]][k], ha="center", va="center", fontsize=9, color=color)
    ax.set_yticks(range(len(shown_indices)), [escape_label(names[i]) for i in shown_indices])
    if K <= 14:
        ax.set_xticks(range(K), [f"{k}\n{weight:.0%}" for k, weight in enumerate(model.weights_)])
    ax.set_xlabel("Cluster, and its share of the rows")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.figure.colorbar(
        image, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label="Standard deviations\nfrom the overall mean"
    )
    return ax


def images(model: Any, shape: tuple[int, int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each component's mean as a grayscale image, in which high values are dark.

    Parameters
    ----------
    model : estimator
        A fitted mixture or `KMeans`.
    shape : tuple of int, default=None
        The (height, width) of an image. If None, images are square.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    check_is_fitted(model)
    means = model._get_locations()
    K, D = means.shape
    shape = shape or (math.isqrt(D), math.isqrt(D))
    if math.prod(shape) != D:
        raise ValueError(
            f"The {D} columns do not make an image of shape {shape}. Pass shape=(height, width)."
        )
    n_columns = K if K <= 6 else math.ceil(math.sqrt(2 * K))
    n_rows = math.ceil(K / n_columns)
    ax = prepare_axes(ax, (min(1.8 * n_columns, 14), min(1.8 * n_columns, 14) / n_columns * n_rows * 1.15))
    for k, panel in enumerate(
        panel for row in create_panel_grid(ax, n_rows, n_columns, spacing=0.15) for panel in row
    ):
        panel.set(xticks=[], yticks=[], visible=k < K)
        if k < K:
            panel.imshow(means[k].reshape(shape), cmap="gray_r", vmin=means.min(), vmax=means.max())
            panel.set_title(f"{k} ({model.weights_[k]:.0%})", fontsize=10)
    return ax
