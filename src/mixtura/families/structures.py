"""Constraints on the covariances Σ_k = λ_k D_k A_k D_kᵀ: volume λ, shape A and orientation D.

mclust's code names each of the three as Equal, Varying or the Identity. The M steps are those of Celeux and
Govaert (1995). Where one has no closed form it takes a few iterations from the previous estimate, which
is enough to increase the likelihood (generalized EM).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.kernels.linalg import rotate_axes

# (unconstrained estimates, mixing proportions, previous volumes) to constrained estimates.
# The estimates are matrices (K, D, D), or variances along given axes (K, D).
type Rule = Callable[[Array, Array, Array | None], Array]
# (rule, covariances, proportions, previous volumes, previous common axes) to (covariances, common axes)
type Frame = Callable[[Rule, Array, Array, Array | None, Array | None], tuple[Array, Array | None]]


def _compute_volumes(estimates: Array) -> Array:
    log_determinants = (
        np.log(estimates).sum(axis=1) if estimates.ndim == 2 else np.linalg.slogdet(estimates)[1]
    )
    return np.exp(log_determinants / estimates.shape[1])


def _pool(estimates: Array, proportions: Array) -> Array:
    return (proportions @ estimates.reshape(len(estimates), -1)).reshape(estimates.shape[1:])


def _keep_unconstrained(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    return estimates


def _constrain_equal(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    return _pool(estimates, proportions)[None].repeat(len(estimates), axis=0)


def _constrain_spherical(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    return (estimates.sum(axis=1, keepdims=True) / estimates.shape[1]).repeat(estimates.shape[1], axis=1)


def _constrain_equal_spherical(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    return _constrain_equal(_constrain_spherical(estimates, proportions, None), proportions, None)


def _constrain_equal_volume(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    component_volumes = _compute_volumes(estimates)
    return (estimates.T * (proportions @ component_volumes / component_volumes)).T


def _constrain_equal_shape(estimates: Array, proportions: Array, volumes: Array | None) -> Array:
    flat = estimates.reshape(len(estimates), -1)
    n_iter, volumes = (10, np.ones(len(estimates))) if volumes is None else (2, volumes)
    for _ in range(n_iter):
        shape = _pool(estimates, proportions / volumes)
        volumes = (
            flat @ (1 / shape if estimates.ndim == 2 else np.linalg.inv(shape)).ravel() / estimates.shape[1]
        )
    return np.multiply.outer(volumes, shape)


def _keep_axes(
    rule: Rule, estimates: Array, proportions: Array, volumes: Array | None, axes: Array | None
) -> tuple[Array, None]:
    return rule(estimates, proportions, volumes), None


def _fit_component_axes(
    rule: Rule, estimates: Array, proportions: Array, volumes: Array | None, axes: Array | None
) -> tuple[Array, None]:
    variances, eigenvectors = np.linalg.eigh(estimates)
    return _compose(eigenvectors, rule(_clip_variances(variances), proportions, volumes)), None


def _fit_common_axes(
    rule: Rule, estimates: Array, proportions: Array, volumes: Array | None, axes: Array | None
) -> tuple[Array, Array]:
    n_iter = 8 if axes is None else 2
    axes = np.array(np.linalg.eigh(_pool(estimates, proportions))[1] if axes is None else axes, order="C")
    rotated = axes.T @ estimates @ axes
    variances = rule(_clip_variances(rotated.diagonal(axis1=1, axis2=2)), proportions, volumes)
    for _ in range(n_iter):
        rotate_axes(rotated, proportions[:, None] / variances, axes)
        variances = rule(_clip_variances(rotated.diagonal(axis1=1, axis2=2)), proportions, volumes)
    return _compose(axes, variances), axes


def _clip_variances(variances: Array) -> Array:
    return np.maximum(variances, 1e-20 * variances.max(axis=1, keepdims=True))


def _compose(axes: Array, variances: Array) -> Array:
    roots = axes * np.sqrt(variances)[:, None, :]
    return roots @ roots.transpose(0, 2, 1)


class Structure(NamedTuple):
    code: str
    rule: Rule
    frame: Frame = _keep_axes

    @property
    def diagonal(self) -> bool:
        return self.code[2] == "I"

    @property
    def spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def closed_form(self) -> bool:
        """Whether the estimate is linear in the scatter, so that a singular one does no harm."""
        return self.frame is _keep_axes and self.rule not in (_constrain_equal_volume, _constrain_equal_shape)

    def n_parameters(self, K: int, D: int) -> int:
        copies = {"I": 0, "E": 1, "V": K}
        sizes = 1, D - 1, D * (D - 1) // 2
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))


STRUCTURES = {
    structure.code: structure
    for structure in (
        Structure("EII", _constrain_equal_spherical),
        Structure("VII", _constrain_spherical),
        Structure("EEI", _constrain_equal),
        Structure("VEI", _constrain_equal_shape),
        Structure("EVI", _constrain_equal_volume),
        Structure("VVI", _keep_unconstrained),
        Structure("EEE", _constrain_equal),
        Structure("VEE", _constrain_equal_shape),
        Structure("EVE", _constrain_equal_volume, _fit_common_axes),
        Structure("VVE", _keep_unconstrained, _fit_common_axes),
        Structure("EEV", _constrain_equal, _fit_component_axes),
        Structure("VEV", _constrain_equal_shape, _fit_component_axes),
        Structure("EVV", _constrain_equal_volume),
        Structure("VVV", _keep_unconstrained),
    )
}
