"""Stopping rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from mixtura.em.protocol import Step

_STATIONARY_FRACTION = 1e-4  # of the tolerance; below it, Aitken's ratio would be rounding error


@dataclass(frozen=True)
class SmallGain:
    """scikit-learn's rule: stop one iteration after the objective changed by less than `tolerance`.

    Parameters
    ----------
    tolerance : float
        The change of the total objective, in nats.
    past : sequence of float, default=()
        The objectives of an earlier run that this one continues.
    """

    tolerance: float
    past: Sequence[float] = ()

    def __call__(self, history: Sequence[float], before: Step, after: Step) -> bool:
        objectives = [*self.past[-1:], *history[-3:]]
        return len(objectives) > 2 and abs(objectives[-2] - objectives[-3]) < self.tolerance


@dataclass(frozen=True)
class RemainingGain:
    """Stop when Aitken's estimate of the remaining improvement is below `tolerance`.

    The estimate uses pairs of iterations, since an accelerated run alternates between short and long steps.

    Parameters
    ----------
    tolerance : float
        The improvement of the total objective that may remain, in nats.
    past : sequence of float, default=()
        The objectives of an earlier run that this one continues.
    patience : int, default=2
        The number of pairs whose total improvement must also be below `tolerance`. A single extrapolated
        step varies too much to be reliable.
    """

    tolerance: float
    past: Sequence[float] = ()
    patience: int = 2

    def __call__(self, history: Sequence[float], before: Step, after: Step) -> bool:
        window_size = 2 * max(self.patience, 2)
        objectives = [*self.past[-window_size:], *history[-window_size - 1 :]]
        if abs(objectives[-1] - objectives[-2]) < _STATIONARY_FRACTION * self.tolerance:
            return True
        if (
            len(objectives) <= window_size
            or abs(objectives[-1] - objectives[-1 - 2 * self.patience]) > self.tolerance
        ):
            return False
        previous_change = abs(objectives[-3] - objectives[-5])
        last_change = abs(objectives[-1] - objectives[-3])
        return last_change * last_change < self.tolerance * (previous_change - last_change)
