"""K-ary randomised response: keep a value with chance α, and otherwise draw one of all K anew."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.tables import as_table
from chary.core.types import Indices
from chary.inject.domains import arguments
from chary.inject.domains.declared import Categories

MAX_EPSILON = 30
_BLOCK = 1 << 14  # records whose coins stay in the cache


def epsilon_for(genuine: float, categories: int) -> float:
    """ε = ln(1 + αK/(1 - α)): the local differential privacy of uniform replacement."""
    genuine, categories = arguments.share(genuine), arguments.category_count(categories)
    return math.log1p(genuine * categories / (1 - genuine)) if genuine < 1 else math.inf


def genuine_for(epsilon: float, categories: int) -> float:
    """The largest genuine share α that is `epsilon`-private over `categories` categories."""
    if checks.positive(epsilon, "epsilon") > MAX_EPSILON:
        raise InputError(f"An epsilon of {epsilon:g} protects nothing. The limit is {MAX_EPSILON}.")
    odds = math.expm1(epsilon)
    return odds / (odds + arguments.category_count(categories))


def randomize(value: Any, categories: int | Iterable[Any], epsilon: float) -> Any:
    """What to report in place of `value`: ε-locally private, so the truth stays on the device.

    `categories` lists every possible value, or is their number K for the codes 0 to K - 1. The
    report is one of them. A list or array of values gives an array, each entry drawn on its own.
    Each call spends ε again: store a report and resend it, rather than drawing it twice.
    """
    return _randomize(value, categories, epsilon, Coins())


def _randomize(value: Any, categories: int | Iterable[Any], epsilon: float, coins: Coins) -> Any:
    single = isinstance(value, str) or not isinstance(value, Iterable)
    table = as_table({"value": [value] if single else value})
    listed = isinstance(categories, Iterable) and not isinstance(categories, str)
    declared = list(categories) if listed else categories  # type: ignore[arg-type]
    domain = Categories.of(declared)
    try:
        codes = domain.encode(table, "value")
    except InputError:  # its message quotes the value, which must not reach a log
        raise InputError(
            f"A value is empty or an unknown category: it is none of the {domain.size} declared."
        ) from None
    reports = overwrite(codes, domain.size, genuine_for(epsilon, domain.size), coins)
    originals = declared if isinstance(declared, list) else domain.names
    if single:
        return originals[reports[0]]
    if all(isinstance(each, int | str) and not isinstance(each, bool) for each in originals):
        return domain.decode(reports)
    return np.array(originals, None if len(set(map(type, originals))) == 1 else object)[reports]


def overwrite(codes: Indices, size: int, genuine: float, coins: Coins) -> Indices:
    """Replace each code, with chance 1 - `genuine`, by a uniform one below `size`.

    One 64-bit word decides both. Its range starts with `size` cells of equal width, one for each
    decoy, and a word past them keeps the code. Widths round up, towards more privacy.
    """
    replacing = int((1 - genuine) * 2.0**64) + (1 << 14)
    width = np.uint64(min(-(-replacing // size), (2**64 - 1) // size))
    reports = np.empty(len(codes), np.int64)
    for start in range(0, len(codes), _BLOCK):
        own = codes[start : start + _BLOCK].astype(np.int64, copy=False)
        cells = coins.words(len(own))
        cells //= width
        # Arithmetic in place of a choice, since the processor cannot predict a random branch.
        block = np.subtract(cells.view(np.int64), own, out=reports[start : start + _BLOCK])
        block *= cells < size
        block += own
    return reports
