"""Fitting, as all mixtures do it."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from mixtura import em
from mixtura.arrays import Array
from mixtura.backends import Backend, InMemory
from mixtura.backends.checkpoint import open_checkpoint
from mixtura.estimators import large
from mixtura.estimators.duplicates import count_distinct
from mixtura.estimators.labelling import encode_labels, fit_semi_supervised
from mixtura.estimators.training import Training, prepare_training_data
from mixtura.estimators.uncertainty import Uncertainty
from mixtura.estimators.validation import AUTO, N_JOBS, POSITIVE, check_candidate_count, check_mixing_weights
from mixtura.families.distribution import Distribution
from mixtura.models.criteria import compute_criteria, compute_criterion
from mixtura.models.elbo import trace_half_steps
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.reporting import text
from mixtura.reporting.progress import ProgressReporter
from mixtura.search.callbacks import FitCallback
from mixtura.search.config import EMConfig, SearchConfig
from mixtura.search.fitter import FitResult, MixtureFitter
from mixtura.search.initialization import encode_one_hot
from mixtura.search.selection import ModelSelection, SelectionResult
from mixtura.search.strategies import FitStrategy, LocalSearch, MultiStart, WarmStart

_MAX_AUTO_COMPONENTS = 100  # where n_components="auto" stops extending
_DECREASE_EVENT = "An M step lowered the likelihood, so the fit did not converge."
_STARTS_WITH_GIVEN_PARAMS = 10  # they replace the search, whose moves would discard those parameters
_OPTIONAL_ATTRIBUTES = (
    "feature_units_",
    "bootstrap_",
    "n_batches_",
    "size_test_",
    "classes_",
    "coefficients_",
    "standard_errors_",
    "covariates_",
    "terms_",
)

# Goes on from an ordinary fit, given whether its order is fixed, to one that uses more about each row.
type Guide = Callable[[FitResult, MixtureFitter, bool], FitResult]


class BaseMixture(Uncertainty):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [POSITIVE, AUTO, "array-like"],
        "criterion": [StrOptions({"bic", "icl", "aic"})],
        "tol": [Interval(Real, 0, None, closed="left"), AUTO],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_init": [POSITIVE, AUTO],
        "accelerate": ["boolean"],
        "assignment": [StrOptions({"soft", "hard"})],
        "weights_init": ["array-like", None],
        "fixed": [str, list, tuple, set, frozenset, dict, None],
        "trace": ["boolean"],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
    }
    _state_keys = (
        *Uncertainty._state_keys,
        "n_components_",
        "n_parameters_",
        "n_rows_",
        "total_weight_",
        "log_likelihood_",
        "bic_",
        "lower_bound_",
        "lower_bounds_",
        "selection_",
        "trace_",
        "classes_",
        "bootstrap_",
        "size_test_",
    )
    _fixable: ClassVar[tuple[str, ...]] = ("weights",)
    _fitter_class: ClassVar[type[MixtureFitter]] = MixtureFitter

    n_components: Any
    tol: float | str
    max_iter: int
    n_init: int | str
    accelerate: bool
    assignment: str
    weights_init: Any
    fixed: Any
    trace: bool

    @abstractmethod
    def _create_families(self, X: Any, weights: Array | None) -> Mapping[str, Distribution]:
        """The candidate families for the encoded rows `X`, by name."""

    @abstractmethod
    def _get_locations(self) -> Array:
        """A point for each component, by which the components of two fits are matched."""

    def _get_initial_params(self) -> dict[str, Any]:
        """The initial parameters that were given."""
        return {"weights": self.weights_init}

    def _create_initial_components(
        self, family: Any, given: dict[str, Any], weights: Array, draw: Callable[[], Any]
    ) -> Any:
        return draw()

    def _get_max_components(self) -> int:
        return _MAX_AUTO_COMPONENTS if isinstance(self.n_components, str) else int(np.max(self.n_components))

    def _create_model(self, family: Distribution) -> MixtureModel:
        fixed = self._get_fixed_names()
        return MixtureModel(
            family, self.assignment == "hard", "weights" in fixed, not (fixed or self._is_regularized())
        )

    def _build_online_model(self, X: Any) -> tuple[MixtureModel, Any]:
        family, components = self._restore_components(X)
        family.fixed = bool(self._get_fixed_names() - {"weights"})  # type: ignore[attr-defined]
        return self._create_model(family), components

    def _has_fixed_order(self) -> bool:
        """Whether the components' order is part of the model."""
        return False

    def _is_regularized(self) -> bool:
        """Whether the user has chosen a guard against collapse, in place of ours."""
        return False

    def _needs_distinct_rows(self) -> bool:
        return not self._is_regularized()

    def _count_parameters(self) -> int:
        fixed = self._get_fit_param("fixed") or ()
        fixed = frozenset([fixed] if isinstance(fixed, str) else fixed)
        n_weights = 0 if "weights" in fixed else len(self.weights_) - 1
        return n_weights + self._count_component_parameters(fixed - {"weights"})

    @abstractmethod
    def _count_component_parameters(self, fixed: frozenset[str]) -> int:
        """Count the parameters of the fitted components, except those named in `fixed`."""

    def _get_warm_start_params(self, model: MixtureModel) -> MixtureParams | None:
        """The parameters of an earlier fit to go on from."""
        return None

    def _create_callback(self, data: Backend) -> FitCallback:
        return ProgressReporter()

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterable[str]:
        """A last look at the training rows. It gives what the family has to add to `events_`."""
        return ()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        labels: Any = None,
        start_labels: Any = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit the mixture by EM.

        Parameters
        ----------
        X : array-like, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features). NaN is a missing value.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.
        labels : array-like of shape (n_samples,), default=None
            The component of each sample, or -1 or None if it is unknown. `classes_` names the components.
        start_labels : array-like of shape (n_samples,), default=None
            An initial partition. The components follow the order of its sorted labels.
        checkpoint : str or path-like, default=None
            A file to save progress to. If it exists, the fit resumes from it.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._run(
            X,
            sample_weight,
            start_labels,
            checkpoint,
            None if labels is None else partial(self._create_semi_supervised_step, labels),
        )

    def _create_semi_supervised_step(self, labels: Any, rows: Training) -> Guide:
        if not isinstance(self.n_components, Integral):
            raise ValueError(f"labels need one number for n_components, but it is {self.n_components!r}.")
        if self.trace:
            raise ValueError("labels do not go with trace.")
        data, usable_mask = rows.unmerged("labels", labels)
        codes, self.classes_ = encode_labels(labels, int(self.n_components))
        return lambda result, fitter, ordered: fit_semi_supervised(
            result, data, codes[usable_mask], fitter.em_config, ordered
        )

    def _run(
        self,
        X: Any,
        sample_weight: Any,
        start_labels: Any,
        checkpoint: Any,
        guided: Callable[[Training], Guide] | None,
    ) -> Self:
        with self._fitting():
            check_candidate_count(self.n_components)
            self._record_fit_params()
            self._delete_attributes(*_OPTIONAL_ATTRIBUTES)
            initial = self._get_initial_params()
            drawn = len(initial) == 1 or any(value is None for value in initial.values())
            rows = prepare_training_data(self, X, sample_weight, merge=drawn)
            self._fit(rows, start_labels, checkpoint, guided and guided(rows))
        if _DECREASE_EVENT in self.events_:
            warnings.warn(_DECREASE_EVENT, ConvergenceWarning, stacklevel=3)
        elif not self.converged_ and self.max_iter > 0:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, or increase "
                "max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Array:
        """Fit the model and predict each sample's component. A sample with a known label keeps it.

        Parameters
        ----------
        X : array-like, memory map, path, Scan or Dask collection
            The training samples, of shape (n_samples, n_features). NaN is a missing value.
        y : Ignored
            Present for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            A sample of weight w counts as w samples. A str names a column of a file or a Dask frame.
        **options : dict
            Keyword arguments of `fit`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The component index of each sample.
        """
        predicted = self.fit(X, sample_weight=sample_weight, **options).predict(
            large.drop_weight_column(X, sample_weight)
        )
        if (labels := options.get("labels")) is None:
            return predicted
        codes = encode_labels(labels, len(self.weights_))[0]
        return np.where(codes < 0, predicted, codes)

    def _fit(self, rows: Training, start_labels: Any, checkpoint: Any, guide: Guide | None) -> None:
        data, known, scale, fixed = rows.data, rows.known, rows.scale, self._get_fixed_names()
        sizes = self._list_component_counts(known, rows.n_rows)
        models = {
            name: self._create_model(family)
            for name, family in self._create_families(known.X, known.weights).items()
        }
        if known.weights is not None and (median_weight := float(np.median(known.weights))) > 1:
            models = {
                name: replace(candidate, median_sample_weight=median_weight)
                if candidate.family.allows_nested_components
                else candidate
                for name, candidate in models.items()
            }
        orders = (model.family.get_sample_order(known.X) for model in models.values() if data is known)
        if (order := next((order for order in orders if order is not None), None)) is not None:
            data = known.take(order)

        name, model = max(models.items(), key=lambda item: item[1].family.get_min_samples())
        resumed = self._get_warm_start_params(model) if start_labels is None else None
        given = self._collect_initial_params(sizes[-1])
        ordered = resumed is not None or start_labels is not None or bool(given)
        choosing = len(models) > 1 or not isinstance(self.n_components, Integral)
        if choosing and (ordered or fixed or self.trace):
            raise ValueError(
                "Initial or fixed parameters, start_labels, warm_start and trace need a single model: give "
                "one number of components" + (f" and one {self._choice}." if self._choice else ".")
            )
        with (
            self._create_callback(data) as callback,
            open_checkpoint(data, checkpoint, self.random_state) as (checkpointed_data, seed),
        ):
            em_config = self._create_em_config(callback, known)
            create_fitter = partial(
                self._fitter_class,
                n_components=sizes[-1],
                n_features=known.X.shape[1],
                em_config=em_config,
                rng=check_random_state(seed),
                init_method=getattr(self, "init_params", "kmeans"),
            )
            strategy: FitStrategy
            if choosing:
                max_components = self._compute_max_auto_components(known, models)
                strategy = ModelSelection(create_fitter, models, self.criterion, sizes, max_components)
            elif resumed is not None:
                history = [value * scale for value in getattr(self, "history_", [])[:-1]]
                strategy = WarmStart(em_config, resumed, history)
            elif (
                ordered
                or fixed
                or self.n_init != "auto"
                or self.max_iter < SearchConfig.min_search_iterations
            ):
                partition = None if start_labels is None else self._partition(start_labels, rows)
                create_start = partial(self._create_start, given, partition)
                strategy = MultiStart(create_fitter, create_start, self._count_starts(given, partition))
            else:
                strategy = LocalSearch(create_fitter)
            result = strategy.run(model, checkpointed_data)
            selection = None
            if isinstance(result, SelectionResult):
                name = result.name
                selection = result.tabulate_candidates(self._choice)
            if guide:
                result = guide(result, create_fitter(model, checkpointed_data), ordered)
        ordered |= guide is not None or self._has_fixed_order()
        events = [f"{text.count(rows.n_empty, 'row')} had nothing observed, and took no part in the fit."]
        if not self._is_regularized():  # With reg_covar, the M step is not a maximization.
            result = _flag_decrease(result, _get_decrease_tolerance(known), data.total_weight)
        self._set_fit_attributes(
            name, result if ordered else _sort_by_weight(result), data, scale, events[: rows.n_empty]
        )
        self.n_rows_ = float(rows.n_rows)
        self.total_weight_ = data.total_weight / scale
        self.selection_ = selection
        self.trace_ = trace_half_steps(model, result.fit, data) if self.trace else None
        for half_step in self.trace_ or ():
            half_step["log_likelihood"] /= scale
            half_step["lower_bound"] /= scale

    def _create_start(
        self, given: dict[str, Any], partition: tuple[Any, Any] | None, fitter: MixtureFitter
    ) -> MixtureParams:
        """Return the `given` parameters, with the others estimated from `partition` or drawn."""
        draw = partial(fitter.draw_start, fitter.model, fitter.n_components)
        if partition is not None:
            draw = partial(fitter.model.estimate, *partition)
        return self._start(fitter.model, given, cache(draw))

    def _count_starts(self, given: dict[str, Any], partition: tuple[Any, Any] | None) -> int:
        if partition is not None or given.keys() - {"weights", "precisions", "covariances"}:
            return 1  # the start is not random
        if self.n_init != "auto":
            return int(self.n_init)
        return _STARTS_WITH_GIVEN_PARAMS if given else 1

    def _list_component_counts(self, data: InMemory, n_rows: int) -> list[int]:
        """The numbers of components to try."""
        auto = isinstance(self.n_components, str)
        sizes = list(range(1, 10)) if auto else sorted(set(np.ravel(self.n_components).tolist()))
        if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise ValueError(f"n_components must hold positive whole numbers, but got {self.n_components!r}.")
        if n_rows < sizes[0]:
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {sizes[0]}, n_samples = {n_rows}"
            )
        limit = count_distinct(data.X, sizes[-1]) if self._needs_distinct_rows() else min(sizes[-1], n_rows)
        if limit < sizes[0]:
            raise ValueError(
                f"n_components = {sizes[0]}, but X has only {text.count(limit, 'distinct row')}."
            )
        return [size for size in sizes if size <= limit]

    def _compute_max_auto_components(self, data: InMemory, models: Mapping[str, MixtureModel]) -> int:
        """How far "auto" may extend. Copies of a row cannot define a component, however many they are."""
        if not isinstance(self.n_components, str):
            return 0
        needed = max(1, *(int(model.family.get_min_samples()) for model in models.values()))
        return count_distinct(data.X, _MAX_AUTO_COMPONENTS * needed) // needed

    def _get_fixed_names(self) -> frozenset[str]:
        names = frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())
        if unknown := sorted(map(str, names - set(self._fixable))):
            raise ValueError(f"fixed may name {', '.join(self._fixable)}, but got {unknown[0]!r}.")
        return names

    def _collect_initial_params(self, n_components: int) -> dict[str, Any]:
        given = {name: value for name, value in self._get_initial_params().items() if value is not None}
        given |= self.fixed if isinstance(self.fixed, dict) else {}
        if "weights" in given:
            given["weights"] = check_mixing_weights(given["weights"], n_components)
        specified = given.keys() | {"weights"} | ({"covariances"} if "precisions" in given else set())
        if unset := sorted(self._get_fixed_names() - specified):
            raise ValueError(
                f"The {unset[0]} are fixed but have no value. Pass fixed={{{unset[0]!r}: value}}."
            )
        return given

    def _partition(self, labels: Any, rows: Training) -> tuple[Any, Any]:
        """The rows that take part, and their responsibilities."""
        data, usable_mask = rows.unmerged("start_labels", labels)
        classes, codes = np.unique(np.asarray(labels)[usable_mask], return_inverse=True)
        if len(classes) != self.n_components:
            raise ValueError(
                f"start_labels has {len(classes)} distinct values, but n_components = {self.n_components}."
            )
        return data.X, (
            encode_one_hot(codes, len(classes)) * (1.0 if data.weights is None else data.weights)
        ).T

    def _start(
        self, model: MixtureModel, given: dict[str, Any], draw: Callable[[], MixtureParams]
    ) -> MixtureParams:
        """The `given` parameters, and the rest as drawn."""
        weights = given.get("weights")
        if weights is None:
            weights = (
                np.full(self.n_components, 1 / self.n_components) if model.fixed_weights else draw().weights
            )
        return MixtureParams(
            weights, self._create_initial_components(model.family, given, weights, lambda: draw().components)
        )

    def _create_em_config(self, callback: FitCallback, data: InMemory) -> EMConfig:
        tol = None if isinstance(self.tol, str) else self.tol
        # Adding reg_covar is no maximization, so the likelihood may fall; and tol=0 asks for every step.
        strict = tol is None and not self._is_regularized()
        slack = _get_decrease_tolerance(data) if strict else None
        accelerate = self.accelerate and self.assignment == "soft" and not self.trace
        return EMConfig(self.max_iter, accelerate, tol, slack, self.trace, callback)

    def _set_fit_attributes(
        self, name: str, result: FitResult, data: Backend, scale: float, events: list[str]
    ) -> None:
        model = result.model
        fit = result.fit
        n_resets = result.n_resets
        if fit.status == em.Status.DECREASED:
            events.append(_DECREASE_EVENT)
        if n_resets:
            events.append(
                f"A component collapsed onto too few rows in {text.count(n_resets, 'run')}, and was reset."
            )
        for k in np.flatnonzero(model.find_degenerate_components(fit.params, fit.stats.counts)):
            events.append(
                f"Component {k} has collapsed: it rests on {fit.stats.counts[k]:.1f} rows, too few to trust."
            )
        self.weights_ = fit.params.weights
        self._set_components(name, model.family, fit.params.components)
        self.n_components_, self.n_parameters_ = len(self.weights_), model.n_parameters(fit.params)
        self.n_samples_ = data.total_weight
        likelihood = (
            compute_criteria(model, fit.params, data)["log_likelihood"] if model.hard else fit.objective
        )
        self.log_likelihood_ = likelihood / scale
        self.bic_ = compute_criterion("bic", likelihood, self.n_parameters_, data.total_weight)
        self.history_ = np.array(fit.history) / scale
        self.n_iter_ = max(fit.n_iter, min(self.max_iter, 1))
        self.converged_ = fit.status == em.Status.CONVERGED
        self.lower_bounds_ = [value / data.total_weight for value in fit.history[: self.n_iter_]]
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else -np.inf
        self.events_ = [*events, *self._compute_diagnostics(result, data)]


def _get_decrease_tolerance(data: InMemory) -> float:
    """Return the relative decrease of the objective that rounding can explain."""
    return 1e-5 if data.X.dtype == np.float32 else 1e-8


def _flag_decrease(result: FitResult, tolerance: float, total_weight: float) -> FitResult:
    """Set the status to DECREASED if any step lowered the objective. A numeric `tol` accepts such steps."""
    for before, after in pairwise(result.fit.history):
        if before - after > tolerance * (abs(before) + total_weight):
            return replace(result, fit=result.fit._replace(status=em.Status.DECREASED))
    return result


def _sort_by_weight(result: FitResult) -> FitResult:
    model = result.model
    fit = result.fit
    order = np.argsort(-fit.params.weights, kind="stable")
    stats = fit.stats._replace(counts=fit.stats.counts[order], moments=None)
    return replace(result, fit=fit._replace(params=model.take(fit.params, order), stats=stats))
