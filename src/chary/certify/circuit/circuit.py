"""The circuit, written once for every back end: encrypted, rehearsed, or only counted."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np

from chary.certify.circuit.backend import Plain, Simulation, V
from chary.certify.circuit.layout import Blocks
from chary.certify.circuit.plan import SELECTOR_BLOCK
from chary.certify.circuit.steps import Roles, Steps
from chary.certify.protocol.refresh import Mix
from chary.core.randomness import Coins
from chary.core.types import Floats


class Circuit(Steps[V]):
    """Run each `segment` in turn, with a refresh between them.

    The one segment of a circuit without refreshes is also `first_layer`, `batches` and `finish`,
    which lets processes share the batches.
    """

    def simulate(self, client: Simulation[V], request: list[V], noise: Floats) -> list[V]:
        """The reply, on a back end that plays the client as well, and then any choice it made."""
        sent, chosen = [self.segment(0, [request], noise, None)], []
        for refresh in self._chain.rounds.refreshes:
            if refresh.choice:
                sent[-1] = chosen = client.choose(sent[-1], refresh.choice)
            parts = [client.refresh(sent, part, refresh.level) for part in refresh.parts]
            sent.append(self.segment(len(sent), parts, noise, None))
        return sent[-1] + chosen

    def segment(
        self, number: int, parts: Sequence[list[V]], noise: Floats, coins: Coins | None
    ) -> list[V]:
        """From the request, or the parts of a refresh, to the next refresh or the reply.

        `noise` is Wε for every sample. Only one segment reads it: see `Plan.noisy_segment`.
        """
        steps, (values, *recalled) = self._span(number), parts
        if number == 0:
            if self._program.noise_first:
                return self._noisy_first(values, noise)
            values = self.first_layer(values)
            if self._steps[0].refresh:
                return values
        if steps.start <= max(self._last_batched, 1):
            batches = range(self._blocks(steps.start).batches)
            values = self.batches(values, batches, noise, number, recalled)
            return values if steps.stop <= self._last_batched else self.finish(values, coins)
        roles = Roles(self._ballots.blocks)
        values = self._walk(self._resumed(steps.start - 1, values, roles), steps, roles, recalled)
        if steps and self._steps[steps[-1]].refresh:
            return self._dropped(steps[-1], values)
        return self._reply(values[0], coins)

    def _span(self, number: int) -> range:
        """The steps of a segment, but for the first layer's."""
        ends = [0, *self._chain.pauses, len(self._steps) - 1]
        return range(ends[number] + 1, ends[number + 1] + 1)

    def _blocks(self, step: int) -> Blocks:
        if step < self._first_fold and self._operations[step].kind in ("elect", "pick"):
            return Blocks(self._layout.slots, self._layout.slots, 1)  # all in one batch
        return self._ballots if step >= self._first_fold else self._layout

    def first_layer(self, request: Sequence[V]) -> list[V]:
        """Wx, in every block. W(x + ε) = Wx + Wε, so the samples differ only by a plaintext."""
        values = self._dropped(0, self._matrix(0, request))
        return values if self._steps[0].refresh else self._mixed(self._mixes[0], values)

    def _noisy_first(self, request: Sequence[V], noise: Floats) -> list[V]:
        """The first layer of every batch, with its noise."""
        first = self._mixed(self._layout.terms, self._matrix(0, request))
        return [
            value
            for batch in range(self._layout.batches)
            for value in self._dropped(0, self._noisy(first, noise, batch, self._steps[0].before))
        ]

    def batches(
        self,
        values: list[V],
        indices: range,
        noise: Floats,
        segment: int = 0,
        recalled: Sequence[list[V]] = (),
    ) -> list[V]:
        """Some batches' way through a segment, merged.

        On the one-message route in label mode, batch 0 also gives the selector.
        """
        steps = self._span(segment)
        blocks = self._blocks(steps.start)
        steps = range(steps.start, min(steps.stop, self._last_batched + 1))
        if self._program.selects_by_block:
            # The selector shows how near its block is to a tie, so that block must be noisy too.
            mean = noise[: len(noise) // 2].mean(axis=0)
            noise = np.insert(noise, SELECTOR_BLOCK, mean, axis=0)

        def share(part: list[V], batch: int) -> list[V]:
            each = len(part) // blocks.batches
            return part[batch * each :][:each]

        def run(batch: int) -> list[V]:
            selector = self._program.selects_by_block and batch == 0
            roles = Roles(blocks.samples_in(batch), selector)
            if steps.start == 1 and not self._program.noise_first:
                own = self._noisy(values, noise, batch, self._steps[0].after)
            else:
                own = share(values, batch)
            own = self._resumed(steps.start - 1, own, roles)
            if selector:
                return self._with_selector(own, roles)
            own = self._walk(own, steps, roles, [share(part, batch) for part in recalled])
            summed_next = self._program.schedule and steps.stop > self._last_batched
            return own if summed_next or not steps else self._dropped(steps[-1], own)

        if steps.stop <= self._last_batched:
            return [value for batch in indices for value in run(batch)]
        return self.merge(map(run, indices))

    def _with_selector(self, values: list[V], roles: Roles) -> list[V]:
        """The scores and the selector, which part ways after the mean over rivals."""
        assert self._program.schedule
        gather = self._first_fold + self._program.schedule.gather - 1
        values = self._mixed(self._mixes[gather], self._walk(values, range(1, gather + 1), roles))

        def branch(roles: Roles, stop: int) -> list[V]:
            shifted = self._shifted(gather, values, roles, self._steps[gather].before)
            return self._walk(self._dropped(gather, shifted), range(gather + 1, stop), roles)

        selector = branch(roles._replace(selecting=True), len(self._steps) - 1)
        selector = self._dropped(-2, self._mixed(Mix(2, self._layout.block), selector))
        return branch(roles, self._last_batched + 1) + selector

    def merge(self, results: Iterable[list[V]]) -> list[V]:
        """Join batches' results, the first batch first: scores add up, and logits line up."""
        if not self._program.schedule:
            return [value for result in results for value in result]
        return reduce(lambda total, more: [self._on.add(total[0], more[0]), *total[1:]], results)

    def finish(self, merged: list[V], coins: Coins | None) -> list[V]:
        """From the merged batches to the reply, or to the refresh that adds up their blocks."""
        last = self._last_batched
        if not self._program.schedule:
            return merged
        if self._steps[last].refresh:
            return self._dropped(last, merged)
        counts = self._mixed(self._mixes[last], merged[:1])
        counts = self._shifted(last, counts, Roles(0), self._steps[last].before)
        if self._program.selects_by_block:
            spent = sum(step.drop for step in self._steps[last + 1 : -1])
            lowered = self._on.lower(self._dropped(last, counts)[0], spent)
            counts = [self._on.multiply(merged[1], lowered)]
        return self._reply(counts[0], coins)

    def _reply(self, counts: V, coins: Coins | None) -> list[V]:
        """`coins` cover the idle slots, and a rehearsal needs none."""
        step = self._steps[-1]
        if coins:
            unit = self._unit if step.refresh else self._unit * step.before / step.after
            counts = self._on.add_plain(counts, Plain(None, partial(self._cover, coins, unit)))
        if step.refresh:
            return [self._on.lower(counts, step.refresh.level - 1)]
        return self._dropped(-1, [counts])
