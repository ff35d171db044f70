"""What a category cell means, which columns hold numbers, and one-hot encoding."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from chary.core.tables.cells import (
    ABSENT,
    clean,
    is_missing,
    normal_name,
    readings,
)
from chary.core.types import Indices

MISSING = ""
# A reader of numbers takes these as missing, but each is also a fair name for a category.
_ALSO_NAMES = ("none", "na", "-")
# Without a sign in its exponent, "1E5" is more likely a well than a number.
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d\d?)?", re.ASCII)
_TRUTHS = {"false": "0", "true": "1"}


def spelling(value: object) -> str:
    """A cell or a Python value as text without padding. None and NaN are empty."""
    text = str(value)
    return MISSING if text in ABSENT and not isinstance(value, str) else clean(text)


def category_key(value: object) -> str:
    """One form for "Self-employed" and "self employed.", and for 1, "1.0" and True.

    Every way to write that there is no value gives `MISSING`.
    """
    text = spelling(value)
    return (_key if len(text) > 200 else _remembered_key)(text)


def _key(text: str) -> str:
    name = normal_name(text) if not _NUMBER.fullmatch(text.lower()) else text.lower()
    if is_missing(text) and name not in _ALSO_NAMES:
        return MISSING
    if _NUMBER.fullmatch(name) and len(name) < 28:  # Decimal keeps long ids exact
        return f"{(Decimal(name) + 0).normalize():f}"
    name = name.rstrip(".") or name
    return _TRUTHS.get(name) or name.encode(errors="replace").decode()


_remembered_key = lru_cache(1 << 14)(_key)


def distinct(column: NDArray[Any] | Sequence[Any]) -> tuple[list[Any], Indices]:
    """A column's different values, and for each row the position of its value among them."""
    if isinstance(column, np.ndarray):
        if (
            column.dtype.kind in "iu"
            and 0 <= column.min(initial=0) <= column.max(initial=0) < 2**20
        ):
            small = column.astype(np.intp, copy=False)
            present = np.bincount(small) > 0
            return np.flatnonzero(present).tolist(), (present.cumsum() - 1)[small]
        if column.dtype.kind in "biuf":
            values, positions = np.unique(column, return_inverse=True)
            if values.dtype.kind == "f" and values.dtype.itemsize < 8:
                values = values.astype(str).astype(np.float64)  # 0.1, and not 0.10000000149
            return values.tolist(), positions
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    position_of = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    return list(position_of), np.fromiter(map(position_of.__getitem__, cells), np.intp, len(cells))


class Vocabulary:
    """Listed categories, ready to look cells up in."""

    def __init__(self, categories: Iterable[object]) -> None:
        self._exact = {spelling(category): code for code, category in enumerate(categories)}

    @cached_property
    def loose(self) -> dict[str, int]:
        """The position for each `category_key`, or -1 if several categories share it."""
        loose: dict[str, int] = {}
        for name, code in self._exact.items():
            key = category_key(name)
            loose[key] = -1 if key in loose else code
        return loose

    def code(self, cell: object) -> int:
        """The category's position, or -1. Only its exact spelling tells "CO" from "Co"."""
        if (code := self._exact.get(spelling(cell))) is not None:
            return code
        return self.loose.get(category_key(cell), -1)

    def codes(self, column: NDArray[Any] | Sequence[Any]) -> Indices:
        values, positions = distinct(column)
        return np.fromiter(map(self.code, values), np.intp, len(values))[positions]


def tally(column: NDArray[Any] | Sequence[Any]) -> dict[str, int]:
    """How often each category occurs, under its usual spelling, the commonest first."""
    values, positions = distinct(column)
    counts = np.bincount(positions, minlength=len(values)).tolist()
    totals: Counter[str] = Counter()
    usual: dict[str, str] = {}
    for count, value in sorted(zip(counts, values, strict=True), key=lambda pair: -pair[0]):
        totals[usual.setdefault(category_key(value), spelling(value))] += count
    return dict(totals.most_common())


def one_hot(codes: Indices, width: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A row of `width` zeros for each code, with a 1 at the code. The code -1 sets none."""
    rows = np.zeros((len(codes), width), dtype)
    known = np.flatnonzero(codes >= 0)
    rows[known, codes[known]] = 1
    return rows


def holds_numbers(cells: Iterable[object]) -> bool:
    """Whether a column is one of numbers. Among many numbers, a few words are slips."""
    texts = {text for text in map(spelling, set(cells)) if not is_missing(text)}
    numbers = sum(bool(readings(text)) for text in texts)
    return numbers == len(texts) > 0 or numbers > max(8, 0.8 * len(texts))
