"""Components whose columns are independent: categorical, Bernoulli (Bishop 9.3.3), Poisson and Gaussian.

Every column but a Gaussian one becomes a few sparse features in which its log density is linear. The
statistics of an M step are then the features' weighted sums, and a zero or a missing value costs nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mixtura.arrays import Array, Random, flatten, unflatten
from mixtura.backends import Cost
from mixtura.families.compiled import CompiledFamily, KernelArguments
from mixtura.families.full_diagonal import DiagonalGaussian
from mixtura.families.gaussian import GaussianParams
from mixtura.families.table import Table
from mixtura.kernels.bitset import ENTRY_SIZE, N_SCRATCH_ENTRIES, BitsetComponents
from mixtura.kernels.simd import BLOCK_SIZE
from mixtura.kernels.sparse import SparseComponents, allocate_aligned_table

MIN_PROBABILITY = 1e-10  # no probability or rate is lower, so that no new row is impossible
_MAX_EMBEDDING_SIZE = 1024


class Block(ABC):
    """Columns of one kind. Their parameters are `means` (K, size), the expected values of features."""

    size: int
    n_features: int
    n_free: int

    @abstractmethod
    def linear(self, means: Array) -> tuple[Array, Array]:
        """The slopes (K, n_features) and the constants (K,) of the log density."""

    @abstractmethod
    def sum_observed_weights(self, sums: Array, counts: Array) -> Array:
        """The weight of the rows on which each mean's column is not missing, given the features' sums."""

    @abstractmethod
    def clip_means(self, means: Array, min_probability: Any) -> Array:
        """Return `means`, clipped to at least `min_probability` from the boundary of their domain."""

    def get_boundary_distance(self, means: Array) -> Array:
        return means


class Categorical(Block):
    """One feature for each category of each column."""

    def __init__(self, n_categories: Sequence[int]) -> None:
        self.n_categories, self.column_offsets = n_categories, [0, *accumulate(n_categories)][:-1]
        self.size = self.n_features = sum(n_categories)
        self.n_free = self.size - len(n_categories)

    def _by_column(self, values: Array) -> Array:
        return np.add.reduceat(values, self.column_offsets, axis=1).repeat(self.n_categories, axis=1)

    def linear(self, means: Array) -> tuple[Array, Array]:
        return np.log(means), np.zeros(len(means))

    def sum_observed_weights(self, sums: Array, counts: Array) -> Array:
        return self._by_column(sums)

    def clip_means(self, means: Array, min_probability: Any) -> Array:
        means = np.maximum(means, min_probability)
        return means / self._by_column(means)


class Bernoulli(Block):
    """Each column's value, then, with `has_missing`, a missing-value indicator for each column."""

    def __init__(self, size: int, has_missing: bool) -> None:
        self.size = self.n_free = size
        self.has_missing, self.n_features = has_missing, size * (1 + has_missing)

    def _natural(self, means: Array) -> tuple[Array, Array]:
        """The natural parameters, and the logarithm of the normalizer."""
        normalizers = -np.log1p(-means)
        return np.log(means) + normalizers, normalizers

    def linear(self, means: Array) -> tuple[Array, Array]:
        natural, normalizers = self._natural(means)
        return np.hstack([natural, normalizers]) if self.has_missing else natural, -normalizers.sum(axis=1)

    def sum_observed_weights(self, sums: Array, counts: Array) -> Array:
        if not self.has_missing:
            return counts[:, None].repeat(self.size, axis=1)
        observed_weights = counts[:, None] - sums[:, self.size : 2 * self.size]
        return np.where(observed_weights > 1e-12 * counts[:, None], observed_weights, 0.0)

    def clip_means(self, means: Array, min_probability: Any) -> Array:
        return np.clip(means, min_probability, 1 - min_probability)

    def get_boundary_distance(self, means: Array) -> Array:
        return np.minimum(means, 1 - means)


class Poisson(Bernoulli):
    """Features as for Bernoulli columns with missing values, and a last one that holds the row's Σ ln x!."""

    def __init__(self, size: int) -> None:
        super().__init__(size, has_missing=True)
        self.n_features += 1

    def _natural(self, means: Array) -> tuple[Array, Array]:
        return np.log(means), means

    def linear(self, means: Array) -> tuple[Array, Array]:
        slopes, constants = super().linear(means)
        return np.column_stack([slopes, -np.ones(len(means))]), constants

    def clip_means(self, means: Array, min_probability: Any) -> Array:
        return np.maximum(means, min_probability)

    def get_boundary_distance(self, means: Array) -> Array:
        return means


class IndependentColumnsParams(NamedTuple):
    means: tuple[Array, ...]  # of each block
    gaussians: GaussianParams
    slopes: Array  # (features, padded K)
    constants: Array  # (K,)


@dataclass
class IndependentColumns(CompiledFamily):
    """Its rows are a `Table`, with the blocks' features in order."""

    blocks: Sequence[Block]
    gaussian: DiagonalGaussian
    cells_per_row: float
    fixed: bool = False

    dtype = np.dtype(np.float64)
    comparable_columns = True
    search_time = 150e6

    def __post_init__(self) -> None:
        self.edges = [0, *accumulate(block.n_features for block in self.blocks)]

    def create(self, means: Sequence[Array], gaussians: GaussianParams) -> IndependentColumnsParams:
        K = len(gaussians.means)
        slopes, constants = allocate_aligned_table(self.edges[-1], K), gaussians.constants
        for block, block_values, offset in zip(self.blocks, means, self.edges, strict=False):
            part, constant = block.linear(block_values)
            slopes[offset : offset + block.n_features, :K] = part.T
            constants = constants + constant
        return IndependentColumnsParams(tuple(means), gaussians, slopes, constants)

    def without_gaussians(self, means: Sequence[Array]) -> IndependentColumnsParams:
        empty = np.empty((len(means[0]), 0))
        return self.create(means, self.gaussian.create(empty, empty))

    def make_kernel_arguments(self, X: Table, params: IndependentColumnsParams) -> KernelArguments:
        numbers = self.gaussian.make_kernel_arguments(X.numbers, params.gaussians)
        components: Any = SparseComponents(
            params.slopes, np.empty(params.slopes.shape[1]), numbers.components
        )
        if bits := X.packed() if X.n_features == len(params.slopes) else None:
            components = BitsetComponents(
                params.slopes, allocate_aligned_table(N_SCRATCH_ENTRIES, ENTRY_SIZE), numbers.components
            )
        moments = allocate_aligned_table(len(params.slopes), len(params.constants)), numbers.moments
        return KernelArguments(
            (bits or X.cells, numbers.X),
            components,
            params.constants,
            moments,
            numbers.n_scratch_rows + BLOCK_SIZE,
        )

    def _compute_means(self, sums: Array, counts: Array, pseudocount: float) -> list[Array]:
        """Return each component's means, shrunk toward the overall means by `pseudocount` samples."""
        means = []
        for block, offset in zip(self.blocks, self.edges, strict=False):
            block_values = sums[offset : offset + block.n_features, : len(counts)].T
            totals, observed_weights = (
                block_values[:, : block.size],
                block.sum_observed_weights(block_values, counts),
            )
            overall = totals.sum(axis=0) / np.maximum(observed_weights.sum(axis=0), 1e-300)
            means.append(
                block.clip_means(
                    (totals + pseudocount * overall) / (observed_weights + pseudocount), MIN_PROBABILITY
                )
            )
        return means

    def maximize(
        self, stats: tuple[Array, Array], counts: Array, params: IndependentColumnsParams
    ) -> IndependentColumnsParams:
        if self.fixed:
            return params
        gaussians = params.gaussians
        if self.gaussian.n_columns:
            gaussians = self.gaussian.maximize(stats[1], counts, gaussians)
        return self.create(self._compute_means(stats[0], counts, 1e-200), gaussians)

    def estimate(self, X: Table, responsibilities: Array, counts: Array) -> IndependentColumnsParams:
        """Initial parameters are smoothed, since EM can hardly move a probability away from 0 or 1."""
        K = len(counts)
        if self.gaussian.n_columns:
            gaussians = self.gaussian.estimate(X.numbers, responsibilities, counts)
        else:
            gaussians = self.gaussian.create(*np.empty((2, K, 0)))
        placeholder = IndependentColumnsParams(
            (), gaussians, allocate_aligned_table(self.edges[-1], K), np.zeros(K)
        )
        sums = self.accumulate_statistics(X, responsibilities, placeholder)[0]
        return self.create(self._compute_means(sums, counts, 0.05 * float(counts.mean())), gaussians)

    def take(self, params: IndependentColumnsParams, components: Array) -> IndependentColumnsParams:
        return self.create(
            [block_values[components] for block_values in params.means],
            self.gaussian.take(params.gaussians, components),
        )

    def to_vector(self, params: IndependentColumnsParams) -> Array:
        return flatten((*params.means, self.gaussian.to_vector(params.gaussians)))

    def units(self, params: IndependentColumnsParams) -> Array:
        return np.append(
            np.ones(sum(block_values.size for block_values in params.means)),
            self.gaussian.units(params.gaussians),
        )

    def reconstruct_statistics(self, params: IndependentColumnsParams, counts: Array) -> tuple[Array, Array]:
        sums = np.zeros_like(params.slopes)
        for block_values, offset in zip(params.means, self.edges, strict=False):
            sums[offset : offset + block_values.shape[1], : len(counts)] = block_values.T * counts
        return sums, self.gaussian.reconstruct_statistics(params.gaussians, counts)

    def from_vector(
        self, vector: Array, template: IndependentColumnsParams
    ) -> IndependentColumnsParams | None:
        """Clip probabilities that approach 0, because rejecting those extrapolations would reject most."""
        gaussians = self.gaussian.from_vector(
            vector[sum(block_values.size for block_values in template.means) :], template.gaussians
        )
        extrapolated = zip(self.blocks, unflatten(vector, template.means), template.means, strict=True)
        means = [
            block.clip_means(new, np.maximum(0.2 * block.get_boundary_distance(old), MIN_PROBABILITY))
            for block, new, old in extrapolated
        ]
        return gaussians and self.create(means, gaussians)

    def scores(self, X: Table, params: IndependentColumnsParams, k: int) -> Array:
        """The gradient of each row's ln p(x | k) in the component's natural parameters, or a basis of it."""
        features, ones, gaussians = X.features().toarray(), np.ones(X.shape[0]), params.gaussians
        whitened = (X.numbers - gaussians.means[k]) * gaussians.precision_cholesky[k]
        parts = [np.nan_to_num(whitened), np.nan_to_num(whitened * whitened - 1)]
        for block, means, offset in zip(self.blocks, params.means, self.edges, strict=False):
            block_values = features[:, offset : offset + block.n_features]
            parts.append(
                block_values[:, : block.size] - block.sum_observed_weights(block_values, ones) * means[k]
            )
        return np.hstack(parts)

    def n_parameters(self, params: IndependentColumnsParams) -> int:
        n_per_component = sum(block.n_free for block in self.blocks) + 2 * self.gaussian.n_columns
        return 0 if self.fixed else len(params.constants) * n_per_component

    def cost(self, n_components: int) -> Cost:
        n_vectors, numbers = -(-n_components // 8), self.gaussian.cost(n_components)
        per_row = numbers.per_row + 2 * n_components + 1.2 * n_vectors * (self.cells_per_row + 4)
        return Cost(per_row, numbers.per_chunk + 60e3 + 25.0 * self.edges[-1] * n_components)

    def get_min_samples(self) -> float:
        return self.gaussian.get_min_samples() if self.gaussian.n_columns else 0.5

    def find_degenerate_components(
        self, params: IndependentColumnsParams, counts: Array, min_samples: float
    ) -> Array:
        if self.gaussian.n_columns:
            return self.gaussian.find_degenerate_components(params.gaussians, counts, min_samples)
        return counts < min_samples

    def embed(self, X: Table) -> Array:
        """Indicators, the roots of counts and standardized numbers, so that all have variances near 1."""
        feature_indices = [
            np.arange(block.size) + offset for block, offset in zip(self.blocks, self.edges, strict=False)
        ]
        features = 2 * X.features()[:, np.concatenate([np.empty(0, int), *feature_indices])].sqrt()
        if features.shape[1] > _MAX_EMBEDDING_SIZE:
            features = features @ _make_count_sketch(features.shape[1], np.random.RandomState(0))
        numbers = self.gaussian.embed(X.numbers)
        return np.hstack(
            [features.toarray(), numbers / np.maximum(numbers.std(axis=0), self.gaussian.floor**0.5)]
        )


def _make_count_sketch(n_columns: int, random: Random) -> Any:
    """A projection that keeps distances roughly: each column is added to one of a few, with a random sign."""
    targets = random.randint(_MAX_EMBEDDING_SIZE, size=n_columns)
    signs = random.choice([-1.0, 1.0], n_columns)
    return sparse.csr_array((signs, targets, np.arange(n_columns + 1)), (n_columns, _MAX_EMBEDDING_SIZE))
