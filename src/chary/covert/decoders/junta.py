"""The exact truth table of a function of few factors, from two labs of which one may lie.

Probes find the factors. Only twins fill in the table: rows on which both labs agree, so that
one honest lab makes every entry true.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from chary.core.randomness import Coins
from chary.core.types import Floats
from chary.covert.learning.observations import Observations, exact_tolerance
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

_BLOCK_CELLS = 1 << 20


def twins_needed(size: int, delta: float) -> int:
    """Rows that hit each of the table's 2**size cells with probability 1 - delta.

    Two different juntas differ on at least 2**-size of all rows, so as many held-out rows expose
    a wrong table with at least that probability.
    """
    return math.ceil(2.0**size * math.log(2.0**size / delta))


def relations_needed(size: int, suspects: int, delta: float) -> int:
    """Pairs enough to single out a factor that matters on only 2**(1-size) of all rows."""
    telling = 2 * math.log(suspects * size / delta) / math.log(2 * size + 2) + math.log(
        size / delta
    )
    rate = _rate(size)
    return math.ceil((telling + 4) * 2.0 ** (size - 1) / (rate * (1 - rate) ** (size - 1)))


def probes(coins: Coins, count: int, size: int, factors: int, suspects: NDArray[np.intp]) -> Packed:
    drawn = np.empty((count, bits.word_count(factors)), np.uint64)
    step = max(1, _BLOCK_CELLS // factors)
    for start in range(0, count, step):
        flips = np.zeros((min(step, count - start), factors), np.bool_)
        flips[:, suspects] = coins.uniform((len(flips), len(suspects))) < _rate(size)
        drawn[start : start + step] = bits.pack(flips)
    return drawn


def truth_table(
    learning: Observations, twins: Packed, values: Floats, size: int
) -> dict[Term, float] | None:
    """The table's Walsh terms, or None if the twins leave a cell empty or contradict the table."""
    twins, values = twins[~np.isnan(values)], values[~np.isnan(values)]
    if len(values) == 0:
        return None
    tolerance = exact_tolerance(values)
    relevant = _relevant(learning, size, tolerance)
    columns = bits.unpack(bits.transpose(twins, learning.factors)[relevant], len(twins))
    cells = (1 << np.arange(len(relevant))) @ columns
    table = np.full(1 << len(relevant), np.nan)
    table[cells] = values
    if np.isnan(table).any() or (np.abs(table[cells] - values) > tolerance).any():
        return None
    return {
        tuple(factor for place, factor in enumerate(relevant) if cell >> place & 1): value
        for cell, value in enumerate((hadamard(len(table)) @ table / len(table)).tolist())
        if cell == 0 or abs(value) > tolerance / len(table)
    }


def _rate(size: int) -> float:
    return 1 / (2 * size + 2)


def _relevant(learning: Observations, size: int, tolerance: float) -> list[int]:
    """A pair whose results differ has a relevant factor flipped: cover those pairs greedily."""
    first, second = learning.pairs.T
    differ = np.abs(learning.values[first] - learning.values[second]) > tolerance
    flips = bits.transpose(
        learning.rows[first[differ]] ^ learning.rows[second[differ]], learning.factors
    )

    def unexplained(factors: list[int]) -> Packed:
        return np.asarray(flips & ~np.bitwise_or.reduce(flips[factors], axis=0))

    chosen: list[int] = []
    while len(chosen) < 2 * size and (counts := bits.weights(unexplained(chosen))).any():
        chosen.append(int(counts.argmax()))
    while len(chosen) > size:  # early picks can be wrong, and lies add late ones
        alone = [
            bits.weights(unexplained([other for other in chosen if other != factor])[factor])
            for factor in chosen
        ]
        del chosen[int(np.argmin(alone))]
    return sorted(chosen)
