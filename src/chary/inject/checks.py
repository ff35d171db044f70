"""The checks that every public function of `inject` puts its arguments through."""

import math
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Codes: TypeAlias = NDArray[np.integer[Any]]
Frozen: TypeAlias = Any
"""A `scipy.stats` distribution with its parameters given, such as `norm(0, 1)`."""

MAX_CATEGORIES = 1_000_000
MAX_RECORDS = 10**15


def is_frozen(candidate: object) -> bool:
    return hasattr(candidate, "dist") and hasattr(candidate, "ppf")


def share(genuine: float) -> float:
    if not isinstance(genuine, Real) or not 0 < float(genuine) <= 1:
        raise InputError(
            f"The genuine share must lie in (0, 1], but is {genuine!r}. "
            "Write 0.75 if three records in four are genuine."
        )
    return float(genuine)


def level(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie in (0, 1), such as 0.95, but is {confidence}.")
    return float(confidence)


def positive(number: float, what: str) -> float:
    if not isinstance(number, Real) or not 0 < float(number) < math.inf:
        raise InputError(f"{what} must be a positive number, but is {number!r}.")
    return float(number)


def whole(number: float, what: str, least: int, most: int) -> int:
    if not isinstance(number, Real) or not least <= float(number) <= most or number % 1:
        raise InputError(
            f"{what} must be a whole number from {least} to {most:,}, but is {number!r}."
        )
    return int(number)


def record_count(records: float) -> int:
    return whole(records, "The number of records", 1, MAX_RECORDS)


def category_count(categories: float) -> int:
    return whole(categories, "The number of categories", 2, MAX_CATEGORIES)


def interval(ends: ArrayLike, what: str) -> tuple[float, float]:
    pair = numbers(ends, what)
    if len(pair) != 2 or pair[0] >= pair[1]:
        raise InputError(f"{what} must be two numbers, the lower one first, but are {ends!r}.")
    return float(pair[0]), float(pair[1])


def numbers(values: ArrayLike, what: str, dimensions: int = 1) -> Floats:
    """`values` as a non-empty array of finite floats. `what` is a plural: "The counts"."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}.") from None
    if array.size == 0:
        raise InputError(f"{what} are empty.")
    if array.ndim != dimensions:
        raise InputError(f"{what} must have {dimensions} dimension(s), but have {array.ndim}.")
    if not np.isfinite(array).all():
        first = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"{what} must be finite, but entry {first[0]} is {array[tuple(first)]}.")
    return array


def masses(values: ArrayLike, what: str, size: int | None = None) -> Floats:
    """Counts or weights: none negative, and not all zero."""
    array = numbers(values, what)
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


def choice(word: object, what: str, *known: str) -> str:
    if not isinstance(word, str) or word not in known:
        raise InputError(f"{what} must be one of {', '.join(known)}, but is {word!r}.")
    return word
