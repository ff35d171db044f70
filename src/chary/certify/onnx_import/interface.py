"""A graph's inputs: what they are at the start, and the schema that they turn out to need."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from msgspec import UNSET
from numpy.typing import NDArray
from onnx import TensorProto

from chary.certify.model.columns import Column
from chary.certify.model.network import Affine
from chary.certify.model.schema import Schema
from chary.certify.onnx_import.atoms import Atoms, Key
from chary.certify.onnx_import.calls import Arrays
from chary.certify.onnx_import.tensors import (
    MAX_WEIGHTS,
    Formula,
    Linear,
    Shape,
    Unsupported,
    check_size,
    mixing,
    positions_of,
)
from chary.core.categories import MISSING
from chary.core.onnx_files import graph_inputs


@dataclass(frozen=True)
class Port:
    """One input tensor. Its entries are the raw columns from `start` on."""

    name: str
    element: int
    shape: Shape
    start: int

    @property
    def columns(self) -> range:
        return range(self.start, self.start + math.prod(self.shape))


@dataclass(frozen=True)
class Interface:
    ports: tuple[Port, ...]
    #: The first axis that every input has beside its own shape, if there is one.
    batch: Shape
    #: Whether that axis may have any length.
    free: bool

    @staticmethod
    def of(graph: onnx.GraphProto, *, batched: bool = True) -> "Interface":
        inputs = graph_inputs(graph)
        sides = [tuple(d.dim_value for d in each.type.tensor_type.shape.dim) for each in inputs]
        if not inputs or not all(each.type.HasField("tensor_type") for each in inputs):
            raise ValueError("it must take tensors")
        lone = len(inputs) == 1 and len(sides[0]) < 2
        batched = batched and not lone and all(sides) and len({side[0] for side in sides}) == 1
        ports, start = [], 0
        for each, side in zip(inputs, sides, strict=True):
            if not side or min(side[batched:], default=1) < 1:
                raise ValueError(
                    "it does not fix the size; export it with only the first axis free"
                )
            ports.append(Port(each.name, each.type.tensor_type.elem_type, side[batched:], start))
            start += len(ports[-1].columns)
        batch = (max(sides[0][0], 1),) if batched else ()
        check_size(start * math.prod(batch))
        return Interface(tuple(ports), batch, batched and not sides[0][0])

    @property
    def rows(self) -> int:
        return math.prod(self.batch)

    @cached_property
    def _owners(self) -> list[Port]:
        return [port for port in self.ports for _ in port.columns]

    def formulas(self, row: int) -> dict[str, Formula]:
        """The inputs in one `row` of the batch. The others are NaN, to show if they are read."""
        atoms, formulas = Atoms(self.ports[-1].columns.stop), {}
        for port in self.ports:
            chosen = np.full((self.rows, *port.shape), -1)
            chosen[row] = positions_of(port.shape) + port.start
            chosen = chosen.reshape(self.batch + port.shape)
            others = np.where(chosen < 0, np.nan, 0.0)
            formulas[port.name] = Formula.of(Linear.of(atoms, chosen)).plus(others)
        return formulas

    def feeds(self, cells: NDArray[Any]) -> Arrays:
        """Rows of raw cells as the inputs. Whole numbers go as floats, since noise will."""
        types: dict[int, type] = {TensorProto.STRING: np.object_, TensorProto.DOUBLE: np.float64}
        return {
            port.name: cells[:, port.start : port.columns.stop]
            .astype(types.get(port.element, np.float32))
            .reshape((len(cells),) * len(self.batch) + port.shape)
            for port in self.ports
        }

    def described(self, first: Linear) -> tuple[Schema, Affine]:
        """The schema of the inputs, and the `first` layer on inputs as that encodes them."""
        atoms, used = first.atoms, np.unique(first.matrix.indices).tolist()
        if len(self.ports) == 1 and not atoms.changed and not atoms.categories:
            white = 255.0 if self.ports[0].element == TensorProto.UINT8 else None
            schema, places = Schema(self.ports[0].shape, white=white), np.arange(len(atoms))
        else:
            schema, places = self._with_columns(atoms, used)
        places = np.where(atoms.depths == 0, places, -1)
        check_size(first.offset.size * schema.inputs, MAX_WEIGHTS)
        weights = atoms.spanning(first.matrix) @ mixing(places[:, None], np.ones(1), schema.inputs)
        return schema, Affine(weights.toarray(), first.offset.ravel())

    def _with_columns(self, atoms: Atoms, used: list[int]) -> tuple[Schema, NDArray[np.intp]]:
        by_position = any(len(port.columns) > 1 for port in self.ports)
        numbers: dict[int, list[int]] = {}
        for atom in used:
            if cell := atoms.cell(atom):
                numbers.setdefault(cell.column, []).append(atom)
        places, width = np.full(len(atoms), -1), 0
        columns, left_out = [], []
        for index, port in enumerate(self._owners):
            name = f"{port.name}_{index - port.start}" if len(port.columns) > 1 else port.name
            known, own = atoms.categories.get(index, {}), numbers.get(index, [])
            if own:
                column = _number(name, atoms, own, set(known), port.element)
                places[own], places[list(known.values())] = width, width + 1
            elif known:
                closed = index in atoms.closed
                column = Column(name, tuple(map(_spelled, known)), not closed, required=closed)
                places[list(known.values())] = width + np.arange(len(known))
            elif by_position:  # unused, but it holds the others in their places
                column = Column(name, (MISSING,), has_others=True)
            else:
                left_out.append(name)
                continue
            columns.append(column)
            width += column.width
        schema = Schema((width,), columns=tuple(columns), left_out=tuple(left_out))
        return replace(schema, by_position=by_position or UNSET), places


def _spelled(key: Key) -> str:
    return MISSING if key is None else key if isinstance(key, str) else f"{key:.17g}"


def _number(name: str, atoms: Atoms, own: list[int], tested: set[Key], element: int) -> Column:
    cells = {cell for cell in map(atoms.cell, own) if cell}
    if tested - {None} or element == TensorProto.STRING:
        raise Unsupported(f"it takes {name!r} both as a number and as a category")
    if any(cell.truncated for cell in cells):
        raise Unsupported(f"it rounds its input {name!r}")
    fills = [dict(cell.replacements) for cell in cells]
    if len(fills) > 1 or set(fills[0]) - {None}:
        raise Unsupported(f"it fills {name!r} in several ways, or takes a number for a missing one")
    fill = float(fills[0].get(None) or 0.0)
    return Column(name, fill=fill, flags_missing=bool(tested), required=not fills[0] or UNSET)
