import numpy as np
import pytest

from chary import covert
from chary.core.randomness import Coins
from chary.covert.learning.budget import rows_needed, sparse_probes_suffice, uniform_affordable
from chary.covert.learning.learner import learn
from chary.covert.learning.probes import probe_rate, sparse_probes
from chary.covert.space import bits
from tests.covert.planted import observe, random_terms


def successes(rows, factors, degree, count, size):
    """Of five studies. The search has its default effort, however many rows there are."""
    found = 0
    for seed in range(5):
        terms = random_terms(np.random.default_rng(seed), factors, count, degree)
        seen = observe(seed, terms, factors, rows, size=size, degree=degree, count=count)
        found += learn(seen, max_degree=degree, max_terms=count).terms.keys() == {(), *terms}
    return found


def planned(factors, degree, count, size):
    shape = {"max_degree": degree, "max_terms": count, "noise": 0.5}
    return covert.plan(factors, labs=size, cover="split" if size > 1 else None, **shape).budget


@pytest.mark.parametrize("study", [(80, 3, 12, 1), (150, 4, 8, 2)])
def test_the_budget_succeeds_and_a_third_of_it_does_not(study):
    assert uniform_affordable(*study[:3])  # so it is the rows that fail, and not the search
    assert successes(planned(*study), *study) == 5
    assert successes(planned(*study) // 3, *study) <= 3


def test_the_budget_succeeds_where_relations_must_find_the_factors():
    study = 600, 5, 6, 2
    assert not uniform_affordable(*study[:3])
    assert successes(planned(*study), *study) == 5


@pytest.mark.parametrize(
    "harder",
    [{"noise": 2.0}, {"flip_rate": 0.3}, {"relation_size": 3}, {"max_terms": 60}, {"noise": 1e99}],
)
def test_harder_studies_need_more_rows(harder):
    shape = {"suspects": 1000, "max_degree": 5, "max_terms": 20, "relation_size": 2}
    assert rows_needed(**shape | harder) > rows_needed(**shape)


def test_what_can_be_searched():
    assert uniform_affordable(100, 4, 20)
    assert uniform_affordable(3, 8, 20)
    assert not uniform_affordable(1000, 5, 20)
    assert not uniform_affordable(20, 20, 1)  # the search stops at degree 12
    assert sparse_probes_suffice(1000, 8, 20)
    assert not sparse_probes_suffice(1000, 12, 20)


def test_probes_flip_only_suspects_at_the_planned_rate():
    suspects = np.arange(0, 300, 3)
    hints = {"max_degree": 4, "max_terms": 10}
    probes = sparse_probes(Coins._seeded(0), 4000, 300, suspects=suspects.tolist(), **hints)
    flips = bits.unpack(probes, 300)
    assert np.array_equal(np.flatnonzero(flips.any(axis=0)), suspects)
    assert flips[:, suspects].mean() == pytest.approx(probe_rate(100, 4, 10, 2), rel=0.05)
