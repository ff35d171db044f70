"""Goldreich-Levin with no cover, as someone who copies a model through its API would run it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins
from chary.covert.decoders.goldreich_levin import draw_subspace, span
from chary.covert.decoders.walsh import walsh
from chary.covert.space import bits
from chary.covert.space.bits import Term

_SMALLEST_SHARE = 0.1  # of the largest term


@dataclass(frozen=True, eq=False)
class PlainGoldreichLevin:
    """Each point of a shifted subspace, followed by its neighbours one bit away."""

    queries: NDArray[np.uint8] = field(repr=False)
    dimension: int

    @classmethod
    def draw(cls, coins: Coins, factors: int, dimension: int = 4, repetitions: int = 2) -> Self:
        dimension = min(dimension, factors)
        coordinates = np.arange(1 << dimension)
        points = [
            bits.unpack(span(draw_subspace(coins, dimension, factors), coordinates), factors)
            ^ coins.bits(factors)
            for _ in range(repetitions)
        ]
        shifts = np.eye(factors + 1, factors, -1, np.uint8)
        return cls((np.vstack(points)[:, None] ^ shifts).reshape(-1, factors), dimension)

    def terms(self, results: NDArray[np.float64]) -> dict[Term, float]:
        """The large terms, from the results in the order of `queries`; NaN is one not yet asked."""
        factors = self.queries.shape[1]
        asked = ~np.isnan(results)
        values = np.nan_to_num(results).astype(np.float32)
        tables = walsh(values.reshape(-1, 1 << self.dimension, factors + 1).transpose(0, 2, 1))
        buckets = tables.transpose(0, 2, 1).reshape(-1, factors + 1)
        full = buckets[np.abs(buckets[:, 0]) > _SMALLEST_SHARE * np.abs(buckets[:, 0]).max()]
        guesses = sorted({tuple(np.flatnonzero(row[1:] * row[0] < 0).tolist()) for row in full})
        if not guesses:
            return {}
        columns = bits.transpose(bits.pack(self.queries[asked]), factors)
        signs = bits.signs(columns, guesses, int(asked.sum())).astype(np.float64)
        sizes = np.linalg.lstsq(signs @ signs.T, signs @ results[asked], rcond=1e-9)[0]
        kept = np.flatnonzero(np.abs(sizes) > _SMALLEST_SHARE * np.abs(sizes).max())
        return {guesses[index]: float(sizes[index]) for index in kept}
