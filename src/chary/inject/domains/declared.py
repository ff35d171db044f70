"""The declared values of a column.

A domain turns cells into codes, and codes into values. Genuine records and decoys are both written
from their codes, so no spelling or number format can tell them apart.
"""

import math
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from chary.core import checks
from chary.core.categories import MISSING, Vocabulary, category_key, distinct, spelling
from chary.core.errors import InputError, listing
from chary.core.tables import Table
from chary.core.tables.cells import is_plain_number
from chary.core.types import Floats, Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import full_numbers

BLANK = "(blank)"
"""The category that an empty cell belongs to, if it is declared."""
MAX_STEPS = 10**12


class Categories(msgspec.Struct, frozen=True, dict=True, tag="categories"):
    names: tuple[str | int, ...]

    def __post_init__(self) -> None:
        arguments.category_count(len(self.names))
        if self._are_codes:
            return
        spellings = Counter(map(spelling, self.names))
        if "" in spellings:
            raise InputError(f"A category has no name. For empty cells, declare {BLANK}.")
        if len(spellings) < len(self.names):
            raise InputError(f"The category {spellings.most_common(1)[0][0]!r} is declared twice.")

    def __str__(self) -> str:
        return f"{self.size:,} categories"

    @classmethod
    def of(cls, names: int | Iterable[Any]) -> Self:
        """From a list of categories, or from their number K for the codes 0 to K - 1."""
        if isinstance(names, Integral):
            return cls(tuple(range(arguments.category_count(int(names)))))
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputError(f"The categories must be a list, or their number, but are {names!r}.")
        whole = (int, np.integer)
        return cls(
            tuple(int(n) if isinstance(n, whole) and type(n) is not bool else str(n) for n in names)
        )

    @property
    def size(self) -> int:
        return len(self.names)

    @cached_property
    def levels(self) -> Floats:
        """The categories as numbers, such as 1 to 5."""
        return checks.numbers(self.names, "For a mean or a line, the categories", 1)

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.levels.min()), float(self.levels.max())

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and variance of a uniform draw."""
        return float(self.levels.mean()), float(self.levels.var())

    def on_grid(self) -> Self:
        return self

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.names)

    @cached_property
    def _are_codes(self) -> bool:
        return self.names == tuple(range(self.size))

    def encode(self, table: Table, name: str) -> Indices:
        column = table.raw(name)
        whole = column.dtype.kind in "iu"
        if whole and self._are_codes and column.min() >= 0 and column.max() < self.size:
            return column.astype(np.int64, copy=False)
        values, positions = distinct(column)
        spellings = list(map(spelling, values))
        if not any(spellings):
            raise InputError(f"{table.source}: the column {name!r} is empty.")
        codes = self.look_up(spellings)
        if (codes < 0).any() and table.is_numeric(name) and table.has_decimal_commas(name):
            as_numbers = self.look_up(list(map(spelling, table.numbers(name, spellings).tolist())))
            codes = np.where(codes < 0, as_numbers, codes)
        if (codes < 0).any():
            row = int((codes[positions] < 0).argmax())
            place = f"{table.where(row)}, column {name!r}"
            if not spellings[positions[row]]:
                raise InputError(
                    f"{place} has no value. Fill such rows in, remove them, or declare the "
                    f"category {BLANK}."
                )
            unknown = [
                each for each, code in zip(spellings, codes, strict=True) if code < 0 and each
            ]
            raise InputError(
                f"{place}: {spellings[positions[row]][:40]!r} is an unknown category. The declared "
                f"ones are {listing(list(map(str, self.names)))}. Correct the cells, or also "
                f"declare {listing(unknown)}."
            )
        return np.asarray(codes[positions])

    def look_up(self, spellings: list[str]) -> Indices:
        """The code of each spelling, or -1. An exact match wins over one of another case."""
        codes = self._vocabulary.codes(spellings)
        for place in np.flatnonzero(codes < 0).tolist():
            if category_key(spellings[place]) == MISSING:
                codes[place] = self._vocabulary.code(BLANK)
        return codes

    def decode(self, codes: Indices) -> NDArray[Any]:
        if self._are_codes:
            return codes
        whole = all(isinstance(name, int) for name in self.names)
        return np.array(self.names, None if whole else object)[codes]


def observed_categories(table: Table, name: str) -> tuple[list[str], Indices]:
    """The categories that occur in a column, each in its commonest spelling, and each row's."""
    values, positions = distinct(table.raw(name))
    spellings = list(map(spelling, values))
    if not any(spellings):
        raise InputError(f"{table.source}: the column {name!r} is empty.")
    meanings = list(map(category_key, spellings))
    labels = {
        meanings[i]: spellings[i] if meanings[i] else BLANK
        for i in np.argsort(np.bincount(positions))
    }
    ordered = sorted(labels, key=lambda key: (0, float(key)) if is_plain_number(key) else (1, key))
    code_of = {meaning: code for code, meaning in enumerate(ordered)}
    return [labels[m] for m in ordered], np.array([code_of[m] for m in meanings])[positions]


class Range(msgspec.Struct, frozen=True, tag="range"):
    """The values that a number can take.

    Args:
        low: The lowest.
        high: The highest.
        step: Values are rounded to this grid. Without one, a release that looks like the column
            takes whole numbers only.
    """

    low: float
    high: float
    step: float | None = None

    def __post_init__(self) -> None:
        checks.interval((self.low, self.high), "The ends of a range")
        if self.step is not None:
            steps = self.width / checks.positive(self.step, "The step of a range")
            if not 0.5 < steps <= MAX_STEPS or abs(steps - round(steps)) > 1e-3:
                raise InputError(
                    f"The range from {self.low:g} to {self.high:g} must be a whole number of steps "
                    f"of {self.step:g}, and at most {MAX_STEPS:,} of them."
                )

    @property
    def size(self) -> int:
        return round(self.width / (self.step or 1)) + 1

    def __str__(self) -> str:
        return f"numbers from {self.low:g} to {self.high:g}"

    @classmethod
    def of(cls, ends: "tuple[float, float] | Range", name: str) -> "Range":
        return ends if isinstance(ends, Range) else cls(*checks.interval(ends, name))

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and variance of a uniform draw: from the grid, or else continuous."""
        return (self.low + self.high) / 2, self.width * (self.width + 2 * (self.step or 0)) / 12

    def on_grid(self, values: Floats | None = None) -> "Range":
        """As `for_values`, where values must be rounded to a step.

        :meta private:
        """
        found = self.for_values(np.zeros(1) if values is None else values)
        if found.step is None:
            raise InputError(
                f"The range from {self.low:g} to {self.high:g} needs a step, such as 0.1. Values "
                "and decoys are rounded to it alike, so no digit tells them apart."
            )
        return found

    def read(self, table: Table, name: str) -> Floats:
        values = full_numbers(table, name)
        outside = (values < self.low) | (values > self.high)
        if outside.any():
            row = int(outside.argmax())
            raise InputError(
                f"{table.where(row)}, column {name!r}: {values[row]:g} is outside the declared "
                f"range from {self.low:g} to {self.high:g}."
            )
        return values

    def for_values(self, values: Floats) -> "Range":
        """This range, with a step of 1 if it has none and all is whole.

        :meta private:
        """
        whole = not (np.append(values, [self.low, self.high]) % 1).any()
        fits = self.width <= MAX_STEPS
        return Range(self.low, self.high, 1.0) if self.step is None and whole and fits else self

    def encode(self, table: Table, name: str) -> Indices:
        return np.rint((self.read(table, name) - self.low) / (self.step or 1)).astype(np.int64)

    def decode(self, codes: Indices) -> NDArray[Any]:
        step = self.step or 1
        ends = (Decimal(repr(float(number))).normalize() for number in (self.low, step))
        decimals = max(-int(number.as_tuple().exponent) for number in ends)
        values = (self.low + step * codes.astype(float)).clip(self.low, self.high)
        if decimals <= 0 and math.hypot(self.low, self.high) < 2**62:
            return np.asarray(values, np.int64)
        return np.asarray(values.round(max(decimals, 0)).clip(self.low, self.high) + 0.0)


Domain: TypeAlias = Categories | Range


def as_domain(declared: Domain | int | Iterable[Any]) -> Domain:
    return declared if isinstance(declared, Categories | Range) else Categories.of(declared)
