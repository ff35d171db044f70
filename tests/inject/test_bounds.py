import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.inject.tightness import planned_over_target, worst_rmse
from chary import InputError, UnsafeParameters, inject
from chary.inject.bounds.minimax import cube_fano


def compositions(total, parts):
    rows = itertools.product(range(total + 1), repeat=parts - 1)
    return np.array([(*row, total - sum(row)) for row in rows if sum(row) <= total])


def minimax_risk(targets, mixtures, records):
    """The minimax risk over these hypotheses, from above and to 3%, with every sample enumerated.

    The Bayes risk of any prior lies below it, and the worst risk of that prior's estimator above.
    """
    samples = compositions(records, mixtures.shape[1])
    ways = math.factorial(records) / special.factorial(samples).prod(axis=1)
    chances = ways * (mixtures[:, None, :] ** samples).prod(axis=2)
    prior = np.full(len(targets), 1 / len(targets))
    for _ in range(5000):
        joint = prior[:, None] * chances
        guesses = joint.T @ targets / (joint.sum(axis=0)[:, None] + 1e-300)
        risks = (chances * np.square(guesses - targets[:, None]).mean(axis=2)).sum(axis=1)
        if risks.max() < 1.03 * prior @ risks:
            return risks.max()
        prior *= (risks / risks.max()) ** 0.3 + 1e-12
        prior /= prior.sum()
    raise AssertionError("the least favourable prior was not found")


def worst_decoys(pair, genuine):
    return inject.best_attack(pair, genuine, learner="blind").decoys


def test_the_enumeration_finds_the_known_minimax_risk_of_a_coin():
    coins = compositions(100, 2) / 100
    assert minimax_risk(coins, coins, 9) == pytest.approx(1 / (4 * (1 + 3) ** 2), rel=0.03)


@pytest.mark.parametrize("records", [1, 2, 5, 20])
@pytest.mark.parametrize("genuine", [0.1, 0.5, 0.8, 1.0])
def test_binary_bounds_never_exceed_the_minimax_risk(records, genuine):
    truths = compositions(100, 2) / 100
    for decoys in ([0.5, 0.5], [0.95, 0.05]):
        risk = minimax_risk(truths, genuine * truths + (1 - genuine) * np.array(decoys), records)
        assert 0.4 * risk < inject.frequency_bound(records, genuine, 2, decoys).risk <= risk + 1e-12
    blind = inject.frequency_bound(records, genuine, 2, None)
    truths = np.vstack([truths[::5], [(share, 1 - share) for share in blind.hardest]])
    planted = [*np.eye(2), *worst_decoys(truths[-2:], genuine)]
    mixtures = np.vstack([genuine * truths + (1 - genuine) * decoys for decoys in planted])
    assert blind.risk <= minimax_risk(np.tile(truths, (4, 1)), mixtures, records) + 1e-9


@pytest.mark.parametrize(("categories", "records"), [(3, 1), (3, 6), (4, 1), (4, 4)])
@pytest.mark.parametrize("genuine", [0.3, 0.9])
def test_bounds_on_more_categories_never_exceed_the_minimax_risk(categories, records, genuine):
    truths = compositions(8, categories) / 8
    risk = minimax_risk(truths, genuine * truths + (1 - genuine) / categories, records)
    assert 0.2 * risk < inject.frequency_bound(records, genuine, categories).risk <= risk


@pytest.mark.parametrize("genuine", [0.3, 0.8])
def test_family_bounds_never_exceed_the_minimax_risk(genuine):
    def family(chance):
        return stats.binom.pmf(range(3), 2, chance)

    chances = np.linspace(0.1, 0.9, 21)
    members, decoys = np.array([family(chance) for chance in chances]), np.array([0.2, 0.2, 0.6])
    worst = worst_decoys(members[[0, -1]], genuine)
    for told, planted in ((decoys, [decoys]), ("mimic", members), (None, [*np.eye(3), *worst])):
        mixtures = np.vstack([genuine * members + (1 - genuine) * each for each in planted])
        risk = minimax_risk(np.tile(chances, len(planted))[:, None], mixtures, 5)
        assert 0 < inject.family_bound(family, (0.1, 0.9), 5, genuine, told).risk <= risk + 1e-9


def test_the_talks_le_cam_bound_is_twice_too_large():
    coins = np.array([[0.49, 0.51], [0.51, 0.49]])
    kl, risk = special.rel_entr(*coins).sum(), minimax_risk(coins, coins, 1)
    printed = 0.02**2 * (0.5 - math.sqrt(kl) / (2 * math.sqrt(2)))
    assert inject.le_cam(0.02, kl, 1) <= risk < printed
    assert printed == pytest.approx(2 * inject.le_cam(0.02, kl, 1))


def test_fano_holds_on_a_packing_and_is_not_vacuous():
    corners = np.eye(6)
    mixtures = 0.2 * corners + 0.8 / 6
    mean_kl = np.mean([special.rel_entr(a, b).sum() for a in mixtures for b in mixtures])
    bound = inject.fano(math.sqrt(2), mean_kl, 2, 6)
    assert 0 < bound <= 6 * minimax_risk(corners, mixtures, 2)


def test_fano_on_a_cube_grows_with_its_dimension():
    assert cube_fano(1, 0, 100_000) == pytest.approx(10 * cube_fano(1, 0, 10_000), rel=0.25)
    assert cube_fano(1, 0, 100_000) < 100_000 / 4


@pytest.mark.parametrize("records", [2, 10, 300, 5000])
@pytest.mark.parametrize("genuine", [0.05, 0.3, 0.75, 1.0])
def test_the_informed_estimator_is_within_1_8_times_the_bound(records, genuine):
    assert 1 <= worst_rmse(records, genuine) / inject.frequency_bound(records, genuine).rmse <= 1.8


def test_a_blind_learner_has_a_floor_at_any_sample_size():
    assert inject.frequency_bound(10**12, 0.8, 2, None).rmse == pytest.approx(0.125, rel=0.02)
    assert inject.frequency_bound(10**12, 0.8).rmse < 1e-6


def test_against_a_mimic_the_error_falls_only_as_the_sixth_root_of_the_records():
    few, many = (inject.mean_bound(n, 0.7, "mimic", within=(0, 10)).rmse for n in (200, 200_000))
    assert few / many == pytest.approx(1000 ** (1 / 6), rel=0.15)


def test_without_decoys_the_bounds_are_the_normal_variance_over_e():
    mean = inject.mean_bound(400, 1, None, within=(-5, 5), noise=2)
    assert mean.risk == pytest.approx(4 / 400 / math.e, rel=0.01)
    assert mean.effective_records == pytest.approx(400)
    line = inject.regression_bound(400, 1, "mimic", features=3, noise=2)
    assert line.risk == pytest.approx(4 / 400 / math.e, rel=0.03)
    assert 0 < line.fano < line.assouad


@pytest.mark.parametrize(
    "problem",
    [
        inject.FrequencyProblem(6),
        inject.FrequencyProblem(2, "unrestricted"),
        inject.MeanProblem((0, 6)),
        inject.MeanProblem((0, 6), attack="mimic"),
        inject.MeanProblem((0, 6), attack="unrestricted"),
        inject.RegressionProblem(2),
        inject.RegressionProblem(1, attack="mimic"),
    ],
    ids=repr,
)
def test_no_estimator_beats_its_bound_in_simulation(problem, monkeypatch):
    monkeypatch.setattr("chary.inject.bounds.curves._CELLS_PER_POINT", 700_000)
    [point] = inject.error_curve(problem, [(200, 0.7)])
    assert point.bound.rmse < point.simulated < 8 * point.bound.rmse
    assert point.bound.effective_records <= 0.7 * 200


def test_what_cannot_be_simulated_still_has_a_bound():
    unrestricted = inject.RegressionProblem(1, attack="unrestricted")
    points = inject.error_curve(unrestricted, [(100, 0.7)])
    points += inject.error_curve(
        inject.MeanProblem((0, 1), attack="mimic"), [(3, 0.7), (10**9, 0.7)]
    )
    assert all(point.simulated is None and point.bound.rmse > 0 for point in points)


@pytest.mark.parametrize("categories", [2, 5, 40])
@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_a_plan_meets_its_target_and_wastes_little(categories, epsilon):
    # 300 runs estimate an RMSE to 4%, so a right plan fails once in a million times.
    ratio = planned_over_target(categories, epsilon, 0.02, 300, np.random.default_rng(0))
    assert 0.6 < ratio < 1.2


@pytest.mark.parametrize("replace", [True, False])
def test_a_plan_for_a_mean_meets_its_target(replace):
    random = np.random.default_rng(0)
    plan = inject.plan(bounds=(0, 10), genuine=0.6, error=0.5, replace=replace)
    real = random.random((2000, plan.rows)) < 0.6
    values = np.where(
        real, 10 * random.integers(0, 2, real.shape), random.uniform(0, 10, real.shape)
    )
    errors = [inject.estimate_mean(row, 0.6, "uniform", bounds=(0, 10)).value - 5 for row in values]
    assert plan.epsilon is None
    assert 0.35 < np.sqrt(np.mean(np.square(errors))) < 0.5


def test_any_two_quantities_of_a_plan_give_the_third():
    sized = inject.plan(7, epsilon=1.5, error=0.01)
    assert inject.plan(7, records=sized.records, error=0.01).epsilon == pytest.approx(1.5, rel=1e-4)
    assert 0.00999 < inject.plan(7, records=sized.records, genuine=sized.genuine).error <= 0.01


def test_plans_that_cannot_be_made():
    with pytest.raises(InputError, match="takes 2,500 records"):
        inject.plan(2, records=100, error=0.01)
    with pytest.raises(InputError, match="exactly two"):
        inject.plan(2, genuine=0.5, epsilon=1)
    with pytest.raises(InputError, match="either"):
        inject.plan(error=0.1, genuine=0.5)
    with pytest.raises(InputError, match="would take over"):
        inject.plan(2, error=1e-200, genuine=0.5)
    with pytest.raises(UnsafeParameters, match="appended rows"):
        inject.plan(2, epsilon=1, error=0.1, replace=False)
