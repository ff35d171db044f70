"""A table in memory: columns found by name, and errors that name the row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError, listing
from chary.core.tables.cells import StoredNumber, clean, is_missing, normal_name, readings

_EVIDENCE_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. Names match whatever their case and spacing."""

    source: str
    names: tuple[str, ...]
    #: Object arrays of the cells exactly as written, or numeric arrays from an npz file.
    columns: tuple[NDArray[Any], ...] = field(repr=False)
    #: Each row's number as an editor or a spreadsheet shows it.
    lines: NDArray[np.int64] = field(repr=False)
    separator: str = ","
    workbook: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return normal_name(name) in self._positions

    def where(self, row: int) -> str:
        """The place of a row, to start an error with."""
        return f"{self.source}, row {self.lines[row]}"

    def index(self, name: str) -> int:
        """The position of a column. Exact spelling decides between names that differ in case."""
        matches = self._positions.get(normal_name(name), [])
        if len(matches) > 1:
            matches = [i for i in matches if self.names[i] == name] or matches
        if not matches:
            raise InputError(
                f"{self.source} has no column {name!r}. Its columns are {listing(self.names)}."
            )
        if len(matches) > 1:
            raise InputError(f"{self.source} has {len(matches)} columns named {name!r}. Keep one.")
        return matches[0]

    def raw(self, name: str) -> NDArray[Any]:
        return self.columns[self.index(name)]

    def text(self, name: str) -> list[str]:
        """A column's cells without their padding."""
        cells = self.raw(name).tolist()
        cleaned = {cell: clean(str(cell)) for cell in set(cells)}
        return [cleaned[cell] for cell in cells]

    def is_numeric(self, name: str) -> bool:
        """Whether every cell of a column is a number or missing, and one is a number."""
        if self.raw(name).dtype != object:
            return True
        cells = [cell for cell in set(self.raw(name).tolist()) if not is_missing(cell)]
        return bool(cells) and all(map(readings, cells))

    def numbers(self, name: str, cells: Sequence[str] | None = None) -> NDArray[np.float64]:
        """A column as finite floats, with NaN where a value is missing.

        `cells` stands in for the column's own, for a caller who has taken marks such as "<" off.
        """
        column = self.raw(name) if cells is None else np.array(cells, object)
        values = None
        if column.dtype != object or not self._may_have_decimal_commas:
            with suppress(ValueError):
                values = column.astype(np.float64)
        if values is None:
            values = self._parse(name, column.tolist())
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise InputError(f"{self.where(row)}, column {name!r}: the value is infinite.")
        return values

    def matrix(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Several columns of numbers, as rows × names."""
        out = np.empty((len(self), len(names)))
        for position, name in enumerate(names):
            out[:, position] = self.numbers(name)
        return out

    def select(self, names: Iterable[str]) -> "Table":
        """A copy of some columns, which does not keep the others in memory."""
        positions = [self.index(name) for name in names]
        return replace(
            self,
            names=tuple(self.names[i] for i in positions),
            columns=tuple(self.columns[i].copy() for i in positions),
        )

    @staticmethod
    def join(parts: Sequence["Table"]) -> "Table":
        """The pieces that `stream_table` gave, as one table."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part.columns for part in parts), strict=True)
        return replace(
            parts[0],
            columns=tuple(np.concatenate(pieces) for pieces in columns),
            lines=np.concatenate([part.lines for part in parts]),
        )

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[normal_name(name)].append(position)
        return dict(positions)

    @cached_property
    def _may_have_decimal_commas(self) -> bool:
        """If so, "1.234" may be over a thousand."""
        if self.separator == "," and not self.workbook:
            return False
        with_commas = (cell for cell in self._top_cells() if "," in cell)
        return self.separator == ";" or "," in _marks_shown(map(readings, with_commas))

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the top of the whole table shows."""
        return _marks_shown(map(readings, self._top_cells()))

    def _top_cells(self) -> set[str]:
        depth = max(1, _EVIDENCE_CELLS // len(self.columns))
        return {cell for c in self.columns if c.dtype == object for cell in c[:depth].tolist()}

    def _parse(self, name: str, cells: list[str]) -> NDArray[np.float64]:
        options = {cell: readings(cell) for cell in dict.fromkeys(cells)}
        marks = _marks_shown(options.values())
        stored = {cell for cell in self.raw(name).tolist() if isinstance(cell, StoredNumber)}
        values = {}
        for cell, option in options.items():
            meanings = set(option.values())
            # Text such as "1,2" in another column must not turn a plain 1.234 into 1234.
            plain = cell in stored or not (marks or self._may_have_decimal_commas)
            if len(meanings) > 1 and "." in cell and plain:
                meanings = {option["."]}
            elif len(meanings) > 1:
                default = {"."} if "." in cell and self.separator != ";" else {".", ","}
                meanings = {option[mark] for mark in marks or self._marks or default}
            if len(meanings) == 1:
                values[cell] = meanings.pop()
            elif is_missing(cell):
                values[cell] = np.nan
            else:
                fault = (
                    f"could be {min(meanings):g} or {max(meanings):g}. Save the file with decimal "
                    "points, commas between cells, and no thousands separators."
                    if meanings
                    else "is not a number. Leave the cell empty if it has no value."
                )
                place = self.where(cells.index(cell))
                raise InputError(f"{place}, column {name!r}: {cell[:40]!r} {fault}")
        return np.array([values[cell] for cell in cells], np.float64)


def _marks_shown(options: Iterable[dict[str, float]]) -> set[str]:
    return {mark for option in options if len(option) == 1 for mark in option}
