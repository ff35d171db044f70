import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import shapiro

from chary import InputError, covert
from tests.monitor.helpers import calibrated, fit, honest, label, near_duplicates, noise, send, tree

METHODS = ["default", "prada", "extraction", "vardetect"]


@pytest.mark.parametrize("past", [0, 3000])
@pytest.mark.parametrize(("attack", "most"), [(noise, 15), (near_duplicates, 35)])
def test_attacks_are_flagged_soon_even_after_an_honest_past(watch, rng, attack, most, past):
    delays = []
    for _ in range(5):
        fresh = watch.using()
        assert not send(fresh, "thief", honest(rng, past)).alarm
        delays.append(send(fresh, "thief", attack(rng, 100)).alarm_at - past)
    assert np.median(delays) <= most


def test_repeats_of_odd_queries_neither_raise_nor_wash_out_evidence(watch, rng):
    assert not send(watch, "retries", np.repeat(noise(rng, 1), 500, axis=0)).alarm
    assert send(watch, "padded", np.repeat(noise(rng, 15), 30, axis=0)).alarm


def test_batches_of_any_size_give_one_result(watch, rng):
    rows = np.concatenate([honest(rng, 300), near_duplicates(rng, 60)])
    whole, single = send(watch, "c", rows), watch.using()
    for row in rows:
        status = single.observe("c", row, label(row)[0])
    assert status.alarm_at == whole.alarm_at
    assert "near-duplicates" in whole.reason
    assert status.fields == whole.fields != ()


def test_probabilities_expose_queries_near_the_boundary(rng):
    rows = honest(rng, 6000)
    watch, pool = fit(rows, softmax(rows[:, :3], axis=1)), honest(rng, 6000)
    top = np.sort(pool[:, :3], axis=1)
    close = pool[np.argsort(top[:, 2] - top[:, 1])[:60]]
    assert "boundary" in watch.observe("thief", close, softmax(close[:, :3], axis=1)).reason
    assert not watch.observe("honest", pool[:500], softmax(pool[:500, :3], axis=1)).alarm
    assert not watch.observe("labels only", pool[-500:], label(pool[-500:])).alarm


def test_a_regression_is_watched_by_ranges_of_its_value(rng):
    rows, pool, junk = honest(rng, 6000), honest(rng, 3000), noise(rng, 50)
    watch = fit(rows, rows[:, 0] * 100)
    assert watch.calibration.outcomes.predicts == "values"
    assert not watch.observe("honest", pool, pool[:, 0] * 100).alarm
    assert watch.observe("thief", junk, junk[:, 0] * 100).alarm


@pytest.mark.usefixtures("repeatable")
def test_a_split_design_is_caught_across_accounts_only(rng):
    rows = rng.integers(2, size=(3000, 256))
    watch = fit(rows, tree(rows))
    first, second = covert.design(
        256, 1200, labs=2, cover="split", max_degree=8, max_terms=4
    ).sheets
    assert not watch.using().observe("b", second, tree(second)).alarm
    assert not watch.observe("a", first, tree(first)).alarm
    assert not watch.observe("same rows", first, tree(first)).alarm
    watch = watch.using()
    watch.observe("bystander", rows[:500] ^ 1, tree(rows[:500] ^ 1))
    watch.observe("a", first, tree(first))
    assert watch.observe("b", second, tree(second)).partner == "a"


def test_prada_flags_near_duplicates_but_not_before_100(rng):
    rows = rng.choice(honest(rng, 10), 400) + rng.exponential(0.05, (400, 1)) * honest(rng, 400)
    status = send(calibrated("prada").using(), "thief", rows)
    assert status.alarm_at > 100
    assert status.fields == ()  # it weighs none above another
    assert send(calibrated("prada").using(), "stuck", np.repeat(rows[:1], 200, axis=0)).alarm
    assert not send(calibrated("prada").using(), "honest", honest(rng, 600)).alarm


def test_prada_matches_the_published_rule_applied_query_by_query(rng):
    watch, raw = calibrated("prada").using(), honest(rng, 400)
    prepared = watch.calibration.prepare(watch._read(raw), label(raw))
    sets, admitted, thresholds, logged = {}, {}, {}, []
    for row, group in zip(prepared.rows, prepared.groups, strict=True):
        if group not in sets:
            sets[group], admitted[group], thresholds[group] = [row], [0], 0
            continue
        logged.append(np.linalg.norm(np.array(sets[group]) - row, axis=1).min())
        if logged[-1] > thresholds[group]:
            sets[group].append(row)
            admitted[group].append(logged[-1])
            candidate = np.mean(admitted[group]) - np.std(admitted[group])
            thresholds[group] = max(thresholds[group], candidate)
    kept = np.array(logged)[np.abs(logged - np.mean(logged)) <= 3 * np.std(logged)]
    for part in np.split(raw, [7, 130]):
        status = send(watch, "c", part)
    assert status.evidence == pytest.approx((1 - shapiro(kept).statistic) / 0.1, rel=1e-2)


def test_prada_stops_growing_at_its_cap(rng, monkeypatch):
    monkeypatch.setattr("chary.monitor.detectors.published.prada.MAX_VALUES", 20_000)
    watch = calibrated("prada").using()
    send(watch, "c", honest(rng, 2000))
    assert (
        sum(grown.rows.size for grown in watch._store.memory("c").histories[0].history.sets)
        < 35_000
    )


def test_vardetect_flags_noise_once_its_window_is_full(rng):
    watch = calibrated("vardetect").using()
    assert send(watch, "thief", noise(rng, 300)).alarm_at == 100
    assert not send(watch, "honest", honest(rng, 1000)).alarm
    rows = honest(rng, 300)
    assert (
        fit(rows, label(rows), method="vardetect", threshold=0.25).calibration.detector.threshold
        == 0.25
    )


def test_extraction_monitor_flags_a_copy_past_its_threshold_and_pools_clients(rng):
    rows = honest(rng, 6000)
    watch = fit(rows, label(rows), method="extraction", threshold=0.7)
    assert "learned 7" in send(watch, "copier", honest(rng, 5000)).reason
    assert not any(send(watch, n, honest(rng, 40)).alarm for n in range(50))
    assert watch.collusion([0]) < 1 < watch.collusion(range(50))
    assert watch.collusion(["copier", "stranger"]) >= 1
    with pytest.raises(InputError, match="extraction"):
        calibrated().collusion([0])


@pytest.mark.parametrize("method", METHODS)
def test_non_finite_values_neither_blind_nor_crash(method, rng):
    attack = {
        "extraction": honest,
        "prada": lambda rng, n: np.repeat(honest(rng, n // 2), 2, axis=0),
    }
    rows = attack.get(method, noise)(rng, 600)
    rows[:, 7] = np.nan
    watch = calibrated(method).using()
    junk = np.array([np.nan, np.inf, -1e300, 3e38])[:, None] * np.ones(rows.shape[1])
    assert np.isfinite(watch.observe("thief", junk, [np.nan, 0, 99, 1]).evidence)
    assert send(watch, "thief", rows).alarm


@pytest.mark.parametrize("method", METHODS)
def test_a_wrong_shape_is_refused_and_changes_nothing(method, rng):
    watch, rows = calibrated(method).using(), honest(rng, 5)
    for inputs, answers, words in [
        (rows[:, :-1], label(rows), "48 features"),
        (rows, label(rows)[:-1], "5 inputs"),
        ([[1, 2], [3]], [0, 1], "array of real numbers"),
        (rows * 1j, label(rows), "array of real numbers"),
        (rows, [[1], [1, 2], [], [], []], "differ in length"),
    ]:
        with pytest.raises(InputError, match=words):
            watch.observe("c", inputs, answers)
    assert watch.observe("c", [], []).queries == 0
    assert watch.observe("c", rows.reshape(5, 6, 8), label(rows)[:, None]).queries == 5


@pytest.mark.parametrize("method", METHODS[:3])
def test_integer_types_give_the_result_of_floats(method, rng):
    rows = (honest(rng, 1500) * 12 + 128).clip(0, 255).astype(np.uint8)
    watch, late = fit(rows[:1200], label(rows[:1200]), method=method), rows[1200:]
    found = [
        watch.using().observe("c", late.astype(kind), label(late).astype(kind))
        for kind in (np.uint8, np.int64, np.float64)
    ]
    assert found[0] == found[1] == found[2]
    assert found[0].evidence > 0
