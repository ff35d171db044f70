"""Which terms a dense model holds, and how large each is expected to be.

A term's prior variance is the product of one learned weight for its degree, one for each of its
factors and one of its own. So small interactions of important factors are kept, and the rest
shrink away.
"""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from chary.covert.learning.observations import Floats, Indices
from chary.covert.space.bits import Term

_HIGHEST_DEGREE = 8
# Each kind of weight is held to its prior as if by this many terms.
_OWN_HOLD = 4.0
_FACTOR_HOLD = 2.0
_DEGREE_HOLD = 0.5


class DensePrior:
    """Variances are in units of the response's."""

    def __init__(self, factors: Indices, count: int, seeds: Sequence[Term]) -> None:
        self._factors = factors
        self._count = count
        self._seeds = seeds
        degrees = range(1, min(_HIGHEST_DEGREE, len(factors)) + 1)
        self._by_degree = -np.log([float(math.comb(len(factors), d) * 2**d) for d in degrees])
        self._by_factor = np.zeros(len(factors))  # logarithms, like those by degree
        self._own = np.empty(0)
        self.terms: list[Term] = []
        self.choose()

    def choose(self) -> None:
        """Take the seeds, the terms that stood out so far, and those with the largest variances."""
        own = dict(zip(self.terms, self._own.tolist(), strict=True))
        standing_out = [term for term in own if own[term] > 1.25]
        likeliest = itertools.islice(self._by_variance(), self._count)
        self.terms = list(dict.fromkeys([*self._seeds, *standing_out, *likeliest]))
        self._own = np.array([own.get(term, 1.0) for term in self.terms])
        self._degrees = np.minimum([len(term) for term in self.terms], len(self._by_degree)) - 1
        self._holds = np.array(
            [[factor in term for term in self.terms] for factor in self._factors.tolist()], float
        )

    def variances(self) -> Floats:
        return self._shared() * self._own

    def update(self, mean: Floats, determined: Floats) -> None:
        """Scale each weight until its terms' squares match how far the data determine them.

        This is MacKay's (1992) fixed point for the marginal likelihood.
        """
        for at, members in enumerate(self._holds):
            held = _FACTOR_HOLD * math.exp(-self._by_factor[at])
            squares = members @ (mean**2 / self.variances()) + held
            # Damped, as factors that share terms would overshoot together.
            self._by_factor[at] += 0.7 * math.log(squares / (members @ determined + _FACTOR_HOLD))
        squares, freedom = (
            np.bincount(self._degrees, per_term, len(self._by_degree)) + _DEGREE_HOLD
            for per_term in (mean**2 / self.variances(), determined)
        )
        self._by_degree += np.log(squares / freedom)
        self._own = (_OWN_HOLD + mean**2 / self._shared()) / (_OWN_HOLD + determined)

    def _shared(self) -> Floats:
        return np.asarray(np.exp(self._by_degree[self._degrees] + self._by_factor @ self._holds))

    def _by_variance(self) -> Iterator[Term]:
        order = np.argsort(-self._by_factor, kind="stable")
        costs, named = (-self._by_factor[order]).tolist(), self._factors[order].tolist()
        queue = [
            (sum(costs[:degree]) - weight, tuple(range(degree)), degree - 1)
            for degree, weight in enumerate(self._by_degree.tolist(), 1)
        ]
        heapq.heapify(queue)
        while queue:
            cost, ranks, moving = heapq.heappop(queue)
            yield tuple(sorted(named[rank] for rank in ranks))
            # Ranks move up from the last to the first, which reaches each set exactly once.
            for at in range(max(moving - 1, 0), moving + 1):
                rank = ranks[at]
                if rank + 1 < (*ranks, len(costs))[at + 1]:
                    moved = (*ranks[:at], rank + 1, *ranks[at + 1 :])
                    heapq.heappush(queue, (cost + costs[rank + 1] - costs[rank], moved, at))
