"""Columns that a program holds, as the same `Table` that a file gives."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.tables.cells import ABSENT, StoredNumber
from chary.core.tables.table import Table


def is_table(data: object) -> bool:
    """Whether `data` has named columns, and so is one for `as_table`."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(row, Mapping) for row in data)
    return hasattr(data, "keys") or hasattr(data, "columns")


def as_table(data: Any, source: str = "The table") -> Table:
    """From a data frame, a mapping of names to columns, a list of records, or one record."""
    if isinstance(data, Table):
        return data
    if not is_table(data):
        raise InputError(f"{source} must be a data frame, or a mapping from names to columns.")
    if isinstance(data, list | tuple):
        keys = dict.fromkeys(key for row in data for key in row)
        data = {key: [row.get(key) for row in data] for key in keys}
    names = list(data.keys() if hasattr(data, "keys") else data.columns)
    columns = tuple(as_column(data[name]) for name in names)
    if not columns or not len(columns[0]):
        raise InputError(f"{source} is empty.")
    if len(lengths := sorted({len(column) for column in columns})) > 1:
        raise InputError(f"{source} has columns that differ in length: {lengths}.")
    return Table(source, tuple(map(str, names)), columns, np.arange(1, lengths[0] + 1))


def as_column(values: Any) -> NDArray[Any]:
    """Numbers as they are, and anything else as text, with missing values empty."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    # What has a dtype converts itself, without building a wide array of strings.
    typed = hasattr(values, "dtype") or all(isinstance(v, int | float | np.number) for v in values)
    array = np.atleast_1d(np.asarray(values, dtype=None if typed else object))
    if array.ndim != 1:
        raise InputError(f"A column must be a flat list, but has the shape {array.shape}.")
    if array.dtype.kind in "biuf":
        return array
    cells = (array if array.dtype == object else array.astype(str)).tolist()
    all_text = set(map(type, cells)) == {str}
    return np.array(cells if all_text else list(map(_as_text, cells)), object)


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if str(cell) in ABSENT:
        return ""
    return StoredNumber(cell) if isinstance(cell, float | np.floating) else str(cell)
