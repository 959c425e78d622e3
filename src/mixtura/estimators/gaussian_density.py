"""Fitted Gaussian components: their public attributes, and what follows from those."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost, InMemory
from mixtura.backends.threads import limit_blas_threads
from mixtura.estimators import large
from mixtura.estimators.covariances import FORMS, published
from mixtura.estimators.summary import SummaryMixin
from mixtura.estimators.validation import (
    as_matrix,
    check_missing_values,
    check_no_empty_columns,
    fitted,
    get_column_keys,
)
from mixtura.families.distribution import PER_SAMPLE_OUTPUTS, OutputFlags, Posterior
from mixtura.families.factor import FactorGaussian
from mixtura.families.full_diagonal import DiagonalGaussian, FullGaussian
from mixtura.families.gaussian import Gaussian
from mixtura.families.tied import TiedGaussian
from mixtura.families.variance_floor import FeatureScales, compute_feature_scales
from mixtura.models.mixture import MixtureParams
from mixtura.reporting import text
from mixtura.serialization.state import Shapes, State

_MATRICES = "covariances_", "precisions_", "precisions_cholesky_"
_MAX_DISTANCE = 1e100  # standard deviations
_MAX_CACHED_ENTRIES = 2**13  # numbers; more take longer to compare than to restore

# Each model's last restored form, beside the attributes that it came from. A prediction changes no model.
_restored: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


class GaussianDensity(SummaryMixin):
    covariance_type: Any
    skip_tol: float
    warm_start: bool

    def impute(self, X: Any) -> Array:
        """Replace each missing value with its mean, conditional on the sample's observed values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        X_imputed : ndarray of shape (n_samples, n_features)
            A copy of `X` without missing values.
        """
        check_is_fitted(self)
        if (
            outside := large.predict_partitions(self, "impute", X, self.means_.shape[1], self.means_.dtype)
        ) is not None:
            return outside
        if not np.isnan(rows := self._encode(X, reset=False)).any():
            return rows.copy()
        model, params, data = self._get_inlier_model()._prepare(X)
        family = model.family

        def fill(chunk: Chunk) -> Array:
            order = np.arange(len(chunk.X)) if (order := family.get_sample_order(chunk.X)) is None else order
            expected = family.expected(chunk.X[order], *params)[np.argsort(order)]
            return np.where(np.isnan(chunk.X), expected, chunk.X).astype(chunk.X.dtype)

        return data.map(fill, cost=model.cost(params))

    def _resuming(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _encode(self, X: Any, reset: bool) -> Array:
        X = as_matrix(self, X, reset and not self._resuming(), ensure_min_samples=1 + reset)
        if X.dtype == np.float64:
            return X
        if not reset:
            return X.astype(getattr(self, "means_", X).dtype, copy=False)
        sizes = np.abs(np.nan_to_num(X[:: 1 + len(X) // 1000])).max(axis=0)
        extreme = (sizes > 1e12) | ((sizes < 1e-9) & (sizes > 0))  # their squares would leave float32's range
        return X.astype(np.float64) if extreme.any() else X

    def _create_family(
        self, name: str, D: int, dtype: np.dtype, has_missing: bool, n_factors: int = 0, **settings: Any
    ) -> Any:
        structure = FORMS[name].structure
        if name == "factor":
            return FactorGaussian(
                D, dtype, has_missing=has_missing, n_factors=n_factors or self.loadings_.shape[2], **settings
            )
        tied = structure.code == "EEE"
        return (DiagonalGaussian if structure.diagonal else TiedGaussian if tied else FullGaussian)(
            D, dtype, structure, has_missing=has_missing, skip_tol=self._get_fit_param("skip_tol"), **settings
        )

    def _set_components(self, name: str, family: Any, components: Any) -> None:
        self._delete_attributes(*_MATRICES, "loadings_", "noise_variances_")
        self.covariance_type_ = name
        if family.scales:
            self.variance_floor_ = family.floor
        self.weights_, self.means_ = self.weights_.astype(family.dtype), components.means.astype(family.dtype)
        if name == "factor":
            self.loadings_, self.noise_variances_ = (
                np.ascontiguousarray(components.loadings),
                components.noise,
            )
        else:
            self.__dict__.update(published(name, components, family.dtype))

    def __getattr__(self, name: str) -> Any:
        """A factor model forms its (K, D, D) attributes only when they are asked for."""
        if name not in _MATRICES or "loadings_" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        components = GaussianDensity._restore_components(self, np.full((1, self.means_.shape[1]), np.nan))[1]
        return published("factor", components.dense, self.means_.dtype)[name]

    def _type(self) -> str:
        return vars(self).get("covariance_type_", self.covariance_type)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._restore_factor_layout()

    def _restore_attributes(self, state: State) -> None:
        super()._restore_attributes(state)
        self._restore_factor_layout()

    def _get_state_shapes(self) -> Shapes:
        n_components = np.size(self.weights_)
        n_features = vars(self).get("n_features_in_") or np.shape(self.means_)[-1]
        shapes = super()._get_state_shapes() | {"means_": (n_components, n_features)}
        if self._type() == "factor":
            n_factors = np.shape(self.loadings_)[-1]
            return shapes | {
                "loadings_": (n_components, n_features, n_factors),
                "noise_variances_": shapes["means_"],
            }
        # A model that was built by assignment may have covariances alone, which suffice for `sample`.
        has_factors = "precisions_cholesky_" in vars(self) or "n_parameters_" in vars(self)
        name = "precisions_cholesky_" if has_factors else "covariances_"
        return shapes | {name: FORMS[self._type()].layout.shape(n_components, n_features)}

    def _restore_factor_layout(self) -> None:
        """Lay the factors out as a fit does, since the rounding of a product depends on the layout."""
        roots = vars(self).get("precisions_cholesky_")
        if isinstance(roots, np.ndarray) and (roots.ndim == 3 or self._type() == "tied"):
            self.precisions_cholesky_ = roots.mT.copy().mT

    def _restore_components(self, X: Array) -> tuple[Gaussian, Any]:
        name, K, D, has_missing = self._type(), len(self.weights_), X.shape[1], check_missing_values(self, X)
        means = fitted(self, "means_", (K, D))
        if name == "factor":
            family = self._create_family(name, D, X.dtype, has_missing)
            loadings = fitted(self, "loadings_", (K, D, family.n_factors))
            noise = fitted(self, "noise_variances_", (K, D))
            return family, family.create(np.ascontiguousarray(means, np.float64), (loadings, noise))
        roots = fitted(self, "precisions_cholesky_", FORMS[name].layout.shape(K, D))
        if roots.size + means.size > _MAX_CACHED_ENTRIES:
            return self._from_roots(X.dtype, has_missing, means, roots)
        key = name, X.dtype, has_missing, D, self._get_fit_param("skip_tol"), means.tobytes(), roots.tobytes()
        if (last := _restored.get(self)) is None or last[0] != key:
            last = _restored[self] = (
                key,
                self._from_roots(X.dtype, has_missing, means.copy(), roots.copy("K")),
            )
        return last[1]

    def _from_roots(
        self, dtype: np.dtype, has_missing: bool, means: Array, roots: Array
    ) -> tuple[Gaussian, Any]:
        name, means = self._type(), np.ascontiguousarray(means, np.float64)
        family, roots = (
            self._create_family(name, means.shape[1], dtype, has_missing),
            FORMS[name].layout.absorb(roots, *means.shape),
        )
        # Densities need only the Cholesky factors; diagonal variances also impute missing values.
        precision_cholesky = np.require(roots, None, ["C", "W"]) if roots.ndim == 2 else roots.mT
        return family, family.from_precision_cholesky(
            means, precision_cholesky**-2.0 if roots.ndim == 2 else None, precision_cholesky
        )

    def _posterior(self, chunk: Chunk, family: Any, params: MixtureParams, outputs: OutputFlags) -> Posterior:
        """A row whose distances overflow has density 0, and the label of a nearer one on its bearing."""
        posterior = super()._posterior(chunk, family, params, outputs)
        if math.isfinite(posterior.objective):
            return posterior
        posterior = family.posterior(chunk, *params, outputs._replace(densities=True))
        rows = np.flatnonzero(~np.isfinite(posterior.densities))
        X = chunk.X[rows].astype(np.float64)
        reach = np.nanmax(np.abs(X), axis=1, keepdims=True, initial=1e-300)
        shrink = np.minimum(_MAX_DISTANCE * self._variances().min() ** 0.5, reach) / reach
        wide, components = self._restore_components(X)
        rescaled_posterior = wide.posterior(
            Chunk(X * shrink, None, chunk.rows), params.weights, components, PER_SAMPLE_OUTPUTS
        )
        rescaled_posterior.densities[
            (shrink[:, 0] < 1) | (rescaled_posterior.densities < np.finfo(family.dtype).min)
        ] = -np.inf
        for part, replacement in zip(posterior[3:], rescaled_posterior[3:], strict=True):
            if part.size:
                part[rows] = replacement
        return posterior

    def _sample_components(self, labels: Array, random: np.random.Generator) -> Array:
        name, K, D = self._type(), len(self.weights_), np.shape(self.means_)[-1]
        means, seed = fitted(self, "means_", (K, D)), random.integers(2**63)
        deviations = self._create_family(name, D, np.dtype(np.float64), has_missing=False).sampler(
            (self.loadings_, self.noise_variances_) if name == "factor" else self._covariances()
        )

        def draw(chunk: Chunk) -> Array:
            chunk_rng = (
                random if len(chunk.X) == len(labels) else np.random.default_rng([seed, chunk.rows.start])
            )
            rows = deviations(chunk.X, chunk_rng)
            rows += means.take(chunk.X, axis=0)
            return rows.astype(np.result_type(means, np.float32), copy=False)

        with limit_blas_threads() if len(labels) * D > 2**14 else nullcontext():
            return InMemory(labels, None, self.n_jobs).map(draw, cost=Cost(12.0 * D, 2e3 * K))

    def _covariances(self) -> Array:
        """(K, D, D), or (K, D) where they are diagonal."""
        layout, shape = FORMS[self._type()].layout, np.shape(self.means_)
        covariances = layout.absorb(fitted(self, "covariances_", layout.shape(*shape)), *shape)
        return np.array(covariances, np.float64, order="C")

    def _get_covariance_matrices(self) -> Array:
        covariances = self._covariances()
        return (
            covariances if covariances.ndim == 3 else covariances[:, :, None] * np.eye(covariances.shape[1])
        )

    def _variances(self) -> Array:
        if self._type() == "factor":
            return (self.loadings_**2).sum(axis=2) + self.noise_variances_
        covariances = self._covariances()
        return covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)

    def _get_locations(self) -> Array:
        return self.means_

    def _format_heading(self) -> str:
        return f"{super()._format_heading()}, {self._type()} covariances"

    def _format_component_rows(self) -> list[list[str]]:
        columns = zip(get_column_keys(self), self.means_.T, self._variances().T, strict=True)
        return [format_gaussian_row(*column) for column in columns]


def format_gaussian_row(column: Any, means: Array, variances: Array) -> list[str]:
    pairs = zip(means, np.sqrt(variances), strict=True)
    return [
        f"{text.label(column)} (mean ± sd)",
        *(f"{text.figure(m, sd)} ± {text.figure(float(f'{sd:.3g}'))}" for m, sd in pairs),
    ]


def compute_checked_scales(
    X: Array, weights: Array | None, columns: list[Any], has_missing: bool, rough: bool = False
) -> FeatureScales:
    """`rough` ones serve where the floor is not used."""
    if has_missing:
        check_no_empty_columns(columns, np.isnan(X).all(axis=0))
    scales = compute_feature_scales(X, weights, rough)
    if (wild := ~(scales.floor > 1e-290) | ~(scales.spread < 1e140)).any():
        raise ValueError(f"The variance of column {columns[wild.argmax()]!r} is beyond float64. Rescale it.")
    return scales


def describe_floored_components(family: Any, components: Any, columns: list[Any]) -> Iterator[str]:
    constant = [repr(columns[j]) for j in np.flatnonzero(family.scales.constant)]
    if constant:
        shown = ", ".join(constant[:10]) + ", …" * (len(constant) > 10)
        yield f"{text.count(len(constant), 'constant column')}, with the variance held at the floor: {shown}."
    if floored := np.flatnonzero(components.floored > len(constant)).tolist():
        named = f"component{'s' * (len(floored) > 1)} {', '.join(map(str, floored))}"
        yield (
            f"A variance is held at the floor in {named}: the rows there are tied or too few, or some "
            "columns are collinear."
        )
