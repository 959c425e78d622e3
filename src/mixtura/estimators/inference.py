"""What a fitted mixture can say about rows."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from itertools import compress
from numbers import Integral
from operator import itemgetter
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array
from mixtura.backends import Chunk, InMemory
from mixtura.estimators import large
from mixtura.estimators.base import Estimator
from mixtura.estimators.training import compute_weight_scale, select_usable_rows
from mixtura.estimators.validation import row_weights, shaped
from mixtura.families.distribution import PER_SAMPLE_OUTPUTS, Distribution, OutputFlags, Posterior
from mixtura.models.criteria import compute_criterion
from mixtura.models.elbo import Decomposition, decompose_likelihood
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.serialization.state import Shapes, State

# These parameters take effect at once. A change to any other takes effect at the next fit.
_RUNTIME_PARAMS = "n_jobs", "random_state", "handle_unknown"


class Inference(DensityMixin, Estimator, ABC):
    """Everything here is computed from the public fitted attributes."""

    n_jobs: int | None
    random_state: Any
    weights_: Array

    @abstractmethod
    def _encode(self, X: Any, reset: bool) -> Any:
        """The rows in the form that the family takes. With `reset`, learn the columns from them."""

    @abstractmethod
    def _restore_components(self, X: Any) -> tuple[Distribution, Any]:
        """A family that can take the encoded rows `X`, and the fitted components in its form."""

    @abstractmethod
    def _sample_components(self, labels: Array, random: np.random.Generator) -> Any:
        """A row from each of these components."""

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def _record_fit_params(self) -> None:
        """Record the current parameters as those of the fit, so that `set_params` changes no prediction."""
        self._fit_params = {
            # A nested object with set_params is changed in place.
            name: copy(value) if hasattr(type(value), "set_params") else value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name.endswith("_") or name in _RUNTIME_PARAMS)
        }

    def _get_fit_param(self, name: str) -> Any:
        """Return the value that the parameter `name` had at the last fit, or its current value."""
        return vars(self).get("_fit_params", {}).get(name, getattr(self, name))

    def _copy_with_fit_params(self) -> Self:
        """Return a shallow copy whose parameters are those of the last fit."""
        model = copy(self)
        model.__dict__.update(vars(self).get("_fit_params", {}))
        return model

    def to_state(self) -> State:
        """Return the arguments and the fitted attributes as plain data."""
        fit_params = vars(self).get("_fit_params", {})
        changed = {name: value for name, value in fit_params.items() if value is not vars(self).get(name)}
        return replace(super().to_state(), fit_arguments=changed)

    def _restore_attributes(self, state: State) -> None:
        super()._restore_attributes(state)
        self._record_fit_params()
        self._fit_params |= state.fit_arguments

    def _get_state_shapes(self) -> Shapes:
        return {"weights_": (np.size(self.weights_),)}

    def _prepare(self, X: Any, sample_weight: Any = None) -> tuple[MixtureModel, MixtureParams, InMemory]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = self._encode(X, reset=False)
        family, components = self._restore_components(X)
        params = MixtureParams(np.maximum(self.weights_, 1e-300, dtype=np.float64), components)
        return MixtureModel(family), params, InMemory(X, row_weights(sample_weight, X.shape[0]), self.n_jobs)

    def _posterior(
        self, chunk: Chunk, family: Distribution, params: MixtureParams, outputs: OutputFlags
    ) -> Posterior:
        return family.posterior(
            chunk, *params, outputs, hard=not (outputs.densities or outputs.responsibilities)
        )

    def _predict_per_sample(self, X: Any, method: str, outputs: OutputFlags) -> Any:
        if type(X) is not np.ndarray:
            check_is_fitted(self)
            dtype = np.intp if outputs.labels else np.result_type(self.weights_, np.float32)
            width = len(self._get_weights_with_noise()) if outputs.responsibilities else None
            if (outside := large.predict_partitions(self, method, X, width, dtype)) is not None:
                return outside
        return self._infer(X, outputs)[0]

    def _get_weights_with_noise(self) -> Array:
        """Those of the components, and last that of noise if there is any."""
        return np.asarray(self.weights_, np.float64)

    def _infer(self, X: Any, outputs: OutputFlags) -> tuple[Array, ...]:
        """Those of the densities, the labels and the responsibilities that are wanted, in that order."""
        model, params, data = self._prepare(X)

        def infer(chunk: Chunk) -> tuple[Array, ...]:
            order = model.family.get_sample_order(chunk.X)
            ordered_chunk = chunk if order is None else chunk._replace(X=chunk.X[order])
            parts = compress(self._posterior(ordered_chunk, model.family, params, outputs)[3:], outputs[1:])
            return tuple(parts if order is None else map(itemgetter(np.argsort(order)), parts))

        return data.map(infer, cost=model.cost(params))

    def _predict_all(self, X: Any) -> tuple[Array, ...]:
        """`score_samples`, `predict` and `predict_proba` in one pass."""
        return self._infer(X, PER_SAMPLE_OUTPUTS)

    def predict(self, X: Any) -> Array:
        """Predict the most probable component of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The component index of each sample.
        """
        return self._predict_per_sample(X, "predict", OutputFlags(labels=True))

    def predict_proba(self, X: Any) -> Array:
        """Compute the responsibilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
            The posterior probability of each component.
        """
        return self._predict_per_sample(X, "predict_proba", OutputFlags(responsibilities=True))

    def score_samples(self, X: Any) -> Array:
        """Compute the log-density of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        log_densities : ndarray of shape (n_samples,)
            The log-density of each sample's observed values.
        """
        return self._predict_per_sample(X, "score_samples", OutputFlags(densities=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        score : float
            The weighted mean log-density.
        """
        check_is_fitted(self)
        total, weight = large.sum_over_partitions(self, "_sum_log_densities", X, sample_weight)
        return float(total / weight)

    def _sum_log_densities(self, X: Any, sample_weight: Any) -> tuple[Any, Any]:
        densities = self.score_samples(X).astype(np.float64, copy=False)
        weights = row_weights(sample_weight, len(densities))
        return (densities.sum(), len(densities)) if weights is None else (densities @ weights, weights.sum())

    def _n_parameters(self) -> int:
        """Return the number of free parameters. Users may add or remove components by assignment."""
        if "n_parameters_" in vars(self) and vars(self).get("n_components_") == len(self.weights_):
            return self.n_parameters_
        return self._count_parameters()

    @abstractmethod
    def _count_parameters(self) -> int:
        """Count the free parameters in the current fitted attributes."""

    def _likelihood(self, X: Any, sample_weight: Any, hard: bool) -> tuple[float, float, int]:
        """Return the log-likelihood, the total weight and the count of the samples that a fit would use.

        With `hard`, the likelihood is that of the samples with their most probable labels.
        """
        model, params, data = self._prepare(X, sample_weight)
        usable, weights, _, _ = select_usable_rows(self, data.X, data.weights)
        if not usable.shape[0]:
            return 0.0, 0.0, 0
        data = InMemory(usable, weights, self.n_jobs)
        if (order := model.family.get_sample_order(data.X)) is not None:
            data = data.take(order)
        likelihood = data.reduce(model.likelihood, params, hard, cost=model.cost(params))
        return likelihood, data.total_weight, data.n_rows

    def _compute_penalized_likelihood(self, X: Any, sample_weight: Any, criterion: str) -> float:
        check_is_fitted(self)
        totals = large.sum_over_partitions(self, "_likelihood", X, sample_weight, criterion == "icl")
        return self._compute_criterion(criterion, *totals)

    def _compute_criterion(
        self, criterion: str, likelihood: float, total_weight: float, n_rows: float
    ) -> float:
        """Penalize `likelihood`, with the sample weights scaled as in `fit`."""
        if not n_rows:
            raise ValueError("No row has an observed value and a positive weight.")
        scale = compute_weight_scale(self, n_rows, total_weight)
        likelihood *= scale
        return compute_criterion(criterion, likelihood, self._n_parameters(), total_weight * scale)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the Bayesian information criterion, -2 ln L + p ln N.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        bic : float
            Lower is better.
        """
        return self._compute_penalized_likelihood(X, sample_weight, "bic")

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute Akaike's information criterion, -2 ln L + 2 p.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        aic : float
            Lower is better.
        """
        return self._compute_penalized_likelihood(X, sample_weight, "aic")

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the integrated completed likelihood criterion.

        It is BIC plus -2 ln of each sample's highest responsibility, which penalizes overlap.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.

        Returns
        -------
        icl : float
            Lower is better.
        """
        return self._compute_penalized_likelihood(X, sample_weight, "icl")

    def sample(self, n_samples: int = 1) -> tuple[Any, Array]:
        """Draw random samples, in random order.

        Parameters
        ----------
        n_samples : int, default=1
            The number of samples to draw.

        Returns
        -------
        X : array or frame of shape (n_samples, n_features)
            The samples.
        labels : ndarray of shape (n_samples,)
            The component that each sample was drawn from, or -1 for noise.
        """
        check_is_fitted(self)
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(
                f"Invalid value for 'n_samples': {n_samples} . The sampling requires at least one sample."
            )
        seed, weights = self.random_state, self._get_weights_with_noise()
        random = np.random.default_rng(
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31, size=4)
        )
        labels = categories(np.cumsum(weights) / weights.sum(), random.random(n_samples))
        if len(weights) > len(self.weights_):
            labels[labels == len(self.weights_)] = -1
        return self._sample_components(labels, random), labels

    def elbo(self, X: Any, q: Any) -> float:
        """Compute the lower bound L(q, θ) (Bishop 9.71).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        q : array-like of shape (n_samples, n_components)
            Any responsibilities. Each row must be non-negative and sum to 1.

        Returns
        -------
        elbo : float
            The sum over the samples.
        """
        return self._decompose(X, q).elbo

    def kl(self, X: Any, q: Any) -> float:
        """Compute KL(q ‖ p) from the posterior p (Bishop 9.72).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        q : array-like of shape (n_samples, n_components)
            Any responsibilities. Each row must be non-negative and sum to 1.

        Returns
        -------
        kl : float
            The sum over the samples. Adding `elbo` gives ln p(X).
        """
        return max(self._decompose(X, q).kl_divergence, 0.0)

    def expected_log_likelihood(self, X: Any, q: Any) -> float:
        """Compute Q, the expected complete-data log-likelihood under `q` (Bishop 9.30).

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        q : array-like of shape (n_samples, n_components)
            Any responsibilities. Each row must be non-negative and sum to 1.

        Returns
        -------
        expected_log_likelihood : float
            The sum over the samples.
        """
        return self._decompose(X, q).expected_log_likelihood

    def _decompose(self, X: Any, q: Any) -> Decomposition:
        model, params, data = self._prepare(X)
        q = shaped(q, (data.n_rows, len(self._get_weights_with_noise())), "q")
        sums = q.sum(axis=1, keepdims=True)
        if (wrong := (q.min(axis=1) < 0) | (np.abs(sums[:, 0] - 1) > 1e-4)).any():
            raise ValueError(f"Each row of q must be non-negative and sum to 1, unlike row {wrong.argmax()}.")
        q /= sums
        return data.reduce(
            lambda chunk: decompose_likelihood(chunk, model, params, q[chunk.rows]), cost=model.cost(params)
        )


def categories(cumulative: Array, uniform: Array) -> Array:
    """The category that each uniform number falls in, given the cumulative probabilities."""
    if len(cumulative) > 32:
        return cumulative[:-1].searchsorted(uniform, side="right")
    return (uniform >= cumulative[:-1, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)  # no branch to miss
