import numpy as np
import pytest

from chary import InputError, UnsafeParameters, monitor
from chary.monitor.features.outcomes import Outcomes
from tests.monitor.helpers import fit, honest, label, noise, send


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"false_alarm": 0}, "false_alarm"),
        ({"false_alarm": np.nan}, "false_alarm"),
        ({"method": "magic"}, "one of"),
        ({"predicts": "magic"}, "one of"),
        ({"tolerance": 0.9}, "tolerance"),
        ({"threshold": 0.9}, "no threshold"),
        ({"method": "prada", "tolerance": 0.1}, "Only the default"),
        ({"method": "prada", "threshold": 2}, "between 0 and 1"),
        ({"clients": ["a"]}, "1 clients"),
        ({"budget": 1.5}, "whole number"),
    ],
)
def test_bad_options_are_named(options, words, rng):
    rows = honest(rng, 300)
    with pytest.raises(InputError, match=words):
        monitor.calibrate(rows, label(rows), **options)


def test_too_little_or_constant_traffic_is_refused(rng):
    with pytest.raises(UnsafeParameters, match="at least 200"):
        monitor.calibrate(honest(rng, 50), np.zeros(50))
    with pytest.raises(InputError, match="all alike"):
        monitor.calibrate(np.ones((300, 4)), np.zeros(300))


def test_a_monitor_that_could_not_alarm_is_refused(rng):
    rows = honest(rng, 300)
    with pytest.raises(UnsafeParameters, match="hardly ever alarm"):
        fit(rows, label(rows), tolerance=0.4)


@pytest.mark.parametrize("false_alarm", [0.01, 1e-9])
def test_few_rows_in_many_classes_still_catch_noise(false_alarm, rng):
    rows = honest(rng, 600)
    watch = fit(rows, rng.integers(10, size=600), false_alarm=false_alarm)
    assert watch.observe("thief", noise(rng, 80), rng.integers(10, size=80)).alarm


def test_wild_values_gaps_and_mixed_units_in_the_calibration_do_not_blind(rng):
    units = 10.0 ** rng.integers(-4, 6, 48)
    rows = honest(rng, 4000)
    answers, spoiled = label(rows), rows * units
    spoiled[::2000] *= 1e9
    spoiled[::50, 3], spoiled[:, 4] = np.nan, np.inf
    watch = fit(spoiled, answers)
    for draw, flagged in ((honest, False), (noise, True)):
        sent = draw(rng, 300)
        sent[:, 4] = np.nan
        assert watch.observe(draw.__name__, sent * units, label(sent)).alarm == flagged


def test_the_tolerance_is_fitted_to_whole_customers_and_measured_on_others(rng):
    rows, clients = honest(rng, 30_000), np.repeat(np.arange(50), 600)
    assert fit(rows, label(rows), clients).calibration.detector.tolerance == 0.05
    # Real sessions: each customer follows one query in seven with a small edit of it.
    rows[1::7] = rows[::7][: len(rows[1::7])] + 0.01 * rng.normal(size=rows[1::7].shape)
    fitted, fixed = fit(rows, label(rows), clients), fit(rows, label(rows), clients, tolerance=0.05)
    assert fitted.calibration.detector.tolerance > 0.05
    assert (fitted.held_out.customers, fitted.held_out.queries) == (10, 6000)
    assert fitted.held_out.rate == 0 < fitted.held_out.interval[1]
    assert fixed.held_out.rate > 0.5
    assert send(fitted, "thief", noise(rng, 100)).alarm
    assert fit(rows[:3000], label(rows[:3000]), clients[:3000]).held_out is None


@pytest.mark.parametrize(
    ("predictions", "predicts", "groups"),
    [
        (np.arange(600) % 3, "labels", 3),
        (np.arange(600) % 3 * 1.0, "labels", 3),
        (np.array(["cat", "Cat ", "dog"] * 200), "labels", 2),
        (np.linspace(0, 1, 600), "probabilities", 2),
        (np.eye(4)[np.arange(600) % 4], "probabilities", 4),
        (np.linspace(-5, 5, 1000), "values", 4),
        (np.arange(1000) * 100, "values", 4),
    ],
)
def test_the_form_of_predictions_is_recognised(predictions, predicts, groups):
    outcomes = Outcomes.fit(predictions, None)
    assert outcomes.predicts == predicts
    assert len(set(outcomes.read(predictions)[0])) == groups


def test_rare_and_unknown_classes_share_a_group():
    few = Outcomes.fit(np.repeat(["a", "b", "c"], [200, 100, 5]), None)
    assert few.pooled == ("b", "c")
    assert few.read(np.array(["a", "b", "c", "new"]))[0].tolist() == [0, 1, 1, 1]
    many = Outcomes.fit(np.repeat(["a", "b", "c", "d"], [200, 100, 20, 20]), None)
    assert many.read(np.array(["b", "c", "d"]))[0].tolist() == [1, 2, 2]


def test_true_is_the_class_1_and_a_new_class_is_warned_of(watch, rng):
    outcomes = Outcomes.fit(np.arange(300) % 2, None)
    assert outcomes.read(np.array([False, True]))[0].tolist() == [0, 1]
    with pytest.warns(UserWarning, match="not fitted on"):
        watch.observe("ann", honest(rng, 1), "yes")


def test_predictions_in_another_form_match_or_are_refused():
    labels = Outcomes.fit(np.arange(300) % 3, None)
    assert (
        labels.read(np.eye(3))[0].tolist() == labels.read(np.array(["0", "1.0", "2"]))[0].tolist()
    )
    with pytest.raises(InputError, match="same form"):
        Outcomes.fit(np.arange(300) % 3 + 1, None).read(np.eye(3))
    scores = Outcomes.fit(np.eye(3)[np.arange(300) % 3], None)
    with pytest.raises(InputError, match="same form"):
        scores.read(np.eye(4))
    with pytest.raises(InputError, match="'cat' is no number"):
        scores.read(np.array(["cat"]))
