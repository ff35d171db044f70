"""The two-level factors of a study, by name."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.tables import normal_name
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

MAX_FACTORS = 100_000
MAX_NAME_LENGTH = 200
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

FactorSpec = int | Sequence[str] | Mapping[str, Sequence[str]]


def check_names(names: Sequence[str], what: str) -> None:
    """Refuse names that would not survive a trip through a spreadsheet."""
    for name in names:
        if not 0 < len(name.strip()) <= MAX_NAME_LENGTH or _UNPRINTABLE.search(name):
            raise InputError(
                f"{what} {name[:40]!r} must be 1 to {MAX_NAME_LENGTH} printable characters."
            )
    for name, count in Counter(map(normal_name, names)).items():
        if count > 1:
            raise InputError(f"{what} {name!r} is used twice (letter case does not count).")


@dataclass(frozen=True)
class Factors:
    """Each factor's name and the names of its levels: `off` is a 0 in a row, `on` a 1."""

    names: tuple[str, ...]
    off: tuple[str, ...]
    on: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_count(len(self.names))
        if not len(self.names) == len(self.off) == len(self.on):
            raise InputError("Every factor needs two level names.")
        check_names(self.names, "The factor name")
        for levels in set(zip(self.off, self.on, strict=True)):
            check_names(levels, "The level name")

    @classmethod
    def of(cls, spec: "FactorSpec | Factors") -> "Factors":
        """From a count, from names, or from a mapping of each name to its (off, on) levels."""
        if isinstance(spec, Factors):
            return spec
        if isinstance(spec, Mapping):
            for name, levels in spec.items():
                if isinstance(levels, str) or len(levels) != 2:
                    raise InputError(f"The factor {name!r} needs two levels, such as (off, on).")
            off, on = (tuple(str(levels[side]) for levels in spec.values()) for side in (0, 1))
            return cls(tuple(map(str, spec)), off, on)
        if isinstance(spec, Integral):
            _check_count(int(spec))
            names = tuple(f"x{index}" for index in range(int(spec)))
        elif isinstance(spec, Iterable) and not isinstance(spec, str):
            names = tuple(map(str, spec))
        else:
            raise InputError("Factors must be a count, a list of names, or names with levels.")
        return cls(names, ("0",) * len(names), ("1",) * len(names))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Factors({len(self)})"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {normal_name(name): index for index, name in enumerate(self.names)}

    def find(self, name: str) -> int | None:
        """The position of the factor of that name, if there is one."""
        return self._positions.get(normal_name(name))

    def indices(self, chosen: Iterable[int | str]) -> Term:
        """The sorted, distinct positions of factors given by name or position."""
        found: set[int] = set()
        for factor in [chosen] if isinstance(chosen, str) else chosen:
            index = self.find(factor) if isinstance(factor, str) else factor
            if not isinstance(index, Integral) or not 0 <= int(index) < len(self):
                raise InputError(
                    f"{factor!r} is not a factor: give a name, or a position "
                    f"from 0 to {len(self) - 1}."
                )
            found.add(int(index))
        return tuple(sorted(found))

    def pack(self, rows: ArrayLike, what: str = "rows") -> Packed:
        """Check and pack a user's matrix of zeros and ones. A single row may stand alone."""
        matrix: NDArray[Any] = np.atleast_2d(rows)
        if matrix.ndim != 2 or matrix.shape[1] != len(self):
            raise InputError(
                f"The {what} need {len(self):,} columns, one a factor, "
                f"but have the shape {matrix.shape}."
            )
        if matrix.dtype.kind in "bu":
            binary = matrix.max(initial=0) <= 1
        else:
            binary = matrix.dtype.kind in "if" and ((matrix == 0) | (matrix == 1)).all()
        if not binary:
            raise InputError(f"The {what} must hold only 0 (off) and 1 (on).")
        return bits.pack(matrix.astype(np.uint8, copy=False))

    def label(self, term: Term) -> str:
        """A term as people read it."""
        return " * ".join(self.names[index] for index in term) or "(mean)"

    def meaning(self, term: Term, size: float) -> str:
        """A term in words. It splits all rows into two halves, which differ by twice its size."""
        gap = f"{2 * abs(size):.3g}"
        if not term:
            return "the mean over all combinations"
        if len(term) == 1:
            way = "lower" if size > 0 else "higher"
            off, on = self.off[term[0]], self.on[term[0]]
            return f"{gap} {way} when " + ("on" if (off, on) == ("0", "1") else f"{on}, not {off}")
        levels = {self.on[factor] for factor in term}
        level = levels.pop() if len(levels) == 1 and levels != {"1"} else "on"
        if len(term) == 2:
            which = "both or neither are" if size > 0 else "just one is"
        else:
            which = f"an {'even' if size > 0 else 'odd'} number are"
        return f"{gap} higher when {which} {level}"

    def changes(self, switched_on: Iterable[int]) -> str:
        """A row as the list of the factors that it switches on."""
        return "; ".join(self.names[index] for index in switched_on) or "(none)"


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_FACTORS:
        raise InputError(f"A study takes 1 to {MAX_FACTORS:,} factors, not {count:,}.")
