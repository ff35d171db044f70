"""Comparison as a chain of squarings, and the proof that it never counts too many votes.

A class wins a sample if its margin over every rival is positive. Margins are scaled to [−1, 1].
Each fold maps v to (v − centre)² / divisor, and one of them also takes the real part of the mean
over the rivals. The result, rescaled from `zero` and `one` to 0 and 1, is the sample's score:

    at most 0   if any margin is ≤ 0,
    at most 1   always,
    close to 1  if every margin is at least `margin`.

So a sum of scores is a lower bound on the true count, whatever the near-ties.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from chary.certify.folds.enclosure import Enclosure, Fold
from chary.certify.folds.search import FOLD_NOISE, MARGIN_NOISE, SHORTFALL, Move, Proposal, propose
from chary.core.errors import InputError
from chary.core.types import Floats

COUNT_NOISE = 0.004  # CKKS noise allowed after the last fold, where it meets the sum, not each term
_EXPLODED = 2.0**64
_DIED_OUT = 1e-3
# The mean over more rivals than this magnifies earlier noise so much that less of it is allowed.
_MANY_RIVALS, _QUIETER = 21, 4


@dataclass(frozen=True)
class Schedule:
    """A proven chain of folds.

    The first `gather` folds precede the mean over rivals. `residue` bounds what is left in an idle
    slot. A guard slot that starts beyond `guard` explodes, and one within `quiet` dies out.
    """

    rivals: int
    margin: float
    folds: tuple[Fold, ...]
    gather: int
    zero: float
    one: float
    shortfall: float
    lose_width: float
    residue: float
    spare_residue: float
    guard: float
    quiet: float

    def __post_init__(self) -> None:
        if not (0 < self.gather < len(self.folds) and abs(self.one - self.zero) > 0):
            raise InputError("the schedule of folds is impossible")

    @property
    def margin_noise(self) -> float:
        """The most that CKKS may add to a margin before the first fold."""
        return self.margin * MARGIN_NOISE

    def score(self, margins: Floats) -> Floats:
        """The noise-free score of margins in [−1, 1], with the rivals on the last axis."""
        values = image(self.folds, margins, self.gather)
        return (values - self.zero) / (self.one - self.zero)


def fitted(move: Move, edges: tuple[float, float], hull: tuple[float, float]) -> list[Fold]:
    """The folds that make `move` on a gap with these edges, and keep the range about 1 wide."""
    stretch = (move.win_edge - move.lose_edge) / (edges[1] - edges[0])
    centre = edges[0] - move.lose_edge / stretch
    first = Fold(centre, 0.0, 0.0, max(centre - hull[0], hull[1] - centre) ** 2, 0.0)
    if move.tilt is None:
        return [first]
    unit = stretch**2 * first.divisor
    second = Fold(1 / unit, 0.0, 0.0, 1.0, 0.0, move.tilt * stretch / unit**2)
    values = image([first, second], np.linspace(*hull, 257))
    return [first, replace(second, divisor=float(np.ptp(values)))]


def image(folds: Sequence[Fold], values: Floats, gather: int = 0) -> Floats:
    previous = values
    for done, fold in enumerate(folds, start=1):
        centred = values - fold.centre
        values = centred * centred
        if fold.carry:
            values += fold.carry * previous
        values /= fold.divisor
        previous = centred
        if done == gather:
            values = values.mean(axis=-1)
    return values


def eroded(edges: Floats, share: float) -> Floats:
    return np.asarray(edges + share * (edges[::-1] - edges))


def _designed(proposal: Proposal, rivals: int) -> tuple[list[list[Fold]], int]:
    """A proposal's folds, move by move, and the number of moves before the mean over rivals."""
    margin, gather = proposal.margin, 0
    moves: list[list[Fold]] = []
    edges, hull = np.array([margin * MARGIN_NOISE, margin * (1 - MARGIN_NOISE)]), (-1.0, 1.0)
    for move in proposal.moves:
        folds = fitted(move, (edges[0], edges[1]), hull)
        values = image(folds, np.linspace(*hull, 257))
        edges, hull = image(folds, edges), (values.min(), values.max())
        inner = allowed = FOLD_NOISE * np.ptp(edges)
        if move.gathered_width is not None:
            inner = min(inner, move.cushion / 2 * np.ptp(edges))
            edges = eroded(edges, move.cushion)
            farthest = edges[1] + move.gathered_width * (edges[1] - edges[0])
            edges[0] = (edges[0] + (rivals - 1) * farthest) / rivals
            allowed, gather = FOLD_NOISE * np.ptp(edges), len(moves) + 1
        elif move is proposal.moves[-1]:
            inner = min(inner, np.float64(SHORTFALL / 8))
        if len(folds) == 2:
            inner *= folds[1].divisor / (1.5 * folds[1].centre)  # about the second fold's slope
            folds[0] = replace(folds[0], noise=float(inner))
        edges = eroded(edges, move.erosion)
        moves.append([*folds[:-1], replace(folds[-1], noise=float(allowed))])
    moves[-1][-1] = replace(moves[-1][-1], noise=COUNT_NOISE)
    if rivals > _MANY_RIVALS:
        moves[:gather] = [[replace(f, noise=f.noise / _QUIETER) for f in m] for m in moves[:gather]]
    return moves, gather


def prove(proposal: Proposal, rivals: int) -> Schedule | None:
    """Follow every possible slot value through the folds, widened by the noise at each.

    Returns None unless the scores come out sharp enough to be useful. They are sound either way,
    since `zero` and `one` are read off the final sets.
    """
    moves, gathering = _designed(proposal, rivals)
    margin, noise = proposal.margin, proposal.margin * MARGIN_NOISE
    lose, close, win = (
        Enclosure.around(low, high, noise) for low, high in ((-1, 0), (0, margin), (margin, 1))
    )
    idle, spare = Enclosure.around(0, 0, 0), Enclosure.around(-1, 1, noise)
    folds: list[Fold] = []
    gather = 0
    for done, move in enumerate(moves, start=1):
        lose, close, win = (part.moved(move) for part in (lose, close, win))
        if done == gathering:
            anything = lose | close | win
            lose, close = lose.real_mean(anything, rivals), close.real_mean(close | win, rivals)
            win, gather = win.real_mean(win, rivals), len(folds) + len(move)
        for fold in move:
            folds.append(replace(fold, idle_centre=idle.middle, spare_centre=spare.middle))
            idle, spare = (part.folded(part.middle, fold.divisor) for part in (idle, spare))
            if len(folds) == gather:
                idle = (anything | idle).real_mean(anything | idle, rivals)
                spare = spare.real_mean(spare, rivals)
            noise = 0.0 if fold is moves[-1][-1] else fold.noise
            spare = spare.with_noise(noise)
            if 0 < gather <= len(folds):  # until then idle slots are 0, and so are their centres
                idle = idle.with_noise(noise)
        if not all(part.size < 4 for part in (lose, close, win, idle, spare)):
            return None
        lose, close, win = (part.with_noise(noise).recut() for part in (lose, close, win))
    anything = lose | close | win
    rising = win.low > lose.high
    if not (rising or win.high < lose.low):
        return None
    zero, one = (lose.high, anything.high) if rising else (lose.low, anything.low)
    # Clear wins and losses spread about evenly over their intervals.
    shortfall = (8 * abs(one - win.middle) + abs(zero - lose.middle)) / 9 / abs(one - zero)
    limits = guard_limits(folds, gather, rivals, margin * MARGIN_NOISE)
    if not limits or shortfall > 4 * SHORTFALL or idle.size > 2e-3 or spare.size > 1e-4:
        return None
    return Schedule(
        rivals,
        margin,
        tuple(folds),
        gather,
        zero,
        one,
        shortfall,
        lose.width,
        idle.size,
        spare.size,
        *limits,
    )


def guard_limits(
    folds: Sequence[Fold], gather: int, rivals: int, noise: float
) -> tuple[float, float] | None:
    """The sizes beyond which a guard slot surely explodes, and within which it dies out."""
    # The mean over rivals could hide a guard's value among its neighbours' by at most this factor,
    # and taking the real part by 2 more while noise has turned it by under a radian.
    hiding = 2 if rivals == 1 else 4 * (rivals + 2) ** 2
    guard, quiet, turn = _EXPLODED, _DIED_OUT, 0.0
    for done, fold in reversed(list(enumerate(folds, start=1))):
        if done == gather:
            guard = (guard + fold.noise) * hiding
        elif done < gather:
            turn += 2 ** (gather - done) * math.asin(min(1.0, fold.noise / guard))
        guard = math.sqrt((guard + fold.noise) * fold.divisor) + abs(fold.idle_centre)
        quiet = math.sqrt(max(quiet, 0.0) * fold.divisor) + fold.idle_centre
    turn += 2**gather * math.asin(noise / guard)
    return (guard + noise, quiet) if turn < 1 else None


@cache
def sharpest_schedule(rivals: int, folds: int) -> Schedule | None:
    """The proven schedule of at most `folds` folds that loses the fewest votes, if there is one."""
    cushions, tries = ((0.001,), 12) if rivals > _MANY_RIVALS else ((0.001, 0.004), 3)
    proposals = [each for cushion in cushions for each in propose(rivals, folds, cushion)[:tries]]
    proven = filter(None, (prove(proposal, rivals) for proposal in proposals))
    # On trained networks, near-ties cost about two votes in every 1 / margin.
    best = min(proven, key=lambda schedule: 2 * schedule.margin + schedule.shortfall, default=None)
    return best or (sharpest_schedule(rivals, folds - 1) if proposals else None)


def selector_folds(schedule: Schedule, residue: float) -> tuple[Fold, ...]:
    """Further folds that take a losing score to within `residue` of 0, and a clear win near 1."""
    outwards = math.copysign(schedule.lose_width, schedule.zero - schedule.one)
    centre = schedule.zero + outwards / 2
    divisor = (schedule.one - centre) ** 2
    size = schedule.lose_width / 2 + COUNT_NOISE
    folds = []
    while size**2 / divisor > residue / 2:
        noise = math.sqrt(residue) / 4
        folds.append(Fold(centre, 0.0, 0.0, divisor, noise))
        centre, divisor, size = 0.0, 1.0, size**2 / divisor + noise
    return (*folds, Fold(centre, 0.0, 0.0, divisor, residue / 2))
