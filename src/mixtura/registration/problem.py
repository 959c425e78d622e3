"""A registration problem in normalized coordinates, and EM on its subsamples."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends import InMemory
from mixtura.kernels.cpd import DescriptorSimilarity
from mixtura.registration.cpd import CPDModel, CPDParams, Landmarks, make_padded_columns
from mixtura.registration.descriptors import Descriptors
from mixtura.registration.point_set import PointSet
from mixtura.registration.transforms import Pose, Transform
from mixtura.search.callbacks import FitCallback

DEFAULT_OUTLIER_FRACTION = 0.1  # The initial value of an estimated fraction.


class EMSettings(NamedTuple):
    tol: float  # The remaining objective improvement at which EM stops, in nats per target point.
    max_iter: int
    accelerate: bool = True
    acceleration_threshold: float = 0.05
    decrease_tolerance: float | None = 1e-5  # Pruning can decrease the objective slightly.
    stopping_rule: em.StoppingRule | None = None  # Replaces the rule that `tol` defines.


class InitialState(NamedTuple):
    pose: Pose
    variance: float
    outlier_fraction: float

    @classmethod
    def from_params(cls, params: CPDParams) -> InitialState:
        return cls(params.pose, params.variance, params.outlier_fraction)


class Level(NamedTuple):
    """One resolution level: the model and the data for a subsample of each point set."""

    model: CPDModel
    data: InMemory
    source_indices: Array
    target_indices: Array
    callback: FitCallback

    def bound_sigma(self, min_sigma: float, max_sigma: float = math.inf) -> Level:
        """Return the level with σ constrained to [`min_sigma`, `max_sigma`]."""
        return self._replace(model=replace(self.model, min_variance=min_sigma**2, max_variance=max_sigma**2))

    def fix_outlier_fraction(self) -> Level:
        """Return the level with the outlier fraction held at its initial value."""
        return self._replace(model=replace(self.model, estimate_outliers=False))

    def compute_objective(self, params: CPDParams) -> float:
        stats = self.data.reduce(self.model.sweep, params, cost=self.model.cost(params))
        return stats.objective + self.model.log_prior(params)

    def run_em(self, state: InitialState, settings: EMSettings) -> em.Fit:
        pose = self.model.transform.initialize_pose(state.pose)
        return em.run(
            self.model,
            self.data,
            self.model.make_params(pose, state.variance, state.outlier_fraction),
            stop=settings.stopping_rule or em.RemainingGain(settings.tol * self.data.n_rows, patience=1),
            max_iter=settings.max_iter,
            accelerate=settings.accelerate,
            calm=settings.acceleration_threshold,
            slack=settings.decrease_tolerance,
            callback=self.callback.on_step,
        )


@dataclass(kw_only=True)
class Problem:
    """Two normalized point sets, and the options that all levels share."""

    transform: Transform  # Prepared for `source`.
    source: PointSet
    target: PointSet
    volume: float  # The outlier density is 1 / volume.
    outlier_fraction: float | None  # None if it is estimated.
    pruning_tolerance: float
    descriptors: Descriptors | None
    landmarks: Array  # (L, 2): source indices and target indices
    rng: Random
    n_jobs: int | None
    callback: FitCallback

    @property
    def n_dimensions(self) -> int:
        return self.source.points.shape[1]

    @property
    def max_set_size(self) -> int:
        return max(len(self.source), len(self.target))

    def get_outlier_fraction(self, default: float = DEFAULT_OUTLIER_FRACTION) -> float:
        """Return the fixed outlier fraction, or `default` if the fraction is estimated."""
        return default if self.outlier_fraction is None else self.outlier_fraction

    def make_level(self, transform: Transform, source_indices: Array, target_indices: Array) -> Level:
        indices_with_landmarks = np.append(source_indices, self.landmarks[:, 0])
        source_columns = make_padded_columns(self.source.points[indices_with_landmarks])
        model = CPDModel(
            transform=transform.bind(source_columns),
            source_columns=source_columns,
            n_components=len(source_indices),
            volume=self.volume,
            estimate_outliers=self.outlier_fraction is None,
            pruning_tolerance=self.pruning_tolerance,
        )
        if (descriptors := self.descriptors) is not None:
            model.similarity = DescriptorSimilarity(
                source=make_padded_columns(descriptors.source[indices_with_landmarks]),
                target=descriptors.target[target_indices],
                threshold=descriptors.threshold,
                min_weight=descriptors.min_weight,
                amplitude=descriptors.amplitude,
            )
        if len(self.landmarks) > 0:
            weight = transform.get_landmark_weight(len(target_indices), len(self.landmarks))
            model.landmarks = Landmarks(self.target.points[self.landmarks[:, 1]].T, weight)
        data = InMemory(np.ascontiguousarray(self.target.points[target_indices]), n_jobs=self.n_jobs)
        return Level(
            model, data, source_indices=source_indices, target_indices=target_indices, callback=self.callback
        )

    def make_subsampled_level(self, transform: Transform, max_points: int) -> Level:
        return self.make_level(
            transform, self.source.select_indices(max_points), self.target.select_indices(max_points)
        )

    def compute_all_pairs_variance(self, pose: Pose) -> float:
        """Return the paper's initial σ²: the mean squared coordinate difference over all pairs."""
        source = pose.apply_affine(self.source.points)
        target = self.target.points
        mean_difference = source.mean(axis=0) - target.mean(axis=0)
        return float(np.mean(source.var(axis=0) + target.var(axis=0) + mean_difference**2))
