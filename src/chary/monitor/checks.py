"""The checks on stored values that the compiled loops, which check no index, rely on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def require_array(name: str, array: NDArray[Any], *shape: int | None) -> None:
    """A finite array of this shape, in which None stands for any length."""
    if array.shape != shape and not (
        array.ndim == len(shape)
        and all(side in (None, actual) for side, actual in zip(shape, array.shape, strict=True))
    ):
        raise InputError(f"{name} has the wrong shape")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} is not finite")


def require_count(name: str, value: object, least: int = 1) -> None:
    whole = isinstance(value, int | np.integer) and least <= int(value) < 1 << 62
    require(whole, f"{name} must be a whole number of at least {least:,}, not {value!r}.")
