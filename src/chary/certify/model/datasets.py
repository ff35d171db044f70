"""A user's data, from a file or from memory: the inputs, and the columns that go with them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike, NDArray

from chary.certify.model.images import IMAGE_ENDINGS
from chary.certify.model.schema import Input, Schema, as_rows
from chary.core.categories import Vocabulary, holds_numbers
from chary.core.errors import InputError, listing
from chary.core.files import StrPath, open_input
from chary.core.tables import Table, as_column, is_missing, normal_name, read_arrays, read_table
from chary.core.types import Floats

USUAL_LABELS = ("label", "y", "class", "target")
UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs from a file or from memory, with their classes if they have any.

    Args:
        rows: A table of raw cells, or an array. `of` and `for_model` fill in all three fields.
        columns: Named values for each row: the table, or the vectors stored beside an array.
        label: The name of the column of classes, if there is one.
    """

    rows: Table | NDArray[Any]
    columns: Table
    label: str | None = None

    @staticmethod
    def of(
        data: Input, labels: ArrayLike | str | None = None, names: Sequence[str] | None = None
    ) -> "Dataset":
        """Read any data.

        Args:
            data: A file, an array, a data frame or a dict of columns.
            labels: The name of the column of classes, or the classes themselves.
            names: The names of the columns of a file that has no header.
        """
        label = labels if isinstance(labels, str) else None
        if isinstance(data, str | os.PathLike):
            found = _read(data, label, names)
        else:
            rows = as_rows(data)
            found = Dataset(
                rows, rows if isinstance(rows, Table) else _beside(rows, {}, "The data")
            )
        table = found.columns
        if labels is None:
            usual = [name for name in USUAL_LABELS if name in table]
            if len(usual) > 1:
                raise InputError(
                    f"{table.source}: any of the columns {listing(usual)} could hold the classes. "
                    "Name one as `label`."
                )
            label = usual[0] if usual else None
        elif label is None:
            given = as_column(np.ravel(labels))
            if len(given) != len(table):
                raise InputError(f"There are {len(table):,} rows but {len(given):,} labels.")
            label = "(label)"
            table = replace(table, names=(*table.names, label), columns=(*table.columns, given))
        return Dataset(found.rows, table, label and table.names[table.index(label)])

    @staticmethod
    def for_model(
        schema: Schema, path: StrPath, label: str | None = None, names: Sequence[str] | None = None
    ) -> "Dataset":
        """Read a file of inputs for a model. It may lack a header if the training file did.

        Args:
            schema: The model's or the card's.
            path: A table, an npz or npy file, or an image.
            label: The column of classes, if it has no usual name.
            names: The names of the columns of a file that has no header.
        """
        if Path(path).suffix.lower() in IMAGE_ENDINGS:
            return Dataset.of(schema.encode_one(path)[None])
        if schema.unnamed or _holds_arrays(path):
            found = Dataset.of(path, label, names)
            sizes = schema.inputs, len(schema.columns)
            if isinstance(found.rows, Table) or found.rows.size not in sizes or len(found) == 1:
                return found
            return Dataset.of(found.rows[None])  # The array is one input, not a row of each.
        wanted = [column.name for column in schema.columns]
        headers = [names]
        if names is None and schema.header:
            headers += [schema.header, [name for name in schema.header if name != schema.label]]
        faults = []
        for header in headers:
            try:
                table = read_table(path, expect=wanted, names=header)
            except InputError as fault:
                faults.append(fault)
            else:
                # One of the model's inputs may be called "y".
                inputs = set(map(normal_name, wanted))
                usual = filter(None, (schema.label, *USUAL_LABELS))
                spare = (n for n in usual if n in table and normal_name(n) not in inputs)
                label = label or next(spare, None)
                return Dataset.of(table, label) if label else Dataset(table, table)
        with suppress(InputError):  # The faults above say more.
            if (respelled := schema.spelled_as(read_table(path, names=names))) != schema:
                return Dataset.for_model(respelled, path, label, names)
        headerless = len(faults) > 1 and " has no column " in str(faults[0])
        raise InputError(f"{faults[0]} Without a header: {faults[1]}") if headerless else faults[0]

    @property
    def inputs(self) -> Table | NDArray[Any]:
        """The rows without their classes."""
        if isinstance(self.rows, Table) and self.label in self.rows.names:
            return self.rows.select(name for name in self.rows.names if name != self.label)
        return self.rows

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, part: slice) -> "Dataset":
        columns = tuple(column[part] for column in self.columns.columns)
        table = replace(self.columns, columns=columns, lines=self.columns.lines[part])
        if not isinstance(self.rows, Table):
            return Dataset(self.rows[part], table, self.label)
        return Dataset(table, table, self.label)

    def encoded(self, schema: Schema) -> Floats:
        """The rows as the inputs that `schema` describes."""
        return schema.encode(self.inputs if schema.unnamed else self.rows)

    def truth(self, schema: Schema, classes: int = 0) -> NDArray[np.intp]:
        """Each row's position among the classes of `schema`, or among so many numbered `classes`.

        For a regressor that was split, the labels are its true values.
        """
        if self.label is None or schema.cut is UNSET:
            return self.classes(schema.classes or [str(i) for i in range(classes)])
        if schema.cut == 0 and not holds_numbers(self.columns.text(self.label)):
            places = self.classes(["False", "True"])  # A bare output may be a logit.
            return np.where(places == UNLABELLED, UNLABELLED, schema.sides(places.astype(float)))
        values = self.columns.numbers(self.label)
        return np.where(np.isnan(values), UNLABELLED, schema.sides(values))

    def classes(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Each row's class as a position in `names`, or UNLABELLED."""
        if self.label is None:
            return np.full(len(self.columns), UNLABELLED)
        cells = self.columns.text(self.label)
        places = Vocabulary(names).codes(cells)
        for row in np.flatnonzero(places < 0).tolist():
            if not is_missing(cells[row]):
                raise InputError(
                    f"{self.columns.where(row)}: the class {cells[row][:40]!r} is none of "
                    f"the model's, which are {listing(names)}."
                )
        return places.astype(np.intp)


def _holds_arrays(path: StrPath) -> bool:
    if Path(path).suffix.lower() == ".npz":
        arrays = read_arrays(path)
        return len(arrays) == 1 or any(array.ndim > 1 for array in arrays.values())
    return Path(path).suffix.lower() == ".npy"


def _read(path: StrPath, label: str | None, names: Sequence[str] | None) -> Dataset:
    if not _holds_arrays(path):
        table = read_table(path, expect=[label] if label else [], names=names)
        return Dataset(table, table)
    arrays = read_arrays(path) if Path(path).suffix.lower() == ".npz" else {"x": _read_npy(path)}
    wide = [name for name, array in arrays.items() if array.size > len(np.atleast_1d(array))]
    choices = [name for name in wide if name.lower() == "x"] or wide or list(arrays)
    if len(choices) > 1:
        raise InputError(f"{path} holds the arrays {listing(choices)}. Call the inputs 'x'.")
    rows = arrays.pop(choices[0])
    return Dataset(rows, _beside(rows, arrays, str(path)))


def _read_npy(path: StrPath) -> NDArray[Any]:
    open_input(path).close()
    try:
        # Mapped, so that a header which claims more than the file holds allocates nothing.
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        raise InputError(f"{path} is not an array that numpy.save wrote: {error}") from None


def _beside(rows: NDArray[Any], arrays: dict[str, NDArray[Any]], source: str) -> Table:
    if not rows.ndim or not rows.size:
        raise InputError(f"{source} holds no rows.")
    vectors = {
        name: array.ravel() if array.dtype.kind in "biuf" else array.ravel().astype(str).astype("O")
        for name, array in arrays.items()
        if array.size == len(rows)
    }
    return Table(source, tuple(vectors), tuple(vectors.values()), np.arange(1, len(rows) + 1))
