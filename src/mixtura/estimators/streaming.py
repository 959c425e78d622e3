"""Stepwise EM: the fit so far stands in for the rows that it has seen."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from mixtura.arrays import add
from mixtura.backends import InMemory
from mixtura.estimators import large
from mixtura.estimators.summary import SummaryMixin
from mixtura.estimators.training import compute_weight_scale, select_usable_rows
from mixtura.estimators.validation import check_candidate_count, row_weights
from mixtura.models.mixture import MixtureModel, MixtureParams, MixtureStats

# These describe one run of EM on all samples, so an online update deletes them.
_BATCH_FIT_ATTRIBUTES = (
    "history_",
    "lower_bounds_",
    "entropy_",
    "relative_entropy_",
    "bootstrap_",
    "size_test_",
)
# These are None where they do not apply, so an online update sets them to None.
_NULLABLE_ATTRIBUTES = "trace_", "g_squared_", "chi_squared_", "degrees_of_freedom_"


def compute_retention(forgetting: float) -> float:
    """Return the fraction of their weight that earlier batches retain."""
    if not (isinstance(forgetting, Real) and 0 <= forgetting < 1):
        raise ValueError(f"forgetting must be from 0 to under 1, but is {forgetting!r}.")
    return 1 - forgetting


def record_online_update(model: Any) -> None:
    """Update the attributes that describe the run. One step on one batch tests no convergence."""
    model.n_batches_ = getattr(model, "n_batches_", 1) + 1
    model.n_iter_ = getattr(model, "n_iter_", 0) + 1
    model.converged_ = False
    model.events_ = []
    model._delete_attributes(*_BATCH_FIT_ATTRIBUTES)


class Streaming(SummaryMixin):
    selection_: list[dict[str, Any]] | None

    def _supports_partial_fit(self) -> bool:
        return True

    @available_if(lambda model: model._supports_partial_fit())
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, forgetting: float = 0.0
    ) -> Self:
        """Update the model with one batch.

        The first batch gets a full `fit`, and each later batch one step of EM. From the second batch on,
        `n_batches_` counts them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        forgetting : float, default=0.0
            The fraction by which each batch reduces the weight of all earlier batches.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        retention = compute_retention(forgetting)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        if hasattr(self, "coefficients_"):
            raise ValueError("A fit with covariates cannot go on batch by batch.")
        if large.partial_fit_partitions(self, X, sample_weight, forgetting):
            return self
        with self._fitting():
            self._check_unchanged_structure()
            self._record_fit_params()
            X = self._encode(X, reset=False)
            X, weights, _, _ = select_usable_rows(self, X, row_weights(sample_weight, X.shape[0]))
            if X.shape[0]:
                self._update_from_batch(InMemory(X, weights, self.n_jobs), retention)
        return self

    def _check_unchanged_structure(self) -> None:
        """Raise ValueError if `set_params` requested a model that an online update cannot produce."""
        check_candidate_count(self.n_components)
        for name in "n_components", "covariance_type", "n_factors", "families":
            if not hasattr(self, name):
                continue
            value = getattr(self, name)
            fit_value = self._get_fit_param(name)
            if value is fit_value or np.array_equal(value, fit_value):
                continue
            selected = len(self.weights_) if name == "n_components" else getattr(self, f"{name}_", fit_value)
            if not np.array_equal(value, selected):
                raise ValueError(
                    f"partial_fit cannot change {name} from {fit_value!r} to {value!r}. Call fit."
                )

    def _update_from_batch(self, batch: InMemory, retention: float) -> None:
        """Take one step of stepwise EM. The weights of all batches are scaled together, as in one `fit`."""
        past_weight = retention * getattr(self, "total_weight_", getattr(self, "n_samples_", 0.0))
        total_weight = past_weight + batch.total_weight
        n_rows = retention * getattr(self, "n_rows_", getattr(self, "n_samples_", 0.0)) + batch.n_rows
        scale = compute_weight_scale(self, n_rows, total_weight)
        if scale > 1:
            weights = np.ones(batch.n_rows) if batch.weights is None else batch.weights
            batch = InMemory(batch.X, scale * weights, self.n_jobs)

        model, components = self._build_online_model(batch.X)
        params = MixtureParams(np.maximum(self.weights_, 1e-300, dtype=np.float64), components)
        stats = batch.reduce(model.sweep, params, cost=model.cost(params))
        if not np.isfinite(stats.objective):
            raise FloatingPointError(f"The batch's log-likelihood is {stats.objective}.")
        self._apply_online_update(
            model, params, add(stats, self._reconstruct_statistics(model, params, scale * past_weight))
        )

        # Earlier batches are gone, so each contributes its log-likelihood at the time of its update.
        self.log_likelihood_ = retention * getattr(self, "log_likelihood_", 0.0) + stats.objective / scale
        self.lower_bound_ = self.log_likelihood_ / total_weight
        self.total_weight_ = total_weight
        self.n_rows_ = n_rows
        self.n_samples_ = scale * total_weight
        self.n_components_ = len(self.weights_)
        self.n_parameters_ = model.n_parameters(params)
        self.bic_ = self._compute_criterion("bic", self.log_likelihood_, total_weight, n_rows)
        self.selection_ = None
        self.__dict__.update({name: None for name in _NULLABLE_ATTRIBUTES if name in vars(self)})
        record_online_update(self)

    def _build_online_model(self, X: Any) -> tuple[MixtureModel, Any]:
        """The model that takes a step on the encoded rows `X`, and the fitted components in its form."""
        raise NotImplementedError

    def _reconstruct_statistics(
        self, model: MixtureModel, params: MixtureParams, weight: float
    ) -> MixtureStats:
        counts = params.weights * weight
        return MixtureStats(0.0, counts, model.family.reconstruct_statistics(params.components, counts))

    def _apply_online_update(self, model: MixtureModel, params: MixtureParams, stats: MixtureStats) -> None:
        self.weights_, components = model.maximize(stats, params)
        self._set_components(getattr(self, "covariance_type_", ""), model.family, components)

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        """Set the attributes that describe the components."""
        raise NotImplementedError
