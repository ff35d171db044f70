"""Checks of the arguments that are particular to `inject`."""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats

Frozen: TypeAlias = Any
"""A `scipy.stats` distribution with its parameters given, such as `norm(0, 1)`."""

MAX_CATEGORIES = 1_000_000
MAX_RECORDS = 10**15
MAX_EPSILON = 30


def is_frozen(candidate: object) -> bool:
    return hasattr(candidate, "dist") and hasattr(candidate, "ppf")


def share(genuine: float) -> float:
    if not isinstance(genuine, Real) or not 0 < float(genuine) <= 1:
        raise InputError(
            f"The genuine share must lie in (0, 1], but is {genuine!r}. "
            "Write 0.75 if three records in four are genuine."
        )
    return float(genuine)


def privacy(epsilon: float) -> float:
    if checks.real(epsilon, "epsilon", above=0) > MAX_EPSILON:
        raise InputError(f"An epsilon of {epsilon:g} protects nothing. The limit is {MAX_EPSILON}.")
    return checks.real(epsilon, "epsilon", least=1e-12)


def record_count(records: float) -> int:
    return checks.whole(records, "The number of records", 1, MAX_RECORDS)


def category_count(categories: float) -> int:
    return checks.whole(categories, "The number of categories", 2, MAX_CATEGORIES)


def masses(values: ArrayLike, what: str, size: int | None = None) -> Floats:
    """Counts or weights: none negative, and not all zero."""
    array = checks.numbers(values, what, 1)
    if size is not None and len(array) != size:
        raise InputError(f"{what} have {len(array)} entries, but {size} are needed.")
    if (array < 0).any():
        raise InputError(f"{what} cannot be negative, but one is {array.min():g}.")
    if not array.any():
        raise InputError(f"{what} are all zero.")
    return array


def probabilities(values: ArrayLike, what: str, size: int | None = None) -> Floats:
    array = masses(values, what, size)
    if abs(array.sum() - 1) > 1e-6:
        raise InputError(f"{what} must sum to 1, but sum to {array.sum():.7g}.")
    return array / float(array.sum())


def decoy_shares(decoys: ArrayLike, categories: int) -> Floats:
    """A known decoy distribution over `categories` categories."""
    if not isinstance(decoys, str):
        return probabilities(decoys, "The decoys' probabilities", categories)
    if decoys != "uniform":
        raise InputError(
            f"decoys={decoys!r} names no distribution. "
            "Give 'uniform', one probability per category, or None if they are unknown."
        )
    return np.full(categories, 1 / categories)
