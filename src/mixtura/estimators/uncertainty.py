"""How sure a fit is: the bootstrap, the test of one more component, and outliers."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array, Random, flatten, unflatten
from mixtura.backends import InMemory
from mixtura.backends.threads import get_thread_count, limit_blas_threads
from mixtura.estimators.cells import apply_missing_mask, get_missing_mask
from mixtura.estimators.streaming import Streaming
from mixtura.estimators.training import prepare_refit_data
from mixtura.inference.bootstrap import Resampler
from mixtura.inference.likelihood_ratio import compute_likelihood_ratio
from mixtura.inference.resampling import run_replicates
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.reporting import text
from mixtura.reporting.progress import ProgressReporter
from mixtura.search.callbacks import FitCallback
from mixtura.search.config import EMConfig
from mixtura.serialization.state import State


class Bootstrap(NamedTuple):
    """The first four are dicts by parameter, such as "weights" and "means", shaped like the attributes."""

    estimates: dict[str, Any]
    standard_errors: dict[str, Any]
    lower: dict[str, Any]
    upper: dict[str, Any]
    level: float
    stability: Array  # (K,): the mean Jaccard similarity of each cluster's rows to those of its refits
    n_resamples: int
    failures: dict[str, int]  # the refits that are left out, by reason


class SizeTest(NamedTuple):
    """Of `n_components` against one more."""

    n_components: int
    statistic: float
    p_value: float
    replicates: Array
    failures: dict[str, int]


class Uncertainty(Streaming):
    def _restore_attributes(self, state: State) -> None:
        super()._restore_attributes(state)
        if "bootstrap_" in state.attributes:
            self.bootstrap_ = Bootstrap(**state.attributes["bootstrap_"]._asdict())
        if "size_test_" in state.attributes:
            self.size_test_ = SizeTest(**state.attributes["size_test_"]._asdict())

    def _refitting(
        self, X: Any, sample_weight: Any
    ) -> tuple[MixtureModel, MixtureParams, InMemory, EMConfig]:
        check_is_fitted(self)
        if hasattr(self, "classes_") or hasattr(self, "coefficients_"):
            raise ValueError("A fit with labels or covariates cannot be resampled.")
        data = prepare_refit_data(self, X, sample_weight)
        estimator = self._copy_with_fit_params()
        self._check_same_rows(X, sample_weight, data.total_weight)
        families = estimator._create_families(data.X, data.weights)
        family = families.get(getattr(self, "covariance_type_", None)) or next(iter(families.values()))
        if (order := family.get_sample_order(data.X)) is not None:
            data = data.take(order)
        weights = np.maximum(self.weights_, 1e-300, dtype=np.float64)
        return (
            estimator._create_model(family),
            MixtureParams(weights, estimator._components(family)),
            data,
            estimator._create_em_config(FitCallback(), data),
        )

    def _check_same_rows(self, X: Any, sample_weight: Any, total_weight: float) -> None:
        """A model that was made from parameters, or batch by batch, cannot tell."""
        if not hasattr(self, "history_") or hasattr(self, "n_batches_"):
            return
        likelihood, weight, _ = self._likelihood(X, sample_weight, hard=False)
        gap = abs(likelihood - self.log_likelihood_)
        if not (np.isclose(total_weight, self.n_samples_) and gap <= 1e-3 * (weight + abs(likelihood))):
            raise ValueError(
                f"Pass the rows and the sample_weight of the fit. It had a weight of {self.n_samples_:g} "
                f"and a log-likelihood of {self.log_likelihood_:.7g}, but these have {total_weight:g} and "
                f"{likelihood:.7g}."
            )

    def _repeat(
        self, task: Callable[[Random], Any], count: int, random_state: Any, nanoseconds: float
    ) -> tuple[list[Any], dict[str, int]]:
        """Threads help only where an E step takes longer than the Python around it."""
        if not isinstance(count, Integral) or count < 2:
            raise ValueError(f"n_resamples must be a whole number, 2 or more, but is {count!r}.")
        random = check_random_state(self.random_state if random_state is None else random_state)
        with limit_blas_threads(), ProgressReporter() as callback:
            results, failures = run_replicates(
                task,
                count,
                rng=random,
                n_threads=get_thread_count(self.n_jobs) if nanoseconds > 1e5 else 1,
                callback=callback,
            )
        if len(results) < 2:
            raise ValueError(text.failed_refits(failures, count))
        if failures:
            warnings.warn(text.failed_refits(failures, count), UserWarning, stacklevel=3)
        return results, failures

    def bootstrap(
        self,
        X: Any,
        n_resamples: int = 999,
        *,
        level: float = 0.95,
        sample_weight: Any = None,
        random_state: Any = None,
    ) -> Bootstrap:
        """Estimate standard errors and percentile intervals by the nonparametric bootstrap.

        The result is also stored as `bootstrap_`, which `summary` and `report` include.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples that the model was fitted to.
        n_resamples : int, default=999
            The number of bootstrap samples.
        level : float, default=0.95
            The confidence level of the intervals.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        random_state : int or RandomState instance, default=None
            The seed of the bootstrap samples.

        Returns
        -------
        result : Bootstrap
            The estimates, their standard errors and their intervals.
        """
        _check_fraction("level", level)
        model, params, data, em_config = self._refitting(X, sample_weight)
        resampler, estimates = Resampler(model, params, data, em_config), self._parameters()
        fitted_state = vars(self._copy_with_fit_params())

        def task(random: Random) -> tuple[Array, Array]:
            (refit, stability), replicate = resampler.refit_resample(random), object.__new__(type(self))
            replicate.__dict__.update(fitted_state, weights_=refit.weights)
            replicate._set_components(getattr(self, "covariance_type_", ""), model.family, refit.components)
            return flatten(replicate._parameters()), stability

        results, failures = self._repeat(
            task, n_resamples, random_state, model.cost(params).estimate_total(data.n_rows)
        )
        values, stabilities = map(np.array, zip(*results, strict=True))
        spread = (
            values.std(axis=0, ddof=1),
            *np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull"),
        )
        errors, lower, upper = (unflatten(each, estimates) for each in spread)
        self.bootstrap_ = Bootstrap(
            estimates, errors, lower, upper, level, stabilities.mean(axis=0), n_resamples, failures
        )
        return self.bootstrap_

    def likelihood_ratio_test(
        self, X: Any, n_resamples: int = 199, *, sample_weight: Any = None, random_state: Any = None
    ) -> SizeTest:
        """Test the fit against one more component, by the parametric bootstrap.

        The result is also stored as `size_test_`, which `summary` and `report` include.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples that the model was fitted to.
        n_resamples : int, default=199
            The number of bootstrap samples.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample. If None, all weights are 1.
        random_state : int or RandomState instance, default=None
            The seed of the bootstrap samples.

        Returns
        -------
        result : SizeTest
            A small `p_value` is evidence for one more component.
        """
        model, params, data, em_config = self._refitting(X, sample_weight)
        if type(model) is not MixtureModel or self._copy_with_fit_params()._get_fixed_names():
            raise ValueError("The test needs a maximum-likelihood fit without fixed parameters.")
        missing_mask = get_missing_mask(X)
        n_rows = round(data.total_weight)
        if missing_mask is not None:
            weights = np.where(missing_mask.all(axis=1), 0.0, 1.0 if sample_weight is None else sample_weight)

        def task(random: Random) -> float:
            resampled_mask = (
                None
                if missing_mask is None
                else missing_mask[random.choice(len(missing_mask), n_rows, p=weights / weights.sum())]
            )
            rows = prepare_refit_data(*self._simulate_samples(n_rows, resampled_mask, random), None)
            return compute_likelihood_ratio(model, params, rows, em_config=em_config, rng=random)

        with limit_blas_threads(), np.errstate(all="ignore"):
            statistic = compute_likelihood_ratio(
                model, params, data, em_config=em_config, rng=np.random.RandomState(0)
            )
        results, failures = self._repeat(
            task, n_resamples, random_state, model.cost(params).estimate_total(data.n_rows)
        )
        p_value = (1 + sum(each >= statistic for each in results)) / (1 + len(results))
        self.size_test_ = SizeTest(len(self.weights_), statistic, p_value, np.array(results), failures)
        return self.size_test_

    def _simulate_samples(self, n_rows: int, missing_mask: Array | None, random: Random) -> tuple[Any, Any]:
        """A model that reads drawn rows as they are, and such rows with the masked values missing."""
        estimator = self._copy_with_fit_params()
        estimator.random_state, estimator.n_jobs = random, 1
        estimator.__dict__.update({"binarize": None} if hasattr(self, "binarize") else {})
        estimator._record_fit_params()
        rows = estimator.sample(n_rows)[0]
        if isinstance(rows, np.ndarray):
            estimator._delete_attributes("feature_names_in_")
        return estimator, rows if missing_mask is None else apply_missing_mask(rows, missing_mask)

    def _get_inlier_model(self) -> Any:
        """The model without what it has to accommodate outliers."""
        return self

    def outlier_score(self, X: Any) -> Array:
        """Compute -ln p(x) under the clusters, without a noise component or heavy tails.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher is more outlying.
        """
        check_is_fitted(self)
        return -self._get_inlier_model().score_samples(X)

    def outlier_threshold(self, alpha: float = 0.01) -> float:
        """Estimate a threshold for `outlier_score` by sampling from the clusters.

        Parameters
        ----------
        alpha : float, default=0.01
            The expected fraction of inliers that exceed the threshold.

        Returns
        -------
        threshold : float
            The score that a fraction `alpha` of complete samples exceeds.
        """
        return self._threshold(alpha, None, 1000)

    def _threshold(self, alpha: float, missing_mask: Array | None, n_beyond: int) -> float:
        check_is_fitted(self)
        _check_fraction("alpha", alpha, 1e-5)
        n_rows = int(min(n_beyond / alpha, max(10 / alpha, 2**23 / self.n_features_in_)))
        missing_mask = (
            None if missing_mask is None else np.broadcast_to(missing_mask, (n_rows, len(missing_mask)))
        )
        estimator, rows = self._get_inlier_model()._simulate_samples(
            n_rows, missing_mask, np.random.RandomState(0)
        )
        return float(np.quantile(-estimator.score_samples(rows), 1 - alpha))

    def is_outlier(self, X: Any, alpha: float = 0.01) -> Array:
        """Flag the samples whose `outlier_score` exceeds the threshold for their missing pattern.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.
        alpha : float, default=0.01
            The expected fraction of inliers that exceed the threshold.

        Returns
        -------
        mask : ndarray of shape (n_samples,)
            True for outliers.
        """
        scores, missing_mask = self.outlier_score(X), get_missing_mask(X)
        if missing_mask is None:
            return scores > self.outlier_threshold(alpha)
        patterns, owners = np.unique(missing_mask, axis=0, return_inverse=True)
        limits = [
            np.inf
            if pattern.all()
            else self._threshold(alpha, pattern, max(50, 2000 // len(patterns)) if pattern.any() else 1000)
            for pattern in patterns
        ]
        return scores > np.array(limits)[owners]


def _check_fraction(name: str, value: Any, least: float = 0.0) -> None:
    if not (isinstance(value, Real) and least <= float(value) < 1 and value):
        raise ValueError(f"{name} must lie between {least:g} and 1, but is {value!r}.")
