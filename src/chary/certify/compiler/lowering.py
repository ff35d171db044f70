"""From a user's network to the form that the circuit runs: plain squares, and guarded outputs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import UNSET

from chary.certify.circuit.plan import Program
from chary.certify.folds.gates import Gate
from chary.certify.folds.proof import Schedule
from chary.certify.model.network import Affine, Network, Quadratic
from chary.certify.protocol.inputs import Box
from chary.core.errors import InputError
from chary.core.types import Floats

# A unit whose parabola has its vertex this many deviations away is nearly linear. Completing its
# square would subtract large numbers, so it becomes the difference of two squares.
_FAR_VERTEX = 64
_QUIET_UNIT = 0.1  # no unit's scale falls below this share of what its inputs could give it
_FINEST_MARGINS = 1e-10  # of the terms that the logits add up; rounding must not pass for a margin


def _then(first: Affine, second: Affine) -> Affine:
    return Affine(second.weights @ first.weights, second(first.bias))


def _as_squares(
    layer: Affine, activation: Quadratic, following: Affine, inputs: Floats
) -> tuple[Affine, Affine]:
    """An equal pair of layers with plain squares between, each of mean about 1 on `inputs`."""
    outputs = layer(inputs)
    mean, reach = outputs.mean(axis=0), np.linalg.norm(layer.weights, axis=1)
    deviation = np.maximum(outputs.std(axis=0), _QUIET_UNIT * reach)
    # About its mean, a unit is constant + slope·g + curve·g².
    curve, slope = activation.square, 2 * activation.square * mean + activation.linear
    active = (reach > 0) & ((curve != 0) | (slope != 0))
    single = active & (np.abs(slope) <= 2 * _FAR_VERTEX * deviation * np.abs(curve))
    ones, twos = np.flatnonzero(single), np.flatnonzero(active & ~single)
    if not active.any():
        raise InputError("The network's output does not depend on its input.")
    tilt = slope[twos] / (4 * deviation[twos])
    units = np.concatenate([ones, twos, twos])
    shifts = np.concatenate([slope[ones] / (2 * curve[ones]), deviation[twos], -deviation[twos]])
    factors = np.concatenate([curve[ones], curve[twos] / 2 + tilt, curve[twos] / 2 - tilt])
    scales = np.hypot(deviation[units], shifts)
    weights = following.weights[:, units] * factors
    return (
        Affine(
            layer.weights[units] / scales[:, None], ((layer.bias - mean)[units] + shifts) / scales
        ),
        Affine(weights * scales**2, following(activation(mean)) - weights @ shifts**2),
    )


def _on_principal_axes(first: Affine, last: Affine, inputs: Floats) -> tuple[Affine, Affine]:
    """One logit of one hidden layer is a quadratic form, which needs a unit for each input only."""
    deviation = np.maximum(inputs.std(axis=0), 1e-3)
    whiten = np.diag(np.append(1 / deviation, 1.0))
    whiten[:-1, -1] = -inputs.mean(axis=0) / deviation
    rows = np.column_stack([first.weights, first.bias]) @ np.linalg.inv(whiten)
    factors, axes = np.linalg.eigh(rows.T * last.weights[0] @ rows)
    units = axes.T @ whiten
    return Affine(units[:, :-1], units[:, -1]), Affine(factors[None], last.bias)


def squared_form(network: Network, box: Box, noisy: Floats) -> tuple[Affine, ...]:
    """Layers with plain squares between that give the network's logits, on scaled inputs.

    The rows of `noisy` are typical inputs. They set the units' scales, and never the function.
    """
    first = network.layers[0]
    layers = [Affine(first.weights * box.half_widths, first(box.centre))]
    inputs = scaled = box.scaled(noisy)
    for activation, following in zip(network.activations, network.layers[1:], strict=True):
        assert isinstance(activation, Quadratic)
        layers[-1:] = _as_squares(layers[-1], activation, following, inputs)
        inputs = layers[-2](inputs) ** 2
    if not all(layer.weights.any() for layer in layers):
        raise InputError("The network's output does not depend on its input.")
    if len(layers) == 2 and network.outputs == 1 and network.inputs + 1 < layers[0].outputs:
        return _on_principal_axes(layers[0], layers[1], scaled)
    return tuple(layers)


def check_margins(network: Network, noisy: Floats) -> None:
    """Refuse classes that tie everywhere. Scaled up to [−1, 1], rounding errors would vote."""
    values, last = noisy, network.layers[-1]
    for layer, activation in zip(network.layers, network.activations, strict=False):
        values = activation(layer(values))
    terms = np.abs(values) @ np.abs(last.weights).T + np.abs(last.bias)
    if np.abs(last(values) @ centring(last.outputs).T).max() <= _FINEST_MARGINS * terms.max():
        raise InputError(
            "The network's classes tie on all the calibration data, up to rounding error. "
            "Check that its last layer was trained."
        )


def with_energy(layers: tuple[Affine, ...], limits: list[float]) -> tuple[Affine, ...]:
    """Scale each hidden layer so that its limit on the sum of squares is 1, and output that energy.

    An earlier layer's energy becomes one more unit of the next, and so adds to the last one.
    """
    result = list(layers)
    for index, limit in enumerate(limits):
        own, following = result[index : index + 2]
        units = layers[index].outputs
        scales = np.where(np.arange(own.outputs) < units, limit**-0.5, 1.0)
        result[index] = Affine(own.weights * scales[:, None], own.bias * scales)
        weights = np.ones((following.outputs + 1, own.outputs))
        weights[:-1, :units], weights[:-1, units:] = following.weights * limit, 0.0
        result[index + 1] = Affine(weights, np.append(following.bias, 0.0))
    return tuple(result)


def centring(outputs: int) -> Floats:
    """The matrix from a network's outputs to one logit a class, with mean 0."""
    return np.array([[-0.5], [0.5]]) if outputs == 1 else np.eye(outputs) - 1 / outputs


@dataclass(frozen=True, eq=False)
class LogitRange:
    """Bounds on each class's centred logit, which the guard enforces."""

    low: Floats
    high: Floats

    def stretched(self, factor: float) -> "LogitRange":
        return LogitRange(self.low * factor, self.high * factor)

    def pair_ranges(self) -> Floats:
        """The largest margin, of either sign, between each two classes."""
        spans = self.high[:, None] - self.low
        return np.maximum(spans, spans.T)

    def margins(self) -> Floats:
        """The matrix from centred logits to margins in [−1, 1], indexed by class and rival."""
        classes = len(self.low)
        pairs = (np.eye(classes)[:, None] - np.eye(classes)) / self.pair_ranges()[..., None]
        return pairs[~np.eye(classes, dtype=bool)].reshape(classes, classes - 1, classes)


@dataclass(frozen=True, eq=False)
class Lowered:
    """A network's layers as the circuit runs them, on inputs scaled to `box`.

    The last layer gives so many `outputs`, and with hidden layers one more. After squares that is
    the energy. After `gates` it is the doubt, from 0 to `most_doubt`: no lead of one logit over
    another exceeds the true model's by more than the doubt. A gate's guards follow its live rows.
    """

    layers: tuple[Affine, ...]
    outputs: int
    box: Box
    gates: tuple[Gate, ...] = ()
    most_doubt: float = 0.0

    @property
    def classes(self) -> int:
        return max(2, self.outputs)

    def scoring(self, unit: float) -> Program:
        """The program that gives the logits in multiples of `unit`, and the energy or doubt."""
        scales = np.full(self.layers[-1].outputs, 1 / unit)
        if not self.gates:
            scales[self.outputs :] = 1.0
        return self._with_head(Affine(np.diag(scales), np.zeros(len(scales))), logit_unit=unit)

    def voting(self, bounds: LogitRange, schedule: Schedule) -> Program:
        """The program that gives all margins, and guards that trip at the range's ends."""
        centred, pairs = centring(self.outputs), ~np.eye(self.classes, dtype=bool)
        ranges = bounds.pair_ranges()[pairs][:, None]
        leads = (centred[:, None] - centred)[pairs]
        margins = np.hstack([leads, -np.ones_like(ranges) * bool(self.gates)])
        scales = 2 * schedule.guard / (bounds.high - bounds.low)
        guards = 1 if self.classes == 2 else self.classes  # two centred logits mirror each other
        offsets = -scales * (bounds.high + bounds.low) / 2
        rows = [
            margins / (ranges + self.most_doubt),
            np.pad(centred * scales[:, None], ((0, 0), (0, 1)))[:guards],
        ]
        if len(self.layers) > 1 and not self.gates:
            rows.append(np.eye(1, self.outputs + 1, self.outputs) * schedule.guard)
        weights = np.vstack(rows)[:, : self.layers[-1].outputs]
        bias = np.zeros(len(weights))
        bias[len(margins) :][:guards] = offsets[:guards]
        return self._with_head(Affine(weights, bias), schedule=schedule)

    def runoff(self, bounds: LogitRange, schedule: Schedule, election: Schedule) -> Program:
        """The program that counts one chosen class, on the range of the widest margin."""
        centred, reach = centring(self.outputs), bounds.pair_ranges().max() + self.most_doubt
        scales = 2 * schedule.guard / (bounds.high - bounds.low)
        weights = np.zeros((2 * self.classes + 1, self.outputs + 1))
        weights[:-1, :-1] = np.vstack([-centred / reach, centred * scales[:, None]])
        weights[-1, -1] = -1 / reach if self.gates else schedule.guard
        bias = np.zeros(len(weights))
        bias[self.classes : -1] = -scales * (bounds.high + bounds.low) / 2
        head = Affine(weights[:, : self.layers[-1].outputs], bias)
        return self._with_head(head, schedule=schedule, election=election)

    def _with_head(self, head: Affine, **rest: Any) -> Program:
        hidden = [_interleaved(a, b.inputs) for a, b in pairwise(self.layers)]
        layers = (*hidden, _then(self.layers[-1], head))
        return Program(layers, self.classes, gates=self.gates or UNSET, **rest)


def _interleaved(layer: Affine, live: int) -> Affine:
    """Each guard beside a live row, so that a ciphertext that wraps takes live rows with it."""
    order = np.arange(layer.outputs).reshape(-1, live).T.ravel()
    return Affine(layer.weights[order], layer.bias[order])
