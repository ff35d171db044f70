"""Making results such as "<0.1" comparable with a second measurement of the same rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Floats


@dataclass(frozen=True)
class Readings:
    """One party's results, on an assay that says nothing past its `floor` and `ceiling`."""

    values: Floats
    sides: NDArray[np.int8]
    floor: float = -np.inf
    ceiling: float = np.inf

    @classmethod
    def of(cls, values: Floats, written: Floats, sides: NDArray[np.int8]) -> "Readings":
        """The limits are the extremes of all that was `written`, and not what a cell claims.

        Otherwise one "<1000" would put every other result past the limit, and so beyond check.
        """
        known = ~np.isnan(written)
        floor = written[known].min() if (sides[known] < 0).any() else -np.inf
        ceiling = written[known].max() if (sides[known] > 0).any() else np.inf
        return cls(values, sides, floor, ceiling)


def within_limits(first: Readings, second: Readings) -> tuple[Floats, Floats]:
    """Both results of each row, held to the same limits so that honest gaps stay symmetric.

    A "less than" or "more than" that the other side bears out counts as an equal result.
    """
    floor, ceiling = max(first.floor, second.floor), min(first.ceiling, second.ceiling)
    if floor >= ceiling:
        floor, ceiling = -np.inf, np.inf
    one, other = (np.clip(side.values, floor, ceiling) for side in (first, second))
    borne_out = (first.sides * (other - one) > 0) | (second.sides * (one - other) > 0)
    return np.where(borne_out, other, one), other
