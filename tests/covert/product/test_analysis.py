import itertools

import numpy as np
import pytest

from chary import covert
from chary.core.errors import InputError
from tests.covert.product.helpers import (
    SMALL,
    TERMS,
    design,
    oracle,
    random_rows,
    run,
    xor_majority,
)


def analyze(response, **options):
    study = design(**options)
    return study.analyze([response(sheet) for sheet in study.sheets])


@pytest.mark.parametrize(
    "options",
    [{"labs": 1}, {"labs": 2, "cover": "split"}, {"labs": 3, "cover": "split", "collusion": 1}],
)
def test_terms_come_back_with_their_sizes(options):
    finding = analyze(oracle(0.3), **options, **SMALL)
    assert finding.terms == pytest.approx(TERMS, abs=0.1)
    assert finding.enough_data
    assert finding.advice is finding.suggested_budget is finding.tree is None
    assert not finding.verified
    assert "takes the labs' word" in finding.verification.statement


def test_only_the_suspects_are_searched():
    finding = analyze(oracle(0.3), suspects=[3, 5, 40, 41], **SMALL)
    assert set(finding.terms) == {(), (3,), (5, 40)}


@pytest.mark.parametrize("options", [{"labs": 2, "budget": 1000}, {"security": 1, "budget": None}])
def test_the_xor_and_majority_tree_is_learned_exactly(options):
    finding = analyze(xor_majority, factors=1024, max_degree=8, max_terms=4, **options)
    rows = random_rows(500, 1024)
    assert np.array_equal(finding.predict(rows), xor_majority(rows))


def test_one_lab_learns_a_noisy_parity_at_full_security():
    parity = covert.planted(1024, 1, 30, flip_rate=0.002, seed=0)
    finding = analyze(
        parity, factors=1024, budget=None, max_degree=30, max_terms=1, flip_rate=0.002
    )
    assert finding.study.cover == "masked"
    assert finding.study.security >= 128
    assert set(finding.terms) - {()} == set(parity.terms)


def test_goldreich_levin_finds_long_real_terms_despite_a_lab_offset():
    response = oracle(0.1, terms={tuple(range(0, 60, 2)): 1.0, tuple(range(5, 40)): -0.8})
    study = design(budget=None, labs=2, max_degree=40, max_terms=2, noise=0.1)
    finding = study.analyze([response(sheet) + 9 * lab for lab, sheet in enumerate(study.sheets)])
    assert set(finding.terms) - {()} == set(response.terms)


def test_an_exact_parity_is_as_easy_for_the_lab():
    parity = covert.planted(64, 1, 30, flip_rate=0, seed=0)
    finding = analyze(parity, budget=200, max_terms=1, flip_rate=0)
    assert finding.exposure.shared_terms == tuple(parity.terms)
    assert "only your hypothesis stays hidden" in finding.exposure.statement


def test_a_lab_cannot_repeat_a_hard_finding():
    finding = analyze(xor_majority, factors=1024, budget=1000, labs=2, max_degree=8, max_terms=4)
    assert finding.exposure.shared_terms == ()
    assert finding.exposure.search_bits == pytest.approx(64.7, abs=0.1)


def test_a_deep_tree_is_predicted_by_a_tree_that_survives_saving(tmp_path):
    generator = np.random.default_rng(0)
    tests, leaves = generator.permutation(64)[:31], np.tile([0.0, 1.0], 16)

    def tree(rows):
        node = np.zeros(len(rows), int)
        for _ in range(5):
            node = 2 * node + 1 + rows[np.arange(len(rows)), tests[node]]
        return leaves[node - 31]

    finding = analyze(tree, budget=4000, labs=2, cover="split", max_degree=5, max_terms=100)
    assert finding.tree is finding.model.tree is not None
    finding.model.save(tmp_path / "model.chary")
    model, rows = covert.Model.load(tmp_path / "model.chary"), random_rows(1000)
    assert np.mean(model.predict(rows) == tree(rows)) > 0.98
    assert np.isnan(model.interval(rows)).all()
    assert finding.exposure.held_out_r2 < finding.held_out_r2


def test_lab_and_plate_offsets_are_fitted_and_removed():
    study, response = design(labs=2, cover="split", **SMALL), oracle(0.1)
    plates = [np.arange(len(sheet)) % 2 for sheet in study.sheets]
    results = [
        response(sheet) + shift + 3 * (plate - 0.5)
        for sheet, shift, plate in zip(study.sheets, (-2, 2), plates, strict=True)
    ]
    finding = study.analyze(results, plates=plates)
    assert finding.terms == pytest.approx(TERMS, abs=0.05)
    offsets = finding.offsets
    assert offsets["lab 2"] - offsets["lab 1"] == pytest.approx(4, abs=0.1)
    assert offsets["lab 2, plate 1"] - offsets["lab 2, plate 0"] == pytest.approx(3, abs=0.1)


def test_failed_and_absurd_results_do_not_change_the_terms():
    study = design(labs=2, cover="split", **SMALL)
    results = [oracle(0.2)(sheet) for sheet in study.sheets]
    results[0][:20] = np.nan
    results[1][:4] = [1e300, -np.inf, 1e9, -4e4]
    finding = study.analyze(results)
    assert finding.terms == pytest.approx(TERMS, abs=0.1)
    assert (finding.failed, finding.set_aside) == (20, 4)


def test_a_two_valued_response_stays_one_despite_a_huge_value():
    study, response = design(**SMALL), oracle(flip_rate=0)
    results = response(study.sheets[0])
    results[0] = 1e7
    finding = study.analyze(results)  # one lab's array may stand alone
    assert np.array_equal(finding.predict(study.sheets[0]), response(study.sheets[0]))
    assert finding.tree is not None


def test_too_few_rows_give_advice_and_no_terms():
    hard = covert.planted(100, 20, 4, noise=0.5, seed=1)
    finding = analyze(hard, factors=100, budget=40, labs=2, max_degree=4, max_terms=20)
    assert list(finding.terms) == [()]
    assert finding.best() == []
    assert finding.suggested_budget == finding.study.plan.budget
    assert finding.advice.startswith("Not enough data")


@pytest.mark.parametrize("declared", [{}, {"noise": 0.1}])
def test_a_short_budget_that_explains_little_is_not_enough(declared):
    terms = {(0,): 3.0} | {(i, i + 1, i + 30): 1.0 for i in range(30)}
    finding = analyze(oracle(0.1, terms=terms), budget=120, max_degree=3, max_terms=31, **declared)
    assert (0,) in finding.terms
    assert set(finding.terms) < {(), *terms}
    assert "of the variance is unexplained" in finding.advice


def test_the_best_untested_combinations_are_untested_and_best():
    response = oracle(terms={(0,): 1.0, (1, 2): -0.6, (3, 4): 0.3, (5,): 0.1}, factors=6)
    finding = analyze(response, factors=6, budget=50, max_degree=2)
    tested = set(map(tuple, finding.study.sheets[0].tolist()))
    untested = np.array([row for row in itertools.product((0, 1), repeat=6) if row not in tested])
    for lowest in (False, True):
        best = finding.best(5, lowest=lowest)
        expected = sorted(response(untested), reverse=not lowest)[:5]
        assert [each.predicted for each in best] == pytest.approx(expected, abs=1e-3)
        assert not tested & {tuple(int(i in each.on) for i in range(6)) for each in best}


def test_among_many_factors_the_search_reaches_the_top():
    terms = {(3 * i, 3 * i + 1): (-1.0) ** i for i in range(12)}
    top = analyze(oracle(0.2, terms=terms), max_degree=2).best(3)[0]
    assert top.low < top.predicted < top.high
    assert oracle(terms=terms)([[i in top.on for i in range(64)]]) == 12


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([np.zeros(20)], "each of the 2 labs"),
        ([np.zeros(20), np.zeros(19)], "Lab 2's sheet has 20 rows"),
        ([["a"] * 20] * 2, "must be numbers"),
        ([np.full(20, np.nan)] * 2, "no results"),
        ([np.arange(20.0)] * 2, r"must be \+1 and -1"),
    ],
)
def test_bad_results_name_the_cause(results, words):
    with pytest.raises(InputError, match=words):
        design(budget=40, labs=2, flip_rate=0.1, **SMALL).analyze(results)


def test_a_rehearsal_scores_against_the_truth():
    rehearsal = run(oracle(0.3, terms={**TERMS, (1, 2): 1e-4}))
    assert (rehearsal.missed, rehearsal.invented) == (((1, 2),), ())
    assert rehearsal.r2 > 0.99
    with pytest.raises(InputError, match="which `factors`"):
        covert.simulate(xor_majority)
    with pytest.raises(InputError, match="one result for each"):
        covert.simulate(lambda rows: 1.0, factors=8)


def test_an_empty_sheet_does_not_hide_what_the_other_lab_could_learn():
    study = design(labs=2, **SMALL)
    exposure = study.analyze([np.full(200, np.nan), oracle(0.1)(study.sheets[1])]).exposure
    assert len(exposure.shared_terms) == 3
    assert "lab 2's sheet" in exposure.statement


@pytest.mark.parametrize(("flip_rate", "easy"), [(0.01, True), (0.15, False)])
def test_the_lab_is_credited_with_solving_a_nearly_clean_parity(flip_rate, easy):
    study = design(256, None, labs=2, max_degree=16, max_terms=1, flip_rate=flip_rate)
    parity = oracle(flip_rate=flip_rate, terms={tuple(range(0, 160, 10)): 1.0}, factors=256)
    statement = study.analyze([parity(sheet) for sheet in study.sheets]).exposure.statement
    assert "finds 0 of your 1 terms" in statement
    assert ("a determined lab finds that term" in statement) == easy
