"""`register`: normalize the point sets, search for an initial pose, and refine it from coarse to fine."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mixtura import em
from mixtura.backends.threads import limit_blas_threads
from mixtura.registration import diagnostics, validation
from mixtura.registration.descriptors import Descriptors
from mixtura.registration.displacement import DisplacementField
from mixtura.registration.initialization import find_exact_alignment
from mixtura.registration.point_set import SEARCH_SAMPLE_SIZE, Normalization, PointSet
from mixtura.registration.pose_search import PoseSearch
from mixtura.registration.problem import EMSettings, InitialState, Level, Problem
from mixtura.registration.result import FieldState, PoorFitWarning, Registration
from mixtura.registration.transforms import Pose, make_transform
from mixtura.reporting.progress import ProgressReporter
from mixtura.search.local_search import NUMERICAL_ERRORS

_PRUNING_TOLERANCE = 1e-6  # The maximum fraction of a target point's density in pruned pairs.

# The input coordinates are a candidate pose if, after normalization, they are within these bounds.
_MAX_INPUT_TRANSLATION = 3
_MIN_INPUT_SCALE = 0.2
_MAX_INPUT_SCALE = 5

# Coarse-to-fine refinement.
_LEVEL_SIZE_RATIO = 6
_MAX_COARSEST_SIZE = 2 * SEARCH_SAMPLE_SIZE
_INITIAL_VARIANCE_RATIO = 2.0  # The predicted ratio of σ² between consecutive levels, until one is measured.
_MAX_VARIANCE_RATIO = 6
_TOLERANCE_REFERENCE_SIZE = 5000  # Above this level size, `tol` increases in proportion.
_LARGE_LEVEL_SIZE = 60_000
_LARGE_LEVEL_TOLERANCE_FACTOR = 1000


def register(
    source: ArrayLike,
    target: ArrayLike,
    transform: str = "rigid",
    source_features: ArrayLike | None = None,
    target_features: ArrayLike | None = None,
    *,
    initial: validation.PoseLike | None = None,
    landmarks: ArrayLike | None = None,
    outliers: float | Literal["auto"] = "auto",
    width: float = 2.0,
    stiffness: float = 2.0,
    normalize: bool = True,
    search: bool = True,
    approximate: bool = True,
    max_iter: int = 300,
    tol: float = 1e-5,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Registration:
    """Estimate the transform that aligns `source` with `target`, by Coherent Point Drift.

    With `normalize`, `search` and `approximate` all False and a number for `outliers`, the iterates are
    those of Myronenko and Song (2010).

    Parameters
    ----------
    source : array-like of shape (n_source_points, n_dimensions)
        The points to transform.
    target : array-like of shape (n_target_points, n_dimensions)
        The fixed points.
    transform : {"rigid", "similarity", "affine", "nonrigid"}, default="rigid"
        The transform type.
    source_features : array-like of shape (n_source_points, n_features), default=None
        A real or binary descriptor for each source point. Pairs with similar descriptors get more weight.
    target_features : array-like of shape (n_target_points, n_features), default=None
        The target's descriptors. Required if `source_features` is passed.
    initial : Registration, tuple (matrix, translation) or homogeneous matrix, default=None
        An initial pose, which restricts the search to its neighborhood.
    landmarks : array-like of shape (n_landmarks, 2), default=None
        Known correspondences, as pairs (source index, target index).
    outliers : float or "auto", default="auto"
        The fraction of the target that corresponds to no source point (the paper's w), in [0, 1).
        "auto" estimates it.
    width : float, default=2.0
        The kernel width (β) of a non-rigid fit, in units of the source's root-mean-square radius.
    stiffness : float, default=2.0
        The regularization weight (λ) of a non-rigid fit, for coordinates in the same units.
    normalize : bool, default=True
        Whether to center and scale the point sets before fitting. The result is in the input's units.
    search : bool, default=True
        Whether to search for the initial pose. If False, EM runs from one pose.
    approximate : bool, default=True
        Whether to use pruning, extrapolation, coarse-to-fine refinement and a low-rank displacement field.
    max_iter : int, default=300
        The maximum number of iterations in each EM run after the search.
    tol : float, default=1e-5
        EM stops when the estimated remaining improvement is below `tol` nats per target point.
    random_state : int or None, default=0
        The seed for subsampling and for the pose search.
    n_jobs : int, default=None
        The number of threads. The result does not depend on it.

    Returns
    -------
    registration : Registration
        The transform, the point correspondences and the diagnostics.

    Raises
    ------
    ValueError
        If an argument is invalid, or the points do not determine the transform.

    Warns
    -----
    PoorFitWarning
        If the transformed source does not fit the target.

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura.registration import register
    >>> source = np.random.default_rng(0).random((50, 2))
    >>> target = source[::-1] @ np.array([[0.6, 0.8], [-0.8, 0.6]]) + [3, 4]
    >>> fit = register(source, target)
    >>> fit.translation.round(3)
    array([3., 4.])
    >>> fit.matches[:3].tolist()
    [49, 48, 47]
    """
    transform_type = make_transform(transform, kernel_width=width, regularization=stiffness)
    source, target = validation.check_point_sets(source, target, transform_type)
    sizes = len(source), len(target)
    D = source.shape[1]
    rng = np.random.RandomState(random_state)
    validation.check_options(outliers=outliers, width=width, stiffness=stiffness, max_iter=max_iter, tol=tol)
    if not approximate:
        validation.check_exact_size(transform_type, len(source))
    features = validation.check_features(source_features, target_features, sizes)
    landmark_indices = validation.check_landmarks(landmarks, sizes)
    input_pose = (
        Pose.make_identity(D)
        if initial is None
        else validation.check_initial_pose(initial, D, transform_type)
    )
    outlier_fraction = None if isinstance(outliers, str) else outliers

    source_normalization = (
        Normalization.from_points(source, rng) if normalize else Normalization(np.zeros(D), 1.0)
    )
    target_normalization = Normalization.from_points(target, rng) if normalize else source_normalization
    if not transform_type.allows_scaling:
        source_normalization = source_normalization._replace(radius=target_normalization.radius)
    input_pose = _normalize_pose(input_pose, source_normalization, target_normalization)

    with limit_blas_threads(), ProgressReporter("Registering") as callback:
        source_set = PointSet.from_points(source_normalization.apply(source), rng)
        target_set = PointSet.from_points(target_normalization.apply(target), rng)
        problem = Problem(
            transform=transform_type.prepare(
                source_set.points, source_set.permutation, approximate=approximate
            ),
            source=source_set,
            target=target_set,
            # The paper's outlier density is 1 / N.
            volume=target_set.volume if normalize or outlier_fraction is None else float(len(target)),
            outlier_fraction=outlier_fraction,
            pruning_tolerance=_PRUNING_TOLERANCE if approximate else 0.0,
            descriptors=None if features is None else Descriptors.from_features(*features, rng),
            landmarks=landmark_indices,
            rng=rng,
            n_jobs=n_jobs,
            callback=callback,
        )
        try:
            state, is_exact = _find_initial_state(
                problem,
                input_pose,
                keep_input_pose=initial is not None or not normalize,
                search=search,
                global_search=initial is None,
            )
            settings = EMSettings(tol, max_iter)
            if approximate:
                level, fit = _refine(problem, state, settings, multiresolution=not is_exact)
            else:
                level = problem.make_subsampled_level(problem.transform, problem.max_set_size)
                fit = level.run_em(state, settings._replace(accelerate=False, decrease_tolerance=None))
        except NUMERICAL_ERRORS as error:
            raise ValueError(
                f"The points do not determine the {transform_type.name} transform. {error}"
            ) from None
        evaluation = diagnostics.evaluate_fit(problem, level, fit.params)
        matches = diagnostics.find_matches(problem, evaluation)
        quality_warning = diagnostics.diagnose_fit(problem, evaluation, matches)

    if quality_warning:
        warnings.warn(f"The fit is poor: {quality_warning}", PoorFitWarning, stacklevel=2)
    pose = _denormalize_pose(fit.params.pose, source_normalization, target_normalization)
    field = problem.transform.get_displacement_field(fit.params.pose)
    return Registration(
        kind=transform_type.name,
        matrix=pose.matrix,
        translation=pose.translation,
        matches=matches.target_indices,
        match_probability=matches.probabilities,
        sigma=target_normalization.radius * fit.params.variance**0.5,
        outliers=fit.params.outlier_fraction,
        poor=quality_warning,
        converged=fit.status == em.Status.CONVERGED,
        history=np.array(fit.history),
        field=None if field is None else _export_field(field, source_normalization, target_normalization),
    )


def _normalize_pose(pose: Pose, source: Normalization, target: Normalization) -> Pose:
    translation = (pose.matrix @ source.center + pose.translation - target.center) / target.radius
    return Pose(pose.matrix * (source.radius / target.radius), translation)


def _denormalize_pose(pose: Pose, source: Normalization, target: Normalization) -> Pose:
    matrix = pose.matrix * (target.radius / source.radius)
    return Pose(matrix, target.center + target.radius * pose.translation - matrix @ source.center)


def _export_field(field: DisplacementField, source: Normalization, target: Normalization) -> FieldState:
    return FieldState(
        anchors=field.basis.pivot_points,
        factor=field.basis.cholesky_factor,
        width=field.basis.kernel_width,
        origin=source.center,
        unit=source.radius,
        bends=target.radius * field.coefficients,
    )


def _find_initial_state(
    problem: Problem, input_pose: Pose, *, keep_input_pose: bool, search: bool, global_search: bool
) -> tuple[InitialState, bool]:
    """Return the state from which to refine, and whether the point sets coincide under its pose.

    `input_pose` is the caller's initial pose, or else the identity in the input coordinates.
    """
    centered_pose = Pose.make_identity(problem.n_dimensions)
    outlier_fraction = problem.get_outlier_fraction()
    if not search:
        pose = input_pose if keep_input_pose else centered_pose
        return InitialState(pose, problem.compute_all_pairs_variance(pose), outlier_fraction), False
    is_plausible = (
        np.abs(input_pose.translation).max() < _MAX_INPUT_TRANSLATION
        and _MIN_INPUT_SCALE < np.linalg.norm(input_pose.matrix, 2) < _MAX_INPUT_SCALE
    )
    poses = [input_pose] if keep_input_pose or is_plausible else []
    if global_search:
        poses.append(centered_pose)
    if (
        global_search
        and problem.max_set_size > SEARCH_SAMPLE_SIZE
        and not problem.transform.allows_deformation
        and problem.descriptors is None
        and len(problem.landmarks) == 0
        and (
            alignment := find_exact_alignment(problem.transform, problem.source, problem.target, poses=poses)
        )
    ):
        pose, variance = alignment
        return InitialState(pose, variance, outlier_fraction), True
    return InitialState.from_params(PoseSearch(problem).run(poses, global_search=global_search)), False


def _refine(
    problem: Problem, state: InitialState, settings: EMSettings, *, multiresolution: bool
) -> tuple[Level, em.Fit]:
    """Run EM on subsamples of increasing size, and return the last level and its fit.

    Point sets that coincide need `multiresolution=False`, because their subsamples do not coincide.
    """
    sizes = [min(problem.max_set_size, problem.transform.max_points or problem.max_set_size)]
    while multiresolution and sizes[0] > _MAX_COARSEST_SIZE:
        sizes.insert(0, max(sizes[0] // _LEVEL_SIZE_RATIO, SEARCH_SAMPLE_SIZE))
    variance_ratio = _INITIAL_VARIANCE_RATIO
    for size in sizes:
        level = problem.make_subsampled_level(problem.transform, size)
        previous_variance = state.variance
        if size > sizes[0] or size > _LARGE_LEVEL_SIZE:
            state = state._replace(variance=state.variance / variance_ratio)
        if size > _LARGE_LEVEL_SIZE:
            # The pose has converged on a coarser level, and the remaining improvement is in σ only.
            tolerance = _LARGE_LEVEL_TOLERANCE_FACTOR * settings.tol * level.data.n_rows
            stopping_rule = partial(_is_improvement_below, tolerance)
            fit = level.run_em(state, settings._replace(accelerate=False, stopping_rule=stopping_rule))
        else:
            fit = level.run_em(
                state, settings._replace(tol=settings.tol * max(1, size / _TOLERANCE_REFERENCE_SIZE))
            )
        state = InitialState.from_params(fit.params)
        if size > sizes[0]:
            variance_ratio = float(np.clip(previous_variance / state.variance, 1, _MAX_VARIANCE_RATIO))
    return level, fit


def _is_improvement_below(tolerance: float, history: Sequence[float], *_: em.Step) -> bool:
    return len(history) > 2 and history[-1] - history[-2] < tolerance
