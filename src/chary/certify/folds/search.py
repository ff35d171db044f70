"""The search for the shortest chain of folds. It only proposes: `folds.prove` decides.

Winning and losing values lie in two intervals. Measured in units of the gap between them, their
two widths are the whole state. The search starts from the narrow intervals that it wants at the
end, and works backwards to the widest ones that each number of folds can take there.

A move is x², which folds one interval about its middle, or (x² − 1)² + tilt·x. That quartic costs
the same as two folds, and widens the gap about 3.2 times where they manage 2.8.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from scipy.optimize import brentq

# CKKS noise allowed at each fold, and on the margins that enter the first, as shares of the gap.
FOLD_NOISE = 2.0**-8
MARGIN_NOISE = 2.0**-7

# What a clear vote may fall short by on average, when one sample in nine loses.
SHORTFALL = 0.001
_FOLDS_TO_SILENCE = 5  # enough for the idle slots to die out


class Move(NamedTuple):
    """A polynomial, and the values of x at which it expects the two edges of the gap.

    The gap then loses `erosion` of its width to noise on each side. If `gathered_width` is set,
    the mean over rivals comes first, and the winning interval has that width before it. The mean
    multiplies that interval's errors, so a further `cushion` is eroded before it.
    """

    lose_edge: float
    win_edge: float
    tilt: float | None
    erosion: float
    gathered_width: float | None
    cushion: float


class Proposal(NamedTuple):
    """Moves that separate intervals of up to these widths."""

    win: float
    lose: float
    moves: tuple[Move, ...] = ()
    gathers: bool = False

    @property
    def margin(self) -> float:
        """The least winning margin, if margins range over [−1, 1]."""
        return (1 + 4 * MARGIN_NOISE) / min(self.win, self.lose)


def _before_square(folded: float, other: float) -> tuple[float, float, float, float]:
    """The widths that x² takes to these, and x at the folded and the other edge of the gap."""
    near, far = math.sqrt(folded), math.sqrt(folded + 1)
    gap = far - near
    return 2 * near / gap, (math.sqrt(folded + 1 + other) - far) / gap, near, far


def _before_quartic(twice: float, once: float) -> tuple[float, float, float, float, float]:
    """Likewise, with its tilt, for the quartic with two turns in one interval, one in the other.

    Its turning values are the ends of the intervals, so none of its range is wasted.
    """

    def turns(peak: float) -> tuple[float, float]:
        root = math.sqrt(4 - 3 * peak**2)
        return (-peak - root) / 2, (root - peak) / 2

    def height(x: float, peak: float, level: float = 0.0) -> float:
        return (x * x - 1) ** 2 + 4 * peak * (1 - peak**2) * x - level

    def mismatch(peak: float) -> float:
        top, (deep, shallow) = height(peak, peak), turns(peak)
        return (top - height(shallow, peak)) / (top - height(deep, peak)) - ratio

    ratio = twice / (twice + 1 + once)
    peak = brentq(mismatch, 0, 3**-0.5)
    deep, shallow = turns(peak)
    level = height(deep, peak) + (height(shallow, peak) - height(deep, peak)) * once / (once + 1)
    start, once_edge = (brentq(height, *ends, (peak, level)) for ends in ((-2, deep), (deep, peak)))
    twice_edge, end = (math.sqrt(2 - 2 * x * x) - x for x in (shallow, peak))
    gap, tilt = twice_edge - once_edge, 4 * peak * (1 - peak**2)
    return (end - twice_edge) / gap, (once_edge - start) / gap, twice_edge, once_edge, tilt


def _before_noise(win: float, lose: float, erosion: float) -> tuple[float, float]:
    return win * (1 - 2 * erosion) - 2 * erosion, lose * (1 - 2 * erosion) - 2 * erosion


def extended(
    later: Proposal, quartic: bool, erosion: float, cushion: float, rivals: int | None
) -> Iterator[Proposal]:
    """`later` with one more move in front, followed by the mean over `rivals` if that is given."""
    win, lose = _before_noise(later.win, later.lose, erosion)
    gathered, gathers = None, later.gathers or bool(rivals)
    if rivals:
        gathered = win / (rivals + (rivals - 1) * win)
        gap = 1 - (rivals - 1) * gathered
        win, lose = _before_noise(gathered, (lose + 1) * gap / rivals - 1, cushion)
    if min(win, lose) <= 0:
        return
    for flipped in (False, True):
        widths = (lose, win) if flipped else (win, lose)
        first, second, first_edge, second_edge, tilt = (
            _before_quartic(*widths) if quartic else (*_before_square(*widths), None)
        )
        if flipped:
            first, second, first_edge, second_edge = second, first, second_edge, first_edge
        move = Move(second_edge, first_edge, tilt, erosion, gathered, cushion)
        yield Proposal(first, second, (move, *later.moves), gathers)


def pareto(proposals: list[Proposal]) -> list[Proposal]:
    front: list[Proposal] = []
    for proposal in sorted(proposals, key=lambda each: each[:2], reverse=True):
        if not front or proposal.lose > 1.06 * front[-1].lose:
            front.append(proposal)
    return front


@cache
def _front(rivals: int, folds: int, cushion: float) -> list[Proposal]:
    """The proposals of `folds` folds that no other beats on both widths."""
    if folds == 0:
        shares = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
        return [Proposal(s * SHORTFALL * 9 / 4, (1 - s) * SHORTFALL * 18) for s in shares]
    grown: list[Proposal] = []
    for size in range(1, min(2, folds) + 1):
        after = folds - size
        for later in _front(rivals, after, cushion):
            erosion = 1.1 * FOLD_NOISE * size**0.5 if after else 0.0
            grown += extended(later, size == 2, erosion, cushion, None)
            if not later.gathers and after >= _FOLDS_TO_SILENCE:
                grown += extended(later, size == 2, erosion, cushion, rivals)
    return [
        proposal
        for gathers in (True, False)
        if gathers or folds <= _FOLDS_TO_SILENCE + 3
        for proposal in pareto([each for each in grown if each.gathers == gathers])
    ]


def propose(rivals: int, folds: int, cushion: float) -> list[Proposal]:
    """Chains of `folds` folds, sharpest first."""
    complete = [each for each in _front(rivals, folds, cushion) if each.gathers]
    return sorted((each for each in complete if each.margin < 0.5), key=lambda each: each.margin)
