"""What a model's inputs and classes mean. It travels in the card, so clients give raw data."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.certify.model.columns import Column, learn_column
from chary.certify.model.images import read_image
from chary.certify.model.network import finite_array
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import Table
from chary.core.types import Floats

Rows = ArrayLike | Table | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Input = Rows | StrPath

# Fewer inputs than an 8×8 picture are not taken for one.
_SMALLEST_IMAGE = 64


@dataclass(frozen=True)
class Schema:
    """The shape of one input and, where they are known, its columns and the classes' names."""

    shape: tuple[int, ...]
    classes: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    #: Columns of the training table that the model never sees.
    left_out: tuple[str, ...] = ()
    #: The column that held the classes.
    label: str | None = None
    #: The names given to the columns of a training file without a header.
    header: tuple[str, ...] = ()
    #: The input that stands for a white pixel, if the model can take images. Black is 0.
    white: float | None = None
    #: Arrays of uint8 hold pixels, and are divided by 255.
    eight_bit: bool = False

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1:
            raise InputError(f"an input cannot have the shape {self.shape}")
        if self.columns and self.shape != (sum(column.width for column in self.columns),):
            raise InputError(f"the columns do not fill an input of shape {self.shape}")
        if self.white is not None and not 0 < self.white < math.inf:
            raise InputError(f"a white pixel cannot be {self.white}")

    @staticmethod
    def plain(shape: int | Sequence[int]) -> "Schema":
        return Schema((shape,) if isinstance(shape, int) else tuple(shape))

    @property
    def inputs(self) -> int:
        return math.prod(self.shape)

    @property
    def spans(self) -> dict[Column, slice]:
        """Each column's inputs."""
        ends = np.cumsum([column.width for column in self.columns], dtype=int).tolist()
        return {c: slice(end - c.width, end) for c, end in zip(self.columns, ends, strict=True)}

    @property
    def one_hot(self) -> NDArray[np.bool_]:
        """Which inputs are only ever 0 or 1."""
        mask = np.full(self.inputs, bool(self.columns))
        mask[[span.start for column, span in self.spans.items() if not column.categories]] = False
        return mask

    def class_name(self, label: int) -> str:
        return self.classes[label] if self.classes else str(label)

    def describe_input(self, index: int) -> str:
        names = (f"column {c.name!r}" for c, span in self.spans.items() if index < span.stop)
        return next(names, f"input {index}")

    def adapted_to(self, calibration: Rows) -> "Schema":
        """This schema, with the column names or the pixel scale that it lacks and the data show."""
        data = as_rows(calibration)
        if self.columns or self.white is not None:
            return self
        if isinstance(data, Table):
            numbers = self._by_position(data)
            names = [name for name in data.names if name != self.label]
            columns = tuple(learn_column(data, name) for name in names)
            return replace(self, shape=(self.inputs,), columns=columns).with_pixels(numbers)
        return self.with_pixels(data)

    def with_pixels(self, data: NDArray[Any]) -> "Schema":
        """This schema, able to take image files if `data` could be images."""
        if self.inputs < _SMALLEST_IMAGE or data.dtype.kind not in "biuf" or not data.size:
            return self
        darkest, lightest = float(data.min()), float(data.max())
        if not (darkest >= 0 and 0 < lightest <= 255):
            return self
        if data.dtype == np.uint8 and lightest > 127:
            return replace(self, white=1.0, eight_bit=True)
        return replace(self, white=1.0 if lightest <= 1 else 255.0 if lightest > 127 else lightest)

    def encode(self, data: Rows) -> Floats:
        """Many raw inputs, or one, as (rows, inputs)."""
        rows = as_rows(data)
        if not isinstance(rows, Table):
            return self._encode_array(rows)
        if not self.columns:
            return self._by_position(rows)
        return np.hstack([column.encode(rows) for column in self.columns])

    def encode_one(self, x: Input) -> Floats:
        """One raw input: an array, cells by column name, or the path of an image."""
        if isinstance(x, str | os.PathLike):
            if self.white is None:
                raise InputError(
                    f"{x} cannot be read as an image: this model does not take images."
                )
            x = read_image(x, self.shape) * self.white
        rows = self.encode(x)
        if len(rows) != 1:
            raise InputError(f"A request holds one input, but {len(rows):,} were given.")
        return np.asarray(rows[0])

    def _encode_array(self, array: NDArray[Any]) -> Floats:
        values = finite_array(array, "The input")
        if self.eight_bit and array.dtype == np.uint8:
            values = values / 255
        wanted = _without_ones(self.shape)
        for rows in (values, values[None]):
            given = _without_ones(rows.shape[1:])
            if not rows.size or not rows.ndim or math.prod(given) != self.inputs:
                continue
            if given == wanted or min(len(given), len(wanted)) <= 1:
                return rows.reshape(len(rows), -1)
            for channels, place in ((-1, 1), (1, -1)):
                moved = np.moveaxis(rows.reshape(len(rows), *given), channels, place)
                if len(given) == 3 and moved.shape[1:] == wanted and moved.shape[place] == 3:
                    return moved.reshape(len(rows), -1)
        raise InputError(
            f"The data have shape {array.shape}, but one input of this model has shape "
            f"{self.shape}." + (" Give cells by column name." if self.one_hot.any() else "")
        )

    def _by_position(self, table: Table) -> Floats:
        names = [name for name in table.names if name != self.label]
        if len(names) != self.inputs:
            raise InputError(
                f"{table.source} has {len(names):,} columns of inputs, and the model takes "
                f"{self.inputs:,}. Name a column of classes with --label, and remove any others."
            )
        return finite_array(table.matrix(names), table.source)


def as_rows(data: Rows) -> Table | NDArray[Any]:
    """A table for anything with named columns, and an array for the rest."""
    given: Any = data
    if isinstance(given, Table):
        return given
    if hasattr(given, "getpalette") and given.getpalette():  # As an array, it would be indices.
        raise InputError("The image has a palette. Give its path, or convert it to grey or RGB.")
    if hasattr(given, "to_dict"):  # a data frame, or one of its rows
        given = given.to_dict("list") if hasattr(given, "columns") else given.to_dict()
    if isinstance(given, list | tuple) and given and all(isinstance(r, Mapping) for r in given):
        given = {
            name: [row.get(name) for row in given] for name in {k: 0 for r in given for k in r}
        }
    if not isinstance(given, Mapping):
        try:
            return np.asarray(given)
        except ValueError:
            raise InputError("The rows of the data differ in length.") from None
    columns = [
        np.array(["" if c is None else str(c) for c in np.array(cells, object).ravel()], object)
        for cells in given.values()
    ]
    if len({len(column) for column in columns}) != 1 or not len(columns[0]):
        raise InputError("The columns of the data need one length, and not zero.")
    lines = np.arange(1, len(columns[0]) + 1)
    return Table("The data", tuple(map(str, given)), tuple(columns), lines)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)
