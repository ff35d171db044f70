"""Gradient descent on a network with quadratic activations, under fresh noise in every batch."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.tracer import getval
from numpy.typing import NDArray

from chary.certify.model.network import Affine, Network, Quadratic
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.types import Floats

Singles = NDArray[np.float32]
Weights = list[Any]

BATCH = 128
# Logits beyond this are penalised. Each doubling of their range costs the circuit a level or two.
LOGIT_RANGE = 8.0
RANGE_PENALTY = 0.01
LEARNING_RATE = 0.01
DECAY = 0.3
# Every unit computes SQUARE·h² + LINEAR·h. Its weights and bias can make any other parabola of it.
SQUARE, LINEAR = 0.25, 0.5


def fit(
    inputs: Floats,
    targets: Floats,
    draw_noise: Callable[[int], Floats],
    *,
    hidden: Sequence[int],
    epochs: int,
    random: np.random.Generator,
) -> Network:
    """The network whose noisy predictions best match `targets`, rows of weighted probabilities.

    Standardising the inputs is folded into the first layer. Two classes get one logit.
    """
    centre = inputs.mean(axis=0)
    scale = _scale(inputs, draw_noise(256))
    rows = ((inputs - centre) / scale).astype(np.float32)
    weighted = targets.astype(np.float32)
    classes = targets.shape[1]
    weights: Weights = _initial([inputs.shape[1], *hidden, 1 if classes == 2 else classes], random)

    batches = math.ceil(len(rows) / BATCH)
    optimiser = _Adam(weights, epochs * batches)
    gradient = grad(_loss)
    for _ in track(range(epochs), "Training", epochs):
        for batch in np.array_split(random.permutation(len(rows)), batches):
            noise = (draw_noise(len(batch)) / scale).astype(np.float32)
            # A draw and its opposite cost one draw, and steady the gradient.
            noisy = np.concatenate([rows[batch] + noise, rows[batch] - noise])
            optimiser.step(gradient(weights, noisy, np.tile(weighted[batch], (2, 1))))
    if not all(np.isfinite(array).all() for array in weights):
        raise InputError("Training diverged. Look for extreme values in the data.")

    layers = [Affine(w.T, b) for w, b in zip(weights[::2], weights[1::2], strict=True)]
    first = layers[0].weights / scale
    layers[0] = Affine(first, layers[0].bias - first @ centre)
    activations = [Quadratic(np.full(width, SQUARE), np.full(width, LINEAR)) for width in hidden]
    return Network(tuple(layers), tuple(activations))


def _scale(inputs: Floats, noise: Floats) -> Floats:
    """The standard deviation, with a floor: a rare category or pixel must not become huge."""
    binary = ((inputs == 0) | (inputs == 1)).all(axis=0)
    floor = np.where(binary, 1, np.ptp(inputs, axis=0) / 8)
    scale = np.maximum(np.sqrt(inputs.var(axis=0) + noise.var(axis=0)), floor)
    # The variance of a constant is rounding error, which must not be blown up to 1.
    size = np.abs(inputs[0])
    return np.asarray(np.where(scale > 1e-9 * size, scale, np.maximum(size, 1)))


def _initial(widths: list[int], random: np.random.Generator) -> list[Singles]:
    weights = []
    for inputs, outputs in pairwise(widths):
        spread = 0.5 / math.sqrt(inputs)
        weights += [random.normal(0, spread, (inputs, outputs)), np.zeros(outputs)]
    return [array.astype(np.float32) for array in weights]


def _loss(weights: Weights, rows: Singles, targets: Singles) -> Any:
    logits = anp.dot(rows, weights[0]) + weights[1]
    for matrix, bias in zip(weights[2::2], weights[3::2], strict=True):
        logits = anp.dot((SQUARE * logits + LINEAR) * logits, matrix) + bias
    if logits.shape[1] == 1:
        logits = logits * np.array([-0.5, 0.5], np.float32)
    shifted = logits - getval(logits).max(axis=1, keepdims=True)
    surprise = anp.log(anp.sum(anp.exp(shifted), axis=1, keepdims=True)) - shifted
    centred = logits - anp.mean(logits, axis=1, keepdims=True)
    excess = centred - np.clip(getval(centred), -LOGIT_RANGE, LOGIT_RANGE)
    return anp.sum(targets * surprise + RANGE_PENALTY * excess * excess) / len(rows)


class _Adam:
    """AdamW on a cosine schedule, in place. It clips gradients: squares amplify outliers."""

    def __init__(self, weights: list[Singles], steps: int) -> None:
        self.weights, self.steps, self.taken = weights, steps, 0
        self.means = [np.zeros_like(array) for array in weights]
        self.squares = [np.zeros_like(array) for array in weights]

    def step(self, gradients: list[Singles]) -> None:
        self.taken += 1
        progress = self.taken / self.steps
        rate = LEARNING_RATE * min(1, progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2
        clip = 2 / max(2, math.sqrt(sum(float(np.vdot(g, g)) for g in gradients)))
        correction = math.sqrt(1 - 0.99**self.taken) / (1 - 0.9**self.taken)
        for array, mean, square, gradient in zip(
            self.weights, self.means, self.squares, gradients, strict=True
        ):
            gradient = gradient * clip
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            if array.ndim == 2:
                array *= 1 - rate * DECAY
            array -= rate * correction * mean / (np.sqrt(square) + 1e-8)
