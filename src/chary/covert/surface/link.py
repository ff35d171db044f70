"""A monotone link from a hidden Gaussian value to the result, which then gets noise of its own.

It is piecewise linear, so every moment has a closed form. Flat pieces are an assay's floor or
ceiling, a sigmoid is global epistasis, and a convex curve suits run times.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from chary.core import checks
from chary.core.types import Floats

_FAR = 50.0  # no hidden value gets here


@dataclass(frozen=True, eq=False)
class Link:
    knots: Floats = field(repr=False)
    heights: Floats = field(repr=False)

    def __post_init__(self) -> None:
        checks.shaped(self.knots, "knots", None)
        checks.shaped(self.heights, "heights", len(self.knots))
        rising = len(self.knots) > 1 and (self.knots[1:] > self.knots[:-1]).all()
        checks.require(rising, "The knots of a link must rise.")

    @classmethod
    def identity(cls) -> "Link":
        return cls(np.array([-_FAR, _FAR]), np.array([-_FAR, _FAR]))

    @classmethod
    def of_quantiles(cls, values: Floats) -> "Link":
        """The link under which standard normal values are distributed as `values` are."""
        last = -float(special.ndtri(0.5 / len(values)))
        knots = np.linspace(-last, last, 7 if len(values) < 200 else 13)
        for end, side in ((values.min(), 1), (values.max(), -1)):
            # A pile of equal results ends exactly at a knot.
            edge = side * float(special.ndtri((np.sum(values == end) - 0.5) / len(values)))
            knots[np.abs(knots - edge).argmin()] = edge
        knots = np.unique(knots)
        heights = np.quantile(values, special.ndtr(knots), method="hazen")
        slopes = np.diff(heights) / np.diff(knots)
        low = heights[0] - slopes[:2].mean() * (knots[0] + _FAR) * (slopes[0] > 1e-9)
        high = heights[-1] + slopes[-2:].mean() * (_FAR - knots[-1]) * (slopes[-1] > 1e-9)
        return cls(np.r_[-_FAR, knots, _FAR], np.r_[low, heights, high])

    @property
    def straight(self) -> bool:
        return len(self.knots) == 2

    @cached_property
    def _slopes(self) -> Floats:
        return np.diff(self.heights) / np.diff(self.knots)

    def __call__(self, hidden: Floats) -> Floats:
        return np.interp(hidden, self.knots, self.heights)

    def mean(self, centre: Floats, variance: Floats) -> Floats:
        """The mean result where the hidden value is Gaussian."""
        spread = np.sqrt(variance)[:, None]
        past = (centre[:, None] - self.knots[1:-1]) / spread
        ramps = spread * (past * special.ndtr(past) + _density(past))
        straight = self.heights[0] + self._slopes[0] * (centre - self.knots[0])
        return np.asarray(straight + ramps @ np.diff(self._slopes))

    def revise(
        self,
        centre: Floats,
        variance: Floats,
        values: Floats,
        sides: NDArray[np.int8],
        noise: float,
    ) -> tuple[Floats, Floats, Floats]:
        """Each hidden value's mean and variance once its result is known, and its squared error.

        `noise` is a variance. A result with a side, such as "<0.1", only bounds its hidden value.
        """
        prior, limited = variance[:, None], sides[:, None] != 0
        slopes = np.where(limited, 0.0, self._slopes)
        errors = values[:, None] - self.heights[:-1] - slopes * (centre[:, None] - self.knots[:-1])
        errors = np.where(limited, 0.0, errors)
        total = slopes**2 * prior + noise
        middle = centre[:, None] + slopes * prior * errors / total
        spread = np.sqrt(prior * noise / total)
        left, right = self.knots[None, :-1], self.knots[None, 1:]
        if sides.any():
            limit = np.interp(values - 1e-6 * sides, self.heights, self.knots)[:, None]
            left = np.where(sides[:, None] > 0, np.clip(limit, left, right - 1e-6), left)
            right = np.where(sides[:, None] < 0, np.clip(limit, left + 1e-6, right), right)
            outside = np.where(sides[:, None] > 0, limit > right, limit < left)
            errors = np.where(limited & outside, 1e6, errors)
        log_mass, shift, kept = _truncated((left - middle) / spread, (right - middle) / spread)
        log_weights = log_mass - (errors**2 / total + np.log(total)) / 2
        weights = special.softmax(log_weights, axis=1)
        means, variances = middle + spread * shift, spread**2 * kept
        mean = (weights * means).sum(axis=1)
        misfit = (errors - slopes * (means - centre[:, None])) ** 2 + slopes**2 * variances
        return (
            mean,
            (weights * (variances + (means - mean[:, None]) ** 2)).sum(axis=1),
            np.where(sides, noise, (weights * misfit).sum(axis=1)),
        )


def _density(values: Floats) -> Floats:
    return np.exp(-(values**2) / 2) / math.sqrt(2 * math.pi)


def _truncated(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """The log mass, mean and variance of a standard normal between `low` and `high`."""
    sign = np.where(low + high > 0, -1.0, 1.0)  # the lower tail keeps its precision
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    top = special.log_ndtr(high)
    log_mass = top + np.log(np.maximum(-np.expm1(special.log_ndtr(low) - top), 1e-300))
    at_low, at_high = (
        np.exp(np.minimum(-(end**2) / 2 - log_mass, 40)) / math.sqrt(2 * math.pi)
        for end in (low, high)
    )
    mean = np.clip(at_low - at_high, low, high)
    variance = np.clip(1 + low * at_low - high * at_high - mean**2, 0, 1)
    return log_mass, sign * mean, variance
