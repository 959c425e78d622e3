"""The interface that the mixture model and the search use, derived from a family's four methods."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mixtura.arrays import Array, add, flatten, map_leaves, unflatten
from mixtura.backends import Chunk, Cost
from mixtura.families.protocol import Family

MIN_COUNT = 1e-100  # an empty component divides by this


class OutputFlags(NamedTuple):
    """The outputs that an E step must compute."""

    moments: bool = False
    densities: bool = False
    labels: bool = False
    responsibilities: bool = False


PER_SAMPLE_OUTPUTS = OutputFlags(densities=True, labels=True, responsibilities=True)


class Posterior(NamedTuple):
    """E step outputs; those not requested may be None. The first three are sums over the samples."""

    objective: float
    counts: Any = None  # (K,)
    moments: Any = None
    densities: Any = None  # (rows,): ln p(x)
    labels: Any = None  # (rows,)
    responsibilities: Any = None  # (rows, K), times the rows' weights


class Distribution(Family):
    comparable_columns = False  # whether the columns of `embed` share a scale
    allows_nested_components = False  # whether a component can fit a density peak inside another
    trims_initialization = False  # whether initialization ignores the samples of lowest density
    search_time = 60e6  # the search budget for small inputs, in nanoseconds

    def get_sample_order(self, X: Any) -> Array | None:
        """Return a permutation of the samples that makes E steps faster, or None."""
        return None

    def posterior(
        self, chunk: Chunk, weights: Array, params: Any, outputs: OutputFlags, hard: bool = False
    ) -> Posterior:
        """The E step (Bishop 9.23). With `hard`, responsibilities are one-hot."""
        log_joint = self.log_joint(chunk.X, weights, params)
        labels = log_joint.argmax(axis=1)
        densities = np.take_along_axis(log_joint, labels[:, None], axis=1)[:, 0]
        if hard:
            responsibilities = (labels[:, None] == np.arange(len(weights))).astype(np.float64)
        else:
            responsibilities = np.exp(log_joint - densities[:, None])
            normalizers = responsibilities @ np.ones(len(weights))
            responsibilities /= normalizers[:, None]
            densities = densities + np.log(normalizers)
        sample_weight = np.ones(len(responsibilities)) if chunk.weights is None else chunk.weights
        counts = sample_weight @ responsibilities
        if chunk.weights is not None:
            responsibilities *= sample_weight[:, None]
        moments = self.summarize(chunk.X, responsibilities, params) if outputs.moments else None
        return Posterior(
            float(sample_weight @ densities), counts, moments, densities, labels, responsibilities
        )

    def log_joint(self, X: Any, weights: Array, params: Any) -> Array:
        """ln p(x, k), as (rows, K)."""
        return self.log_prob(X, params) + np.log(weights)

    def restrict_to_component(self, weights: Array, params: Any, index: int) -> tuple[Array, Any]:
        """Return weights and parameters under which p(x) is the joint density of x and component `index`."""
        return np.where(np.arange(len(weights)) == index, weights, 0.0), params

    def estimate(self, X: Any, responsibilities: Array, counts: Array) -> Any:
        """Parameters from responsibilities alone."""
        return self.maximize(self.accumulate_statistics(X, responsibilities, None), counts, None)

    def accumulate_statistics(self, X: Any, responsibilities: Any, params: Any) -> Any:
        """Call `summarize`. Sparse `responsibilities` are densified in blocks, to bound memory."""
        if not sparse.issparse(responsibilities):
            return self.summarize(X, responsibilities, params)
        rows, block_size = responsibilities.tocsr(), 1 + 2**19 // responsibilities.shape[1]
        blocks = (slice(start, start + block_size) for start in range(0, X.shape[0], block_size))
        return reduce(add, (self.summarize(X[block], rows[block].toarray("F"), params) for block in blocks))

    def take(self, params: Any, components: Array) -> Any:
        return map_leaves(lambda part: part[components], params)

    def to_vector(self, params: Any) -> Array:
        return flatten(params)

    def units(self, params: Any) -> Array:
        return np.ones_like(self.to_vector(params))

    def reconstruct_statistics(self, params: Any, counts: Array) -> Any:
        """Return the sufficient statistics for which `params` is the maximum-likelihood estimate."""
        raise NotImplementedError

    def from_vector(self, vector: Array, template: Any) -> Any:
        return unflatten(vector, template)

    def cost(self, n_components: int) -> Cost:
        return Cost(per_row=100.0 * n_components, per_chunk=30e3)

    def get_min_samples(self) -> float:
        """Return the sample count under which a component is degenerate."""
        return 1.0

    def find_degenerate_components(self, params: Any, counts: Array, min_samples: float) -> Array:
        """Return a mask of the components whose count is under `min_samples`."""
        return counts < min_samples

    def embed(self, X: Any) -> Array:
        """Return dense points without missing values, for initialization and component splits."""
        points = np.array(X.toarray() if sparse.issparse(X) else X, np.float64, order="C")
        if (missing_mask := np.isnan(points)).any():
            means = np.nansum(points, axis=0) / np.maximum(len(points) - missing_mask.sum(axis=0), 1)
            points = np.where(missing_mask, means, points)
        return points


class UserFamilyAdapter(Distribution):
    """A user's family. With `fixed`, the M step leaves its parameters alone."""

    def __init__(self, family: Family, fixed: bool = False) -> None:
        self.family, self.fixed = family, fixed

    def log_prob(self, X: Any, params: Any) -> Array:
        # A search tries parameters that may be degenerate. The loop notices a likelihood that is not finite.
        with np.errstate(all="ignore"):
            densities = np.asarray(self.family.log_prob(X, params), np.float64)
        if densities.ndim != 2 or len(densities) != len(X):
            raise ValueError(
                f"log_prob must return (rows, components), but gave {densities.shape} for {len(X)} rows."
            )
        return densities

    def posterior(self, *arguments: Any, **options: Any) -> Posterior:
        with np.errstate(all="ignore"):
            return super().posterior(*arguments, **options)

    def summarize(self, X: Any, responsibilities: Array, params: Any) -> Any:
        return _convert_lists(self.family.summarize(X, responsibilities, params))

    def maximize(self, stats: Any, counts: Array, params: Any) -> Any:
        if self.fixed:
            return params
        with np.errstate(all="ignore"):
            params = _convert_lists(self.family.maximize(stats, counts, params))

        def check_leaf(part: Any) -> None:
            if np.shape(part)[:1] != counts.shape:
                raise ValueError(
                    f"The first axis of each array from maximize must be the {len(counts)} components, "
                    f"but one has the shape {np.shape(part)}."
                )

        map_leaves(check_leaf, params)
        return params

    def n_parameters(self, params: Any) -> int:
        return 0 if self.fixed else int(self.family.n_parameters(params))

    def get_min_samples(self) -> float:
        return getattr(self.family, "min_rows", 5.0)


def _convert_lists(parts: Any) -> Any:
    """Convert nested lists to tuples, because adding statistics would concatenate lists."""
    return tuple(map(_convert_lists, parts)) if isinstance(parts, list) else parts
