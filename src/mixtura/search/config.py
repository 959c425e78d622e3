"""Settings of the final EM run, and the tuning constants of the search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mixtura import em
from mixtura.backends import Backend
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.callbacks import FitCallback


@dataclass(frozen=True)
class SearchConfig:
    """The heuristics' constants. The `defaults`, `optima` and `selection` benchmarks measure their effect."""

    # A lower max_iter asks to observe EM's iterates, which a search would hide.
    min_search_iterations: int = 20

    # Short runs of EM. Work is counted in estimated nanoseconds, never read from a clock, so that a seed
    # determines the result.
    step_overhead_ns: float = 60e3
    max_short_iterations: int = 200
    split_iterations: int = 5  # between the split and the removal of a swap
    early_stopping_extrapolation: float = 10  # times the last two steps' improvement
    max_failed_starts: int = 6  # that raise a numerical error

    # Swaps.
    components_per_moved: int = 12  # the first swap moves one component for each of this many
    extra_failures_if_degenerate: int = 4
    large_improvement: float = 100  # in objective tolerances; it resets the count of failed moves
    move_noise: float = 0.3  # the standard deviation of a move's log-score, for each failed attempt

    # Mixture moves.
    max_noisy_attempts: int = 6
    split_responsibility: float = 0.01  # a sample above this belongs to the component that is split
    neighborhood_split_probability: float = 0.6
    neighborhood_stretch: float = 1.5  # the standard deviation of a feature's log-weight in the metric
    max_log_relative_width: float = 2.0  # otherwise a few outliers would attract every split
    tolerance_per_sample_weight: float = 0.02  # nats
    tolerance_per_total_weight: float = 3e-5
    subsample_gain_offset: float = 6  # nats that a moved component gains by fitting a subsample's noise
    subsample_gain_factor: float = 2  # and further nats for each root of its parameter count

    # Rejection of nested components. Gains are in nats for each sample of one component.
    nesting_min_components: int = 8
    nesting_min_samples: int = 2000
    nesting_unconditional_gain: float = 0.45
    nesting_min_gain: float = 0.12
    nesting_min_labeled_gain: float = 0.1

    # Initialization.
    max_whitened_features: int = 128
    trim_min_samples: int = 50
    trim_neighbor_rank: int = 6
    trim_inlier_fraction: float = 0.8
    max_start_values: int = 2**20  # of a plain start's (n_samples, max(n_components, n_features)) matrix
    max_responsibility_values: int = 2**23  # of the matrix that moves edit

    # Subsampling and the search budget of a mixture.
    min_subsample_size: int = 2000
    min_variational_subsample_size: int = 15_000  # a subsample supports fewer components than all samples
    subsample_size_per_component: int = 150
    subsample_size_per_required_sample: int = 5
    min_subsampling_ratio: int = 3
    outlier_fraction_divisor: int = 8  # one in this many samples of a subsample is among the worst fitted
    pilot_iterations: int = 4
    small_data_samples: int = 5000  # up to this size, a family's whole `search_time` is spent
    large_data_samples: int = 20_000
    budget_passes: int = 10  # over all samples
    repair_attempts: int = 4

    # k-means.
    kmeans_max_noisy_attempts: int = 3
    kmeans_split_offset: float = 0.05  # in cluster radii
    kmeans_tolerance: float = 2e-5  # relative to the inertia
    kmeans_min_subsample_size: int = 100_000
    kmeans_subsample_size_per_cluster: int = 300
    kmeans_pilot_iterations: int = 10
    kmeans_base_budget_ns: float = 8e6
    kmeans_max_rerun_samples: int = 10_000  # up to this size, the best run is repeated to record its history

    # Model selection.
    searched_candidates: int = 3
    searched_candidates_on_small_data: int = 12
    selection_small_data_samples: int = 4000
    extended_structures: int = 4  # the best structures, which are also fitted with more components
    shared_initializations: int = 3  # from other structures with the same number of components
    criterion_margin: float = 20.0  # a candidate's run on all samples continues while it may come this close


def get_default_tolerance(n_parameters: int) -> float:
    """Return the nats per sample that a converged fit may leave ungained.

    With many parameters and overlapping components, the last hundreds of iterations fit only noise.
    """
    return min(max(1e-6, 2e-8 * n_parameters), 1e-4)


@dataclass(frozen=True)
class EMConfig:
    """The settings of the run whose result the user gets."""

    max_iter: int = 1000
    accelerate: bool = True
    tol: float | None = None  # a number selects scikit-learn's stopping rule
    decrease_tolerance: float | None = 1e-9
    restart_final_run: bool = False  # whether that run must include the iterations of the search
    callback: FitCallback = field(default_factory=FitCallback)

    def run_to_convergence(
        self, model: MixtureModel, data: Backend, start: MixtureParams, previous_history: Sequence[float] = ()
    ) -> em.Fit:
        """Run EM from `start`, which the objectives in `previous_history` led to."""
        rule: Callable[..., em.StoppingRule] = em.RemainingGain if self.tol is None else em.SmallGain
        tolerance = get_default_tolerance(model.n_parameters(start)) if self.tol is None else self.tol
        return self.run_em(model, data, start, stop=rule(tolerance * data.total_weight, previous_history))

    def run_em(self, model: em.Model, data: Backend, start: object, *, stop: em.StoppingRule) -> em.Fit:
        self.callback.on_run_start()
        fit = em.run(
            model,
            data,
            start,
            stop=stop,
            max_iter=self.max_iter,
            accelerate=self.accelerate,
            callback=self.callback.on_step,
            slack=self.decrease_tolerance,
        )
        self.callback.on_run_end(fit)
        return fit
