"""Families whose E step is a compiled kernel, which need not store the responsibility matrix."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk
from mixtura.families.distribution import Distribution, OutputFlags, Posterior
from mixtura.kernels import e_step as kernels
from mixtura.kernels.tiles import allocate_tile

_NO_WEIGHTS = np.empty(0)


class KernelArguments(NamedTuple):
    """A chunk and parameters in the form that the kernel takes."""

    X: Any
    components: Any
    constants: Array  # (K,): the part of ln p(x | k) that does not depend on x
    moments: Any  # zeros
    n_scratch_rows: int


class CompiledFamily(Distribution):
    dtype: np.dtype  # of the samples and of the arithmetic on them

    @abstractmethod
    def make_kernel_arguments(self, X: Any, params: Any) -> KernelArguments: ...

    def posterior(
        self, chunk: Chunk, weights: Array, params: Any, outputs: OutputFlags, hard: bool = False
    ) -> Posterior:
        mode = kernels.MODE_HARD if hard else kernels.MODE_SOFT
        return self._run_kernel(
            self.make_kernel_arguments(chunk.X, params),
            chunk.X.shape[0],
            chunk.weights,
            weights,
            mode,
            outputs,
        )

    def log_prob(self, X: Any, params: Any) -> Array:
        arguments = self.make_kernel_arguments(X, params)
        ones = np.ones(len(arguments.constants))
        return self._run_kernel(
            arguments, X.shape[0], None, ones, kernels.MODE_LOG_JOINT, OutputFlags(responsibilities=True)
        ).responsibilities

    def summarize(self, X: Any, responsibilities: Array, params: Any) -> Any:
        sqrt_responsibilities = np.sqrt(responsibilities.T, dtype=self.dtype, order="C")
        ones = np.ones(len(sqrt_responsibilities))
        return self._run_kernel(
            self.make_kernel_arguments(X, params),
            X.shape[0],
            None,
            ones,
            kernels.MODE_GIVEN,
            OutputFlags(moments=True),
            sqrt_responsibilities,
        ).moments

    def _run_kernel(
        self,
        arguments: KernelArguments,
        n_samples: int,
        sample_weight: Array | None,
        weights: Array,
        mode: int,
        outputs: OutputFlags,
        responsibilities: Array | None = None,
    ) -> Posterior:
        K = len(weights)
        counts = np.zeros(K if outputs.moments else 0)
        log_densities = np.empty(n_samples if outputs.densities else 0, self.dtype)
        labels = np.empty(n_samples if outputs.labels else 0, np.intp)
        if responsibilities is None:
            responsibilities = np.empty((K if outputs.responsibilities else 0, n_samples), self.dtype)
        objective = kernels.run_e_step(
            arguments.X,
            n_samples,
            _NO_WEIGHTS if sample_weight is None else sample_weight,
            arguments.components,
            weights,
            arguments.constants,
            mode,
            allocate_tile(kernels.N_SAMPLE_ROWS + K + arguments.n_scratch_rows, self.dtype),
            counts,
            arguments.moments,
            log_densities,
            labels,
            responsibilities,
        )
        return Posterior(objective, counts, arguments.moments, log_densities, labels, responsibilities.T)
