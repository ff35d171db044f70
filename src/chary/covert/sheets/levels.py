"""Reading factors' levels out of a table, as columns or as lists of changes."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.tables import Table, normal_name
from chary.core.tables.cells import clean, readings
from chary.covert.space.factors import Factors
from chary.covert.studies.study import CHANGES_COLUMN

_SPREADSHEET_TRUTH = {"false": "0", "true": "1"}
_NO_CHANGES = ("", "(none)")


class LevelReader:
    """Finds the factors' columns once, for every piece of a table."""

    def __init__(self, factors: Factors, table: Table) -> None:
        self._factors = factors
        self.present = np.flatnonzero([name in table for name in factors.names])
        self._positions = [table.index(factors.names[factor]) for factor in self.present]
        self._changes = table.index(CHANGES_COLUMN) if CHANGES_COLUMN in table else None
        self._names = np.array([factors.off, factors.on], object)[:, self.present, None]

    def read(self, table: Table) -> NDArray[np.uint8]:
        """Every factor's level in every row."""
        if len(self.present) == len(self._factors):
            guess = np.zeros((len(table), len(self._factors)), np.uint8)
            return self._columns(table, np.arange(len(table)), guess)
        if self._changes is None:
            absent = np.setdiff1d(np.arange(len(self._factors)), self.present)[0]
            raise InputError(
                f"{table.source} has no column {self._factors.names[absent]!r}, "
                f"and no column {CHANGES_COLUMN!r} that lists each row's changes."
            )
        return self._listed(table, np.arange(len(table)), self._changes)

    def check(self, table: Table, rows: NDArray[np.intp], designed: NDArray[np.uint8]) -> None:
        """Refuse `rows` of the table if they show other levels than were `designed`."""
        expected = designed[:, self.present]
        self._same(table, rows, self._columns(table, rows, expected), expected, self.present)
        if self._changes is not None:
            listed = self._listed(table, rows, self._changes)
            self._same(table, rows, listed, designed, np.arange(len(self._factors)))

    def _same(
        self,
        table: Table,
        rows: NDArray[np.intp],
        found: NDArray[np.uint8],
        expected: NDArray[np.uint8],
        factors: NDArray[np.intp],
    ) -> None:
        for row, column in np.argwhere(found != expected)[:1]:
            factor = factors[column]
            names = self._factors.off[factor], self._factors.on[factor]
            raise InputError(
                f"{table.where(rows[row])}: {self._factors.names[factor]!r} was altered to "
                f"{names[found[row, column]]!r}; the design has {names[expected[row, column]]!r}. "
                "If the lab ran the altered row, delete it. If not, restore it."
            )

    def _columns(
        self, table: Table, rows: NDArray[np.intp], guess: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        """The levels in the factor columns. A cell that is exactly as `guess` has it is quick."""
        if not self._positions:
            return guess
        cells = np.array([table.columns[position] for position in self._positions], object)
        cells = cells if len(rows) == len(table) else cells[:, rows]
        levels = guess.T.copy()
        off, on = self._names
        unlike = cells != np.where(levels, on, off)
        if not unlike.any():
            return guess
        flipped = unlike & (cells == np.where(levels, off, on))
        levels ^= flipped
        for row, column in np.argwhere((unlike & ~flipped).T).tolist():
            cell = str(cells[column, row])
            level = _level(cell, off[column, 0], on[column, 0])
            if level is None:
                raise InputError(
                    f"{table.where(rows[row])}: {self._factors.names[self.present[column]]!r} is "
                    f"{cell[:40]!r}, which is neither {off[column, 0]!r} nor {on[column, 0]!r}."
                )
            levels[column, row] = level
        return levels.T

    def _listed(self, table: Table, rows: NDArray[np.intp], column: int) -> NDArray[np.uint8]:
        levels = np.zeros((len(rows), len(self._factors)), np.uint8)
        known: dict[str, int | None] = {}
        for place, row in enumerate(rows.tolist()):
            cell = clean(str(table.columns[column][row]))
            names = [] if cell.casefold() in _NO_CHANGES else cell.rstrip("; ").split(";")
            known.update({name: self._factors.find(name) for name in names if name not in known})
            on = [known[name] for name in names]
            if None in on:
                name = names[on.index(None)].strip()
                raise InputError(f"{table.where(row)}: the change {name[:40]!r} is not a factor.")
            levels[place, np.array(on, np.intp)] = 1
        return levels


@lru_cache(maxsize=1 << 16)
def _level(cell: str, off: str, on: str) -> int | None:
    """The level that a cell names, after a spreadsheet has changed its case or number format."""
    text = normal_name(cell)
    for same in (
        lambda name: normal_name(name) == text,
        lambda name: _numbers(name) & _numbers(clean(cell)),
    ):
        if len(matches := [level for level, name in enumerate((off, on)) if same(name)]) == 1:
            return matches[0]
    return None


def _numbers(text: str) -> set[float]:
    return set(readings(_SPREADSHEET_TRUTH.get(text.casefold(), text)).values())
