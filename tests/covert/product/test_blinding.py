"""Blind sheets, plates, hidden replicates and controls."""

import numpy as np
import pytest
from scipy import stats

from chary import covert
from chary.core.errors import InputError
from chary.covert.verification import agreement
from tests.covert.product.helpers import REACTION, SMALL, design, oracle, reaction, reactions, read


def test_the_maker_sees_no_result_column_and_the_measurer_no_recipe(tmp_path):
    make, measure = map(read, reactions(96, blind=True, wells=96).write_sheets(tmp_path))
    assert make[0] == ["id", "plate", "well", *REACTION]
    assert measure[0] == ["id", "plate", "well", "result"]
    assert [row[:3] for row in make] == [row[:3] for row in measure]
    assert [measure[at][2] for at in (1, 12, 13, 96)] == ["A01", "A12", "B01", "H12"]


@pytest.mark.parametrize(("wells", "budget", "last"), [(96, 384, "H12"), (384, 768, "P24")])
def test_plates_are_full_and_each_has_its_controls(wells, budget, last):
    study = design(
        20, budget, labs=2, wells=wells, controls=3, replicates=20, cover="uniform"
    ).extend(40)
    for sheet, samples in zip(study.sheets, study.samples, strict=True):
        plates = budget // 2 // wells
        assert np.bincount(samples["plate"]).tolist() == [0, *[wells] * plates, 20]
        assert len(set(zip(samples["plate"], samples["well"], strict=True))) == len(sheet)
        assert samples["well"][wells - 1] == last
        assert np.bincount(samples["plate"][~sheet.any(axis=1)])[1:].tolist() == [3] * (plates + 1)


def test_places_say_nothing_of_which_rows_are_replicates():
    study = design(budget=2000, blind=True, **SMALL)
    place, copies = np.argsort(study.order), study.later_rows(study.origins >= 0)
    assert len(copies) == 200
    assert stats.spearmanr(place[copies], place[study.origins]).pvalue > 1e-6
    assert stats.kstest(place[copies] / 2000, "uniform").pvalue > 1e-6


def test_replicates_check_one_lab_with_no_reference_rows():
    study = reactions(120, blind=True, replicates=24, noise=2, wells=96, false_alarm=1e-6)
    honest = reaction(study.tables[0], 2) + 10 * study.samples[0]["plate"]
    verification = study.analyze([honest]).verification
    assert verification.checks[0].repeatability > 0.9
    assert "its results follow the samples" in verification.statement
    assert not verification.verified
    with pytest.raises(covert.Tampering, match="Lab 1's replicates"):
        study.analyze([np.where(np.arange(120) % 3, honest, honest[::-1])])


def test_without_a_declared_noise_invented_results_get_a_warning():
    study = reactions(80, blind=True, replicates=20)
    invented = np.random.default_rng(0).normal(50, 20, 80)
    assert "noise, or invented" in study.analyze([invented]).verification.statement


def test_replicates_of_two_valued_results_and_of_open_sheets():
    study, truth = design(replicates=80, flip_rate=0.01, **SMALL), oracle(flip_rate=0.01)
    assert "can spot replicates" in study.analyze([truth(study.sheets[0])]).verification.statement
    with pytest.raises(covert.Tampering):
        study.analyze([oracle(flip_rate=0.3)(study.sheets[0])])


@pytest.mark.parametrize("noise", [None, 0.2, 0])
def test_only_controls_catch_a_change_made_to_every_result(noise):
    study = design(budget=384, blind=True, wells=96, noise=noise, false_alarm=1e-4, **SMALL)
    results, known = oracle(noise or 0)(study.sheets[0]), oracle()(np.zeros(64, int))[0]
    assert len(study.analyze([results], control_value=known).verification.checks) == 2
    assert study.analyze([results / 2]).enough_data
    with pytest.raises(covert.Tampering, match="controls"):
        study.analyze([results / 2], control_value=known)
    with pytest.raises(InputError, match="no controls"):
        design().analyze([results[:1].repeat(400)], control_value=1)


def test_honest_replicates_across_plates_and_honest_controls_keep_their_false_alarm_rate():
    """Each fails this once in a million runs. Without the plates' offsets, replicates would."""
    generator, runs, alarms = np.random.default_rng(0), 300, np.zeros(4, int)
    for _ in range(runs):
        plates = np.eye(4)[generator.integers(0, 4, (2, 30))]
        first, second = plates @ generator.normal(0, 3, 4) + generator.normal(size=(2, 30))
        blank, controls = np.zeros((30, 1)), generator.normal(5, 1, 8)
        comparisons = (
            agreement.compare_values(first, second, blank, 1.0, 1.0, plates[0] - plates[1]),
            agreement.compare_known(controls, 5, 1.0, 1.0),
            agreement.compare_known(controls, 5, None, 1.0),
            agreement.compare_values(first, second, blank, 1.0, 1.0),
        )
        alarms += [each.p_value < 0.05 for each in comparisons]
    assert alarms[:3].max() <= stats.binom.isf(1e-6, runs, 0.05) < alarms[3]


def test_replicates_that_all_have_one_result_show_nothing():
    statement = reactions(80, blind=True).analyze([np.zeros(80)]).verification.statement
    assert "do not clearly agree" in statement


def test_invented_results_that_are_mostly_zero_seldom_pass_for_agreement():
    generator = np.random.default_rng(0)
    invented = 5.0 * (generator.random((200, 2, 9)) < 0.1)
    assert np.mean([agreement.chance_agreement(*pairs) <= 0.05 for pairs in invented]) <= 0.05
    assert agreement.chance_agreement(np.arange(9.0), np.arange(9.0) + 0.1) < 0.01
