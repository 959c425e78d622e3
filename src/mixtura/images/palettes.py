"""Palette optimization: weighted k-means on the color histogram, from coarse bins to fine ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from mixtura import em
from mixtura.arrays import Array, Random
from mixtura.backends import InMemory
from mixtura.images.color_spaces import ColorSpace
from mixtura.models.kmeans import KMeansModel, KMeansParams, KMeansStats, compute_labels
from mixtura.search.kmeans import KMeansMoves
from mixtura.search.local_search import OptimumSearch, SearchBudget

# The image cases in docs/benchmarks.md measure the error and the time that these settings give.
_MAX_FINE_BINS = 2**18
_MEDIUM_BASE_BINS = 10_000
_MEDIUM_BINS_PER_COLOR = 50
_COARSE_BASE_BINS = 2000
_COARSE_BINS_PER_COLOR = 25
_MAX_EXACT_GRAY_LEVELS = 512  # dynamic programming is quadratic in the number of levels
_OVERRELAXATION = 0.9  # the extra step length; any value below 1 still decreases the inertia
_SEARCH_TOLERANCE = 1e-3  # divided by the square root of n_colors
_SEARCH_OBJECTIVE_TOLERANCE = 2e-4
_SEARCH_BUDGET_NS = 2.5e7
_MIN_FAILED_MOVES = 3
_MAX_FAILED_MOVES = 32
_MAX_COLORS_FOR_RESTARTS = 32  # with more colors, swaps decrease the inertia more than restarts do
_MAX_EXTRA_CANDIDATES = 4  # local optima that are refined in addition to the best
_MAX_EXTRA_CANDIDATE_COLORS = 128  # their total number of colors
_CANDIDATE_TOLERANCE = 3e-5
_FINAL_TOLERANCE_PER_COLOR = 2e-6
_MAX_REFINEMENT_ITERATIONS = 30
_ROUNDING_ITERATIONS = 3

_HASH_MULTIPLIERS = np.sqrt([2.0, 3.0, 5.0, 7.0, 11.0]) * 2**20  # one for each coordinate
_HASH_TABLE_SIZE = 65521  # the largest prime below 2**16
_INTRINSIC_DIMENSION = 2.5  # the colors of a photograph fill between two and three dimensions
_CALIBRATION_SAMPLES_PER_BIN = 5
_CALIBRATION_ITERATIONS = 3


class _OverrelaxedKMeansModel(KMeansModel):
    """k-means that lengthens a center's step if it has a positive dot product with the previous step.

    Colors form no separated clusters, so Lloyd's algorithm converges slowly and stops in shallow minima.
    """

    def maximize(self, stats: KMeansStats, params: KMeansParams) -> KMeansParams:
        if not stats.counts.all():
            return super().maximize(stats, params)
        steps = stats.residual_sums / stats.counts[:, None]
        inertia_decrease = float(np.vdot(steps, stats.residual_sums))
        if params.center_shifts is not None:
            keeps_direction = np.vecdot(steps, params.center_shifts)[:, None] > 0
            steps *= np.where(keeps_direction, 1 + _OVERRELAXATION, 1.0)
        return self.create(params.centers + steps, inertia_decrease)._replace(center_shifts=steps)


def _make_stopping_rule(tolerance: float) -> em.StoppingRule:
    """Return a rule that stops once the relative decrease of the inertia is at most `tolerance`."""
    return lambda history, before, after: after.params.inertia_decrease <= -tolerance * after.objective


@dataclass(kw_only=True)
class _RecordingMoves(KMeansMoves):
    """Records every optimum, since the best on a coarse histogram need not be the best on a fine one."""

    optima: list[em.Fit] = field(default_factory=list)

    def get_stopping_rule(self) -> em.StoppingRule:
        return _make_stopping_rule(self.stopping_tolerance)

    def run_short_em(
        self, params: KMeansParams, incumbent_objective: float = -np.inf, max_iter: int | None = None
    ) -> em.Fit:
        self.optima.append(super().run_short_em(params, incumbent_objective, max_iter))
        return self.optima[-1]


def _refine_centers(data: InMemory, centers: Array, tolerance: float) -> em.Fit:
    model = _OverrelaxedKMeansModel.from_data(data)
    stopping_rule = _make_stopping_rule(tolerance)
    return em.run(
        model,
        data,
        model.create(centers),
        stop=stopping_rule,
        max_iter=_MAX_REFINEMENT_ITERATIONS,
        slack=None,
    )


def _search_centers(data: InMemory, n_colors: int, rng: Random) -> Array:
    """Search for local optima on coarse bins, and return the best after refinement on medium bins."""
    medium_bins = _bin_points(data, _MEDIUM_BASE_BINS + _MEDIUM_BINS_PER_COLOR * n_colors)
    coarse_bins = _bin_points(medium_bins, _COARSE_BASE_BINS + _COARSE_BINS_PER_COLOR * n_colors)
    moves = _RecordingMoves(
        _OverrelaxedKMeansModel.from_data(coarse_bins),
        coarse_bins,
        rng,
        stopping_tolerance=_SEARCH_TOLERANCE / n_colors**0.5,
        objective_tolerance=_SEARCH_OBJECTIVE_TOLERANCE,
    )
    search = OptimumSearch(moves)
    search.initialize(n_colors)
    budget = SearchBudget(
        _SEARCH_BUDGET_NS + moves.estimated_cost_ns,
        min_starts=1,
        min_failed_moves=_MIN_FAILED_MOVES,
        max_failed_moves=_MAX_FAILED_MOVES,
    )
    if n_colors > _MAX_COLORS_FOR_RESTARTS:
        search.run_swaps(budget)
    else:
        search.run_search(n_colors, budget)
    # Optima whose objectives agree to four significant digits count as duplicates.
    optima = {f"{fit.objective:.3e}": fit for fit in moves.optima if len(fit.params.centers) == n_colors}
    n_candidates = 1 + min(_MAX_EXTRA_CANDIDATES, _MAX_EXTRA_CANDIDATE_COLORS // n_colors)
    candidates = sorted(optima.values(), key=lambda fit: -fit.objective)[:n_candidates]
    fits = (_refine_centers(medium_bins, fit.params.centers, _CANDIDATE_TOLERANCE) for fit in candidates)
    return max(fits, key=lambda fit: fit.objective).params.centers


def _bin_points(data: InMemory, n_bins: int) -> InMemory:
    """Reduce `data` to the weighted centroids of about `n_bins` bins, which are smaller where it is dense."""
    if data.n_rows <= n_bins or data.weights is None:
        return data
    coordinates = np.array(data.X.T, order="C")  # always a copy: the transpose of one column is contiguous
    coordinates -= coordinates.min(axis=1, keepdims=True)
    n_features = len(coordinates)
    stride = 1 + data.n_rows // (_CALIBRATION_SAMPLES_PER_BIN * n_bins)
    exponent = 1 / min(n_features, _INTRINSIC_DIMENSION)

    def hash_bins(points: Array, bin_widths: Array | float) -> Array:
        return (_HASH_MULTIPLIERS[:n_features] @ np.floor(points / bin_widths)).astype(np.int64)

    width = float(coordinates.max()) / n_bins**exponent
    buckets = hash_bins(coordinates, 2 * width) % _HASH_TABLE_SIZE
    bucket_weights = np.bincount(buckets, data.weights)
    log_densities = np.log2(bucket_weights.clip(1) / bucket_weights.max())
    width_scales = np.exp2(-np.rint(log_densities / (n_features + 2)))[buckets]
    width *= width_scales[::stride].mean() ** -1
    for _ in range(_CALIBRATION_ITERATIONS):
        sample_keys = hash_bins(coordinates[:, ::stride], width * width_scales[::stride])
        n_occupied_bins = len(np.unique(sample_keys, return_counts=True)[1])
        width *= (n_occupied_bins / n_bins) ** exponent
    keys = hash_bins(coordinates, width * width_scales) + width_scales.view(np.int64)
    bin_indices = np.unique(keys, return_inverse=True)[1]
    weights = np.bincount(bin_indices, data.weights)
    sums = np.column_stack([np.bincount(bin_indices, column * data.weights) for column in data.X.T])
    return InMemory(sums / weights[:, None], weights, data.n_jobs)


def _find_optimal_levels(data: InMemory, n_levels: int, round_points: Callable[[Array], Array]) -> Array:
    """Solve one-dimensional k-means exactly, by dynamic programming over intervals."""
    order = np.argsort(data.X[:, 0])
    weights = np.asarray(data.weights)[order]
    origin = data.X[order[0], 0]  # a large common offset would cancel in the sums of squares
    values = data.X[order, 0] - origin
    moments = np.pad([weights, weights * values, weights * values**2], ((0, 0), (1, 0)))
    prefix_sums = np.cumsum(moments, axis=1)
    # The element [end, start] of each matrix describes the interval [start, end).
    weight_sums, value_sums, square_sums = prefix_sums[:, :, None] - prefix_sums[:, None, :]
    means = origin + value_sums / np.where(weight_sums, weight_sums, 1)
    levels = round_points(means.reshape(-1, 1)).reshape(means.shape)
    offsets = levels - origin
    costs = np.where(
        weight_sums > 0, square_sums - offsets * (2 * value_sums - offsets * weight_sums), np.inf
    )
    best_costs = costs[:, 0]
    backpointers = [np.zeros(len(costs), int)]
    for _ in range(n_levels - 1):
        total_costs = costs + best_costs
        backpointers.append(total_costs.argmin(axis=1))
        best_costs = total_costs[np.arange(len(costs)), backpointers[-1]]
    boundaries = list(
        accumulate(reversed(backpointers), lambda end, starts: starts[end], initial=len(values))
    )
    return levels[boundaries[:-1], boundaries[1:], None]


def fit_palette(data: InMemory, n_colors: int, *, space: ColorSpace, dtype: np.dtype, rng: Random) -> Array:
    """Return `n_colors` colors of `dtype` for `data`, which has more than `n_colors` points of `space`."""

    def round_points(points: Array) -> Array:
        return space.convert_to_points(space.convert_to_colors(points, dtype))

    fine_bins = _bin_points(data, _MAX_FINE_BINS)
    model = KMeansModel.from_data(fine_bins)
    gray_bins = _bin_points(fine_bins, _MAX_EXACT_GRAY_LEVELS) if data.X.shape[1] == 1 else None
    if gray_bins is not None and n_colors < gray_bins.n_rows:
        centers = _find_optimal_levels(gray_bins, n_colors, round_points)
        if gray_bins is data:
            return space.convert_to_colors(centers, dtype)
    else:
        centers = _search_centers(fine_bins, n_colors, rng)
    fit = _refine_centers(fine_bins, centers, _FINAL_TOLERANCE_PER_COLOR * n_colors)
    for _ in range(_ROUNDING_ITERATIONS):  # rounding moves the cluster boundaries, and so the centroids
        centers = round_points(model.maximize(fit.stats, fit.params).centers)
        fit = em.run(model, fine_bins, model.create(centers), max_iter=0)
    return space.convert_to_colors(model.maximize(fit.stats, fit.params).centers, dtype)


def find_nearest_centers(data: InMemory, centers: Array) -> Array:
    """Return the index of the nearest of `centers` for each point of `data`."""
    model = KMeansModel.from_data(data)
    params = model.create(centers)
    return data.map(compute_labels, params, cost=model.cost(params))
