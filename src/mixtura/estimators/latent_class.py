"""The latent class model."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.special import entr
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import validate_data

from mixtura.arrays import Array, is_frame, normalize_container
from mixtura.backends import Backend, Chunk, InMemory
from mixtura.estimators.cells import is_wide_integer, make_label_array, read_columns, subsample_long_table
from mixtura.estimators.conditionals import Conditionals
from mixtura.estimators.covariates import Covariates
from mixtura.estimators.gaussian_density import (
    compute_checked_scales,
    describe_floored_components,
    format_gaussian_row,
)
from mixtura.estimators.inference import categories
from mixtura.estimators.mixture import BaseMixture
from mixtura.estimators.schema import FAMILIES, Schema, check_category_counts, select_schema_samples
from mixtura.estimators.validation import (
    check_frame_supported,
    check_no_empty_columns,
    get_column_keys,
    known_columns,
)
from mixtura.families.columns import MIN_PROBABILITY, IndependentColumns
from mixtura.families.distribution import OutputFlags
from mixtura.families.full_diagonal import DiagonalGaussian
from mixtura.families.table import Table
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.reporting import text
from mixtura.search.fitter import FitResult
from mixtura.serialization.state import Shapes, check_shapes


class LatentClassModel(Conditionals, Covariates):
    """A mixture for tables whose columns are independent within each class.

    `X` is a pandas or Polars frame or an array, and may hold text and missing cells.

    The other arguments in its signature mean what they do for `GaussianMixture`, and so do `weights_` and the
    attributes that describe the fit, such as `log_likelihood_`, `selection_` and `events_`.

    Parameters
    ----------
    families : str, dict or None
        "categorical", "bernoulli", "poisson" or "gaussian": one for all columns, or a mapping from some
        columns' names or positions. Otherwise text, booleans, categories and whole numbers with at most 10
        distinct values are categorical, and the rest Gaussian.
    handle_unknown : "error" or "missing"
        What a category is, at prediction, that the fit did not see.
    profiles_init : dict
        Initial parameters, in the form of `profiles_`.
    fixed : dict or list
        Only "weights" can be held.

    Attributes
    ----------
    families_ : dict
        The family of each column.
    profiles_ : dict
        For each column, a dict of arrays (K,): the probability of each label, or "rate", or "mean" and
        "variance".
    entropy_, relative_entropy_ : float
        The entropy of the training rows' responsibilities, in total; and 1 less its share of the most that
        it could be, so that 1 means certain classes.
    g_squared_, chi_squared_, degrees_of_freedom_ : float, or None unless every column is categorical
        The fit to the table of complete rows, as poLCA computes it.
    coefficients_, standard_errors_, terms_ : (terms, K), (terms, K) and a list, after a fit with covariates
        The log odds of each class against class 0. `terms_` names the lines, the intercept first.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMixture._parameter_constraints,
        "families": [StrOptions(set(FAMILIES)), Mapping, None],
        "handle_unknown": [StrOptions({"error", "missing"})],
        "profiles_init": [Mapping, None],
    }
    _state_keys = (
        *Covariates._state_keys,
        "families_",
        "categories_",
        "profiles_",
        "variance_floor_",
        "entropy_",
        "relative_entropy_",
        "g_squared_",
        "chi_squared_",
        "degrees_of_freedom_",
        "covariates_",
        "terms_",
        "coefficients_",
        "standard_errors_",
    )
    _title = "Latent class model"
    _noun = "class"

    def __init__(
        self,
        n_components: Any = 2,
        families: Any = None,
        *,
        handle_unknown: str = "error",
        criterion: str = "bic",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        profiles_init: Any = None,
        accelerate: bool = True,
        assignment: str = "soft",
        fixed: Any = None,
        trace: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    families: Any
    profiles_init: Any
    handle_unknown: str
    profiles_: dict[Any, Any]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _schema(self) -> Schema:
        return Schema(self.families_, self.categories_, self.handle_unknown == "missing")

    def _get_state_shapes(self) -> Shapes:
        shapes = super()._get_state_shapes()
        schema = self._schema()
        for key in self.families_:
            profile = {
                f"profiles_[{key!r}][{entry!r}]": self.profiles_[key].get(entry)
                for entry in schema.entries(key)
            }
            check_shapes(profile, dict.fromkeys(profile, shapes["weights_"]))
        if vars(self).keys() & {"coefficients_", "standard_errors_", "terms_"}:
            shapes |= dict.fromkeys(
                ["coefficients_", "standard_errors_"], (len(self.terms_), len(self.weights_))
            )
        return shapes

    def _encode(self, X: Any, reset: bool) -> Table:
        X = normalize_container(X)
        if reset:
            check_frame_supported(X)
            if (subsample := subsample_long_table(X)) is not None:
                subsample_columns = read_columns(subsample)
                check_category_counts(_get_column_names(X), subsample_columns, self.families)
        columns = read_columns(X)
        heads = X if is_frame(X) else np.empty((2, len(columns)))
        if not known_columns(self, heads, reset):
            validate_data(self, heads, reset=reset, skip_check_array=True)
        if reset:
            self.families_, self.categories_, _ = Schema.learn(get_column_keys(self), columns, self.families)
        return self._schema().encode(columns)

    def _find_empty_samples(self, X: Table) -> Array | None:
        return self._schema().empty_rows(X)

    def _has_repeated_patterns(self, X: Table, n_rows: int) -> bool:
        return not X.numbers.shape[1]

    def _select_schema_samples(self, X: Any) -> Array:
        """Rows from which the same families and categories are learned as from all of `X`."""
        return select_schema_samples(_get_column_names(X), read_columns(X), self.families)

    def _get_initial_params(self) -> dict[str, Any]:
        return super()._get_initial_params() | {"profiles": self.profiles_init}

    def _create_initial_components(
        self, family: Any, given: dict[str, Any], weights: Array, draw: Callable[[], Any]
    ) -> Any:
        if "profiles" not in given:
            return draw()
        self.weights_, self.profiles_ = weights, self._schema().profiles(given["profiles"], len(weights))
        return self._components(family)

    def _build_online_model(self, X: Table) -> tuple[MixtureModel, Any]:
        family = self._create_family(X)
        family.gaussian.floor = self.variance_floor_
        return self._create_model(family), self._components(family)

    def _create_family(self, X: Table, **settings: Any) -> IndependentColumns:
        gaussian = DiagonalGaussian(
            X.numbers.shape[1], has_missing=bool(np.isnan(X.numbers).any()), **settings
        )
        return IndependentColumns(self._schema().blocks(), gaussian, X.cells_per_row)

    def _create_families(self, X: Table, weights: Array | None) -> Mapping[str, IndependentColumns]:
        if not (numeric := self._schema().of("gaussian")):
            return {"latent class": self._create_family(X)}
        check_no_empty_columns(numeric, np.isnan(X.numbers).all(axis=0))
        return {
            "latent class": self._create_family(
                X, scales=compute_checked_scales(X.numbers, weights, numeric, has_missing=False)
            )
        }

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        schema, gaussians = self._schema(), components.gaussians
        means = iter(np.hstack([*components.means, gaussians.means[:, :0]]).T.copy())
        profiles = {key: {label: next(means) for label in labels} for key, labels in self.categories_.items()}
        profiles |= {key: {"rate": next(means)} for key in schema.of("poisson")}
        for key, mean, variance in zip(
            schema.of("gaussian"), gaussians.means.T, gaussians.covariances.T, strict=True
        ):
            profiles[key] = {"mean": mean.copy(), "variance": variance.copy()}
        self.profiles_, self.variance_floor_ = (
            {key: profiles[key] for key in self.families_},
            family.gaussian.floor,
        )

    def _gather(self, keys: Any, name: str | None = None) -> Array:
        """The profiles of some columns side by side, as (K, entries)."""
        entries = self._schema().entries
        lines = [
            self.profiles_[key][entry] for key in keys for entry in entries(key) if name in (None, entry)
        ]
        if (table := np.array(lines, np.float64)).size != len(lines) * len(self.weights_):
            raise ValueError(
                f"Each array in profiles_ must have one entry for each of {len(self.weights_)} classes."
            )
        return table.reshape(-1, len(self.weights_)).T.copy()

    def _restore_components(self, X: Table) -> tuple[IndependentColumns, Any]:
        return (family := self._create_family(X)), self._components(family)

    def _components(self, family: IndependentColumns) -> Any:
        schema = self._schema()
        means = [
            np.maximum(self._gather(keys), MIN_PROBABILITY / 2)
            for keys in (self.categories_, schema.of("poisson"))
            if keys
        ]
        moments = (self._gather(schema.of("gaussian"), name) for name in ("mean", "variance"))
        return family.create(means, family.gaussian.create(*moments))

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterator[str]:
        model, params, total = result.model, result.fit.params, data.total_weight
        self.entropy_, K = data.reduce(_entropy, model, params, cost=model.cost(params)), len(self.weights_)
        self.relative_entropy_ = 1 - self.entropy_ / (total * math.log(K)) if K > 1 else 1.0
        self.g_squared_ = self.chi_squared_ = self.degrees_of_freedom_ = None
        max_parameters = round(total)
        if len(self.categories_) == self.n_features_in_ and not hasattr(self, "coefficients_"):
            max_parameters = min(max_parameters, math.prod(map(len, self.categories_.values())) - 1)
            self.degrees_of_freedom_ = max_parameters - self.n_parameters_
            if (
                isinstance(data, InMemory)
                and (complete := np.diff(data.X.bounds) == self.n_features_in_).any()
            ):
                densities = data.map(model.log_densities, params, cost=model.cost(params))
                weights = np.ones(data.n_rows) if data.weights is None else data.weights
                self.g_squared_, self.chi_squared_ = _table_fit(weights[complete], densities[complete])
        if numeric := self._schema().of("gaussian"):
            gaussian = model.family.gaussian  # type: ignore[attr-defined]
            yield from describe_floored_components(gaussian, params.components.gaussians, numeric)
        if self.n_parameters_ > max_parameters:
            warnings.warn(
                remark := text.unidentified(self.n_parameters_, max_parameters), UserWarning, stacklevel=5
            )
            yield remark

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Any:
        """A Polars frame if the columns have names, and otherwise an array."""
        columns: dict[Any, Any] = {}
        class_ends = np.bincount(labels, minlength=len(self.weights_)).cumsum()
        class_rows = np.split(np.argsort(labels, kind="stable"), class_ends[:-1])
        has_wide_integers = False
        for key, profile in self.profiles_.items():
            if self.families_[key] == "gaussian":
                columns[key] = random.normal(profile["mean"][labels], np.sqrt(profile["variance"])[labels])
            elif self.families_[key] == "poisson":
                columns[key] = random.poisson(profile["rate"][labels])
            else:
                probabilities = np.array(list(profile.values()))
                codes = _draw_category_codes(probabilities, class_rows, random.random(len(labels)))
                columns[key] = make_label_array(list(profile))[codes]
                has_wide_integers |= any(map(is_wide_integer, profile))
        if hasattr(self, "feature_names_in_"):
            return _build_frame(columns)
        numeric = not has_wide_integers and all(column.dtype.kind in "iuf" for column in columns.values())
        return np.column_stack([column if numeric else column.astype(object) for column in columns.values()])

    def _restrict_features(self, columns: list[int]) -> Any:
        keys, named = [get_column_keys(self)[j] for j in columns], hasattr(self, "feature_names_in_")
        model: Any = LatentClassModel(
            len(self.weights_), handle_unknown=self.handle_unknown, random_state=self.random_state
        )
        model.families_, model.categories_, model.profiles_ = (
            {key if named else j: part[key] for j, key in enumerate(keys) if key in part}
            for part in (self.families_, self.categories_, self.profiles_)
        )
        model.weights_, model.n_features_in_, model.n_components_ = (
            self.weights_,
            len(keys),
            len(self.weights_),
        )
        if hasattr(self, "variance_floor_"):
            floors = dict(zip(self._schema().of("gaussian"), self.variance_floor_, strict=True))
            model.variance_floor_ = np.array([floors[key] for key in keys if key in floors])
        model._record_fit_params()
        model.n_parameters_ = model._count_parameters()
        return model

    def _count_component_parameters(self, fixed: frozenset[str]) -> int:
        n_constraints = len(self.categories_)  # The probabilities of a column's categories sum to 1.
        return len(self.weights_) * (sum(map(len, self.profiles_.values())) - n_constraints)

    def _parameters(self) -> dict[str, Any]:
        return {"weights": self.weights_, "profiles": self.profiles_}

    def _format_parameters(self, values: dict[str, Any]) -> list[tuple[str, Any]]:
        return [
            (
                f"{text.label(key)} = {entry}"
                if key in self.categories_
                else f"{entry} of {text.label(key)}",
                line,
            )
            for key, profile in values["profiles"].items()
            for entry, line in profile.items()
        ]

    def _get_locations(self) -> Array:
        schema = self._schema()
        means, variances = (self._gather(schema.of("gaussian"), name) for name in ("mean", "variance"))
        centered = means - self.weights_ @ means
        standard = centered / np.sqrt(self.weights_ @ (variances + centered**2))
        return np.hstack([2 * np.sqrt(self._gather([*self.categories_, *schema.of("poisson")])), standard])

    def _list_statistics(self) -> list[str]:
        if not hasattr(self, "relative_entropy_"):
            return super()._list_statistics()
        line = f"Relative entropy {self.relative_entropy_:.3f}"
        if self.g_squared_ is not None:
            line += f"; G² {self.g_squared_:.2f}, χ² {self.chi_squared_:.6g}, df {self.degrees_of_freedom_}"
        return [*super()._list_statistics(), line]

    def _format_component_rows(self) -> list[list[str]]:
        lines = []
        for key, profile in self.profiles_.items():
            if self.families_[key] == "gaussian":
                lines.append(format_gaussian_row(key, profile["mean"], profile["variance"]))
            elif self.families_[key] == "poisson":
                lines.append(
                    [f"{text.label(key)} (rate)", *(text.figure(round(rate, 4)) for rate in profile["rate"])]
                )
            else:
                lines += [
                    [f"{text.label(key)} = {label}", *(f"{p:.3f}" for p in probabilities)]
                    for label, probabilities in profile.items()
                ]
        return lines


def _get_column_names(X: Any) -> list[Any]:
    return list(X.columns if is_frame(X) else range(X.shape[1]))


def _draw_category_codes(probabilities: Array, class_rows: list[Array], uniform: Array) -> Array:
    """Invert each class's distribution function, by binary search unless the categories are few.

    `probabilities` has shape (n_categories, n_classes), and `class_rows[k]` indexes the samples of class k.
    """
    codes = np.empty(len(uniform), np.intp)
    for cumulative, rows in zip(np.cumsum(probabilities, axis=0).T, class_rows, strict=True):
        codes[rows] = categories(cumulative, uniform[rows])
    return codes


def _build_frame(columns: dict[str, Array]) -> Any:
    import polars as pl

    def convert_column(column: Array) -> Any:
        if column.dtype != object:
            return column
        values = column.tolist()
        if all(isinstance(value, int) and -(2**127) <= value < 2**127 for value in values):
            return pl.Series(values, dtype=pl.Int128)
        return list(map(str, values))  # A category also matches its string form at prediction.

    return pl.DataFrame({name: convert_column(column) for name, column in columns.items()})


def _entropy(chunk: Chunk, model: MixtureModel, params: MixtureParams) -> float:
    posterior = model.family.posterior(
        chunk._replace(weights=None), params.weights, params.components, OutputFlags(responsibilities=True)
    )
    entropies = entr(posterior.responsibilities).sum(axis=1)
    return float(entropies.sum() if chunk.weights is None else chunk.weights @ entropies)


def _table_fit(observed: Array, log_probabilities: Array) -> tuple[float, float]:
    """G² and χ², from the patterns that occur. Each that does not adds its expected count to χ²."""
    log_ratios = np.log(observed / observed.sum()) - log_probabilities
    chi_squared = observed @ np.exp(np.minimum(log_ratios, 600)) - observed.sum()
    return max(2 * float(observed @ log_ratios), 0.0), max(float(chi_squared), 0.0)
