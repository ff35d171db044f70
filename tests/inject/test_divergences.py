import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from chary import InputError, inject

SHARES = st.floats(0.001, 1.0) | st.sampled_from([0.5, 1.0])


@st.composite
def vectors(draw, count):
    size = draw(st.integers(2, 8))
    row = st.lists(st.just(0.0) | st.floats(1e-6, 1), min_size=size, max_size=size).filter(any)
    rows = np.array([draw(row) for _ in range(count)])
    return rows / rows.sum(axis=1, keepdims=True)


def summed_kl(p, q):
    return (special.rel_entr(p, q) + special.rel_entr(q, p)).sum()


@settings(max_examples=250)
@given(vectors(3), SHARES)
def test_no_bound_is_below_the_exact_divergence(rows, genuine):
    p, q, decoys = rows
    for attack in ("uniform", "mimic", "unrestricted", decoys):
        found = inject.divergence(p, q, genuine, attack)
        assert found.exact <= found.bound + 1e-15
        assert found.exact <= genuine * found.clean * (1 + 1e-9) + 1e-15


@given(vectors(2), st.floats(0.5, 0.999))
def test_exact_divergences_match_their_definition(rows, genuine):
    p, q = rows
    even = (1 - genuine) / len(p)
    assert inject.divergence(p, q, genuine, "uniform").exact == pytest.approx(
        summed_kl(genuine * p + even, genuine * q + even), abs=1e-12
    )
    assert inject.divergence(p, q, genuine, "mimic").exact == pytest.approx(
        summed_kl(genuine * p + (1 - genuine) * q, genuine * q + (1 - genuine) * p), abs=1e-12
    )


@settings(max_examples=30)
@given(st.lists(st.floats(0.6, 12), min_size=4, max_size=4), st.floats(0.02, 0.98))
def test_bounds_hold_on_scipy_families(shapes, genuine):
    a, b, c, d = shapes
    for p, q in [
        (stats.beta(a, b), stats.beta(c, d)),
        (stats.norm(a, b), stats.laplace(c, d)),
        (stats.poisson(a), stats.poisson(c)),
    ]:
        for attack in ("uniform", "mimic"):
            found = inject.divergence(p, q, genuine, attack, support=(0, 3))
            assert found.exact <= found.bound + 1e-12


def test_quadrature_matches_closed_forms_and_an_independent_integral():
    assert inject.divergence(stats.norm(), stats.norm(50), 1, "mimic").exact == pytest.approx(2500)
    assert inject.divergence(stats.poisson(3), stats.poisson(5), 1, "mimic").exact == pytest.approx(
        2 * math.log(5 / 3)
    )
    p, q = stats.beta(2, 5), stats.beta(4, 3)
    expected, _ = integrate.quad(
        lambda z: summed_kl(0.7 * p.pdf(z) + 0.3, 0.7 * q.pdf(z) + 0.3), 0, 1
    )
    assert inject.divergence(p, q, 0.7).exact == pytest.approx(expected)


def test_the_talks_finite_form_fails_with_half_the_l1_distance():
    found = inject.divergence([1, 0], [0, 1], 0.1, "uniform")
    printed = 0.1**2 / 0.9 * found.total_variation**2 * 2
    assert (found.exact, printed) == pytest.approx((0.0401, 0.0222), abs=1e-4)
    assert found.bound == pytest.approx(found.exact)


def test_the_talks_continuous_form_fails_on_narrow_spikes():
    spikes = stats.uniform(0.2, 0.001), stats.uniform(0.7, 0.001)
    found = inject.divergence(*spikes, 0.5, "uniform", support=(0, 1))
    printed = 0.5**2 / 0.5 * (2 * found.total_variation) ** 2
    assert (found.exact, printed, found.bound) == pytest.approx((6.91, 2, 1000), abs=0.01)


def test_both_of_the_talks_mimic_forms_fail_on_rare_letters():
    found = inject.divergence([0.99, 0.01, 0], [0.99, 0, 0.01], 0.75, "mimic")
    squared_l1 = (2 * found.total_variation) ** 2
    assert found.exact == pytest.approx(0.0110, abs=1e-4)
    assert 0.5**2 / 0.25 * squared_l1 == pytest.approx(0.0004)
    assert found.exact > 4 * 0.75**4 / 0.25 * squared_l1
    assert found.bound == pytest.approx(found.exact)


@pytest.mark.parametrize("genuine", [0.1, 0.3, 0.5])
def test_up_to_one_half_a_mimic_hides_all_though_a_plain_swap_does_not(genuine):
    p, q = np.array([0.9, 0.1]), np.array([0.2, 0.8])
    found = inject.divergence(p, q, genuine, "mimic")
    assert found.exact == found.bound == 0
    swapped = summed_kl(genuine * p + (1 - genuine) * q, genuine * q + (1 - genuine) * p)
    assert (swapped > 0.01) == (genuine != 0.5)


def test_unrestricted_decoys_hide_exactly_the_pairs_within_the_odds():
    def exact(distance):
        return inject.divergence([0.1, 0.9], [0.1 + distance, 0.9 - distance], 0.8, "unrestricted")

    assert exact(0.249).exact == 0 < exact(0.251).exact


@given(vectors(2), SHARES)
def test_the_effective_sample_size_never_exceeds_the_genuine_records(rows, genuine):
    if np.abs(rows[0] - rows[1]).max() > 1e-4:
        assert 0 < inject.effective_sample_size(1000, *rows, genuine) <= 1000 * genuine + 1e-6


@settings(max_examples=40)
@given(vectors(3), st.floats(0.05, 0.95))
def test_the_best_attack_beats_every_other(rows, genuine):
    p, q, other = rows
    informed = inject.best_attack([p, q], genuine)
    assert informed.decoys.sum() == pytest.approx(1)
    for rival in ("uniform", other):
        assert informed.divergence <= inject.divergence(p, q, genuine, rival).exact * 1.0001 + 1e-12
    blind = inject.best_attack([p, q], genuine, learner="blind")
    closed_form = inject.divergence(p, q, genuine, "unrestricted").exact
    assert blind.divergence == pytest.approx(closed_form, rel=1e-3, abs=1e-9)


def test_the_best_attack_on_three_hypotheses_matches_a_grid_search():
    hypotheses = np.array([[0.9, 0.1], [0.7, 0.3], [0.6, 0.4]])

    def summed(first):
        mixed = 0.8 * hypotheses + 0.2 * np.array([first, 1 - first])
        return sum(special.rel_entr(a, b).sum() for a in mixed for b in mixed)

    best = min(map(summed, np.linspace(0, 1, 201)))
    assert inject.best_attack(hypotheses, 0.8).divergence == pytest.approx(best, rel=1e-4)
    assert inject.best_attack(hypotheses, 1).divergence > best


def test_the_best_member_of_a_family_beats_its_neighbours_and_the_mimic():
    pair = stats.norm(0), stats.norm(1)
    found = inject.best_attack(pair, 0.6, family=stats.norm)
    assert found.decoys.mean() == pytest.approx(0.5, abs=0.02)
    for scale in (1.0, 1.5, 1.9):
        assert found.divergence < inject.divergence(*pair, 0.6, stats.norm(0.5, scale)).exact

    counts = stats.poisson(2), stats.poisson(4)
    blind = inject.best_attack(counts, 0.7, learner="blind", family=stats.poisson, start=[3])
    assert blind.divergence < inject.divergence(*counts, 0.7, "mimic").exact


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: inject.divergence([0.5, 0.6], [0.5, 0.5], 0.5), "sum to 1"),
        (lambda: inject.divergence([1, 0], [1, 0, 0], 0.5), "3 entries"),
        (lambda: inject.divergence([1, 0], [0, 1], 0.5, "flood"), "one of uniform"),
        (lambda: inject.divergence([1, 0], stats.norm(), 0.5), "one kind"),
        (lambda: inject.divergence(stats.norm(), stats.norm(1), 0.5), "support="),
        (lambda: inject.divergence(stats.norm(0, -1), stats.norm(), 0.5, "mimic"), "not allow"),
        (lambda: inject.divergence(stats.poisson(1), stats.poisson(1e7), 0.5, "mimic"), "spread"),
        (lambda: inject.divergence([1, 0], [0, 1], 0.5, support=(5, 6)), "no possible value"),
        (lambda: inject.best_attack([stats.norm(), stats.norm(1)], 0.5), "family"),
        (lambda: inject.best_attack([stats.norm()] * 2, 0.5, family=stats.gamma), "start="),
        (lambda: inject.best_attack([[1, 0]], 0.5), "number of hypotheses"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(InputError, match=words):
        call()
