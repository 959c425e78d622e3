"""Gaussian families with one extra shared parameter: the noise weight, or Student's ν."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.families.compiled import CompiledFamily, KernelArguments
from mixtura.families.distribution import MIN_COUNT, OutputFlags, Posterior
from mixtura.kernels.robust import NoiseMissingComponents, StudentTComponents


class RobustParams(NamedTuple):
    gaussians: Any
    value: float


class RobustFamily(CompiledFamily):
    """Wraps the Gaussian family `inner`. The extra parameter starts at `initial_value`."""

    allows_nested_components = trims_initialization = True
    limits: tuple[float, float]

    def __init__(self, inner: Any, initial_value: float, is_fixed: bool = False) -> None:
        self.inner, self.initial_value, self.is_fixed, self.dtype = (
            inner,
            initial_value,
            is_fixed,
            inner.dtype,
        )

    @abstractmethod
    def maximize(self, stats: Any, counts: Array, params: RobustParams) -> RobustParams: ...

    def estimate(self, X: Array, responsibilities: Array, counts: Array) -> RobustParams:
        return RobustParams(self.inner.estimate(X, responsibilities, counts), self.initial_value)

    def take(self, params: RobustParams, components: Array) -> RobustParams:
        return params._replace(gaussians=self.inner.take(params.gaussians, components))

    def to_vector(self, params: RobustParams) -> Array:
        return np.append(self.inner.to_vector(params.gaussians), math.log(params.value))

    def units(self, params: RobustParams) -> Array:
        return np.append(self.inner.units(params.gaussians), 2.0)

    def from_vector(self, vector: Array, template: RobustParams) -> RobustParams | None:
        gaussians, logs = self.inner.from_vector(vector[:-1], template.gaussians), np.log(self.limits)
        return gaussians and RobustParams(
            gaussians, template.value if self.is_fixed else math.exp(vector[-1].clip(*logs))
        )

    def n_parameters(self, params: RobustParams) -> int:
        return self.inner.n_parameters(params.gaussians) + (not self.is_fixed)

    def cost(self, n_components: int) -> Cost:
        return self.inner.cost(n_components + 1)

    def get_sample_order(self, X: Array) -> Array | None:
        return self.inner.get_sample_order(X)

    def get_min_samples(self) -> float:
        return self.inner.get_min_samples()

    def find_degenerate_components(self, params: RobustParams, counts: Array, min_samples: float) -> Array:
        """Also flag small isolated components, whose samples these families treat as outliers."""
        return self.inner.find_degenerate_components(params.gaussians, counts, min_samples) | (
            counts < min_samples
        )


class GaussianWithUniformNoise(RobustFamily):
    """Beside the Gaussians, a uniform density on a box with these `sides`. Its rows have the label -1."""

    limits = 1e-12, 0.99

    def __init__(self, inner: Any, sides: Array) -> None:
        super().__init__(inner, 0.1)
        self.log_sides = np.log(sides)

    def make_kernel_arguments(self, X: Array, params: RobustParams) -> KernelArguments:
        arguments = self.inner.make_kernel_arguments(X, params.gaussians)
        components = (
            NoiseMissingComponents(arguments.components, self.log_sides)
            if self.inner.has_missing
            else arguments.components
        )
        return arguments._replace(
            components=components, constants=np.append(arguments.constants, -self.log_sides.sum())
        )

    def n_parameters(self, params: RobustParams) -> int:
        """Count the noise weight and the volume of the box, as mclust's `nMclustParams` does."""
        return self.inner.n_parameters(params.gaussians) + 2

    def restrict_to_component(
        self, weights: Array, params: RobustParams, index: int
    ) -> tuple[Array, RobustParams]:
        weights, _ = super().restrict_to_component(weights * (1 - params.value), params, index)
        return weights, params._replace(value=0.0)

    def _append_noise_weight(self, weights: Array, params: RobustParams) -> Array:
        return np.append(weights * (1 - params.value), params.value)

    def posterior(
        self, chunk: Chunk, weights: Array, params: RobustParams, outputs: OutputFlags, hard: bool = False
    ) -> Posterior:
        result = super().posterior(chunk, self._append_noise_weight(weights, params), params, outputs, hard)
        result.labels[result.labels == len(weights)] = -1
        return result._replace(counts=result.counts[:-1], moments=(result.moments, result.counts[-1:].sum()))

    def log_prob(self, X: Array, params: RobustParams) -> Array:
        return self.inner.log_prob(X, params.gaussians)

    def log_joint(self, X: Array, weights: Array, params: RobustParams) -> Array:
        return super().log_prob(X, params) + np.log(self._append_noise_weight(weights, params))

    def maximize(self, stats: tuple[Array, float], counts: Array, params: RobustParams) -> RobustParams:
        noise_weight = min(max(stats[1] / (stats[1] + counts.sum()), self.limits[0]), self.limits[1])
        return RobustParams(self.inner.maximize(stats[0], counts, params.gaussians), noise_weight)


class StudentTFamily(RobustFamily):
    """Student's t, by EM on the samples' latent scales (Peel and McLachlan 2000)."""

    limits = 1.0, 300.0

    def make_kernel_arguments(self, X: Array, params: RobustParams) -> KernelArguments:
        arguments, dof, D = (
            self.inner.make_kernel_arguments(X, params.gaussians),
            float(params.value),
            self.inner.n_columns,
        )
        shift = math.lgamma((dof + D) / 2) - math.lgamma(dof / 2) - D / 2 * math.log(dof / 2)
        K, scratch_offset = len(arguments.constants), arguments.n_scratch_rows
        return KernelArguments(
            arguments.X,
            StudentTComponents(arguments.components, dof, scratch_offset),
            arguments.constants + shift,
            (arguments.moments, np.zeros((K, 2))),
            scratch_offset + K,
        )

    def maximize(self, stats: tuple[Array, Array], counts: Array, params: RobustParams) -> RobustParams:
        scale_weight_sums = np.maximum(stats[1][:, 0], MIN_COUNT)
        gaussians = self.inner.run_m_step(stats[0], counts, params.gaussians, False, scale_weight_sums)
        half = (params.value + self.inner.n_columns) / 2
        gradient_offset = 1 + stats[1][:, 1].sum() / counts.sum() + digamma(half) - math.log(half)

        def compute_gradient(dof: float) -> float:
            return gradient_offset + math.log(dof / 2) - digamma(dof / 2)

        low, high = self.limits
        dof = (
            params.value
            if self.is_fixed
            else high
            if compute_gradient(high) >= 0
            else low
            if compute_gradient(low) <= 0
            else brentq(compute_gradient, low, high)
        )
        return RobustParams(gaussians, dof)

    def find_degenerate_components(self, params: RobustParams, counts: Array, min_samples: float) -> Array:
        """Also flag a low-weight component over three times as wide as the others: it fits outliers."""
        widths = -params.gaussians.constants / self.inner.n_columns
        heavy = counts >= min(counts.max(), counts.sum() / len(counts) * 0.6)
        return super().find_degenerate_components(params, counts, min_samples) | (
            (counts < counts.sum() / 4) & (widths > widths[heavy].max() + math.log(3))
        )
