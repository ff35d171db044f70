"""Where each number sits among the slots.

A ciphertext is cut into blocks, one for each noisy sample. For 784-32-10 and 128 samples:

    request   | x0 ×32 | x1 ×32 | ... | x511 ×32 |      and a second one for x512 ... x783
    hidden    | h0..h31 h0..h31 h0..h31 h0..h31 | next sample ...     one block is 128 slots
    margins   | class 0: 9 rivals | ... | class 9 | 10 guards | energy | 0 ... | next sample ...
    counts    | count 0, 8 idle   | ... | count 9 | idle ...           | the same again ...

A layer is a sum of rotations of its input, each times a plaintext *diagonal*. Rotations do not wrap
within a block, so an input is repeated over a span of the block, and a layer with many outputs
needs a *lead*: extra diagonals that look back, for the outputs near the block's end.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chary.certify.protocol.inputs import Packing, is_power_of_two
from chary.certify.smoothing.verdict import MAX_SAMPLES
from chary.core.errors import InputError
from chary.core.types import Floats

MAX_WIDTH = 4096


@dataclass(frozen=True)
class Placement:
    """A layer's outputs: `groups` ciphertexts, each repeating `width` units over `span` slots."""

    groups: int
    width: int
    span: int

    def lead(self, outputs: "Placement") -> int:
        return max(0, outputs.span + self.width - 1 - self.span)

    def diagonals(self, outputs: "Placement") -> int:
        return self.width + self.lead(outputs)


@dataclass(frozen=True)
class Layout:
    """The placement of every layer. Rotations by 1 and by `baby` make all the diagonals."""

    slots: int
    block: int
    samples: int
    packing: Packing
    layers: tuple[Placement, ...]
    baby: int

    def __post_init__(self) -> None:
        if not (
            is_power_of_two(self.block)
            and self.packing.period <= self.block <= self.slots
            and self.packing.terms * self.packing.period <= self.slots
            and 1 <= self.samples <= MAX_SAMPLES
            and 1 <= self.baby <= self.block
            and 1 <= len(self.layers) <= 3
            and self.layers[0].width == self.packing.period
            and self.layers[-1].groups == 1
            and all(
                1 <= layer.groups <= 2 * MAX_WIDTH and 1 <= layer.width <= layer.span <= self.block
                for layer in self.layers
            )
        ):
            raise InputError("the slot layout is impossible")

    @property
    def blocks(self) -> int:
        return self.slots // self.block

    @property
    def batches(self) -> int:
        """How many ciphertexts the samples fill."""
        return math.ceil(self.samples / self.blocks)

    def samples_in(self, batch: int) -> int:
        return min(self.blocks, self.samples - batch * self.blocks)

    @cached_property
    def origins(self) -> tuple[int, ...]:
        """The slot where each layer's first block starts. Each lead moves it back, to end at 0."""
        leads = [a.lead(b) for a, b in zip(self.layers, self.layers[1:], strict=False)]
        return tuple(sum(leads[layer:]) for layer in range(len(self.layers)))

    def diagonals(self, layer: int) -> int:
        return self.layers[layer - 1].diagonals(self.layers[layer]) if layer else self.packing.lanes

    def switches(self, layer: int) -> float:
        """A layer's rotations for one batch, with each plaintext product as a thirtieth of one."""
        inputs = self.layers[layer - 1].groups if layer else self.packing.ciphertexts
        outputs, diagonals = self.layers[layer].groups, self.diagonals(layer)
        babies, giants = min(self.baby, diagonals) - 1, (diagonals - 1) // self.baby
        return inputs * babies + outputs * giants + inputs * outputs * diagonals / 30

    def diagonal(self, layer: int, weights: Floats, source: int, target: int, shift: int) -> Floats:
        """What multiplies input ciphertext `source`, rotated by `shift`, for output `target`."""
        placed = self.layers[layer]
        if layer == 0:
            inputs = np.roll(self.packing.features(source), -shift)
            position = np.arange(len(inputs))
            inputs, used = np.roll(inputs, -self.origins[0]), np.ones(len(inputs), bool)
        else:
            before = self.layers[layer - 1]
            position = np.arange(self.block)
            read = position + shift - before.lead(placed)
            window = np.minimum(position, before.span - before.width)
            used = (position < placed.span) & (window <= read) & (read < window + before.width)
            inputs = source * before.width + read % before.width
        outputs = target * placed.width + position % placed.width
        used &= (outputs < weights.shape[0]) & (inputs < weights.shape[1])
        pattern = np.zeros(len(position))
        pattern[used] = weights[outputs[used], inputs[used]]
        return np.roll(pattern, self.origins[layer])

    def place(self, layer: int, values: Floats, group: int) -> Floats:
        """The pattern that puts each row of a layer's outputs in a block of its own."""
        placed = self.layers[layer]
        units = group * placed.width + np.arange(placed.span) % placed.width
        used = np.flatnonzero(units < values.shape[1])
        blocks = np.zeros((len(values), self.block))
        blocks[:, used] = values[:, units[used]]
        return np.roll(blocks.ravel(), self.origins[layer])
