import numpy as np
import pytest
from scipy import stats

from chary import covert
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert.designs.drawing import _test_rounds
from chary.covert.verification import agreement, holdout
from tests.covert.product.helpers import (
    SMALL,
    design,
    oracle,
    random_rows,
    reaction,
    reactions,
    run,
    sent,
)

RANGE = {"response_range": (-3, 7)}
FORMS = {
    "canaries, flip rate": ({"flip_rate": 0.02}, {"reference": 400, "flip_rate": 0.02}),
    "canaries, two-valued": ({"flip_rate": 0.02}, {"reference": 400}),
    "canaries, noise": ({"noise": 0.3}, {"reference": 400, "noise": 0.3, **RANGE}),
    "canaries, real": ({"noise": 0.3}, {"reference": 400, **RANGE}),
    "canaries, exact": ({}, {"reference": 400, "noise": 0, **RANGE}),
    "twins, two-valued": ({"flip_rate": 0.02}, {"cross_checks": 150}),
    "twins, real": ({"noise": 0.3}, {"cross_checks": 150, **RANGE}),
    "rounds": ({"flip_rate": 0}, {"reference": 100, "rounds": 4, "flip_rate": 0}),
}


def form(name, cheat=None):
    noise, options = FORMS[name]
    canaries = {"canaries": 200} if name.startswith("canaries") else {}
    return run(oracle(**noise), cheat, seed=1, budget=1000, delta=1e-4, **options, **canaries)


@pytest.mark.parametrize("name", FORMS)
def test_honest_labs_give_a_verified_model_within_its_bound(name):
    finding = form(name).finding
    rows = random_rows(5000)
    errors = finding.predict(rows) - oracle(**FORMS[name][0])(rows)
    loss = np.mean(errors != 0 if finding.model.labels else errors**2)
    assert finding.verified or finding.verification.bound > 1.5  # the response's variance is 2
    assert loss <= finding.verification.bound
    if margin := finding.verification.margin:
        assert np.mean(np.abs(errors) <= margin) >= 0.95
    assert (margin is None) == (finding.model.labels is not None) or "twins" in name
    assert all(check.share_bound < 0.25 for check in finding.verification.checks)


@pytest.mark.parametrize("kind", ["flip", "bias", "swap"])
@pytest.mark.parametrize("name", FORMS)
def test_gross_cheating_is_caught(name, kind):
    strength = 0.3 if kind == "flip" else 0.8
    rehearsal = form(name, covert.Cheat(kind, strength))
    assert rehearsal.finding is None
    assert rehearsal.caught.startswith("The two labs" if "twins" in name else "Lab 1")


def test_huge_values_that_slip_through_do_no_harm():
    rehearsal = run(oracle(0.3), covert.Cheat("huge", 0.02, labs=2), reference=100)
    assert rehearsal.finding.set_aside > 0
    assert rehearsal.r2 > 0.99
    assert "needs the response's range" in rehearsal.finding.verification.statement


def test_a_lab_that_spares_the_canaries_still_gets_no_false_model_verified():
    study, truth = design(reference=200, **SMALL), oracle(flip_rate=0)
    is_canary = study.sheet_rows[0] >= study.canary_rows.start
    lies = 1 - 2.0 * study.sheets[0][:, 9]
    results = np.where(is_canary, truth(study.sheets[0]), lies)
    finding = study.analyze([results], reference=truth(study.reference_rows))
    assert (9,) in finding.terms
    assert "not clearly better than a constant" in finding.verification.statement


def test_tampering_is_a_peers_fault_and_names_the_lab():
    rows, truth = random_rows(200), oracle()
    study = design(labs=2, reference=(rows, truth(rows)), noise=0, **SMALL)
    with pytest.raises(covert.Tampering) as caught:
        study.analyze([truth(study.sheets[0]), truth(study.sheets[1]) * 1.01])
    assert (caught.value.labs, caught.value.exit_code) == ((2,), 1)


def test_offsets_rounding_and_limits_are_not_cheating():
    study, truth = design(labs=2, reference=200, canaries=100, **SMALL), oracle(terms={(3,): 1.003})
    results = [truth(sheet).round(2) + lab for lab, sheet in enumerate(study.sheets)]
    assert study.analyze(results, reference=truth(study.reference_rows)).enough_data

    study, truth = design(reference=200, canaries=100, noise=0.1, **SMALL), oracle(0.1)
    values = truth(study.sheets[0])
    results = covert.Results.from_labs("result", study.sheet_rows, [np.clip(values, 1, 4)])
    results.censored[:] = (results.values == 4) * 1 - (results.values == 1)
    assert study.analyze(results, reference=truth(study.reference_rows)).enough_data


def test_a_few_high_limits_do_not_blind_the_canaries():
    study, truth = design(reference=200, canaries=100, noise=0, **SMALL), oracle()
    results = covert.Results.from_labs("result", study.sheet_rows, [-truth(study.sheets[0])])
    results.values[::10], results.censored[::10] = 1000, -1  # "<1000", which is true
    with pytest.raises(covert.Tampering):
        study.analyze(results, reference=truth(study.reference_rows))


def test_two_honest_labs_with_an_assay_floor_are_not_accused():
    study, truth = design(budget=6000, labs=2, cross_checks=1400, **SMALL), oracle(1.0)
    values = [np.maximum(truth(sheet), 1.0) for sheet in study.sheets]
    results = covert.Results.from_labs("result", study.sheet_rows, values)
    results.censored[results.values == 1.0] = -1
    assert study.analyze(results).verification.checks[0].rows == 1400


def test_the_margin_covers_its_share_of_rows():
    """Errors are uniform on 0..1, so a margin under 0.95 is wrong."""
    generator, runs, delta = np.random.default_rng(0), 1000, 0.05
    margins = np.array(
        [holdout.margin(generator.random(300), delta) for _ in range(runs)],
    )
    assert 0 < np.sum(margins < 0.95) <= stats.binom.isf(1e-6, runs, delta)
    assert holdout.margin(generator.random(58), delta) is None


@pytest.mark.parametrize("declared", [False, True])
def test_honest_comparisons_keep_their_false_alarm_rate(declared):
    """A correct test fails this once in a million runs. Its twin shows that it has power."""
    generator, runs, level = np.random.default_rng(0), 200, 0.05
    alarms = np.zeros(4, int)
    for _ in range(runs):
        truth = generator.normal(size=60)
        directions = np.column_stack([truth, generator.choice([-1, 1], 60)])
        # Without a declared level, noise may be heavy-tailed and depend on the row.
        noise = (
            generator.normal(size=(2, 60))
            if declared
            else generator.standard_t(2, (2, 60)) * np.exp(truth / 2)
        )
        ours, theirs = truth + 0.2 * noise
        labels = np.sign(truth) * generator.choice([1, -1], (2, 60), p=[0.9, 0.1])
        sd, rate = (0.2, 0.1) if declared else (None, None)
        alarms += [
            comparison.p_value < level
            for comparison in (
                agreement.compare_values(theirs + 5, ours, directions, sd, 1.0),
                agreement.compare_labels(labels[0], labels[1], directions, rate),
                agreement.compare_values(theirs / 2, ours, directions, sd, 1.0),
                agreement.compare_labels(-labels[0], labels[1], directions, rate),
            )
        ]
    assert alarms[:2].max() <= stats.binom.isf(1e-6, runs, level)
    assert alarms[2:].min() > 0.8 * runs


def test_the_squared_error_bound_covers_rare_large_errors():
    """The worst case for the bound: nearly every error is zero, and the rest span the range."""
    generator, runs, delta = np.random.default_rng(0), 400, 0.1
    losses = [
        holdout.squared_error(np.zeros(50), 3.0 * (generator.random(50) < 0.06), (0, 3), delta)
        for _ in range(runs)
    ]
    allowed = stats.binom.isf(1e-6, runs, delta)
    assert sum(loss.bound < 0.54 for loss in losses) <= allowed
    assert sum(loss.measured < 0.54 for loss in losses) > allowed
    assert holdout.squared_error(np.zeros(5), np.full(5, 3.0), (0, 3), delta).bound == 9


def test_rounds_are_fair_coin_flips():
    """So a lab alters just the learning rounds with a chance of 1 in 2**rounds - 2."""
    coins = Coins._seeded(0)
    counts = np.bincount([_test_rounds(coins, 4) for _ in range(1400)])
    assert stats.chisquare(counts[1:], [400, 600, 400]).pvalue > 1e-6


def test_the_unsent_rows_pick_a_clean_round():
    study = design(budget=1200, rounds=6, flip_rate=0, reference=300, seed=1, **SMALL)
    truth, learning = oracle(flip_rate=0), len(study.members)
    assert 1 < learning < 6
    # The luckiest of cheats: it alters every learning round but the last, and no test round.
    altered = study.sheet_rows[0] < study.round_rows(learning - 1).start
    results = np.where(altered, 1 - 2.0 * study.sheets[0][:, 9], truth(study.sheets[0]))
    own = truth(study.reference_rows)
    finding = study.analyze([results], reference=own)
    assert finding.verification.measured == 0
    assert 0 < finding.verification.regret < 0.2
    results[0] = np.nan
    assert study.analyze([results], reference=own).verification.regret is None


def junta(rows):
    return np.array([0, 0, 0, 0, 0, 2.5, 0, -1])[rows[:, [7, 30, 150]] @ [1, 2, 4]]


def test_a_junta_is_exact_without_any_reference():
    finding = run(junta, factors=200, budget=None, junta=4).finding
    rows = random_rows(500, 200)
    assert finding.verification.exact
    assert finding.predict(rows) == pytest.approx(junta(rows))
    assert set().union(*finding.terms) == {7, 30, 150}
    assert run(junta, covert.Cheat("bias"), factors=200, budget=None, junta=3).caught


def test_too_large_a_junta_is_never_called_exact():
    assert not run(junta, factors=200, budget=None, junta=2).finding.verification.exact


@pytest.mark.parametrize(
    "rows",
    [
        random_rows(200) & random_rows(200, seed=1),
        np.repeat(random_rows(100), 2, axis=0),
        np.repeat(random_rows(200, 32), 2, axis=1),
    ],
    ids=["sparse", "replicated", "linked"],
)
def test_rows_that_would_stand_out_are_never_sent(rows):
    truth = oracle(flip_rate=0)
    study = design(reference=(rows, truth(rows)), **SMALL)
    assert not sent(study, rows)
    assert "not uniformly random" in study.notes[-1]
    finding = study.analyze([truth(study.sheets[0])])
    assert "for rows drawn as they were" in finding.verification.statement


def test_the_reference_results_are_checked():
    study = design(reference=20, **RANGE, **SMALL)
    results = [oracle()(study.sheets[0])]
    assert "were not given" in study.analyze(results).verification.statement
    with pytest.raises(InputError, match="20 reference rows"):
        study.analyze(results, reference=np.zeros(3))
    with pytest.raises(InputError, match="outside the response range"):
        study.analyze(results, reference=np.full(20, 99))


def test_the_range_can_be_declared_after_the_experiments():
    study, truth = design(reference=200, **SMALL), oracle(0.1)
    assert "needs a response range" in " ".join(study.notes)
    assert "declare the noise" in " ".join(study.notes)
    results, own = [truth(study.sheets[0])], truth(study.reference_rows)
    assert not study.analyze(results, reference=own).verified
    assert study.analyze(results, reference=own, **RANGE).verified
    with pytest.raises(InputError, match="outside the response range"):
        study.analyze(results, reference=own, response_range=(0, 1))


def test_two_ways_of_writing_two_values_are_neither_mixed_nor_accused():
    study, truth = design(labs=2, reference=100, **SMALL), oracle(flip_rate=0)
    first, second = map(truth, study.sheets)
    with pytest.raises(InputError, match="those of lab 2 are 1 and 0"):
        study.analyze([first, second > 0])
    with pytest.raises(InputError, match="those of your reference are 1 and 0"):
        study.analyze([first, second], reference=truth(study.reference_rows) > 0)


def test_reference_rows_given_again_as_own_rows_do_not_flatter_the_bound():
    space, generator = {name: list("abcd") for name in "pqrs"}, np.random.default_rng(0)
    study = covert.design(space, 30, reference=80, canaries=0, response_range=(0, 1))
    theirs, mine = generator.random(30), generator.random(80)
    plain = study.analyze([theirs], reference=mine)
    twice = study.analyze([theirs], reference=mine, own=(study.reference_table, mine))
    assert twice.verification.bound == pytest.approx(plain.verification.bound)
    assert len(twice.model.tested) == len(plain.model.tested)


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("form", ["drawn", "measured", "twins"])
def test_a_lab_that_cheats_only_in_a_further_batch_is_caught(form):
    truth, rows = oracle(0.2), random_rows(100)
    checks = {"drawn": 100, "measured": (rows, truth(rows)), "twins": None}
    options = {"cross_checks": 40 * (form == "twins"), "false_alarm": 1e-6, "noise": 0.2}
    first = design(labs=2, reference=checks[form], **options, **SMALL)
    study = first.extend(200)
    assert len(study.rows) == 600 and len(study.canaries) == 1.5 * len(first.canaries)
    assert len(study.twins) == 1.5 * len(first.twins)
    assert not sent(study, study.reference_rows[study.unsent])

    results = [truth(sheet) for sheet in study.sheets]
    mine = truth(study.reference_rows[np.isnan(study.reference.results)])
    found = study.analyze(results, reference=mine)
    assert len(found.verification.checks) == (2 if form == "twins" else 4)
    checking = len(study.canaries) + len(study.twins) + 2 * study.plan.twins
    assert found.estimate.fit.rows_used == 600 - checking
    results[1][200:] *= -1
    with pytest.raises(covert.Tampering, match=r"(Lab 2 .*|two labs) \(batch 2\)"):
        study.analyze(results, reference=mine)


def test_a_further_batchs_canaries_are_never_sent_again():
    study = design(reference=100, **SMALL).extend(400)
    rows = np.column_stack(list(study.latest_reference.values())).astype(np.uint8)
    assert len(sent(study, rows)) == len(rows) == 40
    assert not len(design(reference=(rows, oracle()(rows)), **SMALL).reference.rows)
    assert len(study.extend(400, canaries=0).reference.rows) == 140


@pytest.mark.usefixtures("repeatable")
def test_a_small_further_batch_is_checked_or_named():
    truth = oracle(0.1)
    first = design(labs=2, reference=200, noise=0.1, **RANGE, **SMALL)
    study = first.extend(24)
    assert study.unchecked is None and len(study.canaries) == len(first.canaries) + 8
    results = [truth(sheet) for sheet in study.sheets]
    results[1][200:] = 0
    with pytest.raises(covert.Tampering, match=r"Lab 2 .* \(batch 2\)"):
        study.analyze(results, reference=truth(study.reference_rows))

    named = "from: lab 1 in batch 2, lab 2 in batch 2."
    for study in (first.extend(12), first.extend(100, canaries=0)):
        assert named in study.unchecked and len(study.canaries) == len(first.canaries)
    results = [truth(sheet) for sheet in study.sheets]
    found = study.analyze(results, reference=truth(study.reference_rows))
    assert named in found.verification.statement


@pytest.mark.usefixtures("repeatable")
def test_a_batch_that_reads_high_is_named_and_corrected():
    truth, fresh = oracle(0.1), random_rows(200)
    study = design(labs=2, reference=100, noise=0.1, **SMALL).extend(200)
    results = [truth(sheet) for sheet in study.sheets]
    results[1][200:] += 3
    found = study.analyze(results, reference=truth(study.reference_rows))
    assert found.estimate.large_offsets == pytest.approx({"lab 2, batch 2": 3}, abs=0.1)
    assert "your own results: lab 2, batch 2 reads" in found.calibration
    assert found.predict(fresh) == pytest.approx(oracle()(fresh), abs=0.1)
    assert found.terms[()] == pytest.approx(2, abs=0.1)
    best = found.best_measured(60)
    assert best[0].value == pytest.approx(4.4, abs=0.4) and max(e.reported for e in best) > 7
    shares = [c.differing / c.rows for c in found.verification.checks]
    assert shares == pytest.approx([0, 0, 0, 1], abs=0.1)


@pytest.mark.parametrize("canaries", [0, 12])
def test_a_lab_that_reads_high_is_corrected_by_canaries_and_never_by_the_hold_out(canaries):
    study = reactions(72, reference=50, canaries=canaries, noise=1)
    mine = reaction(study.reference_table, 1, seed=1)
    found = study.analyze([reaction(study.tables[0], 1) + 20], reference=mine)
    bias = np.mean(found.predict(study.reference_table) - mine)
    assert bias == pytest.approx(0 if canaries else 20, abs=2)
    assert ("too high on average" in found.verification.statement) == (not canaries)
    assert found.offsets == pytest.approx({"lab 1": 20} if canaries else {}, abs=2)
