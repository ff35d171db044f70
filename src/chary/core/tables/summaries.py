"""Rows of totals and averages, which describe a table's records and are none themselves.

One rule finds them, whatever their label: a record would hardly ever repeat the other rows'
statistics so well. A row that also looks unlike the records is skipped. One that looks like them
is refused, since only the user can tell.
"""

import math
import re
from contextlib import suppress
from itertools import islice
from typing import NoReturn

import numpy as np

from chary.core.errors import InputError
from chary.core.tables.cells import all_numbers, clean
from chary.core.tables.table import Table
from chary.core.types import Floats, Indices

_LAST_ROWS, _EDGE_ROWS, _COLUMNS = 12, 1000, 16
# Logarithms: the chance that counts as hardly ever, that of a record with a cell unlike all the
# others', the factor for each further term of a sum, and that for a value which fits nothing.
_RARE, _ODD, _TERM, _MISFIT = np.log([1e-3, 0.02, 1 / 16, 10]).tolist()
_SELDOM = math.log(0.1)
_TOTAL = re.compile(
    r"\b((sub|grand ?)?total[se]?|sum(me|a)?|gesamt\w*|total général|totaal|razem|итого"
    r"|all|overall|net)\b|[合総总小][計计]|합계"
)
_AVERAGE = re.compile(
    r"\b(average|avg|mean|median|durchschnitt|mittelwert|moyenne|promedio)\b|平均"
)
_STATISTIC = re.compile(
    r"min(imum)?|max(imum)?|count|n|sd|sem?|r?sd ?%|%? ?cv ?%?|st\w* ?dev\w*|std"
)


def without_totals(table: Table, *, first: bool, last: bool) -> Table:
    """A piece of a file without its totals. It may be the `first` piece, the `last`, or both."""
    count = len(table)
    whole = first and last and count <= 2 * _EDGE_ROWS
    edges = np.arange(count)
    if not whole:
        edges = np.union1d(edges[: _EDGE_ROWS * first], edges[count - _EDGE_ROWS * last :])
    if len(edges) < 2:
        return table
    rows = _Rows(table.take(edges), whole)
    found = rows.subtotals()
    if last:
        found += rows.footer(found)
    if first and not found and len(edges) > 2:
        found = [0] if rows.sums_up(0, np.arange(1, len(edges))) else []
    return table.take(np.delete(np.arange(count), edges[found])) if found else table


class _Rows:
    """The rows of a table, or unless it is `whole`, those at its two ends."""

    def __init__(self, table: Table, whole: bool) -> None:
        self.table, self.whole = table, whole
        self.labels = table.columns[:_COLUMNS]
        self.numbers: list[Floats] = []
        start = int(len(table) > 3)
        inner = slice(start, max(start + 1, min(30, len(table) - _LAST_ROWS)))
        numeric = (i for i, column in enumerate(table.columns) if all_numbers(column[inner]))
        for position in islice(numeric, _COLUMNS):
            with suppress(InputError):  # unclear numbers are refused when they are asked for
                self.numbers.append(table.lenient_numbers(position))

    def footer(self, subtotals: list[int]) -> list[int]:
        """The last rows, from the first that sums up those above it."""
        count = len(self.table)
        for start in range(max(1, count - _LAST_ROWS, *(row + 1 for row in subtotals)), count):
            records = np.delete(np.arange(start), subtotals)
            tail = range(start, count)
            lead = next((row for row in tail if not self._is_statistic(row, records)), None)
            if lead is None:
                continue
            rest = [row for row in range(lead + 1, count) if not self._is_marked(row, records)]
            if (not rest or self._is_named(lead)) and self.sums_up(lead, records):
                if rest:
                    self._refuse(lead)
                return list(tail)
        # A grand total over subtotals that nothing marks is half of what stands above it.
        halves = (v[-1] == np.nansum(v[:-1]) / 2 and v[-1] not in v[:-1] for v in self.numbers)
        if not subtotals and self._label(count - 1, _TOTAL) and any(halves):
            self._refuse(count - 1, "the total of subtotals above it. Remove them all.")
        return []

    def subtotals(self) -> list[int]:
        """Two or more marked rows that each sum up the block above them."""
        named = np.zeros(len(self.table), bool)
        for column in self.labels:
            texts = {c for c in set(column) if not c[-1:].isdigit() and _names_a_summary(c)}
            named |= np.fromiter(map(texts.__contains__, column), bool)
        blank = np.array([not cell.strip() for cell in self.labels[0]])
        rows = np.flatnonzero(named if named.sum() > 1 else blank).tolist()
        found, chance = [], 0.0
        for before, row in zip([-1, *rows], rows[:200], strict=False):
            block = slice(before + 1, row)
            fits = [_chance(values[block], values[row], True) for values in self._filled(row)]
            if chances := [each for each in fits if each is not None]:
                found.append(row)
                chance += min(chances)
        if len(found) < max(2, min(len(rows), 200) - 2):
            return []
        if self.whole and named[found].all() and chance < 0 and len(rows) <= 200:
            return found
        if chance < 1.5 * _RARE:
            self._refuse(found[0], "a subtotal. Remove all such rows.")
        return []

    def sums_up(self, row: int, records: Indices) -> bool:
        """Whether `row` is surely a summary of `records`. If it only seems so, it is refused."""
        odd = self._is_odd(row, records)
        total, average = (self._label(row, words, records) for words in (_TOTAL, _AVERAGE))
        chances = [_chance(v[records], v[row], self.whole) for v in self._filled(row)]
        chance = sum(_MISFIT if each is None else each for each in chances)
        if total or (average and not self._continues_a_count(row, records)):
            fits = [_fits(values[records], values[row], self.whole) for values in self._filled(row)]
            plain = _TOTAL.fullmatch(total.casefold()) or (average and not self.whole)
            # A word inside a longer text proves little, so it needs a fit that few records have.
            alone = plain or _AVERAGE.fullmatch(average.casefold())
            fit = any(fits) if alone else any(each and each < _SELDOM for each in chances)
            if (fit and all(fits)) or (odd and (fit or plain)):
                return True
            # In lower case, "total" is as likely a category.
            if fit or (plain and not total.islower() and self._has_digits(row)):
                self._refuse(row)
        if chance + odd * _ODD < _RARE:
            beyond = any(v[row] > np.nanmax(v[records], initial=0) for v in self._filled(row))
            if odd and beyond and chance < _RARE:
                return True
            self._refuse(row)
        return False

    def _filled(self, row: int) -> list[Floats]:
        return [values for values in self.numbers if np.isfinite(values[row])]

    def _has_digits(self, row: int) -> bool:
        return any(re.search(r"\d", column[row]) for column in self.labels)

    def _continues_a_count(self, row: int, records: Indices) -> bool:
        steps = (np.diff(values[[*records[-3:], row]]) for values in self._filled(row))
        return any((each == 1).all() for each in steps)

    def _is_odd(self, row: int, records: Indices) -> bool:
        """Whether a cell is empty, or is text, where no record's is."""
        return any(
            np.isnan(values[row]) and not np.isnan(values[records]).any() for values in self.numbers
        ) or any(not c[row].strip() and all(map(str.strip, c[records])) for c in self.labels)

    def _is_named(self, row: int) -> bool:
        return any(_names_a_summary(column[row]) for column in self.labels)

    def _is_marked(self, row: int, records: Indices) -> bool:
        return self._is_named(row) or self._is_odd(row, records) or self._is_statistic(row, records)

    def _is_statistic(self, row: int, records: Indices) -> bool:
        return bool(_STATISTIC.fullmatch(self._label(row, _STATISTIC, records).casefold()))

    def _label(self, row: int, words: re.Pattern[str], records: Indices | None = None) -> str:
        """A cell of `row` that holds one of `words`, and that none of `records` has."""
        for column in self.labels:
            name = clean(column[row]).rstrip(":.")
            if _holds(name, words) and (records is None or column[row] not in column[records]):
                return name
        return ""

    def _refuse(self, row: int, what: str = "") -> NoReturn:
        what = what or (
            "totals or averages of other rows. Remove it, or if it is a record, move it among "
            "the others."
        )
        raise InputError(f"{self.table.where(row)} seems to hold {what}")


def _holds(cell: str, words: re.Pattern[str]) -> bool:
    """Whether a short text holds one of `words`, other than as the value in "pooling=mean"."""
    return len(cell) < 40 and bool(words.search(cell.casefold().partition("=")[0]))


def _names_a_summary(cell: str) -> bool:
    return _holds(cell, _TOTAL) or _holds(cell, _AVERAGE)


def _fits(records: Floats, value: float, whole: bool) -> bool:
    """Whether a labelled value is the records' sum, allowing for their rounding, or an average."""
    values = records[np.isfinite(records)]
    return len(values) > 0 and (
        abs(value - values.sum()) <= 0.02 * np.abs(values).sum()
        or math.isclose(value, np.median(values))
        or _chance(values, value, whole) is not None
    )


def _chance(records: Floats, value: float, whole: bool) -> float | None:
    """The log of the chance that a record is as near to the sum or the mean, if `value` is near."""
    values = records[np.isfinite(records)]
    if not len(values):
        return None
    largest, total, spread = np.abs(values).max(), values.sum(), values.std()
    if not whole:  # the ends of a long table give only the size of its sum, and its rough mean
        if abs(value) > max(10 * largest, abs(total)) > 0:
            return float(2 * _RARE)
        return 0.0 if abs(value - values.mean()) <= 4 * spread / math.sqrt(len(values)) else None
    rounding, terms = _last_place(np.r_[values, value]), np.count_nonzero(values)
    # Values may be shown rounded, and summed in full. A halving series only comes near its sum.
    slack = min(rounding * math.sqrt(terms), abs(value) / 300) if abs(value) > 2.1 * largest else 0
    if abs(value - total) <= max(slack, 1e-9 * largest):
        if not value or value in values:
            return 0.0
        unit = max(np.gcd.reduce(np.round(values / rounding).clip(-1e18, 1e18).astype(np.int64)), 1)
        bonus = _TERM * (terms - 2) if abs(value) > largest else 0
        return min(0.0, math.log(unit * rounding / max(abs(value), spread)) + bonus)
    rounding = _last_place(np.r_[value])
    if abs(value - values.mean()) <= 0.51 * rounding and spread:
        lone_fraction = value % 1 and not (values % 1).any()
        chance = rounding / 2 / spread / (len(values) if lone_fraction else 1)
        return math.log(min(1, chance + np.mean(values == value)))
    return None


def _last_place(values: Floats) -> float:
    """The worth of the last decimal that any of `values` uses."""
    places = (10.0**-digits for digits in range(9) if (values.round(digits) == values).all())
    return next(places, 1e-9)
