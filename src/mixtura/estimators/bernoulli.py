"""The Bernoulli mixture."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from scipy import sparse
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils._param_validation import Interval

from mixtura.arrays import Array
from mixtura.backends import Backend, Chunk, Cost, InMemory
from mixtura.estimators.conditionals import Conditionals
from mixtura.estimators.duplicates import count_distinct
from mixtura.estimators.mixture import BaseMixture
from mixtura.estimators.validation import (
    as_matrix,
    check_missing_values,
    check_mixing_weights,
    check_no_empty_columns,
    fitted,
    get_column_keys,
    probabilities,
)
from mixtura.families.columns import MIN_PROBABILITY, Bernoulli, IndependentColumns
from mixtura.families.full_diagonal import DiagonalGaussian
from mixtura.families.table import ONES, Table
from mixtura.kernels.sparse import find_nonzero_indices
from mixtura.kernels.tiles import make_strided
from mixtura.reporting import text
from mixtura.search.fitter import FitResult
from mixtura.serialization.state import Shapes

_DTYPES = np.float64, np.float32, np.uint8, np.bool_, np.int64, np.int32, np.int8


class BernoulliMixture(Conditionals, BaseMixture):
    """A mixture of independent binary columns (Bishop, section 9.3.3).

    `X` may be dense, boolean or sparse, with NaN for a missing cell.

    The other arguments in its signature mean what they do for `GaussianMixture`, and so do `weights_` and the
    attributes that describe the fit, such as `log_likelihood_`, `selection_` and `events_`.

    Parameters
    ----------
    binarize : float or None
        Values above this count as 1, and others as 0. With None, every value must be 0, 1 or missing.
    means_init : array (K, D)
        Initial probabilities of a 1.
    fixed : dict or list
        Parameters to hold: "weights" or "means".

    Attributes
    ----------
    means_ : (K, D)
        The probability of a 1. It stays 1e-10 from 0 and 1, so that no new row is impossible.
    mean_, covariance_ : array
        Those of the mixture as a whole (9.49, 9.50), as (D,) and (D, D).
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseMixture._parameter_constraints,
        "binarize": [Interval(Real, None, None, closed="neither"), None],
        "means_init": ["array-like", None],
    }
    _fixable = "weights", "means"
    _state_keys = (*BaseMixture._state_keys, "means_")
    _title = "Bernoulli mixture"

    def __init__(
        self,
        n_components: Any = 2,
        *,
        binarize: float | None = None,
        criterion: str = "bic",
        tol: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        accelerate: bool = True,
        assignment: str = "soft",
        fixed: Any = None,
        trace: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    binarize: float | None
    means_init: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # scikit-learn's sparse check reads this tag of anything that has `predict_proba`.
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, **arguments: Any) -> Self:
        """Create a fitted model from its parameters.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing proportions.
        means : array-like of shape (n_components, n_features)
            The probability that each feature is 1.
        **arguments : dict
            Arguments of the constructor.

        Returns
        -------
        model : estimator
            A fitted estimator.
        """
        K, D = np.size(weights), np.shape(means)[-1] if np.ndim(means) else 1
        model = cls(K, **arguments)
        model.n_features_in_, model.n_components_, model.n_parameters_ = D, K, K * (D + 1) - 1
        model.weights_, model.means_ = check_mixing_weights(weights, K), probabilities(means, (K, D), "means")
        model._record_fit_params()
        return model

    @property
    def mean_(self) -> Array:
        return self.weights_ @ self.means_

    @property
    def covariance_(self) -> Array:
        centered = self.means_ - self.mean_
        return (centered.T * self.weights_) @ centered + np.diag(
            self.weights_ @ (self.means_ * (1 - self.means_))
        )

    def _get_state_shapes(self) -> Shapes:
        n_features = vars(self).get("n_features_in_") or np.shape(self.means_)[-1]
        return super()._get_state_shapes() | {"means_": (np.size(self.weights_), n_features)}

    def _encode(self, X: Any, reset: bool) -> Table:
        X = as_matrix(self, X, reset, _DTYPES, accept_sparse="csr")
        n_rows, D = X.shape
        binarize = self._get_fit_param("binarize")
        threshold = 0.5 if binarize is None else float(binarize)
        if sparse.issparse(X):
            if threshold < 0:
                raise ValueError(
                    "binarize must not be negative for sparse input, or every absent cell would be 1."
                )
            check_missing_values(self, X)
            if binarize is None and (bad := _find_non_binary(X.data)).any():
                cell = bad.argmax()
                self._refuse(np.searchsorted(X.indptr, cell, side="right") - 1, X.indices[cell], X.data[cell])
            listed = ~(X.data <= threshold)
            bounds, indices = X.indptr, X.indices
            if not listed.all():
                bounds = np.append(0, np.cumsum(listed))[bounds]
            if not listed.all() or (X.data != X.data).any():
                indices = (indices + D * (X.data != X.data))[listed]
        else:
            parts = InMemory(X, None, self.n_jobs).reduce(self._list_ones, threshold, cost=Cost(D))
            lengths, indices = (np.concatenate(part) for part in zip(*parts, strict=True))
            bounds = np.append(0, np.cumsum(lengths))
        n_features = D if indices.max(initial=0) < D else 2 * D
        bounds, indices = np.require(bounds, np.int64, ["C", "W"]), np.require(indices, np.int32, ["C", "W"])
        return Table(bounds, indices, ONES, n_features, np.empty((n_rows, 0)))

    def _list_ones(self, chunk: Chunk, threshold: float) -> list[tuple[Array, Array]]:
        X = chunk.X.view(np.uint8) if chunk.X.dtype == bool else chunk.X
        lengths, indices = np.empty(len(X), np.int64), np.empty(X.size + 1, np.int32)
        n_listed, n_other = find_nonzero_indices(make_strided(X), threshold, lengths, indices)
        is_strict = self._get_fit_param("binarize") is None
        if n_other and (bad := _find_non_binary(X) if is_strict else np.isinf(X)).any():
            row, column = np.unravel_index(bad.argmax(), X.shape)
            self._refuse(row + chunk.rows.start, column, X[row, column])
        return [(lengths, indices[:n_listed])]

    def _refuse(self, row: Any, column: Any, value: Any) -> NoReturn:
        advice = (
            "Remove or replace it."
            if np.isinf(value)
            else "Cells must be 0, 1 or missing, unless binarize is set."
        )
        raise ValueError(
            f"Column {get_column_keys(self)[column]!r} has the value {value:.10g} in row {row}. {advice}"
        )

    def _find_empty_samples(self, X: Table) -> Array | None:
        D = self.n_features_in_
        return None if X.n_features == D else np.diff(X.features(bool)[:, D:].indptr) == D

    def _has_repeated_patterns(self, X: Table, n_rows: int) -> bool:
        return self.n_features_in_ < np.log2(n_rows) + 3

    def _needs_distinct_rows(self) -> bool:
        """A threshold that is being tuned may leave few patterns, and spare components do no harm here."""
        return self.binarize is None

    def _create_family(self, X: Table, fixed: bool = False) -> IndependentColumns:
        D = self.n_features_in_
        return IndependentColumns(
            [Bernoulli(D, X.n_features > D)], DiagonalGaussian(0), X.cells_per_row, fixed
        )

    def _create_families(self, X: Table, weights: Array | None) -> Mapping[str, IndependentColumns]:
        if X.n_features > (D := self.n_features_in_):
            check_no_empty_columns(
                get_column_keys(self), np.bincount(X.indices, minlength=2 * D)[D:] == X.shape[0]
            )
        return {"bernoulli": self._create_family(X, "means" in self._get_fixed_names())}

    def _get_initial_params(self) -> dict[str, Any]:
        return super()._get_initial_params() | {"means": self.means_init}

    def _create_initial_components(
        self, family: Any, given: dict[str, Any], weights: Array, draw: Callable[[], Any]
    ) -> Any:
        if "means" not in given:
            return draw()
        return _components(
            family, probabilities(given["means"], (len(weights), self.n_features_in_), "means")
        )

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        self.means_ = np.ascontiguousarray(components.means[0])

    def _restore_components(self, X: Table) -> tuple[IndependentColumns, Any]:
        return (family := self._create_family(X)), self._components(family)

    def _components(self, family: IndependentColumns) -> Any:
        return _components(family, fitted(self, "means_", (len(self.weights_), self.n_features_in_)))

    def _count_component_parameters(self, fixed: frozenset[str]) -> int:
        return 0 if fixed else np.size(self.means_)

    def _restrict_features(self, columns: list[int]) -> Any:
        same = {
            "binarize": self._get_fit_param("binarize"),
            "random_state": self.random_state,
            "n_jobs": self.n_jobs,
        }
        return self.from_parameters(self.weights_, self.means_[:, columns], **same)

    def _compute_diagnostics(self, result: FitResult, data: Backend) -> Iterator[str]:
        K = self.n_components_
        if isinstance(data, InMemory) and (n_patterns := count_distinct(data.X, K)) < K:
            yield f"X has only {text.count(n_patterns, 'distinct pattern')}, fewer than the components."
        if self.n_parameters_ > (max_parameters := 2**self.n_features_in_ - 1):
            yield text.unidentified(self.n_parameters_, max_parameters)

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Array:
        rows, step = np.empty((len(labels), self.n_features_in_), np.uint8), 1 + 2**18 // self.n_features_in_
        for start in range(0, len(labels), step):
            means = self.means_[labels[start : start + step]]
            rows[start : start + step] = random.random(means.shape) < means
        return rows

    def _get_locations(self) -> Array:
        return self.means_

    def _format_component_rows(self) -> list[list[str]]:
        columns = zip(get_column_keys(self), self.means_.T, strict=True)
        return [[text.label(column), *(f"{mean:.3f}" for mean in means)] for column, means in columns]


def _find_non_binary(values: Array) -> Array:
    return (values != 0) & (values != 1) & (values == values)


def _components(family: IndependentColumns, means: Array) -> Any:
    return family.without_gaussians([np.clip(means, MIN_PROBABILITY, 1 - MIN_PROBABILITY, dtype=np.float64)])
