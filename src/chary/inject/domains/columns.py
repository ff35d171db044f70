"""Reading a table's columns for an estimate, and writing them to a workbook."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from chary.core.categories import distinct, spelling
from chary.core.errors import InputError
from chary.core.tables import Table, as_table
from chary.core.types import Floats

# No leading zero or plus, as in a postcode or telephone number, and no more than Excel's 15 digits.
_SPREADSHEET_NUMBER = re.compile(r"-?(?=[\d.]{1,15}\Z)(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def as_spreadsheet_cells(cells: list[Any]) -> list[Any]:
    """A column of text as numbers, if it holds nothing else and no two spellings would merge."""
    spellings = set(cells) - {""}
    if not all(isinstance(cell, str) and _SPREADSHEET_NUMBER.fullmatch(cell) for cell in spellings):
        return cells
    numbers = {cell: float(cell) if "." in cell else int(cell) for cell in spellings}
    return list(map(numbers.get, cells)) if len(set(numbers.values())) == len(numbers) else cells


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


def answered(table: Table, name: str) -> Table:
    """The rows whose cell in a column is not empty."""
    if table.raw(name).dtype.kind in "iu":
        return table
    values, positions = distinct(table.raw(name))
    filled = np.array([bool(spelling(value)) for value in values])
    if not filled.any():
        raise InputError(f"{table.source}: the column {name!r} is empty.")
    return table.take(filled[positions])


@contextmanager
def private_column(values: Any, allowed: object) -> Iterator[tuple[Table, bool]]:
    """True values as the column "value", and whether there was a single one.

    A reader's error would quote the value, which must not reach a log.
    """
    single = isinstance(values, str) or not isinstance(values, Iterable)
    table = as_table({"value": [values] if single else values}, "The list of values")
    try:
        yield table, single
    except InputError:
        raise InputError(
            f"A value is empty, out of range or an unknown category. Declared: {allowed}."
        ) from None
