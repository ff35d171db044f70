"""Estimates by group where the grouping column holds decoys too.

Splitting the rows by that column would then blend the groups. Instead each record is given an
unbiased stand-in v for "is in the group", and u for "is in the group, times its value". The
estimate is Σu/Σv, and Fieller's interval holds the ratios r for which Σ(u - r·v) could be zero.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from chary.core.progress import track
from chary.core.types import Flags, Floats, Indices
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.shrinkage import onto_simplex
from chary.inject.mechanisms.schemes import Scheme

_METHOD = "informed, debiased together with the groups"
_TOO_FEW = "This group has too few genuine records to stand out from the decoys."


@dataclass(frozen=True)
class Crossing:
    members: Callable[[int], Indices]
    """The rows that speak for a group."""
    group_count: int
    group_rates: tuple[float, float]
    appended: bool
    weights: Floats
    confidence: float

    def frequencies(self, scheme: Scheme, codes: Indices) -> list[Estimate[Floats]]:
        def sums(rows: Indices | slice) -> list[Floats]:
            first, second = (scheme.totals(codes[rows], self.weights[rows] ** k) for k in (1, 2))
            return [first, second, second]

        floor, slope = scheme.rates
        value, low, high, clear = self._ratios(sums, slope, floor / (1 - slope or 1), (0, 1))
        value = onto_simplex(value)
        return self._estimates(value, np.minimum(low, value), np.maximum(high, value), clear)

    def means(
        self, values: Floats, genuine: float, decoy_mean: float, limits: tuple[float, float]
    ) -> list[Estimate[Floats]]:
        def sums(rows: Indices | slice) -> list[Floats]:
            weights = self.weights[rows]
            parts = weights * (values[rows] - decoy_mean)
            return list(np.array([[parts.sum()], [weights @ parts], [parts @ parts]]))

        shifted = limits[0] - decoy_mean, limits[1] - decoy_mean
        value, low, high, clear = self._ratios(sums, genuine, 0.0, shifted)
        value, low, high = (np.clip(each + decoy_mean, *limits) for each in (value, low, high))
        return self._estimates(value, low, high, clear)

    def _estimates(
        self, value: Floats, low: Floats, high: Floats, clear: Flags
    ) -> list[Estimate[Floats]]:
        return [
            Estimate(
                v if found else None, a, b, self.confidence, _METHOD, () if found else (_TOO_FEW,)
            )
            for v, a, b, found in zip(value, low, high, clear, strict=True)
        ]

    def _ratios(
        self,
        sums: Callable[[Indices | slice], list[Floats]],
        genuine: float,
        decoy_mean: float,
        limits: tuple[float, float],
    ) -> tuple[Floats, Floats, Floats, Flags]:
        """`sums` gives those of w·x, w²·x and w²·x² over some rows, for weights w and values x."""

        def moments(rows: Indices | slice) -> Floats:
            weights = self.weights[rows]
            return np.array(np.broadcast_arrays(weights.sum(), weights @ weights, *sums(rows)))

        groups = track(range(self.group_count), "Groups", self.group_count)
        within = np.stack([moments(self.members(group)) for group in groups], axis=1)
        strays, group_genuine = self.group_rates
        u = v = uu = uv = vv = np.zeros(within.shape[1:])
        for inside, (w, ww, wx, wwx, wwxx) in enumerate(
            [moments(slice(None))[:, None] - within, within]
        ):
            member = (inside - strays) / group_genuine
            # u = slope·x + constant
            if self.appended:
                slope, constant = inside / genuine, -strays * decoy_mean / genuine
            else:
                slope = member / genuine
                constant = -slope * (1 - genuine) * decoy_mean
            u, v = u + slope * wx + constant * w, v + member * w
            uu = uu + slope**2 * wwxx + 2 * slope * constant * wwx + constant**2 * ww
            uv, vv = uv + member * (slope * wwx + constant * ww), vv + member**2 * ww

        critical = float(scipy.special.ndtri((1 + self.confidence) / 2)) ** 2
        square, linear = v**2 - critical * vv, u * v - critical * uv
        clear = (square > 0) & (v > 0)
        square = np.where(clear, square, 1)
        reach = np.sqrt(np.maximum(linear**2 - square * (u**2 - critical * uu), 0))
        low = np.where(clear, (linear - reach) / square, -np.inf).clip(*limits)
        high = np.where(clear, (linear + reach) / square, np.inf).clip(*limits)
        return u / np.where(clear, v, 1), low, high, clear[:, 0]
