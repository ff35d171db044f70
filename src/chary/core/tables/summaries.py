"""Rows that describe a table's records, and are none themselves: units, totals and averages.

One rule finds totals, whatever their label: a row is a summary if a record would hardly ever
repeat the other rows' statistics so well. It is skipped if it also looks unlike the records. If it
looks like them, it is refused, since only the user can tell.
"""

import math
import re
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

import numpy as np

from chary.core.errors import InputError
from chary.core.tables.cells import clean, is_missing, normal_name, readings
from chary.core.tables.table import Table
from chary.core.types import Floats, Indices

_Some: TypeAlias = slice | Indices

LAST_ROWS = 10
_CHANCE = math.log(1e-3)
# The chance of a record equalling the sum falls by about this factor with each further term.
_TERM = math.log(1 / 4)
_ODD, _MISMATCH = math.log(0.01), math.log(10)
_COLUMNS, _PATTERN_ROWS = 16, 200
_LABEL = re.compile(
    r"(grand |sub ?)?total[se]?|sum(me|a)?|average|avg|mean|median|overall|gesamt|durchschnitt"
    r"|mittelwert|moyenne|promedio|totaal|gemiddelde|razem|итого|合計|合计|总计|平均|합계"
)
# These may be a record's name, so they count only beside a row that is surely a summary.
_LESSER_LABEL = re.compile(r"min(imum)?|max(imum)?|count|n|sd|std|st(d|andard)? ?dev(iation)?")
_DASHES = re.compile(r"[-–—=:]+")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]")


def without_units(table: Table) -> Table:
    """The table without a first row of units or dashes, such as "-, mg, °C"."""
    if len(table) < 2:
        return table
    units = False
    for column in table.columns:
        if not (cell := clean(column[0])):
            continue
        below = set(map(clean, column[1:_PATTERN_ROWS]))
        numeric = _are_numbers(below)
        if cell in below or (cell == "-" and "+" in below):  # a level, or the mark of a gap
            if numeric:
                return table
        elif _DASHES.fullmatch(cell) or (numeric and _is_unit(cell, len(table.columns))):
            units = True
        elif not _BRACKETED.fullmatch(cell):
            return table
    return table.take(slice(1, None)) if units else table


def _is_unit(cell: str, width: int) -> bool:
    """Alone in its row, a word without brackets may as well be a value that was mistyped."""
    value = is_missing(cell) or readings(cell) or re.match(r"[<>≤≥~]", cell)
    return not value and len(cell) <= 20 and (width > 1 or bool(_BRACKETED.fullmatch(cell)))


def _are_numbers(cells: set[str]) -> bool:
    filled = [cell for cell in cells if not is_missing(cell)]
    return bool(filled) and all(map(readings, filled))


def without_totals(table: Table, *, whole: bool) -> Table:
    """The table without its rows of totals. Unless it is `whole`, earlier rows are gone."""
    rows = _Rows(table, whole)
    count = len(table)
    for start in range(max(2, count - LAST_ROWS), count):
        if found := rows.summaries(slice(start), range(start, count)):
            break
    else:
        found = rows.summaries(slice(1, None), [0]) if whole and count > 2 else []
    found = (rows.subtotals() if whole else []) or found
    if not found:
        return table
    records = np.delete(np.arange(count), found)
    if alike := [row for row in found if not rows.stands_out(row, records)]:
        raise InputError(
            f"{table.where(alike[0])} seems to hold totals or averages of other rows. Remove it, "
            "or if it is a record, move it among the others."
        )
    return table.take(records)


class _Rows:
    def __init__(self, table: Table, whole: bool) -> None:
        self.whole = whole
        self.labels = table.columns[:_COLUMNS]
        #: The cells and values of the first few columns of numbers.
        self.numbers = []
        middle = slice(1, max(2, min(_PATTERN_ROWS, len(table) - LAST_ROWS)))
        numeric = (i for i, c in enumerate(table.columns) if _are_numbers(set(c[middle])))
        for position in islice(numeric, _COLUMNS):
            with suppress(InputError):  # unclear numbers are refused when they are asked for
                self.numbers.append((table.columns[position], table.lenient_numbers(position)))

    def summaries(self, records: slice, rows: range | list[int]) -> list[int]:
        """`rows` if one of them sums up `records`, and the rest hold other statistics, or notes."""
        certain = False
        for row in rows:
            fits = [
                _fit(values[records], values[row], cells[row], self.whole)
                for cells, values in self.numbers
                if np.isfinite(values[row])
            ]
            chance = sum(_MISMATCH if fit is None else fit for fit in fits)
            odd = self._is_odd(row, records)
            named = self._is_named(row, records) and (odd or fits.count(None) < len(fits))
            belongs = certain or self._is_named(row, records, _LESSER_LABEL)
            if named or chance + odd * _ODD < _CHANCE:
                certain = True
            elif None in fits or not belongs:
                return []
        return list(rows) if certain else []

    def subtotals(self) -> list[int]:
        """Rows that each sum the block above them, through to the end or to a grand total."""
        for _, values in self.numbers:
            terms = np.nan_to_num(values)
            sums, counts = np.r_[0, terms.cumsum()], np.r_[0, (terms != 0).cumsum()]
            found: list[int] = []
            start = 0
            while len(found) < 1000:
                near = np.isclose(terms[start:], sums[start:-1] - sums[start], rtol=1e-6, atol=0)
                hits = np.flatnonzero(near & (counts[start:-1] > counts[start]))
                if not len(hits):
                    break
                found.append(start + int(hits[0]))
                start = found[-1] + 1
            spare = counts[start] - 2 * len(found)
            if len(found) > 1 and spare * _TERM < _CHANCE and start >= len(terms) - 1:
                grand = start < len(terms) and math.isclose(terms[-1], sums[-2] / 2, rel_tol=1e-6)
                return found + [start] * grand
        return []

    def stands_out(self, row: int, records: _Some) -> bool:
        labelled = (self._is_named(row, records, label) for label in (_LABEL, _LESSER_LABEL))
        return self._is_odd(row, records) or any(labelled)

    def _is_odd(self, row: int, records: _Some) -> bool:
        """Whether a cell is empty, or is text, where no record's is."""
        return any(
            np.isnan(values[row]) and not np.isnan(values[records]).any()
            for _, values in self.numbers
        ) or any(not c[row].strip() and all(map(str.strip, c[records])) for c in self.labels)

    def _is_named(self, row: int, records: _Some, label: re.Pattern[str] = _LABEL) -> bool:
        return any(
            label.fullmatch(normal_name(c[row]).rstrip(":")) and c[row] not in c[records]
            for c in self.labels
        )


def _fit(records: Floats, value: float, cell: str, whole: bool) -> float | None:
    """The log of the chance that a record fits a statistic as `value` does; None if none fits."""
    values = records[np.isfinite(records)]
    if not len(values):
        return None
    total, mean, spread = values.sum(), values.mean(), values.std()
    decimals = re.search(r"[.,](\d+)\D*$", cell) if value % 1 else None
    rounding = max(0.5 * 10.0 ** -len(decimals[1] if decimals else ""), 1e-9 * abs(value))
    beyond = not values.min() - rounding <= value <= values.max() + rounding
    if abs(value - total) <= rounding + 1e-4 * abs(total) or (not whole and value > total > 0):
        return _TERM * (np.count_nonzero(values) - 1) if beyond else 0.0
    if not whole:
        rounding += 4 * spread / math.sqrt(len(values))
    if abs(value - mean) <= rounding and spread:
        lone_fraction = value % 1 and not (values % 1).any()
        chance = rounding / spread / (len(values) if lone_fraction else 1)
        return math.log(min(1, chance + np.mean(values == value)))
    others = values.min(), values.max(), len(values), spread, np.median(values)
    sample_spread = spread * math.sqrt(len(values) / max(1, len(values) - 1))
    return 0.0 if any(abs(value - each) <= rounding for each in (*others, sample_spread)) else None
