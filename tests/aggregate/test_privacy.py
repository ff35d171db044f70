import numpy as np
import pytest
from scipy import optimize, stats

from chary import aggregate
from chary.aggregate import Privacy, simulate
from chary.aggregate.planning.privacy import Noise
from chary.core.errors import InputError, UnsafeParameters
from chary.core.randomness import Coins


@pytest.mark.parametrize("rate", [10.0, 500.0, 2.0**32])
@pytest.mark.parametrize(("claimed", "fits"), [(1.0, True), (1.1, False)])
def test_noise_is_skellam(rate, claimed, fits):
    draws = Noise(1, rate).sample(200_000, Coins._seeded(0))
    spread = np.sqrt(2 * rate * claimed)
    edges = np.unique(np.round(np.linspace(-3.5, 3.5, 25) * spread)) + 0.5
    law = stats.norm(0, spread) if rate > 1e6 else stats.skellam(rate * claimed, rate * claimed)
    expected = np.diff([0, *law.cdf(np.floor(edges)), 1]) * len(draws)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    # A correct sampler fails for one seed in a million.
    assert (stats.chisquare(observed, expected).pvalue > 1e-6) == fits


@pytest.mark.parametrize(("epsilon", "rounds"), [(0.5, 1), (3, 100), (8, 20)])
def test_epsilon_is_just_above_the_exact_gaussian_one(epsilon, rounds):
    privacy = Privacy(epsilon, 1.0, rounds)
    shift = np.sqrt(rounds) / privacy.noise_multiplier

    def excess_delta(e):  # Balle and Wang 2018, Theorem 8
        tails = stats.norm.cdf([shift / 2 - e / shift, -shift / 2 - e / shift])
        return tails[0] - np.exp(e) * tails[1] - privacy.delta

    exact = optimize.brentq(excess_delta, 0, 50)
    assert 0.88 * epsilon < exact < privacy.spent(rounds) <= epsilon
    assert privacy.spent(0) == 0
    assert privacy.spent(rounds + 1) > epsilon


def test_the_smallest_group_alone_carries_the_promised_noise():
    privacy = Privacy(2, clip_norm=0.5)
    outcome = simulate([np.zeros(20_000)] * 10, privacy=privacy, dropouts={0: "upload"})
    per_client = (privacy.noise_multiplier * 0.5) ** 2 / outcome.plan.tolerance.smallest_group
    # The variance's standard error is 1%, so a correct run fails once in 500 million.
    assert outcome.sum.var() == pytest.approx(9 * per_client, rel=0.06)
    assert outcome.epsilon == privacy.spent(1)


@pytest.mark.parametrize(("size", "factor"), [(0.1, 0.1), (1e200, 0.2)])
def test_updates_are_clipped_as_a_whole(size, factor):
    update = {"a": np.array([3.0 * size]), "b": np.array([4.0 * size]), "c": np.zeros(1)}
    mean = simulate([update] * 3, privacy=Privacy(1e5, 1.0), metrics=[{"loss": 1}] * 3)
    assert [mean.mean["a"][0], mean.mean["b"][0]] == pytest.approx(
        [3 * factor, 4 * factor], abs=0.03
    )
    assert mean.metrics == {}


def test_integer_tensors_stay_out_and_no_variance_turns_negative():
    model = {"bn.running_var": np.full(500, 1e-6), "bn.num_batches_tracked": np.array(7)}
    update = model | {"bn.num_batches_tracked": np.array(99)}
    outcome = simulate([update] * 3, model=model, privacy=Privacy(1, 1.0))
    assert (outcome.mean["bn.num_batches_tracked"], outcome.sum["bn.num_batches_tracked"]) == (
        7,
        21,
    )
    assert outcome.mean["bn.running_var"].min() == 0 < outcome.mean["bn.running_var"].max()


def test_a_change_to_a_variance_may_be_negative():
    change = {"bn.running_var": np.array([-1.0])}
    for model in (None, {"bn.running_var": np.zeros(1)}):
        assert simulate([change] * 3, 1, model=model).mean["bn.running_var"] == -1


def test_the_default_graph_is_the_one_with_the_least_noise():
    privacy = Privacy(3, 1.0, 50)
    default, ring = (aggregate.plan(1000, privacy=privacy, neighbours=k) for k in (None, 74))
    assert (default.tolerance.complete, default.tolerance.smallest_group) == (True, 850)
    assert ring.noise_in_mean > 5 * default.noise_in_mean
    assert aggregate.plan(5000, privacy=privacy).tolerance.smallest_group > 700


def test_what_would_escape_the_noise_is_refused():
    with pytest.raises(InputError, match="holds integers"):
        simulate([np.array([1])] * 3, privacy=Privacy(1, 1.0))
    with pytest.raises(InputError, match="counts equally"):
        simulate([np.ones(1)] * 3, weights=[1, 2, 3], privacy=Privacy(1, 1.0))
    with pytest.raises(UnsafeParameters, match="drowns"):
        aggregate.plan(3, privacy=Privacy(1e-4, 1.0, rounds=1000))
    for bad in [(0, 1.0), (1, -1.0), (1, 1.0, 0), (1, 1.0, 1, 1.0)]:
        with pytest.raises(InputError):
            Privacy(*bad)
