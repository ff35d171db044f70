"""Interval arithmetic for CKKS slots.

Noise is complex, and squaring feeds its imaginary part back into the real one. So a set of values
is tracked as many short real segments, each with a disc of error around it. That error has two
parts. `spreads` bounds the part that is linear in the noise of earlier folds: a sum of independent
terms, whose bounds add in quadrature. `radii` bounds all the rest, by the triangle inequality.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from chary.core.types import Floats

_SEGMENTS = 2048
_ROUNDING = 2.0**-48  # the floating-point error of one step, on values of order one


@dataclass(frozen=True)
class Fold:
    """One squaring.

    Slots that hold no vote use `idle_centre`, and the margins of blocks that hold no sample use
    `spare_centre`. Both make them die out. In slots that vote, `carry` times the previous fold's
    centred input joins the square.

    `noise` is the most that CKKS may add to the result. The prime chain is built to meet it.
    """

    centre: float
    idle_centre: float
    spare_centre: float
    divisor: float
    noise: float
    carry: float = 0.0


@dataclass(frozen=True, eq=False)
class Enclosure:
    """All values within `radii + spreads` of a segment from `starts` to `ends`."""

    starts: Floats
    ends: Floats
    radii: Floats
    spreads: Floats

    @classmethod
    def around(cls, low: float, high: float, radius: float) -> Self:
        """The values within `radius` of [low, high]."""
        cuts = np.linspace(low, high, _SEGMENTS + 1)
        return cls(cuts[:-1], cuts[1:], np.full(_SEGMENTS, radius), np.zeros(_SEGMENTS))

    @property
    def lows(self) -> Floats:
        return self.starts - self.radii - self.spreads

    @property
    def highs(self) -> Floats:
        return self.ends + self.radii + self.spreads

    @property
    def low(self) -> float:
        """The least real part."""
        return float(self.lows.min())

    @property
    def high(self) -> float:
        """The greatest real part."""
        return float(self.highs.max())

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def size(self) -> float:
        """The greatest absolute value."""
        return max(-self.low, self.high)

    def __or__(self, other: "Enclosure") -> "Enclosure":
        return Enclosure(*map(np.append, vars(self).values(), vars(other).values()))

    def with_noise(self, bound: float) -> "Enclosure":
        """These values, after fresh noise that stays within `bound`."""
        return Enclosure(self.starts, self.ends, self.radii, np.sqrt(self.spreads**2 + bound**2))

    def recut(self) -> "Enclosure":
        """The same values or more, on short segments that take the worst errors they meet."""
        low, high = self.starts.min(), self.ends.max() + _ROUNDING
        cuts, step = np.linspace(low, high, _SEGMENTS + 1, retstep=True)
        first, last = (
            np.minimum((ends - low) / step, _SEGMENTS - 1).astype(int)
            for ends in (self.starts, self.ends)
        )
        counts = last - first + 1
        owners = np.repeat(np.arange(len(counts)), counts)
        cells = last[owners] + np.arange(len(owners)) + 1 - counts.cumsum()[owners]
        radii, spreads = np.zeros((2, _SEGMENTS))
        np.maximum.at(radii, cells, self.radii[owners] + _ROUNDING)
        np.maximum.at(spreads, cells, self.spreads[owners])
        return Enclosure(cuts[:-1], cuts[1:], radii, spreads)

    def rescaled(self, zero: float, unit: float) -> "Enclosure":
        """The image under v ↦ (v − zero) / unit."""
        starts, ends = np.sort((np.stack([self.starts, self.ends]) - zero) / unit, axis=0)
        return Enclosure(starts, ends, self.radii / abs(unit) + _ROUNDING, self.spreads / abs(unit))

    def moved(self, move: list[Fold]) -> "Enclosure":
        """The image under one fold, or under two with a carry."""
        return (
            self.twice_folded(*move) if move[1:] else self.folded(move[0].centre, move[0].divisor)
        )

    def folded(self, centre: float, divisor: float) -> "Enclosure":
        """The image under v ↦ (v − centre)² / divisor."""
        above, below = self.starts - centre, centre - self.ends
        nearest, farthest = np.maximum(np.maximum(above, below), 0), -np.minimum(above, below)
        slope = 2 * farthest / divisor
        radii = slope * self.radii + (self.radii + self.spreads) ** 2 / divisor + _ROUNDING
        return Enclosure(nearest**2 / divisor, farthest**2 / divisor, radii, slope * self.spreads)

    def twice_folded(self, first: Fold, second: Fold) -> "Enclosure":
        """The image under two folds with a carry, and the noise between them.

        The two are taken as one quartic, by Taylor's theorem about each point of a segment.
        """
        inner = np.array([-second.centre, 0, 1 / first.divisor])
        quartic = (
            np.convolve(inner, inner) + np.array([0, second.carry, 0, 0, 0])
        ) / second.divisor
        ends = np.stack([self.starts, self.ends]) - first.centre
        reach, squared_length = np.abs(ends).max(axis=0), (self.ends - self.starts) ** 2

        def bounds(polynomial: Floats) -> tuple[Floats, Floats]:
            """Between two points, a function strays from its chord by |f″|·length²/8 at most."""
            values = _evaluated(polynomial, ends)
            sag = _evaluated(np.abs(_derivative(polynomial, 2)), reach) * squared_length / 8
            return np.minimum(*values) - sag, np.maximum(*values) + sag

        def size(polynomial: Floats) -> Floats:
            low, high = bounds(polynomial)
            return np.maximum(-low, high)

        error, slope = self.radii + self.spreads, size(_derivative(quartic, 1))
        curved = sum(
            size(_derivative(quartic, k)) * error**k / math.factorial(k) for k in (2, 3, 4)
        )
        moved = (2 * reach + error) * error / first.divisor
        mixed = (2 * moved + first.noise) * first.noise / second.divisor
        spreads = np.hypot(slope * self.spreads, 2 * size(inner) * first.noise / second.divisor)
        return Enclosure(*bounds(quartic), slope * self.radii + curved + mixed + _ROUNDING, spreads)

    def real_mean(self, others: "Enclosure", count: int) -> "Enclosure":
        """The real part of every mean of `count` values: one from here, the rest from `others`."""
        low = (self.low + (count - 1) * others.low) / count
        high = (self.high + (count - 1) * others.high) / count
        return self.around(low, high, 0.0)


# A polynomial is its coefficients, the constant first. NumPy's class is slow to call so often.
def _derivative(polynomial: Floats, order: int) -> Floats:
    for _ in range(order):
        polynomial = polynomial[1:] * np.arange(1, len(polynomial))
    return polynomial


def _evaluated(polynomial: Floats, x: Floats) -> Floats:
    values = np.zeros_like(x)
    for coefficient in polynomial[::-1].tolist():
        values *= x
        values += coefficient
    return values
