"""How one column of a user's table becomes inputs of a network.

Numbers keep the user's units, so that noise and radii are in those units too.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import UNSET, UnsetType

from chary.certify.model.seals import blank_seal, find_seal, is_seal, salt_from, seal
from chary.core.categories import MISSING, Vocabulary, category_key, holds_numbers, one_hot, tally
from chary.core.errors import InputError, listing
from chary.core.tables import Table, is_missing
from chary.core.types import Flags, Floats

MAX_CATEGORIES = 100
#: The card is public, so it spells out no category that fewer rows have.
FEWEST_ROWS = 5


@dataclass(frozen=True)
class Column:
    """A number, or a category if `categories` lists any: then one input of 0 or 1 for each."""

    name: str
    categories: tuple[str, ...] = ()
    #: There are other categories than those listed. All of them leave every input at 0.
    has_others: bool = False
    #: What stands in for a missing number.
    fill: float = 0.0
    #: A second input says whether the number was missing.
    flags_missing: bool = False
    #: The model has nothing to put in an empty cell's place.
    required: bool | UnsetType = UNSET
    #: If set, some of the categories are seals under this salt.
    salt: bytes | UnsetType = UNSET

    def __post_init__(self) -> None:
        if not math.isfinite(self.fill):
            raise InputError(f"column {self.name!r} fills missing cells with {self.fill}")
        # An imported encoder, which states `required`, may tell "CO" from "Co".
        same = str.casefold if self.required is UNSET else str.strip
        if len(set(map(same, self.categories))) != len(self.categories):
            raise InputError(f"column {self.name!r} lists a category twice")

    @property
    def width(self) -> int:
        return len(self.categories) or 1 + self.flags_missing

    @property
    def listed(self) -> list[str]:
        """The categories that can be read."""
        return [each for each in self.categories if each and not (self.salt and is_seal(each))]

    def sealing(self, counts: Floats, read: Flags, seed: bytes) -> "Column":
        """This column with seals for its rare categories, given each one's count of rows.

        One that the model does not `read` is the same to it as an unlisted one, so nothing of it
        is kept. A respelling of a common category is no secret.
        """
        if self.salt or not self.categories:
            return self
        keys = np.array([category_key(each) for each in self.categories], object)
        public = {*keys[counts >= FEWEST_ROWS], *filter(is_missing, keys)}
        if public.issuperset(keys):
            return self
        needed, salt = set(keys[read | (not self.has_others)]), salt_from(seed)
        categories = tuple(
            each
            if key in public
            else seal(each, salt)
            if key in needed
            else blank_seal(seed, place)
            for place, (each, key) in enumerate(zip(self.categories, keys, strict=True))
        )
        return replace(self, categories=categories, salt=salt)

    def encode(self, table: Table) -> Floats:
        if not self.categories:
            values = table.numbers(self.name)
            missing = np.isnan(values)
            if self.required and missing.any():
                raise InputError(
                    f"{table.where(int(missing.argmax()))}, column {self.name!r}: the cell is "
                    "empty, and the model has no imputer to fill it. Give a number."
                )
            return np.stack([np.where(missing, self.fill, values), missing], 1)[:, : self.width]
        cells, known = table.text(self.name), Vocabulary(self.categories)
        places = {cell: known.code(cell) for cell in dict.fromkeys(cells)}
        if self.salt:  # Every cell takes every lookup, or the delay would show a rare one.
            for cell, place in places.items():
                loose = known.loose.get(category_key(cell), -1)
                places[cell] = max(place, loose, find_seal(cell, self.categories, self.salt))
        for cell, place in places.items():
            if place < 0 and is_missing(cell):
                place = places[cell] = known.code(MISSING)
            if place < 0 and not (self.has_others or (is_missing(cell) and not self.required)):
                raise InputError(
                    f"{table.where(cells.index(cell))}, column {self.name!r}: the model does not "
                    f"know {cell[:40]!r}. Its card lists {listing(self.listed) or 'nothing'}."
                )
        return one_hot(np.array([places[cell] for cell in cells]), self.width)

    def gaps(self, table: Table) -> Flags:
        """The rows whose number is empty, or whose cell is none of the listed categories."""
        if self.categories:
            return np.asarray(~self.encode(table).any(axis=1))
        return np.asarray(np.isnan(table.numbers(self.name)))


def count_categories(table: Table, name: str) -> dict[str, int]:
    """How many rows have each category, the commonest first. Empty cells count as `MISSING`."""
    return {category_key(cell) and cell: count for cell, count in tally(table.text(name)).items()}


def rough_median(values: Floats) -> float:
    """The card is public, so a median is rounded: exact, it would be one person's cell."""
    return float(f"{np.median(values):.2g}") if len(values) else 0.0


def learn_column(table: Table, name: str, *, categorical: bool = False) -> Column:
    name = table.names[table.index(name)]
    if not categorical and (table.is_numeric(name) or holds_numbers(table.raw(name))):
        values = table.numbers(name)
        missing = np.isnan(values)
        return Column(name, fill=rough_median(values[~missing]), flags_missing=bool(missing.any()))
    counts = count_categories(table, name)
    kept = [category for category, count in counts.items() if count >= FEWEST_ROWS]
    if not kept or len(counts) > max(20, len(table) // 2):
        raise InputError(
            f"{table.source}: column {name!r} holds {len(counts):,} different texts in "
            f"{len(table):,} rows, as names or ids would. Name it in `leave_out`."
        )
    kept = kept[:MAX_CATEGORIES]
    return Column(name, tuple(sorted(kept)), has_others=len(kept) < len(counts))
