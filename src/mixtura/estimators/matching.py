"""Aligning the components of two fits."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array
from mixtura.estimators.gaussian_density import GaussianDensity


def match_components(a: Any, b: Any) -> Array:
    """Match the components of two fits.

    Parameters
    ----------
    a : estimator
        The reference fit.
    b : estimator
        A fit with the same number of components and features.

    Returns
    -------
    p : ndarray of shape (n_components,)
        Component `p[k]` of `b` corresponds to component `k` of `a`. So `b.means_[p]` aligns with `a.means_`,
        and `p[a.predict(X)]` with `b.predict(X)`.
    """
    for model in a, b:
        check_is_fitted(model)
    locations_a, locations_b = a._get_locations(), b._get_locations()
    if locations_a.shape != locations_b.shape:
        raise ValueError(
            f"The fits must have the same components and columns, but have shapes {locations_a.shape} and "
            f"{locations_b.shape}."
        )
    gaussian = isinstance(a, GaussianDensity) and isinstance(b, GaussianDensity)
    return linear_sum_assignment(
        _compute_separations(a, b) if gaussian else cdist(locations_a, locations_b, "sqeuclidean")
    )[1]


def _compute_separations(a: GaussianDensity, b: GaussianDensity) -> Array:
    """ln(1 + Bhattacharyya distance): free of units, and not ruled by a pair that has no good match."""
    covariances_a, covariances_b = a._get_covariance_matrices(), b._get_covariance_matrices()
    distances = -(np.linalg.slogdet(covariances_a)[1][:, None] + np.linalg.slogdet(covariances_b)[1]) / 4
    for k, (mean, covariance) in enumerate(zip(a.means_, covariances_a, strict=True)):
        pooled, differences = (covariance + covariances_b) / 2, (b.means_ - mean)[:, :, None]
        squares = (differences.mT @ np.linalg.solve(pooled, differences)).ravel()
        distances[k] += squares / 8 + np.linalg.slogdet(pooled)[1] / 2
    return np.log1p(np.maximum(distances, 0))
