"""The variables in which a graph is linear: raw cells, categories, and hidden units."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from chary.certify.model.network import Activation
from chary.core.types import Floats, Indices

#: A category as the graph writes it. None is a missing number.
Key = str | float | None


class Cell(NamedTuple):
    """A raw column's value, after any imputer's replacements and any cast to a whole number."""

    column: int
    replacements: tuple[tuple[Key, Key], ...] = ()
    truncated: bool = False


@dataclass(frozen=True, eq=False)
class Units:
    """The atoms from `start` on, which are `activation` of `matrix` @ earlier atoms + `offset`."""

    start: int
    matrix: sparse.csr_array
    offset: Floats
    activation: Activation


@dataclass(eq=False)
class Atoms:
    """Atoms are numbered as the graph meets them. The first `columns` are the raw cells."""

    columns: int
    #: Atoms that are a cell after some change.
    changed: dict[int, Cell] = field(default_factory=dict)
    #: For each column, the atoms that are 1 where it holds a category.
    categories: dict[int, dict[Key, int]] = field(default_factory=dict)
    #: Columns in which the model accepts no other categories.
    closed: set[int] = field(default_factory=set)
    units: list[Units] = field(default_factory=list)

    def __post_init__(self) -> None:
        #: How many activations lie between each atom and the input.
        self.depths: Indices = np.zeros(self.columns, np.intp)

    def __len__(self) -> int:
        return len(self.depths)

    def _new(self, count: int = 1, depth: int = 0) -> int:
        self.depths = np.append(self.depths, np.full(count, depth))
        return len(self) - count

    def cell(self, atom: int) -> Cell | None:
        return Cell(atom) if atom < self.columns else self.changed.get(atom)

    def add_cell(self, cell: Cell) -> int:
        self.changed[atom := self._new()] = cell
        return atom

    def category(self, atom: int) -> tuple[int, Key] | None:
        """The column and the category that an atom indicates."""
        pairs = (
            (c, k) for c, known in self.categories.items() for k, a in known.items() if a == atom
        )
        return next(pairs, None)

    def indicators(self, cell: Cell, key: Key) -> list[int]:
        """The atoms whose sum is 1 where `cell` is `key`, and 0 elsewhere."""
        replaced = dict(cell.replacements)
        keys = [
            raw for raw, new in (*replaced.items(), (key, key)) if replaced.get(raw, raw) == key
        ]
        known = self.categories.setdefault(cell.column, {})
        for raw in keys:
            if raw not in known:
                known[raw] = self._new()
        return [known[raw] for raw in dict.fromkeys(keys)]

    def add_units(
        self, matrix: sparse.csr_array, offset: Floats, activation: Activation, count: int
    ) -> Indices:
        start = self._new(count, 1 + int(self.depths[matrix.indices].max(initial=0)))
        self.units.append(Units(start, matrix, offset, activation))
        return np.arange(start, start + count)

    def spanning(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """`matrix` with a column for every atom, those that came after it included."""
        parts = matrix.data, matrix.indices, matrix.indptr
        return sparse.csr_array(parts, shape=(matrix.shape[0], len(self)))
