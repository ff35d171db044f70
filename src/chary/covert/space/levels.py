"""Reading rows of known factors out of a table, as columns or as lists of changes."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.categories import Vocabulary, spelling
from chary.core.errors import InputError, listing
from chary.core.progress import track
from chary.core.tables import Table, as_table, is_table, normal_name, stream_table
from chary.core.tables.cells import readings
from chary.core.types import Floats, Indices
from chary.covert.space.factors import Codes, Factors, Level, Points

CHANGES_COLUMN = "changes"
CHANGES_COLUMNS = (CHANGES_COLUMN, "variant", "variants", "mutations", "mutation", "mutant")
NO_CHANGES = frozenset(["", "(none)", "none", "wt", "wild type", "wildtype"])
NO_LEVEL = "(none)"
"""The level that an empty cell stands for in a column of names."""

_OTHER_SEPARATORS = re.compile(r"[,:/+\s]+")


class Lookup(dict[Any, int]):
    """Each cell's code, after a spreadsheet has changed its case or number format, or else -1."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self._levels, self._vocabulary = levels, Vocabulary(levels)

    @cached_property
    def _numbers(self) -> Floats:
        return np.array([readings(str(level)).get(".", math.nan) for level in self._levels])

    def __missing__(self, cell: object) -> int:
        code = self._vocabulary.code(spelling(cell) or NO_LEVEL)
        if code < 0:
            meanings = np.array([*readings(spelling(cell)).values()])[:, None]
            close = np.flatnonzero(np.isclose(meanings, self._numbers, 1e-7, 0).any(axis=0))
            code = int(close[0]) if len(close) == 1 else -1
        self[cell] = code
        return code

    def codes(self, cells: list[Any]) -> NDArray[np.int32]:
        """Cells of one character, as in a sheet of 0 and 1, go five times as fast by a table."""
        with suppress(TypeError, UnicodeError):
            text = np.frombuffer("\0".join(cells).encode("ascii"), np.uint8)
            if len(text) == 2 * len(cells) - 1 and (letters := text[::2].copy()).all():
                used = range(letters.min(), letters.max() + 1)
                return np.array([self[chr(at)] for at in used], np.int32)[letters - used.start]
        return np.fromiter(map(self.__getitem__, cells), np.int32, len(cells))


class LevelReader:
    """Finds the factors' columns once, for every piece of a table."""

    def __init__(self, factors: Factors, table: Table) -> None:
        self._factors = factors
        self._present = np.flatnonzero([name in table for name in factors.names])
        self._positions = [table.index(factors.names[factor]) for factor in self._present]
        alike = defaultdict(list)
        for place, factor in enumerate(self._present.tolist()):
            alike[factors.levels[factor]].append(place)
        self._alike = [(Lookup(levels), places) for levels, places in alike.items()]
        self._listing = next(
            (name for name in CHANGES_COLUMNS if name in table and factors.find(name) is None), None
        )
        self._settings: dict[str, list[tuple[int, int]]] = {}

    @property
    def understands(self) -> bool:
        return bool(self._positions or self._listing)

    def read(self, table: Table, *, between: bool = False) -> Points:
        """Every factor's level in every row. With `between`, a number may lie between levels."""
        factors, rows = self._factors, np.arange(len(table))
        absent = np.setdiff1d(np.flatnonzero(factors.sizes > 1), self._present)
        if not len(absent):
            found = self._columns(table, rows, between)
            points = np.zeros((len(table), len(factors)), found.dtype)
            points[:, self._present] = found
            return points
        if self._listing is None:
            raise InputError(
                f"{table.source} has no column {factors.names[absent[0]]!r}, "
                f"and no column {CHANGES_COLUMN!r} that lists each row's changes."
            )
        return self._listed(table, rows, self._listing)

    def check(self, table: Table, rows: Indices, designed: Codes) -> None:
        """Refuse `rows` of the table if they show other levels than were `designed`."""
        found = self._columns(table, rows, between=False)
        self._same(table, rows, found, designed[:, self._present], self._present)
        if self._listing == CHANGES_COLUMN:
            listed = self._listed(table, rows, CHANGES_COLUMN)
            self._same(table, rows, listed, designed, np.arange(len(self._factors)))

    def _same(
        self, table: Table, rows: Indices, found: Codes, expected: Codes, factors: Indices
    ) -> None:
        if (altered := found != expected).any():
            row, column = np.argwhere(altered)[0]
            name, levels = (
                each[factors[column]] for each in (self._factors.names, self._factors.levels)
            )
            raise InputError(
                f"{table.where(rows[row])}: {name!r} was altered to "
                f"{levels[found[row, column]]!r}; the design has "
                f"{levels[expected[row, column]]!r}. "
                "If the lab ran the altered row, delete it. If not, restore it."
            )

    def _columns(self, table: Table, rows: Indices, between: bool) -> Points:
        codes = np.empty((len(self._present), len(rows)), np.int32)
        for lookup, places in self._alike:
            cells = np.concatenate([table.columns[self._positions[at]] for at in places]).tolist()
            codes[places] = lookup.codes(cells).reshape(len(places), -1)[:, rows]
        unknown = np.flatnonzero((codes < 0).any(axis=1))
        points = codes.astype(np.float32 if len(unknown) else self._factors.code_type)
        for place in unknown.tolist():
            factor = self._present[place]
            name, levels = self._factors.names[factor], self._factors.levels[factor]
            fault = f"not one of its levels: {listing([str(level) for level in levels], 6)}"
            if between and len(levels) > 2 and self._factors.numeric(factor):
                known = np.array(levels, np.float64)
                values, order = table.numbers(name)[rows], np.argsort(known)
                inside = np.interp(values, known[order], order, np.nan, np.nan)
                # A fraction of a code means nothing between levels that are not listed in turn.
                if (np.abs(np.diff(order)) == 1).all():
                    points[place] = np.where(codes[place] < 0, inside, codes[place])
                    fault = f"outside its range of {known.min():g} to {known.max():g}"
            for row in rows[~(points[place] >= 0)][:1]:
                cell = str(table.columns[self._positions[place]][row])
                raise InputError(
                    f"{table.where(row)}: {name!r} is {cell[:40]!r}, which is {fault}."
                )
        return points.T

    def _listed(self, table: Table, rows: Indices, column: str) -> Codes:
        codes = np.zeros((len(rows), len(self._factors)), self._factors.code_type)
        cells = table.text(column)
        for place, row in enumerate(rows.tolist()):
            for item in cells[row].split(";"):
                if item not in self._settings:
                    self._settings[item] = self._parse(item.strip(), table.where(row))
                for factor, code in self._settings[item]:
                    codes[place, factor] = code
        return codes

    def _parse(self, item: str, where: str) -> list[tuple[int, int]]:
        """The levels in one item of a list: A12G, ligand=XPhos, or A12G:L45M."""
        factors = self._factors
        if (whole := factors.find(item)) is None and normal_name(item) in NO_CHANGES:
            return []
        for split in re.finditer("=", item if whole is None else ""):
            factor = factors.find(item[: split.start()])
            if (
                factor is not None
                and (code := Lookup(factors.levels[factor])[item[split.end() :]]) >= 0
            ):
                return [(factor, code)]
        found = []
        for name in [item] if whole is not None else split_changes(item):
            factor = factors.find(name)
            if factor is None or factors.sizes[factor] != 2:
                raise InputError(f"{where}: the change {name[:40]!r} is not a factor or its level.")
            found.append((factor, 1))
        return found


def split_changes(text: str) -> list[str]:
    return [name for name in _OTHER_SEPARATORS.split(text) if name]


def pieces(data: Any, expect: Sequence[str] = (), source: str = "The table") -> Iterable[Table]:
    """A file in pieces, or a program's columns or list of variants as one."""
    if isinstance(data, str | os.PathLike):
        return track(stream_table(data, expect=expect), "Reading a table")
    return [as_table({CHANGES_COLUMN: data} if _is_listing(data) else data, source)]


def is_named(data: Any) -> bool:
    """Whether `data` is one for `pieces`, and not a bare matrix."""
    return isinstance(data, str | os.PathLike | Table) or is_table(data) or _is_listing(data)


def _is_listing(data: Any) -> bool:
    flat = isinstance(data, list | tuple) or getattr(data, "ndim", None) == 1
    return flat and len(data) > 0 and all(isinstance(cell, str) for cell in data)


def locate(factors: Factors, data: Any, *, between: bool = False) -> Points:
    """The codes of a user's rows: named columns, a file, lists of changes, or a matrix."""
    found, reader = [], None
    for piece in pieces(data) if is_named(data) else ():
        reader = reader or LevelReader(factors, piece)
        if not reader.understands and getattr(data, "shape", ())[1:] == (len(factors),):
            break
        found.append(reader.read(piece, between=between))
    if found:
        return np.concatenate(found)
    try:
        matrix = np.atleast_2d(data)
    except ValueError:
        raise InputError("The rows must all have one entry for each factor.") from None
    if len(matrix) and matrix.shape[1:] == (len(factors),) and _holds_levels(factors, matrix):
        return locate(factors, dict(zip(factors.names, matrix.T, strict=True)), between=between)
    return factors.checked(matrix)


def _holds_levels(factors: Factors, matrix: NDArray[Any]) -> bool:
    """Whether a matrix holds the levels themselves. Sheets, which are unsigned, hold positions."""
    if matrix.dtype.kind not in "if":
        return matrix.dtype.kind in "OU"
    if not factors.two_level:
        return all(map(factors.numeric, range(len(factors))))
    return set(factors.levels) != {(0, 1)} and not ((matrix == 0) | (matrix == 1)).all()
