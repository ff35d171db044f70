"""The prime chain of the interactive route: where to refresh, and at what amplitudes.

Every segment between two refreshes runs down the same primes, and ends on the first. The client
can return a value at any amplitude, so a segment is solved backwards from the amplitude that its
end needs. The cheapest row of segments is then a shortest path.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import UNSET

from chary.certify.circuit.chain import LARGEST_AMPLITUDE, Chain, Stage, Step
from chary.certify.circuit.meter import refresh_seconds, ring_factor, step_seconds, switch_seconds
from chary.certify.ckks.parameters import Parameters, mask_deviation
from chary.certify.protocol.refresh import MAX_MESSAGE_BYTES, Mix, Part, Refresh, encodable

# What the server's seconds are traded against. A byte costs both the wire and the client's work.
_ROUND_TRIP_SECONDS, _BYTE_SECONDS, _KEY_SECONDS = 0.08, 0.08e-6, 0.1


class Placed(NamedTuple):
    """A chain, its cost in seconds, and the statistical distance that all its masks leave."""

    cost: float
    chain: Chain
    leak: float


class _Segment(NamedTuple):
    """Some consecutive steps, with the level and the amplitude at which they start."""

    cost: float
    level: int
    amplitude: float
    steps: tuple[Step, ...] = ()


class Search:
    """Looks for the cheapest chain on some of `parameters`' primes that meets every floor.

    The request has `request` ciphertexts of at least `amplitude`. The reply must hold `headroom`.
    No masked ciphertext may tell more of its contents than a statistical distance of `leak`.
    """

    def __init__(
        self,
        parameters: Parameters,
        request: int,
        amplitude: float,
        stages: Sequence[Stage],
        headroom: float,
        leak: float,
    ) -> None:
        self._parameters, self._primes = parameters, parameters.primes[:-1]
        self._request, self._amplitude = request, amplitude
        self._stages, self._headroom, self._most_leak = stages, headroom, leak
        chosen = (i for i, stage in enumerate(stages) if stage.pause and stage.pause.choice)
        self._choosing = next(chosen, None)
        self._ring = ring_factor(parameters.degree)

    def best(self) -> Placed | None:
        count = len(self._stages)
        # The cheapest segments that run all the stages before an index, and end in a refresh.
        paths: dict[int, tuple[_Segment, ...]] = {0: ()}

        def cheapest(ends: Iterator[tuple[int, _Segment]]) -> tuple[_Segment, ...] | None:
            options = [(*paths[start], segment) for start, segment in ends if start in paths]
            return min(options, key=_cost, default=None)

        for last in range(count):
            if self._leak(last) <= self._most_leak and (path := cheapest(self._to_refresh(last))):
                paths[last + 1] = path
        path = cheapest(self._to_reply())
        return self._joined(path) if path else None

    def _leak(self, index: int) -> float:
        """Two Gaussians whose centres are Δ apart are within Δ/(σ√(2π)) of each other."""
        pause = self._stages[index].pause
        deviation = mask_deviation(self._primes[0])
        return pause.sent * pause.spread / (deviation * math.sqrt(math.tau)) if pause else math.inf

    def _to_refresh(self, last: int) -> Iterator[tuple[int, _Segment]]:
        stage = self._stages[last]
        assert stage.pause
        ending = replace(stage, before=stage.pause.before, after=0.0, rescaled=0.0, mix=None)
        return self._backwards(last, ending, [_Segment(0.0, 1, stage.pause.sent)])

    def _to_reply(self) -> Iterator[tuple[int, _Segment]]:
        last, stage = len(self._stages) - 1, self._stages[-1]
        ends = [
            _Segment(0.0, level, amplitude)
            for level in (1, 2)[: len(self._primes)]
            for amplitude in (max(stage.after, stage.rescaled) * 32**power for power in range(8))
            if 2 * self._headroom * amplitude <= math.prod(self._primes[:level])
        ]
        yield from self._backwards(last, stage, ends)
        if stage.pause and 2 * self._headroom * stage.pause.returned <= self._primes[0]:
            yield from self._started(last + 1, _Segment(0.0, 2, stage.pause.returned))

    def _backwards(
        self, index: int, stage: Stage, segments: list[_Segment]
    ) -> Iterator[tuple[int, _Segment]]:
        """Every way to start a segment that ends with `stage` at `index`, and where it starts."""
        while segments:
            grown = (self._before(each, stage, drop) for each in segments for drop in range(3))
            segments = _undominated([each for each in grown if each])
            for segment in segments:
                yield from self._started(index, segment)
            index -= 1
            stage = self._stages[index]
            if index < 0 or (stage.pause and stage.pause.forced):
                return

    def _before(self, later: _Segment, stage: Stage, drop: int) -> _Segment | None:
        """`later` with one more step in front, at the largest amplitude that this can start on."""
        level, after = later.level + drop, later.amplitude
        before = after * math.prod(self._primes[later.level : level])
        if stage.kind == "square":
            gain, amplitude = 1.0, math.sqrt(before / stage.factor)
        else:
            gain = max(stage.factor, 1.0)
            amplitude = before / gain
        floor = max(stage.after, stage.rescaled * (drop > 0), math.sqrt(stage.feeds * amplitude))
        if level > len(self._primes) or after < floor:
            return None
        if not stage.before <= before <= LARGEST_AMPLITUDE:
            return None
        keys = len(stage.mix.rotations) + stage.mix.real if stage.mix else 0
        seconds = stage.ciphertexts * step_seconds(level, stage.work, drop)
        seconds += keys * (stage.ciphertexts * switch_seconds(level) + _KEY_SECONDS)
        step = Step(gain, before, drop, after)
        return _Segment(later.cost + seconds * self._ring, level, amplitude, (step, *later.steps))

    def _started(self, start: int, segment: _Segment) -> Iterator[tuple[int, _Segment]]:
        """The segment with the cost of what the client sends for it, if the client can."""
        pause = self._stages[start - 1].pause if start else None
        floor = pause.returned if pause else self._amplitude
        if (start and not pause) or segment.amplitude < floor or segment.level < 1 + bool(start):
            return
        if segment.steps and self._stages[start].kind != "square":
            # The plaintext takes up the slack, which keeps what the client encodes small.
            first, *others = segment.steps
            steps = (replace(first, gain=first.before / floor), *others)
            segment = segment._replace(amplitude=floor, steps=steps)
        fresh = self._parameters.fresh_bytes(segment.level)
        if not start:
            if segment.amplitude < math.prod(self._primes[: segment.level]) / 8:
                cost = self._request * fresh * _BYTE_SECONDS
                yield start, segment._replace(cost=segment.cost + cost)
            return
        sent = self._stages[start - 1].ciphertexts
        primes, degree = self._primes[: segment.level], self._parameters.degree
        parts = self._parts(start, segment, range(len(self._stages)))
        returned = sum(
            part.mix.outputs(self._stages[part.source].ciphertexts, self._parameters.slots)
            for part in parts
        )
        size = returned * fresh + sent * self._parameters.ciphertext_bytes(1)
        if size <= MAX_MESSAGE_BYTES and all(
            encodable(part, degree, primes, self._choosing) for part in parts
        ):
            seconds = refresh_seconds(sent, returned, segment.level) * self._ring
            cost = seconds + size * _BYTE_SECONDS + _ROUND_TRIP_SECONDS
            yield start, segment._replace(cost=segment.cost + cost)

    def _parts(self, start: int, segment: _Segment, pauses: Sequence[int]) -> tuple[Part, ...]:
        """The value that the segment goes on with, and then what each of its products recalls."""

        def part(index: int, mix: Mix, amplitude: float) -> Part:
            pause = self._stages[index].pause
            assert pause
            return Part(pauses.index(index), mix, amplitude / (1 if pause.choice else pause.sent))

        last, amplitude = self._stages[start - 1], segment.amplitude
        assert last.pause
        plus = tuple(part(start - 1 - back, mix, amplitude) for back, mix in last.pause.plus)
        live = part(start - 1, last.mix or Mix(), amplitude / last.pause.growth)
        return replace(live, plus=plus or UNSET), *(
            part(index - stage.partner, stage.recall, step.gain)
            for index, step in enumerate(segment.steps, start)
            if (stage := self._stages[index]).kind == "product"
        )

    def _joined(self, path: tuple[_Segment, ...]) -> Placed:
        steps, pauses = list(path[0].steps), list[int]()
        for segment in path[1:]:
            pauses.append(len(steps) - 1)
            stage, parts = self._stages[pauses[-1]], self._parts(len(steps), segment, pauses)
            refresh = Refresh(stage.ciphertexts, segment.level, parts)
            if stage.pause and (choice := stage.pause.choice):
                refresh = replace(
                    refresh, choice=replace(choice, unit=choice.unit * stage.pause.sent)
                )
            steps[-1:] = (
                replace(steps[-1], after=segment.amplitude, refresh=refresh),
                *segment.steps,
            )
        primes = self._parameters.key_primes(max(segment.level for segment in path))
        parameters = Parameters(self._parameters.degree, primes)
        chain = Chain(parameters, path[0].amplitude, tuple(steps), path[0].level)
        # The masks are independent, so the distances between centres add in quadrature.
        leak = math.hypot(*(self._leak(i) * self._stages[i].ciphertexts ** 0.5 for i in pauses))
        return Placed(_cost(path), chain, leak)


def _cost(path: tuple[_Segment, ...]) -> float:
    return sum(segment.cost for segment in path)


def _undominated(segments: list[_Segment]) -> list[_Segment]:
    """At each level, those that no cheaper one matches in amplitude."""
    kept: list[_Segment] = []
    for segment in sorted(segments, key=lambda each: (each.level, each.cost, -each.amplitude)):
        if not kept or kept[-1].level < segment.level or segment.amplitude > 2 * kept[-1].amplitude:
            kept.append(segment)
    return kept
