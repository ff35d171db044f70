"""The best rows: measured, predicted, and worth measuring next."""

from dataclasses import dataclass

import numpy as np

from chary.core import checks
from chary.core.randomness import Coins
from chary.core.types import Floats, Indices
from chary.covert.models.model import Model
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term
from chary.covert.space.factors import Columns, Level
from chary.covert.space.gaps import in_gaps

MAX_SUGGESTED = 10_000

_MOST_LISTED = 1 << 18  # rows; a larger space is searched
_MOST_LISTED_CELLS = 1 << 26
_BEAM = 8
_PATIENCE = 3
_MOST_STEPS = 100
_MOST_MOVES = 2000
_SHORTLIST = 500
_DRAWS = 2000


@dataclass(frozen=True)
class Combination:
    """A row, and its predicted result with the 95% interval for one new measurement.

    Args:
        on: The factors that are not at their first level.
        changes: The row in words.
        predicted: Its mean result by the model.
        low: The interval's lower end.
        high: Its upper end.
        levels: The level of each factor in `on`, or of every factor if some have more than two.
    """

    on: Term
    changes: str
    predicted: float
    low: float
    high: float
    levels: dict[str, Level]


@dataclass(frozen=True)
class Measurement:
    """A row, and the mean of its results.

    Args:
        changes: The row in words.
        value: The mean, without the offsets of labs, plates and batches if any is beyond chance.
        runs: How many results it has.
        reported: The mean of the results as they were reported.
    """

    changes: str
    value: float
    runs: int
    reported: float


def best_measured(model: Model, reported: Floats, count: int, lowest: bool) -> list[Measurement]:
    _, first, which = np.unique(bits.keys(model.tested), return_index=True, return_inverse=True)
    runs = np.bincount(which)
    means = np.bincount(which, model.results) / runs
    best = np.argsort(means if lowest else -means, kind="stable")[:count]
    recipes = map(model.factors.recipe, model.factors.unpack(model.tested[first[best]]))
    columns = means, runs, np.bincount(which, reported) / runs
    return list(map(Measurement, recipes, *(column[best].tolist() for column in columns)))


def best_untested(model: Model, count: int, lowest: bool) -> Packed:
    """Among equal predictions, the row with fewer changes comes first."""
    sign = -1.0 if lowest else 1.0
    rows = _shortlist(model, max(3 * count, 200), sign)
    scores = model.rough(rows) if model.surface is None else model.expected(rows)
    return rows[np.lexsort((bits.weights(rows), -sign * scores))[:count]]


def described(model: Model, rows: Packed) -> list[Combination]:
    factors, codes = model.factors, model.factors.unpack(rows)
    found = []
    for row, *numbers in zip(codes, model.expected(rows), *model.interval(codes), strict=True):
        on = tuple(np.flatnonzero(row).tolist())
        shown = on if factors.switches else range(len(factors))
        levels = {factors.names[at]: factors.levels[at][row[at]] for at in shown}
        predicted, low, high = map(float, numbers)
        found.append(Combination(on, factors.recipe(row), predicted, low, high, levels))
    return found


def suggest(model: Model, count: int, *, lowest: bool = False) -> Columns:
    """The next rows worth measuring, for the user's own bench, as a dict of columns.

    They are chosen so that the best of them is expected to be as good as possible, which favours
    high predictions, uncertain ones and rows that differ from each other. They follow from the
    results, so whoever sees their recipes learns what you found.

    Args:
        model: A finding's model.
        count: How many rows. Fewer come back only if fewer are left to pick.
        lowest: Whether a low result is the better one.
    """
    count, sign = checks.whole(count, "count", 1, MAX_SUGGESTED), -1.0 if lowest else 1.0
    rows = _shortlist(model, _SHORTLIST + count, sign)
    if len(rows) < count:  # a few terms tell only a few rows apart
        more = _untested(model, model.space.draw(Coins(), 4 * count))
        rows = bits.distinct(np.concatenate([rows, more[np.argsort(-sign * model.rough(more))]]))
    picks: list[int] = []
    if len(rows):
        leaders = model.tested[np.argsort(-sign * model.rough(model.tested))[:3]]
        draws = sign * model.draws(np.concatenate([leaders, rows[:_SHORTLIST]]), _DRAWS)
        record = draws[:, : len(leaders)].max(axis=1, initial=draws.min())
        draws = draws[:, len(leaders) :]
        # Where no draw beats the record, the mean decides.
        base = 1e-3 * draws.mean(axis=0)
        for _ in range(min(count, len(base))):
            picks.append(int((np.maximum(draws - record[:, None], 0).mean(axis=0) + base).argmax()))
            record, base[picks[-1]] = np.maximum(record, draws[:, picks[-1]]), -np.inf
    chosen = np.concatenate([rows[picks], rows[_SHORTLIST:]])[:count]
    return model.factors.columns(model.factors.unpack(chosen))


def _untested(model: Model, rows: Packed) -> Packed:
    """Those that may be picked."""
    tested = np.isin(bits.keys(rows), bits.keys(model.tested))
    return rows[~tested & ~in_gaps(model.factors, model.gaps, rows)]


def _shortlist(model: Model, count: int, sign: float) -> Packed:
    """Untested rows that can be made, the most promising first."""
    space = model.space
    small = space.size <= min(_MOST_LISTED, _MOST_LISTED_CELLS // len(space.factors))
    listed = small or space.candidates is not None
    rows = _untested(model, space.every_row() if listed else _climb(model, count, sign))
    return rows[np.lexsort((bits.weights(rows), -sign * model.rough(rows)))[:count]]


def _climb(model: Model, count: int, sign: float) -> Packed:
    """A best-first search by single changes. Free factors outside the model stay off."""
    space, factors, used = model.space, model.factors, model.used
    if space.free and not model.gaps:
        rows = np.concatenate([model.tested, factors.pack(space.baseline)])
        rows = rows & bits.mask(used, len(factors))
    else:
        rows = model.tested[space.allows(factors.unpack(model.tested))]
        rows = np.concatenate([rows, factors.pack(space.sample(2000))])
    rows = bits.distinct(rows[~in_gaps(factors, model.gaps, rows)])
    scores, expanded = sign * model.rough(rows), np.zeros(len(rows), np.bool_)
    moves = np.array([(at, code) for at in used for code in range(factors.sizes[at])], np.intp)
    record, stale, generator = -np.inf, 0, np.random.default_rng(0)
    for _ in range(_MOST_STEPS if len(moves) else 0):
        kept = np.argsort(-scores, kind="stable")[: 4 * count + len(model.tested)]
        rows, scores, expanded = rows[kept], scores[kept], expanded[kept]
        stale = stale + 1 if scores[0] <= record and len(_untested(model, rows)) >= count else 0
        leaders, record = np.flatnonzero(~expanded)[:_BEAM], scores[0]
        if stale >= _PATIENCE or not len(leaders):
            break
        expanded[leaders] = True
        tried = generator.permutation(moves)[:_MOST_MOVES]
        near = np.concatenate([_neighbours(model, rows[at], tried, sign) for at in leaders])
        known = np.isin(bits.keys(near), bits.keys(rows))
        near = bits.distinct(near[~known & ~in_gaps(factors, model.gaps, near)])
        rows = np.concatenate([rows, near])
        scores = np.concatenate([scores, sign * model.rough(near)])
        expanded = np.concatenate([expanded, np.zeros(len(near), np.bool_)])
    return rows


def _neighbours(model: Model, row: Packed, moves: Indices, sign: float) -> Packed:
    """Rows one change away, and where changes are not limited, the best of those made together."""
    factors = model.factors
    (codes,) = factors.unpack(row[None])
    factor, code = moves[codes[moves[:, 0]] != moves[:, 1]].T
    near = np.tile(codes, (len(factor), 1))
    near[np.arange(len(factor)), factor] = code
    if model.space.changes is None and len(model.used) > 30:
        gains = sign * (model.rough(factors.pack(near)) - model.rough(row[None]))
        order = np.argsort(-gains)[: np.count_nonzero(gains > 0)]
        for size in (4, 16, 64):
            near = np.vstack([near, codes])
            near[-1, factor[order[:size]][::-1]] = code[order[:size]][::-1]
    return factors.pack(near[model.space.allows(near)])
