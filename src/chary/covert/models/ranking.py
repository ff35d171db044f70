"""The best combinations that no lab has tested."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.covert.models.model import Model
from chary.covert.sheets.results import Floats
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

_EXHAUSTIVE = 16  # factors
_BEAM = 24
_MOST_STEPS = 200


@dataclass(frozen=True)
class Combination:
    """The factors to switch on, and the predicted mean response with its 95% interval."""

    on: Term
    changes: str
    predicted: float
    low: float
    high: float


def best_untested(model: Model, tested: Packed, count: int, lowest: bool) -> list[Combination]:
    """Among many factors, those outside the model stay off and the search is a local one."""
    width = len(model.factors)
    free = np.arange(width) if width <= _EXHAUSTIVE else np.unique(model.polynomial.members)
    sign = 1.0 if lowest else -1.0
    if len(free) <= _EXHAUSTIVE:
        rows = _every_setting(free, width)
    else:
        rows = _climb(model, tested & bits.mask(free, width), free, sign, max(count, _BEAM))
    reachable = tested[~(tested & ~bits.mask(free, width)).any(axis=1)]
    rows = rows[~np.isin(row_keys(rows), row_keys(reachable))]
    rows = rows[np.lexsort((bits.weights(rows), _cost(model, rows, sign)))[:count]]

    predicted = model.expected(rows)
    low, high = model.interval_packed(rows)
    chosen = [tuple(np.flatnonzero(row).tolist()) for row in bits.unpack(rows, width)]
    return [
        Combination(on, model.factors.changes(on), *map(float, values))
        for on, *values in zip(chosen, predicted, low, high, strict=True)
    ]


def _cost(model: Model, rows: Packed, sign: float) -> Floats:
    return sign * (model.polynomial if model.tree is None else model.tree).predict(rows)


def _flips(free: NDArray[np.integer], width: int) -> Packed:
    return np.stack([bits.mask([factor], width) for factor in free])


def _every_setting(free: NDArray[np.integer], width: int) -> Packed:
    rows = np.zeros((1, bits.word_count(width)), np.uint64)
    for flip in _flips(free, width):
        rows = np.concatenate([rows, rows ^ flip])
    return rows


def _climb(
    model: Model, start: Packed, free: NDArray[np.integer], sign: float, beam: int
) -> Packed:
    """Beam search by single flips from the best tested rows. Returns the last neighbourhood."""
    flips = _flips(free, len(model.factors))
    rows, best = start, np.inf
    for _ in range(_MOST_STEPS):
        cost = _cost(model, rows, sign)
        leaders = np.argsort(cost, kind="stable")[:beam]
        if rows is not start and cost[leaders].mean() >= best:
            break
        best = cost[leaders].mean()
        near = (rows[leaders, None] ^ flips).reshape(-1, rows.shape[1])
        rows = np.concatenate([rows[leaders], near])
        rows = rows[np.unique(row_keys(rows), return_index=True)[1]]
    return rows


def row_keys(rows: Packed) -> NDArray[np.void]:
    """One sortable value for each packed row."""
    return np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel()
