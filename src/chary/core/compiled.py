"""Loops compiled by Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Loop], Loop]:
    """`numba.njit`, with the machine code kept on disk wherever some folder can be written."""

    def decorate(loop: Loop) -> Loop:
        try:
            return cast(Loop, numba.njit(cache=True, **options)(loop))
        except RuntimeError:  # Numba found no such folder, as in a read-only container
            return cast(Loop, numba.njit(**options)(loop))

    return decorate
