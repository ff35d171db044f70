"""Tensors that depend on the model's input, held as formulas instead of numbers.

Running the graph on these folds every stretch of linear operators into one matrix.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from chary.certify.model.network import Affine, Network, Quadratic
from chary.core.types import Floats

MAX_TENSOR = 1 << 22
MAX_WEIGHTS = 1 << 25

Shape = tuple[int, ...]
Stages = tuple[tuple[Affine, Quadratic], ...]


class Unsupported(Exception):
    """A node cannot be written as affine layers and quadratic activations."""


def check_size(entries: int, limit: int = MAX_TENSOR) -> None:
    if entries > limit:
        raise ValueError(f"it needs {entries:,} numbers, and the limit is {limit:,}")


@dataclass(frozen=True, eq=False)
class Linear:
    """`matrix` @ features + `offset`, where the features are the outputs of `stages`."""

    stages: Stages
    matrix: sparse.csr_array
    offset: Floats

    def transformed(self, operator: sparse.csr_array, shape: Shape) -> "Linear":
        products = int(np.diff(self.matrix.indptr)[operator.indices].sum())
        check_size(min(products, math.prod(shape) * self.matrix.shape[1]), MAX_WEIGHTS)
        offset = (operator @ self.offset.ravel()).reshape(shape)
        return Linear(self.stages, operator @ self.matrix, offset)

    def picked(self, positions: NDArray[np.intp]) -> "Linear":
        """The entries at flat `positions`, with zero where a position is −1."""
        operator = mixing(positions[..., None], np.ones(1), self.offset.size)
        return self.transformed(operator, positions.shape)

    def dense(self) -> Affine:
        check_size(math.prod(self.matrix.shape), MAX_WEIGHTS)
        return Affine(self.matrix.toarray(), self.offset.ravel())

    def network(self) -> Network:
        layers = (*(layer for layer, _ in self.stages), self.dense())
        return Network(layers, tuple(activation for _, activation in self.stages))


def mixing(positions: NDArray[np.intp], weights: Floats, size: int) -> sparse.csr_array:
    """The matrix whose rows sum `weights` times the entries at `positions`, over the last axis."""
    shape = np.broadcast_shapes(positions.shape, weights.shape)
    check_size(math.prod(shape), MAX_WEIGHTS)
    positions = np.broadcast_to(positions, shape).reshape(-1, shape[-1])
    weights = np.broadcast_to(weights, shape).reshape(-1, shape[-1])
    used = (positions >= 0) & (weights != 0)
    starts = np.concatenate([[0], np.cumsum(used.sum(axis=1))])
    return sparse.csr_array((weights[used], positions[used], starts), shape=(len(used), size))


def positions_of(shape: Shape) -> NDArray[np.intp]:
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

    @staticmethod
    def input(shape: Shape, batch: Shape) -> "Formula":
        """The model's input, repeated along the `batch` axis if there is one."""
        size = math.prod(shape)
        check_size(size * math.prod(batch))
        row = Linear((), sparse.eye_array(size, format="csr"), np.zeros(shape))
        return Formula.of(row.picked(np.broadcast_to(positions_of(shape), batch + shape)))

    @property
    def shape(self) -> Shape:
        return self.constant.shape

    @cached_property
    def folded(self) -> Linear:
        """The same values as a linear function. Any square becomes a finished hidden layer."""
        if self.square.any():
            activation = Quadratic(self.square.ravel(), self.linear.ravel())
            stages = (*self.base.stages, (self.base.dense(), activation))
            return Linear(stages, sparse.eye_array(self.square.size, format="csr"), self.constant)
        scaled = sparse.csr_array(sparse.diags_array(self.linear.ravel()) @ self.base.matrix)
        return Linear(self.base.stages, scaled, self.linear * self.base.offset + self.constant)

    def widened(self, other: Shape) -> "Formula":
        shape = np.broadcast_shapes(self.shape, other)
        if shape == self.shape:
            return self
        check_size(math.prod(shape))
        return Formula.of(self.folded.picked(np.broadcast_to(positions_of(self.shape), shape)))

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
        left, right = this.folded, that.folded
        stages = shared_stages([left, right])
        return Formula.of(Linear(stages, left.matrix + right.matrix, left.offset + right.offset))

    def times(self, other: "Value") -> "Formula":
        if not isinstance(other, Formula):
            this = self.widened(other.shape)
            return Formula(
                this.base, this.square * other, this.linear * other, this.constant * other
            )
        if other is self and self.square.any():
            inner = Formula.of(self.folded)
            return inner.times(inner)
        if other.base is not self.base:
            raise Unsupported("it multiplies two different tensors")
        if self.square.any() or other.square.any():
            raise Unsupported("it makes a polynomial of degree above two")
        return Formula(
            self.base,
            self.linear * other.linear,
            self.linear * other.constant + self.constant * other.linear,
            self.constant * other.constant,
        )


Value = Formula | NDArray[Any]


def shared_stages(parts: list[Linear]) -> Stages:
    if any(part.stages != parts[0].stages for part in parts):
        raise Unsupported("it joins branches from different layers, as a skip connection does")
    return parts[0].stages
