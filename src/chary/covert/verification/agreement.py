"""Do two measurements of the same rows differ by more than honest noise?

The rows are canaries (a lab's result beside the user's), twins (one lab's beside the other's),
replicates (a lab's beside its own) or controls (a lab's beside a known value).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc, chdtrc, stdtr

from chary.core.types import Floats
from chary.covert.learning.observations import exact_tolerance

_ROUNDING = 0.02  # of the results' spread; a smaller gap may come from reporting fewer digits
_FAR = 3.0  # standard deviations of a difference
_SHUFFLES = 1999
_MOST_SHUFFLED = 500  # pairs


@dataclass(frozen=True)
class Comparison:
    """`p_value` is valid for honest labs; `differing` of `rows` differ by over `tolerance`."""

    rows: int
    differing: int
    tolerance: float
    p_value: float


def compare_labels(
    reported: Floats, trusted: Floats, directions: Floats, flip_rate: float | None
) -> Comparison:
    """Compare two-valued results.

    With a declared `flip_rate`, two honest measurements disagree with probability at most
    2r(1-r). Without one, both sides are assumed equally reliable, so a disagreement is as likely
    to fall either way, whatever the row. `directions` (one column each, the first the model's
    prediction) are where to look for a lean, and must not depend on these results.
    """
    gaps = np.sign(reported - trusted)
    differing = int(np.count_nonzero(gaps))
    if flip_rate is None:
        p_value = _strongest_lean([gaps * np.sign(direction) for direction in directions.T])
    else:
        p_value = float(bdtrc(differing - 1, len(gaps), 2 * flip_rate * (1 - flip_rate)))
    return Comparison(len(gaps), differing, 0.0, p_value)


def compare_values(
    reported: Floats,
    trusted: Floats,
    directions: Floats,
    noise: float | None,
    spread: float,
    offsets: Floats | None = None,
) -> Comparison:
    """Compare real results, allowing a constant offset unless `noise` is 0.

    Honest gaps do not follow any of the `directions`, whatever the noise. A declared `noise`,
    taken as Gaussian, also caps their scatter. Without one, `spread` stands in for it when
    counting the rows that differ, and plays no part in the p-value. `offsets` has a column for
    each plate, which says how that plate's offset enters the gaps.
    """
    gaps = reported - trusted
    if noise == 0:
        tolerance = exact_tolerance(trusted)
        differing = int(np.count_nonzero(np.abs(gaps) > tolerance))
        return Comparison(len(gaps), differing, tolerance, 0.0 if differing else 1.0)
    floor = _ROUNDING * float(np.abs(trusted - np.median(trusted)).mean())
    p_value = _strongest_lean([_paired(gaps, direction, floor) for direction in directions.T])
    if noise is not None:
        allowed = np.column_stack([np.ones(len(gaps)), *([] if offsets is None else offsets.T)])
        sizes, _, rank, _ = np.linalg.lstsq(allowed, gaps)
        with np.errstate(over="ignore"):
            scatter = np.sum(((gaps - allowed @ sizes) / noise) ** 2) / 2
        capped = float(chdtrc(len(gaps) - rank, scatter)) if len(gaps) > rank else 1.0
        p_value = min(1.0, 2 * min(p_value, capped))
    tolerance = max(floor, _FAR * np.sqrt(2) * (spread if noise is None else noise))
    differing = int(np.count_nonzero(np.abs(gaps) > tolerance))
    return Comparison(len(gaps), differing, float(tolerance), p_value)


def compare_known(reported: Floats, known: float, noise: float | None, spread: float) -> Comparison:
    """Compare controls with their known value, about which honest ones are Gaussian."""
    gaps, count = reported - known, len(reported)
    if noise == 0:
        return compare_values(reported, np.full(count, known), np.zeros((count, 1)), 0, spread)
    floor = _ROUNDING * spread
    if noise is not None:
        with np.errstate(over="ignore"):
            p_value = float(chdtrc(count, np.sum((gaps / noise) ** 2)))
    elif count > 1:
        noise = max(float(gaps.std(ddof=1)), floor, 1e-300)
        p_value = 2 * float(stdtr(count - 1, -abs(gaps.mean()) * np.sqrt(count) / noise))
    else:
        p_value, noise = 1.0, spread
    tolerance = max(floor, _FAR * noise)
    return Comparison(count, int(np.count_nonzero(np.abs(gaps) > tolerance)), tolerance, p_value)


def chance_agreement(first: Floats, second: Floats) -> float:
    """How often these results would agree as well if they were paired at random."""
    step = -(-len(first) // _MOST_SHUFFLED)
    orders = np.tile(np.concatenate([first[::step], second[::step]]), (_SHUFFLES + 1, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    one, other = np.split(orders, 2, axis=1)
    scatter = np.abs(one - other).sum(axis=1)
    return float(np.mean(scatter <= scatter[0] * (1 + 1e-9)))


def _paired(gaps: Floats, direction: Floats, floor: float) -> Floats:
    """Contrast the rows at opposite ends of `direction`; a lab's offset cancels."""
    order = np.argsort(direction, kind="stable")
    half = len(order) // 2
    low, high = order[:half], order[::-1][:half]
    contrast = gaps[high] - gaps[low]
    return np.where(np.abs(contrast) > floor, contrast, 0.0) * (direction[high] - direction[low])


def _strongest_lean(samples: list[Floats]) -> float:
    """Bonferroni over the samples, with half of the level spent on the first."""
    first, *others = map(_symmetry, samples)
    return min(1.0, 2 * first, *(2 * len(others) * p_value for p_value in others))


def _symmetry(values: Floats) -> float:
    """Two-sided p-value for independent values that are each symmetric about zero."""
    values = values[values != 0]
    if len(values) == 0:
        return 1.0
    if len(np.unique(np.abs(values))) < len(values):
        # Ties leave the signed-rank test without an exact table; the sign test needs none.
        rarer = min(np.count_nonzero(values > 0), np.count_nonzero(values < 0))
        return min(1.0, 2 * float(bdtr(rarer, len(values), 0.5)))
    from scipy.stats import wilcoxon  # slow to import, and most studies never get here

    return float(wilcoxon(values).pvalue)
