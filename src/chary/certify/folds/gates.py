"""Chains of folds that stand in for an activation: a comparison, or a ReLU.

As for votes, a search proposes a chain, and interval arithmetic then says what it does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from chary.certify.folds.enclosure import Enclosure, Fold
from chary.certify.folds.proof import eroded, fitted, guard_limits, image
from chary.certify.folds.search import FOLD_NOISE, Proposal, extended, pareto

# A refresh keeps no more precision than this, which in turn bounds a gate's sharpness.
FINEST_NOISE = 2.0**-22
FINEST_GAP = 2.0**-15
FINEST_ERROR = 2.0**-18
_MOST_FOLDS = 40
# The last folds multiply any excess over the planned widths, so plan for more noise than there is.
_CUSHION = 2.0
# A chain is steepest at the far ends of its intervals, where noise would blow up. Keep off them.
_USED = 0.97

Interval = tuple[float, float]


@dataclass(frozen=True)
class Gate:
    """What the circuit does to each unit of a layer, whose value must be within `input_noise`.

    The unit goes through `folds`, and `zero` is subtracted. If there is a `product_noise`, the
    result is multiplied by the unit's value, within that allowance. The real part is kept.
    """

    folds: tuple[Fold, ...]
    zero: float
    input_noise: float
    product_noise: float = 0.0


class Proven(NamedTuple):
    """A gate, and where its result over `unit` lies for losing, close and winning inputs."""

    gate: Gate
    unit: float
    #: The close inputs themselves, in the same segments as `close`.
    gap: Enclosure
    lose: Enclosure
    close: Enclosure
    win: Enclosure

    @property
    def anything(self) -> Enclosure:
        return self.lose | self.close | self.win


@cache
def _front(win: float, lose: float, folds: int) -> list[Proposal]:
    """The chains of `folds` folds that end in these widths, and that no other beats."""
    if folds == 0:
        return [Proposal(win, lose)]
    grown: list[Proposal] = []
    for size in range(1, min(2, folds) + 1):
        for later in _front(win, lose, folds - size):
            erosion = min(_CUSHION * FOLD_NOISE * size**0.5, min(later[:2]) / 8)
            if min(later[:2]) > FINEST_NOISE and max(later[:2]) < 2 / FINEST_GAP:
                grown += extended(later, size == 2, erosion, 0.0, None)
    return [each._replace(win=each.win * _USED, lose=each.lose * _USED) for each in pareto(grown)]


def _designed(proposal: Proposal, lose: Interval, win: Interval, noise: float) -> list[list[Fold]]:
    edges, hull = np.array([lose[1] + noise, win[0] - noise]), (lose[0] - noise, win[1] + noise)
    moves = []
    for move in proposal.moves:
        folds = fitted(move, (edges[0], edges[1]), hull)
        values = image(folds, np.linspace(*hull, 257))
        edges, hull = image(folds, edges), (values.min(), values.max())
        allowed = [float(move.erosion * np.ptp(edges)) / (_CUSHION * len(folds) ** 0.5)]
        if len(folds) == 2:  # the first one's noise passes through the second's slope
            allowed.insert(0, allowed[0] * folds[1].divisor / (1.5 * folds[1].centre))
        edges = eroded(edges, move.erosion)
        pairs = zip(folds, allowed, strict=True)
        moves.append([replace(fold, noise=max(float(a), FINEST_NOISE)) for fold, a in pairs])
    return moves


def _prove(proposal: Proposal, lose: Interval, win: Interval, noise: float) -> Proven | None:
    """Follow every input from the low end of `lose` to the high end of `win` through the folds."""
    moves = _designed(proposal, lose, win, noise)
    gap = Enclosure.around(lose[1], win[0], noise)
    parts = [Enclosure.around(*lose, noise), gap, Enclosure.around(*win, noise)]
    for move in moves:
        parts = [part.moved(move).with_noise(move[-1].noise) for part in parts]
        if not all(part.size < 4 for part in parts):
            return None
        parts[::2] = [part.recut() for part in parts[::2]]  # The gap's segments keep their order.
    zero, unit = parts[0].middle, parts[2].middle - parts[0].middle
    if abs(unit) < 0.25 or max(part.rescaled(zero, 1).size for part in parts) > 1.09:
        return None
    gate = Gate(tuple(fold for move in moves for fold in move), zero, noise)
    return Proven(gate, unit, gap, *(part.rescaled(zero, unit) for part in parts))


def _signs(width: float, sharpness: float) -> Iterator[Proven]:
    """Gates on [−1, 1] with a gap of at most ±`sharpness` about 0, ever longer and sharper."""
    for folds in range(1, _MOST_FOLDS + 1):
        best = max(_front(width, width, folds), key=lambda each: min(each[:2]), default=None)
        half = (1 + 4 * FOLD_NOISE) / (1 + 2 * min(best[:2])) if best else math.inf
        noise = max(FINEST_NOISE, FOLD_NOISE * half)
        if best and half <= sharpness and (found := _prove(best, (-1, -half), (half, 1), noise)):
            yield found


class Rectifying(NamedTuple):
    """For z in [−1, 1], the gate's result over `unit` is max(z, 0) + `bias`, within `error`.

    A guard slot that holds `guard`·z explodes for any other z.
    """

    gate: Gate
    unit: float
    bias: float
    error: float
    guard: float


@cache
def relu_gate(error: float) -> Rectifying:
    """The shortest gate within `error`, or else the most exact one that the noise allows."""
    error, best = max(error, FINEST_ERROR), None
    for proven in islice(_signs(error, 40 * error), 6):
        # Less noise on the input than the proof allowed for is always covered by it.
        noise = max(FINEST_NOISE, min(proven.gate.input_noise, error / 16))
        gate = replace(proven.gate, input_noise=noise, product_noise=noise)
        limits = guard_limits(gate.folds, 0, 1, noise)
        assert limits
        # z·b − max(z, 0) is z·b below 0, and z·(b − 1) above it. Both are bilinear.
        z = np.stack([proven.gap.starts, proven.gap.ends])[:, None]
        near = z * np.stack([proven.close.lows, proven.close.highs]) - np.maximum(z, 0)
        far = max(proven.lose.size, proven.win.rescaled(1, 1).size)
        # The factor z has the input's noise, and meets a b whose parts are each below 2.
        slack = noise * (2 * proven.anything.size + 1 / abs(proven.unit))
        low, high = min(float(near.min()), -far) - slack, max(float(near.max()), far) + slack
        found = Rectifying(gate, proven.unit, (low + high) / 2, (high - low) / 2, limits[0])
        if best is None or found.error < 0.9 * best.error:
            best = found
        if best.error <= error:
            break
    assert best
    return best


class Comparing(NamedTuple):
    """For z + `shift` in [−1, 1], the gate's result over `unit` lies in [−`error`, 1 + `error`].

    It is at most `most_below` if z ≤ 0, and at least `least_above` if z ≥ 0. For z beyond
    ±`gap` it is within `error` of 0 or 1.
    """

    gate: Gate
    unit: float
    shift: float
    gap: float
    error: float
    most_below: float
    least_above: float


@cache
def comparison_gate(gap: float, error: float) -> Comparing:
    """The shortest gate that is about `error` from 0 or 1 outside ±`gap`."""
    proven = next(_signs(2 * error, max(gap, FINEST_GAP)))
    middle = int(np.abs(proven.close.starts - 0.5).argmin())
    shift, everything = float(proven.gap.starts[middle]), proven.anything
    return Comparing(
        proven.gate,
        proven.unit,
        shift,
        float(proven.gap.ends[-1]) + abs(shift),
        max(-everything.low, everything.high - 1, proven.lose.size, 1 - proven.win.low),
        max(proven.lose.high, float(proven.close.highs[:middle].max())),
        min(proven.win.low, float(proven.close.lows[middle:].min())),
    )


class Indicating(NamedTuple):
    """The gate's result over `unit` lies in [−`deficit`, 1], and is at most 0 for a loss."""

    gate: Gate
    unit: float
    deficit: float


def indicator_gate(lose: Interval, win: Interval, shortfall: float, deficit: float) -> Indicating:
    """The shortest gate that takes a win to about `shortfall` below 1, and a loss to `deficit`."""
    gap = win[0] - lose[1]
    noise, deficit = FOLD_NOISE * gap, max(deficit, FINEST_ERROR)
    widths = [1.02 * (high - low + 2 * noise) / gap for low, high in (win, lose)]
    proven = next(
        found
        for folds in range(1, _MOST_FOLDS + 1)
        for each in _front(max(shortfall, FINEST_ERROR), deficit, folds)
        if each.win >= widths[0] and each.lose >= widths[1]
        if (found := _prove(each, lose, win, noise))
    )
    zero, everything = proven.lose.high, proven.anything
    gate = replace(proven.gate, zero=proven.gate.zero + zero * proven.unit)
    span = everything.high - zero
    return Indicating(gate, span * proven.unit, (zero - everything.low) / span)
