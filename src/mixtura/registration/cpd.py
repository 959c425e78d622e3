"""Coherent Point Drift: the transformed source points are the means of a mixture fitted to the target."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixtura.arrays import Array
from mixtura.backends import Chunk, Cost
from mixtura.em import Model
from mixtura.kernels.cpd import BATCH_SIZE, BLOCK_SIZE, N_LEVELS, DescriptorSimilarity, run_e_step
from mixtura.kernels.sparse import allocate_aligned_table
from mixtura.registration.transforms import Correspondences, Pose, Transform

MIN_OUTLIER_FRACTION = 1e-6  # The bounds apply to an estimated fraction only.
MAX_OUTLIER_FRACTION = 0.995
_MIN_VARIANCE = 1e-14
_MIN_TOTAL_WEIGHT = 1e-200
_PADDING_DISTANCE = 1e100  # Added to the squared distances of padding and landmarks, for zero responsibility.
_MAX_UNPRUNED_POINTS = 4 * BLOCK_SIZE

# In an extrapolation step: the weights of ln σ² and the outlier fraction relative to the pose, and bounds.
_LOG_VARIANCE_WEIGHT = 0.02
_OUTLIER_FRACTION_WEIGHT = 0.1
_MIN_LOG_VARIANCE_STEP = -1.5
_MAX_LOG_VARIANCE_STEP = 1.0
_MAX_OUTLIER_REDUCTION = 4

# The cost model of the E step, per target point.
_POINT_COST_NS = 60
_PAIR_COST_NS = 0.3
_COORDINATE_COST_NS = 0.03
_DESCRIPTOR_OVERHEAD = 10  # In coordinates.
_MIN_UNPRUNED_PAIRS = 400
_UNPRUNED_FRACTION_PER_VARIANCE = 60
_SUM_COST_NS = 4.0  # Per chunk, for each element of `CPDStatistics.sums`.

_NO_DESCRIPTORS = DescriptorSimilarity(
    source=np.empty((0, 0)), target=np.empty((0, 0)), threshold=0.0, min_weight=1.0, amplitude=0.0
)


class CPDParams(NamedTuple):
    pose: Pose
    variance: float
    outlier_fraction: float
    means: Array  # (D + 1, padded M): the transformed source, in the layout of `run_e_step`


class CPDStatistics(NamedTuple):
    objective: float
    sums: Array  # (D + 1, padded M): P X, then P 1
    squared_error: float  # Σ p d²
    n_samples: int


class Landmarks(NamedTuple):
    """Known correspondences. Their source points follow the mixture's means, and are not components."""

    target_columns: Array  # (D, L)
    weight: float  # Of each landmark, relative to one target point.


def make_padded_columns(points: Array) -> Array:
    """Transpose `points` (M, D), and repeat the last point up to a multiple of `BLOCK_SIZE`."""
    padded_size = math.ceil(len(points) / BLOCK_SIZE) * BLOCK_SIZE
    return np.ascontiguousarray(points[np.arange(padded_size).clip(max=len(points) - 1)].T)


@dataclass(kw_only=True)
class CPDModel(Model):
    """An isotropic Gaussian mixture with equal weights, plus a uniform component for outliers."""

    transform: Transform  # Bound to `source_columns`.
    source_columns: Array  # From `make_padded_columns`.
    n_components: int  # Source points, excluding landmarks and padding.
    volume: float  # The outlier density is 1 / volume.
    min_variance: float = _MIN_VARIANCE
    max_variance: float = math.inf
    estimate_outliers: bool = True
    pruning_tolerance: float = 0.0  # The maximum fraction of a target point's density in pruned pairs.
    similarity: DescriptorSimilarity | None = None
    landmarks: Landmarks | None = None

    def make_params(self, pose: Pose, variance: float, outlier_fraction: float) -> CPDParams:
        """Transform the source by `pose`, and clip `variance` to the model's bounds."""
        D, padded_size = self.source_columns.shape
        means = allocate_aligned_table(D + 1, padded_size)
        self.transform.apply(pose, self.source_columns, out=means[:D])
        means[D, self.n_components :] = _PADDING_DISTANCE
        return CPDParams(pose, self._clip_variance(variance), outlier_fraction, means=means)

    def _clip_variance(self, variance: float) -> float:
        return float(min(max(variance, self.min_variance), self.max_variance))

    def compute_log_peak_density(self, params: CPDParams) -> float:
        """Return the weighted log density of one component at its mean."""
        log_weight = math.log((1 - params.outlier_fraction) / self.n_components)
        return log_weight - len(self.source_columns) / 2 * math.log(2 * math.pi * params.variance)

    def compute_log_outlier_density(self, params: CPDParams) -> float:
        """Return the weighted log density of the uniform component."""
        return math.log(params.outlier_fraction / self.volume) if params.outlier_fraction else -math.inf

    def _run_kernel(self, chunk: Chunk, params: CPDParams) -> tuple[Array, Array, float]:
        """Return the log densities of `chunk`, and the `sums` and `squared_error` of `CPDStatistics`."""
        D, padded_size = self.source_columns.shape
        log_peak_density = self.compute_log_peak_density(params)
        log_outlier_density = self.compute_log_outlier_density(params)
        similarity = _NO_DESCRIPTORS
        max_weight_ratio = 1.0
        if self.similarity is not None:
            similarity = self.similarity._replace(target=self.similarity.target[chunk.rows])
            max_weight = similarity.min_weight + similarity.amplitude
            max_weight_ratio = max_weight / min(similarity.min_weight, 1.0)
        margin = math.inf
        if self.pruning_tolerance > 0 and padded_size > _MAX_UNPRUNED_POINTS:
            log_ratio = math.log(self.n_components * max_weight_ratio / self.pruning_tolerance)
            margin = 2 * params.variance * log_ratio
        n_blocks = padded_size // BLOCK_SIZE
        sums = allocate_aligned_table(D + 1, padded_size)
        log_densities = np.empty(len(chunk.X))
        squared_error = run_e_step(
            chunk.X,
            means=params.means,
            similarity=similarity,
            variance=params.variance,
            outlier_distance=2 * params.variance * (log_peak_density - log_outlier_density),
            margin=margin,
            boxes=np.empty((n_blocks + 1, 2 * D)),
            block_lists=np.empty((N_LEVELS + 1, n_blocks + 2), np.intp),
            pair_weights=allocate_aligned_table(BATCH_SIZE, padded_size),
            sums=sums,
            log_densities=log_densities,
        )
        return log_densities + log_peak_density, sums, squared_error

    def compute_log_densities(self, chunk: Chunk, params: CPDParams) -> Array:
        """Return the log density of each target point in `chunk`."""
        log_densities, _, _ = self._run_kernel(chunk, params)
        return log_densities

    def sweep(self, chunk: Chunk, params: CPDParams) -> CPDStatistics:
        log_densities, sums, squared_error = self._run_kernel(chunk, params)
        return CPDStatistics(log_densities.sum(), sums, squared_error, n_samples=len(log_densities))

    def _get_landmark_slice(self, landmarks: Landmarks) -> slice:
        return slice(self.n_components, self.n_components + landmarks.target_columns.shape[1])

    def _compute_landmark_error(self, params: CPDParams, landmarks: Landmarks) -> float:
        residuals = params.means[:-1, self._get_landmark_slice(landmarks)] - landmarks.target_columns
        return landmarks.weight * float((residuals**2).sum())

    def log_prior(self, params: CPDParams) -> float:
        log_prior = self.transform.compute_log_prior(params.pose)
        if (landmarks := self.landmarks) is not None:
            n_coordinates = landmarks.weight * landmarks.target_columns.size
            log_normalizer = n_coordinates * math.log(2 * math.pi * params.variance)
            squared_error = self._compute_landmark_error(params, landmarks)
            log_prior -= (squared_error / params.variance + log_normalizer) / 2
        return log_prior

    def maximize(self, stats: CPDStatistics, params: CPDParams) -> CPDParams:
        sums = stats.sums
        squared_error = stats.squared_error
        if (landmarks := self.landmarks) is not None:
            landmark_slice = self._get_landmark_slice(landmarks)
            sums = sums.copy()
            sums[:-1, landmark_slice] = landmarks.weight * landmarks.target_columns
            sums[-1, landmark_slice] = landmarks.weight
            squared_error += self._compute_landmark_error(params, landmarks)
        target_sums = sums[:-1]
        weight_sums = sums[-1]
        total_weight = weight_sums.sum()
        if not total_weight > _MIN_TOTAL_WEIGHT:
            raise FloatingPointError("The responsibilities of all source points underflowed to zero.")
        correspondences = Correspondences(self.source_columns, target_sums, weight_sums)
        pose = self.transform.m_step(correspondences, params.pose, params.variance)
        outlier_fraction = params.outlier_fraction
        if self.estimate_outliers:
            inlier_fraction = float(stats.sums[-1].sum()) / stats.n_samples
            outlier_fraction = min(max(1 - inlier_fraction, MIN_OUTLIER_FRACTION), MAX_OUTLIER_FRACTION)
        updated = self.make_params(pose, params.variance, outlier_fraction)
        # Update the error incrementally: computing it from Σ p x² suffers cancellation at small σ.
        new_means = updated.means[:-1]
        old_means = params.means[:-1]
        squared_error += np.vdot(
            new_means - old_means, (new_means + old_means) * weight_sums - 2 * target_sums
        )
        return updated._replace(variance=self._clip_variance(squared_error / total_weight / len(target_sums)))

    def cost(self, params: CPDParams) -> Cost:
        D, M = self.source_columns.shape
        n_pairs: float = M
        if self.pruning_tolerance > 0:
            n_pairs = min(M, _MIN_UNPRUNED_PAIRS + M * _UNPRUNED_FRACTION_PER_VARIANCE * params.variance)
        n_coordinates = D
        if self.similarity is not None:
            n_coordinates += len(self.similarity.source) + _DESCRIPTOR_OVERHEAD
        pair_cost = _PAIR_COST_NS + _COORDINATE_COST_NS * n_coordinates
        return Cost(_POINT_COST_NS + n_pairs * pair_cost, _SUM_COST_NS * M * (D + 1))

    def to_vector(self, params: CPDParams) -> Array:
        pose_coordinates = self.transform.get_free_parameters(params.pose)
        noise_coordinates = [
            _LOG_VARIANCE_WEIGHT * math.log(params.variance),
            _OUTLIER_FRACTION_WEIGHT * params.outlier_fraction,
        ]
        return np.concatenate([*pose_coordinates, noise_coordinates], axis=None)

    def from_vector(self, vector: Array, like: CPDParams) -> CPDParams:
        pose = self.transform.replace_free_parameters(like.pose, vector[:-2])
        log_step = vector[-2] / _LOG_VARIANCE_WEIGHT - math.log(like.variance)
        log_step = min(max(log_step, _MIN_LOG_VARIANCE_STEP), _MAX_LOG_VARIANCE_STEP)
        outlier_fraction = like.outlier_fraction
        if self.estimate_outliers:
            lower_bound = outlier_fraction / _MAX_OUTLIER_REDUCTION
            upper_bound = (1 + outlier_fraction) / 2
            outlier_fraction = min(max(vector[-1] / _OUTLIER_FRACTION_WEIGHT, lower_bound), upper_bound)
        return self.make_params(pose, like.variance * math.exp(log_step), outlier_fraction)
