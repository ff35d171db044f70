"""A confidence bound on a model's loss, from rows that played no part in making it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, rel_entr

from chary.core import binomial
from chary.core.types import Floats
from chary.covert.learning.observations import exact_tolerance

COVERED = 0.95


@dataclass(frozen=True)
class Loss:
    """A loss as measured on `rows`, and its upper `bound`."""

    rows: int
    measured: float
    bound: float
    constant: float
    """The loss of the best constant on the same rows."""
    worst: float
    """The largest loss that one row can have."""
    margin: float | None = None
    """For a real response, a bound on the absolute error of the share COVERED of all rows."""

    def rows_needed(self, delta: float) -> float:
        """About how many rows would bring the bound under `constant`, at the measured loss."""
        share, aim = self.measured / self.worst, self.constant / self.worst
        return np.log(1 / delta) / _divergence(share, aim) if share < aim else np.inf


def error_rate(predicted: Floats, actual: Floats, delta: float) -> Loss:
    """The share of wrong answers, which exceeds the bound with probability at most `delta`."""
    wrong = (np.abs(predicted - actual) > exact_tolerance(predicted)).astype(np.float64)
    constant = 1 - np.unique(actual, return_counts=True)[1].max() / len(actual)
    bound = binomial.upper_bound(wrong.sum(), len(wrong), delta)
    return Loss(len(wrong), float(wrong.mean()), bound, float(constant), 1.0)


def squared_error(
    predicted: Floats, actual: Floats, span: tuple[float, float], delta: float
) -> Loss:
    """The mean squared error of values within `span` (Hoeffding 1963, Theorem 1).

    This is the relative-entropy form, which is far tighter than the usual one for a small loss.
    """
    errors = np.abs(predicted - actual)
    actual = np.clip(actual, *span)
    worst = (span[1] - span[0]) ** 2
    squares = (np.clip(predicted, *span) - actual) ** 2
    measured = float(squares.mean())
    share, allowance = measured / worst, np.log(1 / delta) / len(actual)
    low, high = share, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _divergence(share, middle) < allowance else (low, middle)
    constant = float(actual.var())
    return Loss(len(actual), measured, high * worst, constant, worst, margin(errors, delta))


def _divergence(share: float, true_share: float) -> float:
    return float(rel_entr(share, true_share) + rel_entr(1 - share, 1 - true_share))


def margin(errors: Floats, delta: float) -> float | None:
    """An order statistic that lies under the true quantile with probability at most `delta`.

    The mean squared error must allow for rare errors as wide as the range, and this need not.
    """
    spare = np.count_nonzero(bdtr(np.arange(len(errors)), len(errors), 1 - COVERED) <= delta)
    return float(np.sort(errors)[-spare]) if spare else None
