"""The false-alarm bound: each step of its proof, and then the whole."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from chary.monitor.detectors.default import betting, segments
from chary.monitor.detectors.default.betting import BETS, LEVELS, SCORES, TESTS
from chary.monitor.detectors.default.geometry import squared_distances
from tests.monitor.helpers import fit, honest, label, noise, send


def test_the_shares_of_all_queries_sum_to_one():
    rest = math.log(betting._SHARE_OFFSET) / math.log(5000 + betting._SHARE_OFFSET)
    assert betting.share(np.arange(5000)).sum() + rest == pytest.approx(1)
    assert betting.share(10**15) > 0


@pytest.mark.parametrize("customers", [0, 5000])
def test_the_chances_of_an_unlucky_calibration_sum_to_their_share(customers):
    axes = np.array([1, customers + 1, 3, 32, 1, 12, 40])
    shared, more = segments._share(axes), np.exp(-segments._customers(axes)).sum()
    scores = SCORES * math.exp(-betting.score_surprise(0.01, shared))
    nearness = (TESTS - SCORES) * math.exp(-betting.nearness_surprise(0.01, shared, 7))
    total = more * len(LEVELS) * (scores + nearness / betting.share(7))
    assert 0.001 <= total <= 0.002 * (1 + 1e-9)


@given(st.integers(0, 300), st.integers(0, 5000), st.floats(1, 40))
def test_a_level_is_vouched_for_wrongly_no_more_often_than_it_says(hits, draws, surprise):
    passed = betting.vouched(hits, draws, surprise)
    assert (binom.logcdf(hits, draws, LEVELS)[passed] <= -surprise * (1 - 1e-9)).all()


def test_a_level_is_vouched_for_soon_after_the_exact_bound_allows():
    most = betting.vouched(np.arange(1000), 1000, 20.0).sum(axis=0) - 1
    assert (binom.logcdf(most + 8, 1000, LEVELS) > -20).all()


def test_a_covered_limit_has_no_more_rows_above_it_than_were_vouched_for(rng):
    axes = np.array([1, 1, 4, 1])
    members = np.zeros((3000, 4), int)
    members[:, 2] = rng.choice(3, 3000, p=[0.9, 0.09, 0.01])
    scores = rng.normal(members[:, 2:3], 1, (3000, SCORES)).astype(np.float32)
    made = segments.Segments.fit(axes, members, scores, 0.01, 3000)
    assert made.covered[2:5].tolist() == [True, True, False]
    surprise = betting.score_surprise(0.01, segments._share(axes))
    for group in (0, 1):
        own = members[:, 2] == group
        limits = made.limit(members[own])
        above = (scores[own, :, None] > limits).sum(axis=0)
        sound = betting.vouched(above, own.sum(), surprise).diagonal(axis1=1, axis2=2)
        assert (sound | (limits[0] >= segments.NO_LIMIT)).all()
        assert (limits[:, :, 1:] < 10).all()


@pytest.mark.parametrize("excused", [False, True])
def test_no_bet_gains_at_the_highest_rate_that_the_proof_allows(excused):
    def after(hit):
        hits, start = np.full((1, *BETS[:2]), hit), np.full(BETS, 1e-4)
        tolerances, capital = np.full(TESTS, 0.05), np.zeros(TESTS)
        return betting.settle(start, hits, np.array([excused]), tolerances, 0, capital)[0] / start

    rates = (LEVELS + 0.05)[:, None]
    expected = rates * after(True) + (1 - rates) * after(False)
    assert after(True).max() == 1 if excused else expected == pytest.approx(1)


def test_settling_a_batch_equals_settling_each_query(rng):
    hits, excused = rng.random((300, *BETS[:2])) < 0.15, rng.random(300) < 0.1
    tolerances, capital = np.full(TESTS, 0.05), np.full(TESTS, 1e-12)
    wealth, stakes = np.zeros(BETS), betting.STAKES
    for query in range(300):
        gains = 1 - stakes + stakes * hits[query, :, :, None] / (LEVELS + 0.05)[:, None]
        wealth += 1e-12 * betting.share(9 + query) / np.prod(BETS[1:])
        wealth *= np.minimum(gains, 1) if excused[query] else gains
    found, row = betting.settle(np.zeros(BETS), hits, excused, tolerances, 9, capital)
    assert row is None
    np.testing.assert_allclose(found, wealth)


def test_no_ranked_row_near_a_remembered_query_goes_uncounted(watch, rng):
    detector, made = watch.calibration.detector, watch.calibration
    rows = honest(rng, 200)
    window = detector._window(None, detector.score(made.prepare(watch._read(rows), None)), 0)
    window = window._replace(reach=2 * window.reach)
    near = squared_distances(window.points, detector.ranked) < window.reach[:, None] ** 2
    exact, found = np.flatnonzero(near.any(axis=0)), detector._inside(window, range(200), {})
    assert 100 < len(exact) > 0.99 * len(found)
    assert set(exact) <= set(found)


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


def alarms_among(clients, draw, rng, known=honest, length=300, **recipe):
    """Over fresh, small calibrations too, since the bound counts their luck."""
    alarms = 0
    for seed in range(5):
        rows = known(rng, 900)
        watch = fit(rows, label(rows), seed=seed, **recipe)
        alarms += sum(send(watch, n, draw(rng, length)).alarm for n in range(clients // 5))
    return alarms


# If a calibration's clients were independent, a correct monitor would fail each once in a million.
LIMIT = binom.isf(1e-6, 100, 0.05)


@pytest.mark.parametrize("draw", [honest, with_repeats, one_class])
def test_honest_clients_stay_within_the_bound_with_no_tolerance(draw, rng):
    assert alarms_among(100, draw, rng, false_alarm=0.05, tolerance=0) <= LIMIT


def test_the_tolerance_covers_that_share_of_arbitrary_queries(rng):
    assert alarms_among(100, mixed(0.25), rng, false_alarm=0.05, tolerance=0.25) <= LIMIT


def test_the_same_check_fails_when_the_tolerance_is_exceeded(rng):
    assert alarms_among(100, mixed(0.25), rng, false_alarm=0.05, tolerance=0) > LIMIT


def test_excusing_natural_twins_does_not_make_the_rare_rows_look_common(rng):
    common = 0.3 * honest(rng, 6)

    def draw(rng, count):
        rare = rng.random((count, 1)) < 0.04
        return np.where(rare, noise(rng, count), rng.choice(common, count))

    assert alarms_among(10, draw, rng, known=draw, length=1500, tolerance=0) <= 3  # p < 3e-6


def test_a_long_life_stays_quiet(watch, rng):
    status = send(watch, "loyal", honest(rng, 20_000))
    assert not status.alarm
    assert status.evidence < 0.01


def niche(rng, count):
    """A class of a fifth of the traffic, whose rows are the most scattered and the most alike."""
    rows = honest(rng, count)
    rows[:, 0] += 30
    wide = rng.random((count, 1)) < 0.5
    return np.where(wide, rows + rng.normal(size=rows.shape), 0.001 * rows + 30 * np.eye(48)[0])


def with_niche(rng, count):
    rows = honest(rng, 3 * count) - 30 * np.eye(48)[0]
    return np.where(rng.random((3 * count, 1)) < 0.2, niche(rng, 3 * count), rows)


def test_a_customer_of_one_odd_segment_stays_within_the_bound(rng):
    alarms = alarms_among(100, niche, rng, with_niche, 200, false_alarm=0.05, tolerance=0)
    assert alarms <= binom.isf(1e-6, 100, 0.05)


def test_the_same_check_fails_without_segments(rng, monkeypatch):
    everyone = lambda self, members: self.limits[members[:, 0]]  # noqa: E731
    monkeypatch.setattr(segments.Segments, "limit", everyone)
    assert alarms_among(30, niche, rng, with_niche, 200, false_alarm=0.05, tolerance=0) > 20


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
