"""A column's decimal mark. Only a cell such as 1,234 or 1.234 is a number under both marks."""

import re
from collections.abc import Callable, Iterable

from chary.core.decimals import stated_mark
from chary.core.tables.cells import CURRENCY, StoredNumber, all_numbers, readings

_OTHER = {".": ",", ",": "."}
# The decimal mark of those who save files with this separator.
_CUSTOM = {",": ".", ";": ","}
# As likely a list of answers, or the number of a section, as a fraction.
_PAIR = re.compile(r"\s*[1-9]\d?[.,][1-9]\d?\s*")
# Those who put these signs first group thousands with commas: $54,000.
_DOLLARS = re.compile(r"[$£¥₹] *\(?-?\d+,")


def column_mark(
    cells: Iterable[str], separator: str, elsewhere: Callable[[], tuple[set[str], set[str]]]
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
        bare = [option["."] for option in options.values() if len(set(option.values())) == 1]
        padded = [bool(re.search(r"[.,]\d\d0", cell)) for cell in unclear]
        # Whoever writes two and a half as 2.500 writes 7 as 7.000, and 950 belongs with thousands.
        grouped = bare and (any(padded) or any(100 <= abs(value) < 1000 for value in bare))
        money = any(map(CURRENCY.search, unclear))
        custom, (sure, doubtful) = _CUSTOM.get(separator), elsewhere()
        marks = sure | doubtful if all(padded) and sure != signs else set(sure)
        if all(map(_DOLLARS.search, unclear)):
            marks = {"."}
        elif grouped and signs == {_OTHER[custom or "."]}:
            marks = sure | {custom or "."}
        elif not (grouped or money or (signs == {","} and all(padded))) and (
            signs == {custom} or (signs == {"."} and not (custom or sure or bare))
        ):
            marks |= signs
        elif not (marks == signs == {custom} and not (grouped or money)):
            marks = set(sure)
    return marks.pop() if len(marks) == 1 else None


def marks_of_columns(columns: Iterable[Iterable[str]]) -> tuple[set[str], set[str]]:
    """The decimal marks that columns of nothing but numbers show: surely, and perhaps."""
    sure: set[str] = set()
    doubtful: set[str] = set()
    for column in columns:
        cells = {cell for cell in set(column) if not isinstance(cell, StoredNumber)}
        if all_numbers(cells):
            sure |= _shown(readings(cell) for cell in cells if not _PAIR.fullmatch(cell))
            doubtful |= _shown(map(readings, filter(_PAIR.fullmatch, cells)))
    return sure, doubtful


def _shown(options: Iterable[dict[str, float]]) -> set[str]:
    return {mark for option in options if len(option) == 1 for mark in option}
