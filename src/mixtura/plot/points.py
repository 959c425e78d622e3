"""Plots of samples, colored by component."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from scipy.spatial import KDTree

from mixtura.arrays import Array
from mixtura.estimators.kmeans import KMeans
from mixtura.plot.scene import Scene, subsample
from mixtura.plot.style import (
    FOREGROUND_COLOR,
    add_cluster_legend,
    create_panel_grid,
    get_colors,
    prepare_axes,
)

_MAX_MARKERS = 20_000
_RASTER_SIZE = 420
_TEXT_OUTLINE = [patheffects.withStroke(linewidth=3, foreground="white")]


def clusters(model: Any, X: Any, *, columns: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the samples, colored by responsibility, with ellipses at 1σ (solid) and 2σ (dashed).

    One feature gives the plot of `densities`. A missing value is drawn at its conditional mean.

    Parameters
    ----------
    model : estimator
        A fitted mixture or `KMeans`.
    X : array-like of shape (n_samples, n_features)
        The samples to draw.
    columns : list of str or int, default=None
        The names or indices of the features to draw. If None, more than two features are projected onto
        the plane that best separates the components.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    scene = Scene.from_model(model, X)
    scene = scene if columns is None else scene.select(model, columns)
    return draw_projection(prepare_axes(ax), scene, scene.find_projection())


def draw_projection(ax: Axes, scene: Scene, projection: tuple[Any, ...]) -> Axes:
    scene = scene.project(*projection)
    if scene.points.shape[1] == 1:
        return _draw_densities(ax, scene)
    draw_scene(ax, scene)
    add_cluster_legend(ax, len(scene.weights))
    return ax


def draw_scene(ax: Axes, scene: Scene, annotate: bool = True) -> None:
    if len(scene.points) > _MAX_MARKERS:
        _draw_raster(ax, scene.points, scene.point_colors)
    else:
        size = np.clip(4000 / len(scene.points), 2, 18) / (1 if annotate else 3)
        ax.scatter(
            scene.points[:, 0], scene.points[:, 1], c=scene.point_colors, s=size, linewidths=0, alpha=0.85
        )
    for k, color in enumerate(get_colors(len(scene.means))):
        if scene.covariances is not None:
            variances, eigenvectors = np.linalg.eigh(scene.covariances[k])
            angle, lengths = (
                np.degrees(np.arctan2(eigenvectors[1, 0], eigenvectors[0, 0])),
                2 * np.sqrt(variances.clip(0)),
            )
            for sigmas, linestyle in (1, "-"), (2, "--"):
                style = {"angle": angle, "linestyle": linestyle, "linewidth": 1.5 if annotate else 0.8}
                ax.add_patch(
                    Ellipse(scene.means[k], *sigmas * lengths, fill=False, color=0.7 * color, **style)
                )
        if annotate and len(scene.means) <= 40:
            ax.text(
                scene.means[k, 0],
                scene.means[k, 1],
                str(k),
                ha="center",
                va="center",
                weight="bold",
                color=FOREGROUND_COLOR,
                path_effects=_TEXT_OUTLINE,
            )
    if annotate and scene.names:
        ax.set(xlabel=scene.names[0], ylabel=scene.names[1])


def _draw_raster(ax: Axes, points: Array, point_colors: Array) -> None:
    """Draw each pixel in the mean color of its samples, with an opacity that grows with their count."""
    low, high = points.min(axis=0), points.max(axis=0)
    high = np.where(high > low, high, low + 1)
    column, row = ((points - low) / (high - low) * _RASTER_SIZE).astype(np.intp).clip(0, _RASTER_SIZE - 1).T
    pixels = row * _RASTER_SIZE + column
    counts, *sums = (np.bincount(pixels, channel, _RASTER_SIZE**2) for channel in (None, *point_colors.T))
    opacity = (counts > 0) * (0.35 + 0.65 * np.log1p(counts) / np.log1p(counts.max()))
    image = np.column_stack([*(np.array(sums) / counts.clip(1)), opacity]).reshape(
        _RASTER_SIZE, _RASTER_SIZE, 4
    )
    extent = low[0], high[0], low[1], high[1]
    ax.imshow(image.clip(0, 1), extent=extent, origin="lower", aspect="auto", interpolation="antialiased")


def densities(model: Any, X: Any, *, column: Any = 0, ax: Axes | None = None) -> Axes:
    """Plot one feature's histogram and the component densities, above the responsibility curves.

    Parameters
    ----------
    model : estimator
        A fitted mixture or `KMeans`.
    X : array-like of shape (n_samples, n_features)
        The samples to draw.
    column : str or int, default=0
        The name or index of the feature.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    return _draw_densities(prepare_axes(ax), Scene.from_model(model, X).select(model, column))


def _draw_densities(ax: Axes, scene: Scene) -> Axes:
    values, palette, name = scene.points[:, 0], get_colors(len(scene.means)), (scene.names or [""])[0]
    n_bins = int(np.clip(2 * len(values) ** 0.5, 10, 120))
    if scene.covariances is None:
        labels = KDTree(palette).query(scene.point_colors)[1]
        ax.hist([values[labels == k] for k in range(len(palette))], n_bins, color=list(palette), stacked=True)
        ax.set(xlabel=name, ylabel="Rows")
        add_cluster_legend(ax, len(scene.weights))
        return ax
    ax.set_axis_off()
    below = ax.inset_axes((0, 0, 1, 0.28))
    above = ax.inset_axes((0, 0.34, 1, 0.66), sharex=below)
    means, deviations = scene.means[:, 0], np.sqrt(scene.covariances[:, 0, 0])
    x_limits = np.array([values.min(), values.max()]) + np.array([-0.05, 0.05]) * np.ptp(values)
    x = np.append(
        np.linspace(x_limits[0], x_limits[1], 500), means + np.linspace(-4, 4, 81)[:, None] * deviations
    )
    x = np.sort(x.clip(*x_limits))
    log_joint = (
        np.log(scene.weights / deviations / np.sqrt(2 * np.pi)) - ((x[:, None] - means) / deviations) ** 2 / 2
    )
    responsibilities = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    above.stairs(*np.histogram(values, n_bins, density=True), fill=True, color="#dddddd")
    above.plot(x, np.exp(log_joint).sum(axis=1), color=FOREGROUND_COLOR, linewidth=2.5)
    for k, color in enumerate(palette):
        above.plot(x, np.exp(log_joint[:, k]), color=color)
        below.plot(x, responsibilities[:, k] / responsibilities.sum(axis=1), color=color)
    prepare_axes(above).set(ylabel="Density")
    above.tick_params(labelbottom=False)
    prepare_axes(below).set(xlabel=name, ylabel="Responsibility", ylim=(-0.04, 1.04))
    add_cluster_legend(ax, len(scene.weights))
    return ax


def pairs(model: Any, X: Any, *, columns: Any = None, ax: Axes | None = None) -> Axes:
    """Plot a grid with one scatter plot for each pair of features.

    Parameters
    ----------
    model : estimator
        A fitted mixture or `KMeans`.
    X : array-like of shape (n_samples, n_features)
        The samples to draw.
    columns : list of str or int, default=None
        The names or indices of the features. If None, the five that best separate the components.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    scene = Scene.from_model(model, subsample(X, _MAX_MARKERS // 4))
    if scene.names is None or len(scene.names) < 2:
        raise ValueError("A pair grid needs a model with at least two numeric columns.")
    if columns is None:
        between_variances = scene.weights @ (scene.means - scene.weights @ scene.means) ** 2
        feature_indices = np.sort(np.argsort(-between_variances / (scene.points.var(axis=0) + 1e-300))[:5])
        scene = scene.project(
            np.eye(len(scene.names))[:, feature_indices], [scene.names[j] for j in feature_indices]
        )
    else:
        scene = scene.select(model, columns)
    names = scene.names or []
    ax, size = prepare_axes(ax, (9, 8)), len(names) - 1
    for i, row in enumerate(create_panel_grid(ax, size, size)):
        for j, panel in enumerate(row):
            if j > i:
                panel.remove()
                continue
            draw_scene(
                prepare_axes(panel), scene.project(np.eye(size + 1)[:, [j, i + 1]], None), annotate=False
            )
            panel.set(xlabel=names[j] if i == size - 1 else "", ylabel="" if j else names[i + 1])
            panel.tick_params(labelleft=j == 0, labelbottom=i == size - 1, labelsize=8)
    add_cluster_legend(ax, len(scene.weights))
    return ax


def boundaries(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the decision region of each cluster. For k-means, these are Voronoi cells.

    Parameters
    ----------
    model : estimator
        A mixture or `KMeans`, fitted to two numeric features.
    X : array-like of shape (n_samples, 2)
        The samples to draw.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    scene = Scene.from_model(model, X)
    if scene.points.shape[1] != 2 or model.n_features_in_ != 2 or scene.names is None:
        raise ValueError(
            f"Boundaries need a model of two numeric columns, but it has {model.n_features_in_}."
        )
    ax = prepare_axes(ax)
    draw_scene(ax, scene)
    extent = *ax.get_xlim(), *ax.get_ylim()
    x, y = np.meshgrid(np.linspace(*extent[:2], 900), np.linspace(*extent[2:], 700))
    grid_points: Any = np.column_stack([x.ravel(), y.ravel()])
    if hasattr(model, "feature_names_in_"):
        import polars as pl

        grid_points = pl.DataFrame(dict(zip(model.feature_names_in_, grid_points.T, strict=True)))
    labels = model.predict(grid_points).reshape(x.shape)
    image = 0.86 + 0.14 * get_colors(len(scene.means))[labels]
    image[
        (np.diff(labels, axis=0, append=labels[-1:]) != 0)
        | (np.diff(labels, axis=1, append=labels[:, -1:]) != 0)
    ] = 0.1
    ax.imshow(
        image,
        extent=extent,
        origin="lower",
        aspect="equal" if isinstance(model, KMeans) and _is_nearly_square(extent) else "auto",
        zorder=-1,
    )
    add_cluster_legend(ax, len(scene.weights))
    return ax


def _is_nearly_square(extent: tuple[float, ...]) -> bool:
    return 0.3 < (extent[1] - extent[0]) / (extent[3] - extent[2]) < 3
