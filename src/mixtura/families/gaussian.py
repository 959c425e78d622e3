"""Gaussian components under any covariance structure (Bishop, section 9.2)."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk
from mixtura.families import pruning
from mixtura.families.compiled import CompiledFamily
from mixtura.families.distribution import Distribution, OutputFlags, Posterior
from mixtura.families.structures import STRUCTURES, Structure
from mixtura.families.variance_floor import FeatureScales

LOG_TWO_PI = math.log(2 * math.pi)

type Sampler = Callable[[Array, np.random.Generator], Array]

# Identical to scikit-learn's message, because programs match on it.
_ILL_DEFINED = (
    "Fitting the mixture model failed because some components have ill-defined empirical covariance (for "
    "instance caused by singleton or collapsed samples). Try to decrease the number of components, increase "
    "reg_covar, or scale the input data."
)


class IllDefinedCovarianceError(ValueError, ArithmeticError):
    def __init__(self, message: str = _ILL_DEFINED) -> None:
        super().__init__(message)


def sort_by_missing_pattern(X: Array) -> Array:
    """Return a permutation that groups samples by missing pattern, so that they share factorizations."""
    return np.lexsort(np.packbits(np.isnan(X), axis=1).T)


def sample_by_component(
    shape: Callable[[int, Array], Array], n_normals: int, labels: Array, random: np.random.Generator
) -> Array:
    """A row for each label: `shape(k, normals)` makes those of component k from standard normal numbers."""
    normals, ends = random.standard_normal((len(labels), n_normals)), np.bincount(labels).cumsum().tolist()
    shaped = [shape(k, normals[start:stop]) for k, (start, stop) in enumerate(pairwise([0, *ends]))]
    if len(shaped) == 1:
        return shaped[0]
    inverse_order = np.empty(len(labels), np.intp)
    inverse_order[np.argsort(labels.astype(np.min_scalar_type(len(ends))), kind="stable")] = np.arange(
        len(labels)
    )
    return np.concatenate(shaped).take(inverse_order, axis=0)


class GaussianParams(NamedTuple):
    means: Array  # (K, D)
    covariances: Array  # (K, D, D), or (K, D) where they are diagonal
    precision_cholesky: Array  # inverse Cholesky factors, shaped likewise, in the precision of the rows
    constants: Array  # (K,): the log density at the mean
    floored: Array  # (K,): in how many directions the variance is held up by the floor
    axes: Array | None = None  # (D, D): the orientation, where a structure shares one
    precisions: Array | None = None  # (K, D, D), if values are missing
    counts: Array | None = None  # (K,): the rows behind each, in a variational posterior
    is_extrapolated: bool | None = None  # if True, the covariances may violate the structure or the floor


@dataclass
class Gaussian(CompiledFamily):
    """What the forms of covariance have in common."""

    n_columns: int
    dtype: np.dtype = field(default=np.dtype(np.float64))
    structure: Structure = STRUCTURES["VVV"]
    scales: FeatureScales | None = None  # needed for fitting only
    ridge: float | None = None  # added to every variance, in place of the floor
    has_missing: bool = False  # whether values may be missing
    fixed: frozenset[str] = frozenset()  # "means" or "covariances", which the M step then leaves alone
    skip_tol: float = 0.0  # the fraction of a sample's density that pruned components may hold

    allows_nested_components = True

    def __post_init__(self) -> None:
        self.spread: Array
        self.floor: Array
        self.spread, self.floor = (
            self.scales[:2] if self.scales else (np.ones(self.n_columns), np.zeros(self.n_columns))
        )
        if self.ridge is not None:
            self.floor = np.zeros(self.n_columns)
        elif self.structure.spherical:
            self.floor = np.full(self.n_columns, self.floor.max())

    @abstractmethod
    def create(self, means: Array, covariances: Any) -> Any:
        """Parameters from covariances, lifted to the floor."""

    @abstractmethod
    def independent(self, means: Array, variances: Array) -> Any:
        """Parameters from variances (K, D)."""

    @abstractmethod
    def sampler(self, covariances: Any) -> Sampler:
        """A function that draws, for each label, a row's deviation from its component's mean."""

    @abstractmethod
    def expected(self, X: Array, weights: Array, params: Any) -> Array:
        """Return the conditional mean of each missing value. Other entries are unspecified."""

    def replace_means(self, params: Any, means: Array) -> Any:
        return params._replace(means=means)

    def estimate(self, X: Array, responsibilities: Array, counts: Array) -> Any:
        initial_params = self.compute_initial_params(X, responsibilities, counts)
        return self.run_m_step(
            self.accumulate_statistics(X, responsibilities, initial_params),
            counts,
            initial_params,
            is_initial=True,
        )

    def maximize(self, stats: Array, counts: Array, params: Any) -> Any:
        return self.run_m_step(stats, counts, params, is_initial=False)

    @abstractmethod
    def run_m_step(self, stats: Array, counts: Array, params: Any, is_initial: bool) -> Any:
        """The M step. With `is_initial`, `params` gives only the centers of the moments."""

    def compute_initial_params(self, X: Array, responsibilities: Array, counts: Array) -> Any:
        """Return centers for the moments, and variances for the first imputation of missing values."""
        points = self.embed(X) if self.has_missing else X
        origin = points[0].astype(np.float64)
        points = points - origin
        means = responsibilities.T @ points / counts[:, None]
        variances = np.broadcast_to(self.spread**2, means.shape)
        if self.has_missing:
            is_observed = ~np.isnan(X)
            weight_sums = responsibilities.T @ is_observed + 1e-9 * counts[:, None]
            means = (
                responsibilities.T @ (points * is_observed) + 1e-9 * counts[:, None] * means
            ) / weight_sums
            squares = (
                responsibilities.T @ (points * points * is_observed) / weight_sums - means * means
            )  # only a guess
            variances = squares.clip(0) + 1e-3 * variances
        return self.independent(origin + means, variances)

    def get_sample_order(self, X: Array) -> Array | None:
        return sort_by_missing_pattern(X) if self.has_missing and not self.structure.diagonal else None

    def get_centers(self, params: Any) -> Array:
        """The points that the kernels take moments about."""
        return params.means.astype(self.dtype, copy=False)

    def n_parameters(self, params: Any) -> int:
        K, D = params.means.shape
        sizes = {"means": K * D, "covariances": self._n_covariance_parameters(K)}
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def _n_covariance_parameters(self, K: int) -> int:
        return self.structure.n_parameters(K, self.n_columns)

    def find_degenerate_components(self, params: Any, counts: Array, min_samples: float) -> Array:
        """Flag components with too few samples to define a covariance, unless they are isolated."""
        if "covariances" in self.fixed:
            return counts < 1e-3
        # On rounded or tied data, a spurious component has more floored directions than the others.
        is_degenerate = counts < np.where(params.floored > params.floored.min(), 4 * min_samples, min_samples)
        if is_degenerate.any() and not is_degenerate.all():
            flagged_indices, other_indices = np.flatnonzero(is_degenerate), np.flatnonzero(~is_degenerate)
            densities = self.log_prob(self.get_centers(params)[flagged_indices], params)
            distances = 2 * (params.constants - densities)[:, other_indices].min(axis=1)
            distance_threshold = (math.sqrt(self.n_columns) + 3) ** 2
            is_isolated = np.where(
                counts[flagged_indices] > 2.5,
                distances > distance_threshold,
                distances > 50 * distance_threshold,
            )
            is_degenerate[flagged_indices] = ~is_isolated | (counts[flagged_indices] < 0.5)
        return is_degenerate


class StructuredGaussian(Gaussian):
    """Covariances that an entry of `STRUCTURES` constrains."""

    @abstractmethod
    def center_statistics(self, moments: Array, counts: Array) -> tuple[Array, Array]:
        """Return the mean shifts, and each component's covariance about its new mean."""

    @abstractmethod
    def diagonal(self, variances: Array) -> Array:
        """Variances (..., D) in the shape of covariances."""

    @abstractmethod
    def outer(self, vectors: Array) -> Array:
        """v vᵀ for vectors (..., D), in the shape of covariances."""

    def posterior(
        self, chunk: Chunk, weights: Array, params: GaussianParams, outputs: OutputFlags, hard: bool = False
    ) -> Posterior:
        run_compiled_e_step, K = super().posterior, len(weights)
        if not outputs.moments and self._prefers_numpy(chunk.X, params):
            with np.errstate(all="ignore"):
                if hard and chunk.weights is None and outputs == OutputFlags(labels=True):
                    joint = self.log_joint(chunk.X, weights, params)
                    return Posterior(joint.max(axis=1).sum(), labels=joint.argmax(axis=1))
                result = Distribution.posterior(self, chunk, weights, params, outputs, hard)
            return Posterior(
                *result[:3], result.densities.astype(self.dtype), result.labels, result[5].astype(self.dtype)
            )
        if (
            not self.skip_tol
            or self.has_missing
            or K < pruning.MIN_COMPONENTS
            or len(chunk.X) < pruning.MIN_SAMPLES
        ):
            return run_compiled_e_step(chunk, weights, params, outputs, hard)
        cached = self.__dict__.get("_bounds")  # reused by every chunk of an E step
        if cached is None or cached[0] is not weights or cached[1] is not params:
            cached = self._bounds = (
                weights,
                params,
                pruning.make_bounds(weights, params, self.dtype, self.skip_tol),
            )

        def run_subset_e_step(block: Chunk, indices: Array) -> Posterior:
            subset_params = GaussianParams(
                params.means[indices],
                params.covariances,
                params.precision_cholesky[indices],
                params.constants[indices],
                indices,
            )
            return run_compiled_e_step(block, weights[indices], subset_params, outputs, hard)

        pruned = pruning.compute_pruned_posterior(
            chunk, cached[2], self.cost(K).per_row / K, outputs, run_subset_e_step
        )
        return pruned or run_compiled_e_step(chunk, weights, params, outputs, hard)

    def _prefers_numpy(self, X: Array, params: GaussianParams) -> bool:
        """Return whether `X` is so small, and the model so large, that SIMD lanes would be mostly empty."""
        return (
            len(X) < 4
            and params.precision_cholesky.size + 30 * sum(params.means.shape) > 4000
            and not self.has_missing
        )

    def log_prob(self, X: Array, params: GaussianParams) -> Array:
        if not self._prefers_numpy(X, params):
            return super().log_prob(X, params)
        whitened, precision_cholesky = X - self.get_centers(params)[:, None], params.precision_cholesky
        if precision_cholesky.ndim == 2:
            whitened *= precision_cholesky[:, None]
        elif precision_cholesky.strides[0]:
            whitened = whitened @ precision_cholesky.mT
        else:  # one for all
            whitened = (whitened.reshape(-1, self.n_columns) @ precision_cholesky[0].T).reshape(
                whitened.shape
            )
        return params.constants - np.vecdot(whitened, whitened).T / 2

    def _estimate_sorting_cost(self, n_components: int) -> float:
        """A cost that keeps chunks large, where sorting their rows lets components be skipped."""
        return 3e6 if self.skip_tol and n_components >= 4 * pruning.MIN_COMPONENTS else 0.0

    def independent(self, means: Array, variances: Array) -> GaussianParams:
        return self.create(means, self.diagonal(variances))

    def run_m_step(
        self,
        stats: Array,
        counts: Array,
        params: GaussianParams,
        is_initial: bool,
        weight_sums: Array | None = None,
    ) -> GaussianParams:
        """`weight_sums` normalizes moments whose weights are not the responsibilities."""
        mean_shifts, unconstrained = self.center_statistics(
            stats, counts if weight_sums is None else weight_sums
        )
        means = self.get_centers(params) + mean_shifts
        if not is_initial and "means" in self.fixed:
            means, unconstrained = params.means, unconstrained + self.outer(means - params.means)
        if weight_sums is not None:
            unconstrained = np.ascontiguousarray((unconstrained.T * (weight_sums / counts)).T)
        if not is_initial and "covariances" in self.fixed:
            return params._replace(means=means)
        return self.constrain(means, unconstrained, counts, None if is_initial else params)

    def constrain(
        self, means: Array, unconstrained: Array, counts: Array, previous: GaussianParams | None
    ) -> GaussianParams:
        """The covariances of this structure that best fit `unconstrained`."""
        _, rule, frame = self.structure
        if self.ridge:
            unconstrained = unconstrained + self.diagonal(np.full(self.n_columns, self.ridge))
        if self.structure.code == "VVV":
            return self.create(means, unconstrained)
        proportions = counts / counts.sum()
        if self.structure.closed_form:
            return self.create(means, rule(unconstrained, proportions, None))
        volumes = axes = None
        if previous is not None:
            volumes, axes = (
                np.exp((previous.constants.max() - previous.constants) * 2 / self.n_columns),
                previous.axes,
            )
        # These structures divide by volumes, which must not vanish.
        regularized = self._regularize(means, unconstrained)
        covariances, axes = frame(rule, regularized, proportions, volumes, axes)
        updated = self.create(means, covariances)._replace(axes=axes)
        if previous is None or previous.is_extrapolated or self.ridge is not None:
            return updated
        is_input_floored = self.structure.code[1] == "V" and not np.array_equal(regularized, unconstrained)
        if not (is_input_floored or updated.floored.any() or previous.floored.any()):
            return updated
        # Raising coupled covariances to the floor is not a maximization, so keep the previous ones if they
        # fit better. The step then cannot lower the likelihood (generalized EM).
        if proportions @ self._score_covariances(
            previous, unconstrained
        ) > proportions @ self._score_covariances(updated, unconstrained):
            return previous._replace(means=means)
        return updated

    def _score_covariances(self, params: GaussianParams, sample_covariances: Array) -> Array:
        """Return each component's expected log-density of samples with these covariances about its mean."""
        precision_cholesky = params.precision_cholesky.astype(np.float64)
        if sample_covariances.ndim == 3:
            products = precision_cholesky @ sample_covariances * precision_cholesky
        else:
            products = precision_cholesky**2 * sample_covariances
        return params.constants - products.reshape(len(products), -1).sum(axis=1) / 2

    def _regularize(self, means: Array, unconstrained: Array) -> Array:
        if self.structure.code[1] == "V" or self.ridge is not None:
            return self.create(means, unconstrained).covariances
        return unconstrained + self.diagonal(1e-4 * np.minimum(self.floor, 1e-6 * self.spread**2))

    def take(self, params: GaussianParams, components: Array) -> GaussianParams:
        per_component = params._replace(axes=None, is_extrapolated=None)
        return super().take(per_component, components)._replace(axes=params.axes)

    def to_vector(self, params: GaussianParams) -> Array:
        return np.concatenate([params.means, params.covariances], axis=None)

    def units(self, params: GaussianParams) -> Array:
        pooled = params.covariances.mean(axis=0)
        deviations, K = np.sqrt(pooled if pooled.ndim == 1 else pooled.diagonal()), len(params.means)
        return np.concatenate([deviations] * K + [self.outer(deviations)] * K, axis=None)

    def from_vector(self, vector: Array, template: GaussianParams) -> GaussianParams | None:
        means = vector[: template.means.size].reshape(template.means.shape)
        covariances = vector[template.means.size :].reshape(template.covariances.shape)
        means = template.means if "means" in self.fixed else means
        if "covariances" in self.fixed:
            return template._replace(means=means)
        params = self.from_covariances(means, covariances)
        return params and params._replace(axes=template.axes, is_extrapolated=True)

    @abstractmethod
    def from_covariances(self, means: Array, covariances: Array) -> GaussianParams | None:
        """Parameters with just these covariances, or None if one is not positive definite."""

    @abstractmethod
    def from_precision_cholesky(
        self, means: Array, covariances: Array, precision_cholesky: Array
    ) -> GaussianParams: ...

    def _compute_log_normalizers(self, diagonals: Array) -> Array:
        """Use the rounded Cholesky `diagonals`, so that each density still integrates to 1."""
        return np.add.reduce(np.log(diagonals, dtype=np.float64), 1) - self.n_columns * LOG_TWO_PI / 2
