"""From a data set to what fitting needs: a schema, encoded inputs, and a target for each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.certify.circuit.layout import MAX_WIDTH
from chary.certify.model.columns import count_categories, learn_column
from chary.certify.model.datasets import UNLABELLED, Dataset
from chary.certify.model.schema import Schema
from chary.certify.protocol.card import MAX_CLASSES
from chary.core.categories import MISSING, Vocabulary, category_key
from chary.core.errors import InputError, listing
from chary.core.tables import Table, normal_name
from chary.core.tables.cells import readings
from chary.core.types import Floats

MAX_GROUPS = 50
_MOST_CODES = 10  # More different numbers than this, with fractions among them, are no classes.


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: Floats
    #: Each row's class, or UNLABELLED.
    labels: NDArray[np.intp]
    #: The teacher's class probabilities, if there is a teacher, or the values of a regression.
    taught: Floats | None
    #: For each column that results are broken down by, each row's group.
    groups: dict[str, NDArray[np.str_]]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: NDArray[np.intp]) -> "Examples":
        return Examples(
            self.inputs[rows],
            self.labels[rows],
            None if self.taught is None else self.taught[rows],
            {name: values[rows] for name, values in self.groups.items()},
        )

    def targets(self, classes: int) -> Floats:
        return np.eye(classes)[self.labels] if self.taught is None else self.taught

    def usable(self) -> NDArray[np.intp]:
        if self.taught is None:
            return np.flatnonzero(self.labels != UNLABELLED)
        return np.flatnonzero(~np.isnan(self.taught[:, 0]))


def learn_schema(
    data: Dataset, leave_out: Sequence[str], categorical: Sequence[str], scores: Sequence[str]
) -> Schema:
    rows = data.inputs
    if not isinstance(rows, Table):
        if leave_out or categorical:
            raise InputError("An array has no named columns to leave out or to take as categories.")
        if rows.ndim < 2:
            raise InputError(f"The data need one row for each example, not the shape {rows.shape}.")
        return _within_limit(Schema(rows.shape[1:])).with_pixels(rows)

    def spelled(names: Sequence[str]) -> list[str]:
        return [rows.names[rows.index(name)] for name in names]

    left_out, forced = spelled(leave_out), spelled(categorical)
    unused = {*left_out, *spelled(scores)}
    names = [name for name in rows.names if name not in unused]
    if not names:
        raise InputError(f"{rows.source} has no column left to learn from.")
    columns = tuple(learn_column(rows, name, categorical=name in forced) for name in names)
    shape = (sum(column.width for column in columns),)
    schema = _within_limit(Schema(shape, (), columns, tuple(left_out), data.label))
    return schema if schema.one_hot.any() else schema.with_pixels(schema.encode(rows))


def _within_limit(schema: Schema) -> Schema:
    if schema.inputs > MAX_WIDTH:
        raise InputError(
            f"The data make {schema.inputs:,} inputs, and the limit is {MAX_WIDTH:,}. "
            "Shrink the images, or leave out columns."
        )
    return schema


def learn_classes(data: Dataset) -> tuple[str, ...]:
    """The classes in the data: numbers by size, then words in alphabetical order."""
    if data.label is None:
        return ()
    found = {category_key(name): name for name in count_categories(data.columns, data.label)}
    for unlabelled in (MISSING, "na") if "+" in found else (MISSING, "na", "-"):
        found.pop(unlabelled, None)
    order = sorted(found, key=lambda key: (readings(key).get(".", np.inf), key))
    return tuple(found[key] for key in order)


def check_classes(classes: Sequence[str], source: str) -> None:
    amounts = len(classes) > _MOST_CODES and any(readings(c).get(".", 0) % 1 for c in classes)
    if amounts or not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes ({listing(classes)}), "
            f"and a model needs 2 to {MAX_CLASSES}. If they are amounts, give `regression=True`."
        )


def read_groups(table: Table, name: str) -> NDArray[np.str_]:
    usual = list(count_categories(table, name))
    if len(usual) > MAX_GROUPS:
        raise InputError(
            f"Column {name!r} makes {len(usual):,} groups, and the limit is {MAX_GROUPS}. "
            "Add a column of bands, and group by that."
        )
    return np.array([group or "(missing)" for group in usual])[
        Vocabulary(usual).codes(table.text(name))
    ]


def classes_of_scores(columns: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """The class that each column of scores speaks of: "p_cat" of "cat", and so does "cat"."""
    if not classes:
        return tuple(columns)
    named = []
    for column in columns:
        words = " " + normal_name(column)
        matches = [name for name in classes if words.endswith(" " + normal_name(name))]
        if not matches:
            raise InputError(
                f"The name of the column of scores {column!r} must end in its class, "
                f"one of {listing(classes)}."
            )
        named.append(max(matches, key=len))
    return tuple(named)
