"""The networks that can run encrypted: affine layers with quadratic activations between them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.types import Floats


def finite_array(values: ArrayLike, what: str) -> Floats:
    """`values` as float64, or an error that names `what`."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of real numbers") from None
    if not np.isfinite(array).all():
        raise InputError(f"{what} holds NaN or an infinite value")
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Affine:
    """x ↦ weights @ x + bias, with one row of weights per output."""

    weights: Floats
    bias: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", finite_array(self.weights, "a weight matrix"))
        object.__setattr__(self, "bias", finite_array(self.bias, "a bias"))
        if self.weights.ndim != 2 or not self.weights.size:
            raise InputError(f"weights must be a matrix, not of shape {self.weights.shape}")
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
    """h ↦ square·h² + linear·h, with one pair of coefficients per unit. Either may be zero.

    A constant term belongs in the next layer's bias.
    """

    square: Floats
    linear: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "square", finite_array(self.square, "an activation"))
        object.__setattr__(self, "linear", finite_array(self.linear, "an activation"))
        if self.square.ndim != 1 or self.square.shape != self.linear.shape:
            raise InputError("an activation needs one square and one linear coefficient per unit")

    def __call__(self, h: Floats) -> Floats:
        return (self.square * h + self.linear) * h


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A classifier: `layers`, with `activations[i]` after `layers[i]` and none after the last.

    The outputs are logits. A single logit means two classes, and class 1 where it is positive.
    """

    layers: tuple[Affine, ...]
    activations: tuple[Quadratic, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "activations", tuple(self.activations))
        if len(self.layers) != len(self.activations) + 1:
            raise InputError("a network needs one activation between each pair of layers")
        for (before, after), activation in zip(
            pairwise(self.layers), self.activations, strict=True
        ):
            if not before.outputs == len(activation.square) == after.inputs:
                raise InputError(
                    f"a layer of {before.outputs} outputs, an activation of "
                    f"{len(activation.square)} units and a layer of {after.inputs} inputs "
                    "do not fit together"
                )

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
        return f"Network({'-'.join(map(str, self.shape))})"

    def __call__(self, x: ArrayLike) -> Floats:
        """The logits of flat inputs, of shape (..., inputs)."""
        return self.finish(self.layers[0](np.asarray(x, dtype=np.float64)))

    def finish(self, first: Floats) -> Floats:
        """The logits, given the first layer's outputs."""
        for activation, layer in zip(self.activations, self.layers[1:], strict=True):
            first = layer(activation(first))
        return first

    def predict(self, x: ArrayLike) -> NDArray[np.intp]:
        """The class of each input, without noise."""
        return winners(self(x))


def winners(logits: Floats) -> NDArray[np.intp]:
    """The class that each row of logits selects. A tie goes to the first."""
    if logits.shape[-1] == 1:
        return (logits[..., 0] > 0).astype(np.intp)
    return np.asarray(logits.argmax(axis=-1), dtype=np.intp)
