"""A compiled circuit: what it computes, where, and under which primes."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET, UnsetType

from chary.certify.circuit.chain import Chain
from chary.certify.circuit.layout import Layout
from chary.certify.folds.enclosure import Fold
from chary.certify.folds.proof import COUNT_NOISE, Schedule
from chary.certify.model.network import Affine
from chary.certify.protocol.card import Reveal
from chary.certify.protocol.refresh import Mix
from chary.core.errors import InputError

SCORE_NOISE = 2.0**-10  # allowed on a logit, as a share of the logits' typical size
PRODUCT_NOISE = 0.002  # in votes, on the selector's product with the counts
LABEL_MASK = 0.01  # in votes
SELECTOR_BLOCK = 1  # a rotation copies it to block 0


def selector_residue(samples: int) -> float:
    """What may remain of another class's selector, so that its count drowns in the mask."""
    return LABEL_MASK / 16 / (2.5 * samples)


@dataclass(frozen=True, eq=False)
class Program:
    """Affine layers with plain squares between them, on inputs in [−1, 1], and what follows.

    With a schedule, the outputs are each class's margins over its rivals, and then the guards.
    Without one, they are the logits divided by `logit_unit`, and then the energy.

    In label mode, the counts are multiplied by a selector that vanishes for all classes but one.
    With `gate`, the `selector` folds compare each count with the threshold, and take the real part
    after that many of them. The one-message route has no room for those folds. There the selector
    is the sharpened score of one more block, which holds the mean of some noisy samples.
    """

    layers: tuple[Affine, ...]
    classes: int
    schedule: Schedule | None = None
    selector: tuple[Fold, ...] = ()
    threshold: int = 0
    logit_unit: float = 1.0
    gate: int | UnsetType = UNSET

    def __post_init__(self) -> None:
        if not self.layers or any(
            a.outputs != b.inputs for a, b in zip(self.layers, self.layers[1:], strict=False)
        ):
            raise InputError("the layers do not fit together")
        if self.schedule and not (
            self.schedule.rivals == self.classes - 1
            and self.classes * self.schedule.rivals < self.layers[-1].outputs
        ):
            raise InputError("the schedule does not fit the classes")
        if self.selector and not self.schedule:
            raise InputError("a selector needs a schedule")

    @property
    def reveal(self) -> Reveal:
        return "label" if self.selector else "counts" if self.schedule else "scores"

    @property
    def folds(self) -> tuple[Fold, ...]:
        return (*self.schedule.folds, *self.selector) if self.schedule else ()

    @property
    def depth(self) -> int:
        """The number of multiplications in a row."""
        return 2 * len(self.layers) - 1 + len(self.folds) + bool(self.selector)

    @property
    def first_fold(self) -> int:
        """The step of the first fold. The layers take the steps before it."""
        return 2 * len(self.layers) - 1

    @property
    def last_batched(self) -> int:
        """The last step that keeps the samples apart. If there is a schedule, their sum follows."""
        return self.first_fold - 1 + (len(self.schedule.folds) if self.schedule else 0)

    @property
    def selects_by_block(self) -> bool:
        return bool(self.selector) and not self.gate

    def counted(self, layout: Layout) -> int:
        return layout.samples - self.selects_by_block

    def mixes(self, layout: Layout) -> dict[int, Mix]:
        """The linear map that follows a step, for the steps that have one."""
        mixes = {0: Mix(layout.packing.terms, layout.packing.period)}
        if self.schedule:
            # The sum magnifies noise against the gap, and its imaginary part would do most harm.
            gather = self.first_fold + self.schedule.gather - 1
            mixes[gather] = Mix(self.schedule.rivals, real=True)
            mixes[self.last_batched] = Mix(layout.blocks, layout.block)
        if self.gate:
            # Both rows of the reply get the very same selector, and the other blocks get none.
            slot = np.arange(layout.slots, dtype=np.int32)
            rows = np.where(slot < 2 * layout.block, slot % layout.block, -1)
            mixes[self.last_batched + self.gate] = Mix(real=True)
            mixes[self.depth - 2] = Mix(take=rows[None])
        return mixes

    def mask(self, layout: Layout) -> float:
        """The size, in votes, of the random values that cover the reply's idle slots."""
        if not self.schedule or self.selector:
            return LABEL_MASK
        return max(LABEL_MASK, 16 * self._in_votes(self.schedule.residue) * self._blocks(layout))

    def error(self, layout: Layout) -> float:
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

    def silence(self, layout: Layout) -> float:
        """No idle slot of a good reply is larger than this."""
        return 2 * self.mask(layout) + 0.05

    def headroom(self, layout: Layout) -> float:
        """The size of coefficient that the reply's modulus must hold.

        A coefficient is at most the mean size of the slots. In a reply that has wrapped, a slot
        has a deviation of headroom·√(block/3), which must dwarf the silence.
        """
        wrapped = 64 * self.silence(layout) / math.sqrt(layout.block)
        if self.schedule:
            counts = 2.5 * self.classes * layout.samples / layout.block
            return wrapped if self.selector else max(wrapped, counts)
        # No slot is larger than its row's weights allow.
        last = self.layers[-1]
        return max(wrapped, 4 * float((abs(last.weights).sum(axis=1) + abs(last.bias)).max()))

    def _in_votes(self, value: float) -> float:
        assert self.schedule
        return value / abs(self.schedule.one - self.schedule.zero)

    @staticmethod
    def _blocks(layout: Layout) -> int:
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
        return int(bool(self.chain.steps[0].refresh))
