import itertools
import math
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.inject.top_list import simulate
from chary import InputError, inject
from chary.core.tables import as_table
from chary.inject.domains.declared import Categories
from chary.inject.estimators.shrinkage import onto_simplex
from chary.inject.mechanisms.hyperplanes import Hyperplanes
from chary.inject.mechanisms.windows import Windows, piecewise_variance

pytestmark = pytest.mark.usefixtures("repeatable")
VECTORS = Path(__file__).parent.parent / "vectors" / "inject-scheme"


class Scripted:
    """Coins that all show one outcome, so that every outcome can be tried in turn."""

    def __init__(self, choice, fraction=0.5, word=2**64 - 1):
        self.choice, self.fraction, self.word = choice, fraction, word

    def integers(self, bound, count):
        assert self.choice < bound
        return np.full(count, self.choice)

    def uniform(self, count):
        return np.full(count, self.fraction)

    def words(self, count):
        return np.full(count, self.word, np.uint64)


def exact_chances(scheme, values):
    """For each value, each report's chance as a fraction, from the code that devices run."""
    truth, sets = scheme.read_values(as_table({"x": values}), "x"), scheme.sets
    # The report rises with the 64-bit word through one cell for each decoy. Find the cells' ends.
    ends, other = [0], inject.Scheme(Categories.of(sets.reports), scheme.genuine)
    for decoy in range(sets.reports):
        own, low, high = np.array([(decoy + 1) % sets.reports]), ends[-1], 2**64
        while high - low > 1:
            middle = (low + high) // 2
            inside = other.draw(own, Scripted(0, word=middle))[0] == decoy
            low, high = (middle, high) if inside else (low, middle)
        ends.append(high)
    chances = np.array(
        [[Fraction(b - a, 2**64) for a, b in itertools.pairwise(ends)]] * len(values)
    )
    choices = sets.directions if isinstance(sets, Hyperplanes) else sets.width
    for choice in range(choices):
        for fraction in (0.25, 0.75):
            reports = scheme.draw(truth, Scripted(choice, fraction))
            chances[np.arange(len(values)), reports] += Fraction(2**64 - ends[-1], 2**65 * choices)
    assert all(sum(row) == 1 for row in chances)
    return chances


def worst_ratio(chances):
    return max(max(column) / min(column) for column in chances.T)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"categories": 4, "epsilon": 1}, "direct encoding"),
        ({"categories": 20, "epsilon": 0.2}, "hyperplane response"),
        ({"categories": 27, "epsilon": 0.7}, "hyperplane response"),
        ({"categories": 40, "epsilon": 2}, "hyperplane response"),
        ({"within": (0, 1), "epsilon": 0.5}, "one-bit mechanism"),
        ({"within": (0, 1), "epsilon": 1.5}, "piecewise mechanism"),
        ({"within": inject.Range(0, 1, 0.25), "epsilon": 6}, "direct encoding"),
    ],
)
def test_epsilon_is_exact_by_enumeration(options, name):
    scheme = inject.scheme(**options)
    listed = "categories" in options
    values = np.arange(options["categories"]) if listed else np.linspace(0, 1, 201)
    ratio = worst_ratio(exact_chances(scheme, values))
    assert scheme.name == name and scheme.epsilon == pytest.approx(options["epsilon"])
    assert math.exp(options["epsilon"]) * (1 - 1e-9) < ratio <= math.exp(options["epsilon"])


def test_the_enumeration_catches_too_few_decoys():
    honest = inject.scheme(27, epsilon=0.7)
    careless = inject.Scheme(honest.domain, honest.genuine * 1.0001, honest.spread)
    assert worst_ratio(exact_chances(careless, np.arange(27))) > math.exp(0.7)


@pytest.mark.parametrize(
    ("prime", "digits", "size"), [(2, 5, 19), (3, 3, 27), (7, 2, 11), (6, 1, 6)]
)
@pytest.mark.parametrize("records", [5, 2000])
def test_the_fast_decoder_counts_the_hyperplanes_through_each_point(prime, digits, size, records):
    sets, random = Hyperplanes(prime, digits), np.random.default_rng(0)
    incidence = np.array(
        [sets.passes_through(np.arange(sets.reports), k) for k in range(size)], int
    )
    shared = incidence @ incidence.T / sets.directions
    assert shared == pytest.approx(np.where(np.eye(size), 1, sets.overlap))
    reports, weights = random.integers(0, sets.reports, records), random.random(records)
    assert sets.totals(reports, weights, size) == pytest.approx(incidence[:, reports] @ weights)
    assert (sets.totals(reports, None, size) == incidence[:, reports].sum(axis=1)).all()


def test_a_prime_whose_square_passes_32_bits():
    scheme = inject.scheme(400_000, epsilon=11)
    assert scheme.spread.prime**2 > 2**31
    assert scheme.estimate(scheme.randomize([399_999] * 500)).top()[0].category == 399_999


@pytest.mark.parametrize("epsilon", [0.05, 0.5, 0.7, 1, 1.3, 2, 4, 8, 15, 30])
def test_a_number_is_nowhere_noisier_than_under_the_piecewise_mechanism(epsilon):
    scheme, fractions = inject.scheme(within=(0, 1), epsilon=epsilon), np.linspace(0, 1, 101)
    ours = scheme.spread.variance(fractions, scheme.genuine)
    assert (ours <= 1.005 * piecewise_variance(fractions, epsilon)).all()


@pytest.mark.parametrize("sets", [Windows(1, 1), Windows(90, 64)])
def test_measured_noise_matches_its_formula(sets):
    scheme = inject.Scheme(inject.Range(0, 1), 0.4, sets)
    debiased = 0.5 + (scheme.numbers(scheme.randomize(np.full(200_000, 0.2))) - 0.5) / 0.4
    assert debiased.mean() == pytest.approx(0.2, abs=0.015)
    assert debiased.var() == pytest.approx(sets.variance(np.array(0.2), 0.4), rel=0.02)


def test_shrinkage_beats_projection_and_finds_the_commonest():
    shares = 1 / np.arange(1, 5001) / (1 / np.arange(1, 5001)).sum()
    names = [f"page {rank}" for rank in range(5000)]
    scheme = inject.scheme(names, epsilon=2)
    reports = scheme.randomize(np.random.default_rng(0).choice(names, 200_000, p=shares))
    found, (floor, slope) = scheme.estimate(reports), scheme.rates
    projected = onto_simplex((found.tally.observed - floor) / slope)
    assert np.square(found.value - shares).sum() < 0.75 * np.square(projected - shares).sum()
    assert found.value.sum() == pytest.approx(1) and reports.itemsize == 8
    assert [(item.category, item.worst_rank) for item in found.top(2)] == [
        ("page 0", 1),
        ("page 1", 2),
    ]
    assert 5 < len(found.top()) < 30 and "noise" in found.notes[0]
    assert pickle.loads(pickle.dumps(found)).top() == found.top()


def test_a_top_list_of_even_shares_is_empty():
    false, _, _ = simulate(np.full(200, 1 / 200), 1, 3000, 100, np.random.default_rng(0))
    assert 100 * false <= stats.binom.isf(1e-6, 100, 0.025)  # a right list fails once in a million
    scheme = inject.scheme(200, epsilon=1)
    single = scheme.estimate(scheme.randomize(np.arange(3000) % 200), confidence=0.5)
    assert (single.low > 1 / 200).any()  # so a list from single intervals would be caught


def test_direct_encoding_of_a_large_domain_reports_no_noise_as_findings():
    codes = np.minimum(np.random.default_rng(0).zipf(1.2, 200_000), 40_000) - 1
    mixed = inject.mix({"url": codes}, {"url": 40_000}, epsilon=1, replace=True, lookalike=True)
    found = inject.estimate(mixed.columns, "url", recipe=mixed.recipe)
    assert found.overall.estimate.value.max() < found.mechanism.noise(200_000) / 5
    assert not found.top()
    planned = inject.plan(40_000, epsilon=1, records=200_000, lookalike=True)
    bounded = inject.bound(inject.Sizes(40_000), records=200_000, epsilon=1, lookalike=True)
    for notes in (mixed.notes, found.notes, planned.notes, bounded.notes):
        assert "hyperplane response would add" in notes[0]


def test_saved_schemes_are_still_the_ones_chosen_and_give_the_same_reports():
    pages, ages = (inject.Scheme.load(VECTORS / f"valid{end}.chary") for end in ("", "-number"))
    assert pages == inject.scheme(30, epsilon=1) and ages == inject.scheme(
        within=(18, 99), epsilon=2
    )
    assert pages.draw(np.array([0, 17, 29]), Scripted(33)).tolist() == [99, 99, 100]
    assert "hyperplane response of 30 categories" in repr(pages) and pages.bits == 7


@pytest.mark.parametrize("options", [{"categories": 1000}, {"within": (0, 120)}])
def test_true_values_are_not_taken_for_reports(options):
    scheme = inject.scheme(**options, epsilon=1)
    assert isinstance(scheme.randomize(40), int)
    with pytest.raises(InputError, match="lacks the decoys"):
        scheme.estimate(np.arange(1000) % 60)
    for report in (-1, 0.5, 10**6):
        with pytest.raises(InputError, match=r"row 2.*no report"):
            scheme.estimate([1, report])
    for value in (31337, float("nan"), "my secret"):
        with pytest.raises(InputError, match="out of range") as caught:
            scheme.randomize(value)
        assert str(value) not in str(caught.value) and caught.value.__suppress_context__


@pytest.mark.parametrize(
    "options", [{}, {"categories": 3, "within": (0, 1)}, {"within": (1, 0)}, {"categories": "ab"}]
)
def test_bad_domains(options):
    with pytest.raises(InputError):
        inject.scheme(**options, epsilon=1)


QUESTIONS = {"smokes": ["yes", "no"], "job": 30, "age": inject.Range(18, 99)}


def test_each_respondent_gets_one_question_where_that_is_more_accurate():
    form = inject.questionnaire(QUESTIONS, 2)
    assert form.one_each and form.epsilon == pytest.approx(2)
    reports = [form.randomize({"smokes": "no", "job": 7, "age": 30}) for _ in range(600)]
    assert {len(each) for each in reports} == {1}
    found = form.estimate(reports, confidence=0.9999)
    assert found["age"].low < 30 < found["age"].high < 50 and found["smokes"].value[1] > 0.8
    assert found["job"].top()[0].category == 7
    for split in (
        inject.questionnaire(QUESTIONS, 2, split=True),
        inject.questionnaire(QUESTIONS, 24),
    ):
        assert (
            not split.one_each and len(split.randomize({"smokes": "no", "job": 7, "age": 30})) == 3
        )
    with pytest.raises(InputError, match="no answer to 'job'"):
        form.randomize({"smokes": "no"})


def test_a_saved_questionnaire_asks_each_row_of_a_table_its_own_question(chary):
    inject.questionnaire(QUESTIONS, 2).save("q.form")
    form = inject.Questionnaire.load("q.form")
    assert form == inject.questionnaire(QUESTIONS, 2)
    truth = pd.DataFrame({"smokes": "no", "job": 7, "age": [30] * 900})
    sent = pd.DataFrame(form.randomize(truth))
    assert (sent.notna().sum(axis=1) == 1).all() and sent.count().min() > 230
    sent.to_csv("sent.csv", index=False)
    for name, expected in form.estimate(sent).items():
        form.schemes[name].save("one.scheme")
        found = chary(f"inject estimate sent.csv --column {name} --scheme one.scheme --json").json
        assert found["value"] == pytest.approx(np.atleast_1d(expected.value))
    with pytest.raises(InputError, match="same number"):
        form.randomize({"smokes": "no", "job": [7, 8], "age": 30})


def test_shares_that_refute_the_decoys_have_no_value():
    found = inject.estimate_frequencies([900, 90, 10], genuine=0.5)
    assert found.value is None and found.low[0] < 0.8 and found.high[1] > 0.18
    scheme = inject.scheme(100, epsilon=1)
    flooded = np.append(scheme.randomize(np.arange(60_000) % 100), [7] * 6000)
    assert scheme.estimate(flooded).value is None


def test_plans_take_the_best_scheme_and_keep_the_share_for_direct_encoding():
    best, direct = (
        inject.plan(1000, epsilon=1, error=0.01, lookalike=each) for each in (False, True)
    )
    assert best.scheme == inject.scheme(1000, epsilon=1) and 50 * best.records < direct.records
    assert best.genuine == direct.genuine == inject.genuine_for(1, 1000)
    assert int(best.notes[0].split()[-2].replace(",", "")) == pytest.approx(direct.records, 1e-3)
    sized = inject.plan(bounds=(18, 99), records=10_000, error=1)
    assert sized.scheme.name == "piecewise mechanism" and 0.999 < sized.error <= 1
    assert inject.plan(bounds=(18, 99), records=10_000, genuine=sized.genuine).error <= 1
    ends = np.arange(10_000) % 2 * 81 + 18
    errors = [sized.scheme.estimate(sized.scheme.randomize(ends)).value - 58.5 for _ in range(100)]
    assert 0.6 < np.sqrt(np.mean(np.square(errors))) < 1.25


@pytest.mark.parametrize("sizes", [inject.Sizes(60), inject.Sizes(within=inject.Range(0, 9))])
def test_no_scheme_beats_its_bound(sizes, monkeypatch):
    monkeypatch.setattr("chary.inject.bounds.curves._CELLS_PER_POINT", 2_000_000)
    found = inject.bound(sizes, records=3000, epsilon=1)
    assert found.scheme.spread and found.point.bound.rmse < found.point.simulated
    assert found.point.simulated < 5 * found.point.bound.rmse
