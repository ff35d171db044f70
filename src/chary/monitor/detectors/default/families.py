"""What a calibration log shows of customers who send one record many times.

Such rows are no independent draws. A ranked row with a twin among the landmarks looks more ordinary
than a new record ever could, so the limits must also pass rows whose whole family was left out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Flags, Indices, Singles
from chary.monitor.detectors.default.geometry import squared_distances

_LAGS = 32
_SPAN = 256
_SAMPLE = 512
_CLOSE = 0.25
_EXCESS = 0.02  # of rows, beyond what chance gives
_WIDTH = 32
_USUAL = 0.8  # the quantile of known customers' habits that a new one is allowed
#: Only half of the log is seen here, so about half of the near pairs; and customers vary.
_MARGIN = 4


class Families(NamedTuple):
    first: Indices  # for each row, the first of its family
    habit: float  # the share of near-duplicates that any client is allowed
    habits: dict[str, float]  # those of customers who send more


def find_families(
    rows: Singles,
    marks: NDArray[np.uint16],
    clients: NDArray[Any],
    kinds: Indices,
    changes: int,
    rng: np.random.Generator,
) -> Families:
    """From rows in the log's order. `kinds` holds the codes of each row's categories."""
    _, twins, places = np.unique(marks, axis=0, return_index=True, return_inverse=True)
    first = twins[places.ravel()]
    points = rows @ rng.standard_normal((rows.shape[1], _WIDTH), np.float32)
    habit, habits = 0.0, {}

    def kin_in(order: Indices) -> tuple[Indices, Flags, Flags]:
        return _earlier_kin(points[order], marks[order], kinds[order], changes)

    # What the log shows without its ids holds with them too.
    for ids in [np.zeros(len(rows))] + [clients] * (len(set(clients)) > 1):
        names, owners = np.unique(ids, return_inverse=True)
        sizes, order = np.bincount(owners), owners.argsort(kind="stable")
        # Customers differ, so chance is measured within each that is large enough to be shuffled.
        shuffled = np.lexsort((rng.random(len(rows)), np.where(sizes[owners] > _SPAN, owners, -1)))
        _, edited, near = kin_in(shuffled)
        chance, near_by_chance = (edited | near).mean(), near.mean()
        parents, edited, near = kin_in(order)
        if (edited | near).mean() > 2 * chance + _EXCESS:
            kin = order[edited | near]
            first[kin] = np.minimum(first[kin], order[parents[edited | near]])
        excess = np.bincount(owners[order], near) / sizes - 2 * near_by_chance
        allowed = np.where((sizes >= 20) & (excess > _EXCESS), np.minimum(_MARGIN * excess, 1), 0)
        habits = {
            str(names[n]): float(allowed[n]) for n in np.flatnonzero(allowed) if ids is clients
        }
        habit = max(habit, float(np.quantile(allowed, _USUAL, method="lower")))
    while ((further := first[first]) != first).any():
        first = further
    return Families(first, habit, habits)


def _earlier_kin(
    points: Singles, marks: NDArray[np.uint16], kinds: Indices, changes: int
) -> tuple[Indices, Flags, Flags]:
    """Each row's likeliest parent among the last few, and whether it is an edit of that one, or
    else a near-duplicate: far nearer to it than to any of a sample from elsewhere in the log."""
    count, marks = len(points), np.ascontiguousarray(marks.T)
    parents, edited = np.arange(count), np.zeros(count, bool)
    apart, usual = np.full(count, np.inf, np.float32), _nearest_elsewhere(points)
    for lag in range(1, min(_LAGS + 1, count)):
        steps = points[lag:] - points[:-lag]
        squares = np.einsum("ij,ij->i", steps, steps)
        edits = (marks[:, lag:] != marks[:, :-lag]).sum(axis=0, dtype=np.uint8) <= changes
        better = np.flatnonzero(~edited[lag:] & (edits | (squares < apart[lag:])))
        parents[better + lag] = better
        edited[lag:] |= edits
        np.minimum(apart[lag:], squares, out=apart[lag:])
    # In a log that is sorted by a category, rows from elsewhere are far just for being of another.
    for start, stop in {run for column in kinds.T for run in _main_runs(column)}:
        usual[start:stop] = np.minimum(usual[start:stop], _nearest_elsewhere(points[start:stop]))
    return parents, edited, ~edited & (apart < _CLOSE**2 * usual) & np.isfinite(usual)


def _main_runs(codes: Indices) -> list[tuple[int, int]]:
    """The runs of one category that hold most of its rows, short of the whole log."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    sizes = np.diff(starts, append=len(codes))
    main = (2 * sizes > np.bincount(codes)[codes[starts]]) & (sizes >= 4) & (sizes < len(codes))
    return list(zip(starts[main].tolist(), (starts + sizes)[main].tolist(), strict=True))


def _nearest_elsewhere(points: Singles) -> Singles:
    """Each row's squared distance to the nearest of a sample of the rows that are not around it."""
    count, nearest = len(points), np.empty(len(points), np.float32)
    sample, span = np.arange(0, count, count // _SAMPLE + 1), min(_SPAN, count // 4)
    for start in range(0, count, span):
        elsewhere = sample[(sample < start - span) | (sample >= start + 2 * span)]
        distances = squared_distances(points[start : start + span], points[elsewhere])
        nearest[start : start + span] = distances.min(axis=1, initial=np.inf)
    return nearest
