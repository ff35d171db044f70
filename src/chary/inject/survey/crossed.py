"""Estimates by group where the grouping column holds decoys too.

Splitting the rows by that column would then blend the groups. Instead each record is given an
unbiased stand-in v for "is in the group", and u for "is in the group, times its value". The
estimate is Σu/Σv, and Fieller's interval holds the ratios r for which Σ(u - r·v) could be zero.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from chary.core.types import Floats, Indices
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.frequencies import onto_simplex

_METHOD = "informed, debiased together with the groups"
_TOO_FEW = "This group has too few genuine records to stand out from the decoys."


@dataclass(frozen=True)
class Crossing:
    groups: Indices
    group_count: int
    group_genuine: float
    genuine: float
    appended: bool
    weights: Floats
    confidence: float

    def frequencies(self, codes: Indices, categories: int) -> list[Estimate[Floats]]:
        cells, shape = self.groups * categories + codes, (self.group_count, categories)
        first, second = (
            np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(float)
            for weights in (self.weights, self.weights**2)
        )
        value, low, high, clear = self._ratios(first, second, second, 1 / categories, (0, 1))
        value = onto_simplex(value)
        return [
            Estimate(v, np.minimum(a, v), np.maximum(b, v), self.confidence, _METHOD)
            if found
            else Estimate(None, a, b, self.confidence, _METHOD, (_TOO_FEW,))
            for v, a, b, found in zip(value, low, high, clear, strict=True)
        ]

    def means(
        self, values: Floats, decoy_mean: float, limits: tuple[float, float]
    ) -> list[Estimate[Floats]]:
        centred = values - decoy_mean
        terms = self.weights * centred, self.weights**2 * centred, (self.weights * centred) ** 2
        first, second, third = map(self._by_group, terms)
        shifted = limits[0] - decoy_mean, limits[1] - decoy_mean
        value, low, high, clear = self._ratios(first, second, third, 0.0, shifted)
        value, low, high = (np.clip(each + decoy_mean, *limits) for each in (value, low, high))
        return [
            Estimate(
                v if found else None, a, b, self.confidence, _METHOD, () if found else (_TOO_FEW,)
            )
            for v, a, b, found in zip(value, low, high, clear, strict=True)
        ]

    def _by_group(self, terms: Floats) -> Floats:
        return np.bincount(self.groups, terms, self.group_count).astype(float)[:, None]

    def _ratios(
        self, wx: Floats, wwx: Floats, wwxx: Floats, decoy_mean: float, limits: tuple[float, float]
    ) -> tuple[Floats, Floats, Floats, NDArray[np.bool_]]:
        """From each group's sums of w·x, w²·x and w²·x², for weights w and values x."""
        strays = (1 - self.group_genuine) / self.group_count
        sums = np.array(np.broadcast_arrays(
            self._by_group(self.weights), self._by_group(self.weights**2), wx, wwx, wwxx
        ))  # fmt: skip
        u = v = uu = uv = vv = np.zeros(wx.shape)
        for inside, (w, ww, wx, wwx, wwxx) in enumerate(
            [sums.sum(axis=1, keepdims=True) - sums, sums]
        ):
            member = (inside - strays) / self.group_genuine
            # u = slope·x + constant
            if self.appended:
                slope, constant = inside / self.genuine, -strays * decoy_mean / self.genuine
            else:
                slope = member / self.genuine
                constant = -slope * (1 - self.genuine) * decoy_mean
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
