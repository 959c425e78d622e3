"""The Gaussian mixture."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from mixtura.arrays import Array
from mixtura.backends import Backend
from mixtura.estimators.conditionals import GaussianConditionals
from mixtura.estimators.covariances import FORMS, candidates, infer_type, positive_definite
from mixtura.estimators.gaussian_density import (
    GaussianDensity,
    compute_checked_scales,
    describe_floored_components,
)
from mixtura.estimators.mixture import BaseMixture
from mixtura.estimators.validation import (
    AUTO,
    POSITIVE,
    check_missing_values,
    check_mixing_weights,
    get_column_keys,
    shaped,
)
from mixtura.families.robust import GaussianWithUniformNoise, RobustFamily, RobustParams
from mixtura.families.variance_floor import FeatureScales
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.reporting import text
from mixtura.reporting.progress import MixtureLogger, ProgressReporter
from mixtura.search.callbacks import FitCallback
from mixtura.search.fitter import FitResult
from mixtura.search.initialization import INIT_METHODS
from mixtura.serialization.state import Shapes


class GaussianMixture(GaussianDensity, GaussianConditionals, BaseMixture):
    """A mixture of Gaussians, fitted by EM. It takes the place of scikit-learn's class of this name.

    Parameters
    ----------
    n_components : int, list of int, range or "auto"
        With candidates, `criterion` picks. "auto" is 1 to 9, extended while the best is at the edge.
    covariance_type : str, list of str or "auto"
        "full", "tied", "diag", "spherical", "factor", or one of mclust's 14 codes. "auto" tries the 14.
    tol : float or "auto"
        "auto" stops when under 1e-6 nats a row remain to be gained. A number is scikit-learn's rule.
    reg_covar : float or "auto"
        "auto" is a floor in each column's own units, with the reset of collapsed components. A number is
        added to every variance.
    max_iter : int
        The most iterations in one run. Under 20, there is one start and no search.
    n_init : int or "auto"
        "auto" searches for the best optimum. A number is that many plain starts.
    init_params : str
        How a plain start is drawn: "kmeans", "k-means++", "random" or "random_from_data".
    weights_init : array (K,)
        Initial weights. Any initial parameter fixes the order of the components.
    means_init : array (K, D)
        Initial means.
    precisions_init : array
        Initial inverse covariances, shaped as `precisions_`.
    random_state : int, RandomState or None
        The seed of the starts, and of `sample`.
    warm_start : bool
        Whether `fit` goes on from the last fit.
    verbose : int
        1 prints each run and its iterations, and 2 adds the objective and the time.
    verbose_interval : int
        The iterations between two lines of that log.
    criterion : str
        What chooses among candidates: "bic", "icl" or "aic". Lower is better.
    n_factors : int
        The factors in each component of a "factor" model.
    noise : bool
        Whether to add a uniform component on the data's bounding box. Its rows have the label -1, and its
        probability is the last column of `predict_proba`.
    accelerate : bool
        Whether to extrapolate EM's steps, where that raises the likelihood.
    assignment : "soft" or "hard"
        "hard" gives each row wholly to its most probable component.
    fixed : dict or list
        Parameters to hold: "weights", "means" or "covariances", mapped to their values, or listed to stay
        at their initial ones. A number ε for the covariances stands for ε I.
    trace : bool
        Whether to record `trace_`. It turns acceleration off.
    skip_tol : float
        From 128 components up, those that together hold under this share of a row's density are skipped.
    n_jobs : int or None
        Threads. It changes no bit of the result.

    Attributes
    ----------
    weights_ : array (K,)
        Each component's share of the rows.
    means_ : array (K, D)
        Each component's mean.
    covariances_, precisions_, precisions_cholesky_ : array
        (D, D) if "tied", (K, D) if "diag", (K,) if "spherical", and otherwise (K, D, D).
    loadings_, noise_variances_ : array
        (K, D, n_factors) and (K, D), for a "factor" model.
    n_components_ : int
        The number that was given or chosen.
    covariance_type_ : str
        The structure that was given or chosen.
    selection_ : list of dict, or None
        A line for each candidate, the best first.
    log_likelihood_, bic_ : float
        The total over the training rows, and their BIC.
    n_parameters_ : int
        The count of free parameters.
    n_samples_ : float
        The total sample weight, after weights with a mean under 1 are scaled to a mean of 1.
    total_weight_, n_rows_ : float
        The total of the unscaled sample weights, and the number of samples that took part.
    noise_weight_ : float
        The share of noise. `weights_` divide the rest.
    noise_bounds_ : array (2, D)
        The box that noise fills.
    variance_floor_ : array (D,)
        No variance falls under it.
    history_ : array
        The objective at the start and after each iteration.
    events_ : list of str
        What the fit had to do.
    trace_
        With `trace`, the log-likelihood and its lower bound after each E and M step.
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMixture._parameter_constraints,
        "covariance_type": [StrOptions({*FORMS, "auto"}), "array-like"],
        "reg_covar": [Interval(Real, 0, None, closed="left"), AUTO],
        "init_params": [StrOptions(set(INIT_METHODS))],
        "means_init": ["array-like", None],
        "precisions_init": ["array-like", None],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "verbose_interval": [POSITIVE],
        "n_factors": [POSITIVE],
        "noise": ["boolean"],
        "skip_tol": [Interval(Real, 0, 1, closed="left")],
    }
    _fixable = "weights", "means", "covariances"
    _state_keys = (
        *BaseMixture._state_keys,
        "covariance_type_",
        "means_",
        "covariances_",
        "precisions_",
        "precisions_cholesky_",
        "loadings_",
        "noise_variances_",
        "variance_floor_",
        "noise_weight_",
        "noise_bounds_",
    )
    _title = "Gaussian mixture"
    _choice = "covariance_type"

    def __init__(
        self,
        n_components: Any = 1,
        *,
        covariance_type: Any = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        criterion: str = "bic",
        n_factors: int = 1,
        noise: bool = False,
        accelerate: bool = True,
        assignment: str = "soft",
        fixed: Any = None,
        trace: bool = False,
        skip_tol: float = 1e-10,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    reg_covar: float | str
    means_init: Any
    precisions_init: Any
    n_factors: int
    noise: bool
    noise_weight_: float
    noise_bounds_: Array
    verbose: int
    verbose_interval: int

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, **arguments: Any) -> Self:
        """Create a fitted model from its parameters.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing proportions.
        means : array-like of shape (n_components, n_features)
            The mean of each component.
        covariances : array-like
            The covariances, in the shape of `covariances_`. The shape sets `covariance_type` unless that is
            passed.
        **arguments : dict
            Arguments of the constructor.

        Returns
        -------
        model : estimator
            A fitted estimator.
        """
        K, D = np.size(weights), np.shape(means)[-1] if np.ndim(means) > 1 else 1
        means = shaped(np.reshape(means, (-1, 1)) if np.ndim(means) < 2 else means, (K, D), "means")
        name = arguments.pop("covariance_type", None) or infer_type(np.shape(covariances), K, D)
        if name not in FORMS.keys() - {"factor"} or arguments.get("noise"):
            raise ValueError(f"from_parameters cannot make noise, or covariances of type {name!r}.")
        model = cls(K, covariance_type=name, **arguments)
        model.weights_ = check_mixing_weights(weights, K)
        model._assign(name, means, positive_definite(covariances, name, "covariance", K, D))
        return model

    def _assign(self, name: str, means: Array, covariances: Array) -> None:
        self.covariance_type, (self.n_components_, self.n_features_in_) = name, means.shape
        family = self._create_family(name, means.shape[1], np.dtype(np.float64), has_missing=False)
        gaussians = family.from_covariances(
            np.array(means, np.float64, order="C"), np.array(covariances, order="C")
        )
        GaussianDensity._set_components(self, name, family, gaussians)
        self._record_fit_params()
        self.n_parameters_ = self._count_parameters()

    def _count_component_parameters(self, fixed: frozenset[str]) -> int:
        family, gaussians = GaussianDensity._restore_components(self, np.zeros((1, np.shape(self.means_)[1])))
        family = self._wrap_family(replace(family, fixed=fixed))
        return family.n_parameters(
            RobustParams(gaussians, family.initial_value) if isinstance(family, RobustFamily) else gaussians
        )

    def _make_unfitted_copy(self, noise: bool) -> GaussianMixture:
        """An unfitted model of this kind and size."""
        return GaussianMixture(
            len(self.weights_),
            noise=noise and "noise_weight_" in vars(self),
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )

    def _restrict_features(self, columns: list[int], noise: bool = True) -> Any:
        return self._part(self._make_unfitted_copy(noise), columns)

    def _part(self, model: GaussianMixture, columns: list[int]) -> GaussianMixture:
        name, covariances, model.weights_ = (
            self._type(),
            self._covariances(),
            self.weights_.astype(np.float64),
        )
        name = name if name in ("tied", "diag", "spherical") else "diag" if covariances.ndim == 2 else "full"
        if model.noise:
            model.noise_weight_ = self.noise_weight_
            model.noise_bounds_ = self.noise_bounds_[:, columns]
        model._assign(
            name,
            self.means_[:, columns],
            covariances[:, columns][:, :, columns] if covariances.ndim == 3 else covariances[:, columns],
        )
        return model

    def _get_inlier_model(self) -> Any:
        if not self._shared():
            return self
        model = self._part(
            GaussianMixture._make_unfitted_copy(self, noise=False), list(range(self.n_features_in_))
        )
        model.__dict__.update(
            {name: value for name, value in vars(self).items() if name == "feature_names_in_"}
        )
        return model

    def _get_state_shapes(self) -> Shapes:
        shapes = super()._get_state_shapes()
        if vars(self).keys() & {"noise_weight_", "noise_bounds_"}:
            shapes |= {"noise_weight_": (), "noise_bounds_": (2, shapes["means_"][1])}
        return shapes

    def _supports_partial_fit(self) -> bool:
        return not self.noise and "noise_weight_" not in vars(self)

    def _wrap_family(self, family: Any) -> Any:
        """The family around the Gaussians, where there is one."""
        bounds = vars(self).get("noise_bounds_")
        return family if bounds is None else GaussianWithUniformNoise(family, np.diff(bounds, axis=0)[0])

    def _shared(self) -> dict[str, float]:
        """The number that such a family adds."""
        return {"noise_weight": self.noise_weight_} if "noise_weight_" in vars(self) else {}

    def _restore_components(self, X: Array) -> tuple[Any, Any]:
        family, gaussians = super()._restore_components(X)
        if not (shared := self._shared()):
            return family, gaussians
        return self._wrap_family(family), RobustParams(gaussians, *shared.values())

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        self._delete_attributes("noise_weight_")
        if isinstance(family, GaussianWithUniformNoise):
            self.noise_weight_ = float(components.value)
        super()._set_components(name, *_unwrap_family(family, components))

    def _get_weights_with_noise(self) -> Array:
        weights, noise = super()._get_weights_with_noise(), vars(self).get("noise_weight_")
        return weights if noise is None else np.append(weights * (1 - noise), noise)

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Array:
        rows = super()._sample_components(labels.clip(0), random)
        if (noise := labels < 0).any():
            rows[noise] = random.uniform(self.noise_bounds_[0], self.noise_bounds_[1], rows[noise].shape)
        return rows

    def _parameters(self) -> dict[str, Any]:
        return {
            "weights": self.weights_,
            "means": self.means_,
            "covariances": self.covariances_,
        } | self._shared()

    def _format_parameters(self, values: dict[str, Any]) -> list[tuple[str, Any]]:
        covariances = FORMS[self._type()].layout.absorb(values["covariances"], *self.means_.shape)
        names, variances = (
            list(map(text.label, get_column_keys(self))),
            covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2),
        )
        lines = [
            (f"{what} of {name}", line)
            for what, part in (("mean", values["means"]), ("variance", variances))
            for name, line in zip(names, part.T, strict=True)
        ]
        return lines + [(name.replace("_", " "), values[name]) for name in self._shared()]

    def _list_statistics(self) -> list[str]:
        noise = vars(self).get("noise_weight_")
        return super()._list_statistics() + (
            [] if noise is None else [f"Noise takes {noise:.1%} of the rows"]
        )

    def _find_empty_samples(self, X: Array) -> Array | None:
        return np.asarray(np.isnan(X).all(axis=1)) if check_missing_values(self, X) else None

    def _create_families(self, X: Array, weights: Array | None) -> Mapping[str, Any]:
        D, has_missing = X.shape[1], check_missing_values(self, X)
        names = candidates(self.covariance_type, D)
        if "factor" in names and self.n_factors >= D:
            raise ValueError(f"n_factors = {self.n_factors} must be less than n_features = {D}.")
        settings: dict[str, Any] = {
            "scales": compute_checked_scales(
                X, weights, get_column_keys(self), has_missing, self._is_regularized()
            ),
            "ridge": self.reg_covar if self._is_regularized() else None,
            "fixed": self._get_fixed_names(),
        }
        self._delete_attributes("noise_bounds_")
        if self.noise:  # a constant column is as wide for the noise as for a component at the floor
            low, high = np.nanmin(X, axis=0).astype(np.float64), np.nanmax(X, axis=0)
            self.noise_bounds_ = np.array(
                [low, np.maximum(high, low + np.sqrt(2 * np.pi * settings["scales"].floor))]
            )
        return {
            name: self._wrap_family(
                self._create_family(name, D, X.dtype, has_missing, self.n_factors, **settings)
            )
            for name in names
        }

    def _is_regularized(self) -> bool:
        return not isinstance(self.reg_covar, str)

    def _create_callback(self, data: Backend) -> FitCallback:
        return (
            MixtureLogger(self.verbose, self.verbose_interval, data.total_weight)
            if self.verbose
            else ProgressReporter()
        )

    def _get_initial_params(self) -> dict[str, Any]:
        return super()._get_initial_params() | {"means": self.means_init, "precisions": self.precisions_init}

    def _create_initial_components(
        self, family: Any, given: dict[str, Any], weights: Array, draw: Callable[[], Any]
    ) -> Any:
        if isinstance(family, RobustFamily):
            return RobustParams(
                self._create_initial_components(family.inner, given, weights, lambda: draw().gaussians),
                family.initial_value,
            )
        K, D = len(weights), family.n_columns
        name = candidates(self.covariance_type, D)[0]
        means = shaped(given["means"], (K, D), "means") if "means" in given else draw().means
        if not given.keys() & {"covariances", "precisions"}:
            return family.replace_means(draw(), means)
        if name == "factor":
            raise ValueError("The covariances of a 'factor' model cannot be given or fixed.")
        if "covariances" in given:
            covariances = positive_definite(given["covariances"], name, "covariance", K, D)
        else:
            distinct = 1 if name == "tied" else K
            precisions = positive_definite(given["precisions"], name, "precision", distinct, D)
            covariances = 1 / precisions if precisions.ndim == 2 else np.linalg.inv(precisions)
            covariances = covariances.repeat(K // distinct, axis=0)
        if "covariances" in family.fixed:
            return family.from_covariances(means, covariances)
        # EM climbs only from a start that meets the structure and the floor.
        return replace(family, ridge=family.ridge and 0.0).constrain(means, covariances, weights, None)

    def _get_warm_start_params(self, model: MixtureModel) -> MixtureParams | None:
        if not self._resuming():
            return None
        K, name = len(self.means_), self._type()
        if np.ravel(self.n_components).tolist() != [K] or np.ravel(self.covariance_type).tolist() != [name]:
            raise ValueError(
                f"warm_start needs n_components = {K} and covariance_type = {name!r}, as fitted."
            )
        if name == "factor" and self.n_factors != self.loadings_.shape[2]:
            raise ValueError(f"warm_start needs n_factors = {self.loadings_.shape[2]}, as fitted.")
        previous = MixtureParams(self.weights_.astype(np.float64), self._components(model.family))
        if not (fixed := self._get_fixed_names()):
            return previous
        # Fixed parameters take their current values, and the others continue from the last fit.
        names = fixed | {"precisions"} if "covariances" in fixed else fixed
        fixed_values = {key: value for key, value in self._collect_initial_params(K).items() if key in names}
        start = self._start(model, fixed_values, lambda: previous)
        if isinstance(model.family, RobustFamily):
            return start._replace(components=start.components._replace(value=previous.components.value))
        return start

    def _components(self, family: Any) -> Any:
        if isinstance(family, RobustFamily):
            previous = next(iter(self._shared().values()), family.initial_value)
            value = family.initial_value if family.is_fixed else float(np.clip(previous, *family.limits))
            return RobustParams(self._components(family.inner), value)
        covariances = (
            (self.loadings_, self.noise_variances_) if self._type() == "factor" else self._covariances()
        )
        make = family.from_covariances if "covariances" in family.fixed else family.create
        return make(self.means_.astype(np.float64), covariances)

    def _build_online_model(self, X: Array) -> tuple[MixtureModel, Any]:
        floor = vars(self).get("variance_floor_", 1e-6 * self._variances().min(axis=0))
        if (
            self._is_regularized()
        ):  # the fitted covariances hold it already, and must not gain it at each step
            floor = np.full(X.shape[1], self.reg_covar)
        scales = FeatureScales(np.sqrt(self._variances().mean(axis=0)), floor, floor < 0)
        family = self._create_family(
            self._type(),
            X.shape[1],
            X.dtype,
            check_missing_values(self, X),
            scales=scales,
            fixed=self._get_fixed_names(),
        )
        return self._create_model(family), self._components(family)

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterator[str]:
        return describe_floored_components(
            *_unwrap_family(result.model.family, result.fit.params.components), get_column_keys(self)
        )


def _unwrap_family(family: Any, components: Any) -> tuple[Any, Any]:
    return (family.inner, components.gaussians) if isinstance(family, RobustFamily) else (family, components)
