"""Comparison as a chain of squarings, and the proof that it never counts too many votes.

A class wins a sample if its margin over every rival is positive. Margins are scaled to [−1, 1].
Each fold maps v to (v − centre)² / divisor, and one of them also averages over the rivals. The
result, rescaled so that `zero` is 0 and `one` is 1, is the sample's score:

    at most 0   if any margin is ≤ 0,
    at most 1   always,
    close to 1  if every margin is at least `margin`.

So a sum of scores is a lower bound on the true count, whatever the near-ties.
"""

import math
from dataclasses import dataclass
from functools import cache

from chary.certify.enclosure import Enclosure
from chary.certify.fold_order import (
    FOLD_NOISE,
    LOSE_WIDTH,
    MARGIN_NOISE,
    WIN_WIDTH,
    Order,
    find_order,
    narrowest_margin,
)
from chary.certify.network import Floats

COUNT_NOISE = 0.004  # CKKS noise allowed after the last fold, where it meets the sum, not each term
_EXPLODED = 2.0**64
_DIED_OUT = 1e-3


@dataclass(frozen=True)
class Fold:
    """One squaring. Slots that hold no vote use `idle_centre`, and the margins of blocks that
    hold no sample use `spare_centre`. Both make them die out.

    `noise` is the most that CKKS may add to the result. The prime chain is built to meet it.
    """

    centre: float
    idle_centre: float
    spare_centre: float
    divisor: float
    noise: float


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
    lose_width: float
    residue: float
    spare_residue: float
    guard: float
    quiet: float

    @property
    def margin_noise(self) -> float:
        """The most that CKKS may add to a margin before the first fold."""
        return self.margin * MARGIN_NOISE

    def score(self, margins: Floats) -> Floats:
        """The noise-free score of margins in [−1, 1], with the rivals on the last axis."""
        values = margins.copy()
        for done, fold in enumerate(self.folds, start=1):
            values -= fold.centre
            values *= values
            values /= fold.divisor
            if done == self.gather:
                values = values.mean(axis=-1)
        return (values - self.zero) / (self.one - self.zero)


def prove(order: Order, margin: float, rivals: int) -> Schedule | None:
    """Follow every possible slot value through `order`, widened by the noise at each fold.

    Returns None unless the scores come out sharp enough to be useful. They are sound either way,
    since `zero` and `one` are read off the final sets.
    """
    noise = margin * MARGIN_NOISE
    lose, close, win = (
        Enclosure.around(low, high, noise, max(256, int(16 * (high - low) / margin)))
        for low, high in ((-1, 0), (0, margin), (margin, 1))
    )
    idle, spare = Enclosure.around(0, 0, 0, 1), Enclosure.around(-1, 1, noise, 256)
    folds = []
    for done, side in enumerate(order.sides, start=1):
        centre = (win if side == "win" else lose).middle
        centres = centre, idle.middle, spare.middle
        divisor = max(centre - min(win.low, lose.low), max(win.high, lose.high) - centre) ** 2
        lose, close, win = (part.folded(centre, divisor) for part in (lose, close, win))
        idle, spare = idle.folded(idle.middle, divisor), spare.folded(spare.middle, divisor)
        if done == order.gather:
            anything = lose | close | win
            lose, close = lose.averaged(anything, rivals), close.averaged(close | win, rivals)
            win, spare = win.averaged(win, rivals), spare.averaged(spare, rivals)
            idle = (anything | idle).averaged(anything | idle, rivals)
        gap = max(lose.low - win.high, win.low - lose.high)
        if not gap > 0 or close.size > 4:
            return None
        noise = gap * FOLD_NOISE if done < len(order.sides) else 0.0
        lose, close, win, spare = (part.with_noise(noise) for part in (lose, close, win, spare))
        if done >= order.gather:
            idle = idle.with_noise(noise)
        folds.append(Fold(*centres, divisor, noise or COUNT_NOISE))
    anything = lose | close | win
    rising = win.low > lose.high
    zero, one = (lose.high, anything.high) if rising else (lose.low, anything.low)
    shortfall = one - win.low if rising else win.high - one
    if shortfall > 3 * WIN_WIDTH or lose.width > 2 * LOSE_WIDTH or idle.size > 2e-3:
        return None
    # The mean over rivals could hide a guard's value among its neighbours' by at most this factor.
    hiding = 1 if rivals == 1 else 2 * (rivals + 2) ** 2
    guard, quiet = _EXPLODED, _DIED_OUT
    for done, fold in reversed(list(enumerate(folds, start=1))):
        if done == order.gather:
            guard, quiet = (guard + fold.noise) * hiding, min(quiet, 1.0)
        guard = math.sqrt((guard + fold.noise) * fold.divisor) + abs(fold.idle_centre)
        quiet = math.sqrt(quiet * fold.divisor) + fold.idle_centre
    guard += margin * MARGIN_NOISE
    return Schedule(
        rivals,
        margin,
        tuple(folds),
        order.gather,
        zero,
        one,
        lose.width,
        idle.size,
        spare.size,
        guard,
        quiet,
    )


@cache
def sharpest_schedule(rivals: int, folds: int) -> Schedule | None:
    """The proven schedule of `folds` folds with about the smallest margin, if there is one."""
    margin = narrowest_margin(rivals, folds)
    while margin and margin <= 0.5:
        order = find_order(margin, rivals, folds)
        if order and (schedule := prove(order, margin, rivals)):
            return schedule
        margin *= 1.04
    return None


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
