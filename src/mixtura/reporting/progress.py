"""Output during a fit: a progress bar for long work, and scikit-learn's `verbose` lines."""

import sys
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mixtura import em
from mixtura.models.kmeans import compute_squared_shift, have_same_labels
from mixtura.search.callbacks import FitCallback

if TYPE_CHECKING:
    from rich.progress import Progress

_PROGRESS_DELAY_SECONDS = 1.5


class ProgressReporter(FitCallback):
    """Shows a transient progress bar, in a terminal or a notebook only."""

    def __init__(self, name: str = "Fitting", quiet: bool = False) -> None:
        self._description = name
        self._completed = 0
        self._total: int | None = None
        self._bar: Progress | None = None
        is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._show_time = time.monotonic() + _PROGRESS_DELAY_SECONDS if is_interactive and not quiet else None

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def on_stage(self, name: str, completed: int = 0, total: int | None = None) -> None:
        self._description = name
        self._completed = completed
        self._total = total
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], description=name, completed=completed, total=total)
        self.on_heartbeat()

    def on_heartbeat(self) -> None:
        if self._show_time is None or time.monotonic() <= self._show_time:
            return
        from rich import console, progress

        self._show_time = None
        columns = "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn()
        bar = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
        )
        bar.add_task(self._description, completed=self._completed, total=self._total)
        bar.start()
        self._bar = bar

    def on_step(self, step: em.Step) -> None:
        self.on_heartbeat()


class MixtureLogger(FitCallback):
    """Prints the lines of scikit-learn's `GaussianMixture(verbose=...)`."""

    def __init__(self, verbose: int, interval: int, total_weight: float) -> None:
        self.verbose = verbose
        self.interval = interval
        self.total_weight = total_weight
        self.n_runs = 0

    def on_run_start(self) -> None:
        print(f"Initialization {self.n_runs}")
        self.n_runs += 1
        self.start_time = time.monotonic()
        self.lower_bounds: list[float] = []

    def on_step(self, step: em.Step) -> None:
        self.lower_bounds.append(step.objective / self.total_weight)
        if (n_iter := len(self.lower_bounds) - 1) and n_iter % self.interval == 0:
            change = self.lower_bounds[-1] - self.lower_bounds[-2]
            self._print_line(f"  Iteration {n_iter}", f"ll change {change:.5f}")

    def on_run_end(self, fit: em.Fit) -> None:
        status = "converged" if fit.status == em.Status.CONVERGED else "did not converge"
        self._print_line(f"Initialization {status}.", f"lower bound {fit.objective / self.total_weight:.5f}.")

    def _print_line(self, line: str, detail: str) -> None:
        if self.verbose >= 2:
            line += f"\t time lapse {time.monotonic() - self.start_time:.5f}s\t {detail}"
        print(line)


@dataclass
class KMeansRunRecord:
    """What the steps of one k-means run showed."""

    inertia_decreases: list[float] = field(default_factory=list)  # of each update of the centers
    n_empty_iterations: int = 0  # in which a cluster had no samples
    has_stable_labels: bool = False  # whether the last step changed no label
    exceeds_tolerance: bool = False  # whether it moved the centers by more than the tolerance
    center_shift: float = 0.0
    last_step: em.Step | None = None


class KMeansLogger(ProgressReporter):
    """Records each run, and prints the lines of scikit-learn's `KMeans(verbose=1)`."""

    def __init__(self, verbose: bool, tolerance: float) -> None:
        super().__init__(quiet=verbose)
        self.verbose = verbose
        self.tolerance = tolerance

    def _print_line(self, line: str) -> None:
        if self.verbose:
            print(line)

    def on_run_start(self) -> None:
        self.record = KMeansRunRecord()
        self._print_line("Initialization complete")

    def on_step(self, step: em.Step) -> None:
        super().on_step(step)
        record = self.record
        self._print_line(f"Iteration {len(record.inertia_decreases)}, inertia {-step.objective}.")
        record.inertia_decreases.append(step.params.inertia_decrease)
        if not step.stats.counts.all():
            record.n_empty_iterations += 1
        if record.last_step is not None:
            record.has_stable_labels = have_same_labels(record.last_step, step)
            record.center_shift = compute_squared_shift(record.last_step, step)
            record.exceeds_tolerance = record.center_shift > self.tolerance
        record.last_step = step

    def on_run_end(self, fit: em.Fit) -> None:
        if fit.status != em.Status.CONVERGED:
            return
        reason = f"center shift {self.record.center_shift} within tolerance {self.tolerance}"
        if self.record.has_stable_labels and (self.record.exceeds_tolerance or not self.tolerance):
            reason = "strict convergence"
        self._print_line(f"Converged at iteration {fit.n_iter}: {reason}.")
