"""A fitted sum of terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Floats
from chary.covert.space import bits

_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Polynomial:
    """A sum of Walsh terms, held between `floor` and `ceiling`, with its uncertainty."""

    factors: int
    degrees: NDArray[np.int32] = field(repr=False)
    members: NDArray[np.int32] = field(repr=False)
    """The terms' factors, one term after another."""
    sizes: Floats = field(repr=False)
    doubt: Floats = field(repr=False)
    """Terms by directions. The length of signs @ doubt is a prediction's 95% margin."""
    noise: float
    """The standard deviation of one result about the model."""
    floor: float | None = None
    ceiling: float | None = None
    """Only models of format version 1 have these two."""

    def __post_init__(self) -> None:
        if (self.degrees.ndim, self.members.ndim, self.sizes.ndim, self.doubt.ndim) != (1, 1, 1, 2):
            raise ValueError("the model's arrays have the wrong number of axes")
        if not len(self.degrees) == len(self.sizes) == len(self.doubt) > 0:
            raise ValueError("the model must have one size for each of its terms")
        if self.degrees.min() < 0 or self.degrees.sum(dtype=np.int64) != len(self.members):
            raise ValueError("the model's degrees do not match its terms")
        if not 0 <= self.members.min(initial=0) <= self.members.max(initial=0) < self.factors:
            raise ValueError("a term names a factor that the model does not have")
        limits = [limit for limit in (self.floor, self.ceiling) if limit is not None]
        numbers = (self.sizes, self.doubt, np.array([self.noise, *limits]))
        if not all(np.isfinite(array).all() for array in numbers):
            raise ValueError("the model holds a number that is not finite")
        if self.noise < 0 or limits != sorted(limits):
            raise ValueError("the model's noise is negative or its floor is above its ceiling")

    @classmethod
    def of(
        cls, factors: int, terms: Sequence[bits.Term], sizes: Floats, doubt: Floats, noise: float
    ) -> "Polynomial":
        degrees = np.array([len(term) for term in terms], np.int32)
        members = np.array([factor for term in terms for factor in term], np.int32)
        return cls(factors, degrees, members, sizes, np.ascontiguousarray(doubt), noise)

    @property
    def terms(self) -> dict[bits.Term, float]:
        return dict(zip(self._terms, self.sizes.tolist(), strict=True))

    def predict(self, rows: bits.Packed, shifts: Floats | float = 0.0) -> Floats:
        """The response to each row, in a lab whose results are off by `shifts`."""
        return self._limit(self._sum(rows) + shifts)

    def interval(self, rows: bits.Packed) -> tuple[Floats, Floats]:
        """The 95% interval of one new result of each row."""
        blocks = [np.linalg.norm(self.doubt.T @ signs, axis=0) for signs in self._signs(rows)]
        margin = np.hypot(np.concatenate([np.empty(0), *blocks]), 1.96 * self.noise)
        centre = self._sum(rows)
        return self._limit(centre - margin), self._limit(centre + margin)

    def draws(self, rows: bits.Packed, count: int, generator: np.random.Generator) -> Floats:
        """Draws by rows: mean results under sizes that the data leave possible."""
        shifts = generator.standard_normal((count, self.doubt.shape[1])) @ self.doubt.T / 1.96
        return self._limit(np.hstack([(self.sizes + shifts) @ each for each in self._signs(rows)]))

    @cached_property
    def _terms(self) -> list[bits.Term]:
        pieces = np.split(self.members, np.cumsum(self.degrees)[:-1])
        return [tuple(piece.tolist()) for piece in pieces]

    def _signs(self, rows: bits.Packed) -> Iterator[Floats]:
        step = max(64, _BLOCK_CELLS // len(self.sizes))
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            columns = bits.transpose(block, self.factors)
            yield bits.signs(columns, self._terms, len(block)).astype(np.float64)

    def _sum(self, rows: bits.Packed) -> Floats:
        return np.concatenate([np.empty(0), *(self.sizes @ signs for signs in self._signs(rows))])

    def _limit(self, values: Floats) -> Floats:
        low = -math.inf if self.floor is None else self.floor
        return np.clip(values, low, math.inf if self.ceiling is None else self.ceiling)
