"""The pose search: evaluate many candidates on a small subsample, and refine the best on a larger one.

Distances and σ are in normalized coordinates. `measure_recovery` in benchmarks/registration.py reports the
success rate that the constants below determine.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from mixtura import em
from mixtura.arrays import Array
from mixtura.registration import initialization
from mixtura.registration.cpd import MIN_OUTLIER_FRACTION, CPDParams
from mixtura.registration.point_set import SEARCH_SAMPLE_SIZE, PrincipalAxes
from mixtura.registration.problem import EMSettings, InitialState, Level, Problem
from mixtura.registration.transforms import Pose, RigidTransform
from mixtura.search.local_search import NUMERICAL_ERRORS

# Subsamples.
_COARSE_SAMPLE_SIZE = 380
_ANNEALING_SAMPLE_SIZE = 128
_VARIANCE_SAMPLE_SIZE = 50
_SCREENING_STRIDE = 3
_RANSAC_SOURCE_SIZE = 1000
_RANSAC_TARGET_SIZE = 10 * SEARCH_SAMPLE_SIZE

# Bounds on σ, and initial values.
_MIN_SIGMA = 1e-3  # At a lower σ, a few exact pairs would dominate the objective.
_MIN_COARSE_SPACING = 0.06
_MIN_FINE_SPACING = 0.02
_MAX_SPACING = 0.3
_ANNEALING_VARIANCE = 0.1
_DEFORMATION_VARIANCE = 1.0
_SCREENING_OUTLIER_FRACTION = 0.5
_SEARCH_OUTLIER_FRACTION = 0.3

# Candidate generation.
_MAX_SPATIAL_DIMENSIONS = 3  # Voting and spacing-based variances apply up to this dimension.
_N_PLANAR_ROTATIONS = 24
_N_RANDOM_ROTATIONS = 100
_N_ANNEALED_ROTATIONS = 4
_N_ANNEALED_HIGH_DIMENSIONAL_ROTATIONS = 30
_MIN_VOTING_POINTS = 4
_SCALE_FACTORS = 1.0, 0.85, 1.18, 0.72, 1.39
_N_SINGLE_SCALE_REFERENCES = 60
_N_MULTISCALE_REFERENCES = 30
_MIN_WHITENING_VARIANCE = 1e-9

# The number of poses that each stage retains, and the minimum distance between them.
_N_SCREENED_POSES = 12
_SCREENING_SEPARATION = 0.25
_N_GLOBAL_POSES = 4
_N_LOCAL_POSES = 2
_COARSE_SEPARATION = 0.15
_N_CORRESPONDENCE_POSES = 3
_CORRESPONDENCE_SEPARATION = 0.1
_N_DEFORMED_SIMILARITIES = 2
_N_DEFORMED_POSES = 6
_DEFORMATION_SEPARATION = 0.2
_MAX_REFERENCE_DISTANCE = 0.6  # A pose this close to a reference pose wins a tie.

# Objective differences that count as ties, in nats per target point.
_COARSE_TOLERANCE = 0.2
_FINE_TOLERANCE = 0.02
_DEFORMATION_TOLERANCE = 0.05
_MIN_OUTLIER_IMPROVEMENT = 5  # In total nats, to accept an outlier component on a small target.

# The test for partial overlap. σ is in units of the fine spacing.
_MIN_OVERLAP_TEST_SIGMA = 0.7
_MAX_FULL_OVERLAP_SIGMA = 0.9
_MAX_FULL_OVERLAP_SIGMA_RATIO = 1.1  # Relative to the σ of the fit with partial overlap.
_MIN_EXTRA_OUTLIER_FRACTION = 0.12
_MAX_PARTIAL_OUTLIER_FRACTION = 0.6

_ANNEALING_EM = EMSettings(tol=3e-3, max_iter=14, acceleration_threshold=np.inf)
_COARSE_EM = EMSettings(tol=3e-3, max_iter=8, acceleration_threshold=np.inf)
_FINE_EM = EMSettings(tol=1e-3, max_iter=12, acceleration_threshold=np.inf)
_REFERENCE_EM = EMSettings(tol=1e-3, max_iter=4, acceleration_threshold=np.inf)
_NO_OUTLIERS_EM = EMSettings(tol=1e-3, max_iter=30)
_GLOBAL_DEFORMATION_EM = EMSettings(tol=2e-3, max_iter=40)
_LOCAL_DEFORMATION_EM = EMSettings(tol=2e-3, max_iter=20)
_OVERLAP_ESTIMATION_EM = EMSettings(tol=3e-3, max_iter=6, acceleration_threshold=np.inf)
_OVERLAP_COMPARISON_EM = EMSettings(tol=1e-3, max_iter=15)


def compute_pose_distance(first: Pose, second: Pose) -> float:
    """Return the root-mean-square distance between the images of an isotropic point set of radius 1."""
    matrix_term = ((first.matrix - second.matrix) ** 2).sum() / len(first.translation)
    return float(np.sqrt(matrix_term + ((first.translation - second.translation) ** 2).sum()))


def select_distinct_poses(poses: Iterable[Pose], max_count: int, min_distance: float) -> list[Pose]:
    """Return the first `max_count` poses that are over `min_distance` from those selected before them."""
    selected: list[Pose] = []
    for pose in poses:
        if len(selected) == max_count:
            break
        if all(compute_pose_distance(pose, other) > min_distance for other in selected):
            selected.append(pose)
    return selected


def _run_and_rank(level: Level, states: Iterable[InitialState], settings: EMSettings) -> list[em.Fit]:
    """Run EM from each state, and sort the fits by descending objective. Runs that fail are omitted."""
    fits = []
    for state in states:
        with suppress(*NUMERICAL_ERRORS):
            fits.append(level.run_em(state, settings))
    return sorted(fits, key=lambda fit: -fit.objective)


def _select_best_fit(fits: list[em.Fit], reference_poses: list[Pose], tolerance: float) -> CPDParams:
    """Among the fits within `tolerance` of the best objective, prefer one near a reference pose."""
    if not fits:
        raise FloatingPointError("EM failed from every candidate pose.")
    min_objective = max(fit.objective for fit in fits) - tolerance
    tied_fits = [fit for fit in fits if fit.objective >= min_objective]
    preferred_fits = [
        fit
        for fit in tied_fits
        if any(
            compute_pose_distance(fit.params.pose, pose) < _MAX_REFERENCE_DISTANCE for pose in reference_poses
        )
    ]
    return max(preferred_fits or tied_fits, key=lambda fit: fit.objective).params


def _compute_whitening_matrix(axes: PrincipalAxes) -> Array:
    return axes.directions / np.sqrt(axes.variances * len(axes.variances))


class PoseSearch:
    """Compares candidate poses with σ bounded by the point spacing.

    With an unbounded σ, an incorrect pose that covers the whole target at a large σ would outscore the
    correct pose, which may cover only part of the target.
    """

    def __init__(self, problem: Problem) -> None:
        source = problem.source
        target = problem.target
        self.problem = problem
        self.transform = problem.transform.get_search_transform()
        self.is_spatial = problem.n_dimensions <= _MAX_SPATIAL_DIMENSIONS
        self.scale = initialization.estimate_scale(self.transform, source.inlier_axes, target.inlier_axes)
        source_indices = source.sort_spatially(source.inlier_indices[:_COARSE_SAMPLE_SIZE])
        target_indices = target.sort_spatially(target.inlier_indices[:_COARSE_SAMPLE_SIZE])
        self.coarse_spacing = self._compute_spacing(source_indices, target_indices, _MIN_COARSE_SPACING)
        self.fine_spacing = self._compute_spacing(
            source.inlier_indices, target.inlier_indices, _MIN_FINE_SPACING
        )
        coarse_level = problem.make_level(self.transform, source_indices, target_indices)
        fine_level = problem.make_subsampled_level(self.transform, SEARCH_SAMPLE_SIZE)
        self.coarse_level = coarse_level.bound_sigma(_MIN_SIGMA, self.coarse_spacing)
        self.fine_level = fine_level.bound_sigma(_MIN_SIGMA, self.fine_spacing)

    def run(self, reference_poses: list[Pose], *, global_search: bool) -> CPDParams:
        """Return the best parameters. Ties, as on a symmetric shape, go to a pose near `reference_poses`.

        Without `global_search`, all candidates are derived from `reference_poses`.
        """
        local_poses = reference_poses + self._anneal(reference_poses, self.coarse_level)
        if global_search:
            poses = self._refine_coarse(local_poses + self._generate_global_poses(), _N_GLOBAL_POSES)
        else:
            poses = reference_poses + self._refine_coarse(local_poses, _N_LOCAL_POSES)
        if self.problem.transform.allows_deformation:
            return self._search_deformations(poses, reference_poses, global_search=global_search)
        if global_search:
            poses += self._generate_correspondence_poses()
        fits = self._refine_fine(poses, _FINE_EM)
        if global_search:
            for local_pose in self._refine_coarse(local_poses, max_count=1):
                if all(compute_pose_distance(local_pose, pose) > _COARSE_SEPARATION for pose in poses):
                    fits += self._refine_fine([local_pose], _REFERENCE_EM)
        n_targets = self.fine_level.data.n_rows
        best = _select_best_fit(fits, reference_poses, _FINE_TOLERANCE * n_targets)
        if self.problem.outlier_fraction is None and n_targets <= _COARSE_SAMPLE_SIZE:
            return self._reject_spurious_outliers(best)
        return best

    def _compute_spacing(self, source_indices: Array, target_indices: Array, min_spacing: float) -> float:
        source_spacing = self.scale * self.problem.source.compute_spacing(source_indices)
        target_spacing = self.problem.target.compute_spacing(target_indices)
        return float(np.clip(max(target_spacing, source_spacing), min_spacing, _MAX_SPACING))

    def _compute_initial_variance(self, pose: Pose, spacing: float) -> float:
        if self.is_spatial:
            return spacing**2
        # In high dimensions the spacing is as large as the set, and EM at that σ would leave a correct pose.
        source = self.problem.source
        target = self.problem.target
        transformed = pose.apply_affine(source.points[source.inlier_indices[:_VARIANCE_SAMPLE_SIZE]])
        distance = float(np.median(cdist(transformed, target.points[target.search_indices]).min(axis=1)))
        return min(spacing**2, distance**2 / self.problem.n_dimensions)

    def _make_states(self, poses: list[Pose], spacing: float, outlier_fraction: float) -> list[InitialState]:
        return [
            InitialState(pose, self._compute_initial_variance(pose, spacing), outlier_fraction)
            for pose in poses
        ]

    def _anneal(self, poses: list[Pose], level: Level) -> list[Pose]:
        """Run EM from a large σ, which has a wide basin of attraction but requires a large overlap."""
        # A free scale would shrink the source at a large σ.
        model = replace(level.model, transform=RigidTransform(fixed_scale=self.scale))
        level = level._replace(model=model).bound_sigma(_MIN_SIGMA)
        states = [
            InitialState(pose, _ANNEALING_VARIANCE, self.problem.get_outlier_fraction()) for pose in poses
        ]
        return [fit.params.pose for fit in _run_and_rank(level, states, _ANNEALING_EM)]

    def _screen(self, poses: list[Pose], max_count: int) -> list[Pose]:
        """Return the distinct poses with the highest objective after one E step."""
        target_indices = self.coarse_level.target_indices[::_SCREENING_STRIDE]
        level = self.problem.make_level(self.transform, self.coarse_level.source_indices, target_indices)
        outlier_fraction = self.problem.get_outlier_fraction(_SCREENING_OUTLIER_FRACTION)

        def compute_loss(pose: Pose) -> float:
            variance = self._compute_initial_variance(pose, self.coarse_spacing)
            return -level.compute_objective(level.model.make_params(pose, variance, outlier_fraction))

        return select_distinct_poses(sorted(poses, key=compute_loss), max_count, _SCREENING_SEPARATION)

    def _refine_coarse(self, poses: list[Pose], max_count: int) -> list[Pose]:
        """Run EM on the coarse level, and return the distinct poses whose objective is near the best."""
        outlier_fraction = self.problem.get_outlier_fraction(_SEARCH_OUTLIER_FRACTION)
        states = self._make_states(poses, self.coarse_spacing, outlier_fraction)
        fits = _run_and_rank(self.coarse_level, states, _COARSE_EM)
        tolerance = _COARSE_TOLERANCE * self.coarse_level.data.n_rows
        best_poses = [fit.params.pose for fit in fits if fit.objective > fits[0].objective - tolerance]
        return select_distinct_poses(best_poses, max_count, _COARSE_SEPARATION)

    def _refine_fine(self, poses: list[Pose], settings: EMSettings) -> list[em.Fit]:
        outlier_fraction = self.problem.get_outlier_fraction(_SEARCH_OUTLIER_FRACTION)
        return _run_and_rank(
            self.fine_level, self._make_states(poses, self.fine_spacing, outlier_fraction), settings
        )

    def _generate_global_poses(self) -> list[Pose]:
        """Return the best candidates from principal axes, sampled rotations and point pair voting."""
        source = self.problem.source
        target = self.problem.target
        D = self.problem.n_dimensions
        n_rotations = _N_PLANAR_ROTATIONS if D == 2 else _N_RANDOM_ROTATIONS
        matrices = self.scale * initialization.sample_rotations(D, n_rotations, self.problem.rng)
        rotated_poses = self._screen(
            initialization.make_centered_poses(source.inlier_axes, target.inlier_axes, matrices),
            _N_ANNEALED_ROTATIONS if self.is_spatial else _N_ANNEALED_HIGH_DIMENSIONAL_ROTATIONS,
        )
        aligned_poses = initialization.align_principal_axes(
            source.inlier_axes, target.inlier_axes, self.scale
        )
        annealing_level = self.problem.make_level(
            self.transform,
            source.inlier_indices[:_ANNEALING_SAMPLE_SIZE],
            target.inlier_indices[:_ANNEALING_SAMPLE_SIZE],
        )
        poses = aligned_poses + self._anneal(aligned_poses + rotated_poses, annealing_level)
        if (
            self.is_spatial
            and min(len(source.inlier_indices), len(target.inlier_indices)) >= _MIN_VOTING_POINTS
        ):
            if self.transform.allows_scaling:
                scales = [self.scale * factor for factor in _SCALE_FACTORS]
                n_references = _N_MULTISCALE_REFERENCES
            else:
                scales = [self.scale]
                n_references = _N_SINGLE_SCALE_REFERENCES
            poses += initialization.vote_for_poses(source, target, scales=scales, n_references=n_references)
        return self._screen(poses, _N_SCREENED_POSES)

    def _generate_correspondence_poses(self) -> list[Pose]:
        """Return candidates from the landmarks and from descriptor matches."""
        source = self.problem.source
        target = self.problem.target
        landmarks = self.problem.landmarks
        poses = []
        if len(landmarks) >= self.problem.n_dimensions:
            poses.append(
                self.transform.fit_pairs(source.points[landmarks[:, 0]], target.points[landmarks[:, 1]])
            )
        if (descriptors := self.problem.descriptors) is not None:
            source_indices = source.permutation[:_RANSAC_SOURCE_SIZE]
            target_indices = target.permutation[:_RANSAC_TARGET_SIZE]
            poses += initialization.run_ransac(
                self.transform,
                source.points[source_indices],
                target.points[target_indices],
                source_features=descriptors.source[source_indices],
                target_features=descriptors.target[target_indices],
                rng=self.problem.rng,
            )
        return select_distinct_poses(poses, _N_CORRESPONDENCE_POSES, _CORRESPONDENCE_SEPARATION)

    def _generate_whitened_poses(self) -> list[Pose]:
        """Return an affine candidate from a rigid search: after whitening, an affine map is a rotation."""
        problem = self.problem
        source_axes = problem.source.inlier_axes
        target_axes = problem.target.inlier_axes
        min_variance = min(source_axes.variances[0], target_axes.variances[0])
        if not problem.transform.allows_shear or min_variance < _MIN_WHITENING_VARIANCE:
            return []
        source_whitening = _compute_whitening_matrix(source_axes)
        target_whitening = _compute_whitening_matrix(target_axes)
        source = problem.source.project(source_whitening)
        target = problem.target.project(target_whitening)
        whitened = replace(
            problem, transform=RigidTransform(), source=source, target=target, volume=target.volume
        )
        pose = PoseSearch(whitened).run([], global_search=True).pose
        inverse_whitening = np.linalg.inv(target_whitening.T)
        return [
            Pose(inverse_whitening @ pose.matrix @ source_whitening.T, inverse_whitening @ pose.translation)
        ]

    def _reject_spurious_outliers(self, best: CPDParams) -> CPDParams:
        """Prefer a fit without outliers, since on few points outliers can improve the objective by chance."""
        level = self.fine_level.fix_outlier_fraction().bound_sigma(_MIN_SIGMA)
        state = InitialState(best.pose, self.coarse_spacing**2, MIN_OUTLIER_FRACTION)
        fits = _run_and_rank(level, [state], _NO_OUTLIERS_EM)
        if fits and fits[0].objective > level.compute_objective(best) - _MIN_OUTLIER_IMPROVEMENT:
            return fits[0].params
        return best

    def _search_deformations(
        self, similarity_poses: list[Pose], reference_poses: list[Pose], *, global_search: bool
    ) -> CPDParams:
        """Fit the full transform from several poses, since the best similarity may not be the best start."""
        problem = self.problem
        if not self.is_spatial:  # The coarse level's ranking is unreliable in high dimensions.
            similarity_poses = [fit.params.pose for fit in self._refine_fine(similarity_poses, _FINE_EM)]
        poses = reference_poses[-1:]
        if global_search:
            poses += self._generate_whitened_poses() + self._generate_correspondence_poses()
        poses += similarity_poses[:_N_DEFORMED_SIMILARITIES]
        poses = select_distinct_poses(poses, _N_DEFORMED_POSES, _DEFORMATION_SEPARATION)
        level = problem.make_subsampled_level(problem.transform, _COARSE_SAMPLE_SIZE).bound_sigma(_MIN_SIGMA)
        # One run per pose has no outlier component, which would absorb the parts that converge slowly.
        outlier_fraction = problem.get_outlier_fraction(MIN_OUTLIER_FRACTION)
        states = [InitialState(pose, _DEFORMATION_VARIANCE, outlier_fraction) for pose in poses]
        fits = _run_and_rank(level.fix_outlier_fraction(), states, _GLOBAL_DEFORMATION_EM)
        states = self._make_states(poses, self.coarse_spacing, problem.get_outlier_fraction())
        fits += _run_and_rank(level, states, _LOCAL_DEFORMATION_EM)
        best = _select_best_fit(fits, reference_poses, _DEFORMATION_TOLERANCE * level.data.n_rows)
        if problem.outlier_fraction is not None:
            return best
        return self._resolve_partial_overlap(best, (similarity_poses or reference_poses)[0])

    def _resolve_partial_overlap(self, best: CPDParams, similarity_pose: Pose) -> CPDParams:
        """Choose between `best` and a fit that treats part of the target as outliers.

        Under partial overlap, deforming the source over the whole target has a higher likelihood than the
        correct fit, but a larger σ.
        """
        if best.variance**0.5 < _MIN_OVERLAP_TEST_SIGMA * self.fine_spacing:
            return best
        state = InitialState(similarity_pose, self.fine_spacing**2, _SEARCH_OUTLIER_FRACTION)
        fits = _run_and_rank(self.fine_level, [state], _OVERLAP_ESTIMATION_EM)
        min_fraction = best.outlier_fraction + _MIN_EXTRA_OUTLIER_FRACTION
        if not fits or not min_fraction < fits[0].params.outlier_fraction < _MAX_PARTIAL_OUTLIER_FRACTION:
            return best
        level = self.problem.make_subsampled_level(self.problem.transform, SEARCH_SAMPLE_SIZE)
        level = level.bound_sigma(_MIN_SIGMA)
        full = level.run_em(InitialState.from_params(best), _OVERLAP_COMPARISON_EM).params
        partial = level.run_em(InitialState.from_params(fits[0].params), _OVERLAP_COMPARISON_EM).params
        max_sigma = max(
            _MAX_FULL_OVERLAP_SIGMA * self.fine_spacing, _MAX_FULL_OVERLAP_SIGMA_RATIO * partial.variance**0.5
        )
        if full.variance**0.5 > max_sigma or level.compute_objective(partial) > level.compute_objective(full):
            return partial
        return full
