"""A classifier with one mixture for each class."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags, column_or_1d, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from mixtura.arrays import Array
from mixtura.estimators.base import Saveable
from mixtura.estimators.cells import get_missing_mask
from mixtura.estimators.gaussian import GaussianMixture
from mixtura.estimators.validation import row_weights
from mixtura.serialization.state import Shapes


class MixtureClassifier(ClassifierMixin, Saveable):
    """Bayes' rule on a mixture for each class, as in mclust's `MclustDA`.

    Parameters
    ----------
    estimator : a mixture, or None
        What is fitted to each class. By default BIC chooses among 1 to 4 Gaussians, full or diagonal.
    random_state
        The seed of the default estimator.

    Attributes
    ----------
    classes_, class_prior_, estimators_
        The sorted labels, each one's share of the rows, and each one's fitted mixture.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "score_samples"]), None],
        "random_state": ["random_state"],
    }

    _state_keys = (*Saveable._state_keys, "classes_", "class_prior_", "estimators_")

    def __init__(self, estimator: Any = None, *, random_state: Any = None) -> None:
        self._store_arguments(locals())

    def _get_state_shapes(self) -> Shapes:
        if not all(isinstance(estimator, Saveable) for estimator in self.estimators_):
            raise ValueError("estimators_ must hold fitted mixtures.")
        return dict.fromkeys(["classes_", "class_prior_"], (len(self.estimators_),))

    def _template(self) -> Any:
        return self.estimator or GaussianMixture(
            range(1, 5), covariance_type=["full", "diag"], random_state=self.random_state
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._template()).input_tags
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one mixture to the samples of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._fitting():
            cells = np.asarray(y)
            if (
                cells.ndim == 1
                and len(cells)
                and (missing_mask := get_missing_mask(cells[:, None])) is not None
            ):
                raise ValueError(
                    f"Input y contains NaN or None in row {missing_mask.argmax()}. Drop those rows, "
                    "or fit a mixture with labels=, which may be partial."
                )
            y = validate_data(self, y=y, reset=False)
            check_classification_targets(y := column_or_1d(y, warn=True))
            check_consistent_length(X, y)
            if not len(y):
                raise ValueError("X has no rows.")
            weights = (
                np.ones(len(y)) if sample_weight is None else np.asarray(row_weights(sample_weight, len(y)))
            )
            self.classes_ = np.unique(y[weights > 0])
            # All rows are passed, so that every class learns the same columns and categories.
            self.estimators_ = [self._fitted(X, label, weights * (y == label)) for label in self.classes_]
            self.class_prior_ = (
                np.array([weights[y == label].sum() for label in self.classes_]) / weights.sum()
            )
            for name in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(name, None)
                self.__dict__.update(
                    {name: value} if (value := getattr(self.estimators_[0], name, None)) is not None else {}
                )
        return self

    def _fitted(self, X: Any, label: Any, weights: Array) -> Any:
        try:
            return clone(self._template()).fit(X, sample_weight=weights)
        except ValueError as error:
            raise ValueError(f"In the class {str(label)!r}: {error}") from None

    def predict_log_proba(self, X: Any) -> Array:
        """Compute ln p(class | x).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        check_is_fitted(self)
        densities = np.column_stack([estimator.score_samples(X) for estimator in self.estimators_]).astype(
            np.float64
        )
        densities[np.isneginf(densities).all(axis=1)] = 0
        return log_softmax(densities + np.log(self.class_prior_), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Compute p(class | x).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """Predict the most probable class of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Elements of `classes_`.
        """
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]
