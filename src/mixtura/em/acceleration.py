"""Squared extrapolation of EM (SQUAREM: Varadhan and Roland 2008), made monotone."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from mixtura.em.protocol import Model, Step

_STEP_LENGTH_GROWTH = 4.0
_MIN_STEP_LENGTH = 1.2  # a length of 1 equals two plain steps, and an extrapolation costs one more E step


def generate_accelerated_steps[P, S](
    model: Model[P, S], evaluate: Callable[[P], Step[P, S]], step: Step[P, S], threshold: float
) -> Iterator[Step[P, S]]:
    """Yield plain steps until one improves by less than `threshold`, and then plain and extrapolated in turn.

    An extrapolation ends with an M step, so the result satisfies the model's constraints. If it does not
    improve the objective, the plain step replaces it.
    """
    improvement = math.inf
    while improvement >= threshold:
        yield step
        previous_objective = step.objective
        step = evaluate(model.maximize(step.stats, step.params))
        improvement = step.objective - previous_objective
    max_step_length = _STEP_LENGTH_GROWTH
    scales = model.units(step.params)
    while True:
        yield step
        first_step = evaluate(model.maximize(step.stats, step.params))
        yield first_step
        second_params = model.maximize(first_step.stats, first_step.params)
        origin = model.to_vector(step.params)
        first_vector = model.to_vector(first_step.params)
        first_difference = first_vector - origin
        second_difference = model.to_vector(second_params) - first_vector - first_difference
        scaled_first = first_difference / scales
        scaled_second = second_difference / scales
        squared_length = (scaled_first @ scaled_first) / (scaled_second @ scaled_second + 1e-300)
        length = min(max_step_length, math.sqrt(squared_length))
        extrapolated_params = None
        while length > _MIN_STEP_LENGTH and extrapolated_params is None:
            vector = origin + 2 * length * first_difference + length**2 * second_difference
            extrapolated_params = model.from_vector(vector, second_params)
            if extrapolated_params is None:
                length /= 2
        if extrapolated_params is None:
            step = evaluate(second_params)
            continue
        stabilized_step = _run_stabilization_step(model, evaluate, extrapolated_params)
        if stabilized_step is not None and stabilized_step.objective >= first_step.objective:
            step = stabilized_step._replace(extrapolated=True)
            if length == max_step_length:
                max_step_length *= _STEP_LENGTH_GROWTH
        else:
            step = evaluate(second_params)
            max_step_length = max(_STEP_LENGTH_GROWTH, length / _STEP_LENGTH_GROWTH)


def _run_stabilization_step[P, S](
    model: Model[P, S], evaluate: Callable[[P], Step[P, S]], params: P
) -> Step[P, S] | None:
    """Take one plain step from `params`. Return None if the model cannot evaluate them."""
    try:
        with np.errstate(all="ignore"):
            step = evaluate(params)
            return evaluate(model.maximize(step.stats, params)) if math.isfinite(step.objective) else None
    except ValueError, ArithmeticError:
        return None
