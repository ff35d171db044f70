"""The search for the shortest order of folds. It only proposes: `folds.prove` decides.

Winning and losing values lie in two intervals. Measured in units of the gap between them, their
two widths are the whole state. Squaring about the middle of one shrinks it and stretches the other.
"""

from functools import cache
from typing import Literal, NamedTuple

Side = Literal["win", "lose"]

# CKKS noise allowed at each fold, and on the margins that enter the first, as shares of the gap.
FOLD_NOISE = 2.0**-10
MARGIN_NOISE = 2.0**-8

# A clear winner may score this much under 1, and a loser this much under 0.
WIN_WIDTH = 0.001
LOSE_WIDTH = 0.035

_HOPELESS = 1e6
_FOLDS_TO_SILENCE = 5  # enough for the idle slots to die out


class Order(NamedTuple):
    """Which interval each fold is centred on, and how many folds precede the sum over rivals."""

    sides: tuple[Side, ...]
    gather: int


class _State(NamedTuple):
    win: float
    lose: float
    sides: tuple[Side, ...]
    gather: int


def _fold(state: _State, side: Side) -> _State:
    near, far = (state.win, state.lose) if side == "win" else (state.lose, state.win)
    near, far = near**2 / 4 / (near + 1), far * (near + far + 2) / (near + 1)
    win, lose = (near, far) if side == "win" else (far, near)
    return _State(win, lose, (*state.sides, side), state.gather)


def _gather(state: _State, rivals: int) -> _State:
    spread = (rivals - 1) * state.win
    lose = rivals * (1 + state.lose) - 1 + spread
    return _State(
        rivals * state.win / (1 - spread), lose / (1 - spread), state.sides, len(state.sides)
    )


def _noisy(state: _State, noise: float) -> _State:
    win, lose = ((width + 2 * noise) / (1 - 2 * noise) for width in state[:2])
    return _State(win, lose, state.sides, state.gather)


def _pareto(states: list[_State]) -> list[_State]:
    front: list[_State] = []
    for state in sorted(states):
        if state.win < _HOPELESS and state.lose < (0.99 * front[-1].lose if front else _HOPELESS):
            front.append(state)
    return front


def find_order(margin: float, rivals: int, folds: int) -> Order | None:
    """An order of `folds` folds that separates [margin, 1] from [−1, 0], if there is one."""
    start = _noisy(_State(1 / margin - 1, 1 / margin, (), 0), MARGIN_NOISE)
    apart, gathered = [start], list[_State]()
    latest = max(1, folds - _FOLDS_TO_SILENCE - (rivals == 1))
    sides: tuple[Side, ...] = ("win", "lose")
    for done in range(1, folds + 1):
        apart = [_fold(state, side) for state in apart for side in sides]
        gathered = [_fold(state, side) for state in gathered for side in sides]
        if done == latest or (rivals > 1 and done < latest):
            gathered += [_gather(s, rivals) for s in apart if (rivals - 1) * s.win < 0.9]
        if done < folds:
            apart, gathered = (
                _pareto([_noisy(s, FOLD_NOISE * share) for s in states])
                for states, share in ((apart, 0.3), (gathered, 0.7))
            )
    best = min(gathered, key=_slack, default=None)
    return Order(best.sides, best.gather) if best and _slack(best) <= 1 else None


def _slack(state: _State) -> float:
    return max(state.win / WIN_WIDTH, state.lose / LOSE_WIDTH)


@cache
def narrowest_margin(rivals: int, folds: int) -> float | None:
    """About the smallest margin, as a share of the range, that `folds` folds can resolve."""
    low, high = 2.0**-14, 0.5
    if find_order(high, rivals, folds) is None:
        return None
    while high > 1.02 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if find_order(middle, rivals, folds) else (middle, high)
    return high
