"""Telling a few wild results, mistyped or falsified, from a response with a long tail."""

import numpy as np
from numpy.typing import NDArray

from chary.covert.learning.observations import Floats, Indices, Observations
from chary.covert.space import bits

MOST_WILD = 0.05
"""The largest share of the results that may be set aside."""

_GAP = 2.5  # a wild deviation is this many times the largest honest one
_FENCE = 12.0  # or this many times the deviation that only MOST_WILD of all exceed
_FEWEST_IN_CORNER = 5


def wild_rows(observations: Observations, deviations: Floats) -> NDArray[np.bool_]:
    """Which rows deviate so far from the rest that they cannot be noise. NaN is never wild."""
    usable = np.flatnonzero(~np.isnan(deviations))
    wild = np.zeros(len(deviations), np.bool_)
    values = observations.values[usable]
    allowed = max(int(MOST_WILD * len(usable)), int(len(usable) >= 10))
    # A value that many rows share, such as a Boolean result or an assay's floor, is never wild.
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    boolean = np.isin(distinct, (-1.0, 0.0, 1.0))
    common = (counts > allowed) | (boolean & (counts[boolean].sum() >= len(values) - allowed))
    rare = usable[~common[which]]
    if not allowed or not len(rare) or len(distinct) < 3:
        return wild

    by_size = rare[np.argsort(-np.abs(deviations[rare]), kind="stable")[: allowed + 1]]
    sizes = np.append(np.abs(deviations[by_size]), 0.0)[: allowed + 1]
    if len(rare) > 4 * allowed:
        apart = (sizes[:-1] > _GAP * sizes[1:]) | (sizes[:-1] > _FENCE * sizes[-1])
        low, high = np.quantile(values, [MOST_WILD, 1 - MOST_WILD], method="nearest")
        # Among the others' range, a result does bounded harm and may well be genuine.
        apart &= sizes[:-1] > (high - low) / 2
    else:  # too few to show what honest deviations are like
        reference = np.maximum(sizes[1:], np.ptp(distinct[common]) if common.any() else 0)
        apart = (sizes[:-1] > _FENCE * reference) & (reference > 0)
    if apart.any():
        suspicious = by_size[: np.flatnonzero(apart)[-1] + 1]
        wild[suspicious] = not _fill_a_corner(observations, suspicious, usable)
    return wild


def raw_deviations(observations: Observations) -> Floats:
    """Each result less its group's median: what `wild_rows` can judge before any model exists."""
    deviations = observations.values.copy()
    usable = np.flatnonzero(~np.isnan(deviations))
    for group in (np.zeros(len(deviations), np.intp), *observations.groups):
        ordered = usable[np.argsort(group[usable], kind="stable")]
        for members in np.split(ordered, np.flatnonzero(np.diff(group[ordered])) + 1):
            if len(members) >= 5:
                deviations[members] -= np.median(deviations[members])
    return deviations


def _fill_a_corner(observations: Observations, suspicious: Indices, usable: Indices) -> bool:
    """Whether a few factors explain the suspicious rows: a real peak, such as an AND of five."""
    if len(suspicious) < _FEWEST_IN_CORNER:
        return False
    rows = observations.rows
    shared = np.bitwise_and.reduce(~(rows[suspicious] ^ rows[suspicious[0]]))
    shared &= bits.mask(np.arange(observations.factors), observations.factors)
    # Among many factors, a few rows agree on enough of them by chance to single themselves out.
    by_chance = observations.factors / 2.0 ** min(len(suspicious) - 1, 64)
    in_corner = ~((rows[usable] ^ rows[suspicious[0]]) & shared).any(axis=1)
    return by_chance < 1 and int(in_corner.sum()) <= 1.5 * len(suspicious)
