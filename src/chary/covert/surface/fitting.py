"""Fitting a surface, and judging it on rows that its kernels were not tuned to.

Each kind of process is tuned several times, each time without one fold of the rows, and then
conditioned on all rows. Their average predicts better than one tuning would, and a row's
leave-one-out prediction by the process that was tuned without it is an honest test.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import special

from chary.core.progress import track
from chary.core.types import Flags, Floats, Indices
from chary.covert.space.factors import Points
from chary.covert.surface.features import Features
from chary.covert.surface.link import Link
from chary.covert.surface.process import Process, Training, indicators, learn
from chary.covert.surface.stack import Surface

MOST_ROWS = 5000
"""Time grows with the cube of the rows, so a larger table is thinned to this many."""

_MOST_TUNED = 900  # rows
_LEAST_WEIGHT = 0.03
_SWEEPS = 3
_COVERED = 0.95
_HOLD = {True: 3.0, False: 15.0}  # in rows: what holds back a curved and a linear kind's weight


@dataclass(frozen=True, eq=False)
class Measured:
    points: Points
    values: Floats
    sides: NDArray[np.int8]
    groups: NDArray[np.int64]
    """Ways to group the rows, coarsest first, by rows."""
    units: Indices
    """Rows of one unit, such as repeats, are held out together."""
    typical: Flags
    """False for rows that were chosen for their result, and for controls."""


@dataclass(frozen=True, eq=False)
class Fitted:
    surface: Surface
    held_out: Floats
    """Each row's predicted result, offsets included, when it was held out. NaN if it never was."""
    offsets: tuple[dict[int, float], ...]
    doubt: float
    """`Surface.doubt` of the typical rows when they were held out."""


@dataclass(frozen=True, eq=False)
class _Member:
    process: Process
    centre: Floats
    variance: Floats
    """These two are of each row's hidden value, with its unit left out."""
    tested: Flags
    offsets: Floats


def fit_surface(features: Features, measured: Measured) -> Fitted:
    kept = _thinned(measured)
    shifts, removed = _plain_offsets(measured)
    values, groups = (measured.values - shifts)[kept], measured.groups[:, kept]
    centre, spread = float(values.mean()), float(values.std()) or 1.0
    rows = features.of(measured.points[kept])
    data = Training(
        rows - rows.mean(axis=0),
        (values - centre) / spread,
        measured.sides[kept],
        indicators(groups),
    )
    units = np.unique(measured.units[kept], return_inverse=True)[1]
    links = [Link.identity(), Link.of_quantiles(data.values)][: 2 if np.ptp(values) else 1]
    # Among many rows for each feature, the curved kernel's own linear part does as well.
    shapes = [True] if len(kept) > max(500, 4 * len(features)) else [True, False]
    plans = [(link, curved) for curved in shapes for link in links]
    kinds = [
        [_member(features, data, units, link, curved, tuned) for tuned in _tunings(units, curved)]
        for link, curved in track(plans, "Fitting", len(plans))
    ]

    guesses = np.array([_held_out(kind, None)[0] for kind in kinds])
    tested = ~np.isnan(guesses).any(axis=0)
    # Where most results lie on an assay's limit, the few others cannot show that the link helps.
    piled = max(np.mean(values == values.min()), np.mean(values == values.max())) > 0.5
    holds = [_HOLD[curved] * (5 if piled and link.straight else 1) for link, curved in plans]
    weights, stacked = _stack(guesses[:, tested], data.values[tested], holds)
    scored = tested & (measured.typical[kept] | ~measured.typical[kept][tested].any())
    reach = _reach(kinds, weights, data, scored & (data.sides == 0))
    shares = {
        member: weight / len(kind)
        for kind, weight in zip(kinds, weights.tolist(), strict=True)
        for member in kind
        if weight
    }
    processes = tuple(member.process for member in shares)
    surface = Surface(
        features, rows, groups, processes, np.array([*shares.values()]), centre, spread, reach
    )
    held_out = np.full(len(shifts), np.nan)
    held_out[kept[tested]] = centre + spread * stacked + shifts[kept[tested]]
    fitted = spread * sum((share * member.offsets for member, share in shares.items()), np.zeros(1))
    doubt = sum(
        share * member.process.doubt(data.rows, member.variance)[measured.typical[kept]].mean()
        for member, share in shares.items()
    )
    return Fitted(surface, held_out, _named_offsets(groups, removed, fitted), float(doubt))


def _thinned(measured: Measured) -> Indices:
    """All rows, or a random sample with the rows that were chosen on purpose."""
    order = np.random.default_rng(0).permutation(len(measured.values))
    return np.sort(order[np.argsort(measured.typical[order], kind="stable")][:MOST_ROWS])


def _plain_offsets(measured: Measured) -> tuple[Floats, list[dict[int, float]]]:
    """Offsets that are beyond doubt come off first, as they would blur the link."""
    shifts, removed, typical = np.zeros(len(measured.values)), [], measured.typical
    for group in measured.groups:
        levels, which, counts = np.unique(group[typical], return_inverse=True, return_counts=True)
        left = (measured.values - shifts)[typical]
        means = np.bincount(which, left) / counts
        within, spare = np.sum((left - means[which]) ** 2), len(left) - len(levels)
        offsets: dict[int, float] = {}
        if len(levels) > 1 and spare > 0:
            between = counts @ (means - left.mean()) ** 2 / (len(levels) - 1)
            if between > special.fdtri(len(levels) - 1, spare, 0.999) * within / spare:
                offsets = dict(zip(levels.tolist(), (means - left.mean()).tolist(), strict=True))
                shifts += [offsets.get(level, 0.0) for level in group.tolist()]
        removed.append(offsets)
    return shifts, removed


def _named_offsets(
    groups: NDArray[np.int64], removed: list[dict[int, float]], fitted: Floats
) -> tuple[dict[int, float], ...]:
    sizes, named = iter(fitted.tolist()), []
    for group, plain in zip(groups, removed, strict=True):
        levels = np.unique(group).tolist()
        several = len(levels) > 1
        named.append({at: plain.get(at, 0.0) + (next(sizes) if several else 0.0) for at in levels})
    return tuple(named)


def _tunings(units: Indices, curved: bool) -> list[Indices]:
    """The rows that each process of one kind is tuned to."""
    count = len(units)
    place = np.random.default_rng(0).permutation(units.max() + 1)[units]
    if not curved or not units.any():  # ridge regression has too few parameters to overfit
        chosen = [np.full(count, True)]
    else:
        folds = min(6 if count <= 150 else 4 if count <= 700 else 2, units.max() + 1)
        chosen = [place % folds != fold for fold in range(1 if count > 2000 else folds)]
    order = np.argsort(place, kind="stable")
    return [order[each[order]][:_MOST_TUNED] for each in chosen]


def _member(
    features: Features, data: Training, units: Indices, link: Link, curved: bool, tuned: Indices
) -> _Member:
    taught = learn(features, data[tuned], link, curved=curved)
    process = Process.start(taught.kernel, link, data)
    process.targets[tuned], process.precisions[tuned] = taught.targets, taught.precisions
    covariance = process.kernel(data.rows, data.rows)
    if link.straight and not data.sides.any():
        noise = np.full(len(units), 1 / process.kernel.noise)
        process = replace(process, targets=data.values, precisions=noise)
    elif len(tuned) < len(units):
        for _ in range(_SWEEPS):
            process = process.step(data, process.inverse(covariance.copy(), data.groups))[0]
    inverse = process.inverse(covariance, data.groups)
    solved = inverse @ process.targets

    variance = 1 / np.diag(inverse)
    errors = solved * variance
    for unit in np.flatnonzero(np.bincount(units) > 1):
        together = np.flatnonzero(units == unit)
        block = np.linalg.inv(inverse[np.ix_(together, together)])
        errors[together], variance[together] = block @ solved[together], np.diag(block)
    variance = np.maximum(variance - 1 / process.precisions, process.kernel.nugget)
    tested = ~np.isin(units, units[tuned]) | (not curved or not units.any())
    centre = process.targets - errors
    slope = np.mean(link.mean(centre + 0.5, variance) - link.mean(centre - 0.5, variance))
    offsets = slope * process.kernel.offset * (solved @ data.groups)
    return _Member(process, centre, variance, tested, offsets)


def _held_out(kind: list[_Member], reach: float | None) -> Floats:
    """Each row's mean, or with `reach` its interval, by the members that were not tuned to it."""
    total = np.zeros((1 if reach is None else 2, len(kind[0].tested)))
    for member in kind:
        hidden = member.centre[member.tested], member.variance[member.tested]
        process = member.process
        total[:, member.tested] += (
            process.link.mean(*hidden) if reach is None else process.interval(*hidden, reach)
        )
    count = np.sum([member.tested for member in kind], axis=0)
    return np.asarray(total / np.where(count, count, np.nan))


def _stack(guesses: Floats, values: Floats, holds: list[float]) -> tuple[Floats, Floats]:
    """Weights that sum to one and predict best, and each row's guess by weights set without it.

    `holds` draw them towards fixed weights, the more so if a few rows hold most of the error.
    """
    errors = guesses - values
    squares = errors[(errors**2).sum(axis=1).argmin()] ** 2 + 1e-12
    cost = errors @ errors.T
    cost += np.diag(holds) * (squares @ squares) / squares.sum()
    costs = np.concatenate([cost - np.einsum("ai,bi->iab", errors, errors), [cost]])
    allowed = np.ones(costs.shape[:2], np.bool_)
    for _ in range(len(cost)):
        both = allowed[:, :, None] & allowed[:, None, :]
        weights = np.linalg.solve(np.where(both, costs, np.eye(len(cost))), allowed[..., None])
        shares = weights[..., 0] / weights.sum(axis=1)
        least = np.where(allowed, shares, np.inf).min(axis=1, keepdims=True)
        allowed &= (shares > least) | (shares >= _LEAST_WEIGHT)
    return shares[-1], np.einsum("ia,ai->i", shares[:-1], guesses)


def _reach(kinds: list[list[_Member]], weights: Floats, data: Training, scored: Flags) -> float:
    """The least width at which the intervals hold their share of the held-out results."""
    values, count = data.values[scored], int(scored.sum())
    needed = min(count, math.ceil(_COVERED * count))
    # Few rows cannot vouch for less than a normal distribution's width.
    narrow, wide = (1.0 if count >= 80 else float(special.stdtrit(max(count - 1, 3), 0.975))), 8.0
    for _ in range(9):
        reach = (narrow + wide) / 2
        low, high = np.tensordot(weights, [_held_out(k, reach)[:, scored] for k in kinds], 1)
        enough = np.count_nonzero((low <= values) & (values <= high)) >= needed
        narrow, wide = (narrow, reach) if enough else (reach, wide)
    return wide
