"""K-ary randomised response: keep a value with chance α, and otherwise draw one of all K anew."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.inject import checks
from chary.inject.checks import Codes
from chary.inject.columns import as_table
from chary.inject.domains import Categories

MAX_EPSILON = 30
_BLOCK = 1 << 15  # records whose coins stay in the cache


def epsilon_for(genuine: float, categories: int) -> float:
    """ε = ln(1 + αK/(1 - α)): the local differential privacy of uniform replacement."""
    genuine, categories = checks.share(genuine), checks.category_count(categories)
    return math.log1p(genuine * categories / (1 - genuine)) if genuine < 1 else math.inf


def genuine_for(epsilon: float, categories: int) -> float:
    """The largest genuine share α that is `epsilon`-private over `categories` categories."""
    if checks.positive(epsilon, "Epsilon") > MAX_EPSILON:
        raise InputError(f"An epsilon of {epsilon:g} protects nothing. The limit is {MAX_EPSILON}.")
    odds = math.expm1(epsilon)
    return odds / (odds + checks.category_count(categories))


def randomize(value: Any, categories: int | Iterable[Any], epsilon: float) -> Any:
    """What to report in place of `value`: ε-locally private, so the truth stays on the device.

    `categories` lists every possible value, or is their number K for the codes 0 to K - 1. The
    report is one of them. A list or array of values gives an array, each entry drawn on its own.
    Each call spends ε again: store a report and resend it, rather than drawing it twice.
    """
    return _randomize(value, categories, epsilon, Coins())


def _randomize(value: Any, categories: int | Iterable[Any], epsilon: float, coins: Coins) -> Any:
    single = isinstance(value, str) or not isinstance(value, Iterable)
    column = as_table({"value": [value] if single else value}).raw("value")
    if isinstance(categories, Integral) and column.dtype.kind in "iu":
        size = checks.category_count(int(categories))
        if column.min() < 0 or column.max() >= size:
            raise InputError(f"A value is an unknown category: the codes run from 0 to {size - 1}.")
        reports = overwrite(column, size, genuine_for(epsilon, size), coins)
        return int(reports[0]) if single else reports

    listed = isinstance(categories, Iterable) and not isinstance(categories, str)
    declared = list(categories) if listed else categories  # type: ignore[arg-type]
    domain = Categories.of(declared)
    try:
        codes = domain.encode(as_table({"value": column}), "value")
    except InputError:  # its message quotes the value, which must not reach a log
        raise InputError(
            f"A value is empty or an unknown category: it is none of the {domain.size} declared."
        ) from None
    reports = overwrite(codes, domain.size, genuine_for(epsilon, domain.size), coins)
    originals = declared if isinstance(declared, list) else domain.names
    if single:
        return originals[reports[0]]
    same_type = len(set(map(type, originals))) == 1 and not isinstance(originals[0], str)
    return np.array(originals, None if same_type else object)[reports]


def chosen_for_decoys(records: int, genuine: float, coins: Coins) -> Codes:
    """The rows to overwrite. Rounding α down keeps the privacy at or above what is stated."""
    threshold = max(0, int(genuine * 2.0**64) - (1 << 14))
    return np.flatnonzero(coins.words(records) >= np.uint64(threshold))


def overwrite(codes: Codes, size: int, genuine: float, coins: Coins) -> Codes:
    reports = codes.astype(np.int64)
    for start in range(0, len(reports), _BLOCK):
        block = reports[start : start + _BLOCK]
        rows = chosen_for_decoys(len(block), genuine, coins)
        block[rows] = coins.integers(size, len(rows))
    return reports
