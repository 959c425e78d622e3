"""Point correspondences and quality checks for a completed fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from mixtura.arrays import Array
from mixtura.backends.threads import get_thread_count
from mixtura.registration.cpd import CPDParams
from mixtura.registration.point_set import PointSet
from mixtura.registration.problem import Level, Problem
from mixtura.registration.transforms import Pose, RigidTransform

_BLOCK_SIZE = 2**13  # Source points per neighbor query.
_N_NEIGHBORS = 4
_N_DESCRIPTOR_NEIGHBORS = 16
_TAIL_PROBABILITY = 1e-5  # A component's probability mass beyond the radius of the neighbor query.
_MIN_PROBABILITY_RATIO = 0.1  # Of a match, relative to the best match to the same target point.

# σ relative to the point spacing. It is about 0.8 for two samples of one shape, and noise adds little.
_MAX_RELATIVE_SIGMA = 1.5
_SMALL_OBJECT_RELATIVE_SIGMA = 0.9
_PRECISE_RELATIVE_SIGMA = 0.3
_SMALL_OBJECT_MATCH_FRACTION = 0.9
# The mean log-likelihood ratio against a uniform distribution, in nats per target point.
_MIN_LOG_RATIO = 0.28
_MIN_PRECISE_LOG_RATIO = 0.02


class Evaluation(NamedTuple):
    """A fit evaluated on all points."""

    level: Level
    params: CPDParams
    log_densities: Array  # In the order of `level.target_indices`.


class Matches(NamedTuple):
    target_indices: Array  # (M,), with -1 for an unmatched source point
    probabilities: Array  # (M,)


def evaluate_fit(problem: Problem, level: Level, params: CPDParams) -> Evaluation:
    """Compute the log density of every target point, even if `level` is a subsample."""
    if len(level.source_indices) < len(problem.source) or len(level.target_indices) < len(problem.target):
        # Transform all source points once and use the identity pose, to avoid storing the basis for them.
        transformed = params.pose.apply_affine(problem.source.points)
        if (field := problem.transform.get_displacement_field(params.pose)) is not None:
            transformed += field.evaluate(problem.source.points)
        transformed_problem = replace(problem, source=PointSet(transformed, problem.source.permutation))
        level = transformed_problem.make_level(
            RigidTransform(), problem.source.tree.indices, problem.target.tree.indices
        )
        identity = Pose.make_identity(problem.n_dimensions)
        params = level.model.make_params(identity, params.variance, params.outlier_fraction)
    log_densities = level.data.map(level.model.compute_log_densities, params, cost=level.model.cost(params))
    return Evaluation(level, params, log_densities)


def find_matches(problem: Problem, evaluation: Evaluation) -> Matches:
    """Find, for each source point, the nearby target point for which its responsibility is highest.

    A source point is unmatched if that target point is more probably an outlier, or if another source
    point's match to it is at least ten times as probable.
    """
    level = evaluation.level
    params = evaluation.params
    n_sources = len(problem.source)
    n_targets = len(problem.target)
    log_peak_density = level.model.compute_log_peak_density(params)
    log_densities = np.full(n_targets + 1, np.inf)  # KDTree.query marks a missing neighbor with n_targets.
    log_densities[level.target_indices] = evaluation.log_densities
    log_densities[log_densities < level.model.compute_log_outlier_density(params) + math.log(2)] = np.inf
    radius = math.sqrt(params.variance * chdtri(problem.n_dimensions, _TAIL_PROBABILITY))
    n_neighbors = _N_NEIGHBORS if problem.descriptors is None else _N_DESCRIPTOR_NEIGHBORS
    n_workers = get_thread_count(problem.n_jobs) if n_sources > _BLOCK_SIZE else 1
    target_indices = np.empty(n_sources, np.intp)
    probabilities = np.empty(n_sources)
    for start in range(0, n_sources, _BLOCK_SIZE):
        indices = level.source_indices[start : start + _BLOCK_SIZE]
        means = params.means[:-1, start : start + len(indices)].T
        distances, neighbors = problem.target.tree.query(
            means, n_neighbors, distance_upper_bound=radius, workers=n_workers
        )
        responsibilities = np.exp(
            log_peak_density - distances**2 / 2 / params.variance - log_densities[neighbors]
        )
        if problem.descriptors is not None:
            responsibilities *= problem.descriptors.compute_weights(
                indices[:, None], neighbors.clip(max=n_targets - 1)
            )
        best_entries = np.arange(len(indices)), responsibilities.argmax(axis=1)
        target_indices[indices] = neighbors[best_entries]
        probabilities[indices] = responsibilities[best_entries].clip(max=1)
    max_probabilities = np.zeros(n_targets + 1)
    np.maximum.at(max_probabilities, target_indices, probabilities)
    unmatched_mask = probabilities <= _MIN_PROBABILITY_RATIO * max_probabilities[target_indices]
    target_indices[unmatched_mask] = -1
    probabilities[unmatched_mask] = 0.0
    target_indices[problem.landmarks[:, 0]] = problem.landmarks[:, 1]
    probabilities[problem.landmarks[:, 0]] = 1.0
    return Matches(target_indices, probabilities)


def diagnose_fit(problem: Problem, evaluation: Evaluation, matches: Matches) -> str | None:
    """Return the reason why the fit is poor, or None if it passes all checks."""
    source = problem.source
    target = problem.target
    params = evaluation.params
    n_matches = np.count_nonzero(matches.target_indices >= 0)
    if n_matches < min(len(source), len(target), 2 * problem.n_dimensions + 1):
        return f"only {n_matches} of {len(source)} source points have a match."
    scale = abs(np.linalg.det(params.pose.matrix)) ** (1 / problem.n_dimensions)
    spacing = max(
        scale * source.compute_spacing(source.inlier_indices), target.compute_spacing(target.inlier_indices)
    )
    relative_sigma = math.sqrt(params.variance) / spacing
    if relative_sigma > _MAX_RELATIVE_SIGMA:
        return f"sigma is {relative_sigma:.1f} times the median distance between neighboring points."
    inlier_densities = (
        np.exp(evaluation.log_densities) - params.outlier_fraction / evaluation.level.model.volume
    )
    log_ratio = np.log(inlier_densities.clip(0) * target.volume + params.outlier_fraction + 1e-300).mean()
    # A small object in heavy clutter has a low ratio even if the fit is correct.
    is_small_object = (
        relative_sigma < _SMALL_OBJECT_RELATIVE_SIGMA
        and n_matches > _SMALL_OBJECT_MATCH_FRACTION * len(source)
    )
    is_precise = is_small_object or relative_sigma < _PRECISE_RELATIVE_SIGMA
    if log_ratio < (_MIN_PRECISE_LOG_RATIO if is_precise else _MIN_LOG_RATIO):
        return "the likelihood of the target is not substantially higher than under a uniform distribution."
    return None
