"""Records, decoy rate and error: any two give the third."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import scipy

from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.inject.domains import arguments
from chary.inject.mechanisms.direct import epsilon_for, genuine_for


@dataclass(frozen=True)
class Plan:
    records: int
    """Genuine records to collect."""
    rows: int
    """Rows after mixing."""
    genuine: float
    epsilon: float | None
    """None for appended decoys and for numbers in a range."""
    error: float
    """The informed estimator's root mean squared error at worst: in any one share, or the mean."""
    blind_floor: float
    """The error that remains at any sample size, if the decoys could be anything."""


def plan(
    categories: int | None = None,
    *,
    bounds: tuple[float, float] | None = None,
    error: float | None = None,
    records: int | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
    replace: bool = True,
) -> Plan:
    """Size uniform decoys, for the shares of `categories` categories or a mean within `bounds`.

    Give two of: the target `error`, the number of `records`, and the `genuine` share or `epsilon`.
    Without a share, the plan has as many decoys as the target allows.
    """
    if (categories is None) == (bounds is None):
        raise InputError("Give either the number of categories, or the range of a number.")
    given = [error, records, genuine, epsilon]
    if sum(each is not None for each in given) != 2 or None not in (genuine, epsilon):
        raise InputError(
            "Give exactly two of: the error, the number of records, "
            "and the genuine share or epsilon."
        )
    size = None if categories is None else arguments.category_count(categories)
    low, high = (0.0, 1.0) if bounds is None else checks.interval(bounds, "bounds")
    private = size if replace else None
    if epsilon is not None:
        if private is None:
            raise UnsafeParameters(
                "Only replacing categories has an epsilon; appended rows and ranges have none. "
                "Give the genuine share instead."
            )
        genuine = genuine_for(epsilon, private)

    def one_record(share: float) -> float:
        """The error, times the root of the number of genuine records."""
        return (high - low) * math.sqrt(_variance(share, size) * (1 if replace else share)) / share

    def records_for(share: float, target: float) -> int:
        needed = one_record(share) / checks.positive(target, "error")
        if needed > math.sqrt(arguments.MAX_RECORDS):
            raise InputError(f"That error would take over {arguments.MAX_RECORDS:,} records.")
        return max(1, math.ceil(needed**2))

    if genuine is None:
        assert error is not None and records is not None
        if (clean := records_for(1.0, error)) > arguments.record_count(records):
            raise InputError(
                f"Even with no decoys, an error of {error:g} takes {clean:,} records. "
                "Collect more, or accept a larger error."
            )
        allowed = error * math.sqrt(records)
        genuine = _least_share(lambda share: one_record(share) <= allowed)
    genuine = arguments.share(genuine)
    records = (
        records_for(genuine, error or 0) if records is None else arguments.record_count(records)
    )
    return Plan(
        records=records,
        rows=records if replace else round(records / genuine),
        genuine=genuine,
        epsilon=None if private is None else epsilon_for(genuine, private),
        error=one_record(genuine) / math.sqrt(records),
        blind_floor=(high - low) * min(1.0, (1 - genuine) / genuine) / 2,
    )


def _least_share(suffices: Callable[[float], bool]) -> float:
    """By bisection, which unlike a root finder always ends on the side that suffices."""
    low, high = 1e-12, 1.0
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high


def _variance(genuine: float, categories: int | None) -> float:
    """n·α² times the worst mean squared error, for a share or for a mean between 0 and 1."""
    if categories is None or categories == 2:
        return 0.25  # reached by a coin, which is also the coarsest grid that a range can have
    empty = (1 - genuine) / categories
    likeliest = min(0.5, genuine + empty)
    # The projection takes one amount from every share, to pay for the noise that it leaves in the
    # empty categories. That amount is largest when they are many.
    return likeliest * (1 - likeliest) + empty * (1 - empty) * _projection_shift(categories) ** 2


@cache
def _projection_shift(categories: int) -> float:
    """The t, in standard deviations, with t = (K - 2)·E(Z - t)₊."""

    def surplus(shift: float) -> float:
        tail = math.exp(-(shift**2) / 2) / math.sqrt(math.tau) - shift * scipy.special.ndtr(-shift)
        return float((categories - 2) * tail - shift)

    return float(scipy.optimize.brentq(surplus, 0, 10))
