"""The public account of how a table was mixed: all that an informed learner needs."""

import hashlib
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind, Migration, Stored
from chary.core.tables import Table, normal_name
from chary.core.types import Indices
from chary.inject.domains.columns import answered
from chary.inject.domains.declared import Categories, Range
from chary.inject.mechanisms.hyperplanes import Hyperplanes
from chary.inject.mechanisms.questionnaires import total_epsilon
from chary.inject.mechanisms.schemes import Scheme
from chary.inject.mechanisms.windows import Windows

_GET_THE_PAIR = (
    "Get the matching pair. If a spreadsheet rewrote cells, such as 1-2 to a date or 1.10 to 1.1, "
    "use the file as it was released."
)


class MixedColumn(msgspec.Struct, frozen=True):
    name: str
    domain: Categories | Range
    genuine: float
    spread: Hyperplanes | Windows | None = None
    """With one, the column holds reports. Otherwise it holds values of the domain."""
    digest: bytes = b""
    """Of the column as it was released. Empty if the recipe is not bound to a table."""

    def __post_init__(self) -> None:
        _ = self.scheme  # which checks the other fields

    @property
    def scheme(self) -> Scheme:
        return Scheme(self.domain, self.genuine, self.spread)

    def codes(self, table: Table) -> Indices:
        read = self.scheme.read_reports if self.spread else self.domain.encode
        return read(table, self.name)


def digest_of(codes: Indices) -> bytes:
    """Of the sorted codes, so that neither sorting a table nor saving it anew changes it."""
    narrow = codes.astype(np.min_scalar_type(codes.max(initial=0)).newbyteorder("<"))
    narrow.sort(kind="stable" if narrow.itemsize == 1 else None)  # the faster one for each size
    return hashlib.sha256(narrow.data).digest()[:16]


class Recipe(msgspec.Struct, Stored, frozen=True):
    """How `mix` made a table. It says nothing of which records are genuine, and is not secret.

    Args:
        columns: Each mixed column's name, declared values, genuine share and scheme.
        replaced: Values were overwritten, each column on its own. Otherwise rows were appended.
        uniform: The decoys are uniform. Otherwise they mimic, and their distribution is not given.
        one_each: Each row reports on one of the mixed columns, and is empty in the others.
    """

    columns: tuple[MixedColumn, ...]
    replaced: bool
    uniform: bool
    one_each: bool = False

    def __post_init__(self) -> None:
        if not self.columns:
            raise InputError("A recipe needs at least one column.")
        if len({normal_name(column.name) for column in self.columns}) < len(self.columns):
            raise InputError("A column is declared twice.")
        if not self.replaced and len({column.genuine for column in self.columns}) > 1:
            raise InputError("Appended rows must have one genuine share in all columns.")
        if (self.one_each or any(column.spread for column in self.columns)) and not self.private:
            raise InputError("Reports need uniform replacement.")

    @classmethod
    def beside(cls, table: StrPath) -> Self | None:
        """The recipe that was saved with a table, or None if there is none.

        Args:
            table: The table's file.
        """
        return cls.load(recipe_beside(table)) if recipe_beside(table).exists() else None

    @property
    def private(self) -> bool:
        """Only uniform replacement has an ε."""
        return self.replaced and self.uniform

    def find(self, name: str) -> MixedColumn | None:
        return next((c for c in self.columns if normal_name(c.name) == normal_name(name)), None)

    def epsilon_of(self, column: MixedColumn) -> float | None:
        return column.scheme.epsilon if self.private else None

    @property
    def epsilon(self) -> float | None:
        """That of a whole row's mixed columns, or None if the release has no ε."""
        spent = [column.scheme.epsilon for column in self.columns]
        return total_epsilon(spent, self.one_each) if self.private else None

    def asked(self, table: Table, name: str) -> Table:
        """The rows that report on a column.

        :meta private:
        """
        return answered(table, name) if self.one_each and self.find(name) else table

    def check(self, table: Table) -> None:
        """Refuse a table other than the one that this recipe was written with.

        :meta private:
        """
        bound = [column for column in self.columns if column.digest]
        present = [column for column in bound if column.name in table]
        if bound and not present:
            raise InputError(
                f"{table.source} has no column {bound[0].name!r}, so the recipe is not its own."
            )
        for column in present:
            other = f"{table.source} is not the table that this recipe was written with"
            try:
                codes = column.codes(self.asked(table, column.name))
            except InputError as fault:
                cause = str(fault).split(". ")[0].rstrip(".")  # its advice is for true data
                raise InputError(f"{other}. {cause}. {_GET_THE_PAIR}") from None
            if digest_of(codes) != column.digest:
                raise InputError(
                    f"{other}: the column {column.name!r} differs. {_GET_THE_PAIR} If you only "
                    "left out rows, without a look at the mixed columns, say so with `subset=True`."
                )


class _ColumnV1(msgspec.Struct):
    name: str
    domain: Categories | Range
    genuine: float


class _RecipeV1(msgspec.Struct):
    columns: tuple[_ColumnV1, ...]
    replaced: bool
    uniform: bool

    def upgrade(self) -> Recipe:
        columns = tuple(MixedColumn(each.name, each.domain, each.genuine) for each in self.columns)
        return Recipe(columns, self.replaced, self.uniform)


RECIPE = Kind(
    "inject-recipe",
    2,
    Recipe,
    max_bytes=32 << 20,
    earlier={1: Migration(_RecipeV1, _RecipeV1.upgrade)},
)


def recipe_beside(table: StrPath) -> Path:
    return Path(f"{table}.recipe")
