"""Categories as points of an affine geometry, each reported as a hyperplane through it.

A code is a point whose coordinates are its `digits` in base `prime`. A report is a random direction
and the point's position along it: direction·prime + position. Any two points share the same
fraction of their hyperplanes, as in projective geometry response (Feldman, Nelson, Nguyen and
Talwar, 2022). With one digit there is one direction, and the report is the code itself.

Direction 0 reads the top digit alone. Direction 1 + d·prime + a is direction d on the lower digits,
plus a times the top digit.
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from chary.core import checks
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.core.types import Flags, Floats, Indices
from chary.inject.domains.arguments import MAX_CATEGORIES

_BLOCK = 1 << 15  # reports whose arithmetic stays in the cache


class Hyperplanes(msgspec.Struct, frozen=True, tag="hyperplanes"):
    prime: int
    digits: int

    def __post_init__(self) -> None:
        checks.whole(self.prime, "The prime", 2, MAX_CATEGORIES)
        checks.whole(self.digits, "The number of digits", 1, MAX_CATEGORIES.bit_length())
        checks.require(self.digits == 1 or _is_prime(self.prime), f"{self.prime} is not prime.")

    @property
    def directions(self) -> int:
        return int(self.prime**self.digits - 1) // (self.prime - 1)

    @property
    def reports(self) -> int:
        return self.directions * self.prime

    @property
    def dilution(self) -> float:
        """All reports, over those that one value can give."""
        return self.prime

    @property
    def overlap(self) -> float:
        """The fraction of one value's reports that another can give too."""
        return (self.directions - 1) // self.prime / self.directions

    def draw(self, codes: Indices, coins: Coins) -> Indices:
        reports = np.empty(len(codes), np.int64)
        for start in range(0, len(codes), _BLOCK):
            own = codes[start : start + _BLOCK]
            directions = coins.integers(self.directions, len(own))
            reports[start : start + _BLOCK] = self._through(own, directions)
        return reports

    def passes_through(self, reports: Indices, code: int) -> Flags:
        return np.asarray(self._through(np.array([code]), reports // self.prime) == reports)

    def _through(self, codes: Indices, directions: Indices) -> Indices:
        """The report of each code along its direction. NumPy's // is far faster than its %."""
        prime = self.prime
        whole: Any = np.int32 if self.digits * prime**2 < 2**31 else np.int64
        position, rest, codes = whole(0), directions.astype(whole), codes.astype(whole)
        for place in reversed(range(self.digits)):
            digit, lower = codes // prime**place, (rest - 1) // prime
            position = position + digit * ((rest - 1 - lower * prime) * (rest > 0) + (rest == 0))
            codes, rest = codes - digit * prime**place, lower
        return np.asarray(directions * prime + (position - position // prime * prime))

    def totals(self, reports: Indices, weights: Floats | None, categories: int) -> Floats:
        """For each code, the summed weight of the hyperplanes through it.

        Fixing the top digit turns every report into one of a geometry with a digit less, where
        reports merge. So the work is at most about `prime` steps a category and digit.
        """
        prime = self.prime
        if self.digits == 1 or self.reports <= len(reports):
            weights = np.bincount(reports, weights, self.reports).astype(float)
            reports = np.arange(self.reports)
        # One row of `sums`, and one of `totals`, for each setting of the digits fixed so far.
        sums, totals = (np.ones(len(reports)) if weights is None else weights)[None], np.zeros(1)
        for place in reversed(range(self.digits)):
            values, flat = min(prime, -(-categories // prime**place)), reports < prime
            own = np.zeros((prime, len(sums)))
            np.add.at(own, reports[flat], sums[:, flat].T)
            totals = (totals + own[:values]).T.ravel()
            if place:
                width = Hyperplanes(prime, place).reports
                sums = self._fix_top_digit(reports[~flat], sums[:, ~flat], values, width)
                reports = np.arange(width)
        return totals[:categories]

    def _fix_top_digit(self, reports: Indices, sums: Floats, values: int, width: int) -> Floats:
        prime, rows = self.prime, len(sums)
        merged, block = np.zeros((values, rows * width)), max(_BLOCK // rows, 4 * width)
        for start in track(range(0, len(reports), block), "Decoding", -(-len(reports) // block)):
            part, weights = reports[start : start + block], sums[:, start : start + block].ravel()
            direction = part // prime
            lower = (direction - 1) // prime
            position = (part - direction * prime).astype(np.int32)
            factor = (direction - 1 - lower * prime).astype(np.int32)
            starts = (np.arange(rows)[:, None] * width + lower * prime).astype(np.int32)
            for value in range(values):
                merged[value] += np.bincount((starts + position).ravel(), weights, rows * width)
                position -= factor
                position += (position >> 31) & prime
        return merged.reshape(values, rows, width).swapaxes(0, 1).reshape(-1, width)


def geometries(categories: int, epsilon: float) -> list[Hyperplanes]:
    """Those worth comparing. The variance is least for a prime near e^ε + 1."""
    ideal = min(math.ceil(math.exp(epsilon) + 1), categories)
    found = []
    for prime in [
        *_first_primes(range(ideal - 1, 1, -1)),
        *_first_primes(range(ideal, categories)),
    ]:
        digits = next(count for count in range(2, 64) if prime**count >= categories)
        found.append(Hyperplanes(prime, digits))
    return found


def _first_primes(numbers: Iterable[int]) -> Iterable[int]:
    return islice(filter(_is_prime, numbers), 3)


def _is_prime(number: int) -> bool:
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))
