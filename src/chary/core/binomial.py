"""Exact bounds on a probability from a count (Clopper and Pearson, 1934)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv


def lower_bounds(successes: ArrayLike, trials: ArrayLike, level: float) -> NDArray[np.float64]:
    """For each count, a bound that exceeds the true probability with chance at most `level`."""
    hits = np.asarray(successes, np.float64)
    return np.where(hits > 0, betaincinv(hits, np.asarray(trials) - hits + 1, level), 0.0)


def lower_bound(successes: float, trials: float, level: float) -> float:
    return float(lower_bounds(successes, trials, level))


def upper_bound(successes: float, trials: float, level: float) -> float:
    return 1 - lower_bound(trials - successes, trials, level)


def interval(successes: float, trials: float, level: float = 0.05) -> tuple[float, float]:
    """A two-sided interval that misses the true probability with chance at most `level`."""
    return lower_bound(successes, trials, level / 2), upper_bound(successes, trials, level / 2)
