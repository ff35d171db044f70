"""Telling a few wild results, mistyped or falsified, from a response with a long tail."""

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Floats
from chary.covert.learning.observations import Observations

MOST_WILD = 0.05
"""The largest share of the results that may be set aside."""

_GAP = 2.5  # a wild deviation is this many times the largest honest one
_FENCE = 12.0  # or this many times, where nearly all results share a few values
_TAIL = 24  # deviations that show how heavy the honest tail is
_SURPRISE = 6.0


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

    by_size = rare[np.argsort(-np.abs(deviations[rare]), kind="stable")[: allowed + _TAIL + 1]]
    sizes = np.append(np.abs(deviations[by_size]), np.zeros(allowed + _TAIL + 1))
    if len(rare) > 4 * allowed:
        low, high = np.quantile(values, [MOST_WILD, 1 - MOST_WILD], method="nearest")
        # Among the others' range, a result does bounded harm and may well be genuine.
        apart = _stand_apart(sizes, allowed, len(rare)) & (sizes[:allowed] > (high - low) / 2)
    else:  # too few to show what honest deviations are like
        reference = np.maximum(sizes[1:], np.ptp(distinct[common]) if common.any() else 0)
        apart = ((sizes[:-1] > _FENCE * reference) & (reference > 0))[:allowed]
    if apart.any():
        wild[by_size[: np.flatnonzero(apart)[-1] + 1]] = True
    return wild if observations.trusted is None else wild & ~observations.trusted


def _stand_apart(sizes: Floats, allowed: int, count: int) -> NDArray[np.bool_]:
    """For each k, whether the k largest `sizes` lie beyond a gap too wide for the tail below.

    However heavy a tail is, k times the log of the k-th gap is exponential with one mean (Hill).
    """
    logs = np.log(np.maximum(sizes, 1e-12 * sizes[0] * (sizes == 0) + 1e-300))
    gaps = logs[:-1] - logs[1:]
    spacings, tail = gaps * np.arange(1, len(gaps) + 1), int(np.clip(count // 8, 4, _TAIL))
    below = np.convolve(spacings[1:], np.ones(tail) / tail, "valid")[:allowed]
    return np.asarray((gaps[:allowed] > np.log(_GAP)) & (spacings[:allowed] > _SURPRISE * below))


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
