"""The link's closed forms, against numerical integration."""

import numpy as np
import pytest
from scipy import stats

from chary import covert
from chary.covert.analysis.terms import Task, worth_smoothing
from chary.covert.learning.fitting import fit_terms
from chary.covert.surface.link import Link
from tests.covert.planted import observe

VALUES = np.maximum(np.random.default_rng(0).normal(size=300), -0.3) ** 3
GRID = np.linspace(-12, 12, 200_001)


def test_standard_normal_values_come_out_distributed_as_the_results():
    drawn = Link.of_quantiles(VALUES)(np.random.default_rng(1).normal(size=20_000))
    assert np.mean(drawn == VALUES.min()) == pytest.approx(
        np.mean(VALUES.min() == VALUES), abs=0.02
    )
    assert np.quantile(drawn, 0.9) == pytest.approx(np.quantile(VALUES, 0.9), rel=0.15)


@pytest.mark.parametrize("link", [Link.identity(), Link.of_quantiles(VALUES)])
@pytest.mark.parametrize(("value", "side"), [(VALUES.min(), 0), (2.0, 0), (0.5, -1), (0.5, 1)])
def test_moments_match_integration(link, value, side):
    centre, variance, noise, results = np.array([0.4]), np.array([0.6]), 0.05, link(GRID)
    prior = stats.norm.pdf(GRID, centre, variance**0.5)
    assert link.mean(centre, variance) == pytest.approx(np.average(results, weights=prior), 1e-4)

    likelihood = (
        side * (results - value) > 0 if side else stats.norm.pdf(value, results, noise**0.5)
    )
    mean = np.average(GRID, weights=prior * likelihood)
    spread = np.average((GRID - mean) ** 2, weights=prior * likelihood)
    found = link.revise(centre, variance, np.array([value]), np.array([side], np.int8), noise)
    assert np.ravel(found[:2]) == pytest.approx([mean, spread], abs=1e-3)


def test_many_rows_get_a_surface_only_where_the_terms_leave_a_pattern():
    """With these seeds, noise alone looks smooth in the first thousand rows."""
    terms = {(at, at + 10): 1.0 for at in range(10)}
    task = Task(covert.define(64), "result", np.arange(64), True)

    def smoothed(seed, hidden):
        seen = observe(seed, terms | hidden, 64, 6000)
        return len(worth_smoothing(task, seen, fit_terms(seen, list(terms)), np.full(6000, True)))

    assert not any(smoothed(seed, {}) for seed in [28, 38])
    assert smoothed(0, {(at, at + 1): 0.05 for at in range(19)}) == 20
