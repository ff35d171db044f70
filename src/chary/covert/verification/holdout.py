"""A confidence bound on a model's loss, from rows that played no part in making it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, rel_entr

from chary.core import binomial
from chary.covert.learning.observations import exact_tolerance

Floats = NDArray[np.float64]

COVERED = 0.95


@dataclass(frozen=True)
class Loss:
    """A loss as measured on `rows`, and its upper `bound`."""

    rows: int
    measured: float
    bound: float
    useful: bool
    """Whether the rows show the model to be better than a constant."""
    margin: float | None = None
    """For a real response, a bound on the absolute error of the share COVERED of all rows."""


def error_rate(predicted: Floats, actual: Floats, delta: float) -> Loss:
    """The share of wrong answers, which exceeds the bound with probability at most `delta`."""
    wrong = (np.abs(predicted - actual) > exact_tolerance(predicted)).astype(np.float64)
    values, counts = np.unique(actual, return_counts=True)
    useful = _beats(wrong, actual != values[counts.argmax()])
    bound = binomial.upper_bound(wrong.sum(), len(wrong), delta)
    return Loss(len(wrong), float(wrong.mean()), bound, useful)


def squared_error(
    predicted: Floats, actual: Floats, span: tuple[float, float], delta: float
) -> Loss:
    """The mean squared error of values within `span` (Hoeffding 1963, Theorem 1).

    This is the relative-entropy form, which is far tighter than the usual one for a small loss.
    """
    from scipy.optimize import brentq  # slow to import

    errors = np.abs(predicted - actual)
    actual = np.clip(actual, *span)
    worst = (span[1] - span[0]) ** 2
    squares = (np.clip(predicted, *span) - actual) ** 2
    measured = float(squares.mean())
    share, allowance = measured / worst, np.log(1 / delta) / len(actual)

    def excess(true_share: float) -> float:
        return float(rel_entr(share, true_share) + rel_entr(1 - share, 1 - true_share) - allowance)

    top = 1 - 1e-12
    bound = brentq(excess, share, top) if share < top and excess(top) > 0 else 1.0
    useful = _beats(squares, (actual - actual.mean()) ** 2)
    return Loss(len(actual), measured, float(bound) * worst, useful, _margin(errors, delta))


def _margin(errors: Floats, delta: float) -> float | None:
    """An order statistic that lies under the true quantile with probability at most `delta`.

    The mean squared error must allow for rare errors as wide as the range, and this need not.
    """
    spare = np.count_nonzero(bdtr(np.arange(len(errors)), len(errors), 1 - COVERED) <= delta)
    return float(np.sort(errors)[-spare]) if spare else None


def _beats(losses: Floats, of_a_constant: Floats) -> bool:
    """By two standard errors. This only withholds the word "verified", and no bound rests on it."""
    gain = of_a_constant - losses
    return not losses.any() or bool(gain.mean() > 2 * gain.std() / np.sqrt(len(gain)))
