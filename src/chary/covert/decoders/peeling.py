"""Confirm guessed terms on the rows, taken as random examples, and subtract them.

Relations carry a term's size to the power w, while the rows themselves carry it whole. So a guess
from the relations need only come close: the rows settle the rest. Each term taken away leaves
less noise in the relations for the next.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Indices
from chary.covert.decoders.walsh import walsh
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

SIGNIFICANCE = 8.0
"""Standard errors. Chance passes this less than once in 1e13 guesses; a search makes about 1e8."""
MOST_TERMS = 512
_CUBE_FACTORS = 18
_NEIGHBOURS = 4
_NEIGHBOUR_ROWS = 1 << 14


class Peeler:
    """The terms found so far, and what they leave unexplained in each row."""

    def __init__(
        self, rows: Packed, results: NDArray[np.float64], factors: int, suspects: Indices
    ) -> None:
        self.rows = rows
        self.factors = factors
        self.suspects = suspects
        self.measured = ~np.isnan(results)
        self.residuals: NDArray[np.float64] = np.where(self.measured, results, 0.0)
        self.residuals /= np.abs(self.residuals).max() or 1  # or their squares could overflow
        self._columns = bits.transpose(rows, factors)
        self._sizes: dict[Term, float] = {(): 0.0}
        self._refit()
        self._first_spread = self.spread

    @property
    def terms(self) -> list[Term]:
        return sorted(filter(None, self._sizes), key=lambda term: -abs(self._sizes[term]))

    @property
    def spread(self) -> float:
        return float(np.sqrt(self.residuals @ self.residuals / self.measured.sum()))

    @property
    def finished(self) -> bool:
        """Whether to stop searching."""
        return self._explained() or len(self._sizes) > MOST_TERMS

    def accept(self, guess: NDArray[np.bool_]) -> bool:
        """Take away the term made of the suspects marked in `guess`, if it is really there."""
        term = tuple(sorted(self.suspects[guess].tolist()))
        if self._explained() or term in self._sizes:
            return False
        if abs(self._signs(term) @ self.residuals) <= self._threshold():
            return False
        self._sizes[term] = 0.0
        self._refit()
        return True

    def search_near(self, guess: NDArray[np.bool_], doubt: NDArray[np.floating[Any]]) -> bool:
        """Accept the terms that differ from `guess` only in the suspects most in `doubt`."""
        rest = self.residuals.copy()
        rest *= self._signs(tuple(self.suspects[guess].tolist()))
        doubt = doubt.astype(np.float64)
        doubt[self._best_single_changes(rest)] = np.inf
        cube = np.argsort(-doubt)[:_CUBE_FACTORS]
        corners = np.zeros(len(rest), np.intp)
        for place, factor in enumerate(self.suspects[cube]):
            corners |= bits.unpack(self._columns[factor], len(rest)).astype(np.intp) << place
        totals = np.abs(walsh(np.bincount(corners, rest, 1 << len(cube)).astype(np.float32)))
        heavy = np.flatnonzero(totals > self._threshold())
        found = False
        for change in heavy[np.argsort(-totals[heavy])][:MOST_TERMS]:
            if self.finished:
                break
            changed = guess.copy()
            changed[cube] ^= (change >> np.arange(len(cube))) & 1 == 1
            found |= self.accept(changed)
        return found

    def _best_single_changes(self, rest: NDArray[np.float64]) -> Indices:
        negative, measured = rest[:_NEIGHBOUR_ROWS] < 0, self.measured[:_NEIGHBOUR_ROWS]
        columns = self._columns[self.suspects, : bits.word_count(len(measured))]
        differ = (columns ^ bits.pack(negative)) & bits.pack(measured)
        return np.argsort(-np.abs(2 * bits.weights(differ) - measured.sum()))[:_NEIGHBOURS]

    def _explained(self) -> bool:
        return self.spread <= 1e-4 * self._first_spread + 1e-12 * abs(self._sizes[()])

    def _threshold(self) -> float:
        return SIGNIFICANCE * float(np.linalg.norm(self.residuals))

    def _signs(self, term: Term) -> NDArray[np.int8]:
        parity = np.bitwise_xor.reduce(self._columns[list(term)])
        return (1 - 2 * bits.unpack(parity, len(self.rows)).view(np.int8)) * self.measured

    def _refit(self) -> None:
        """Least squares by backfitting: the terms are all but orthogonal, so it ends at once."""
        count = len(self._sizes)
        # Past a few terms, refitting them all each time would cost the square of their number.
        everything = count <= 8 or count % 8 == 0
        for term in list(self._sizes)[::-1] * 3 if everything else [next(reversed(self._sizes))]:
            signs = self._signs(term)
            step = float(signs @ self.residuals) / int(self.measured.sum())
            self.residuals -= step * signs
            self._sizes[term] += step


def tamed(results: NDArray[np.float64]) -> NDArray[np.float64]:
    """The results, with any few wild ones pulled in to twice the spread of the rest."""
    low, high = np.nanquantile(results, [0.05, 0.95], method="nearest")
    if low == high:
        return np.where(np.isnan(results), np.nan, np.sign(results - low))
    return np.asarray(np.clip(results, low - 2 * (high - low), high + 2 * (high - low)))
