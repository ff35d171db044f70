"""A decision tree over two-level factors, for a response that takes two values."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from chary.covert.space.bits import Packed, Term

LOW, HIGH = -1, -2
"""The two kinds of leaf."""
MOST_DEPTH = 12


@dataclass(frozen=True, eq=False)
class Tree:
    nodes: NDArray[np.int32] = field(repr=False)
    """In preorder: the factor that a node tests, with its level 0 branch first, or LOW or HIGH."""
    low: float
    high: float
    error: float
    """The share of wrong answers on rows that the tree was not grown from."""
    r_squared: float
    """Of `predict`, on those same rows."""

    def __post_init__(self) -> None:
        if self.nodes.ndim != 1 or not 0 < len(self.nodes) < 2 << MOST_DEPTH:
            raise ValueError("a tree must list its nodes, and not too many")
        open_branches = 1 + np.cumsum(np.where(self.nodes >= 0, 1, -1))
        if self.nodes.min() < HIGH or open_branches[-1] != 0 or not open_branches[:-1].all():
            raise ValueError("the nodes do not form a tree")
        if self.depth > MOST_DEPTH:
            raise ValueError(f"a tree may be at most {MOST_DEPTH} deep")
        if not (-math.inf < self.low < self.high < math.inf and 0 <= self.error <= 1):
            raise ValueError("a tree's two values or its error are out of range")

    @cached_property
    def ends(self) -> NDArray[np.intp]:
        """Where each node's subtree ends. Node i's children are i + 1 and ends[i + 1]."""
        ends = np.arange(1, len(self.nodes) + 1)
        for node in np.flatnonzero(self.nodes >= 0)[::-1]:
            ends[node] = ends[ends[node + 1]]
        return ends

    @property
    def depth(self) -> int:
        depths = np.zeros(len(self.nodes), np.intp)
        for node in np.flatnonzero(self.nodes >= 0):
            depths[[node + 1, self.ends[node + 1]]] = depths[node] + 1
        return int(depths.max())

    @property
    def leaves(self) -> int:
        return (len(self.nodes) + 1) // 2

    def is_high(self, rows: Packed) -> NDArray[np.bool_]:
        at = np.zeros(len(rows), np.intp)
        while len(moving := np.flatnonzero(self.nodes[at] >= 0)):
            factor = self.nodes[at[moving]]
            level = rows[moving, factor >> 6] >> (factor & 63).astype(np.uint64) & np.uint64(1)
            at[moving] = np.where(level, self.ends[at[moving] + 1], at[moving] + 1)
        return np.asarray(self.nodes[at] == HIGH)

    def predict(self, rows: Packed) -> NDArray[np.float64]:
        """The mean response: the leaf's value, drawn towards the other by the error rate."""
        return np.where(self.is_high(rows), self._mean(HIGH), self._mean(LOW))

    def terms(self) -> dict[Term, float]:
        """The exact expansion of `predict`: the constant, then the largest first."""
        terms = self._expand(0)
        return dict(sorted(terms.items(), key=lambda item: (item[0] != (), -abs(item[1]))))

    def _mean(self, leaf: int) -> float:
        shift = self.error * (self.high - self.low)
        return self.high - shift if leaf == HIGH else self.low + shift

    def _expand(self, node: int) -> dict[Term, float]:
        factor = int(self.nodes[node])
        if factor < 0:
            return {(): self._mean(factor)}
        terms: dict[Term, float] = defaultdict(float)
        for child, sign in ((node + 1, 1), (int(self.ends[node + 1]), -1)):
            for term, size in self._expand(child).items():
                terms[term] += size / 2
                terms[tuple(sorted({factor}.symmetric_difference(term)))] += sign * size / 2
        rounding = 1e-12 * (self.high - self.low)
        return {term: size for term, size in terms.items() if abs(size) > rounding or not term}
