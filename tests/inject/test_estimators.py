import numpy as np
import pytest
from scipy import stats

from benchmarks.inject.scenarios import SCENARIOS, Scenario, is_narrow, simulate
from chary import InputError, inject


def least_covered(runs):
    return stats.binom.ppf(1e-6, runs, 0.95)  # a right interval fails once in a million runs


@pytest.mark.parametrize("name", SCENARIOS)
def test_intervals_cover_the_truth_and_are_not_too_wide(name):
    scenario = SCENARIOS[name]
    runs = 150 if scenario.informed and "logistic" not in name else 25
    outcome = simulate(scenario, runs)
    assert outcome.covered.min() >= least_covered(runs)
    assert is_narrow(name, outcome)


def test_the_coverage_test_catches_an_estimator_that_ignores_the_decoys():
    def naive(random):
        counts = random.multinomial(2000, [0.9 * 0.7 + 0.05, 0.9 * 0.3 + 0.05])
        return inject.estimate_frequencies(counts, 1.0)

    outcome = simulate(Scenario(np.array([0.7, 0.3]), naive, True), 150)
    assert outcome.covered.max() < least_covered(150)


def test_shares_are_debiased_and_projected():
    assert inject.estimate_frequencies([600, 400], 0.5).value == pytest.approx([0.7, 0.3])
    named = inject.estimate_frequencies({"a": 350, "b": 650}, 0.5, {"b": 1.0})
    assert named.value == pytest.approx([0.7, 0.3])
    assert not named.notes
    impossible = inject.estimate_frequencies([900, 100, 0], 0.3)
    assert impossible.value is None
    assert inject.estimate_frequencies([76, 24], 0.5).value == pytest.approx([1, 0])
    assert (impossible.high > 0).all()
    assert "cannot be trusted" in impossible.notes[0]


def test_blind_shares_get_only_the_identified_interval():
    found = inject.estimate_frequencies([6 * 10**11, 4 * 10**11], 0.8, None)
    assert found.value is None and not found.identifiable
    assert np.r_[found.low, found.high] == pytest.approx([0.5, 0.25, 0.75, 0.5], abs=1e-5)
    assert inject.estimate_frequencies([6, 4], 0.999999, None).value is None
    assert inject.estimate_frequencies([6, 4], 1, None).value == pytest.approx([0.6, 0.4])


def test_a_blind_mean_lies_between_the_trimmed_means():
    found = inject.estimate_mean(np.linspace(0, 1, 200_001), 0.8, None, bounds=(0, 1))
    assert found.value is None
    assert (found.low, found.high) == pytest.approx((0.4, 0.6), abs=0.003)
    assert inject.estimate_mean(np.zeros(100), 0.9, None, bounds=(0, 1)).high > 0.03


def mimicked(genuine, records, shift=3.0):
    random = np.random.default_rng(1)
    return random.normal(shift * (random.random(records) >= genuine))


def test_maximum_likelihood_beats_the_median_under_a_mimic():
    values = mimicked(0.6, 20_000)
    found = inject.estimate_mean(1e6 + values, 0.6, None, family=stats.norm)
    assert abs(found.value - 1e6) < 0.05 and np.median(values) > 0.8
    assert found.high - found.low < 0.06


def test_a_mimic_of_half_the_records_is_not_identifiable():
    found = inject.estimate_mean(mimicked(0.5, 2000), 0.5, None, family="normal")
    assert found.value is None and found.low < 0 and found.high > 3
    x = np.linspace(-2, 2, 2000)
    line = inject.estimate_regression(x, x + mimicked(0.5, 2000), 0.5, None, family="linear")
    assert line.value is None and "half" in line.notes[0]


def test_near_one_half_the_interval_spans_both_members():
    found = inject.estimate_mean(mimicked(0.51, 300), 0.51, None, family="normal")
    assert found.low < 0 and found.high > 3 and "which member" in found.notes[-1]


@pytest.mark.parametrize("family", ["normal", "poisson", "exponential"])
def test_records_that_refute_their_family_get_only_the_blind_interval(family):
    random = np.random.default_rng(0)
    values = random.lognormal(np.where(random.random(3000) < 0.7, 3, 4), 0.6).round()
    found = inject.estimate_mean(values, 0.7, None, family=family)
    assert found.value is None and f"two {family}" in found.notes[0]
    assert found.low < np.exp(3.18) < found.high


def test_rounding_or_a_skewed_member_that_stands_alone_refutes_nothing():
    rounded = (1.5 * mimicked(0.7, 20_000)).round()
    assert abs(inject.estimate_mean(rounded, 0.7, None, family="normal").value) < 0.06
    random = np.random.default_rng(0)
    apart = np.r_[random.exponential(1, 2100), random.normal(30, 1, 900)]
    assert inject.estimate_mean(apart, 0.7, None, family="normal").value == pytest.approx(1, 0.1)


def test_decoys_that_are_not_there_give_no_estimate():
    random = np.random.default_rng(0)
    x, skewed = random.normal(size=3000), random.lognormal(3, 0.6, 3000)
    for found in (
        inject.estimate_mean(skewed, 0.9, "uniform", bounds=(0, 300)),
        inject.estimate_mean(skewed, 0.5, 150, bounds=(0, 300)),
        inject.estimate_mean(skewed, 0.7, None, family="uniform"),
    ):
        assert found.value is None and found.low < skewed.mean() < found.high
    for family in ("linear", "uniform"):
        assert inject.estimate_regression(x, x + skewed, 0.7, None, family=family).value is None


@pytest.mark.parametrize("steps", [2, 5, 8, 9, 11, 14, 41, 101])
def test_uniform_decoys_on_any_grid_are_not_refuted(steps):
    values = np.r_[np.zeros(10_000 * steps), np.repeat(np.linspace(0, 1, steps), 10_000)]
    values = np.random.default_rng(0).permutation(values)
    found = inject.estimate_mean(values, 0.5, "uniform", bounds=(0, 1))
    assert found.value == pytest.approx(0, abs=1e-9)


def test_a_mean_that_falls_past_its_bounds_by_chance_keeps_an_interval():
    values = np.r_[np.zeros(785), np.ones(215)]
    found = inject.estimate_mean(values, 0.5, "uniform", bounds=(0, 1))
    assert found.value == found.low == 0 and found.high > 0.02


def test_a_line_that_nothing_fixes_gets_no_estimate():
    random = np.random.default_rng(0)
    x, y = random.uniform(0, 1, (2, 200))
    box = inject.DecoyRows.uniform([(0, 1), (0, 1)])
    for found in (
        inject.estimate_regression(x, y, 0.99, None),
        inject.estimate_regression(x, y, 0.02, box),
        inject.estimate_regression(x, y, [0.02, 0.5], box),
    ):
        assert found.value is None and np.isinf(found.high).all()


@pytest.mark.parametrize("family", ["linear", "uniform"])
def test_blind_lines_survive_large_offsets_and_little_noise(family):
    random = np.random.default_rng(0)
    year = random.uniform(1990, 2020, 4000)
    planted = (
        random.uniform(-2e4, 6e4, 4000) if family == "uniform" else random.normal(9e3, 50, 4000)
    )
    y = np.where(
        random.random(4000) < 0.7, 1000 * (year - 1990) + random.normal(size=4000), planted
    )
    found = inject.estimate_regression(year, y, 0.7, None, family=family)
    assert found.value == pytest.approx([-1_990_000, 1000], rel=1e-4)


def test_clean_data_gives_ordinary_least_squares():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    assert inject.estimate_regression(x, y, 1, None).value == pytest.approx(
        np.polyfit(x, y, 1)[::-1]
    )
    flat = inject.estimate_regression(x, np.full(50, 0.1), 0.5, None, family="uniform")
    assert flat.value == pytest.approx([0.1, 0])


def test_weights_move_a_blind_fit_as_repeated_rows_do():
    values = mimicked(0.7, 400)
    weights = np.where(np.arange(400) < 100, 3, 1)
    weighted = inject.estimate_mean(values, 0.7, None, family="normal", weights=weights)
    repeated = inject.estimate_mean(np.repeat(values, weights), 0.7, None, family="normal")
    assert weighted.value == pytest.approx(repeated.value, abs=0.005)
    assert weighted.high - weighted.low > repeated.high - repeated.low


TEN = np.arange(10.0)
MANY = np.arange(100.0)


@pytest.mark.parametrize("share", [0, -0.1, 1.5, 75, float("nan"), "half", None])
def test_shares_outside_the_unit_interval(share):
    for call in (
        lambda: inject.estimate_frequencies([1, 2], share),
        lambda: inject.estimate_mean(TEN, share, 0.0),
        lambda: inject.estimate_regression(TEN, TEN, share, 0.0),
        lambda: inject.divergence([1, 0], [0, 1], share),
        lambda: inject.frequency_bound(10, share),
    ):
        with pytest.raises(InputError, match=r"share must lie in \(0, 1\]"):
            call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: inject.estimate_frequencies([], 0.5), "empty"),
        (lambda: inject.estimate_frequencies([0, 0], 0.5), "all zero"),
        (lambda: inject.estimate_frequencies([3, -1], 0.5), "negative"),
        (lambda: inject.estimate_frequencies([0.4, 0.6], 0.5), "whole numbers"),
        (lambda: inject.estimate_frequencies(["a", "b"], 0.5), "must be numbers"),
        (lambda: inject.estimate_frequencies([[1, 2]], 0.5), "dimension"),
        (lambda: inject.estimate_frequencies([1, 2], 0.5, "mimic"), "names no distribution"),
        (lambda: inject.estimate_frequencies([1, 2], 0.5, {"a": 1}), "by name"),
        (lambda: inject.estimate_frequencies([1, 2], 0.5, confidence=95), "below 1"),
        (lambda: inject.estimate_mean([1, np.nan], 0.5, 0), "entry 1 is nan"),
        (lambda: inject.estimate_mean([1], 0.5, 0), "more than 1"),
        (lambda: inject.estimate_mean(TEN, 0.5, "uniform"), "`bounds`"),
        (lambda: inject.estimate_mean(TEN, 0.5, 0, bounds=(0, 5)), "outside the bounds"),
        (lambda: inject.estimate_mean(TEN, 0.5, 0, bounds=(9, 0)), "lower one first"),
        (lambda: inject.estimate_mean(TEN, 0.5, stats.cauchy()), "finite mean"),
        (lambda: inject.estimate_mean(TEN, 0.5, 0, family="normal"), "not both"),
        (lambda: inject.estimate_mean(TEN, 0.6, None, family="normal"), "at least 40"),
        (lambda: inject.estimate_mean(MANY % 2, 0.6, None, family="normal"), "not identifiable"),
        (lambda: inject.estimate_mean(MANY / 3, 0.6, None, family="poisson"), "whole numbers"),
        (lambda: inject.estimate_mean(-MANY, 0.6, None, family="exponential"), "negative"),
        (lambda: inject.estimate_regression(TEN, MANY, 0.5, 0), "10 rows"),
        (lambda: inject.estimate_regression(0 * TEN + 0.1, TEN, 0.5, 0), "constant"),
        (lambda: inject.estimate_regression(np.c_[TEN, 2 * TEN], TEN, 0.5, 0), "combination"),
        (lambda: inject.estimate_regression(TEN, TEN, [0.5, 0.5], 0), "DecoyRows"),
        (lambda: inject.estimate_regression(TEN, TEN, 0.5, "uniform"), "DecoyRows.uniform"),
        (lambda: inject.estimate_regression(TEN, TEN, 0.5, 0, family="linear"), "not both"),
        (lambda: inject.estimate_regression(TEN, TEN, 0.5, inject.DecoyLine([1])), "2 coeff"),
        (lambda: inject.estimate_regression(TEN, TEN, 0.5, inject.DecoyRows([1], [[1]])), "2 col"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(InputError, match=words):
        call()
