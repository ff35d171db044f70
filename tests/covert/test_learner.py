from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert.learning import regression
from chary.covert.learning.fitting import fit_terms
from chary.covert.learning.learner import learn
from chary.covert.learning.observations import Observations
from chary.covert.space import bits
from tests.covert.planted import evaluate, observe, random_terms

TERMS = {(3,): 1.0, (5, 40): -0.8, (7, 20, 59): 0.6}


def small_study(seed=0, size=2, noise=0.3, budget=600):
    return observe(seed, TERMS, 60, budget, size=size, noise=noise, degree=3, count=3)


def learn_small(seen):
    return learn(seen, max_degree=3, max_terms=3)


def assert_found(fit, terms=TERMS, constant=0.0, within=0.1):
    assert fit.terms == pytest.approx({(): constant} | terms, abs=within)


@pytest.mark.parametrize(
    ("factors", "degree", "count", "budget", "size"),
    [(100, 4, 20, 800, 1), (100, 4, 20, 800, 2), (1000, 5, 20, 2000, 2), (300, 5, 3, 4500, 3)],
)
def test_finds_every_term_and_no_other(factors, degree, count, budget, size):
    terms = random_terms(np.random.default_rng(2), factors, count, degree)
    seen = observe(2, terms, factors, budget, size=size, degree=degree, count=count)
    fit = learn(seen, max_degree=degree, max_terms=count)
    assert_found(fit, terms)
    assert fit.enough_data
    assert fit.noise == pytest.approx(0.5, abs=0.05)
    assert fit.model.terms == fit.terms


def test_the_relations_find_what_the_rows_alone_do_not():
    terms = {(1, 200, 400, 600, 800): 1.0}
    seen = observe(1, terms, 1000, 400, size=2, count=1)
    assert_found(learn(seen, max_degree=5, max_terms=1), terms)
    assert not learn(replace(seen, relations=None), max_degree=5, effort=0.01).enough_data


def test_a_boolean_response_without_low_degree_terms():
    xor = (10, 200, 300, 700, 1023)
    parts = {(5,): 0.5, (6,): 0.5, (7,): 0.5, (5, 6, 7): -0.5}
    terms = {tuple(sorted(part + xor)): size for part, size in parts.items()}
    seen = observe(3, terms, 1024, 1000, size=2, noise=0, degree=8, count=4)
    assert_found(learn(seen, max_degree=8, max_terms=4), terms, within=1e-6)


def test_more_terms_than_the_hint_are_still_reported():
    assert_found(learn(small_study(), max_degree=3, max_terms=1))


def test_terms_outside_the_suspects_count_as_noise():
    suspects = list(range(30))
    terms = {(1, 2, 3): 1.0, (4, 9): 0.7}
    seen = observe(0, terms | {(50, 70): 1.5}, 200, 800, size=2, suspects=suspects)
    fit = learn(seen, suspects=suspects, max_degree=3)
    assert_found(fit, terms, within=0.25)
    assert fit.enough_data


def test_failed_rows_are_left_out():
    seen = small_study()
    failed = np.random.default_rng(0).random(600) < 0.2
    fit = learn_small(replace(seen, values=np.where(failed, np.nan, seen.values)))
    assert_found(fit)
    assert (fit.rows_used, fit.wild) == (600 - failed.sum(), ())


def test_one_lab_that_returns_nothing_leaves_the_other():
    seen = small_study()
    values = np.where(np.arange(600) < 300, seen.values, np.nan)
    assert_found(learn_small(replace(seen, values=values, groups=(np.arange(600) // 300,))))


def test_lab_and_plate_offsets_are_fitted():
    seen = small_study()
    lab, plate = np.arange(600) // 300, np.arange(600) // 100
    by_lab, by_plate = np.array([-50.0, 50.0]), np.array([3.0, -3, 0, 1, 1, -2])
    values = seen.values + by_lab[lab] + by_plate[plate]
    fit = learn_small(replace(seen, values=values, groups=(lab, plate)))
    assert_found(fit)
    assert fit.offsets[0] == pytest.approx(dict(enumerate(by_lab)), abs=0.15)
    assert fit.offsets[1] == pytest.approx(dict(enumerate(by_plate)), abs=0.15)
    assert fit.held_out_r2 == pytest.approx(2 / 2.09, abs=0.02)  # no credit for the offsets


def test_a_plate_for_every_row_is_refused():
    seen = small_study(budget=2002)
    with pytest.raises(InputError, match="plate column"):
        learn_small(replace(seen, groups=(np.arange(2002),)))


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("size", [1, 2])
def test_censored_values_do_not_shrink_the_terms(size, noise):
    seen = small_study(size=size, noise=noise)
    sides = (seen.values > 2).astype(np.int8) - (seen.values < -0.5)
    fit = learn_small(replace(seen, values=np.clip(seen.values, -0.5, 2), censored=sides))
    assert_found(fit)
    assert fit.noise == pytest.approx(noise, abs=0.05)


@pytest.mark.parametrize("wild", [[1e300, -np.inf, 1e6], np.geomspace(30, 1e9, 20), [8.0] * 6])
def test_wild_values_are_set_aside(wild):
    seen = small_study()
    rows = np.arange(len(wild)) * 7
    seen.values[rows] = wild
    fit = learn_small(replace(seen))
    assert_found(fit)
    assert fit.wild == tuple(rows)


def test_wild_values_among_boolean_ones_leave_the_flips_in():
    seen = observe(0, {(1, 2): 1.0}, 60, 1000, noise=0)
    seen.values[::50] *= -1
    seen.values[[1, 2]] = 1e6
    assert learn_small(seen).wild == (1, 2)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0.0), (1e12, 0.0), (1.0, 1e8)])
def test_units_do_not_matter(scale, shift):
    seen = small_study()
    fit = learn_small(replace(seen, values=seen.values * scale + shift))
    assert_found(fit, {t: size * scale for t, size in TERMS.items()}, shift, within=0.1 * scale)


def studies_with_a_term(size, runs):
    rng = np.random.default_rng(0)
    count = 0
    for seed in range(runs):
        seen = observe(seed, {(0,): 0.0}, 50, 200, size=size, degree=2)
        values = rng.standard_t(2, 200)
        count += len(learn(replace(seen, values=values), max_degree=2).effects) > 1
    return count


@pytest.mark.parametrize("size", [1, 2])
def test_pure_noise_yields_no_term(size):
    # A correct learner fails this once in a million seeds.
    assert studies_with_a_term(size, 100) <= binom.isf(1e-6, 100, regression.FALSE_TERM_RATE)


def test_that_test_catches_a_threshold_that_ignores_the_search(monkeypatch):
    def one_test_each(terms, factors, rate=None):
        return np.full(len(terms), 2.9)

    monkeypatch.setattr(regression, "thresholds", one_test_each)
    monkeypatch.setattr("chary.covert.learning.learner.thresholds", one_test_each)
    assert studies_with_a_term(1, 15) > binom.isf(1e-6, 100, regression.FALSE_TERM_RATE)


def test_too_small_a_budget_invents_nothing_and_says_so():
    terms = random_terms(np.random.default_rng(0), 1000, 20, 5)
    fit = learn(observe(0, terms, 1000, 500, size=2), max_degree=5, effort=0.01)
    assert set(fit.terms) - {()} <= set(terms)
    assert not fit.enough_data
    assert fit.unexplained > 0.25


@pytest.mark.parametrize("rows", [0, 1, 7, 8, 9, 30])
@pytest.mark.parametrize("value", [np.nan, 0.0, 0.1])
def test_no_data_or_constant_data_gives_no_term(rows, value):
    packed = bits.uniform(Coins._seeded(0), rows, 5)
    seen = Observations(packed, 5, np.full(rows, value), groups=(np.arange(rows) % 2,))
    for fit in (learn(seen), fit_terms(seen, [(1,)])):
        assert list(fit.terms) == [()]
        assert not fit.enough_data


def test_values_must_match_the_rows():
    with pytest.raises(InputError, match="one value for each of 600 rows"):
        replace(small_study(), values=np.zeros(3))


@pytest.mark.parametrize("size", [1, 2])
def test_intervals_cover_the_truth(size):
    runs, terms_missed, predictions_missed = 200, 0, 0
    for seed in range(runs):
        # The term that is left out makes the two rows of a pair alike.
        seen = observe(seed, TERMS | {(1, 2): 0.7}, 60, 300, size=size)
        fit = fit_terms(seen, list(TERMS), prune=False)
        (effect,) = (effect for effect in fit.effects if effect.term == (5, 40))
        terms_missed += not effect.low <= -0.8 <= effect.high
        row = bits.uniform(Coins._seeded(-seed), 1, 60)
        low, high = replace(fit.model, noise=0.0).interval(row)
        predictions_missed += not low[0] <= evaluate(TERMS, row, 60)[0] <= high[0]
    # Exact 95% intervals fail this once in 2,000 seeds.
    fewest, most = binom.interval(1 - 2.5e-4, runs, 0.05)
    assert max(fewest, 1) <= terms_missed <= most
    assert max(fewest, 1) <= predictions_missed <= most


def test_fit_terms_drops_false_candidates_however_many():
    false = random_terms(np.random.default_rng(0), 60, 400, 6)
    assert_found(fit_terms(small_study(), [*false, (40, 5), *TERMS, ()]))


def test_falsified_values_too_mild_to_set_aside_do_not_hide_a_term():
    terms = {(1, 2, 3): 0.12}
    seen = observe(0, terms, 60, 1500, noise=0.3)
    seen.values[::25] = np.geomspace(1, 7, 60) * np.resize([1, -1], 60)
    fit = learn(seen, max_degree=3)
    assert fit.terms.keys() == {(), *terms}


def test_results_that_are_all_censored_are_not_enough():
    assert not learn_small(replace(small_study(), censored=np.full(600, -1, np.int8))).enough_data
