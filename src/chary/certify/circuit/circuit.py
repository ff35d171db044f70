"""The circuit, written once for every back end: encrypted, rehearsed, or only counted."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.certify.circuit.backend import Backend, Plain, V
from chary.certify.circuit.plan import SELECTOR_BLOCK, Plan
from chary.certify.circuit.precision import doubling_steps
from chary.core.randomness import Coins
from chary.core.types import Floats


class _Roles(NamedTuple):
    """Which blocks of a ciphertext are counted: the first `used`, but for the selector's."""

    used: int
    selector: bool = False  # one block holds the input without noise
    selecting: bool = False  # that block is kept, and all the others die out


class Circuit(Generic[V]):
    """Run `first_layer` once, `batches` on its result, and `finish` on theirs."""

    def __init__(self, plan: Plan, backend: Backend[V]) -> None:
        self._program, self._layout, self._steps = plan.program, plan.layout, plan.chain.steps
        self._unit, self._folds = plan.unit, plan.program.folds
        self._first_fold = 2 * len(plan.program.layers) - 1
        self._on = backend

    def first_layer(self, request: Sequence[V]) -> list[V]:
        """Wx, in every block. W(x + ε) = Wx + Wε, so the samples differ only by a plaintext."""
        packing = self._layout.packing
        return [
            self._sum_every(
                self._on.rescale(products, self._steps[0].drop),
                packing.period,
                packing.terms * packing.period,
            )
            for products in self._matrix(0, request)
        ]

    def batches(self, first: Sequence[V], indices: range, noise: Floats) -> list[V]:
        """The logits or summed scores of some batches, given Wε for every sample of the request.

        In label mode, batch 0 also gives the selector.
        """
        if self._program.selector:
            noise = np.insert(noise, SELECTOR_BLOCK, 0.0, axis=0)
        blocks = self._layout.blocks
        return self.merge(self._batch(first, i, noise[i * blocks :][:blocks]) for i in indices)

    def _batch(self, first: Sequence[V], index: int, noise: Floats) -> list[V]:
        roles = _Roles(self._layout.samples_in(index), bool(self._program.selector) and index == 0)
        values = [
            self._on.add_plain(value, Plain(None, partial(self._shift, noise, group)))
            for group, value in enumerate(first)
        ]
        last = len(self._program.layers) - 1
        if last == 0 and self._program.schedule:
            values = [self._centred(values[0], 0, roles, self._steps[0].after)]
        for layer in range(1, last + 1):
            square, step = self._steps[2 * layer - 1 : 2 * layer + 1]
            squares = [self._on.rescale(self._on.multiply(v, v), square.drop) for v in values]
            values = [
                self._on.add_plain(value, self._bias(layer, group))
                for group, value in enumerate(self._matrix(layer, squares))
            ]
            if layer == last and self._program.schedule:
                values = [self._centred(values[0], 0, roles, step.before)]
            values = [self._on.rescale(value, step.drop) for value in values]
        return self._vote(values[0], roles) if self._program.schedule else values

    def merge(self, results: Iterable[list[V]]) -> list[V]:
        """Join batches' results, the first batch first: scores add up, and logits line up."""
        if not self._program.schedule:
            return [value for result in results for value in result]
        return reduce(lambda total, more: [self._on.add(total[0], more[0]), *total[1:]], results)

    def finish(self, merged: list[V], coins: Coins | None) -> list[V]:
        """The reply. `coins` cover its idle slots, and a rehearsal needs none."""
        schedule, layout = self._program.schedule, self._layout
        if not schedule:
            return merged
        last_fold = self._first_fold + len(schedule.folds) - 1
        counts = self._sum_every(merged[0], layout.block, layout.slots)
        counts = self._on.add_plain(counts, Plain("offset", partial(self._offset, last_fold)))
        if self._program.selector:
            counts = self._on.rescale(counts, self._steps[last_fold].drop)
            counts = self._on.lower(counts, sum(s.drop for s in self._steps[last_fold + 1 : -1]))
            counts = self._on.multiply(merged[1], counts)
        if coins:
            counts = self._on.add_plain(counts, Plain(None, partial(self._mask, coins)))
        return [self._on.rescale(counts, self._steps[-1].drop)]

    def _matrix(self, layer: int, inputs: Sequence[V]) -> list[V]:
        """A layer's products, by baby steps on the inputs and giant steps in Horner's order."""
        diagonals, baby = self._layout.diagonals(layer), self._layout.baby
        rotated = [[value] for value in inputs]
        for babies in rotated:
            while len(babies) < min(baby, diagonals):
                babies.append(self._on.rotate(babies[-1], 1))
        outputs = []
        for target in range(self._layout.layers[layer].groups):
            total = None
            for giant in reversed(range(0, diagonals, baby)):
                total = None if total is None else self._on.rotate(total, baby)
                for source, babies in enumerate(rotated):
                    for shift, value in enumerate(babies[: diagonals - giant], start=giant):
                        name = (layer, source, target, shift)
                        weights = Plain(name, partial(self._diagonal, *name, giant))
                        product = self._on.multiply_plain(value, weights)
                        total = product if total is None else self._on.add(total, product)
            assert total is not None
            outputs.append(total)
        return outputs

    def _vote(self, margins: V, roles: _Roles) -> list[V]:
        schedule = self._program.schedule
        assert schedule
        value = self._sum_next(self._fold(margins, range(schedule.gather), roles), schedule.rivals)
        # The sum magnifies noise against the gap, and its imaginary part would do the most harm.
        value = self._on.add(value, self._on.conjugate(value))
        results = [self._fold(value, range(schedule.gather, len(schedule.folds)), roles)]
        if roles.selector:
            folds = range(schedule.gather, len(self._folds))
            selector = self._fold(value, folds, roles._replace(selecting=True))
            selector = self._on.add(selector, self._on.rotate(selector, self._layout.block))
            results.append(self._on.rescale(selector, self._steps[-2].drop))
        return results

    def _fold(self, value: V, indices: range, roles: _Roles) -> V:
        """Each fold moves its centre to 0 before the last one's rescale, where rounding is free."""
        previous = value
        for index in indices:
            step = self._steps[self._first_fold + index - 1]
            if index:
                value = self._on.rescale(self._centred(value, index, roles, step.before), step.drop)
            square = self._on.multiply(value, value)
            if self._folds[index].carry:
                carry = Plain(("carry", index, roles), partial(self._carry, index, roles))
                carried = self._on.multiply_plain(self._on.lower(previous, step.drop), carry)
                square = self._on.add(square, carried)
            previous, value = value, square
        return value

    def _sum_every(self, value: V, stride: int, period: int) -> V:
        for step in doubling_steps(stride, period):
            value = self._on.add(value, self._on.rotate(value, step))
        return value

    def _sum_next(self, value: V, count: int) -> V:
        """Slot i becomes the sum of slots i to i + count − 1."""
        if count == 1:
            return value
        if count % 2:
            return self._on.add(value, self._on.rotate(self._sum_next(value, count - 1), 1))
        half = self._sum_next(value, count // 2)
        return self._on.add(half, self._on.rotate(half, count // 2))

    def _centred(self, value: V, index: int, roles: _Roles, amplitude: float) -> V:
        def shifts() -> Floats:
            fold = self._folds[index]
            centres = fold.centre, fold.idle_centre, fold.spare_centre
            return -amplitude * self._by_role(index, roles, *centres)

        return self._on.add_plain(value, Plain(("centres", index, roles), shifts))

    def _carry(self, index: int, roles: _Roles) -> Floats:
        earlier, later = self._steps[self._first_fold + index - 2 : self._first_fold + index]
        gain = self._folds[index].carry * later.after**2 / earlier.after
        return self._by_role(index, roles, gain, 0.0, 0.0)

    def _diagonal(self, layer: int, source: int, target: int, shift: int, giant: int) -> Floats:
        weights = self._program.layers[layer].weights
        pattern = self._layout.diagonal(layer, weights, source, target, shift)
        return np.roll(pattern, giant) * self._steps[2 * layer].gain

    def _bias(self, layer: int, group: int) -> Plain:
        bias, amplitude = self._program.layers[layer].bias, self._steps[2 * layer].before
        return Plain(
            ("bias", layer, group), lambda: self._layout.place(layer, bias[None], group) * amplitude
        )

    def _shift(self, noise: Floats, group: int) -> Floats:
        # Spare blocks repeat real samples, so that the guard's bounds hold for them too.
        rows = (
            np.resize(noise, (self._layout.blocks, noise.shape[1])) + self._program.layers[0].bias
        )
        return self._layout.place(0, rows, group) * self._steps[0].after

    def _count_slots(self) -> slice:
        rivals = self._program.classes - 1
        return slice(0, self._program.classes * rivals, rivals)

    def _by_role(
        self, fold: int, roles: _Roles, voting: float, idle: float, spare: float
    ) -> Floats:
        """A value for each slot at this fold, by the part that the slot plays."""
        assert self._program.schedule
        gathered = fold >= self._program.schedule.gather
        by_block = np.full(self._layout.blocks, spare)
        by_block[: roles.used] = idle if roles.selecting else voting
        if roles.selector and gathered:
            by_block[SELECTOR_BLOCK] = voting if roles.selecting else idle
        values = np.full((self._layout.blocks, self._layout.block), idle)
        counts = self._count_slots()
        values[:, counts if gathered else slice(counts.stop)] = by_block[:, None]
        return values.ravel()

    def _offset(self, last_fold: int) -> Floats:
        """Takes the sum of scores to count − threshold.

        In label mode the second block is higher by the number of samples. The client takes the
        selector from the difference, and divides it out.
        """
        schedule, counted = self._program.schedule, self._program.counted(self._layout)
        assert schedule
        vote = schedule.one - schedule.zero
        offsets = np.zeros((2, self._layout.block))
        offsets[:, self._count_slots()] = -counted * schedule.zero - self._program.threshold * vote
        if self._program.selector:
            offsets[1, self._count_slots()] += counted * vote
        return offsets.ravel() * self._steps[last_fold].before

    def _mask(self, coins: Coins) -> NDArray[np.complex128]:
        """Half of it is the same in every block, so that averaging the blocks cannot remove it."""
        layout = self._layout
        parts = coins.uniform((2, layout.blocks, layout.block)) + coins.uniform(
            (2, 1, layout.block)
        )
        mask = (parts[0] - 1 + 1j * (parts[1] - 1)) / np.sqrt(2)
        if not self._program.selector:
            mask[:, self._count_slots()] = 0
        step = self._steps[-1]
        size = self._program.mask(layout) * self._unit * step.before / step.after
        return np.asarray(mask.ravel() * size)
