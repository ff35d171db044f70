"""A compiled circuit: what it computes, where, and under which primes."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType

from chary.certify.circuit.chain import Chain
from chary.certify.circuit.layout import Blocks, Layout
from chary.certify.circuit.runoff import Runoff
from chary.certify.folds.enclosure import Fold
from chary.certify.folds.gates import Gate
from chary.certify.folds.proof import COUNT_NOISE, Schedule
from chary.certify.model.network import Affine
from chary.certify.protocol.refresh import Mix
from chary.core.errors import InputError
from chary.core.types import Flags

SCORE_NOISE = 2.0**-10  # allowed on a logit, as a share of the logits' typical size
PRODUCT_NOISE = 0.002  # in votes, on the selector's product with the counts
LABEL_MASK = 0.01  # in votes
SELECTOR_BLOCK = 1  # a rotation copies it to block 0


def selector_residue(samples: int) -> float:
    """What may remain of another class's selector, so that its count drowns in the mask."""
    return LABEL_MASK / 16 / (2.5 * samples)


class Operation(NamedTuple):
    """What a step multiplies. The layer is the last one so far, and `fold` counts in its chain."""

    kind: Literal["layer", "square", "gate", "rectify", "elect", "pick", "vote", "select"]
    layer: int
    fold: int = 0


@dataclass(frozen=True, eq=False)
class Program:
    """Affine layers with plain squares between them, on inputs in [−1, 1], and what follows.

    With a schedule, the outputs are each class's margins over its rivals, and then the guards.
    Without one, they are the logits divided by `logit_unit`, and then the energy.

    With `gates`, a chain of folds stands in the place of each square, and there is no energy. If a
    layer has twice the outputs that the next one reads, every second one is a range guard.
    With an `election`, only one class is counted, and the outputs are as `runoff` describes.

    In label mode, the counts are multiplied by a selector that vanishes for all classes but one.
    With `compares`, the `selector` folds compare each count with the threshold, and take the real
    part after that many of them. The one-message route has no room for those folds. There the
    selector is the sharpened score of one more block, which holds the mean of some noisy samples.
    """

    layers: tuple[Affine, ...]
    classes: int
    schedule: Schedule | None = None
    selector: tuple[Fold, ...] = ()
    threshold: int = 0
    logit_unit: float = 1.0
    compares: int | UnsetType = UNSET
    gates: tuple[Gate, ...] | UnsetType = UNSET
    election: Schedule | UnsetType = UNSET

    def __post_init__(self) -> None:
        if (
            not self.layers
            or any(
                a.outputs not in (b.inputs, 2 * b.inputs * bool(self.gates))
                for a, b in pairwise(self.layers)
            )
            or (self.gates and len(self.gates) != len(self.layers) - 1)
        ):
            raise InputError("the layers do not fit together")
        if self.schedule and not (
            self.schedule.rivals == self.classes - (not self.election)
            and self.candidates * self.schedule.rivals < self.layers[-1].outputs
        ):
            raise InputError("the schedule does not fit the classes")
        if self.selector and not self.schedule:
            raise InputError("a selector needs a schedule")

    @property
    def folds(self) -> tuple[Fold, ...]:
        return (*self.schedule.folds, *self.selector) if self.schedule else ()

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        """The multiplications, which follow each other in one row."""
        last = len(self.layers) - 1
        operations = [Operation("layer", 0)]
        for layer in range(last):
            if self.gates:
                gate = self.gates[layer]
                operations += [Operation("gate", layer, fold) for fold in range(len(gate.folds))]
                operations += [Operation("rectify", layer)] * bool(gate.product_noise)
            else:
                operations.append(Operation("square", layer))
            operations.append(Operation("layer", layer + 1))
        if self.election:
            operations += [Operation("elect", last, k) for k in range(len(self.election.folds))]
            operations.append(Operation("pick", last))
        operations += [Operation("vote", last, fold) for fold in range(len(self.folds))]
        return (*operations, *[Operation("select", last)] * bool(self.selector))

    @property
    def depth(self) -> int:
        return len(self.operations)

    def step_of(self, layer: int) -> int:
        return self.operations.index(Operation("layer", layer))

    def live(self, layer: int) -> Flags:
        """Which of a hidden layer's outputs the next layer reads."""
        outputs = self.layers[layer].outputs
        return np.asarray(np.arange(outputs) % (outputs // self.layers[layer + 1].inputs) == 0)

    @cached_property
    def first_fold(self) -> int:
        """The step of the first fold of the votes."""
        return self.depth - len(self.folds) - bool(self.selector)

    @property
    def candidates(self) -> int:
        """The classes whose votes are counted."""
        return 1 if self.election else self.classes

    @property
    def noise_first(self) -> bool:
        """Whether the first layer is recalled later, and so needs its noise before its refresh."""
        return bool(self.gates or (self.election and len(self.layers) == 1))

    def runoff(self, layout: Layout) -> Runoff:
        return Runoff(layout, self.classes, self.layers[-1].outputs, bool(self.gates))

    @property
    def last_batched(self) -> int:
        """The last step that keeps the samples apart. If there is a schedule, their sum follows."""
        return self.first_fold - 1 + (len(self.schedule.folds) if self.schedule else 0)

    @property
    def selects_by_block(self) -> bool:
        return bool(self.selector) and not self.compares

    def counted(self, layout: Blocks) -> int:
        return layout.samples - self.selects_by_block

    def mixes(self, layout: Layout) -> dict[int, Mix]:
        """The linear map that follows a step, for the steps that have one."""
        mixes = {} if self.noise_first else {0: layout.terms}
        for layer in range(1, len(self.layers)) if self.gates else ():
            moves = layout.moves_into(layer, np.flatnonzero(self.live(layer - 1)))
            mixes[self.step_of(layer) - 1] = Mix(real=True, take=moves[None])
        if self.election:
            runoff, last = self.runoff(layout), self.step_of(len(self.layers) - 1)
            mixes[last], mixes[last + self.election.gather] = runoff.pairs, runoff.gather
            mixes[self.first_fold - 2] = runoff.factors[0]
            mixes[self.first_fold - 1] = runoff.ballots[0]
        elif layout.ballot_block:
            moves = layout.moves_into_ballots(self.layers[-1].outputs)
            mixes[self.first_fold - 1] = Mix(take=moves[None])
        ballots = layout.ballots
        if self.schedule:
            # The sum magnifies noise against the gap, and its imaginary part would do most harm.
            gather = self.first_fold + self.schedule.gather - 1
            mixes[gather] = Mix(self.schedule.rivals, real=True)
            mixes[self.last_batched] = Mix(ballots.blocks, ballots.block)
        if self.compares:
            # Both rows of the reply get the very same selector, and the other blocks get none.
            slot = np.arange(layout.slots, dtype=np.int32)
            rows = np.where(slot < 2 * ballots.block, slot % ballots.block, -1)
            mixes[self.last_batched + self.compares] = Mix(real=True)
            mixes[self.depth - 2] = Mix(take=rows[None])
        return mixes

    def mask(self, layout: Blocks) -> float:
        """The size, in votes, of the random values that cover the reply's idle slots."""
        if not self.schedule or self.selector:
            return LABEL_MASK
        return max(LABEL_MASK, 16 * self._in_votes(self.schedule.residue) * self._blocks(layout))

    def error(self, layout: Blocks) -> float:
        """The most by which a number in the reply can be off: in votes, or in logit units."""
        if not self.schedule:
            return SCORE_NOISE
        spare = self._blocks(layout) - layout.samples
        count = self._in_votes(COUNT_NOISE + spare * self.schedule.spare_residue)
        if not self.selector:
            return count
        selector = 5 * layout.samples * selector_residue(layout.samples)
        count += self._in_votes(self.schedule.residue)
        return LABEL_MASK + PRODUCT_NOISE + selector + 2.1 * count

    def silence(self, layout: Blocks) -> float:
        """No idle slot of a good reply is larger than this."""
        return 2 * self.mask(layout) + 0.05

    def headroom(self, layout: Blocks) -> float:
        """The size of coefficient that the reply's modulus must hold.

        A coefficient is at most the mean size of the slots. In a reply that has wrapped, a slot
        has a deviation of headroom·√(block/3), which must dwarf the silence.
        """
        wrapped = 64 * self.silence(layout) / math.sqrt(layout.block)
        if self.schedule:
            counts = 2.5 * self.candidates * layout.samples / layout.block
            return wrapped if self.selector else max(wrapped, counts)
        return max(wrapped, 4 * self.largest_output)

    @property
    def largest_output(self) -> float:
        """What the last layer's weights allow, on inputs of size 1."""
        last = self.layers[-1]
        return float((abs(last.weights).sum(axis=1) + abs(last.bias)).max())

    def _in_votes(self, value: float) -> float:
        assert self.schedule
        return value / abs(self.schedule.one - self.schedule.zero)

    @staticmethod
    def _blocks(layout: Blocks) -> int:
        return layout.batches * layout.blocks


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    layout: Layout
    chain: Chain

    def __post_init__(self) -> None:
        layers, layout = self.program.layers, self.layout
        if not (
            layout.slots == self.chain.parameters.slots
            and len(self.chain.steps) == self.program.depth
            and self.chain.levels[-1] >= 1
            and len(layout.layers) == len(layers)
            and bool(layout.sources) == bool(self.program.gates)
            and layers[0].inputs <= layout.packing.capacity
            and all(
                0 <= placed.groups * placed.width - layer.outputs < layout.block + placed.groups
                for placed, layer in zip(layout.layers, layers, strict=True)
            )
        ):
            raise InputError("the plan's parts do not fit together")

    @property
    def unit(self) -> float:
        """The size, in the reply's slots, of one vote or one logit unit."""
        schedule = self.program.schedule
        return self.chain.steps[-1].after * (schedule.one - schedule.zero if schedule else 1)

    @property
    def noisy_segment(self) -> int:
        """The segment of the circuit that adds the smoothing noise."""
        return int(bool(self.chain.steps[0].refresh) and not self.program.noise_first)
