"""A statistical test of whether rows look independent and uniform."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from chary.covert.space import bits
from chary.covert.space.bits import Packed

_PAIRED = 2048  # the most rows, and the most factors, that are compared in pairs


def uniformity(rows: Packed, factors: int) -> float:
    """A valid p-value against biased or linked factors, and against odd or related rows.

    Under uniform rows each count below is binomial with probability 1/2. No test can prove
    uniformity: this one catches what real designs and real data have.
    """
    columns = bits.transpose(rows, factors)
    p_values = [
        _extreme(bits.weights(rows).sum(keepdims=True), len(rows) * factors),
        _extreme(bits.weights(rows), factors),
        _extreme(bits.weights(columns), len(rows)),
        _extreme(_distances(rows[:_PAIRED]), factors),
        _extreme(_distances(columns[:_PAIRED]), len(rows)),
    ]
    return min(1.0, len(p_values) * min(p_values))


def _distances(packed: Packed) -> NDArray[np.int64]:
    pairs = [bits.weights(packed[:place] ^ packed[place]) for place in range(len(packed))]
    return np.concatenate(pairs)


def _extreme(counts: NDArray[np.int64], trials: int) -> float:
    """Bonferroni's p-value for the count that is furthest from half of the trials."""
    furthest = np.minimum(counts, trials - counts).min(initial=trials // 2)
    return float(2 * max(len(counts), 1) * betainc(trials - furthest, furthest + 1, 0.5))
