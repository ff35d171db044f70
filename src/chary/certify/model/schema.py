"""What a model's inputs and classes mean. It travels in the card, so clients give raw data."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import ArrayLike, NDArray

from chary.certify.model.columns import Column
from chary.certify.model.images import read_image
from chary.core.categories import Vocabulary
from chary.core.checks import numbers, require
from chary.core.errors import InputError, listing
from chary.core.files import StrPath
from chary.core.onnx_files import column_for
from chary.core.tables import Table, as_table, is_table
from chary.core.types import Flags, Floats, Indices

Rows = ArrayLike | Table | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Input = Rows | StrPath

# Fewer inputs than an 8×8 picture are not taken for one.
_SMALLEST_IMAGE = 64
_AT_MOST = "at most"
#: A threshold that is smaller than this only asks for a sign.
SPECK = 1e-30


@dataclass(frozen=True)
class Schema:
    """The shape of one input and, where they are known, its columns and the classes' names.

    Args:
        shape: The shape of one encoded input, such as (1, 28, 28).
        classes: The classes' names, in the order of the logits.
        columns: How each column of a table becomes inputs. `train` and `load_model` fill in
            this and the fields that follow.
    """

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
    # A card's id is the hash of its bytes, so later fields are left out of them while unset.
    #: The outputs are predicted values, not logits.
    regression: bool | UnsetType = UNSET
    #: The value at which a regressor was split into two classes.
    cut: float | UnsetType = UNSET
    #: The model takes its columns as one array, and their names here are made up.
    by_position: bool | UnsetType = UNSET
    #: Inputs that must be rounded, each with its number of decimals.
    decimals: tuple[tuple[int, int], ...] | UnsetType = UNSET
    #: Inputs that are sent with at least this size unless they are 0. The trees cannot tell.
    lifted: tuple[tuple[int, float], ...] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 1:
            raise InputError(f"an input cannot have the shape {self.shape}")
        if self.columns and self.shape != (sum(column.width for column in self.columns),):
            raise InputError(f"the columns do not fill an input of shape {self.shape}")
        if self.white is not None and not 0 < self.white < math.inf:
            raise InputError(f"a white pixel cannot be {self.white}")
        if not all(0 <= i < self.inputs and 0 <= d <= 15 for i, d in self.decimals or ()):
            raise InputError("an input cannot be rounded as stated")
        if not all(0 <= i < self.inputs and 0 < size < math.inf for i, size in self.lifted or ()):
            raise InputError("an input cannot be lifted as stated")

    @staticmethod
    def plain(shape: int | Sequence[int]) -> "Schema":
        """The schema of an array of this `shape`, without names."""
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
        """The name of the class at position `label`."""
        return self.classes[label] if self.classes else str(label)

    def describe_input(self, index: int) -> str:
        """The input at `index`, as a message names it."""
        names = (f"column {c.name!r}" for c, span in self.spans.items() if index < span.stop)
        return next(names, f"input {index}")

    def class_position(self, name: object) -> int:
        """The position of the class of this `name`."""
        position = Vocabulary(self.classes).code(name)
        require(position >= 0, f"There is no class {str(name)!r} among {listing(self.classes)}.")
        return position

    def with_positive(self, positive: str) -> "Schema":
        """The schema whose second class, the one that a positive logit selects, is `positive`."""
        require(len(self.classes) == 2, "Only a model of two classes has a `positive` class.")
        starting = [name for name in self.classes if name.startswith(f"{positive} ")]
        if self.cut is not UNSET and len(starting) == 1:  # "above" for "above 150"
            positive = starting[0]
        return self if self.class_position(positive) else replace(self, classes=self.classes[::-1])

    def split_at(self, cut: float) -> "Schema":
        """For a regressor, the schema of the decision whether its value is above `cut`."""
        classes = f"{_AT_MOST} {cut:.12g}", f"above {cut:.12g}"
        return replace(self, classes=classes, regression=UNSET, cut=cut)

    def sides(self, values: Floats) -> Indices:
        """The class of each of the `values` of a regressor that was split."""
        assert self.cut is not UNSET
        return np.asarray((values > self.cut) == self.classes[0].startswith(_AT_MOST), np.intp)

    def named(self, inputs: Sequence[str]) -> "Schema":
        """For a model that takes an array, the schema that fills it from the columns `inputs`."""
        require(self.unnamed, "This model names its own `inputs`.")
        count = len(self.columns) or self.inputs
        if not len(inputs) == len(set(inputs)) == count:
            raise InputError(
                f"`inputs` must name {count:,} different columns, in the model's order."
            )
        columns = self.columns or (Column("", required=True),) * count
        return replace(
            self,
            shape=(self.inputs,),
            columns=tuple(replace(c, name=name) for c, name in zip(columns, inputs, strict=True)),
            by_position=UNSET,
        )

    def spelled_as(self, data: Rows) -> "Schema":
        """This schema, with the names in `data` for columns that an exporter has respelled."""
        if self.unnamed or not isinstance(table := as_rows(data), Table):
            return self
        columns = tuple(replace(each, name=column_for(each.name, table)) for each in self.columns)
        return replace(self, columns=columns)

    @property
    def unnamed(self) -> bool:
        """Whether the model knows its inputs by their order alone."""
        return bool(self.by_position) or not self.columns

    def adapted_to(self, calibration: Rows) -> "Schema":
        """This schema, with the column names or the pixel scale that `calibration` shows."""
        data = as_rows(calibration)
        if not self.unnamed or self.white is not None:
            return self
        if not isinstance(data, Table):
            return self if self.columns else self.with_pixels(data)
        named = self.named(self._in_order(data))
        return named if self.columns else named.with_pixels(named.encode(data))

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
        """Many raw inputs, or one, as (rows, inputs).

        Args:
            data: An array, a data frame, a dict of columns, or one row's cells by column name.
        """
        rows = self.cells(data)
        if not isinstance(rows, Table):
            encoded = self._encode_array(rows)
        else:
            columns = self.columns or self.named(self._in_order(rows)).columns
            encoded = np.hstack([column.encode(rows) for column in columns])
        self._check_decimals(encoded)
        return self._lift(encoded.copy()) if self.lifted else encoded

    def cells(self, data: Rows) -> Table | NDArray[Any]:
        """Raw `data` as a table under this schema's names. Encoded ones stay an array."""
        rows, names = as_rows(data), tuple(column.name for column in self.columns)
        if isinstance(rows, Table):
            return (
                replace(rows.select(self._in_order(rows)), names=names)
                if self.by_position
                else rows
            )
        if self._holds_cells(rows):
            return as_rows(dict(zip(names, np.atleast_2d(rows).T, strict=True)))
        return rows

    def _lift(self, encoded: Floats) -> Floats:
        for index, least in self.lifted or ():
            sizes = np.abs(encoded[:, index])
            if ((sizes > 0) & (sizes <= SPECK)).any():
                raise InputError(
                    f"Give 0 for a value below {SPECK} in {self.describe_input(index)}."
                )
            encoded[:, index] = np.sign(encoded[:, index]) * np.maximum(sizes, least)
        return encoded

    def _holds_cells(self, array: NDArray[Any]) -> bool:
        """Whether an array has a raw cell for each column, rather than the encoded inputs."""
        if array.ndim not in (1, 2) or not 0 < array.shape[-1] == len(self.columns):
            return False
        return bool(self.by_position or len(self.columns) < self.inputs or (array != array).any())

    def _check_decimals(self, encoded: Floats) -> None:
        for index, decimals in self.decimals or ():
            for row in np.flatnonzero(~is_rounded(encoded[:, index], decimals))[:1]:
                raise InputError(
                    f"Row {row + 1}: {self.describe_input(index)} is {encoded[row, index]}, and "
                    f"this service takes only multiples of {10.0**-decimals:g} there, as its "
                    "calibration data had. Round it."
                )

    def encode_one(self, x: Input) -> Floats:
        """One raw input `x`: an array, cells by column name, or the path of an image."""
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
        values = numbers(array, "The input")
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

    def _in_order(self, table: Table) -> list[str]:
        names = [name for name in table.names if name != self.label]
        if len(names) != (count := len(self.columns) or self.inputs):
            raise InputError(
                f"{table.source} has {len(names):,} columns of inputs, and the model takes "
                f"{count:,}. When compiling, list the model's columns in its order as `inputs`, "
                "or name a column of classes as `label`."
            )
        return names


def is_rounded(values: Floats, decimals: int) -> Flags:
    """Which values have at most this many decimals, in double or in single precision."""
    rounded = values.round(decimals)
    return np.asarray((values == rounded) | (values == rounded.astype(np.float32)))


def as_rows(data: Rows) -> Table | NDArray[Any]:
    """A table for anything with named columns, and an array for the rest."""
    given: Any = data
    if isinstance(given, Table):
        return given
    if hasattr(given, "getpalette") and given.getpalette():  # As an array, it would be indices.
        raise InputError("The image has a palette. Give its path, or convert it to grey or RGB.")
    if is_table(given):
        return as_table(given, "The data")
    try:
        return np.asarray(given)
    except ValueError:
        raise InputError("The rows of the data differ in length.") from None


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)
