"""A table in memory: columns found by name, and errors that name the row."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError, listing
from chary.core.tables.cells import (
    CURRENCY,
    StoredNumber,
    all_numbers,
    clean,
    is_missing,
    normal_name,
    readings,
)
from chary.core.tables.numbers import column_mark, marks_of_columns

_HEAD_CELLS = 50_000
# Among plain numbers, a point that cannot be grouping thousands.
_SURE_POINT = re.compile(r"\.(?!\d{3}\s*$)|(?<![\d])0?\.|\d{4}\.", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length. Names match whatever their case and spacing."""

    source: str
    names: tuple[str, ...]
    #: Object arrays of the cells exactly as written, or numeric arrays from an npz file.
    columns: tuple[NDArray[Any], ...] = field(repr=False)
    #: Each row's number as an editor or a spreadsheet shows it.
    lines: NDArray[np.int64] = field(repr=False)
    #: What stood between the cells, or "" in a workbook.
    separator: str = ","
    #: The top of the file, if these are only some of its rows or columns.
    top: "Table | None" = field(default=None, repr=False)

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
        return self.raw(name).dtype != object or all_numbers(self.raw(name).tolist())

    def numbers(self, name: str, cells: Sequence[str] | None = None) -> NDArray[np.float64]:
        """A column as finite floats, with NaN where a value is missing.

        `cells` stands in for the column's own, for a caller who has taken marks such as "<" off.
        """
        position = self.index(name)
        column = self.columns[position] if cells is None else np.array(cells, object)
        values = self._parse(position, column, lenient=False)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise InputError(f"{self.where(row)}, column {name!r}: the value is infinite.")
        return values

    def lenient_numbers(self, position: int) -> NDArray[np.float64]:
        """The column at `position`, with NaN for any text. An unclear number is still refused."""
        return self._parse(position, self.columns[position], lenient=True)

    def has_decimal_commas(self, name: str) -> bool:
        """Whether a column's numbers would be misread in a file with commas between its cells."""
        position, column = self.index(name), self.raw(name)
        return column.dtype == object and self._mark(position, column.tolist()) == ","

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
            top=self.top or self.head,
        )

    def take(self, rows: slice | NDArray[Any]) -> "Table":
        """Some of the rows."""
        columns = tuple(column[rows] for column in self.columns)
        return replace(self, columns=columns, lines=self.lines[rows])

    @cached_property
    def head(self) -> "Table":
        """A copy of the first rows, which tell how the rest write their numbers."""
        return self.take(np.arange(min(len(self), _HEAD_CELLS // max(1, len(self.columns)) + 1)))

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
    def _marks(self) -> tuple[set[str], set[str]]:
        return marks_of_columns(c.tolist() for c in self.head.columns if c.dtype == object)

    def _mark(self, position: int, cells: list[str]) -> str | None:
        top, name = self.top or self, self.names[position]
        above = top.columns[top.names.index(name)] if self.top and name in top.names else ()
        return column_mark([*cells, *above], self.separator, lambda: top._marks)

    def _parse(self, position: int, column: NDArray[Any], *, lenient: bool) -> NDArray[np.float64]:
        if column.dtype != object:
            return column.astype(np.float64)
        cells = column.tolist()
        with suppress(ValueError):
            plain = column.astype(np.float64)
            text = "\n".join(cells)
            if "_" not in text and ("." not in text or _SURE_POINT.search(text)):
                return plain
        options = {cell: readings(cell) for cell in dict.fromkeys(cells)}
        name = self.names[position]
        signs = sorted(set(CURRENCY.findall("".join(filter(options.__getitem__, options)))))
        if len(signs) > 1:
            raise InputError(f"{self.source}, column {name!r} mixes {' and '.join(signs)}.")
        mark, values = None, {}
        for cell, option in options.items():
            meanings = set(option.values())
            if isinstance(cell, StoredNumber):
                meanings = {float(cell)}
            elif len(meanings) > 1 and (mark := mark or self._mark(position, cells)):
                meanings = {option[mark]}
            if len(meanings) == 1:
                values[cell] = meanings.pop()
            elif not meanings and (lenient or is_missing(cell)):
                values[cell] = np.nan
            else:
                fault = (
                    f"could be {min(meanings):g} or {max(meanings):g}. State the decimal mark, "
                    '"." or ",", with `decimal_mark`.'
                    if meanings
                    else "is not a number. Leave the cell empty if it has no value."
                )
                place = self.where(cells.index(cell))
                raise InputError(f"{place}, column {name!r}: {cell[:40]!r} {fault}")
        return np.array([values[cell] for cell in cells], np.float64)
