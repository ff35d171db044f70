import itertools

import numpy as np
import pytest

from chary.covert.learning import screening, search
from chary.covert.learning.screening import Screen
from chary.covert.space import bits
from tests.covert.planted import observe


def variants(kernel):
    """Compiled, and as plain Python, which checks its array bounds."""
    return pytest.mark.parametrize("kernel", [kernel, kernel.py_func], ids=["compiled", "python"])


@variants(search._enumerate)
@pytest.mark.parametrize(("degree", "limit"), [(1, 3), (2, 4), (3, 5), (4, 40)])
def test_enumeration_keeps_the_best_sets_within_the_cost_limit(kernel, degree, limit, monkeypatch):
    if kernel is not search._enumerate:
        monkeypatch.setattr(search, "_popcount", lambda word: int(word).bit_count())
    rng = np.random.default_rng(degree)
    costs = np.array([0, 0, 1, 1, 1, 2, 3, 3, 5])
    plain = rng.integers(0, 2, (10, 150), dtype=np.uint8)
    columns, target = bits.pack(plain[:9]), bits.pack(plain[9])
    allowed = {
        chosen: abs(150 - 2 * int((plain[[*chosen, 9]].sum(axis=0) % 2).sum()))
        for chosen in itertools.combinations(range(9), degree)
        if costs[list(chosen)].sum() <= limit
    }
    best, scores = np.zeros((5, degree), np.int64), np.zeros(5, np.int64)
    reach = np.searchsorted(costs, np.arange(limit + 1), side="right")
    kernel(columns[:, :1].copy(), columns, target, 150, costs, reach, 0, best, scores)
    assert sorted(scores) == sorted(allowed.values())[-5:]
    assert [allowed[tuple(chosen)] for chosen in best] == scores.tolist()
    assert search._count_combinations(costs, 8)[degree, limit] == len(allowed)


@variants(screening._propagate)
def test_propagation_is_exact_on_one_relation(kernel):
    prior = np.array([0.1, 0.5, 0.3, 0.02])
    evidence = np.array([[0.01, 0.5, 0.3, 0.2, 0.15, 0.1]])
    odds, messages, counts = prior / (1 - prior), np.ones(4), np.empty((1, 6))
    for _ in range(40):
        kernel(np.array([0, 4]), np.arange(4), evidence, odds, messages, counts)
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    weights = np.where(states, prior, 1 - prior).prod(axis=1) * evidence[0, states.sum(axis=1)]
    assert odds / (1 + odds) == pytest.approx(weights @ states / weights.sum())


@pytest.mark.parametrize(("size", "budget"), [(2, 600), (3, 12_000), (4, 30_000)])
def test_screening_ranks_the_relevant_factors_first(size, budget):
    seen = observe(
        0, {(3, 90, 250): 1.0, (7, 100): -1.0}, 300, budget, size=size, degree=3, count=2
    )
    chances = Screen(seen, np.arange(300)).chances(seen.values, np.zeros(300, bool), 5)
    assert sorted(np.argsort(-chances)[:5]) == [3, 7, 90, 100, 250]
