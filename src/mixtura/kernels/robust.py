"""Outlier-robust components, each of which wraps any type of Gaussian components."""

import math
from typing import NamedTuple

from mixtura.arrays import Array
from mixtura.kernels.e_step import GaussianComponents, add_log_densities, add_moments, load_tile
from mixtura.kernels.exp_log import log
from mixtura.kernels.simd import (
    Pointer,
    get_lane_count,
    get_pointer,
    get_subtile,
    load,
    reduce_sum,
    select_equal,
    splat,
    sqrt,
    store,
)
from mixtura.kernels.tiles import StridedMatrix


class NoiseMissingComponents(NamedTuple):
    """Gaussians plus a last component, uniform on a box, with missing features marginalized."""

    gaussians: GaussianComponents
    log_side_lengths: Array  # (D,)

    def load_tile(
        self, X: StridedMatrix, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_tile(self.gaussians, X, start, n_valid, scratch_tile, n_padded)

    def add_log_densities(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        log_joint: Pointer,
    ) -> None:
        K = self.gaussians.means.shape[0]
        for t in range(0, n_padded, get_lane_count(scratch_tile)):
            log_density = load(log_joint, K, t)
            for j in range(X[2]):
                x = load(scratch_tile, j, t)
                log_density += select_equal(x, x, 0.0, get_pointer(self.log_side_lengths)[j])
            store(log_joint, K, t, log_density)
        add_log_densities(self.gaussians, X, start, n_valid, scratch_tile, n_padded, log_joint)

    def add_moments(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: Array,
    ) -> None:
        add_moments(self.gaussians, X, start, n_valid, scratch_tile, n_padded, sqrt_resp, moments)


class StudentTComponents(NamedTuple):
    """Student's t: a Gaussian whose precision has a latent scale, with mean u = (ν + D) / (ν + d²).

    Moments are a pair: the Gaussian moments with samples weighted by u, and (K, 2): Σ r u and Σ r (ln u - u).
    """

    gaussians: GaussianComponents
    dof: float  # ν
    first_scratch_row: int  # the first of K extra tile rows, which hold 1 + d² / ν

    def load_tile(
        self, X: StridedMatrix, start: int, n_valid: int, scratch_tile: Pointer, n_padded: int
    ) -> None:
        load_tile(self.gaussians, X, start, n_valid, scratch_tile, n_padded)

    def add_log_densities(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        log_joint: Pointer,
    ) -> None:
        K = self.gaussians.means.shape[0]
        ratios = get_subtile(scratch_tile, self.first_scratch_row)
        for k in range(K):
            for t in range(0, n_padded, get_lane_count(scratch_tile)):
                store(ratios, k, t, splat(scratch_tile, 0.0))
        add_log_densities(self.gaussians, X, start, n_valid, scratch_tile, n_padded, ratios)
        for k in range(K):
            for t in range(0, n_padded, get_lane_count(scratch_tile)):
                ratio = 1.0 - load(ratios, k, t) * (2 / self.dof)
                store(ratios, k, t, ratio)
                # 0.0 * ratio propagates NaN, which `log` does not.
                store(
                    log_joint,
                    k,
                    t,
                    load(log_joint, k, t) - log(ratio) * ((self.dof + X[2]) / 2) + 0.0 * ratio,
                )

    def add_moments(
        self,
        X: StridedMatrix,
        start: int,
        n_valid: int,
        scratch_tile: Pointer,
        n_padded: int,
        sqrt_resp: Pointer,
        moments: tuple[Array, Array],
    ) -> None:
        ratios = get_subtile(scratch_tile, self.first_scratch_row)
        max_scale = 1 + X[2] / self.dof
        for k in range(self.gaussians.means.shape[0]):
            scale_sum = splat(scratch_tile, 0.0)
            log_scale_sum = splat(scratch_tile, 0.0)
            for t in range(0, n_padded, get_lane_count(scratch_tile)):
                ratio = load(ratios, k, t)
                sqrt_resp_k = load(sqrt_resp, k, t)
                u = max_scale / ratio
                scale_sum += sqrt_resp_k * sqrt_resp_k * u
                log_scale_sum += sqrt_resp_k * sqrt_resp_k * (math.log(max_scale) - log(ratio) - u)
                store(sqrt_resp, k, t, sqrt_resp_k * sqrt(u))
            get_pointer(moments[1], k)[0] += reduce_sum(scale_sum)
            get_pointer(moments[1], k)[1] += reduce_sum(log_scale_sum)
        add_moments(self.gaussians, X, start, n_valid, scratch_tile, n_padded, sqrt_resp, moments[0])
