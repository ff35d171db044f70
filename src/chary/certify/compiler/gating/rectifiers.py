"""A ReLU network: each unit is scaled to [−1, 1], guarded there, and multiplied by its own sign."""

import numpy as np

from chary.certify.compiler.gating.goal import Gated, Goal
from chary.certify.compiler.lowering import Lowered
from chary.certify.folds.gates import relu_gate
from chary.certify.model.network import Affine, Network
from chary.certify.protocol.inputs import Box
from chary.core.errors import InputError
from chary.core.types import Floats

_LARGEST_DECOMPOSED = 1 << 20  # weights


def lower_rectifiers(network: Network, box: Box, goal: Goal, room: float) -> Gated:
    ranges = _ranges(network, goal.inputs, room)
    # The bound is linear in each layer's error, so each layer gets an equal share of the doubt.
    later = [(layer.weights, _stretch(layer.weights)) for layer in network.layers[1:]]
    costs = [_cost(later[index:], limits) for index, limits in enumerate(ranges)]
    chosen = [relu_gate(min(goal.doubt / len(costs) / max(cost, 1e-300), 2**-8)) for cost in costs]
    doubt = sum(cost * each.error for cost, each in zip(costs, chosen, strict=True))

    first, layers = network.layers[0], []
    weights, bias = first.weights * box.half_widths, first(box.centre)
    for following, limits, each in zip(network.layers[1:], ranges, chosen, strict=True):
        scales = np.append(1 / limits, each.guard / limits)  # the units, and then their guards
        layers.append(Affine(np.tile(weights, (2, 1)) * scales[:, None], np.tile(bias, 2) * scales))
        weights, bias = following.weights * limits / each.unit, following(-each.bias * limits)
    layers.append(Affine(np.pad(weights, ((0, 1), (0, 0))), np.append(bias, doubt)))
    gates = tuple(each.gate for each in chosen)
    return Gated(Lowered(tuple(layers), network.outputs, box, gates, doubt), goal.lost_to(doubt))


def _ranges(network: Network, inputs: Floats, room: float) -> list[Floats]:
    """For each hidden layer, the size that each unit may reach before its guard trips."""
    ranges = []
    for layer in network.layers[:-1]:
        values = layer(inputs)
        mean = values.mean(axis=0)
        # A unit may have been quiet only because a rare input never came up.
        spans = np.ptp(inputs, axis=0)
        rare = (np.abs(layer.weights) * np.where(spans > 0, spans, 1.0)).max(axis=1)
        limits = np.abs(mean) + room * np.maximum(np.abs(values - mean).max(axis=0), rare)
        if not limits.any():
            raise InputError("The network's output does not depend on its input.")
        ranges.append(np.maximum(limits, 1e-9 * limits.max()))
        inputs = np.maximum(values, 0)
    return ranges


def _stretch(weights: Floats) -> float:
    """A bound on how much a layer lengthens a vector. The quick one is close for a convolution."""
    if weights.size <= _LARGEST_DECOMPOSED:
        return float(np.linalg.norm(weights, 2))
    sums = np.linalg.norm(weights, 1) * np.linalg.norm(weights, np.inf)
    return min(float(sums) ** 0.5, float(np.linalg.norm(weights)))


def _cost(later: list[tuple[Floats, float]], errors: Floats) -> float:
    """The most by which such `errors` in a hidden layer can move a lead, or an output.

    A ReLU never enlarges an error. Through the `later` layers, each unit's error and their joint
    length are both followed, since either can be the better bound.
    """
    length = float(np.linalg.norm(errors))
    for weights, stretch in later:
        errors = np.minimum(np.abs(weights) @ errors, np.linalg.norm(weights, axis=1) * length)
        length = min(stretch * length, float(np.linalg.norm(errors)))
    return float(np.sort(errors)[-2:].sum())
