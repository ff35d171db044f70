"""Pairs of levels that a measured table avoids, which is the sign that they cannot be made."""

import numpy as np
from scipy.special import gammaln

from chary.core.types import Flags, Indices
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Codes, Factors

Gaps = tuple[tuple[int, int], ...]
"""Pairs of levels, each by its place in the list of all factors' levels."""

_MOST_LEVELS = 400
_UNLIKELY = 0.1
_WITHHELD = 0.05  # of all rows, on average, if the table's columns are in fact independent


def find_gaps(factors: Factors, rows: Packed) -> Gaps:
    """The pairs that no row has, though its two levels are common enough that one should."""
    codes = factors.unpack(bits.distinct(rows))
    total = len(codes)
    counts = np.concatenate(
        [
            np.bincount(column, minlength=size)
            for column, size in zip(codes.T, factors.sizes, strict=True)
        ]
    )
    levels = np.sort(np.argsort(-counts * (total - counts), kind="stable")[:_MOST_LEVELS])
    owners = _owners(factors, levels)
    first, second = np.nonzero(owners[:, None] < owners)
    one, other = counts[levels[first]], counts[levels[second]]
    # The hypergeometric chance that the two never meet.
    logs = gammaln(total - one + 1) + gammaln(total - other + 1) - gammaln(total + 1)
    chance = np.exp(logs - gammaln(np.maximum(total - one - other + 1, 0)))
    order = np.argsort(chance, kind="stable")
    cost = np.cumsum((chance * one * other / total**2)[order])
    telling = np.sort(order[(cost <= _WITHHELD) & (chance[order] <= _UNLIKELY)])
    having = _having(factors, codes, levels)
    pairs = zip(first[telling], second[telling], strict=True)
    return tuple(
        (int(levels[a]), int(levels[b])) for a, b in pairs if not (having[a] & having[b]).any()
    )


def in_gaps(factors: Factors, gaps: Gaps, rows: Packed) -> Flags:
    """Which rows have one of the pairs."""
    if not gaps:
        return np.zeros(len(rows), np.bool_)
    levels, pairs = np.unique(gaps, return_inverse=True)
    having, (first, second) = _having(factors, factors.unpack(rows), levels), pairs.reshape(-1, 2).T
    found = np.zeros_like(having[0])
    for level in np.unique(first):
        found |= having[level] & np.bitwise_or.reduce(having[second[first == level]])
    return bits.unpack(found, len(rows)).view(np.bool_)


def gap_in_words(factors: Factors, gap: tuple[int, int]) -> str:
    named = zip(_owners(factors, np.array(gap)).tolist(), gap, strict=True)
    return " with ".join(
        f"{factors.names[at]}={factors.levels[at][level - factors.starts[at]]}"
        for at, level in named
    )


def _owners(factors: Factors, levels: Indices) -> Indices:
    return np.searchsorted(factors.starts, levels, "right") - 1


def _having(factors: Factors, codes: Codes, levels: Indices) -> Packed:
    """For each level, a bit for each row that has it."""
    named = zip(_owners(factors, levels), levels, strict=True)
    return np.array([bits.pack(codes[:, at] == level - factors.starts[at]) for at, level in named])
