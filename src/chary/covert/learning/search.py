"""Searching for terms that agree with the residuals, the likeliest combinations first.

A candidate is tried on the rows with the largest residuals, where a missing term most often
decides the residual's sign. That takes an XOR and a population count for every 64 rows.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray
from scipy import special

from chary.core.compiled import compiled
from chary.core.types import Floats, Indices
from chary.covert.learning.observations import Observations
from chary.covert.space import bits

_COST_STEP = 0.25  # costs are minus log chances, in whole steps of this size
_DEAREST = 48
_KEPT = 48  # candidates of each degree that go on to an exact score
_FIRST_LOOK_Z = 4.5  # what a missing term should score on the first words, for few to be lost


class Search:
    """One set of residuals, ready to be searched with more and more work."""

    def __init__(
        self,
        observations: Observations,
        rows: Indices,
        residuals: Floats,
        suspects: Indices,
        chances: Floats,
        max_degree: int,
    ) -> None:
        """`rows` must be independent of one another, and `residuals` has one entry for each."""
        largest = np.argsort(-np.abs(residuals), kind="stable")
        # What the signs of the first 1, 2, ... rows would score, were one term all of the variance.
        evidence = np.cumsum(np.abs(residuals[largest])) / np.sqrt(
            np.mean(residuals**2) * np.arange(1, len(rows) + 1)
        )
        largest = largest[: 64 * bits.word_count(1 + int(evidence.argmax()))]
        likeliest = np.argsort(-chances, kind="stable")
        self._factors = suspects[likeliest]
        columns = bits.transpose(observations.rows[rows[largest]], observations.factors)
        self._columns = np.ascontiguousarray(columns[self._factors])
        self._target = bits.pack(residuals[largest] < 0)
        self._rows = len(largest)
        self._evidence = evidence[63 : len(largest) : 64]

        costs = -np.log(np.maximum(chances[likeliest] / chances.max(), 1e-300)) / _COST_STEP
        self._costs = np.minimum(np.rint(costs), _DEAREST).astype(np.int64)
        self._within = _count_combinations(self._costs, max_degree)
        self._done: set[tuple[int, int, int]] = set()

    def candidates(self, degree: int, work: float, share: float) -> list[bits.Term]:
        """The best terms of one degree that about `work` word operations can find.

        `share` is the part of the residuals' variance that one missing term is thought to hold.
        In case it is less, fewer candidates also get a longer look.
        """
        deep = max(1, min(len(self._target), max(4, len(self._target) // 3)))
        brief = min(
            deep, max(2, 1 + int((self._evidence * math.sqrt(share) < _FIRST_LOOK_Z).sum()))
        )
        everything = self._within[degree, -1]
        if everything * brief <= work:
            return self._scan(degree, work, min(deep, int(work / everything)))
        return self._scan(degree, work, brief) + self._scan(degree, work / 2, deep)

    def _scan(self, degree: int, work: float, words: int) -> list[bits.Term]:
        within = self._within[degree]
        limit = int(np.searchsorted(within, 1.5 * work / words, side="right")) - 1
        if limit < 0 or not within[limit]:
            return []
        limit = int(np.searchsorted(within, within[limit]))
        if (degree, limit, words) in self._done:
            return []
        self._done.add((degree, limit, words))

        first_rows = min(64 * words, self._rows)
        # Pass on so few that the second look costs less than the first, unless all are cheap.
        passed = max(0.3 * words / (len(self._target) + 20), min(1.0, 2e4 / within[limit]))
        gate = int(-special.ndtri(passed / 2) * math.sqrt(first_rows))
        best = np.zeros((_KEPT, degree), np.int64)
        scores = np.zeros(_KEPT, np.int64)
        reach = np.searchsorted(self._costs, np.arange(limit + 1), side="right")
        first = np.ascontiguousarray(self._columns[:, :words])
        _enumerate(
            first, self._columns, self._target, self._rows, self._costs, reach, gate, best, scores
        )
        return [tuple(term) for term in np.sort(self._factors[best[scores > 0]]).tolist()]


def _count_combinations(costs: NDArray[np.int64], max_degree: int) -> Floats:
    """How many sets of each size have a total cost of at most each amount."""
    width = int(costs[-1]) * max_degree + 1
    ways = np.zeros((max_degree + 1, width))
    ways[0, 0] = 1
    for cost, count in zip(*np.unique(costs, return_counts=True), strict=True):
        before = ways.copy()
        for taken in range(1, min(count, max_degree) + 1):
            shifted = before[:-taken, : width - taken * cost]
            ways[taken:, taken * cost :] += float(math.comb(count, taken)) * shifted
    return np.cumsum(ways, axis=1)


def _type_popcount(context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), emit


_popcount: Any = intrinsic(_type_popcount)


@compiled(nogil=True)
def _enumerate(
    first: bits.Packed,
    columns: bits.Packed,
    target: bits.Packed,
    rows: int,
    costs: NDArray[np.int64],
    reach: Indices,
    gate: int,
    best: NDArray[np.int64],
    scores: NDArray[np.int64],
) -> None:
    """Fill `best` with the sets of columns whose XOR is nearest `target`, or its opposite.

    `costs` ascend, and `reach[c]` counts those of at most c; its last index is the limit on a
    set's total. A set is dropped unless its agreement on the `first` words is at least `gate`.
    """
    count, words = columns.shape
    brief = first.shape[1]
    first_rows = min(64 * brief, rows)
    last = best.shape[1] - 1
    chosen = np.empty(last + 1, np.int64)
    left = np.empty(last + 1, np.int64)  # what may still be spent, at each depth
    partial = np.empty((last + 1, words), np.uint64)
    for word in range(words):
        partial[0, word] = target[word]
    left[0] = len(reach) - 1
    chosen[0] = 0
    weakest = depth = 0
    while depth >= 0:
        factor = chosen[depth]
        if depth == last:
            for final in range(factor, reach[left[last]]):
                differ = 0
                for word in range(brief):
                    differ += _popcount(partial[last, word] ^ first[final, word])
                if abs(first_rows - 2 * differ) < gate:
                    continue
                for word in range(brief, words):
                    differ += _popcount(partial[last, word] ^ columns[final, word])
                if abs(rows - 2 * differ) > scores[weakest]:
                    chosen[last] = final
                    scores[weakest] = abs(rows - 2 * differ)
                    for at in range(last + 1):
                        best[weakest, at] = chosen[at]
                    for at in range(len(scores)):
                        if scores[at] < scores[weakest]:
                            weakest = at
        elif factor + last - depth < count and costs[factor] * (last - depth + 1) <= left[depth]:
            for word in range(words):
                partial[depth + 1, word] = partial[depth, word] ^ columns[factor, word]
            left[depth + 1] = left[depth] - costs[factor]
            chosen[depth + 1] = factor + 1
            depth += 1
            continue
        depth -= 1
        if depth >= 0:
            chosen[depth] += 1
