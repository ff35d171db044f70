"""Interval arithmetic for CKKS slots.

Noise is complex, and squaring feeds its imaginary part back into the real one. So a set of values
is tracked as many short real segments, each with a disc of error around it. That error has two
parts. `spreads` bounds the part that is linear in the noise of earlier folds: a sum of independent
terms, whose bounds add in quadrature. `radii` bounds all the rest, by the triangle inequality.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from chary.certify.network import Floats

_SLOPES = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 25))
_SEGMENTS_AFTER_MEAN = 16384
_ROUNDING = 2.0**-48  # the floating-point error of one step, on values of order one


@dataclass(frozen=True, eq=False)
class Enclosure:
    """All values within `radii + spreads` of a segment from `starts` to `ends`."""

    starts: Floats
    ends: Floats
    radii: Floats
    spreads: Floats

    @classmethod
    def around(cls, low: float, high: float, radius: float, segments: int) -> Self:
        """The values within `radius` of [low, high]."""
        cuts = np.linspace(low, high, segments + 1)
        return cls(cuts[:-1], cuts[1:], np.full(segments, radius), np.zeros(segments))

    @property
    def low(self) -> float:
        """The least real part."""
        return float((self.starts - self.radii - self.spreads).min())

    @property
    def high(self) -> float:
        """The greatest real part."""
        return float((self.ends + self.radii + self.spreads).max())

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

    def folded(self, centre: float, divisor: float) -> "Enclosure":
        """The image under v ↦ (v − centre)² / divisor."""
        above, below = self.starts - centre, centre - self.ends
        nearest, farthest = np.maximum(np.maximum(above, below), 0), -np.minimum(above, below)
        slope = 2 * farthest / divisor
        radii = slope * self.radii + (self.radii + self.spreads) ** 2 / divisor + _ROUNDING
        return Enclosure(nearest**2 / divisor, farthest**2 / divisor, radii, slope * self.spreads)

    def averaged(self, others: "Enclosure", count: int) -> "Enclosure":
        """Every mean of `count` values: one from this set, and the rest from `others`.

        The support function of a sum of sets is the sum of theirs, and it bounds the radius of a
        disc about each point.
        """
        if count == 1:
            return self
        support = (self._support() + (count - 1) * others._support()) / count
        cuts = np.linspace(-support[0], support[-1], _SEGMENTS_AFTER_MEAN + 1)
        radii = (support - cuts[:-1, None] * _SLOPES).min(axis=1) + (cuts[1] - cuts[0])
        return Enclosure(cuts[:-1], cuts[1:], radii, np.zeros_like(radii))

    def _support(self) -> Floats:
        errors = self.radii + self.spreads
        return np.array(
            [((self.ends if s > 0 else self.starts) * s + errors).max() for s in _SLOPES]
        )
