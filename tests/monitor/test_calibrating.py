import numpy as np
import pandas as pd
import pytest

from chary import InputError, UnsafeParameters, monitor
from chary.monitor.features.outcomes import Outcomes
from tests.monitor.helpers import approve, fit, honest, label, noise, people, rows_of, send


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"false_alarm": 0}, "false_alarm"),
        ({"false_alarm": np.nan}, "false_alarm"),
        ({"method": "magic"}, "one of"),
        ({"predicts": "magic"}, "one of"),
        ({"tolerance": 0.9}, "tolerance"),
        ({"threshold": 0.9}, "no `threshold`"),
        ({"method": "prada", "tolerance": 0.1}, "Only the default"),
        ({"method": "prada", "threshold": 2}, "between 0 and 1"),
        ({"clients": ["a"]}, "1 clients"),
        ({"budget": 1.5}, "whole number"),
        ({"budget": 5, "per": "week"}, "hour, day"),
        ({"per": "day"}, "needs a `budget`"),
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
        fit(rows, label(rows), tolerance=0.4, false_alarm=1e-6)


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


def test_ids_never_lower_a_limit_and_make_each_customer_a_segment(rng):
    rows, clients = honest(rng, 4000), rng.integers(40, size=4000)
    rows[clients == 7] += 0.4 * rng.normal(size=((clients == 7).sum(), 48))
    plain, named = (fit(rows, label(rows), ids) for ids in (None, clients))
    sent = honest(rng, 300)
    assert send(named, "new", sent) == send(plain, "new", sent)
    assert not send(named, 7, sent + 0.4 * rng.normal(size=sent.shape)).alarm
    assert send(named, 8, noise(rng, 50)).alarm
    assert (named.held_out.customers, plain.held_out) == (8, None)
    assert named.held_out.rate <= 1 / 8 < named.held_out.interval[1]


@pytest.mark.parametrize("with_ids", [False, True])
def test_near_duplicates_are_allowed_as_far_as_the_log_shows_them(with_ids, watch, rng):
    def frames(count):
        return honest(rng, count // 4).repeat(4, axis=0) + 0.01 * rng.normal(size=(count, 48))

    rows, clients = frames(6000), np.arange(6000) // 200
    if with_ids:  # then the customers' queries may mingle
        order = np.argsort(np.arange(6000) % 200, kind="stable")
        rows, clients = rows[order], clients[order]
    filmed = fit(rows, label(rows), clients if with_ids else None)
    assert send(watch, "camera", frames(400)).alarm
    assert not send(filmed, "camera", frames(1000)).alarm
    assert send(filmed, "thief", noise(rng, 50)).alarm


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_small_log_sorted_by_a_category_excuses_no_near_duplicates(with_ids, rng):
    known = people(rng, 1200)
    known = rows_of(known, np.argsort(known["job"], kind="stable"))
    watch = fit(known, approve(known), known["job"] if with_ids else None)
    sent = rows_of(people(rng, 10), np.arange(10).repeat(20))
    for field in ("age", "pay", "hours", "savings"):
        sent[field] = sent[field] + rng.normal(0, known[field].std() / 300, 200)
    assert "near-duplicates" in watch.observe("thief", sent, approve(sent)).reason


def test_a_log_that_repeats_its_records_does_not_make_new_ones_odd(rng):
    rows = np.tile(honest(rng, 600), (10, 1))
    watch = fit(rows, label(rows))
    assert not send(watch, "new", honest(rng, 1000)).alarm
    assert send(watch, "thief", noise(rng, 50)).alarm


def test_frames_records_columns_and_arrays_agree(bank, rng):
    sent = people(rng, 50)
    frame = pd.DataFrame(sent)
    forms = sent, frame, frame.to_dict("records"), frame.convert_dtypes()
    assert len({bank.using().observe("c", form, approve(sent)) for form in forms}) == 1
    assert bank.observe("c", frame.iloc[0].to_dict()) == bank.using().observe("c", frame.iloc[0])
    numbers = pd.DataFrame(honest(rng, 500)).add_prefix("f")
    for known in (numbers, numbers.to_numpy()):
        watch = fit(known)
        assert (
            watch.observe("a", numbers).evidence == watch.observe("b", numbers.to_numpy()).evidence
        )
    with pytest.raises(InputError, match="no field 'age'"):
        bank.observe("c", ["a text"])


def test_one_hot_columns_are_read_as_one_field(rng):
    frame = pd.get_dummies(pd.DataFrame(people(rng, 2000)), dtype=float)
    names = [
        [part.name for part in fit(x).calibration.preparer.parts] for x in (frame, frame.values)
    ]
    assert names[0][-2:] == ["job", "country"]
    assert names[1][-2:] == ["inputs[6:11]", "inputs[11:13]"]


def test_a_log_longer_than_the_fitting_takes_is_sampled(rng, monkeypatch):
    monkeypatch.setattr("chary.monitor.calibration.fitting.MAX_FITTING", 600)
    watch = fit(honest(rng, 4000))
    assert 400 < len(watch.calibration.detector.scorer.geometry.landmarks) < 900
    assert not watch.observe("c", honest(rng, 500)).alarm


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
    assert len(set(outcomes.read(predictions, len(predictions))[0])) == groups


def test_classes_past_the_limit_share_a_group(monkeypatch):
    monkeypatch.setattr("chary.monitor.features.outcomes.MAX_GROUPS", 2)
    few = Outcomes.fit(np.repeat(["a", "b", "c"], [200, 100, 5]), None)
    groups, _, doubtful = few.read(np.array(["a", "b", "c", "new"]), 4)
    assert (groups.tolist(), doubtful.tolist()) == ([0, 1, 1, 1], [False, False, False, True])


def test_true_is_the_class_1_and_a_new_class_is_warned_of(watch, rng):
    outcomes = Outcomes.fit(np.arange(300) % 2, None)
    assert outcomes.read(np.array([False, True]), 2)[0].tolist() == [0, 1]
    with pytest.warns(UserWarning, match="not fitted on"):
        watch.observe("ann", honest(rng, 1), "yes")


def test_predictions_in_another_form_match_or_are_refused():
    labels = Outcomes.fit(np.arange(300) % 3, None)
    assert (
        labels.read(np.eye(3), 3)[0].tolist()
        == labels.read(np.array(["0", "1.0", "2"]), 3)[0].tolist()
    )
    with pytest.raises(InputError, match="same form"):
        Outcomes.fit(np.arange(300) % 3 + 1, None).read(np.eye(3), 3)
    scores = Outcomes.fit(np.eye(3)[np.arange(300) % 3], None)
    with pytest.raises(InputError, match="same form"):
        scores.read(np.eye(4), 4)
    with pytest.raises(InputError, match="'cat' is no number"):
        scores.read(np.array(["cat"]), 1)
