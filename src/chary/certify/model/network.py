"""The models that can run encrypted: affine layers with squares, ReLUs or trees between them."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.certify.model.trees import Trees
from chary.core.checks import choice, numbers
from chary.core.errors import InputError
from chary.core.types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Affine:
    """A dense layer: x ↦ weights @ x + bias.

    Args:
        weights: A row for each output, and a column for each input.
        bias: A number for each output.
    """

    weights: Floats
    bias: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", numbers(self.weights, "weights", 2))
        object.__setattr__(self, "bias", numbers(self.bias, "bias"))
        if self.bias.shape != (self.outputs,):
            raise InputError(f"a bias of shape {self.bias.shape} for {self.outputs} outputs")

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[0])

    def __call__(self, x: Floats) -> Floats:
        return x @ self.weights.T + self.bias


@dataclass(frozen=True, eq=False, repr=False)
class Quadratic:
    """The activation h ↦ square·h² + linear·h. A constant term belongs in the next layer's bias.

    Args:
        square: A coefficient for each unit, which may be zero.
        linear: Likewise.
    """

    square: Floats
    linear: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "square", numbers(self.square, "square", 1))
        object.__setattr__(self, "linear", numbers(self.linear, "linear", 1))
        if self.square.shape != self.linear.shape:
            raise InputError("an activation needs one square and one linear coefficient per unit")

    def fits(self, inputs: int, outputs: int) -> bool:
        """Whether it can stand between so many `inputs` and `outputs`."""
        return inputs == len(self.square) == outputs

    def __call__(self, h: Floats) -> Floats:
        return (self.square * h + self.linear) * h


class Rectifier(StrEnum):
    """h ↦ max(h, 0)."""

    RELU = "relu"

    def fits(self, inputs: int, outputs: int) -> bool:
        return inputs == outputs

    def __call__(self, h: Floats) -> Floats:
        return np.maximum(h, 0)


RELU = Rectifier.RELU
Activation = Quadratic | Rectifier | Trees


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A model as the circuit runs it. A tree ensemble is one too: comparisons, then leaves.

    The outputs are logits. A single logit means two classes, and class 1 where it is positive.

    Args:
        layers: The `Affine` layers, from the input to the logits.
        activations: What follows each layer but the last: all `Quadratic`, or all `"relu"`.
    """

    layers: tuple[Affine, ...]
    activations: tuple[Activation, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        activations = tuple(
            Rectifier(choice(each, "activations", Rectifier)) if isinstance(each, str) else each
            for each in self.activations
        )
        object.__setattr__(self, "activations", activations)
        if len(set(map(type, activations))) > 1 or (self.trees and len(activations) > 1):
            raise InputError("a network has squares, or ReLUs, or one layer of trees")
        if len(self.layers) != len(self.activations) + 1:
            raise InputError("a network needs one activation between each pair of layers")
        for (before, after), activation in zip(
            pairwise(self.layers), self.activations, strict=True
        ):
            if not activation.fits(before.outputs, after.inputs):
                raise InputError(
                    f"a layer of {before.outputs} outputs, its activation and a layer of "
                    f"{after.inputs} inputs do not fit together"
                )

    @property
    def trees(self) -> Trees | None:
        return next((each for each in self.activations if isinstance(each, Trees)), None)

    @property
    def gated(self) -> bool:
        """Whether the activations compare, as ReLUs and trees do, and so run as gates."""
        return not all(isinstance(each, Quadratic) for each in self.activations)

    @property
    def inputs(self) -> int:
        return self.layers[0].inputs

    @property
    def outputs(self) -> int:
        return self.layers[-1].outputs

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    @property
    def shape(self) -> tuple[int, ...]:
        """The widths from input to logits, such as (784, 32, 10)."""
        return (self.inputs, *(layer.outputs for layer in self.layers))

    def __repr__(self) -> str:
        return f"Network({self.summary})"

    @property
    def summary(self) -> str:
        if trees := self.trees:
            return f"{len(trees.roots):,} trees, {trees.leaves:,} leaves, {self.inputs:,} inputs"
        return "-".join(map(str, self.shape)) + ", ReLU" * self.gated

    def __call__(self, x: ArrayLike) -> Floats:
        """The logits of flat inputs, of shape (..., inputs)."""
        return self.finish(self.layers[0](np.asarray(x, dtype=np.float64)))

    def finish(self, first: Floats) -> Floats:
        """The logits, given the outputs of the `first` layer."""
        for activation, layer in zip(self.activations, self.layers[1:], strict=True):
            first = layer(activation(first))
        return first

    def predict(self, x: ArrayLike) -> NDArray[np.intp]:
        """The class of each encoded row of `x`, without noise."""
        return winners(self(x))


def winners(logits: Floats) -> NDArray[np.intp]:
    """The class that each row of logits selects. A tie goes to the first."""
    if logits.shape[-1] == 1:
        return (logits[..., 0] > 0).astype(np.intp)
    return np.asarray(logits.argmax(axis=-1), dtype=np.intp)
