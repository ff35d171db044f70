import pytest
from scipy import stats

from chary.core import binomial


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (5, 5), (3, 40), (990, 1000)])
def test_agrees_with_scipy(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(0.95, "exact")
    assert binomial.interval(successes, trials) == pytest.approx(tuple(expected))
