"""The factors of a study and their levels, and rows of levels packed into bits."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core import checks
from chary.core.errors import InputError
from chary.core.tables import normal_name
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

MAX_FACTORS = 100_000
MAX_LEVELS = 65_536
MAX_NAME_LENGTH = 200
MAX_LEVEL_LENGTH = 1000

Level = str | bool | int | float
Codes = NDArray[np.unsignedinteger[Any]]
"""Rows by factors. Each entry is the position of a level, and 0 is the reference level."""
Points = NDArray[Any]
"""Codes, in which 1.5 may stand for a number halfway between the levels 1 and 2."""
Columns = dict[str, NDArray[Any]]

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MOST_DEFAULT_STEPS = 25
OFF_WORDS = frozenset(
    ["0", "wt", "wild type", "wildtype", "off", "no", "false", "absent", "low", "-", "(none)"]
)


@dataclass(frozen=True)
class Range:
    """A numeric factor whose levels run from `low` to `high` in equal steps.

    Args:
        low: The first level, which is the reference.
        high: No level lies above it.
        step: The distance between levels. By default, a round one that gives 10 to 25 steps.
    """

    low: float
    high: float
    step: float | None = None

    def __post_init__(self) -> None:
        low, high = checks.interval((self.low, self.high), "The ends of a range")
        if self.step is not None:
            least = (high - low) / (MAX_LEVELS - 1)
            checks.real(self.step, "The step of a range", least=least, most=(high - low) * 1.000001)

    @property
    def levels(self) -> tuple[Level, ...]:
        """The numbers from `low` to `high`."""
        low, high = Decimal(str(self.low)), Decimal(str(self.high))
        if self.step is None:
            unit = Decimal(10) ** ((high - low).adjusted() - 1)
            step = next(s * unit for s in (1, 2, 5) if high - low <= _MOST_DEFAULT_STEPS * s * unit)
        else:
            step = Decimal(str(self.step))
        kind = int if low % 1 == step % 1 == 0 else float
        count = int((high - low) / step + Decimal("1e-9")) + 1
        return tuple(kind(low + at * step) for at in range(count))


@dataclass(frozen=True)
class Ordered:
    """A factor whose named levels have an order, such as low, medium and high.

    Args:
        levels: The levels in order. The first is the reference.
    """

    levels: Sequence[Level]


FactorSpec = int | Sequence[str] | Mapping[str, Iterable[Level] | Range | Ordered]


def check_names(names: Sequence[str], what: str, longest: int = MAX_NAME_LENGTH) -> None:
    """Refuse names that would not survive a trip through a spreadsheet."""
    for name in names:
        if not 0 < len(name.strip()) <= longest or _UNPRINTABLE.search(name):
            raise InputError(f"{what} {name[:40]!r} must be 1 to {longest:,} printable characters.")


def check_distinct(names: Sequence[str], what: str) -> None:
    check_names(names, what)
    for name, count in Counter(map(normal_name, names)).items():
        if count > 1:
            raise InputError(f"{what} {name!r} is used twice (letter case does not count).")


@dataclass(frozen=True)
class Factors:
    """Named factors and their levels. Each factor's first level is its reference.

    Args:
        names: The factors' names.
        levels: Each factor's levels.
        ordered: The positions of the factors whose levels are names with an order.
    """

    names: tuple[str, ...]
    levels: tuple[tuple[Level, ...], ...]
    ordered: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _check_count(len(self.names))
        checks.require(len(self.names) == len(self.levels), "Every factor needs its levels.")
        check_distinct(self.names, "The factor name")
        for levels, name in dict(zip(self.levels, self.names, strict=True)).items():
            _check_levels(levels, name)
        self.indices(self.ordered)

    @classmethod
    def of(cls, spec: "FactorSpec | Factors") -> "Factors":
        """From a count, from names, or from a mapping of each name to its levels.

        Args:
            spec: One of those, or `Factors`.
        """
        if isinstance(spec, Factors):
            return spec
        if isinstance(spec, Mapping):
            levels = tuple(_levels(name, given) for name, given in spec.items())
            ordered = [at for at, given in enumerate(spec.values()) if isinstance(given, Ordered)]
            return cls(tuple(map(str, spec)), levels, tuple(ordered))
        if isinstance(spec, Integral):
            _check_count(int(spec))
            names = tuple(f"x{index}" for index in range(int(spec)))
        elif isinstance(spec, Iterable) and not isinstance(spec, str):
            names = tuple(map(str, spec))
        else:
            raise InputError("Factors must be a count, a list of names, or names with levels.")
        return cls(names, ((0, 1),) * len(names))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Factors({len(self)})"

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        """Each factor's number of levels."""
        return np.fromiter(map(len, self.levels), np.intp, len(self))

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each factor's levels begin in one list of all levels, and where the last ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.int64)

    @cached_property
    def two_level(self) -> bool:
        return bool((self.sizes == 2).all())

    @cached_property
    def switches(self) -> bool:
        """Whether every factor is off or on, as a mutation is."""
        return self.two_level and {normal_name(name) for name in set(self.off)} <= OFF_WORDS

    @property
    def off(self) -> tuple[str, ...]:
        """The name of each factor's first level."""
        return tuple(str(levels[0]) for levels in self.levels)

    @property
    def on(self) -> tuple[str, ...]:
        """The name of each factor's last level."""
        return tuple(str(levels[-1]) for levels in self.levels)

    def numeric(self, factor: int) -> bool:
        return not any(isinstance(level, str | bool) for level in self.levels[factor])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {normal_name(name): index for index, name in enumerate(self.names)}

    def find(self, name: str) -> int | None:
        """The position of the factor of that name, if there is one.

        Args:
            name: In any letter case.
        """
        return self._positions.get(normal_name(name))

    def indices(self, chosen: Iterable[int | str]) -> Term:
        """The sorted, distinct positions of factors given by name or position.

        :meta private:
        """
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

    @cached_property
    def _widths(self) -> NDArray[np.intp]:
        return np.maximum(np.ceil(np.log2(self.sizes)), 1).astype(np.intp)

    @cached_property
    def owners(self) -> NDArray[np.intp]:
        """The factor that each bit of a packed row belongs to."""
        return np.repeat(np.arange(len(self)), self._widths)

    @cached_property
    def bits(self) -> int:
        """The length of a packed row. A factor takes as many bits as its last code has."""
        return int(self._widths.sum())

    @cached_property
    def code_type(self) -> type[np.unsignedinteger[Any]]:
        return np.uint8 if self.sizes.max() <= 256 else np.uint16

    def checked(self, rows: ArrayLike) -> Codes:
        """A matrix of level positions, or an error. A single row may stand alone.

        :meta private:
        """
        matrix: NDArray[Any] = np.atleast_2d(rows)
        if matrix.ndim != 2 or matrix.shape[1] != len(self):
            raise InputError(
                f"The rows need {len(self):,} columns, one a factor, "
                f"but have the shape {matrix.shape}."
            )
        whole = matrix.dtype.kind in "bu" or (
            matrix.dtype.kind in "if" and ((matrix >= 0) & (matrix == np.floor(matrix))).all()
        )
        if not whole or (matrix.max(axis=0, initial=0) >= self.sizes).any():
            raise InputError(
                "The rows must hold only 0 (off) and 1 (on)."
                if self.two_level
                else "The rows must be named columns, or the levels' positions from 0."
            )
        return matrix.astype(self.code_type, copy=False)

    def pack(self, rows: ArrayLike) -> Packed:
        codes = self.checked(rows)
        if self.bits == len(self):
            return bits.pack(codes)
        factor = self.owners
        place = np.arange(self.bits) - (np.cumsum(self._widths) - self._widths)[factor]
        return bits.pack((codes[:, factor] >> place.astype(codes.dtype) & 1).astype(np.uint8))

    def unpack(self, rows: Packed) -> Codes:
        digits = bits.unpack(rows, self.bits)
        if self.bits == len(self):
            return digits
        starts = np.cumsum(self._widths) - self._widths
        codes = digits[:, starts].astype(self.code_type)
        for place in range(1, self._widths.max()):
            wide = np.flatnonzero(self._widths > place)
            codes[:, wide] |= digits[:, starts[wide] + place].astype(self.code_type) << place
        return codes

    def holds(self, rows: Packed) -> bool:
        """Whether stored rows are rows of these factors."""
        if rows.shape[1:] != (bits.word_count(self.bits),):
            return False
        if (rows[:, -1] & ~bits.mask(range(self.bits), self.bits)[-1]).any():
            return False
        return self.two_level or bool((self.unpack(rows) < self.sizes).all())

    def columns(self, codes: Codes) -> Columns:
        """Rows as named columns that hold the levels as they were given.

        :meta private:
        """
        return {
            name: np.array(levels, object if len(set(map(type, levels))) > 1 else None)[column]
            for name, levels, column in zip(self.names, self.levels, codes.T, strict=True)
        }

    def changes(self, row: Codes, base: Codes | int = 0) -> str:
        """The levels in which a row differs from `base`: A12G for switches, or ligand=XPhos."""
        bare = self.switches
        changed = np.flatnonzero(row != base)
        words = [
            self.names[at] if bare and code else f"{self.names[at]}={self.levels[at][code]}"
            for at, code in zip(changed.tolist(), row[changed].tolist(), strict=True)
        ]
        return "; ".join(words) or "(none)"

    def recipe(self, row: Codes) -> str:
        """A row in words: what it switches on, or every level that can vary."""
        return self.changes(row, 0 if self.switches else np.where(self.sizes > 1, row + 1, row))

    def label(self, term: Term) -> str:
        """A term as people read it.

        Args:
            term: The positions of its factors.
        """
        return " * ".join(self.names[index] for index in term) or "(mean)"

    def meaning(self, term: Term, size: float) -> str:
        """A term in words. It splits all rows into two halves, which differ by twice its size.

        Args:
            term: The positions of its factors.
            size: Its size.
        """
        gap = f"{2 * abs(size):.3g}"
        if not term:
            return "the mean over all combinations"
        if len(term) == 1:
            way = "lower" if size > 0 else "higher"
            off, on = map(str, self.levels[term[0]])
            return f"{gap} {way} when " + ("on" if (off, on) == ("0", "1") else f"{on}, not {off}")
        levels = {str(self.levels[factor][1]) for factor in term}
        level = levels.pop() if len(levels) == 1 and levels != {"1"} else "on"
        if len(term) == 2:
            which = "both or neither are" if size > 0 else "just one is"
        else:
            which = f"an {'even' if size > 0 else 'odd'} number are"
        return f"{gap} higher when {which} {level}"


def _levels(name: str, given: Any) -> tuple[Level, ...]:
    listed = given.levels if isinstance(given, Range | Ordered) else given
    usable = isinstance(listed, Iterable) and not isinstance(listed, str | set | frozenset)
    plain = [v.item() if isinstance(v, np.generic) else v for v in listed] if usable else []
    if len(plain) < 2:
        raise InputError(f"The factor {name!r} needs a list of at least two levels, or a Range.")
    return tuple(
        v if isinstance(v, str | int) else float(v) if isinstance(v, Real) else str(v)
        for v in plain
    )


def _check_levels(levels: Sequence[Level], name: str) -> None:
    if not 1 <= len(levels) <= MAX_LEVELS:
        raise InputError(f"{name!r} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}.")
    texts = [str(level) for level in levels]
    check_names(texts, f"In {name!r}, the level", MAX_LEVEL_LENGTH)
    if any(isinstance(v, float) and not math.isfinite(v) for v in levels):
        raise InputError(f"The levels of {name!r} must be finite.")
    # Letter case may matter: c1ccccc1 is benzene, and C1CCCCC1 is cyclohexane.
    if min(len(set(levels)), len({text.strip() for text in texts})) < len(levels):
        raise InputError(f"A level of {name!r} is used twice.")


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_FACTORS:
        raise InputError(f"A study takes 1 to {MAX_FACTORS:,} factors, not {count:,}.")
