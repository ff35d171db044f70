"""The number of rows is public, so a planned budget must say little about the request."""

import math


def coarsely(rows: float) -> int:
    """Round up to 1, 1.5, 2, 3, 4, 6 or 8 times a power of ten."""
    unit = 10 ** max(1, math.floor(math.log10(rows)))
    return next(int(step * unit) for step in (1, 1.5, 2, 3, 4, 6, 8, 10) if step * unit >= rows)
