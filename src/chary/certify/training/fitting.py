"""Gradient descent on a network with quadratic activations, under fresh noise in every batch."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import ndtri

from chary.certify.model.network import Affine, Network, Quadratic
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.randomness import Coins, Shape
from chary.core.types import Floats, Singles

#: From a batch's outputs and targets to the gradient of its summed loss in those outputs.
Slope = Callable[[Singles, Singles], Singles]

BATCH = 128
# Logits beyond this are penalised. Each doubling of their range costs the circuit a level or two.
LOGIT_RANGE = 8.0
RANGE_PENALTY = 0.01
LEARNING_RATE = 0.01
DECAY = 0.3
# Every unit computes SQUARE·h² + LINEAR·h. Its weights and bias can make any other parabola of it.
SQUARE, LINEAR = 0.25, 0.5


class QuickCoins(Coins):
    """Training noise is no secret and bears on no certificate, so 16 seeded bits a draw will do."""

    def __init__(self, random: np.random.Generator) -> None:
        self._bits = random.bit_generator
        self._uniform = (np.arange(1 << 16, dtype=np.float32) + 0.5) / (1 << 16)
        self._normal = ndtri(self._uniform)

    def _draws(self, table: Singles, shape: Shape) -> Any:
        count = int(np.prod(shape))
        return table.take(self._bits.random_raw(count // 4 + 1).view(np.uint16)[:count]).reshape(
            shape
        )

    def normal(self, shape: Shape) -> Any:
        return self._draws(self._normal, shape)

    def uniform(self, shape: Shape) -> Any:
        return self._draws(self._uniform, shape)


def fit(
    inputs: Floats,
    targets: Floats,
    draw_noise: Callable[[int], Floats],
    *,
    hidden: Sequence[int],
    epochs: int,
    random: np.random.Generator,
    regression: bool = False,
) -> Network:
    """The network whose noisy predictions best match `targets`: weighted probabilities, or values.

    Standardising inputs and values is folded into the layers. Two classes get one logit.
    """
    centre = inputs.mean(axis=0)
    scale = _scale(inputs, draw_noise(256))
    rows, shrink = ((inputs - centre) / scale).astype(np.float32), (1 / scale).astype(np.float32)
    level, spread = (targets.mean(), targets.std() or 1.0) if regression else (0.0, 1.0)
    wanted = ((targets - level) / spread).astype(np.float32)
    outputs = 1 if targets.shape[1] == 2 else targets.shape[1]
    slope = _squared_error if regression else _binary_entropy if outputs == 1 else _cross_entropy

    steps = math.ceil(len(rows) / BATCH)
    learner = _Learner([inputs.shape[1], *hidden, outputs], slope, epochs * steps, random)
    for _ in track(range(epochs), "Training", epochs):
        for batch in np.array_split(random.permutation(len(rows)), steps):
            noise = np.multiply(draw_noise(len(batch)), shrink, dtype=np.float32)
            learner.step(rows[batch], noise, wanted[batch])
    if not np.isfinite(learner.parameters).all():
        raise InputError("Training diverged. Look for extreme values in the data.")

    layers = [
        Affine(weights.T.astype(float), bias.astype(float)) for weights, bias in learner.layers
    ]
    first = layers[0].weights / scale
    layers[0] = Affine(first, layers[0].bias - first @ centre)
    layers[-1] = Affine(layers[-1].weights * spread, layers[-1].bias * spread + level)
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


def _squared_error(outputs: Singles, targets: Singles) -> Singles:
    return outputs - targets


def _binary_entropy(logits: Singles, targets: Singles) -> Singles:
    """The cross entropy of the two logits −z/2 and z/2."""
    beyond = logits - logits.clip(-2 * LOGIT_RANGE, 2 * LOGIT_RANGE)
    second = 0.5 + 0.5 * np.tanh(0.5 * logits)
    slope: Singles = second * targets[:, :1] + (second - 1) * targets[:, 1:]
    slope += RANGE_PENALTY * beyond
    return slope


def _cross_entropy(logits: Singles, targets: Singles) -> Singles:
    """With a penalty on the square of each centred logit's excess over the range."""
    by_class = logits.T.copy()  # NumPy reduces a long axis much faster than many short ones
    by_class -= by_class.mean(axis=0)
    beyond = by_class - by_class.clip(-LOGIT_RANGE, LOGIT_RANGE)
    shares = np.exp(by_class - by_class.max(axis=0))
    shares *= (targets @ np.ones(len(shares), np.float32)) / shares.sum(axis=0)
    slope: Singles = shares.T - targets
    slope += 2 * RANGE_PENALTY * (beyond - beyond.mean(axis=0)).T
    return slope


class _Learner:
    """Backpropagation and AdamW on a cosine schedule, with all parameters in one vector."""

    def __init__(
        self, widths: list[int], slope: Slope, steps: int, random: np.random.Generator
    ) -> None:
        self._slope, self._steps, self._taken = slope, steps, 0
        shapes = list(pairwise(widths))
        self._weights = sum(map(math.prod, shapes))  # they come first, and only they decay
        size = self._weights + sum(widths[1:])
        self.parameters, self._gradient, self._mean, self._square = np.zeros((4, size), np.float32)

        def layers(flat: Singles) -> list[tuple[Singles, Singles]]:
            parts = np.split(flat, np.cumsum([*map(math.prod, shapes), *widths[1:-1]]))
            return [(parts[i].reshape(s), parts[len(shapes) + i]) for i, s in enumerate(shapes)]

        self.layers, self._gradients = layers(self.parameters), layers(self._gradient)
        for weights, _ in self.layers:
            weights[:] = random.normal(0, 0.5 / math.sqrt(len(weights)), weights.shape)

    def step(self, rows: Singles, noise: Singles, targets: Singles) -> None:
        # A draw and its opposite cost one draw, and steady the gradient.
        inputs, sums = [np.concatenate([rows + noise, rows - noise])], []
        for weights, bias in self.layers:
            sums.append(inputs[-1] @ weights + bias)
            if len(sums) < len(self.layers):
                inputs.append((SQUARE * sums[-1] + LINEAR) * sums[-1])
        slope = self._slope(sums[-1], np.concatenate([targets, targets])) / len(inputs[0])
        ones = np.ones(len(slope), np.float32)
        for layer in reversed(range(len(self.layers))):
            np.matmul(inputs[layer].T, slope, out=self._gradients[layer][0])
            np.matmul(ones, slope, out=self._gradients[layer][1])
            if layer:
                slope = slope @ self.layers[layer][0].T * (2 * SQUARE * sums[layer - 1] + LINEAR)
        self._descend()

    def _descend(self) -> None:
        self._taken += 1
        progress, gradient = self._taken / self._steps, self._gradient
        rate = LEARNING_RATE * min(1, progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2
        gradient *= 2 / max(2, math.sqrt(gradient @ gradient))  # squares amplify outliers
        correction = math.sqrt(1 - 0.99**self._taken) / (1 - 0.9**self._taken)
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        self.parameters[: self._weights] *= 1 - rate * DECAY
        self.parameters -= rate * correction * self._mean / (np.sqrt(self._square) + 1e-8)
