"""The masked cover: uniform pivots, and rows that each hide a probe under a few of them."""

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.covert import decoders
from chary.covert.masked.planner import MaskedPlan
from chary.covert.space import bits
from chary.covert.space.bits import Packed


def build(
    coins: Coins, plan: MaskedPlan, factors: int, suspects: Indices
) -> tuple[Packed, NDArray[np.int32]]:
    """The pivots followed by the masked rows, which the caller must shuffle, and the relations."""
    probes = decoders.draw_probes(coins, plan.probing, factors, suspects)
    return mask_probes(coins, probes, factors, plan.pivots, plan.pivots_per_row)


def mask_probes(
    coins: Coins, probes: Packed, factors: int, pivots: int, pivots_per_row: int
) -> tuple[Packed, NDArray[np.int32]]:
    """Each probe XOR some secret pivots. A relation lists those pivots, then the masked row."""
    rows = np.vstack([bits.uniform(coins, pivots, factors), probes])
    chosen = _distinct(coins, pivots, len(probes), pivots_per_row)
    rows[pivots:] ^= bits.xor_rows(rows, chosen)
    return rows, np.column_stack([chosen, np.arange(pivots, len(rows), dtype=np.int32)])


def _distinct(coins: Coins, pivots: int, count: int, size: int) -> NDArray[np.int32]:
    """`count` uniform subsets of the pivots. A repeated pivot would cancel, and weaken its row."""
    chosen = np.sort(coins.integers(pivots, (count, size)).astype(np.int32))
    pending = np.arange(count)
    while len(pending):
        lines = chosen[pending]
        line, place = np.nonzero(lines[:, 1:] == lines[:, :-1])
        lines[line, place] = coins.integers(pivots, len(line))
        chosen[pending] = np.sort(lines)
        pending = pending[np.unique(line)]
    return chosen
