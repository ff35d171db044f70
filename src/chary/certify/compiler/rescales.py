"""The prime chain of the one-message route: where to rescale, and by how much.

A key switch costs the square of the number of primes, whatever their sizes. So each prime is only
as large as the precision at its level needs, and bits left over are spent on skipping rescales.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from chary.certify.circuit.chain import LARGEST_AMPLITUDE, Chain, Stage, Step
from chary.certify.circuit.meter import switch_seconds
from chary.certify.ckks.parameters import MODULUS_BITS, Parameters
from chary.certify.ckks.primes import prime_below

_SMALLEST_PRIME = 2.0**22  # suitable primes are too sparse below this
_REPLY_BITS = 120


class _Path(NamedTuple):
    amplitude: float
    steps: tuple[Step, ...] = ()
    primes: tuple[float, ...] = ()  # in the order in which they are dropped


_Pick = Callable[[float, tuple[float, ...]], float | None]  # a prime below a limit, not yet taken


def _with_feeding_floors(stages: Sequence[Stage]) -> list[Stage]:
    """A square's own floors can only be met by the stage before it."""
    raised = list(stages)
    for index in reversed(range(len(raised) - 1)):
        stage, following = raised[index : index + 2]
        if following.kind == "square":
            floor = math.sqrt(max(following.before, following.after) / following.factor)
            raised[index] = replace(stage, after=max(stage.after, 1.001 * floor))
    return raised


def _advance(path: _Path, stage: Stage, drop: int, largest: float, pick: _Pick) -> _Path | None:
    gain = 1.0
    if stage.kind == "plain":
        gain = max(stage.factor, 1.001 * max(stage.before, stage.after) / path.amplitude, 1.0)
        before = path.amplitude * gain
    elif stage.kind == "square":
        before = path.amplitude**2 * stage.factor
    else:
        before = path.amplitude * path.steps[-stage.partner].after
    floor = max(stage.after, math.sqrt(stage.feeds * path.amplitude))
    if not max(stage.before, floor) <= before <= LARGEST_AMPLITUDE:
        return None
    after, primes = before, path.primes
    for left in range(drop, 0, -1):
        limit = min(largest, (after / max(floor, stage.rescaled)) ** (1 / left))
        if limit < _SMALLEST_PRIME or not (prime := pick(limit, primes)):
            return None
        after, primes = after / prime, (*primes, prime)
    return _Path(after, (*path.steps, Step(gain, before, drop, after)), primes)


def _base(path: _Path, headroom: float, largest: float, pick: _Pick) -> _Path | None:
    """Add the primes that are never dropped, and must hold the reply."""
    needed, primes = 2 * headroom * path.amplitude, path.primes
    count = math.ceil(math.log(1.25 * needed, largest))
    size = max(_SMALLEST_PRIME * 4, (1.25 * needed) ** (1 / count))
    for _ in range(count):
        primes = (*primes, pick(size, primes) or 1)
    held = math.prod(primes[-count:])
    return path._replace(primes=primes) if needed <= held <= 2.0**_REPLY_BITS else None


def _bits(path: _Path) -> float:
    return sum(map(math.log2, path.primes))


def _seconds(path: _Path, stages: Sequence[Stage]) -> float:
    level, total = len(path.primes), 0.0
    for stage, step in zip(stages, path.steps, strict=True):
        total += switch_seconds(level) * (stage.kind != "plain")
        level -= step.drop
        total += switch_seconds(level) * (stage.switches - 1)
    return total


def _saving(path: _Path, stages: Sequence[Stage]) -> int:
    """Grows when primes go before the many rotations rather than after."""
    dropped = total = 0
    for stage, step in zip(stages, path.steps, strict=False):
        dropped += step.drop
        total += dropped * stage.switches
    return total


def _search(amplitude: float, stages: list[Stage], headroom: float, largest: float) -> list[_Path]:
    """The thriftiest path to each prime count and amplitude, as if any number were a prime."""

    def pick(limit: float, _: object) -> float:
        return limit

    paths = [_Path(amplitude)]
    for stage in stages:
        grown = [_advance(path, stage, drop, largest, pick) for path in paths for drop in range(3)]
        ranked = sorted(
            filter(None, grown),
            key=lambda p: (
                len(p.primes),
                round(_bits(p) + math.log2(p.amplitude)),
                p.amplitude,
                -_saving(p, stages),
            ),
        )
        paths = []
        for path in ranked:
            last = paths[-1] if paths else None
            if (
                not last
                or len(last.primes) < len(path.primes)
                or path.amplitude < last.amplitude / 2
            ):
                paths.append(path)
    return [path for path in (_base(p, headroom, largest, pick) for p in paths) if path]


def build_chain(
    degree: int,
    amplitude: float,
    stages: Sequence[Stage],
    headroom: float,
    prime_bits: int,
    special_bits: int,
) -> Chain | float:
    """The fastest chain that meets every floor, or else the fewest bits that one would need.

    `headroom` is the largest value that the reply must hold.
    """
    floors, largest = _with_feeding_floors(stages), 2.0**prime_bits
    special = prime_below(2.0**special_bits, degree, ())
    assert special

    def pick(limit: float, taken: tuple[float, ...]) -> float | None:
        return prime_below(limit, degree, {special, *map(int, taken)})

    sketches = _search(amplitude, floors, headroom, largest)
    room = MODULUS_BITS[degree] - special_bits
    for sketch in sorted(
        (s for s in sketches if _bits(s) < room), key=lambda s: _seconds(s, floors)
    ):
        path: _Path | None = _Path(amplitude)
        for stage, step in zip(floors, sketch.steps, strict=True):
            path = path and _advance(path, stage, step.drop, largest, pick)
        path = path and _base(path, headroom, largest, pick)
        if path and _bits(path) < room:
            primes = (*map(int, reversed(path.primes)), special)
            return Chain(Parameters(degree, primes), amplitude, path.steps)
    return special_bits + min(map(_bits, sketches), default=math.inf)
