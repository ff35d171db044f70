"""Users' columns, from a file, a data frame or a mapping, as the one kind of table."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.tables import Table
from chary.inject.checks import Codes, Floats

# No leading zero or plus, as in a postcode or telephone number, and no more than Excel's 15 digits.
_SPREADSHEET_NUMBER = re.compile(r"-?(?=[\d.]{1,15}\Z)(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def as_table(data: Any) -> Table:
    """`data` is a `Table`, a mapping from names to columns, or a pandas or Polars data frame."""
    if isinstance(data, Table):
        return data
    if not hasattr(data, "keys") and not hasattr(data, "columns"):
        raise InputError("The table must be a data frame, or a mapping from names to columns.")
    names = list(data.keys() if hasattr(data, "keys") else data.columns)
    columns = tuple(as_column(data[name]) for name in names)
    if not columns or not len(columns[0]):
        raise InputError("The table is empty.")
    if len(lengths := sorted({len(column) for column in columns})) > 1:
        raise InputError(f"The table's columns differ in length: {lengths}.")
    return Table("The table", tuple(map(str, names)), columns, np.arange(1, lengths[0] + 1))


def as_column(values: Any) -> NDArray[Any]:
    """Numbers as they are, and anything else as text, with missing values empty."""
    array = np.asarray(values, dtype=None if _is_numeric(values) else object)
    if array.ndim != 1:
        raise InputError(
            f"A column must be a flat list of values, but has the shape {array.shape}."
        )
    if array.dtype.kind in "biuf":
        return array
    cells = (array if array.dtype == object else array.astype(str)).tolist()
    all_text = set(map(type, cells)) == {str}
    return np.array(cells if all_text else list(map(_as_text, cells)), object)


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    return "" if str(cell) in ("None", "nan", "<NA>", "NaT") else str(cell)


def _is_numeric(values: Any) -> bool:
    if hasattr(values, "dtype"):
        return True  # it converts itself without building a wide array of strings
    return isinstance(values, Iterable) and all(
        isinstance(value, int | float | np.number) for value in values
    )


def as_spreadsheet_cells(cells: list[Any]) -> list[Any]:
    """A column of text as numbers, if it holds nothing else and no two spellings would merge."""
    spellings = set(cells) - {""}
    if not all(isinstance(cell, str) and _SPREADSHEET_NUMBER.fullmatch(cell) for cell in spellings):
        return cells
    numbers = {cell: float(cell) if "." in cell else int(cell) for cell in spellings}
    return list(map(numbers.get, cells)) if len(set(numbers.values())) == len(numbers) else cells


def distinct(column: NDArray[Any]) -> tuple[list[Any], Codes]:
    """A column's different values, and for each row the position of its value among them."""
    if column.dtype.kind in "iu" and column.min() >= 0 and column.max() < 1 << 20:
        column = column.astype(np.intp, copy=False)
        present = np.bincount(column) > 0
        return np.flatnonzero(present).tolist(), (present.cumsum() - 1)[column]
    if column.dtype.kind in "biuf":
        values, positions = np.unique(column, return_inverse=True)
        return values.tolist(), positions
    cells = column.tolist()
    position_of = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    return list(position_of), np.fromiter(map(position_of.__getitem__, cells), np.intp, len(cells))


def full_numbers(table: Table, name: str) -> Floats:
    """A column of numbers with no gaps. Skipping rows would change the genuine share unnoticed."""
    values = table.numbers(name)
    missing = np.isnan(values)
    if missing.all():
        raise InputError(f"{table.source}: the column {name!r} is empty.")
    if missing.any():
        raise InputError(
            f"{table.where(int(missing.argmax()))}, column {name!r} has no value "
            f"({missing.sum():,} such row(s) in all). Fill those rows in, or remove them."
        )
    return values
