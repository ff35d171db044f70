"""Numbers on a grid, each reported as a point of a window that slides with it.

A number is rounded at random to one of 0 .. `steps`, and the report lies up to `width` - 1 above
that. This is the piecewise mechanism (Wang and others, 2019) in whole numbers, since the low bits
of a float would give the value away. One step and a width of 1 give Duchi's one-bit mechanism.
"""

import math

import msgspec
import numpy as np

from chary.core import checks
from chary.core.randomness import Coins
from chary.core.types import Floats, Indices
from chary.inject.domains.declared import MAX_STEPS

FINE = 64
"""A width beside which the rounding adds under a thousandth to the variance."""


class Windows(msgspec.Struct, frozen=True, tag="windows"):
    steps: int
    width: int

    def __post_init__(self) -> None:
        checks.whole(self.steps, "The number of steps", 1, MAX_STEPS)
        checks.whole(self.width, "The width", 1, MAX_STEPS)

    @property
    def reports(self) -> int:
        return self.steps + self.width

    @property
    def dilution(self) -> float:
        """All reports, over those that one value can give."""
        return self.reports / self.width

    @property
    def overlap(self) -> float:
        """The fraction of the lowest value's reports that the highest can give too."""
        return max(0, self.width - self.steps) / self.width

    def draw(self, fractions: Floats, coins: Coins) -> Indices:
        """For numbers given as `fractions` of the way through their range."""
        rounded: Indices = (fractions * self.steps + coins.uniform(len(fractions))).astype(np.int64)
        return np.asarray(rounded.clip(0, self.steps) + coins.integers(self.width, len(fractions)))

    def fractions(self, reports: Indices) -> Floats:
        """On average, a genuine report gives its number's fraction, and a decoy gives ½."""
        return (reports - (self.width - 1) / 2) / self.steps

    def variance(self, fractions: Floats, genuine: float, *, rounds: bool = True) -> Floats:
        """Of one debiased report, over the squared range. The rounding is taken at its worst."""
        offset = np.minimum(np.minimum(fractions, 1 - fractions) * self.steps, 0.5) * rounds
        blur = genuine * ((self.width**2 - 1) / 12 + offset * (1 - offset))
        blur += (1 - genuine) * (self.reports**2 - 1) / 12
        return np.asarray(
            blur / (genuine * self.steps) ** 2 + (1 / genuine - 1) * (fractions - 0.5) ** 2
        )


def piecewise_variance(fractions: Floats, epsilon: float) -> Floats:
    """That of the piecewise mechanism as it was published, over the squared range."""
    odds = math.expm1(epsilon / 2)
    return (fractions - 0.5) ** 2 / odds + (odds + 4) / (12 * odds**2)


def windows(epsilon: float) -> list[Windows]:
    """Those worth comparing. The best has about e^(ε/3) steps for each point of its width."""
    steps = {round(FINE * math.exp(epsilon / 3) * 1.02**power) for power in range(-5, 16)}
    return [Windows(1, 1), *(Windows(each, FINE) for each in sorted(steps))]
