"""How one column of a user's table becomes inputs of a network.

Numbers keep the user's units, so that noise and radii are in those units too.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError, listing
from chary.core.tables import Table, is_missing, normal_name
from chary.core.tables.cells import readings
from chary.core.types import Floats

MAX_CATEGORIES = 100
MISSING = ""
# A reader of numbers takes these as missing, but each is also a fair name for a category.
_ALSO_NAMES = ("none", "na", "-")


@dataclass(frozen=True)
class Column:
    """A number, or a category if `categories` lists any: then one input of 0 or 1 for each."""

    name: str
    categories: tuple[str, ...] = ()
    #: Training met rarer categories than those listed. All of them leave every input at 0.
    has_others: bool = False
    #: What stands in for a missing number.
    fill: float = 0.0
    #: A second input says whether the number was missing.
    flags_missing: bool = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.fill):
            raise InputError(f"column {self.name!r} fills missing cells with {self.fill}")
        if len(set(map(category_key, self.categories))) != len(self.categories):
            raise InputError(f"column {self.name!r} lists a category twice")

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.flags_missing

    def encode(self, table: Table) -> Floats:
        if not self.categories:
            values = table.numbers(self.name)
            missing = np.isnan(values)
            return np.stack([np.where(missing, self.fill, values), missing], 1)[:, : self.width]
        cells = table.text(self.name)
        known = {category_key(category): i for i, category in enumerate(self.categories)}
        places = {cell: known.get(category_key(cell), -1) for cell in dict.fromkeys(cells)}
        for cell, place in places.items():
            if place < 0 and is_missing(cell):
                places[cell] = known.get(MISSING, -1)
            elif place < 0 and not self.has_others:
                raise InputError(
                    f"{table.where(cells.index(cell))}, column {self.name!r}: the model does not "
                    f"know {cell[:40]!r}. It knows {listing([c for c in self.categories if c])}."
                )
        chosen = np.array([places[cell] for cell in cells])
        return np.asarray(chosen[:, None] == np.arange(self.width), np.float64)

    def gaps(self, table: Table) -> NDArray[np.bool_]:
        """The rows whose number is empty, or whose cell is none of the listed categories."""
        if self.categories:
            return np.asarray(~self.encode(table).any(axis=1))
        return np.asarray(np.isnan(table.numbers(self.name)))


def category_key(cell: str) -> str:
    """One form for "Male" and "male.", for "2" and "2.0", and for "?" and an empty cell."""
    if is_missing(cell) and normal_name(cell) not in _ALSO_NAMES:
        return MISSING
    number = readings(cell).get(".")
    return normal_name(cell.rstrip(".") or cell) if number is None else repr(number)


def spellings(cells: list[str]) -> dict[str, str]:
    """For each category among `cells`, most frequent first, its usual spelling."""
    totals: Counter[str] = Counter()
    usual: dict[str, str] = {}
    for cell, count in Counter(cells).most_common():
        key = category_key(cell)
        totals[key] += count
        usual.setdefault(key, key and cell)
    return {key: usual[key] for key, _ in totals.most_common()}


def learn_column(table: Table, name: str, *, categorical: bool = False) -> Column:
    name = table.names[table.index(name)]
    if not categorical and (table.is_numeric(name) or _mostly_numbers(table.text(name))):
        values = table.numbers(name)
        missing = np.isnan(values)
        # The card is public, so the median is rounded: exact, it would be one person's cell.
        fill = 0.0 if missing.all() else float(f"{np.median(values[~missing]):.2g}")
        return Column(name, fill=fill, flags_missing=bool(missing.any()))
    categories = list(spellings(table.text(name)).values())
    if len(categories) > max(20, len(table) // 2):
        raise InputError(
            f"{table.source}: column {name!r} holds {len(categories):,} different texts in "
            f"{len(table):,} rows, as names or ids would. Leave it out of the model (--leave-out)."
        )
    kept = categories[:MAX_CATEGORIES]
    return Column(name, tuple(sorted(kept)), has_others=len(kept) < len(categories))


def _mostly_numbers(cells: list[str]) -> bool:
    """Whether text in a column is more likely a slip, to be reported, than a category."""
    distinct = [cell for cell in set(cells) if not is_missing(cell)]
    numbers = sum(bool(readings(cell)) for cell in distinct)
    return numbers > max(8, 0.8 * len(distinct))
