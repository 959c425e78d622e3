"""Animation of EM iterations."""

import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mixtura.estimators.kmeans import KMeans
from mixtura.estimators.matching import match_components
from mixtura.plot.points import draw_projection
from mixtura.plot.scene import Scene, subsample
from mixtura.plot.style import prepare_axes


def animate(
    model: Any, X: Any, *, n_frames: int = 30, columns: Any = None, ax: Axes | None = None
) -> FuncAnimation:
    """Animate unaccelerated EM, one iteration per frame. Frames are drawn as by `clusters`.

    EM starts from the model's initial parameters if it has any, and otherwise from random samples.

    Parameters
    ----------
    model : estimator
        The mixture or `KMeans` whose hyperparameters are used. It is not modified.
    X : array-like of shape (n_samples, n_features)
        The samples to fit. At most 3,000 are used.
    n_frames : int, default=30
        The maximum number of frames.
    columns : list of str or int, default=None
        The names or indices of the features to draw, as in `clusters`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    animation : matplotlib.animation.FuncAnimation
        Keep a reference to it, and call its `save("fit.gif")` or `to_jshtml()`.
    """
    X, ax, template = subsample(X, 3000), prepare_axes(ax), clone(model)
    overrides = {
        "n_init": 1,
        "accelerate": False,
        "warm_start": False,
        "init_params": "random_from_data",
        "verbose": 0,
    }
    overrides |= {
        name: getattr(model, f"{name}_")
        for name in ("n_components", "covariance_type")
        if hasattr(model, f"{name}_")
    }
    overrides["random_state"] = model.random_state if isinstance(model.random_state, int) else 0
    if isinstance(model, KMeans) and isinstance(model.init, str):
        overrides["init"] = "random"
    template.set_params(**{name: value for name, value in overrides.items() if name in template.get_params()})
    first_iteration, fits = int(isinstance(model, KMeans)), []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for n_iter in range(first_iteration, first_iteration + n_frames):
            fits.append(clone(template).set_params(max_iter=n_iter).fit(X))
            if fits[-1].converged_:
                break
    # Each fit sorts its components by weight, so colors are carried between frames by matching.
    orders = [np.arange(len(fits[0].weights_))]
    for previous_fit, next_fit in pairwise(fits):
        orders.append(match_components(previous_fit, next_fit)[orders[-1]])
    scenes = [Scene.from_model(fit, X, order) for fit, order in zip(fits, orders, strict=True)]
    if columns is not None:
        scenes = [scene.select(fits[0], columns) for scene in scenes]
    projection = scenes[-1].find_projection()
    limits = draw_projection(ax, scenes[-1], projection).axis()

    def draw_frame(i: int) -> list[Any]:
        ax.clear()
        draw_projection(ax, scenes[i], projection).axis(limits)
        ax.set_title(f"Iteration {i + first_iteration}")
        return []

    return FuncAnimation(ax.get_figure(root=True), draw_frame, len(fits), interval=300)  # type: ignore[arg-type]
