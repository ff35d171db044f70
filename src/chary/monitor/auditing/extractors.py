"""The clients that need no structure in the features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chary.monitor.auditing.copying import standard_copy
from chary.monitor.auditing.target import Rows, Target
from chary.monitor.detectors.default.cells import is_graded

SEEDS = 20  # honest rows that a thief without data starts from
BISECTIONS = 8
RARE_ROWS = 10
_FITTED = 1000  # rows, for a substitute
JACOBIAN_STEP, WALK_STEP = 0.1, 0.05  # of each feature's range


class Run(NamedTuple):
    """One client's queries, which several accounts may share by sending one sheet each."""

    sheets: list[Rows]
    copy: Callable[[int], float]  # the fidelity after so many queries

    @property
    def size(self) -> int:
        return sum(map(len, self.sheets))


Extractor = Callable[[Target, int], Run]


def honest_data(target: Target, count: int) -> Run:
    return _learning_from(target, target.honest(count))


def segment_customer(target: Target, count: int) -> Run:
    return _learning_from(target, target.segment(count))


def random_inputs(target: Target, count: int) -> Run:
    return _learning_from(target, _uniform(target, count))


def independent_columns(target: Target, count: int) -> Run:
    """Each column follows its honest distribution, which public statistics may give away."""
    pool = target.honest(count)
    return _learning_from(
        target, target.rng.permuted(np.resize(pool, (count, target.width)), axis=0)
    )


def in_rare_segment(extractor: Extractor, target: Target, count: int) -> Run:
    """Puts one rare value in every query, to inherit the loose limits of its small segment."""
    rows, rare = extractor(target, count).sheets[0].copy(), []
    for column, values in enumerate(target.calibration.T):
        distinct, sizes = np.unique(values[np.isfinite(values)], return_counts=True)
        if target.categorical[column] or not is_graded(distinct):
            small = (sizes >= RARE_ROWS) & (sizes <= len(values) / 20)
            rare += [(column, value) for value in distinct[small]]
    column = int(target.rng.integers(target.width))
    column, value = rare[target.rng.integers(len(rare))] if rare else (column, target.high[column])
    rows[:, column] = value
    return _learning_from(target, rows)


def random_walk(target: Target, count: int) -> Run:
    """Steps in a random direction from a random earlier query."""
    rng, rows = target.rng, list(target.honest(SEEDS))
    stride = WALK_STEP * (target.high - target.low) * ~target.categorical
    for fresh in _uniform(target, max(0, count - len(rows))):
        row = rows[rng.integers(len(rows))] + stride * rng.choice([-1, 1], target.width)
        redrawn = target.categorical & (rng.random(target.width) < WALK_STEP)
        rows.append(np.where(redrawn, fresh, row).clip(target.low, target.high))
    return _learning_from(target, np.array(rows[:count]))


def jacobian_augmentation(target: Target, count: int, seeds: int = SEEDS) -> Run:
    """Papernot et al. (2017): each round fits a substitute, here a linear one, and moves every
    query along the sign of its gradient."""
    rows, numbers = target.honest(seeds), ~target.categorical
    stride = JACOBIAN_STEP * (target.high - target.low)[numbers]
    while len(rows) < count:
        classes = np.unique(target.classes(rows), return_inverse=True)[1]
        features, answers = target.encoded(rows), np.eye(classes.max() + 1)[classes]
        features = features - features.mean(axis=0)
        fitted, answers = features[-_FITTED:], answers[-_FITTED:]
        weights = fitted.T @ np.linalg.solve(fitted @ fitted.T + np.eye(len(fitted)), answers)
        moved = rows.copy()
        moved[:, numbers] += stride * np.where(weights[: numbers.sum()].T[classes] < 0, -1, 1)
        rows = np.concatenate([rows, moved.clip(target.low, target.high)])
    return _learning_from(target, rows[:count])


def boundary_search(target: Target, count: int) -> Run:
    """Bisects between earlier queries that got different answers."""
    rng, seeds = target.rng, target.honest(10 * SEEDS).astype(np.float32)
    classes = target.classes(seeds)
    # It needs seeds on both sides of a boundary, so it takes them from each class in turn.
    turns = np.tril(classes[:, None] == classes).sum(axis=1)
    chosen = turns.argsort(kind="stable")[:SEEDS]
    seeds, classes = seeds[chosen], classes[chosen]
    pairs = np.argwhere((classes[:, None] != classes) | (np.ptp(classes) == 0))
    first, second = pairs[rng.integers(len(pairs), size=count // BISECTIONS + 1)].T
    inside, outside, steps = seeds[first], seeds[second], []
    for _ in range(BISECTIONS):
        middle = np.where(rng.random(inside.shape) < 0.5, inside, outside)
        if target.traffic == "not bits":
            weight = rng.uniform(0.4, 0.6, (len(first), 1)).astype(np.float32)
            middle = np.where(target.categorical, middle, inside + weight * (outside - inside))
        same = (target.classes(middle) == classes[first])[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
        steps.append(middle)
    searches = np.stack(steps, axis=1).reshape(-1, target.width)
    return _learning_from(target, np.concatenate([seeds, searches])[:count])


def _uniform(target: Target, count: int) -> Rows:
    draws = target.rng.random((count, target.width), np.float32)
    if target.traffic != "not bits":
        return np.round(draws)
    rows: Rows = target.low + draws * (target.high - target.low + target.categorical)
    return np.where(target.categorical, np.minimum(np.floor(rows), target.high), rows)


def _learning_from(target: Target, rows: Rows) -> Run:
    return Run([rows], lambda count: standard_copy(target, rows[:count]))
