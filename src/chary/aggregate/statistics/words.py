"""Where each figure of a query stands among the integer words that the sites add up.

    | sites | stratum 0 | stratum 1 | ...
    a stratum:            | rows | column | column | ...
    a column of numbers:  | count | sum ... | squares ... | bins ... |
    one of categories:    | a count for each ... |

Exact sums are too long for one word, so they are written in base 256, a digit to a word. With
privacy each takes one word, and every word is scaled so that no row moves them all by more than
the plan's noise hides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.query import Column
from chary.core.errors import UnsafeParameters
from chary.core.randomness import Coins

Signed = NDArray[np.int64]

SITES, ROWS = 0, 0
VALUE_BITS = 61
# Room for 2⁴⁰ rows at each site.
_SUM_DIGITS, _SQUARE_DIGITS = 13, 21
_COARSEST_UNIT = 16


@dataclass(frozen=True)
class Place:
    """A column's words in a stratum. One of categories has only `bins`."""

    column: Column
    count: slice
    sum: slice
    squares: slice
    bins: slice


class Words:
    """The layout of a plan's statistics.

    Attributes:
        unit: What one row adds to a count.
    """

    def __init__(self, plan: Plan) -> None:
        assert plan.query is not None
        self.query, self.noise = plan.query, plan.noise
        self.places: list[Place] = []
        self.width, touched = 1, 1
        for column in self.query.columns:
            moments = (1, 1, 1) if self.noise else (1, _SUM_DIGITS, _SQUARE_DIGITS)
            spans = []
            for length in (*(moments if column.bounds else (0, 0, 0)), column.bins):
                spans.append(slice(self.width, self.width + length))
                self.width += length
                touched += bool(length)
            self.places.append(Place(column, *spans))
        self.length = 1 + self.query.strata * self.width
        # A row adds at most `unit` to each of `touched` words, so its L2 norm is within `steps`.
        self.unit = math.isqrt(self.noise.steps**2 // touched) if self.noise else 1
        if self.noise and self.unit < _COARSEST_UNIT:
            raise UnsafeParameters("Noise would drown this many columns. Raise `epsilon`.")

    def strata(self, words: Signed) -> Signed:
        """A view with one row for each stratum."""
        return words[1:].reshape(self.query.strata, self.width)

    def grid(self, column: Column) -> tuple[float, float]:
        """A value travels as a whole number of steps from an origin. Returns origin and step."""
        assert column.bounds is not None
        low, high = column.bounds
        if self.noise:
            return low / 2 + high / 2, (high - low) / 2 / self.unit
        # A power of two, so that any float not far below the bounds is on the grid.
        reach = math.ldexp(1, math.frexp(max(-low, high))[1])
        return -reach, math.ldexp(reach, -VALUE_BITS)


def as_digits(numbers: Sequence[int], length: int, sites: int) -> Signed:
    """Digits in base 256 whose sums over the sites show the total and nothing else.

    Plain digits would also show what was carried. So a large random amount moves from each digit
    to the one below, which leaves the number as it is.
    """
    plain = b"".join(number.to_bytes(length, "little") for number in numbers)
    digits = np.frombuffer(plain, np.uint8).reshape(-1, length).astype(np.int64)
    moved = Coins().integers(2**54 >> sites.bit_length(), (len(digits), length - 1))
    digits[:, :-1] += 256 * moved
    digits[:, 1:] -= moved
    return digits


def from_digits(digits: NDArray[Any]) -> int:
    return sum(digit << 8 * place for place, digit in enumerate(digits.tolist()))
