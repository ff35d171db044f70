"""Effects as scientists read them: what a level does to the baseline, and what a pair adds."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from chary.core.types import Floats
from chary.covert.models.model import Model
from chary.covert.space import bits
from chary.covert.space.factors import Codes

_MOST_LEVELS = 2000
_MOST_STEPS = 12  # of one numeric factor
_PAIRED = 12  # the largest single effects are tried in pairs
_MOST_AVERAGED = 200  # levels
_BACKGROUNDS = 24
_CHUNK = 100
_DRAWS = 1000
# A poor kind of process can earn a small weight by correcting the others. On its own it is far
# off, and a weight over 2.5% would let it set one end of each interval.
_LEAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Contrast:
    """A change in the mean result, with its 95% interval.

    Args:
        label: The change in words.
        levels: The factor and the code of each level that it is about.
        value: Its size, in the response's units.
        low: The interval's lower end.
        high: Its upper end.
        average: For a level, the same change averaged over other rows, which a poor baseline cannot
            hide.
    """

    label: str
    levels: tuple[tuple[int, int], ...]
    value: float
    low: float
    high: float
    average: float | None = None


def level_effects(model: Model) -> list[Contrast]:
    """What each level does to the baseline row, the largest first.

    Where that one change cannot be made, the nearest row that can stands in, and the label says so.
    """
    space, base = model.space, model.space.baseline
    levels = [
        (int(at), code) for at in model.used for code in _codes(model, at) if code != base[at]
    ]
    levels = levels[:_MOST_LEVELS]
    rows = np.array([_with(base, [level]) for level in levels], base.dtype).reshape(-1, len(base))
    kept = np.ones(len(rows), np.bool_)
    if not (space.free or space.mutational):
        distances = np.count_nonzero(space.examples != base, axis=1)
        for place in np.flatnonzero(~space.allows(rows)):
            factor, code = levels[place]
            having = np.flatnonzero(space.examples[:, factor] == code)
            kept[place] = len(having) > 0
            rows[place] = (
                space.examples[having[distances[having].argmin()]] if len(having) else base
            )
    # Where options exclude each other, one row may be the nearest for two levels.
    first = np.unique(bits.keys(model.factors.pack(rows)), return_index=True)[1]
    kept &= np.isin(np.arange(len(rows)), first)
    rows, levels = rows[kept], list(itertools.compress(levels, kept))
    compared = np.stack([rows, np.broadcast_to(base, rows.shape)], axis=1)
    found = _contrasts(model, compared, np.array([1.0, -1.0]), [(level,) for level in levels])
    if model.factors.switches or not 0 < len(found) <= _MOST_AVERAGED:
        return found
    found = [
        replace(e, average=mean) for e, mean in zip(found, _averages(model, found), strict=True)
    ]
    return sorted(found, key=lambda each: -max(abs(each.value), abs(each.average or 0)))


def _averages(model: Model, singles: list[Contrast]) -> list[float | None]:
    """Over the rows of a fixed sample in which both the level and the baseline's can be made."""
    space, base = model.space, model.space.baseline
    rows = np.tile(space.sample(_BACKGROUNDS), (len(singles), 2, 1, 1))
    for place, ((factor, code),) in enumerate(each.levels for each in singles):
        rows[place, 0, :, factor], rows[place, 1, :, factor] = code, base[factor]
    flat = rows.reshape(-1, len(base))
    possible = np.asarray(space.allows(flat).reshape(rows.shape[:3]).all(axis=1))
    packed, which = np.unique(space.factors.pack(flat), axis=0, return_inverse=True)
    changed, unchanged = model.expected(packed)[which].reshape(rows.shape[:3]).transpose(1, 0, 2)
    pairs = zip(changed - unchanged, possible, strict=True)
    return [float(gaps[both].mean()) if both.sum() >= 4 else None for gaps, both in pairs]


def pair_effects(model: Model, singles: list[Contrast]) -> list[Contrast]:
    """What two changes do together beyond their sum, where that is clearly not nothing."""
    space, base = model.space, model.space.baseline
    pairs = list(itertools.combinations(sorted(each.levels[0] for each in singles[:_PAIRED]), 2))
    if space.free:
        terms = [term for term in model.polynomial.terms if 1 < len(term) < 5][:40]
        pairs += [((a, 1), (b, 1)) for term in terms for a, b in itertools.combinations(term, 2)]
    pairs = [pair for pair in dict.fromkeys(pairs) if pair[0][0] != pair[1][0]]
    if not pairs:
        return []
    rows = np.array([[_with(base, p), _with(base, p[:1]), _with(base, p[1:]), base] for p in pairs])
    if space.mutational:
        sites = {factor: group for group in space.alternatives for factor in group}
        possible = np.array([b not in sites.get(a, ()) for (a, _), (b, _) in pairs])
    else:
        allowed = space.allows(rows[:, :3].reshape(-1, len(base)))
        possible = np.asarray(allowed.reshape(-1, 3).all(axis=1))
    signs = np.array([1.0, -1.0, -1.0, 1.0])
    found = _contrasts(model, rows[possible], signs, list(itertools.compress(pairs, possible)))
    least = 1e-6 * abs(singles[0].value)
    return [each for each in found if abs(each.value) > least and not each.low <= 0 <= each.high]


def _codes(model: Model, factor: int) -> list[int]:
    size = model.factors.sizes[factor]
    steps = min(size, _MOST_STEPS) if model.factors.numeric(factor) else size
    return [round(code) for code in np.linspace(0, size - 1, steps)]


def _with(base: Codes, levels: Iterable[tuple[int, int]]) -> Codes:
    row = base.copy()
    for factor, code in levels:
        row[factor] = code
    return row


def _contrasts(
    model: Model, rows: Codes, signs: Floats, levels: list[tuple[tuple[int, int], ...]]
) -> list[Contrast]:
    """`rows` are contrasts by rows by factors, and each contrast sums its rows with `signs`."""
    factors, found = model.factors, list[Contrast]()
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        packed = factors.pack(chunk.reshape(-1, len(factors)))
        packed, which = np.unique(packed, axis=0, return_inverse=True)
        which = which.reshape(len(chunk), -1)
        values = model.expected(packed)[which] @ signs
        low, high = np.quantile(
            model.draws(packed, _DRAWS, _LEAST_WEIGHT)[:, which] @ signs, [0.025, 0.975], axis=0
        )
        if model.tree is not None:
            low = high = np.full(len(values), np.nan)
        labels = [factors.changes(row, model.space.baseline) for row in chunk[:, 0]]
        numbers = (
            values.tolist(),
            np.minimum(low, values).tolist(),
            np.maximum(high, values).tolist(),
        )
        found += map(Contrast, labels, levels[start : start + _CHUNK], *numbers)
    return sorted(found, key=lambda each: -abs(each.value))
