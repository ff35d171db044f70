"""A row of units or dashes below a table's header."""

import re

from chary.core.tables.cells import CURRENCY, all_numbers, clean
from chary.core.tables.table import Table

_DASHES = re.compile(r"[-–—=:]+")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]")
# A word that is not among these may be a result, such as "BDL".
_UNIT = re.compile(
    rf"\D*([%°µμ²³]|{CURRENCY.pattern}|\w/\w).{{0,9}}|[kcmunpMG]?(g|l|L|m|s|M|mol|Hz|Pa|W|J|V|B)"
    r"|(?i:h|hr|min|sec|(hour|minute|second|day|week|month|year|unit)s?|ppm|rpm|bar|eur|usd|gbp)"
)
_ROWS = 200


def without_units(table: Table) -> Table:
    """The table without a first row such as "-, mg, °C"."""
    units = levels = fresh = False
    for column in table.columns:
        if not (cell := clean(column[0])):
            continue
        below = set(map(clean, column[1:_ROWS]))
        if _DASHES.fullmatch(cell):
            levels |= "+" in below
            fresh |= bool(below) and cell not in below
        elif cell not in below and all_numbers(below) and _is_unit(cell):
            units = True
        elif cell in below or not _BRACKETED.fullmatch(cell):
            return table
    return table.take(slice(1, None)) if units or (fresh and not levels) else table


def _is_unit(cell: str) -> bool:
    number = re.search(r"\d", cell.removeprefix("1/").partition("^")[0], re.ASCII)
    named = _UNIT.fullmatch(cell) and not number and cell.casefold() not in ("n/a", "#n/a", "n/d")
    return bool(named or _BRACKETED.fullmatch(cell))
