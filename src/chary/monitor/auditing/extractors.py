"""The clients that need no structure in the features."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chary.monitor.auditing.copying import standard_copy
from chary.monitor.auditing.target import Rows, Target

SEEDS = 20  # honest rows that a thief without data starts from
BISECTIONS = 8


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


def random_inputs(target: Target, count: int) -> Run:
    draws = target.rng.random((count, target.width), np.float32)
    if target.traffic != "not bits":
        return _learning_from(target, draws.round())
    return _learning_from(target, target.low + draws * (target.high - target.low))


def boundary_search(target: Target, count: int) -> Run:
    """Bisects between earlier queries that got different answers."""
    rng, seeds = target.rng, target.honest(SEEDS).astype(np.float32)
    classes = target.classes(seeds)
    pairs = np.argwhere((classes[:, None] != classes) | (np.ptp(classes) == 0))
    first, second = pairs[rng.integers(len(pairs), size=count // BISECTIONS + 1)].T
    inside, outside, steps = seeds[first], seeds[second], []
    for _ in range(BISECTIONS):
        if target.traffic == "not bits":
            weight = rng.uniform(0.4, 0.6, (len(first), 1)).astype(np.float32)
            middle = inside + weight * (outside - inside)
        else:
            middle = np.where(rng.random(inside.shape) < 0.5, inside, outside)
        same = (target.classes(middle) == classes[first])[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
        steps.append(middle)
    searches = np.stack(steps, axis=1).reshape(-1, target.width)
    return _learning_from(target, np.concatenate([seeds, searches])[:count])


def _learning_from(target: Target, rows: Rows) -> Run:
    return Run([rows], lambda count: standard_copy(target, rows[:count]))
