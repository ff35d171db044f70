"""The inequalities of Le Cam, Fano and Assouad for squared loss, and their best case.

Each holds for any hypotheses at all. A search that misses the optimum therefore gives a looser
bound, and never a false one.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy

from chary.core import checks
from chary.inject.domains import arguments

_MAX_EXACT_RECORDS = 10**7


def le_cam(distance: float, kl: float, records: int) -> float:
    """Le Cam's lower bound on the mean squared error: (d²/4)(1 - √(n·KL/2)).

    Args:
        distance: Between the parameters of two hypotheses, d.
        kl: The KL divergence between their records.
        records: The number of records, n.
    """
    return distance**2 / 4 * max(0.0, 1 - math.sqrt(arguments.record_count(records) * kl / 2))


def fano(separation: float, mean_kl: float, records: int, hypotheses: int) -> float:
    """Fano's lower bound on the mean squared error: δ²(1 - (n·KL + ln 2)/ln M).

    Args:
        separation: The least distance between two hypotheses, 2δ.
        mean_kl: The mean KL over all ordered pairs, or to any one distribution.
        records: The number of records, n.
        hypotheses: The number of hypotheses, M.
    """
    checks.whole(hypotheses, "The number of hypotheses", 2, 2**1000)
    return _fano(separation**2, arguments.record_count(records) * mean_kl, math.log(hypotheses))


def _fano(squared_separation: float, information: float, log_hypotheses: float) -> float:
    return squared_separation / 4 * max(0.0, 1 - (information + math.log(2)) / log_hypotheses)


def two_point(distance: float, hellinger: float, records: int) -> float:
    """Le Cam's method through the squared Hellinger distance H: (d²/4)(1 - H)^2n.

    A fair coin between the two points has Bayes risk (d²/2)·Σ pq/(p + q) over whole samples, and
    by Cauchy-Schwarz that sum is at least half the squared affinity (1 - H)^n.
    """
    return distance**2 / 4 * math.exp(2 * records * math.log1p(-hellinger)) if hellinger < 1 else 0


def binary_two_point(distance: float, chances: tuple[float, float], records: int) -> float:
    """The Bayes risk (d²/2)·Σ pq/(p + q) itself, for records that are 1 with one of `chances`.

    It is at least (d²/4)(1 - TV). Counts left out of the sum only lower it.
    """
    if records > _MAX_EXACT_RECORDS:
        return 0.0
    middle = sum(chances) / 2
    reach = 8 * math.sqrt(records * middle * (1 - middle)) + 8
    lowest, highest = max(0, records * middle - reach), min(records, records * middle + reach)
    counts = np.arange(int(lowest), int(highest) + 1)
    p, q = scipy.stats.binom.pmf(counts, records, np.clip(chances, 0, 1)[:, None])
    return distance**2 / 2 * float((p * q / (p + q + 1e-300)).sum())


def cube_fano(squared_edge: float, information: float, dimensions: int) -> float:
    """Fano's bound on the best packing of a cube's corners.

    By Gilbert and Varshamov, 2^m / (corners within h - 1 edges of one) corners lie h edges apart.
    `information` is at least n times the KL from any corner to one fixed distribution.
    """
    apart = np.unique(np.geomspace(1, max(1, dimensions // 2), 32).astype(int))
    log_sizes = -scipy.stats.binom.logcdf(apart - 1, dimensions, 0.5)
    log_sizes = np.minimum(log_sizes, 700)  # where the cdf underflows
    return max(
        _fano(squared_edge * edges, information, log_size)
        for edges, log_size in zip(apart.tolist(), log_sizes.tolist(), strict=True)
    )


def best_gap(bound: Callable[[float], float], widest: float, records: int) -> tuple[float, float]:
    """The greatest `bound(gap)` found for gaps up to `widest`, and its gap."""
    tried: list[tuple[float, float]] = []

    def negated(log_fraction: float) -> float:
        gap = widest * math.exp(log_fraction)
        tried.append((bound(gap), gap))
        return -tried[-1][0]

    # A bound is gap² times a factor that rises to a constant as the gap closes. Once that factor
    # has levelled off past a peak, no smaller gap can do better.
    step, log_fraction, factors = math.log(2.5), 0.0, [0.0]
    while log_fraction > -math.log(records) - 20:
        found = -negated(log_fraction)
        factors.append(found / math.exp(2 * log_fraction))
        if found < max(tried)[0] / 2 and 0.99 * max(factors) <= factors[-1] <= 3 * factors[-2]:
            break
        log_fraction -= step
    if max(tried)[0] > 0:
        peak = math.log(max(tried)[1] / widest)
        around = (peak - step, min(0.0, peak + step))
        scipy.optimize.minimize_scalar(negated, bounds=around, options={"xatol": 0.01})
    return max(tried)
