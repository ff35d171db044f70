"""Sparse probes: each flips a few suspects, so that few terms change within a relation."""

from collections.abc import Sequence

import numpy as np

from chary.core.randomness import Coins
from chary.core.types import Floats
from chary.covert.space import bits

_RELEVANT_FLIPS = 1.4  # per probe; fewer waste relations, and more hide one another
_BLOCK_CELLS = 1 << 20


def sparse_probes(
    coins: Coins,
    count: int,
    factors: int,
    *,
    suspects: Sequence[int] | None,
    max_degree: int,
    max_terms: int,
    relation_size: int = 2,
) -> bits.Packed:
    """`count` probes, in which each suspect is flipped independently and nothing else is."""
    flippable = np.arange(factors) if suspects is None else np.unique(suspects)
    rates = _rates(count, len(flippable), max_degree, max_terms, relation_size)
    cutoffs = np.ceil(rates * 2**16).astype(np.uint16)[:, None]
    probes = np.empty((count, bits.word_count(factors)), np.uint64)
    step = max(1, _BLOCK_CELLS // factors)
    for start in range(0, count, step):
        cutoff = cutoffs[start : start + step]
        flips = coins.octets((len(cutoff), 2 * len(flippable))).view(np.uint16) < cutoff
        if len(flippable) < factors:
            flips, among_suspects = np.zeros((len(cutoff), factors), np.bool_), flips
            flips[:, flippable] = among_suspects
        probes[start : start + step] = bits.pack(flips)
    return probes


def probe_rate(suspects: int, max_degree: int, max_terms: int, relation_size: int) -> float:
    """The chance of a flip that suits `max_terms` terms with degrees spread over 1..max_degree."""
    highest = 0.3 / max(min(max_degree, suspects), 1)  # two flips in one term cancel
    if relation_size > 2:  # a product of results is as noisy under any probe
        return highest
    return min(_RELEVANT_FLIPS / min(max_terms * (max_degree + 1) / 2, suspects), highest)


def _rates(count: int, suspects: int, max_degree: int, max_terms: int, size: int) -> Floats:
    rates = np.full(count, probe_rate(suspects, max_degree, max_terms, size))
    if count and max_terms * (max_degree + 1) / 2 > suspects:
        # So many terms must share factors, as a tree's do, and far fewer may be relevant.
        mixed = rates[::2]
        mixed[:] = np.geomspace(rates[0], max(rates[0], 1 / 8), len(mixed))
    return rates
