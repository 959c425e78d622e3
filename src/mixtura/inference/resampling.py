"""Repeated refits, which the bootstrap and the likelihood-ratio test share."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mixtura import em
from mixtura.arrays import Random
from mixtura.backends import InMemory
from mixtura.backends.threads import run_tasks
from mixtura.models.mixture import MixtureModel, MixtureParams
from mixtura.search.callbacks import FitCallback
from mixtura.search.config import EMConfig
from mixtura.search.local_search import NUMERICAL_ERRORS

# In nats. A refit starts at the estimate, so one that stopped early would understate the standard errors.
_REFIT_TOLERANCE = 2e-3
_PLAIN_ITERATIONS = 6  # separated clusters converge in these, which cost less than extrapolated ones


class RefitError(ArithmeticError):
    """A refit is unusable. The message is its key in `failures`."""


def run_replicates[T](
    task: Callable[[Random], T], count: int, *, rng: Random, n_threads: int, callback: FitCallback
) -> tuple[list[T], dict[str, int]]:
    """Run `task` with `count` seeds. Return the results in order, and the count of failures by reason."""
    seeds = rng.randint(2**31 - 1, size=count)
    results: dict[int, T] = {}
    reasons: list[str] = []

    def run_replicate(index: int) -> None:
        callback.on_stage("Refitting", index, count)
        try:
            with np.errstate(all="ignore"):
                results[index] = task(np.random.RandomState(np.random.SFC64(seeds[index])))
        except NUMERICAL_ERRORS as error:
            reasons.append(str(error) if isinstance(error, RefitError) else "broke down")

    run_tasks(run_replicate, count, n_threads)
    return [results[index] for index in sorted(results)], dict(sorted(Counter(reasons).items()))


def _has_converged(history: Sequence[float], *_: em.Step) -> bool:
    """Whether the last plain step gained little, and under half of what the step before it did."""
    if len(history) < 3:
        return False
    return 2 * (history[-1] - history[-2]) < min(_REFIT_TOLERANCE, history[-2] - history[-3])


def refit_model(model: MixtureModel, data: InMemory, start: MixtureParams, em_config: EMConfig) -> em.Fit:
    """Run EM from `start` to the refit tolerance, or raise RefitError."""
    slack = em_config.decrease_tolerance
    fit = em.run(model, data, start, stop=_has_converged, max_iter=_PLAIN_ITERATIONS, slack=slack)
    if fit.status != em.Status.MAX_ITER:
        return fit
    fit = em.run(
        model,
        data,
        fit.params,
        stop=em.RemainingGain(_REFIT_TOLERANCE, fit.history[:-1], patience=1),
        max_iter=max(em_config.max_iter, 1000),
        accelerate=em_config.accelerate,
        slack=slack,
    )
    if fit.status == em.Status.MAX_ITER:
        raise RefitError("did not converge")
    return fit


def count_degenerate_components(model: MixtureModel, fit: em.Fit) -> int:
    return int(model.find_degenerate_components(fit.params, fit.stats.counts).sum())
