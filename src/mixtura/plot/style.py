"""Colors, axes and legends."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from mixtura.arrays import Array

# Okabe and Ito's colorblind-safe palette, with its low-contrast yellow last, then four of Paul Tol's colors.
_PALETTE = [
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#555555",
    "#F0E442",
    "#332288",
    "#882255",
    "#999933",
    "#44AA99",
]
FOREGROUND_COLOR = "#222222"


def get_colors(n_clusters: int) -> Array:
    """Return RGB colors, (n_clusters, 3). Beyond the palette, viridis is sampled by the golden ratio."""
    if n_clusters <= len(_PALETTE):
        return to_rgba_array(_PALETTE[:n_clusters])[:, :3]
    return colormaps["viridis"](np.arange(n_clusters) * 0.618034 % 1)[:, :3]


def prepare_axes(ax: Axes | None, figure_size: tuple[float, float] = (7, 5)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=figure_size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_label(name: Any, max_length: int = 40) -> str:
    """Truncate `name` to `max_length` and escape dollar signs, which matplotlib parses as mathtext."""
    name = str(name)
    return (name if len(name) <= max_length else name[: max_length - 1] + "…").replace("$", r"\$")


def add_cluster_legend(ax: Axes, n_clusters: int) -> None:
    if n_clusters <= len(_PALETTE):
        handles = [
            Line2D([], [], color=color, marker="o", linestyle="", label=str(k))
            for k, color in enumerate(get_colors(n_clusters))
        ]
        add_outside_legend(ax, handles=handles, title="Cluster")


def add_outside_legend(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, **options)


def create_panel_grid(ax: Axes, n_rows: int, n_columns: int, spacing: float = 0.08) -> list[list[Axes]]:
    """Hide `ax` and fill its area with a grid of inset axes."""
    ax.set_axis_off()
    return [
        [
            ax.inset_axes(
                (j / n_columns, 1 - (i + 1) / n_rows, (1 - spacing) / n_columns, (1 - spacing) / n_rows)
            )
            for j in range(n_columns)
        ]
        for i in range(n_rows)
    ]
