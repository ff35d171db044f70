"""Findings that would mislead, and what is reported instead."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score

from chary import covert
from chary.covert.learning.fitting import selective_interval
from tests.covert.product.helpers import SMALL, design, oracle, random_rows, reaction, reactions


def peak(rows):
    return 10.0 * rows[:, :5].all(axis=1) + 0.5 * rows[:, 9]


def test_rare_hits_that_can_be_predicted_are_kept_and_a_slip_is_listed():
    study, fresh = design(10, 300), random_rows(2000, 10)
    results = peak(study.sheets[0]) + np.random.default_rng(0).normal(0, 0.1, 300)
    results[5] = 5000
    found = study.analyze([results])
    assert [(row.id, row.value) for row in found.set_aside_rows] == [
        (study.samples[0]["id"][5], 5000)
    ]
    assert r2_score(peak(fresh), found.predict(fresh)) > 0.85
    assert found.kept_r2 > 0.8 and found.held_out_r2 < 0.01


def test_extreme_results_that_nothing_predicts_count_against_the_reported_fit():
    study = design(**SMALL)
    results = oracle(0.3)(study.sheets[0])
    results[::40] += 40
    found = study.analyze([results])
    assert found.set_aside == 10 and found.kept_r2 > 0.9
    assert found.held_out_r2 == pytest.approx(
        r2_score(results, found.predict(study.sheets[0])), abs=0.02
    )


def test_a_heavy_tail_is_not_wild_but_a_misplaced_point_is():
    study = reactions(100)
    results = reaction(study.tables[0], 2)
    assert study.analyze([np.exp(results / 12)]).set_aside == 0
    results[results.argsort()[80]] *= 10
    assert study.analyze([results]).set_aside == 1


@pytest.mark.parametrize("options", [{}, {"labs": 2, "cover": "split"}, {"replicates": 60}])
def test_repeated_rows_do_not_make_noise_look_predictable(options):
    table, study = np.random.default_rng(0).normal(size=128), design(7, 192, **options)
    found = study.analyze([table[sheet @ (1 << np.arange(7))] for sheet in study.sheets])
    assert found.held_out_r2 < 0.15 and not found.enough_data


def test_a_bound_worse_than_guessing_is_not_called_verified_and_the_advice_works():
    def verdict(reference):
        study, truth = design(reference=reference, response_range=(-4, 8), **SMALL), oracle(0.1)
        return study.analyze(
            [truth(study.sheets[0])], reference=truth(study.reference_rows)
        ).verification

    loose = verdict(140)
    assert not loose.verified and loose.bound > 2 and loose.margin < 0.4
    assert f"About {loose.reference_needed:,} reference rows" in loose.statement
    assert verdict(loose.reference_needed).verified


@pytest.mark.parametrize("true", [1.0, 3.0, -4.5, 9.0])
def test_intervals_cover_terms_that_were_barely_detected(true):
    """Of the sizes that pass 4 standard errors, 95% are covered, but not by plain ones."""
    sizes = true + np.random.default_rng(0).normal(size=400_000)
    sizes = sizes[np.abs(sizes) > 4][:400]
    low, high = selective_interval(sizes, np.full(400, 1.96), np.full(400, 4.0))
    most = stats.binom.isf(1e-6, 400, 0.05)
    assert 0 < np.count_nonzero((true < low) | (high < true)) <= most
    assert (np.count_nonzero(np.abs(sizes - true) > 1.96) > most) == (abs(true) < 4)


def test_a_barely_detected_term_gets_such_an_interval():
    response = oracle(1.0, terms={(3,): 1.0, (5,): 0.2})
    effects = [
        effect
        for seed in range(30)
        for study in [design(seed=seed, max_degree=1)]
        for effect in study.analyze([response(study.sheets[0])]).effects
        if effect.term == (5,)
    ]
    assert 4 <= len(effects) <= 20
    assert sum(not each.low <= 0.2 <= each.high for each in effects) <= 2
    assert np.mean([each.value - each.low for each in effects]) > 0.13  # the plain margin is 0.1


def test_a_saturated_design_is_judged_by_lenth_s_method():
    study = design(7, 8)
    results = study.sheets[0] @ [6, 0, 0, -4, 0, 0, 0] + np.random.default_rng(0).normal(0, 0.3, 8)
    found = study.analyze([results])
    assert set(found.terms) == {(), (0,), (3,)}
    first, second = found.level_effects[:2]
    assert (first.label, second.label) == ("x0", "x3")
    assert first.low < 6 < first.high and second.low < -4 < second.high < 0


def test_a_small_design_with_spare_rows_is_judged_by_its_residuals():
    study = design(5, 16, labs=2)
    noise = np.random.default_rng(0).normal(0, 0.2, 8)
    found = study.analyze([sheet @ [3, 0, 0, 0, -2] + noise for sheet in study.sheets])
    assert set(found.terms) == {(), (0,), (4,)}


def test_a_harmful_mutation_has_a_negative_effect_on_the_wild_type():
    study = design(40, 300, cover="uniform", **SMALL)
    on = study.sheets[0].astype(float).T
    found = study.analyze([5 - 2 * on[0] + 3 * on[1] * on[2]])
    assert {each.label: round(each.value, 3) for each in found.level_effects} == {
        "x0": -2,
        "x1": 0,
        "x2": 0,
    }
    assert [(each.label, round(each.value, 3)) for each in found.pair_effects] == [("x1; x2", 3)]


def test_a_column_of_four_levels_is_a_factor_of_a_simulated_table(tmp_path):
    rows = [
        f"{a},{b},{heat},{a + 2 * b + heat}"
        for a in (0, 1)
        for b in (0, 1)
        for heat in (20, 40, 60, 80)
    ]
    (tmp_path / "table.csv").write_text("\n".join(["A,B,temp,yield", *rows]))
    rehearsal = covert.simulate(covert.Landscape.read(tmp_path / "table.csv"), 60)
    assert rehearsal.finding.predict({"A": 1, "B": 0, "temp": 60}) == pytest.approx(61, abs=0.1)
    assert rehearsal.r2 > 0.999
