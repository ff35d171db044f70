"""One view of a run of queries, whether they came as JSON records or as a table."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from chary.core.categories import spelling
from chary.core.checks import require
from chary.core.tables import Table, is_missing, normal_name
from chary.core.tables.cells import readings
from chary.core.types import Indices
from chary.monitor.records.values import MAX_TEXT, UNREADABLE, as_number, as_vector

MAX_DEPTH = 16
UNNAMED = "inputs"  # the one field of queries that came as an array, or as a list of texts
_SAMPLE = 200


class Columns(ABC):
    """Values by field name. Whatever is absent or of the wrong form reads as missing."""

    source: str
    sparse = False  # whether a field can be absent just because its values are missing

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def values(self, name: str) -> list[Any]: ...

    @abstractmethod
    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]: ...

    @abstractmethod
    def take(self, rows: Indices) -> "Columns": ...

    @classmethod
    @abstractmethod
    def join(cls, pieces: Sequence[Self]) -> Self: ...

    def vectors(self, name: str, width: int) -> NDArray[np.float64]:
        values = self.values(name)
        vectors = np.full((len(values), width), np.nan)
        for row, value in enumerate(values):
            if (vector := as_vector(value)) is not None and vector.size == width:
                vectors[row] = vector
        return vectors

    def width(self, name: str) -> int | None:
        """The usual length of a field that holds lists of numbers."""
        sample = self.sample(name)
        sizes = [vector.size for vector in map(as_vector, sample) if vector is not None]
        return Counter(sizes).most_common(1)[0][0] if 2 * len(sizes) > len(sample) else None

    def is_numeric(self, name: str) -> bool:
        sample = self.sample(name)
        numbers = sum(
            bool(readings(value)) if isinstance(value, str) else _is_number(value)
            for value in sample
        )
        return numbers > 0.9 * len(sample)

    def sample(self, name: str) -> list[Any]:
        """Values that are not missing, from all over."""
        values = self.values(name)
        for step in (max(1, len(values) // _SAMPLE), 1):
            if found := [v for v in values[::step] if _is_given(v)]:
                break
        return found[: 2 * _SAMPLE]


class RecordColumns(Columns):
    """JSON objects. The field `b` of the object `a` is named "a.b"."""

    sparse = True

    def __init__(self, records: Sequence[Mapping[str, Any]], source: str) -> None:
        self.source = source
        self._records = [_flattened(record) for record in records]

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._keys

    @property
    def names(self) -> Sequence[str]:
        return list(self._keys)

    def values(self, name: str) -> list[Any]:
        key = self._key(name)
        return [record.get(key) for record in self._records]

    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        keys = [self._key(name) for name in names]
        # One flat list: a list for each row would busy the garbage collector.
        cells = list(chain.from_iterable(map(record.get, keys) for record in self._records))
        with suppress(*UNREADABLE):
            if (numbers := np.array(cells, np.float64)).ndim == 1:
                return numbers.reshape(len(self), len(keys))
        return np.array(list(map(as_number, cells))).reshape(len(self), len(keys))

    def take(self, rows: Indices) -> "RecordColumns":
        return RecordColumns([self._records[row] for row in rows], self.source)

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        return cls([record for piece in pieces for record in piece._records], pieces[0].source)

    @cached_property
    def _keys(self) -> dict[str, None]:
        return {key: None for record in self._records for key in record}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {normal_name(key): key for key in self._keys}

    def _key(self, name: str) -> str:
        # The exact name wins, so a look-alike key cannot hide the value that the model reads.
        return name if name in self._keys else self._spellings.get(normal_name(name), name)


class TableColumns(Columns):
    """A table. A list is JSON in one cell, or an npz array's columns x0, x1, ... under "x"."""

    def __init__(self, table: Table) -> None:
        self.source, self.table = table.source, table

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.table or f"{name}0" in self.table

    @cached_property
    def names(self) -> Sequence[str]:
        names: dict[str, None] = {}
        array, place = "", 0
        for name, column in zip(self.table.names, self.table.columns, strict=True):
            if place and name == f"{array}{place}":
                place += 1
                continue
            start = re.fullmatch("(.+)0", name)
            if start and column.dtype != object and f"{start[1]}1" in self.table:
                name = array = start[1]
                place = 1
            names[name] = None
        return list(names)

    def values(self, name: str) -> list[Any]:
        if name not in self.table:
            return [None] * len(self)
        column = self.table.raw(name)
        return self.table.text(name) if column.dtype == object else list(column.tolist())

    def numbers(self, names: Sequence[str]) -> NDArray[np.float64]:
        numbers = np.full((len(names), len(self)), np.nan)
        for place, name in enumerate(names):
            if name in self.table:
                # Clients wrote these cells, so junk must not stop a scan. An unclear number does.
                numbers[place] = self.table.lenient_numbers(self.table.index(name))
        return numbers.T

    def vectors(self, name: str, width: int) -> NDArray[np.float64]:
        if name in self.table:
            return super().vectors(name, width)
        return self.numbers([f"{name}{place}" for place in range(width)])

    def width(self, name: str) -> int | None:
        if name in self.table:
            return super().width(name)
        width = 0
        while f"{name}{width}" in self.table:
            width += 1
        return width or None

    def take(self, rows: Indices) -> "TableColumns":
        return TableColumns(self.table.take(rows))

    @classmethod
    def join(cls, pieces: Sequence[Self]) -> Self:
        return cls(Table.join([piece.table for piece in pieces]))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _is_given(value: object) -> bool:
    return isinstance(value, list | np.ndarray) or not is_missing(spelling(value))


def _flattened(record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Mapping[str, Any]:
    if not depth and dict not in map(type, record.values()):
        return record
    flat = {f"{prefix}{key}": v for key, v in record.items() if type(v) is not dict}
    for key, value in record.items():
        # Every inner name repeats the outer ones, so a long one would multiply a body's size.
        if type(value) is dict and depth < MAX_DEPTH and len(f"{prefix}{key}") <= MAX_TEXT:
            flat |= _flattened(value, f"{prefix}{key}.", depth + 1)
    return flat


def as_columns(inputs: Any) -> Columns | None:
    """Records, texts, a data frame or a dict of columns. None for anything else, as an array."""
    if isinstance(inputs, Mapping) and not all(map(_is_column, inputs.values())):
        inputs = [inputs]
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):
        names = list(inputs if isinstance(inputs, Mapping) else inputs.columns)
        columns = [_cells(inputs[name]) for name in names]
        require(len(set(map(len, columns))) == 1, "The inputs' columns differ in length.")
        keys = list(map(str, names))
        inputs = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    elif isinstance(inputs, str):
        inputs = [inputs]
    elif getattr(inputs, "ndim", 0) == 1 and getattr(inputs.dtype, "kind", "f") in "OUT":
        inputs = _cells(inputs)
    if not isinstance(inputs, list | tuple) or not inputs:
        return None
    if all(isinstance(record, Mapping) for record in inputs):
        return RecordColumns(inputs, "The inputs")
    if any(isinstance(text, str) and np.isnan(as_number(text)) for text in inputs):
        return RecordColumns([{UNNAMED: text} for text in inputs], "The inputs")
    return None


def _is_column(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _cells(column: Any) -> list[Any]:
    cells = column.tolist() if hasattr(column, "tolist") else list(column)
    return [None if type(cell).__name__ in ("NAType", "NaTType") else cell for cell in cells]
