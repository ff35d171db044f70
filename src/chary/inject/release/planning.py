"""Records, privacy and error: any two give the third."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.inject.domains import arguments
from chary.inject.domains.declared import Categories, Domain, Range
from chary.inject.mechanisms.direct import genuine_for
from chary.inject.mechanisms.schemes import Scheme, advice, best_scheme, direct_scheme


@dataclass(frozen=True)
class Plan:
    """What `plan` found.

    Args:
        records: Genuine records to collect.
        rows: Rows after mixing.
        genuine: The genuine share of a release that looks like the column. If the scheme is not
            direct encoding, that release has the same ε for categories, and the same error for a
            number.
        epsilon: None for appended rows, and for a number whose step is not known.
        error: The root mean squared error at the worst truth: in any one share, or in the mean.
        blind_floor: The error that would remain at any size, if that share were genuine and the
            decoys could be anything.
        scheme: The scheme that the plan is for. None where there is no ε.
        notes: How direct encoding compares with the best scheme, where they differ.
    """

    records: int
    rows: int
    genuine: float
    epsilon: float | None
    error: float
    blind_floor: float
    scheme: Scheme | None
    notes: tuple[str, ...]
    _solve: Callable[..., "Plan"] = field(repr=False, compare=False)

    def alternatives(self) -> list["Plan"]:
        """Plans that reach the same error with more and with less privacy."""
        if self.scheme is None or self.epsilon is None or self.epsilon > 10:
            shares = np.linspace(min(0.1, self.genuine), 0.999, 40).tolist()
            return [self._solve(error=self.error, genuine=share) for share in shares]
        levels = np.geomspace(self.epsilon / 3, self.epsilon * 3, 40).clip(0, 30).tolist()
        return [self._solve(error=self.error, epsilon=level) for level in levels]


def plan(
    categories: int | None = None,
    *,
    bounds: tuple[float, float] | Range | None = None,
    error: float | None = None,
    records: int | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
    replace: bool = True,
    lookalike: bool = False,
) -> Plan:
    """The sample size, the privacy or the error, from the other two.

    The plan is for the most accurate scheme, unless the release must look like the column: with
    `lookalike`, with a `genuine` share, or when rows are appended.

    Args:
        categories: The number of categories, for their shares.
        bounds: For the mean of a number instead, its lowest and highest values, or a `Range`.
        error: The root mean squared error to meet.
        records: The number of genuine records.
        genuine: The share of genuine records. Give this or `epsilon`, or neither for as much
            privacy as the error allows.
        epsilon: The local differential privacy of one record.
        replace: Values are overwritten. Otherwise decoy rows are appended, which has no ε.
        lookalike: Every report must be a possible answer, as from `randomize`.
    """
    domain = _domain(categories, bounds)
    given = [error, records, genuine, epsilon]
    if sum(each is not None for each in given) != 2 or None not in (genuine, epsilon):
        raise InputError("Give exactly two of: `error`, `records`, and `genuine` or `epsilon`.")
    if epsilon is not None and not replace:
        raise UnsafeParameters("There is no epsilon for appended rows. Give `genuine` instead.")
    error = None if error is None else checks.positive(error, "error")
    records = None if records is None else arguments.record_count(records)
    return _solve(domain, replace, lookalike, error, records, genuine, epsilon)


def _domain(categories: int | None, bounds: tuple[float, float] | Range | None) -> Domain:
    if categories is not None and bounds is None:
        return Categories.of(arguments.category_count(categories))
    if categories is not None or bounds is None:
        raise InputError("Give either the number of `categories`, or the `bounds` of a number.")
    return Range.of(bounds, "bounds")


def _solve(
    domain: Domain,
    replace: bool,
    lookalike: bool,
    error: float | None = None,
    records: int | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
) -> Plan:
    width = domain.width if isinstance(domain, Range) else 1.0

    def among_decoys(share: float) -> float:
        """One record's error. For a number it is a coin's, the coarsest grid that it can have."""
        one = (
            Scheme(domain, share).error(1) if isinstance(domain, Categories) else width / 2 / share
        )
        return one * (1 if replace else math.sqrt(share))

    scheme, free = None, replace and not lookalike and genuine is None
    if genuine is None and epsilon is None:
        assert error is not None and records is not None
        if (clean := _records_for(among_decoys(1.0), error)) > records:
            raise InputError(
                f"Even with no decoys, an error of {error:g} takes {clean:,} records. "
                "Collect more, or accept a larger error."
            )
        allowed = error * math.sqrt(records)
        if free:
            epsilon = _least(lambda level: best_scheme(domain, level).error(1) <= allowed, 30)
        else:
            genuine = _least(lambda share: among_decoys(share) <= allowed, 1)
    if epsilon is not None:
        scheme = best_scheme(domain, epsilon) if free else direct_scheme(domain.on_grid(), epsilon)
        one_record, genuine = scheme.error(1), scheme.genuine
        if scheme.spread:
            listed = isinstance(domain, Categories)
            genuine = genuine_for(epsilon, domain.size) if listed else width / 2 / one_record
    else:
        assert genuine is not None
        one_record = among_decoys(genuine := arguments.share(genuine))
        if replace and (isinstance(domain, Categories) or domain.step):
            scheme = Scheme(domain, genuine)
    records = records or _records_for(one_record, error or 0)
    notes = advice(scheme, records) if scheme else ()
    if scheme and scheme.spread and isinstance(domain, Categories):
        needed = math.ceil(records * (among_decoys(genuine) / one_record) ** 2)
        notes = (f"With inject.randomize, or as a lookalike, it would take {needed:,} records.",)
    return Plan(
        records=records,
        rows=records if replace else round(records / genuine),
        genuine=genuine,
        epsilon=epsilon or (scheme.epsilon if scheme else None),
        error=one_record / math.sqrt(records),
        blind_floor=width * min(1.0, (1 - genuine) / genuine) / 2,
        scheme=scheme,
        notes=notes,
        _solve=partial(_solve, domain, replace, not free),
    )


def _records_for(one_record: float, error: float) -> int:
    if one_record / error > math.sqrt(arguments.MAX_RECORDS):
        raise InputError(f"That error would take over {arguments.MAX_RECORDS:,} records.")
    return max(1, math.ceil((one_record / error) ** 2))


def _least(suffices: Callable[[float], bool], high: float) -> float:
    """By bisection, which unlike a root finder always ends on the side that suffices."""
    low = 1e-9
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
