"""Plots of point sets before and after registration, and of their matches."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from mixtura.arrays import Array
from mixtura.plot.scene import subsample
from mixtura.plot.style import create_panel_grid, get_colors, prepare_axes
from mixtura.registration import Registration

_FIGURE_SIZE = 11, 5.5
_MAX_POINTS = 8000
_MAX_MATCHES = 300


def alignment(fit: Registration, source: ArrayLike, target: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot both point sets before and after a registration.

    Points with more than two dimensions are projected onto the target's first two principal components.

    Parameters
    ----------
    fit : Registration
        The result of `register(source, target)`.
    source : array-like of shape (n_source_points, n_dimensions)
        The source points, before the transform.
    target : array-like of shape (n_target_points, n_dimensions)
        The target points.
    ax : matplotlib.axes.Axes, default=None
        The axes to divide into two panels. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the panels.
    """
    source = np.asarray(subsample(source, _MAX_POINTS), np.float64)
    target = np.asarray(subsample(target, _MAX_POINTS), np.float64)
    ax = prepare_axes(ax, _FIGURE_SIZE)
    projection = np.eye(2)
    if target.shape[1] > 2:
        projection = np.linalg.eigh(np.cov(target.T)).eigenvectors[:, :-3:-1]
    sources_by_title = {
        "Before": source,
        "After (a poor fit)" if fit.poor else "After": fit.transform(source),
    }
    panels = create_panel_grid(ax, 1, 2, spacing=0.1)[0]
    for panel, (title, panel_source) in zip(panels, sources_by_title.items(), strict=True):
        for points, label, color in zip(
            (target, panel_source), ("target", "source"), get_colors(2), strict=True
        ):
            x, y = (points @ projection).T
            panel.scatter(x, y, s=np.clip(3000 / len(x), 1.5, 16), color=color, linewidths=0, label=label)
        prepare_axes(panel).set_title(title)
        panel.set_aspect("equal", adjustable="datalim")
    panels[-1].legend(frameon=False, markerscale=2)
    return ax


def matches(
    fit: Registration,
    source: ArrayLike,
    target: ArrayLike,
    *,
    images: Sequence[Array] | None = None,
    least: float = 0.5,
    ax: Axes | None = None,
) -> Axes:
    """Plot two 2-D point sets side by side, with a line for each match.

    Parameters
    ----------
    fit : Registration
        The result of `register(source, target)`.
    source : array-like of shape (n_source_points, 2)
        The source points, before the transform.
    target : array-like of shape (n_target_points, 2)
        The target points.
    images : pair of ndarray, default=None
        The source image and the target image. If passed, the points are (x, y) pixel coordinates.
    least : float, default=0.5
        The minimum probability of a match that is drawn. At most 300 matches are drawn.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    source = np.asarray(source, np.float64)
    target = np.asarray(target, np.float64)
    if source.shape[1] != 2:
        raise ValueError(f"matches requires points with two dimensions, but source has {source.shape[1]}.")
    ax = prepare_axes(ax, _FIGURE_SIZE)
    if images is None:
        margin = 0.2 * np.ptp(source[:, 0])
        offset = np.array(
            [source[:, 0].max() + margin - target[:, 0].min(), source[:, 1].mean() - target[:, 1].mean()]
        )
    else:
        offset = np.array([1.05 * images[0].shape[1], 0])
        for image, left in zip(images, (-0.5, offset[0] - 0.5), strict=True):
            ax.imshow(image, cmap="gray", extent=(left, left + image.shape[1], image.shape[0] - 0.5, -0.5))
        ax.set(xlim=(0, offset[0] + images[1].shape[1]), ylim=(max(len(image) for image in images), 0))
    for points, color in zip((target + offset, source), get_colors(2), strict=True):
        ax.scatter(points[:, 0], points[:, 1], s=9, color=color, linewidths=0)
    indices = subsample(np.flatnonzero((fit.matches >= 0) & (fit.match_probability >= least)), _MAX_MATCHES)
    segments = np.stack([source[indices], target[fit.matches[indices]] + offset], axis=1)
    ax.add_collection(LineCollection(list(segments), color=get_colors(3)[2], linewidth=0.7))
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax
