"""The EM loop (Bishop, section 9.3)."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mixtura.arrays import is_frame
from mixtura.backends import Backend, InMemory
from mixtura.em.acceleration import generate_accelerated_steps
from mixtura.em.protocol import Fit, Model, Status, Step, StoppingRule
from mixtura.em.stopping import RemainingGain

_DEFAULT_TOLERANCE = 1e-6  # nats per sample


def run[P, S](
    model: Model[P, S],
    data: Any,
    start: P,
    *,
    stop: StoppingRule | float | None = None,
    max_iter: int = 1000,
    accelerate: bool = False,
    calm: float = 1e-3,
    callback: Callable[[Step[P, S]], bool | None] | None = None,
    slack: float | None = 1e-9,
) -> Fit[P, S]:
    """Fit a model by EM.

    Parameters
    ----------
    model : Model
        The E step and the M step.
    data : array-like of shape (n_samples, ...), or InMemory
        The samples. `InMemory` adds weights.
    start : P
        The initial parameters.
    stop : float or callable, default=None
        The improvement of the objective that may remain, in nats, or a stopping rule. By default, 1e-6 for
        each sample.
    max_iter : int, default=1000
        The maximum number of iterations.
    accelerate : bool, default=False
        Whether to extrapolate the steps, where that improves the objective.
    calm : float, default=1e-3
        Extrapolation begins once a step improves the objective by less than this for each sample. Earlier,
        it could lead to another optimum than plain EM's.
    callback : callable, default=None
        Receives the initial `Step` and every accepted one, and stops the run by returning True.
    slack : float or None, default=1e-9
        A step that lowers the objective is discarded and ends the run. The status is `CONVERGED` if the
        relative decrease is at most this, which is rounding error, and otherwise `DECREASED`. With None, such
        steps are accepted.

    Returns
    -------
    fit : Fit
        The final parameters and statistics, the history of the objective, and the status.
    """
    backend = _wrap_data(data)
    if not callable(stop):
        stop = RemainingGain(_DEFAULT_TOLERANCE * backend.total_weight if stop is None else stop)
    cost = model.cost(start)

    def evaluate(params: P) -> Step[P, S]:
        stats = backend.reduce(model.sweep, params, cost=cost)
        return Step(params, stats, model.objective(stats, params))

    if accelerate:
        steps = generate_accelerated_steps(model, evaluate, evaluate(start), calm * backend.total_weight)
    else:
        steps = _generate_plain_steps(model, evaluate, evaluate(start))
    history: list[float] = []
    status = None
    previous = step = next(steps)
    while True:
        if not math.isfinite(step.objective):
            raise FloatingPointError(f"The objective is {step.objective} after {len(history)} iterations.")
        if slack is not None and (decrease := previous.objective - step.objective) > 0:
            is_rounding = decrease <= slack * (abs(previous.objective) + backend.total_weight)
            status = Status.CONVERGED if is_rounding else Status.DECREASED
            return Fit(previous.params, previous.stats, history, status, start)
        history.append(step.objective)
        if callback and callback(step):
            status = Status.STOPPED
        elif step is not previous and stop(history, previous, step):
            status = Status.CONVERGED
        elif len(history) > max_iter:
            status = Status.MAX_ITER
        if status:
            return Fit(step.params, step.stats, history, status, start)
        previous = step
        step = next(steps)


def _wrap_data(data: Any) -> Backend:
    if hasattr(data, "reduce") and not is_frame(data):
        return data
    if not isinstance(data, list) and not hasattr(data, "shape"):
        raise TypeError(
            f"data must be one array of rows, or InMemory(rows, weights), but is a {type(data).__name__}."
        )
    return InMemory(np.asarray(data) if isinstance(data, list) else data)


def _generate_plain_steps[P, S](
    model: Model[P, S], evaluate: Callable[[P], Step[P, S]], step: Step[P, S]
) -> Iterator[Step[P, S]]:
    while True:
        yield step
        step = evaluate(model.maximize(step.stats, step.params))
