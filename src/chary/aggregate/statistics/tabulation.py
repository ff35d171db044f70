"""A site's table as the words of its statistics."""

import logging
import os
from typing import Any

import numpy as np

from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.query import Column
from chary.aggregate.statistics.words import (
    ROWS,
    SITES,
    VALUE_BITS,
    Place,
    Signed,
    Words,
    as_digits,
)
from chary.core.categories import MISSING, Vocabulary, category_key, distinct
from chary.core.errors import InputError, listing
from chary.core.randomness import Coins
from chary.core.tables import Table, as_table, read_table
from chary.core.types import Floats, Indices

log = logging.getLogger("chary.aggregate")

_LIMB_BITS, _LIMBS = 16, 4
# Sums of this many rows' products of limbs are exact in float64, in which `bincount` adds.
_ROWS_AT_ONCE = 1 << 16
_EXACT_TO = 1e-6
_VARIED = 10


def tabulate(plan: Plan, data: Any) -> Signed:
    """The words of a data frame, a mapping of columns or a table's file, with any noise added."""
    layout = Words(plan)
    names = [column.name for column in layout.query.columns]
    table = (
        read_table(data, expect=names) if isinstance(data, str | os.PathLike) else as_table(data)
    )
    words = np.zeros(layout.length, np.int64)
    strata, count = layout.strata(words), layout.query.strata
    codes = {c.name: _codes(table, c, plan) for c in layout.query.columns if c.categories}
    stratum, lacking = np.zeros(len(table), np.intp), np.zeros(len(table), bool)
    for column in layout.query.splitting:
        stratum = stratum * column.bins + codes[column.name]
        lacking |= codes[column.name] < 0
    stratum[lacking] = count - 1
    strata[:, ROWS] = np.bincount(stratum, minlength=count) * layout.unit
    for place in layout.places:
        column, bins = place.column, None
        if column.categories:
            present = codes[column.name] >= 0
            where, bins = stratum[present], codes[column.name][present]
        else:
            values = _numbers(table, column, plan)
            present = ~np.isnan(values)
            where, values = stratum[present], values[present]
            _write_moments(strata, place, layout, plan, values, where)
            if column.bins:
                bins = np.searchsorted(column.edges[1:-1], values, "right")
        if bins is not None:
            counts = np.bincount(where * column.bins + bins, minlength=count * column.bins)
            strata[:, place.bins] = counts.reshape(count, -1) * layout.unit
    if layout.noise:
        words += layout.noise.sample(len(words), Coins()).astype(np.int64)
    words[SITES] = 1
    return words


def _codes(table: Table, column: Column, plan: Plan) -> Indices:
    """Each row's category, or -1 if it has none."""
    values, positions = distinct(table.raw(column.name))
    vocabulary = Vocabulary(column.categories)
    codes = np.array([vocabulary.code(value) for value in values], np.intp)
    strays = [i for i in np.flatnonzero(codes < 0) if category_key(values[i]) != MISSING]
    if strays:
        row = int(np.isin(positions, strays).argmax())
        fault = (
            f"{table.where(row)}, column {column.name!r}: {str(values[positions[row]])[:40]!r} "
            f"is not among the plan's categories, {listing(list(map(str, column.categories)))}."
        )
        if not plan.privacy:
            raise InputError(f"{fault} Mend it, or add it to the plan.")
        log.warning("%s Such cells count as missing.", fault)  # A refusal would betray the row.
    return codes[positions]


def _numbers(table: Table, column: Column, plan: Plan) -> Floats:
    assert column.bounds is not None
    values, (low, high) = table.numbers(column.name), column.bounds
    outside = (values < low) | (values > high)
    if not outside.any():
        return values
    row = int(outside.argmax())
    fault = (
        f"{table.where(row)}, column {column.name!r}: {values[row]:.15g} is outside the plan's "
        f"bounds of {low:.15g} to {high:.15g}."
    )
    if not plan.clip:
        raise InputError(f"{fault} Mend it, widen the bounds, or let the plan `clip`.")
    log.warning("%s Such values are clipped (%d in all).", fault, outside.sum())
    return np.clip(values, low, high)


def _write_moments(
    strata: Signed, place: Place, layout: Words, plan: Plan, values: Floats, where: Indices
) -> None:
    (origin, step), count, unit = layout.grid(place.column), len(strata), layout.unit
    strata[:, place.count.start] = np.bincount(where, minlength=count) * unit
    if not len(values):
        return
    spread, peak = float(np.ptp(values)), float(np.abs(values).max())
    if layout.noise:
        # Only a gross mistake is refused here, since a refusal depends on the rows.
        drowned = step > spread and len(np.unique(values)) >= _VARIED
        scaled = np.clip((values - origin) / (step * unit), -1, 1)
        for span, part in [(place.sum, scaled), (place.squares, 2 * scaled**2 - 1)]:
            strata[:, span.start] = np.bincount(where, np.rint(part * unit), count)
    else:
        steps = np.rint(values / step)
        moved = float(np.abs(steps * step - values).max())
        drowned = moved > _EXACT_TO * (spread if spread > 1e-9 * peak else peak)
        sums = _exact_sums(steps.astype(np.int64) + (1 << VALUE_BITS), where, count)
        for span, numbers in zip((place.sum, place.squares), sums, strict=True):
            strata[:, span] = as_digits(numbers, span.stop - span.start, plan.roster_size)
    if drowned:
        raise InputError(
            f"The bounds of column {place.column.name!r} are so loose that rounding to steps of "
            f"{step:.2g} would drown its values. Give bounds closer to them."
        )


def _exact_sums(steps: Signed, where: Indices, count: int) -> tuple[list[int], list[int]]:
    """For each stratum, the sum of these numbers of up to 62 bits, and that of their squares."""

    def total(parts: Floats, rows: slice) -> Any:
        sums = np.bincount(where[rows], parts, count) if count > 1 else parts.sum(keepdims=True)
        return sums.astype(np.int64).astype(object)

    sums, squares = np.zeros((2, count), object)
    for start in range(0, len(steps), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        halves = steps[rows].astype("<i8").view("<u2").reshape(-1, _LIMBS)
        limbs = np.ascontiguousarray(halves.T, np.float64)
        for i, limb in enumerate(limbs):
            sums += total(limb, rows) << _LIMB_BITS * i
            for j in range(i, _LIMBS):
                squares += total(limb * limbs[j], rows) << _LIMB_BITS * (i + j) + (i != j)
    return sums.tolist(), squares.tolist()
