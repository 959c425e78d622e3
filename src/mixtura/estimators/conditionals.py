"""A mixture's marginals and conditionals, which are mixtures too (Bishop, section 2.3.1)."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array, is_dask, is_frame, normalize_container
from mixtura.estimators.validation import (
    check_frame_supported,
    convert_numeric_frame,
    get_column_keys,
    unmasked,
)


def positions(model: Any, columns: Any) -> list[int]:
    """Columns by name or position."""
    check_is_fitted(model)
    keys, requested = (
        get_column_keys(model),
        [columns] if isinstance(columns, str | Integral) else list(columns),
    )
    for column in requested:
        if column not in keys and not (
            isinstance(column, Integral) and -len(keys) <= int(column) < len(keys)
        ):
            raise ValueError(f"The model has no column {column!r}. Its columns are {keys[:20]}.")
    indices = [keys.index(column) if column in keys else int(column) % len(keys) for column in requested]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"Name at least one column, and each only once, but got {requested}.")
    return indices


def others(model: Any, taken: list[int]) -> list[int]:
    if not (rest := [j for j in range(model.n_features_in_) if j not in taken]):
        raise ValueError("Every column is named, and at least one must be left.")
    return rest


class Conditionals:
    """A class supplies `_restrict_features`, its own kind of model on some of the columns."""

    def _restrict_features(self, columns: list[int]) -> Any:
        raise NotImplementedError

    def marginal(self, columns: Any) -> Any:
        """Compute the marginal mixture of some features.

        Parameters
        ----------
        columns : list of str or int
            The names or indices of the features to keep.

        Returns
        -------
        model : estimator
            A fitted estimator.
        """
        indices = positions(self, columns)
        model = self._restrict_features(indices)
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            model.feature_names_in_ = names[indices]
        return model

    def condition(self, values: Mapping[Any, Any]) -> Any:
        """Compute the mixture of the other features, conditional on `values`.

        Parameters
        ----------
        values : mapping
            The value of each conditioning feature, by name or index.

        Returns
        -------
        model : estimator
            A fitted estimator.
        """
        if not isinstance(values, Mapping):
            raise TypeError("values must be a dict from columns to their values.")
        given = positions(self, values)
        model, row = self.marginal(others(self, given)), np.array([list(values.values())], object)
        responsibilities = self._restrict_features(given).predict_proba(row)[0].astype(np.float64)
        K = len(model.weights_)
        model.weights_ = (
            np.maximum(responsibilities[:K], 1e-300) / np.maximum(responsibilities[:K], 1e-300).sum()
        )
        self._shift(model, given, row, responsibilities)
        return model

    def _shift(self, model: Any, given: list[int], row: Array, responsibilities: Array) -> None:
        """Change the components of `model` by what the given columns tell. Independent ones tell nothing."""


class GaussianConditionals(Conditionals):
    means_: Array

    def _get_covariance_matrices(self) -> Array:
        raise NotImplementedError

    def _compute_conditional(
        self, k: int, covariance: Array, known: Any, target_indices: Any, X: Array
    ) -> tuple[Array, Array, Array]:
        """Component k's conditional means, a Gaussian's conditional covariance, and a t's factors on it."""
        centered = X - self.means_[k, known]
        solved = np.linalg.solve(
            covariance[np.ix_(known, known)],
            np.hstack([covariance[np.ix_(known, target_indices)], centered.T]),
        )
        slopes, dof = solved[:, : len(target_indices)], getattr(self, "dof_", np.inf)
        squares = (centered.T * solved[:, len(target_indices) :]).sum(axis=0)
        conditional_covariance = (
            covariance[np.ix_(target_indices, target_indices)]
            - covariance[np.ix_(target_indices, known)] @ slopes
        )
        return (
            self.means_[k, target_indices] + centered @ slopes,
            (conditional_covariance + conditional_covariance.T) / 2,
            (1 + squares / dof) / (1 + len(known) / dof),
        )

    def _shift(self, model: Any, given: list[int], row: Array, responsibilities: Array) -> None:
        if not np.isfinite(row := row.astype(np.float64)).all():
            raise ValueError("The values must be finite. Leave out a column that is not known.")
        parts = [
            self._compute_conditional(k, covariance, given, others(self, given), row)
            for k, covariance in enumerate(self._get_covariance_matrices())
        ]
        means, covariances = (
            np.vstack([part[0] for part in parts]),
            np.array([part[1] * part[2] for part in parts]),
        )
        model._assign("full", means, covariances)
        if hasattr(model, "dof_"):
            model.dof_ += len(given)
            model.dof = model.dof_
            model._record_fit_params()
        if hasattr(model, "noise_weight_"):
            model.noise_weight_ = float(np.clip(responsibilities[-1], 1e-300, 1 - 1e-15))

    def regress(self, X: Any, targets: Any) -> tuple[Array, Array]:
        """Predict the features `targets` from the other features. A noise component is ignored.

        Parameters
        ----------
        X : array-like
            The other features, or all features. NaN is a missing value.
        targets : str, int or list
            The names or indices of the features to predict.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The conditional means; two-dimensional if `targets` is a list.
        variance : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The conditional variances.
        """
        target_indices = positions(self, targets)
        rest, X = (
            np.array(others(self, target_indices)),
            _get_feature_keys(self, X, others(self, target_indices)),
        )
        marginal = self._restrict_features(rest.tolist(), noise=False)  # type: ignore[call-arg]
        responsibilities = marginal.predict_proba(X).astype(np.float64)
        dof, matrices = getattr(self, "dof_", np.inf), self._get_covariance_matrices()
        mean, variance, weight_sums = np.zeros((3, len(X), len(target_indices)))
        missing_mask = np.isnan(X)
        patterns, owners = (
            np.unique(missing_mask, axis=0, return_inverse=True)
            if missing_mask.any()
            else (missing_mask[:1], np.zeros(len(X)))
        )
        for i, pattern in enumerate(patterns):
            rows, known = np.flatnonzero(owners == i), rest[~pattern]
            tails = 1 / (1 - 2 / (dof + len(known))) if dof + len(known) > 2 else np.inf
            for k, covariance in enumerate(matrices):  # a running mean, so that no squares cancel
                conditional_means, conditional_covariance, factors = self._compute_conditional(
                    k, covariance, known, target_indices, X[rows][:, ~pattern]
                )
                responsibility, step = responsibilities[rows, k, None], conditional_means - mean[rows]
                weight_sums[rows] += responsibility
                mean[rows] += step * responsibility / np.maximum(weight_sums[rows], 1e-300)
                variance[rows] += responsibility * (
                    step * (conditional_means - mean[rows])
                    + tails * factors[:, None] * conditional_covariance.diagonal()
                )
        return (mean[:, 0], variance[:, 0]) if isinstance(targets, str | Integral) else (mean, variance)


def _get_feature_keys(model: Any, X: Any, columns: list[int]) -> Array:
    X = normalize_container(X)
    if is_frame(X) and hasattr(model, "feature_names_in_"):
        if lacking := [name for name in model.feature_names_in_[columns] if name not in X.columns]:
            raise ValueError(f"X lacks the column {lacking[0]!r}.")
        X = X[list(model.feature_names_in_[columns])]
    if is_frame(X) and not is_dask(X):
        check_frame_supported(X)
        X = convert_numeric_frame(X)
    X = np.asarray(unmasked(X), np.float64)
    X = X[:, None] if X.ndim == 1 == len(columns) else X
    if X.ndim != 2 or X.shape[1] not in (len(columns), model.n_features_in_):
        raise ValueError(
            f"X must have the {len(columns)} other columns, or all {model.n_features_in_}, "
            f"but has the shape {X.shape}."
        )
    return X if X.shape[1] == len(columns) else X[:, columns]
