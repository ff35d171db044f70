"""Argument checks. Each returns the value in its plain type, or raises an error that names it.

`name` is an argument's name, which the message puts in backticks, or a phrase: "The counts".
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from chary.core.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from chary.core.types import Floats

Word = TypeVar("Word", bound=str)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def whole(value: object, name: str, least: int = 0, most: int | None = None) -> int:
    top = (1 << 63) - 1 if most is None else most
    number: Any = value
    if not _is_number(value) or not least <= number <= top or number % 1:
        span = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise _refusal(name, f"a whole number {span}", value)
    return int(number)


def real(
    value: object,
    name: str,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    below: float = math.inf,
    most: float = math.inf,
) -> float:
    """A finite number. `above` and `below` exclude their ends; `least` and `most` include them."""
    number: Any = value
    with suppress(OverflowError):
        if _is_number(value) and above < float(number) < below and least <= float(number) <= most:
            return float(number)
    ends = {"above": above, "at least": least, "below": below, "at most": most}
    span = " and ".join(f"{word} {end:,g}" for word, end in ends.items() if math.isfinite(end))
    raise _refusal(name, f"a number {span}" if span else "a finite number", value)


def positive(value: object, name: str) -> float:
    return real(value, name, above=0)


def probability(value: object, name: str) -> float:
    """A number strictly between 0 and 1."""
    return real(value, name, above=0, below=1)


def choice(value: object, name: str, known: Iterable[Word]) -> Word:
    words = list(known)
    if not isinstance(value, str) or value not in words:
        raise _refusal(name, f"one of {', '.join(words)}", value)
    return next(word for word in words if word == value)


def interval(value: Any, name: str) -> tuple[float, float]:
    try:
        low, high = (real(end, name) for end in value)
        require(0 < high - low < math.inf, "")
    except (InputError, TypeError, ValueError):
        raise _refusal(name, "two finite numbers, the lower one first", value) from None
    return low, high


def numbers(values: "ArrayLike", name: str, dimensions: int | None = None) -> "Floats":
    """`values` as an array of finite floats that is not empty."""
    import numpy as np

    try:
        require(not np.iscomplexobj(values), f"{_subject(name)} must be real numbers.")
        require(not np.ma.is_masked(values), f"{_subject(name)} must have no masked entries.")
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{_subject(name)} must be numbers: {error}.") from None
    require(array.size, f"{_subject(name)} must not be empty.")
    if dimensions not in (None, array.ndim):
        raise InputError(f"{_subject(name)} must have {dimensions} dimension(s), not {array.ndim}.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
        raise InputError(
            f"{_subject(name)} must be finite, but entry {', '.join(map(str, place))} is "
            f"{np.atleast_1d(array)[tuple(place)]}."
        )
    return array


def shaped(array: "NDArray[Any]", name: str, *shape: int | None) -> None:
    """For a stored array: it is finite and has this shape, in which None stands for any length."""
    import numpy as np

    if array.shape != shape and not (
        array.ndim == len(shape)
        and all(side in (None, actual) for side, actual in zip(shape, array.shape, strict=True))
    ):
        raise InputError(f"{_subject(name)} has the wrong shape")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{_subject(name)} is not finite")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _subject(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else name


def _refusal(name: str, wanted: str, value: object) -> InputError:
    shown = str(value) if _is_number(value) else repr(value)
    return InputError(f"{_subject(name)} must be {wanted}, not {shown[:80]}.")
