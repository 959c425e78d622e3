"""The smallest variance that a component may have in each column, in that column's own units."""

from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array

_RELATIVE_FLOOR = 1e-6  # of a column's squared spread
_MAX_ENTRIES = 2**14  # the subsample's size, unless that is under _MIN_SAMPLES per feature
_MIN_SAMPLES = 1024


class FeatureScales(NamedTuple):
    spread: Array  # (D,): a length typical of each column
    floor: Array  # (D,): a variance
    constant: Array  # (D,): which columns never change


def compute_feature_scales(X: Array, weights: Array | None, rough: bool = False) -> FeatureScales:
    """Every column must have an observed value, and every weight must be positive."""
    n_samples = max(_MIN_SAMPLES // (16 if rough else 1), _MAX_ENTRIES // X.shape[1])
    # Rows are drawn rather than strided: a stride could alias with periodic data.
    sample_indices = (
        slice(None) if len(X) <= n_samples else np.random.default_rng(0).integers(len(X), size=n_samples)
    )
    subset = np.ascontiguousarray(X[sample_indices].T, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        subset_weights, step = (
            None if weights is None else weights[sample_indices],
            1 + _MAX_ENTRIES // subset.shape[1],
        )
        spread, floor = np.hstack(
            [
                _compute_scale_and_floor(subset[j : j + step], subset_weights)
                for j in range(0, len(subset), step)
            ]
        )
    for j in np.flatnonzero(floor == 0) if len(X) > n_samples else ():
        spread[j], floor[j] = (
            part[0] for part in _compute_scale_and_floor(X[None, :, j].astype(np.float64), weights)
        )
    # A constant column has no scale. It takes the smallest floor, so that it never sets a spherical floor.
    constant = floor == 0
    floor[constant] = floor[~constant].min(initial=_RELATIVE_FLOOR)
    spread[constant] = np.sqrt(floor[constant] / _RELATIVE_FLOOR)
    return FeatureScales(spread, floor, constant)


def _compute_scale_and_floor(columns: Array, weights: Array | None) -> tuple[Array, Array]:
    """The spread and the floor of each row of `columns`; 0 where it is constant."""
    is_observed = ~np.isnan(columns)
    observed_weights = is_observed * (1.0 if weights is None else weights)
    weight_sums = observed_weights.sum(axis=1) + 1e-300
    values = np.where(is_observed, columns, 0.0)
    centered = values - ((values * observed_weights).sum(axis=1) / weight_sums)[:, None]
    deviation = np.sqrt((centered * centered * observed_weights).sum(axis=1) / weight_sums)

    ordered = np.sort(columns, axis=1)
    spacings = np.diff(ordered, axis=1, append=np.nan)
    spacings[~(spacings > 4 * np.finfo(np.float64).eps * np.abs(ordered))] = np.nan  # 0.1 + 0.2 is 0.3
    n_spacings = (spacings > 0).sum(axis=1)
    step = np.nan_to_num(np.sort(spacings, axis=1)[np.arange(len(spacings)), n_spacings // 10], nan=1.0)
    # Outliers inflate the deviation, but not the length that the distinct values span at their own step.
    spread = np.where(n_spacings > 0, np.minimum(deviation, 3 * (n_spacings + 1) * step), 0.0)

    multiples = spacings / step[:, None]
    on_grid = ((np.abs(multiples - np.rint(multiples)) < 0.02) & (multiples > 0.5)).sum(axis=1)
    has_ties = np.maximum(weight_sums, is_observed.sum(axis=1)) > n_spacings + 1.5
    is_rounded = (n_spacings > 1) & (on_grid >= 0.8 * n_spacings) & has_ties
    return spread, np.maximum(_RELATIVE_FLOOR * spread**2, is_rounded * step**2 / 4)
