"""One view of a run of queries, whether they came as JSON records or as a table."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.tables import Table, normal_name
from chary.core.tables.cells import readings
from chary.monitor.records.values import MAX_TEXT, as_category, as_number, parse_json

MAX_DEPTH = 16
_SAMPLE = 200
_UNREADABLE = (TypeError, ValueError, OverflowError)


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
    def take(self, rows: NDArray[np.intp]) -> "Columns": ...

    def vectors(self, name: str, width: int) -> NDArray[np.float64]:
        values = self.values(name)
        vectors = np.full((len(values), width), np.nan)
        for row, value in enumerate(values):
            if (vector := as_vector(value)) is not None and vector.size == width:
                vectors[row] = vector
        return vectors

    def width(self, name: str) -> int | None:
        """The usual length of a field that holds lists of numbers."""
        sample = self._sample(name)
        sizes = [vector.size for vector in map(as_vector, sample) if vector is not None]
        return Counter(sizes).most_common(1)[0][0] if 2 * len(sizes) > len(sample) else None

    def is_numeric(self, name: str) -> bool:
        sample = self._sample(name)
        numbers = sum(
            bool(readings(value)) if isinstance(value, str) else type(value) in (int, float)
            for value in sample
        )
        return numbers > 0.9 * len(sample)

    def _sample(self, name: str) -> list[Any]:
        """Values that are not missing, from all over."""
        values = self.values(name)
        for step in (max(1, len(values) // _SAMPLE), 1):
            if found := [v for v in values[::step] if isinstance(v, list) or as_category(v)]:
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
        cells = [list(map(record.get, keys)) for record in self._records]
        with suppress(*_UNREADABLE):
            if (numbers := np.array(cells, np.float64)).ndim == 2:
                return numbers
        return np.array([list(map(as_number, row)) for row in cells]).reshape(len(cells), len(keys))

    def take(self, rows: NDArray[np.intp]) -> "RecordColumns":
        return RecordColumns([self._records[row] for row in rows], self.source)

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
                numbers[place] = self._numbers(name)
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

    def take(self, rows: NDArray[np.intp]) -> "TableColumns":
        table = self.table
        columns = tuple(column[rows] for column in table.columns)
        return TableColumns(replace(table, columns=columns, lines=table.lines[rows]))

    def _numbers(self, name: str) -> NDArray[np.float64]:
        column = self.table.raw(name)
        if column.dtype != object:
            return column.astype(np.float64)
        try:
            return self.table.numbers(name)
        except InputError:
            # Clients wrote these cells, so junk must not stop a scan. An unclear number still does.
            sound = {c for c in set(column) if any(map(np.isfinite, readings(c).values()))}
            return self.table.numbers(name, [cell if cell in sound else "" for cell in column])


def _flattened(record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Mapping[str, Any]:
    if not depth and dict not in map(type, record.values()):
        return record
    flat = {f"{prefix}{key}": v for key, v in record.items() if type(v) is not dict}
    for key, value in record.items():
        # Every inner name repeats the outer ones, so a long one would multiply a body's size.
        if type(value) is dict and depth < MAX_DEPTH and len(f"{prefix}{key}") <= MAX_TEXT:
            flat |= _flattened(value, f"{prefix}{key}.", depth + 1)
    return flat


def as_vector(value: Any) -> NDArray[np.float64] | None:
    with suppress(*_UNREADABLE):
        if isinstance(value, str) and value.startswith("["):
            value = parse_json(value)
        if isinstance(value, list | tuple | np.ndarray) and len(value):
            return np.array(value, np.float64).ravel()
    return None
