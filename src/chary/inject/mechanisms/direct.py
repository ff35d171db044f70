"""Direct encoding, or K-ary randomised response: a value is kept with chance α, or drawn anew."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from chary.core.errors import UnsafeParameters
from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import private_column
from chary.inject.domains.declared import Categories

_BLOCK = 1 << 14  # records whose coins stay in the cache


def epsilon_for(genuine: float, categories: int) -> float:
    """The local differential privacy of direct encoding: ε = ln(1 + αK/(1 - α)).

    Args:
        genuine: The chance that a value is kept, α.
        categories: The number of categories, K.
    """
    return diluted_epsilon(arguments.share(genuine), arguments.category_count(categories))


def genuine_for(epsilon: float, categories: int) -> float:
    """The largest genuine share α at which direct encoding is `epsilon`-private.

    Args:
        epsilon: The local differential privacy.
        categories: The number of categories.
    """
    return diluted_genuine(epsilon, arguments.category_count(categories))


def diluted_epsilon(genuine: float, dilution: float) -> float:
    """For decoys that spread over `dilution` times as many reports as a genuine value does."""
    return math.log1p(genuine * dilution / (1 - genuine)) if genuine < 1 else math.inf


def diluted_genuine(epsilon: float, dilution: float) -> float:
    odds = math.expm1(arguments.privacy(epsilon))
    return odds / (odds + dilution)


def randomize(value: Any, categories: int | Iterable[Any], epsilon: float) -> Any:
    """An ε-locally private report that is itself one of the categories.

    Beyond about 2e^ε categories, `scheme` is more accurate. Each call spends ε again, so a device
    should store its report and resend that.

    Args:
        value: One value, or a list of them, which gives an array of independent reports.
        categories: Every possible value, or their number K for the codes 0 to K - 1.
        epsilon: The local differential privacy of each report.
    """
    listed = isinstance(categories, Iterable) and not isinstance(categories, str)
    declared = list(categories) if listed else categories  # type: ignore[arg-type]
    domain = Categories.of(declared)
    with private_column(value, domain) as (table, single):
        codes = domain.encode(table, "value")
    reports = overwrite(codes, domain.size, genuine_for(epsilon, domain.size), Coins())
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
    width = np.uint64(-(-replacing // size))
    if int(width) * size >= 2**64:
        raise UnsafeParameters(
            f"A genuine share of {genuine:.2g} among {size:,} values is too small to draw. Use a "
            "larger share or epsilon, or a coarser step."
        )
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
