"""Pairs of levels that a measured table avoids, which is the sign that they cannot be made."""

import numpy as np
from scipy.special import gammaln, rel_entr

from chary.core.types import Flags, Floats, Indices
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Codes, Factors

Gaps = tuple[tuple[int, int], ...]
"""Pairs of levels, each by its place in the list of all factors' levels."""

_MOST_LEVELS = 400
_MOST_STEPS = 25  # a number with more values is a measurement, which no one plans pairs of
_UNLIKELY = 0.1
_FALSE_PATTERN = 0.01
_WITHHELD = 0.05  # of all rows, on average, if the table's columns are in fact independent


def find_gaps(factors: Factors, rows: Packed) -> Gaps:
    """The pairs that no row has, where chance explains neither that nor its factors' pattern."""
    codes = factors.unpack(bits.distinct(rows))
    total = len(codes)
    counts = np.concatenate(
        [
            np.bincount(column, minlength=size)
            for column, size in zip(codes.T, factors.sizes, strict=True)
        ]
    )
    planned = [
        size <= _MOST_STEPS or not factors.numeric(at) for at, size in enumerate(factors.sizes)
    ]
    levels = np.flatnonzero(np.repeat(planned, factors.sizes))
    evenness = (counts * (total - counts))[levels]
    levels = np.sort(levels[np.argsort(-evenness, kind="stable")[:_MOST_LEVELS]])
    owners = _owners(factors, levels)
    first, second = np.nonzero(owners[:, None] < owners)
    if not len(first):
        return ()
    one, other = counts[levels[first]], counts[levels[second]]
    # The hypergeometric chance that the two never meet.
    logs = gammaln(total - one + 1) + gammaln(total - other + 1) - gammaln(total + 1)
    chance = np.exp(logs - gammaln(np.maximum(total - one - other + 1, 0)))
    having = _having(factors, codes, levels)
    empty = np.concatenate(
        [~(rows & having[owners > at]).any(axis=1) for rows, at in zip(having, owners, strict=True)]
    )
    tables = np.unique(owners[first] * len(factors) + owners[second], return_inverse=True)[1]
    telling = _telling_alone(chance, one * other / total**2) | _in_pattern(chance, empty, tables)
    found = empty & telling
    return tuple(zip(levels[first[found]].tolist(), levels[second[found]].tolist(), strict=True))


def _telling_alone(chance: Floats, share: Floats) -> Flags:
    """The pairs least likely to be missing, up to where one of them would be on average."""
    order, telling = np.argsort(chance, kind="stable"), chance <= _UNLIKELY
    telling[order] &= np.cumsum(chance[order]) <= 1
    telling[order] &= np.cumsum((chance * share)[order]) <= _WITHHELD
    return telling


def _in_pattern(chance: Floats, empty: Flags, tables: Indices) -> Flags:
    """The pairs of two factors that lack far too many, as when one determines the other."""
    cells = np.bincount(tables)
    seen, expected = np.bincount(tables, empty) / cells, np.bincount(tables, chance) / cells
    # Chernoff's bound, allowing for every two factors that are tried.
    surprise = cells * (rel_entr(seen, expected) + rel_entr(1 - seen, 1 - expected))
    clear = surprise > np.log(len(cells) / _FALSE_PATTERN)
    large = (seen > 2 * expected) | (1 - seen < 0.6 * (1 - expected))
    return np.asarray((clear & large)[tables])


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
