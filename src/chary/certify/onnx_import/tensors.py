"""Tensors that depend on the model's input, held as formulas instead of numbers.

Running the graph on these folds every stretch of linear operators into one matrix.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from chary.certify.model.network import RELU, Activation, Quadratic
from chary.certify.onnx_import.atoms import Atoms
from chary.core.types import Floats, Indices

MAX_TENSOR = 1 << 22
MAX_WEIGHTS = 1 << 25

Shape = tuple[int, ...]


class Unsupported(Exception):
    """A valid node cannot be written as affine layers and the activations that can run."""


def check_size(entries: int, limit: int = MAX_TENSOR) -> None:
    if entries > limit:
        raise Unsupported(f"it needs {entries:,} numbers, and the limit is {limit:,}")


@dataclass(frozen=True, eq=False)
class Linear:
    """`matrix` @ atoms + `offset`, with a row for each entry of the tensor."""

    atoms: Atoms
    matrix: sparse.csr_array
    offset: Floats

    @staticmethod
    def of(atoms: Atoms, chosen: Indices) -> "Linear":
        """The tensor whose entries are the atoms `chosen`."""
        matrix = mixing(chosen[..., None], np.ones(1), len(atoms))
        return Linear(atoms, matrix, np.zeros(chosen.shape))

    @staticmethod
    def joined(parts: Sequence["Linear"]) -> "Linear":
        """All their entries in a row."""
        atoms = parts[0].atoms
        matrix = sparse.vstack([atoms.spanning(part.matrix) for part in parts], format="csr")
        return Linear(atoms, matrix, np.concatenate([part.offset.ravel() for part in parts]))

    def transformed(self, operator: sparse.csr_array, shape: Shape) -> "Linear":
        products = int(np.diff(self.matrix.indptr)[operator.indices].sum())
        check_size(min(products, math.prod(shape) * self.matrix.shape[1]), MAX_WEIGHTS)
        offset = (operator @ self.offset.ravel()).reshape(shape)
        return Linear(self.atoms, operator @ self.matrix, offset)

    def picked(self, positions: Indices) -> "Linear":
        """The entries at flat `positions`, with zero where a position is −1."""
        operator = mixing(positions[..., None], np.ones(1), self.offset.size)
        return self.transformed(operator, positions.shape)

    def activated(self, activation: Activation) -> "Linear":
        """New hidden units, one for each entry."""
        units = self.atoms.add_units(self.matrix, self.offset.ravel(), activation, self.offset.size)
        return Linear.of(self.atoms, units.reshape(self.offset.shape))

    def plain_atoms(self) -> list[int] | None:
        """The atom that each entry is, if none is more than that."""
        single = (np.diff(self.matrix.indptr) == 1).all() and (self.matrix.data == 1).all()
        return self.matrix.indices.tolist() if single and not self.offset.any() else None


def mixing(positions: Indices, weights: Floats, size: int) -> sparse.csr_array:
    """The matrix whose rows sum `weights` times the entries at `positions`, over the last axis."""
    shape = np.broadcast_shapes(positions.shape, weights.shape)
    check_size(math.prod(shape), MAX_WEIGHTS)
    positions = np.broadcast_to(positions, shape).reshape(-1, shape[-1])
    weights = np.broadcast_to(weights, shape).reshape(-1, shape[-1])
    used = (positions >= 0) & (weights != 0)
    starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
    return sparse.csr_array((weights[used], positions[used], starts), shape=(len(used), size))


def positions_of(shape: Shape) -> Indices:
    return np.arange(math.prod(shape)).reshape(shape)


@dataclass(frozen=True, eq=False)
class Formula:
    """square·h² + linear·h + constant, entry by entry, where h is `base`."""

    base: Linear
    square: Floats
    linear: Floats
    constant: Floats

    @staticmethod
    def of(base: Linear) -> "Formula":
        zeros = np.zeros(base.offset.shape)
        return Formula(base, zeros, zeros + 1, zeros)

    @property
    def shape(self) -> Shape:
        return self.constant.shape

    @cached_property
    def folded(self) -> Linear:
        """The same values as a linear function. Any square becomes a hidden unit."""
        base = self.base
        if self.square.any():
            units = base.activated(Quadratic(self.square.ravel(), self.linear.ravel()))
            return Linear(base.atoms, units.matrix, self.constant)
        scaled = sparse.csr_array(sparse.diags_array(self.linear.ravel()) @ base.matrix)
        return Linear(base.atoms, scaled, self.linear * base.offset + self.constant)

    def picked(self, positions: Indices) -> "Formula":
        return Formula.of(self.folded.picked(positions))

    def mixed(self, positions: Indices, weights: Floats) -> "Formula":
        """Sums, over their last axis, of `weights` times the entries at flat `positions`."""
        shape = np.broadcast_shapes(positions.shape, weights.shape)[:-1]
        operator = mixing(positions, weights, math.prod(self.shape))
        return Formula.of(self.folded.transformed(operator, shape))

    def widened(self, other: Shape) -> "Formula":
        shape = np.broadcast_shapes(self.shape, other)
        if shape == self.shape:
            return self
        check_size(math.prod(shape))
        return self.picked(np.broadcast_to(positions_of(self.shape), shape))

    def plus(self, other: "Value") -> "Formula":
        this = self.widened(other.shape)
        if not isinstance(other, Formula):
            return Formula(this.base, this.square, this.linear, this.constant + other)
        that = other.widened(this.shape)
        if this.base is that.base:
            return Formula(
                this.base,
                this.square + that.square,
                this.linear + that.linear,
                this.constant + that.constant,
            )
        left, right, atoms = this.folded, that.folded, this.base.atoms
        matrix = atoms.spanning(left.matrix) + atoms.spanning(right.matrix)
        return Formula.of(Linear(atoms, matrix, left.offset + right.offset))

    def minus(self, other: "Value") -> "Formula":
        return self.plus(other.scaled(-1) if isinstance(other, Formula) else -1.0 * other)

    def scaled(self, factor: float) -> "Formula":
        return self.times(np.array(factor))

    def times(self, other: "Value") -> "Formula":
        if not isinstance(other, Formula):
            this = self.widened(other.shape)
            return Formula(
                this.base, this.square * other, this.linear * other, this.constant * other
            )
        if other.base is self.base and not (self.square.any() or other.square.any()):
            return Formula(
                self.base,
                self.linear * other.linear,
                self.linear * other.constant + self.constant * other.linear,
                self.constant * other.constant,
            )
        left, right = Formula.of(self.folded), Formula.of(other.folded)
        if other is self:
            return left.times(left)
        total, difference = left.plus(right), left.minus(right)
        return total.times(total).minus(difference.times(difference)).scaled(0.25)

    def rectified(self) -> "Formula":
        return Formula.of(self.folded.activated(RELU))


Value = Formula | NDArray[Any]
