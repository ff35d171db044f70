"""Where each number sits among the slots.

A ciphertext is cut into blocks, one for each noisy sample. For 784-32-10 and 128 samples:

    request   | x0 ×32 | x1 ×32 | ... | x511 ×32 |      and a second one for x512 ... x783
    hidden    | h0..h31 h0..h31 h0..h31 h0..h31 | next sample ...     one block is 128 slots
    margins   | class 0: 9 rivals | ... | class 9 | 10 guards | energy | 0 ... | next sample ...
    counts    | count 0, 8 idle   | ... | count 9 | idle ...           | the same again ...

A layer is a sum of rotations of its input, each times a plaintext *diagonal*. Rotations do not wrap
within a block, so an input is repeated over a span of the block, and a layer with many outputs
needs a *lead*: extra diagonals that look back, for the outputs near the block's end.

At a refresh the client can move values for free. So after a gate, a layer's input is placed anew,
and the margins can move to smaller blocks than the widest layer needed.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import UNSET, UnsetType
from numpy.typing import NDArray

from chary.certify.protocol.inputs import Packing, is_power_of_two
from chary.certify.protocol.refresh import Mix
from chary.certify.smoothing.verdict import MAX_SAMPLES
from chary.core.errors import InputError
from chary.core.types import Floats

MAX_WIDTH = 4096  # inputs
MAX_UNITS = 16_384
MAX_LAYERS = 32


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
class Blocks:
    """Ciphertexts of so many `slots`, cut into a `block` for each of the `samples`."""

    slots: int
    block: int
    samples: int

    @property
    def blocks(self) -> int:
        return self.slots // self.block

    @property
    def batches(self) -> int:
        """How many ciphertexts the samples fill."""
        return math.ceil(self.samples / self.blocks)

    def samples_in(self, batch: int) -> int:
        return min(self.blocks, self.samples - batch * self.blocks)


@dataclass(frozen=True)
class Layout(Blocks):
    """The placement of every layer. Rotations by 1 and by `baby` make all the diagonals.

    A program with gates has `sources`: the placement of each later layer's input.
    """

    packing: Packing
    layers: tuple[Placement, ...]
    baby: int
    sources: tuple[Placement, ...] | UnsetType = UNSET
    ballot_block: int | UnsetType = UNSET

    def __post_init__(self) -> None:
        if not (
            is_power_of_two(self.block)
            and self.packing.period <= self.block <= self.slots
            and self.packing.terms * self.packing.period <= self.slots
            and 1 <= self.samples <= MAX_SAMPLES
            and 1 <= self.baby <= self.block
            and 1 <= len(self.layers) <= MAX_LAYERS
            and (self.sources is UNSET or len(self.sources) == len(self.layers) - 1)
            and is_power_of_two(self.ballots.block)
            and self.ballots.block <= self.slots
            and self.layers[0].width == self.packing.period
            and self.layers[-1].groups == 1
            and all(
                1 <= layer.groups <= 2 * MAX_UNITS and 1 <= layer.width <= layer.span <= self.block
                for layer in (*self.layers, *(self.sources or ()))
            )
        ):
            raise InputError("the slot layout is impossible")

    @cached_property
    def ballots(self) -> Blocks:
        """Where the margins are folded and counted."""
        return Blocks(self.slots, self.ballot_block or self.block, self.samples)

    @property
    def terms(self) -> Mix:
        """The sum that completes the first layer."""
        return Mix(self.packing.terms, self.packing.period)

    def source(self, layer: int) -> Placement:
        """The placement of the input to a layer after the first."""
        return (self.sources or self.layers)[layer - 1]

    @cached_property
    def origins(self) -> tuple[int, ...]:
        """The slot where each layer's first block starts. Each lead moves it back, to end at 0."""
        if self.sources:
            return (0,) * len(self.layers)
        leads = [a.lead(b) for a, b in zip(self.layers, self.layers[1:], strict=False)]
        return tuple(sum(leads[layer:]) for layer in range(len(self.layers)))

    def diagonals(self, layer: int) -> int:
        return self.source(layer).diagonals(self.layers[layer]) if layer else self.packing.lanes

    def products(self, layer: int) -> int:
        """A layer's products with a plaintext, for one batch."""
        return self._inputs(layer) * self.layers[layer].groups * self.diagonals(layer)

    def switches(self, layer: int) -> float:
        """A layer's rotations for one batch, with each plaintext product as a thirtieth of one."""
        diagonals = self.diagonals(layer)
        babies, giants = min(self.baby, diagonals) - 1, (diagonals - 1) // self.baby
        rotations = self._inputs(layer) * babies + self.layers[layer].groups * giants
        return rotations + self.products(layer) / 30

    def _inputs(self, layer: int) -> int:
        return self.source(layer).groups if layer else self.packing.ciphertexts

    def diagonal(self, layer: int, weights: Floats, source: int, target: int, shift: int) -> Floats:
        """What multiplies input ciphertext `source`, rotated by `shift`, for output `target`."""
        placed = self.layers[layer]
        if layer == 0:
            inputs = np.roll(self.packing.features(source), -shift)
            position = np.arange(len(inputs))
            inputs, used = np.roll(inputs, -self.origins[0]), np.ones(len(inputs), bool)
        else:
            before = self.source(layer)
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

    def moves_into(self, layer: int, rows: NDArray[np.int64]) -> NDArray[np.int32]:
        """For each slot of a layer's input, the slot of these `rows` of the last layer, or −1."""
        before, source = self.layers[layer - 1], self.source(layer)
        batch, group, block, slot = np.ogrid[
            : self.batches, : source.groups, : self.blocks, : self.block
        ]
        unit = group * source.width + slot % source.width
        origin, place = np.divmod(rows[np.minimum(unit, len(rows) - 1)], before.width)
        slots = (batch * before.groups + origin) * self.slots + block * self.block + place
        slots = np.where((slot < source.span) & (unit < len(rows)), slots, -1)
        lead = source.lead(self.layers[layer])
        return np.roll(slots.reshape(-1, self.slots), lead, axis=1).astype(np.int32).ravel()

    def moves_into_ballots(self, outputs: int) -> NDArray[np.int32]:
        """The same for the ballots. They keep the spare blocks, whose guards can trip too."""
        ballots = self.ballots
        block, slot = np.ogrid[: ballots.batches * ballots.blocks, : ballots.block]
        slots = block % (self.batches * self.blocks) * self.block + slot
        return np.where(slot < outputs, slots, -1).astype(np.int32).ravel()
