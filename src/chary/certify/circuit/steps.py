"""The arithmetic of the circuit's steps, written once for every back end.

A step is one multiplication. It goes on with a mix of slots, if it has one, adds the plaintexts
that the next step needs, and rescales. If it ends in a refresh, it rescales first, the client does
the mix, and the plaintexts are added to what comes back.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice, product
from typing import Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.certify.circuit.backend import Backend, Matrix, Plain, V
from chary.certify.circuit.plan import SELECTOR_BLOCK, Plan
from chary.certify.folds.enclosure import Fold
from chary.certify.protocol.refresh import Mix
from chary.core.randomness import Coins
from chary.core.types import Floats


class Roles(NamedTuple):
    """Which blocks of a ciphertext are counted: the first `used`, but for the selector's."""

    used: int
    selector: bool = False  # one block holds the mean of some samples
    selecting: bool = False  # that block is kept, and all the others die out


def _everywhere(name: Hashable, value: float) -> Plain:
    return Plain(name, partial(np.full, 1, value))


class Steps(Generic[V]):
    """Runs steps on the ciphertexts of one batch. `Circuit` decides which, and in what order."""

    def __init__(self, plan: Plan, backend: Backend[V]) -> None:
        self._program, self._layout, self._chain = plan.program, plan.layout, plan.chain
        self._steps, self._unit, self._folds = plan.chain.steps, plan.unit, plan.program.folds
        self._first_fold, self._last_batched = plan.program.first_fold, plan.program.last_batched
        self._mixes = plan.program.mixes(plan.layout)
        self._ballots, self._operations = plan.layout.ballots, plan.program.operations
        self._on = backend

    def _walk(
        self, values: list[V], steps: range, roles: Roles, recalled: Sequence[list[V]] = ()
    ) -> list[V]:
        """Run `steps`, and stop right after the last one's multiplication."""
        previous, partners = values, iter(recalled)
        for index in steps:
            if index > steps.start:
                if index - 1 in self._mixes and not roles.selecting:
                    values = self._mixed(self._mixes[index - 1], values)
                # Before the rescale, the rounding of a plaintext is free.
                values = self._shifted(index - 1, values, roles, self._steps[index - 1].before)
                values = self._dropped(index - 1, values)
            previous, values = values, self._multiplied(index, values, previous, partners, roles)
        return values

    def _multiplied(
        self,
        index: int,
        values: list[V],
        previous: list[V],
        partners: Iterator[list[V]],
        roles: Roles,
    ) -> list[V]:
        kind, layer, fold = self._operations[index]
        if kind == "layer":
            bias, amplitude = self._program.layers[layer].bias, self._steps[index].before
            return self._plus(self._matrix(layer, values), ("bias", layer), layer, bias * amplitude)
        if kind == "square":
            return [self._on.multiply(value, value) for value in values]
        if kind == "vote":
            gains = partial(
                self._by_role, fold, roles, self._carry(index, self._folds[fold]), 0.0, 0.0
            )
            carry = Plain(("carry", index, roles), gains) if self._folds[fold].carry else None
            return [self._fold(index, values[0], previous[0], carry)]
        if kind == "elect":
            assert self._program.election
            gain = self._carry(index, self._program.election.folds[fold])
            carry = _everywhere(("carry", index), gain) if gain else None
            return [self._fold(index, *pair, carry) for pair in zip(values, previous, strict=True)]
        if kind == "gate":
            return self._gate_fold(index, values, previous)
        # A refresh has recalled the other factor, at the level where this segment began.
        start = max(pause for pause in self._chain.pauses if pause < index) + 1
        spent = self._chain.levels[start] - self._chain.levels[index]
        factors = [self._on.lower(value, spent) for value in next(partners)]
        if kind == "select":
            offset = Plain("offset", partial(self._offset, self._steps[index].gain))
            factors = [self._on.add_plain(factors[0], offset)]
        return [self._on.multiply(*pair) for pair in zip(values, factors, strict=True)]

    def _fold(self, index: int, value: V, previous: V, carry: Plain | None) -> V:
        square = self._on.multiply(value, value)
        if not carry:
            return square
        lowered = self._on.lower(previous, self._steps[index - 1].drop)
        return self._on.add(square, self._on.multiply_plain(lowered, carry))

    def _gate_fold(self, index: int, values: list[V], previous: list[V]) -> list[V]:
        assert self._program.gates
        _, layer, number = self._operations[index]
        gate, live = self._program.gates[layer], self._program.live(layer)
        gains = np.where(live, self._carry(index, gate.folds[number]), 0.0)
        values = [
            self._fold(
                index,
                *pair,
                self._rows(("carry", index), layer, gains, group) if gains.any() else None,
            )
            for group, pair in enumerate(zip(values, previous if number else values, strict=True))
        ]
        if number + 1 < len(gate.folds):
            return values
        return self._plus(
            values, ("zero", layer), layer, live * -gate.zero * self._steps[index].before
        )

    def _rows(self, name: Hashable, layer: int, rows: Floats, group: int) -> Plain:
        """A number for each of a layer's outputs, the same in every block."""
        return Plain((name, group), partial(self._layout.place, layer, rows[None], group))

    def _plus(self, values: list[V], name: Hashable, layer: int, rows: Floats) -> list[V]:
        return [
            self._on.add_plain(value, self._rows(name, layer, rows, group))
            for group, value in enumerate(values)
        ]

    def _mixed(self, mix: Mix, values: list[V]) -> list[V]:
        totals = [mix.summed(value, self._on.add, self._on.rotate) for value in values]
        return [self._on.add(v, self._on.conjugate(v)) for v in totals] if mix.real else totals

    def _dropped(self, index: int, values: list[V]) -> list[V]:
        """Rescale. Before a refresh, also let go of any primes but the last."""
        step = self._steps[index]
        spare = self._chain.levels[index] - step.drop - 1 if step.refresh else 0
        return [self._on.lower(self._on.rescale(value, step.drop), spare) for value in values]

    def _resumed(self, index: int, values: list[V], roles: Roles) -> list[V]:
        return self._shifted(index, values, roles, self._steps[index].after)

    def _shifted(self, index: int, values: list[V], roles: Roles, amplitude: float) -> list[V]:
        """Move the next fold's centre to 0, or the counts to their place in the reply."""
        fold = index + 1 - self._first_fold
        if fold < 0 and self._program.gates and self._operations[index + 1].kind == "gate":
            _, layer, number = self._operations[index + 1]
            centres = self._program.live(layer) * self._program.gates[layer].folds[number].centre
            return self._plus(values, ("centres", index), layer, -amplitude * centres)
        if fold < 0 and self._program.election and self._operations[index + 1].kind == "elect":
            centre = self._program.election.folds[self._operations[index + 1].fold].centre
            plain = _everywhere(("centres", index), -amplitude * centre)
        elif (
            index == self._last_batched
            and self._folds
            and not (self._program.compares or roles.selecting)
        ):
            plain = Plain("offset", partial(self._offset, amplitude))
        elif 0 <= fold < len(self._folds):
            plain = Plain(("centres", fold, roles), partial(self._centres, fold, roles, amplitude))
        else:
            return values
        return [self._on.add_plain(value, plain) for value in values]

    def _noisy(self, first: list[V], noise: Floats, batch: int, amplitude: float) -> list[V]:
        blocks = self._layout.blocks

        def shift(group: int) -> Floats:
            # Spare blocks repeat real samples, so that the guard's bounds hold for them too.
            rows = np.resize(noise[batch * blocks :][:blocks], (blocks, noise.shape[1]))
            return self._layout.place(0, rows + self._program.layers[0].bias, group) * amplitude

        return [
            self._on.add_plain(value, Plain(None, partial(shift, group)))
            for group, value in enumerate(first)
        ]

    def _matrix(self, layer: int, inputs: Sequence[V]) -> list[V]:
        """A layer's products, by baby steps on the inputs and giant steps in Horner's order."""
        diagonals, groups = self._layout.diagonals(layer), self._layout.layers[layer].groups
        baby = min(self._layout.baby, diagonals)
        giants, rotated = range(0, diagonals, baby)[::-1], []
        for value in inputs:
            rotated.append(value)
            for _ in range(1, baby):
                rotated.append(self._on.rotate(rotated[-1], 1))

        def plain(source: int, target: int, shift: int, giant: int) -> Plain | None:
            name = layer, source, target, shift
            return Plain(name, partial(self._diagonal, *name, giant)) if shift < diagonals else None

        def rows() -> Iterator[list[Plain | None]]:
            for target, giant in product(range(groups), giants):
                pairs = product(range(len(inputs)), range(giant, giant + baby))
                yield [plain(source, target, shift, giant) for source, shift in pairs]

        def horner(total: V, term: V) -> V:
            return self._on.add(self._on.rotate(total, baby), term)

        sums = self._on.apply(Matrix(layer, rows), rotated)
        return [reduce(horner, islice(sums, len(giants))) for _ in range(groups)]

    def _centres(self, index: int, roles: Roles, amplitude: float) -> Floats:
        fold = self._folds[index]
        centres = fold.centre, fold.idle_centre, fold.spare_centre
        return -amplitude * self._by_role(index, roles, *centres)

    def _carry(self, index: int, fold: Fold) -> float:
        """The amplitude of the plaintext that brings the input of step `index` − 1 along."""
        return fold.carry * self._steps[index - 1].after ** 2 / self._steps[index - 2].after

    def _diagonal(self, layer: int, source: int, target: int, shift: int, giant: int) -> Floats:
        weights = self._program.layers[layer].weights
        pattern = self._layout.diagonal(layer, weights, source, target, shift)
        return np.roll(pattern, giant) * self._steps[self._program.step_of(layer)].gain

    def _count_slots(self) -> slice:
        assert self._program.schedule
        rivals = self._program.schedule.rivals
        return slice(0, self._program.candidates * rivals, rivals)

    def _by_role(self, fold: int, roles: Roles, voting: float, idle: float, spare: float) -> Floats:
        """A value for each slot at this fold, by the part that the slot plays."""
        assert self._program.schedule
        gathered = fold >= self._program.schedule.gather
        by_block = np.full(self._ballots.blocks, spare)
        by_block[: roles.used] = idle if roles.selecting else voting
        if roles.selector and gathered:
            by_block[SELECTOR_BLOCK] = voting if roles.selecting else idle
        values = np.full((self._ballots.blocks, self._ballots.block), idle)
        counts = self._count_slots()
        values[:, counts if gathered else slice(counts.stop)] = by_block[:, None]
        return values.ravel()

    def _offset(self, amplitude: float) -> Floats:
        """Takes the sum of scores to count − threshold.

        In label mode the second block is higher by the number of samples. The client takes the
        selector from the difference, and divides it out.
        """
        schedule, counted = self._program.schedule, self._program.counted(self._ballots)
        assert schedule
        vote = schedule.one - schedule.zero
        offsets = np.zeros((2, self._ballots.block))
        offsets[:, self._count_slots()] = -counted * schedule.zero - self._program.threshold * vote
        if self._program.selector:
            offsets[1, self._count_slots()] += counted * vote
        return offsets.ravel() * amplitude

    def _cover(self, coins: Coins, unit: float) -> NDArray[np.complex128]:
        """Half of it is the same in every block, so that averaging the blocks cannot remove it."""
        layout = self._ballots
        parts = coins.uniform((2, layout.blocks, layout.block)) + coins.uniform(
            (2, 1, layout.block)
        )
        mask = (parts[0] - 1 + 1j * (parts[1] - 1)) / np.sqrt(2)
        if not self._program.selector:
            mask[:, self._count_slots()] = 0
        return np.asarray(mask.ravel() * self._program.mask(layout) * unit)
