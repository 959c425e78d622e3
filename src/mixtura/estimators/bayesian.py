"""The variational Gaussian mixture."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, NoReturn

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from mixtura.arrays import Array
from mixtura.backends import Backend, InMemory
from mixtura.estimators.covariances import FORMS, positive_definite
from mixtura.estimators.gaussian import GaussianMixture
from mixtura.estimators.validation import POSITIVE, shaped
from mixtura.models.criteria import compute_criterion
from mixtura.models.mixture import MixtureModel
from mixtura.models.variational import Prior, VariationalModel, make_variational_params
from mixtura.reporting import text
from mixtura.search.callbacks import FitCallback
from mixtura.search.config import EMConfig
from mixtura.search.fitter import FitResult
from mixtura.search.variational import VariationalFitter
from mixtura.serialization.state import Shapes

_PRIOR = [None, Interval(Real, 0, None, closed="neither")]


class BayesianGaussianMixture(GaussianMixture):
    """A Gaussian mixture fitted by variational inference, which empties the components that it does not need.

    It takes the place of scikit-learn's class of this name. The other arguments in its signature mean what
    they do for `GaussianMixture`, whose attributes it has.

    Parameters
    ----------
    n_components : int
        The most that may be used.
    covariance_type : str
        "full", "tied", "diag" or "spherical".
    weight_concentration_prior_type : str
        "dirichlet_process" or "dirichlet_distribution".
    weight_concentration_prior : float
        Lower values favour fewer components. By default 1 / n_components.
    mean_precision_prior : float
        How many rows the prior on the means is worth. By default 1.
    mean_prior : array (D,)
        By default the data's mean.
    degrees_of_freedom_prior : float
        Those of the Wishart prior. By default the number of columns.
    covariance_prior : float or array
        Shaped as one component's covariance. By default the data's.

    Attributes
    ----------
    weight_concentration_, mean_precision_, degrees_of_freedom_
        The posterior's parameters, as in scikit-learn. Each prior is kept too, as its name with `_`.
    lower_bound_, history_
        The variational bound, as a total and without its constant terms.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **GaussianMixture._parameter_constraints,
        "n_components": [POSITIVE],
        "covariance_type": [StrOptions({"full", "tied", "diag", "spherical"})],
        "weight_concentration_prior_type": [StrOptions({"dirichlet_process", "dirichlet_distribution"})],
        "weight_concentration_prior": _PRIOR,
        "mean_precision_prior": _PRIOR,
        "mean_prior": [None, "array-like"],
        "degrees_of_freedom_prior": _PRIOR,
        "covariance_prior": [*_PRIOR, "array-like"],
    }
    _state_keys = (
        *GaussianMixture._state_keys,
        "weight_concentration_",
        "mean_precision_",
        "degrees_of_freedom_",
        "weight_concentration_prior_",
        "mean_precision_prior_",
        "degrees_of_freedom_prior_",
        "mean_prior_",
        "covariance_prior_",
    )
    _title = "Bayesian Gaussian mixture"
    _fitter_class = VariationalFitter
    assignment, criterion, trace, noise, n_factors, skip_tol = "soft", "bic", False, False, 1, 1e-10
    weights_init = means_init = precisions_init = fixed = None

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        accelerate: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    @classmethod
    def from_parameters(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A posterior needs data. Use GaussianMixture.from_parameters.")

    def _make_unfitted_copy(self, noise: bool) -> GaussianMixture:
        return GaussianMixture(len(self.weights_), random_state=self.random_state, n_jobs=self.n_jobs)

    def _needs_distinct_rows(self) -> bool:
        return False

    def _get_state_shapes(self) -> Shapes:
        n_components = np.size(self.weights_)
        is_process = isinstance(self.weight_concentration_, tuple)
        return super()._get_state_shapes() | {
            "weight_concentration_": (2, n_components) if is_process else (n_components,),
            "degrees_of_freedom_": () if self._type() == "tied" else (n_components,),
            "mean_precision_": (n_components,),
            "mean_precision_prior_": (),
        }

    def _supports_partial_fit(self) -> bool:
        return False

    def _has_fixed_order(self) -> bool:
        return self.n_init != "auto" or self.weight_concentration_prior_type == "dirichlet_process"

    def _create_families(self, X: Array, weights: Array | None) -> Mapping[str, Any]:
        families, name, D = super()._create_families(X, weights), self.covariance_type, X.shape[1]
        self.weight_concentration_prior_ = self.weight_concentration_prior or 1 / self.n_components
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        self.degrees_of_freedom_prior_ = self.degrees_of_freedom_prior or D
        if self.degrees_of_freedom_prior_ <= D - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {D - 1}, but got "
                f"{self.degrees_of_freedom_prior:.3f}."
            )
        weight_column = np.ones((len(X), 1)) if weights is None else weights[:, None]
        global_params = replace(families[name], ridge=None).estimate(
            X, weight_column, total := weight_column.sum(axis=0)
        )
        self.mean_prior_ = (
            global_params.means[0] if self.mean_prior is None else shaped(self.mean_prior, (D,), "means")
        )
        covariance = global_params.covariances[0] * total[0] / max(total[0] - 1, 1)
        self.covariance_prior_ = covariance[0] if name == "spherical" else covariance
        if self.covariance_prior is not None:
            self.covariance_prior_ = shaped(
                self.covariance_prior, self.covariance_prior_.shape, f"{name} covariance_prior"
            )[()]
            positive_definite(
                self.covariance_prior_ if name == "tied" else self.covariance_prior_[None],
                name,
                "precision",
                1,
                D,
            )
        return families

    def _create_prior(self) -> Prior:
        name, D = self.covariance_type, len(self.mean_prior_)
        return Prior(
            self.weight_concentration_prior_type == "dirichlet_process",
            self.weight_concentration_prior_,
            self.mean_precision_prior_,
            self.mean_prior_,
            self.degrees_of_freedom_prior_,
            np.broadcast_to(self.covariance_prior_, (D,) if FORMS[name].structure.diagonal else (D, D)),
            name == "tied",
        )

    def _create_model(self, family: Any) -> MixtureModel:
        return VariationalModel(family, prior=self._create_prior())

    def _create_em_config(self, callback: FitCallback, data: InMemory) -> EMConfig:
        em_config = super()._create_em_config(callback, data)
        return replace(
            em_config, tol=em_config.tol and em_config.tol / data.total_weight
        )  # scikit-learn's is on the total

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        super()._set_components(name, family, components)
        prior, counts = self._create_prior(), components.counts
        self.weight_concentration_, self.mean_precision_ = (
            prior.compute_concentrations(counts),
            prior.mean_precision + counts,
        )
        self.degrees_of_freedom_ = prior.compute_degrees_of_freedom(counts)[0 if prior.tied else slice(None)]

    def _add_posterior_counts(self, gaussians: Any) -> Any:
        degrees = np.broadcast_to(self.degrees_of_freedom_, len(self.means_))
        params = gaussians._replace(counts=self.mean_precision_ - self.mean_precision_prior_)
        return make_variational_params(
            params, self.weight_concentration_, self.mean_precision_, degrees
        ).components

    def _restore_components(self, X: Array) -> tuple[Any, Any]:
        family, gaussians = super()._restore_components(X)
        return family, self._add_posterior_counts(gaussians)

    def _components(self, family: Any) -> Any:
        return self._add_posterior_counts(
            family.from_covariances(self.means_.astype(np.float64), self._covariances())
        )

    def _set_fit_attributes(
        self, name: str, result: FitResult, data: Backend, scale: float, events: list[str]
    ) -> None:
        super()._set_fit_attributes(name, result, data, scale, events)
        model = result.model
        fit = result.fit
        self.lower_bounds_ = fit.history[: self.n_iter_]
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else -np.inf
        likelihood = float(fit.stats.objective)
        self.log_likelihood_ = likelihood / scale
        self.n_parameters_ = model.n_parameters(model.take(fit.params, _find_active_components(result)))
        self.bic_ = compute_criterion("bic", likelihood, self.n_parameters_, data.total_weight)

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterator[str]:
        if n_empty := self.n_components - len(_find_active_components(result)):
            yield f"{text.count(n_empty, 'component')} of the {self.n_components} had no rows to explain."

    def _list_statistics(self) -> list[str]:
        return [text.extent(self), f"Lower bound {self.lower_bound_:.2f}"]


def _find_active_components(result: FitResult) -> Array:
    """The components that explain at least one row."""
    counts = result.fit.stats.counts
    return np.flatnonzero(counts >= min(1, counts.max()))
