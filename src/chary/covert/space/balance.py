"""Designs without needless repeats, whose levels and pairs of levels are balanced.

Rows are exchanged with a pool until their first and second moments match the space's. Without
rules that aims at an orthogonal array, which is D-optimal for the main effects. With rules it
keeps the design representative, so that cross-validation speaks for the whole space.
"""

import numpy as np

from chary.core.randomness import Coins
from chary.core.types import Indices, Singles
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.rules import Space

MOST_ROWS = 100_000
"""More rows than this are drawn independently."""

_POOL = 4096
_MOST_EXCHANGED = 1024  # rows; more are balanced well enough by chance
_MOST_COLUMNS = 1000
_BINS = 32
_TRIES = 30
_MARGIN_WEIGHTS = (0.5, 0.5, 2.0, 16.0)  # one for each pass: pairs first, then exact level counts


def balanced(space: Space, coins: Coins, count: int, earlier: Packed | None = None) -> Packed:
    """`count` rows in random order, to go with the `earlier` ones. It knows only the space."""
    earlier = space.draw(coins, 0) if earlier is None else earlier
    wanted = max(_POOL, 4 * (count + len(earlier)))
    listed = space.size <= wanted
    pool = space.every_row() if listed else bits.distinct(space.draw(coins, wanted))
    pool = pool[coins.permutation(len(pool))] if listed else pool
    keys = np.sort(bits.keys(earlier))
    runs = np.searchsorted(keys, bits.keys(pool), "right") - np.searchsorted(keys, bits.keys(pool))
    taken = [pool[:0]]
    while len(fresh := pool[runs == runs.min()]) <= count:  # no row twice until each has had a turn
        taken.append(fresh)
        runs[runs == runs.min()] += 1
        count -= len(fresh)

    chosen: Indices = np.arange(count)
    if 0 < count <= _MOST_EXCHANGED and np.minimum(space.factors.sizes - 1, _BINS).sum() <= (
        _MOST_COLUMNS
    ):
        uniform = listed and (space.changes is None or space.candidates is not None)
        target = pool if uniform else space.draw(coins, 4 * _POOL)
        fixed = np.concatenate([earlier, *taken])[-4 * _POOL :]
        chosen = _choose(coins, count, *_centred(space, target, fresh[:_POOL], fixed))
    rows = np.concatenate([*taken, fresh[chosen]])
    return rows[coins.permutation(len(rows))]


def _centred(space: Space, target: Packed, pool: Packed, fixed: Packed) -> list[Singles]:
    """Each set of rows as indicators of their levels, less the target's mean."""
    sizes = space.factors.sizes
    bins = np.minimum(sizes, _BINS)
    factor = np.repeat(np.arange(len(sizes)), bins)
    level = np.arange(len(factor)) - (np.cumsum(bins) - bins)[factor]
    kept = (level > 0) | (bins[factor] > 2)
    factor, level = factor[kept], level[kept]
    weight = np.where(bins[factor] == 2, 2**0.5, 1).astype(np.float32)
    coded = [
        weight * ((space.factors.unpack(rows) * bins // sizes)[:, factor] == level)
        for rows in (target, pool, fixed)
    ]
    return [each - coded[0].mean(axis=0) for each in coded]


def _choose(coins: Coins, count: int, target: Singles, pool: Singles, fixed: Singles) -> Indices:
    """The best of a few exchanges. A small design goes on until it has as high a rank as can be."""
    moments = target.T @ target / len(target)
    total, length = count + len(fixed), float(np.trace(moments)) or 1.0
    lack = total * moments - fixed.T @ fixed
    wanted = np.einsum("ij,ij->i", pool @ lack, pool)
    small = total <= 64
    full = min(total - 1, np.linalg.matrix_rank(moments, 1e-5, hermitian=True)) if small else 0
    best: tuple[bool, float] = (True, np.inf)
    for attempt in range(_TRIES if small else 1):
        rows = _exchange(coins.permutation(len(pool))[:count], pool, wanted, fixed, length)
        design = np.concatenate([fixed, pool[rows]]).astype(np.float64)
        misfit = np.sum((design.T @ design - total * moments) ** 2)
        misfit += 4 * length * np.sum(design.sum(axis=0) ** 2)
        short = small and np.linalg.matrix_rank(design - design.mean(axis=0), 1e-4) < full
        if (short, misfit) < best:
            best, chosen = (bool(short), misfit), rows
        if not best[0] and (misfit < 1e-3 or attempt >= 7):
            break
    return chosen


def _exchange(
    rows: Indices, pool: Singles, wanted: Singles, fixed: Singles, length: float
) -> Indices:
    """Swap each row in turn for the one in the pool that lowers the moments' misfit most."""
    own = np.einsum("ij,ij->i", pool, pool)
    inner = pool[rows] @ pool.T
    firsts = inner.sum(axis=0, dtype=np.float64) + pool @ fixed.sum(axis=0) + own / 2
    seconds = np.einsum("ij,ij->j", inner, inner).astype(np.float64) - wanted + own**2 / 2
    barred = np.zeros(len(pool))
    barred[rows] = np.inf
    for weight in _MARGIN_WEIGHTS:
        for at, old in enumerate(inner):
            firsts -= old
            seconds -= old**2
            barred[rows[at]] = 0
            new = int((seconds + weight * length * firsts + barred).argmin())
            if new != rows[at]:
                rows[at], inner[at] = new, pool @ pool[new]
            firsts += inner[at]
            seconds += inner[at] ** 2
            barred[new] = np.inf
    return rows
