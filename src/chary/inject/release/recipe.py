"""The public account of how a table was mixed: all that an informed learner needs."""

from pathlib import Path

import msgspec

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind, Stored
from chary.core.tables import normal_name
from chary.inject.domains import arguments
from chary.inject.domains.declared import Categories, Range
from chary.inject.mechanisms.direct import epsilon_for


class MixedColumn(msgspec.Struct, frozen=True):
    name: str
    domain: Categories | Range
    genuine: float

    def __post_init__(self) -> None:
        arguments.share(self.genuine)
        if isinstance(self.domain, Range) and self.domain.step is None:
            raise InputError(f"The range of {self.name!r} has no step.")


class Recipe(msgspec.Struct, Stored, frozen=True):
    """It holds nothing about which records are genuine, and can go wherever the table goes."""

    columns: tuple[MixedColumn, ...]
    replaced: bool
    """Values were overwritten, each column on its own. Otherwise whole rows were appended."""
    uniform: bool
    """The decoys are uniform. Otherwise they mimic, and their distribution is not given."""

    def __post_init__(self) -> None:
        if not self.columns:
            raise InputError("A recipe needs at least one column.")
        if len({normal_name(column.name) for column in self.columns}) < len(self.columns):
            raise InputError("A column is declared twice.")
        if not self.replaced and len({column.genuine for column in self.columns}) > 1:
            raise InputError("Appended rows must have one genuine share in all columns.")

    def find(self, name: str) -> MixedColumn | None:
        return next((c for c in self.columns if normal_name(c.name) == normal_name(name)), None)

    def epsilon_of(self, column: MixedColumn) -> float | None:
        """Only uniform replacement among categories has an ε."""
        private = self.replaced and self.uniform and isinstance(column.domain, Categories)
        return epsilon_for(column.genuine, column.domain.size) if private else None

    @property
    def epsilon(self) -> float | None:
        """The sum over the mixed columns, or None if one of them has no ε."""
        spent = [self.epsilon_of(column) for column in self.columns]
        return None if None in spent else sum(each or 0.0 for each in spent)


RECIPE = Kind("inject-recipe", 1, Recipe, max_bytes=32 << 20)


def recipe_beside(table: StrPath) -> Path:
    return Path(f"{table}.recipe")
