"""A mixture of a user's own family."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods

from mixtura import em
from mixtura.arrays import Array, map_leaves
from mixtura.backends import Backend, Chunk
from mixtura.estimators.mixture import BaseMixture
from mixtura.estimators.validation import as_matrix, check_missing_values
from mixtura.families.distribution import OutputFlags, Posterior, UserFamilyAdapter
from mixtura.models.mixture import MixtureModel, MixtureParams, MixtureStats
from mixtura.reporting import text
from mixtura.search.fitter import FitResult
from mixtura.serialization.state import Shapes


class Mixture(BaseMixture):
    """A mixture of any family of distributions.

    The other arguments in its signature mean what they do for `GaussianMixture`, and so do `weights_` and the
    attributes that describe the fit, such as `log_likelihood_`, `selection_` and `events_`.

    Parameters
    ----------
    family : Family
        An object with `log_prob`, `summarize`, `maximize` and `n_parameters`. It is given float64 rows.
    params_init
        Initial parameters of the components, in the family's own form.
    fixed : dict or list
        Parameters to hold: "weights" or "params".

    Attributes
    ----------
    params_
        The parameters of the components, as `family.maximize` returned them.
    statistics_
        What `family.summarize` gives on all the rows, from which `partial_fit` goes on.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMixture._parameter_constraints,
        "family": [HasMethods(["log_prob", "summarize", "maximize", "n_parameters"])],
        "params_init": "no_validation",
    }
    _fixable = "weights", "params"
    _state_keys = (*BaseMixture._state_keys, "params_", "statistics_")
    _title = "Mixture"

    def __init__(
        self,
        family: Any,
        n_components: Any = 2,
        *,
        criterion: str = "bic",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        params_init: Any = None,
        accelerate: bool = True,
        assignment: str = "soft",
        fixed: Any = None,
        trace: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    family: Any
    params_init: Any

    def _get_state_shapes(self) -> Shapes:
        if self.params_ is None:
            raise ValueError("params_ is missing.")
        return super()._get_state_shapes()

    def _encode(self, X: Any, reset: bool) -> Array:
        X = as_matrix(self, X, reset, (np.float64,))
        check_missing_values(self, X, allowed=getattr(self._get_fit_param("family"), "allows_missing", False))
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = getattr(self.family, "allows_missing", False)
        return tags

    def _create_families(self, X: Array, weights: Array | None) -> Mapping[str, UserFamilyAdapter]:
        if isinstance(self.family, type):
            raise ValueError(
                f"family must be an instance, such as {self.family.__name__}(), and not a class."
            )
        return {
            type(self.family).__name__: UserFamilyAdapter(self.family, "params" in self._get_fixed_names())
        }

    def _get_initial_params(self) -> dict[str, Any]:
        return super()._get_initial_params() | {"params": self.params_init}

    def _create_initial_components(
        self, family: Any, given: dict[str, Any], weights: Array, draw: Callable[[], Any]
    ) -> Any:
        return (
            map_leaves(lambda part: np.array(part, np.float64), given["params"])
            if "params" in given
            else draw()
        )

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        self.params_ = components

    def _restore_components(self, X: Array) -> tuple[UserFamilyAdapter, Any]:
        return UserFamilyAdapter(self._get_fit_param("family")), self.params_

    def _count_component_parameters(self, fixed: frozenset[str]) -> int:
        return UserFamilyAdapter(self._get_fit_param("family"), bool(fixed)).n_parameters(self.params_)

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterator[str]:
        model, params = result.model, result.fit.params
        self.statistics_ = data.reduce(model.sweep, params, cost=model.cost(params)).moments
        if result.fit.status == em.Status.DECREASED:
            remark = (
                "An M step lowered the likelihood, so the family's `maximize` does not suit its `log_prob`."
            )
            warnings.warn(remark, RuntimeWarning, stacklevel=5)
            yield remark

    def _posterior(self, chunk: Chunk, family: Any, params: MixtureParams, outputs: OutputFlags) -> Posterior:
        """A row that every component rules out has density 0, and tells nothing of where it belongs."""
        posterior = family.posterior(chunk, *params, outputs)
        if len(rows := np.flatnonzero(np.isnan(posterior.densities))):
            rows = rows[np.isneginf(family.log_prob(chunk.X[rows], params.components)).all(axis=1)]
            posterior.densities[rows], posterior.labels[rows], posterior.responsibilities[rows] = (
                -np.inf,
                params.weights.argmax(),
                params.weights,
            )
        return posterior

    def _reconstruct_statistics(
        self, model: MixtureModel, params: MixtureParams, weight: float
    ) -> MixtureStats:
        moments = map_leaves(lambda part: part * (weight / self.n_samples_), self.statistics_)
        return MixtureStats(0.0, params.weights * weight, moments)

    def _apply_online_update(self, model: MixtureModel, params: MixtureParams, stats: MixtureStats) -> None:
        super()._apply_online_update(model, params, stats)
        self.statistics_ = stats.moments

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Any:
        family = self._get_fit_param("family")
        if not hasattr(family, "sample"):
            raise TypeError(
                f"To draw rows, {type(family).__name__} needs a method sample(params, labels, random)."
            )
        return family.sample(self.params_, labels, random)

    def _get_locations(self) -> Array:
        parts: list[Array] = []
        map_leaves(lambda part: parts.append(np.reshape(part, (len(self.weights_), -1))), self.params_)
        return np.hstack(parts)

    def _format_heading(self) -> str:
        return f"{super()._format_heading()} of the family {type(self._get_fit_param('family')).__name__}"

    def _format_component_rows(self) -> list[list[str]]:
        return [[name, *map(text.figure, line)] for name, line in _parameter_lines("", self.params_)]

    def _components(self, family: Any) -> Any:
        return self.params_

    def _parameters(self) -> dict[str, Any]:
        return {"weights": self.weights_, "params": self.params_}

    def _format_parameters(self, values: dict[str, Any]) -> list[tuple[str, Any]]:
        return list(_parameter_lines("", values["params"]))


def _parameter_lines(name: str, params: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(params, tuple):
        params = dict(zip(getattr(params, "_fields", range(len(params))), params, strict=True))
    if isinstance(params, dict):
        for key, part in params.items():
            yield from _parameter_lines(f"{name} {key if isinstance(key, str) else f'part {key}'}", part)
        return
    for index in np.ndindex(np.shape(params)[1:]):
        yield f"{name.strip() or 'params'}{list(index) or ''}", params[:, *index]
