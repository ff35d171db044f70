"""The false-alarm bound: each step of its proof, and then the whole."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from chary.monitor.detectors.default import betting, projection
from chary.monitor.features import queries
from tests.monitor.helpers import fit, honest, label, near_duplicates, noise, send


def test_the_shares_of_all_queries_sum_to_one():
    assert sum(betting.WEIGHTS) == pytest.approx(1)
    assert len(betting.WEIGHTS) == betting.TESTS
    rest = math.log(betting.SHARE_OFFSET) / math.log(5000 + betting.SHARE_OFFSET)
    assert sum(map(betting.share, range(5000))) + rest == pytest.approx(1)
    assert betting.share(10**15) > 0


@given(st.integers(0, 1024), st.integers(0, 1024), st.floats(1, 80))
def test_a_rate_bound_fails_no_more_often_than_it_says(count, draws, surprise):
    rate = betting.rate_bound(count, draws, surprise)
    assert rate == 1 or binom.logcdf(count, draws, rate) <= -surprise * (1 - 1e-9)


def test_a_rate_bound_is_not_far_above_the_exact_one():
    assert binom.logcdf(30, 1000, 0.9 * betting.rate_bound(30, 1000, 20.0)) > -20


@pytest.mark.parametrize("twins", [0, 300])
def test_no_bet_gains_at_the_highest_rate_that_the_proof_allows(twins):
    draws, query, false_alarm, tolerance = 1000, 50, 0.01, 0.05
    failure = 0.2 * false_alarm * betting.share(query) / betting.BOUNDS_PER_QUERY

    def after(rank):
        wealth, ranks = np.full(betting.WEALTH_SHAPE, 1e9), np.full(betting.TESTS, rank)
        betting._settle(wealth, ranks, draws, twins, query, false_alarm, tolerance)
        return wealth / 1e9

    def worst(count):
        rates = np.linspace(0, 1, 20_001)
        return rates[binom.cdf(count, draws, rates) > failure].max()

    for level, share in enumerate(betting.LEVELS):
        hits = min(1, (worst(int(share * draws)) + tolerance) / (1 - worst(twins) - tolerance))
        expected = (hits * after(0) + (1 - hits) * after(draws))[:, level]
        assert expected.min() > 0.8
        assert expected.max() <= 1 + 1e-9


def with_repeats(rng, count):
    rows = honest(rng, count)
    for place in np.flatnonzero(rng.random(count) < 0.2):
        rows[place] = rows[rng.integers(place + 1)]
    return rows


def one_class(rng, count):
    rows = honest(rng, 4 * count)
    return rows[label(rows) == 1][:count]


def mixed(share):
    return lambda rng, n: np.where(rng.random((n, 1)) < share, noise(rng, n), honest(rng, n))


def alarms_among(clients, draw, rng, known=honest, length=400, **recipe):
    """Over fresh, small calibrations too, since the bound counts their luck."""
    alarms = 0
    for seed in range(10):
        rows = known(rng, 900)
        watch = fit(rows, label(rows), seed=seed, **recipe)
        alarms += sum(send(watch, n, draw(rng, length)).alarm for n in range(clients // 10))
    return alarms


# If a calibration's clients were independent, a correct monitor would fail each once in a million.
LIMIT = binom.isf(1e-6, 200, 0.05)


@pytest.mark.parametrize("draw", [honest, with_repeats, one_class])
def test_honest_clients_stay_within_the_bound_with_no_tolerance(draw, rng):
    assert alarms_among(200, draw, rng, false_alarm=0.05, tolerance=0) <= LIMIT


def test_the_tolerance_covers_that_share_of_arbitrary_queries(rng):
    assert alarms_among(200, mixed(0.25), rng, false_alarm=0.05, tolerance=0.25) <= LIMIT


def test_the_same_check_fails_when_the_tolerance_is_exceeded(rng):
    assert alarms_among(200, mixed(0.25), rng, false_alarm=0.05, tolerance=0) > LIMIT


def test_skipping_natural_twins_does_not_make_the_rare_rows_look_common(rng):
    common = 0.3 * honest(rng, 6)

    def draw(rng, count):
        rare = rng.random((count, 1)) < 0.04
        return np.where(rare, noise(rng, count), rng.choice(common, count))

    assert alarms_among(50, draw, rng, known=draw, length=3000, tolerance=0) <= 7  # p < 1e-7


def test_a_long_life_stays_quiet(watch, rng):
    status = send(watch, "loyal", honest(rng, 50_000))
    assert not status.alarm
    assert status.evidence < 0.01


def test_the_compiled_loops_agree_with_python_which_checks_every_index(watch, rng, monkeypatch):
    first = honest(rng, 30)
    sent = [
        ("a", np.concatenate([first, first[:3], honest(rng, 5) * np.nan])),
        ("b", first[:20] + 0.1 * rng.normal(size=(20, first.shape[1]))),
        ("c", near_duplicates(rng, 40)),
    ]
    compiled = [send(watch, *each) for each in sent]
    for module, names in {
        betting: "play _settle _own_rank _count_below rate_bound share landmark_distance",
        projection: "_reduce",
        queries: "_scale",
    }.items():
        for name in names.split():
            monkeypatch.setattr(module, name, getattr(module, name).py_func)
    monkeypatch.setattr(betting, "_other_rank", betting._other_rank.py_func)
    watch = watch.using()
    with np.errstate(all="ignore"):
        interpreted = [send(watch, *each) for each in sent]
    assert [s.alarm_at for s in interpreted] == [s.alarm_at for s in compiled]
    assert [s.evidence for s in interpreted] == pytest.approx([s.evidence for s in compiled])


def test_distances_match_numpy(rng, monkeypatch):
    columns, point = rng.normal(size=(32, 9)).astype(np.float32), np.arange(32, dtype=np.int16)
    crowd = rng.integers(1 << 63, size=(2, 40)).astype(np.uint64)
    apart = np.bitwise_count(crowd ^ crowd[:, :1]).sum(axis=0)
    for distances in (betting.squared_distances, betting.squared_distances.py_func):
        expected = ((columns.T - point) ** 2).sum(axis=1)[2:7]
        assert distances(columns, 2, 7, point) == pytest.approx(expected, rel=1e-5)
    assert betting.sketch_distance(crowd, crowd[:, 0].copy()) == apart[1:].min()


def apart(rng, count):
    """Rows and their classes, which lie far from one another."""
    classes = rng.integers(3, size=count)
    return honest(rng, count) + 30 * np.eye(3, 48)[classes], classes


@pytest.mark.filterwarnings("ignore:A prediction is missing")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda c: c, lambda c: np.array(["cat", "dog", "eel"])[c]),
        (lambda c: np.array(["cat", "dog", "eel"])[c], lambda c: c),
        (lambda c: c, lambda c: c * np.nan),
        (lambda c: 0.1 + 0.7 * np.eye(3)[c], lambda c: c + 1),
        (lambda c: 0.1 + 0.7 * np.eye(3)[c], lambda c: np.nan * np.eye(3)[c]),
    ],
)
def test_predictions_in_another_spelling_flag_thieves_and_nobody_else(before, after, rng):
    rows, classes = apart(rng, 4000)
    watch = fit(rows, before(classes))
    rows, classes = apart(rng, 2000)
    assert not watch.observe("all", rows, after(classes)).alarm
    assert not watch.observe("one", rows[classes == 1], after(classes[classes == 1])).alarm
    assert watch.observe("noise", noise(rng, 40), after(classes[:40])).alarm
    edits = rows[np.arange(90) % 5] + 0.01 * rng.normal(size=(90, 48))
    assert watch.observe("edits", edits, after(classes[np.arange(90) % 5])).alarm
