"""Tests of what was assumed about the decoys, against the records themselves.

A false assumption gives a narrow interval in the wrong place. These tests catch gross faults, and
each raises a false alarm on a true assumption about once in 10,000 data sets at most.
"""

from typing import Any

import numpy as np
import scipy

from chary.core.binomial import lower_bounds
from chary.core.types import Floats
from chary.inject.estimators.estimates import effective_records

FALSE_ALARM = 1e-4
_LEAST_STEPS_PER_CELL = 4
_SHAPES = 6
_HARMLESS_MISFIT = 0.002  # χ² a record: a density off by 4%, as rounding can leave it


def rate_limits(observed: Floats, records: Floats | float, miss: float) -> tuple[Floats, Floats]:
    """Clopper-Pearson limits, each wrong with chance at most `miss`. Equal counts share work."""
    places: Any = slice(None)
    if np.ndim(records) == 0:
        observed, places = np.unique(observed, return_inverse=True)
    least, elsewhere = lower_bounds(np.array([observed, 1 - observed]) * records, records, miss)
    return least[places], 1 - elsewhere[places]


def falls_short(
    observed: Floats, records: Floats | float, planted: Floats | float, alarm: float = FALSE_ALARM
) -> bool:
    """Whether some cell holds less than the share that the decoys alone would put there."""
    suspect = observed < planted - 2 * np.sqrt(planted * (1 - planted) / records)
    rates, sizes, floors = (
        each[suspect] for each in np.broadcast_arrays(observed, records, planted)
    )
    chances = scipy.special.betainc(sizes * (1 - rates), sizes * rates + 1, 1 - floors)
    return bool((chances < alarm / len(observed)).any())


def lacks_uniform_decoys(
    sample: Floats, weights: Floats, genuine: float, ends: tuple[float, float]
) -> bool:
    """Whether a stretch between `ends` is too empty for uniform decoys, on whatever even grid."""
    steps = len(np.unique(sample[:: len(sample) // 1000 + 1]))
    cells = min(10, steps // _LEAST_STEPS_PER_CELL)
    if cells < 2:
        return False
    observed = np.histogram(sample, cells, ends, weights=weights)[0].clip(0, 1)
    least = (1 - genuine) / cells * (1 - 1 / _LEAST_STEPS_PER_CELL)  # a cell may be a step short
    return falls_short(observed, effective_records(weights), least)


def is_uneven(quantiles: Floats, weights: Floats) -> bool:
    """Whether `quantiles` in a fitted distribution are not uniform, by Neyman's smooth test."""
    shapes = np.polynomial.legendre.legvander(2 * quantiles - 1, _SHAPES)[:, 1:]
    terms = weights[:, None] * shapes
    sums = terms.sum(axis=0)
    statistic = sums @ np.linalg.lstsq(terms.T @ terms, sums, rcond=None)[0]
    harmless = _HARMLESS_MISFIT * effective_records(weights / weights.sum())
    return bool(statistic > scipy.special.chdtri(_SHAPES, FALSE_ALARM) + harmless)
