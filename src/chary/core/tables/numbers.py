"""A column's decimal mark. Only a cell such as 1,234 or 1.234 is a number under both marks."""

import re
from collections.abc import Callable, Iterable

from chary.core.decimals import stated_mark
from chary.core.tables.cells import CURRENCY, StoredNumber, is_missing, readings

_OTHER = {".": ",", ",": "."}
# The decimal mark of those who save files with this separator.
_CUSTOM = {",": ".", ";": ","}
# As likely a list of answers, or the number of a section, as a fraction.
_PAIR = re.compile(r"\s*[1-9]\d?[.,][1-9]\d?\s*")


def column_mark(
    cells: Iterable[str], separator: str, elsewhere: Callable[[], set[str]]
) -> str | None:
    """The decimal mark of a column, or None if both remain.

    The column's own cells decide, or else the mark that the user stated. Failing those, every hint
    must agree: the marks shown `elsewhere` in the table, and the habits of the file's writer.
    """
    options = {cell: readings(cell) for cell in set(cells) if not isinstance(cell, StoredNumber)}
    unclear = [cell for cell, option in options.items() if len(set(option.values())) > 1]
    marks = _shown(options.values()) or set(stated_mark.get() or "")
    if not marks and unclear:
        signs = {"," if "," in cell else "." for cell in unclear}
        whole = len(unclear) < sum(map(bool, options.values()))
        # Whoever writes two and a half as 2.500 writes 950 as 950.000.
        grouped = whole and any(re.search(r"[.,]\d\d0", cell) for cell in unclear)
        money = any(map(CURRENCY.search, unclear))
        custom, marks = _CUSTOM.get(separator), set(elsewhere())
        if signs == {custom} and not grouped and not (money and whole):
            marks |= signs
        elif grouped and signs == {_OTHER[custom or "."]}:
            marks.add(custom or ".")
        elif not (marks or custom or whole or money) and signs == {"."}:
            marks = signs
    return marks.pop() if len(marks) == 1 else None


def marks_of_columns(columns: Iterable[Iterable[str]]) -> set[str]:
    """The decimal marks that columns of nothing but numbers show beyond doubt."""
    marks: set[str] = set()
    for column in columns:
        cells = {c for c in set(column) if not (isinstance(c, StoredNumber) or is_missing(c))}
        if all(map(readings, cells)):
            marks |= _shown(readings(cell) for cell in cells if not _PAIR.fullmatch(cell))
    return marks


def _shown(options: Iterable[dict[str, float]]) -> set[str]:
    return {mark for option in options if len(option) == 1 for mark in option}
