import math

import numpy as np
import pytest
from scipy.stats import chisquare

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert import masked
from chary.covert.decoders import Goal, goldreich_levin
from chary.covert.masked.cover import mask_probes
from chary.covert.masked.security import STATISTICAL, decoding_bits
from chary.covert.options.request import MAX_CELLS
from chary.covert.space import bits
from tests.covert.meet_in_the_middle import pair_sums_to_a_relation

PARITY = Goal(4096, max_degree=64, max_terms=1, flip_rate=1 / 64)
TREE = Goal(1024, max_degree=8, max_terms=4)

# Factors, pivots, pivots a row, and the cheapest attack of cryptographic-estimators 2.1.1, as
# benchmarks.covert.security_estimate prints them.
REFERENCE = [
    (64, 128, 6, 21.61),
    (64, 512, 6, 29.06),
    (64, 4096, 6, 44.14),
    (256, 512, 6, 26.97),
    (256, 2048, 6, 35.00),
    (256, 16384, 6, 49.56),
    (1024, 2048, 6, 32.48),
    (1024, 8192, 6, 41.01),
    (1024, 65536, 6, 55.56),
    (4096, 8192, 6, 38.12),
    (4096, 32768, 6, 47.01),
    (4096, 262144, 6, 61.56),
    (64, 128, 12, 24.13),
    (256, 512, 12, 28.96),
    (1024, 2048, 12, 34.67),
    (4096, 8192, 12, 40.47),
    (4096, 65536, 32, 143.40),
    (4096, 46449, 36, 141.67),
    (4096, 30543, 43, 140.29),
    (1024, 65536, 21, 127.71),
]


@pytest.mark.parametrize(("factors", "pivots", "size", "reference"), REFERENCE)
def test_the_estimate_is_under_the_reference_and_near_it(factors, pivots, size, reference):
    assert reference - 14 < decoding_bits(factors, pivots, size) <= reference
    estimate = masked.estimate(factors, pivots, size, masked_rows=2**14)
    assert estimate.bits <= reference - 7 or estimate.attack == STATISTICAL


def test_no_more_pivots_than_factors_costs_one_elimination():
    assert masked.estimate(4096, 4096, 100, 1000).bits < 3 * math.log2(4096)


def test_uniform_outright_is_claimed_only_with_the_entropy_for_it():
    strong = masked.estimate(20, 65536, 32, 65536)
    entropy = math.log2(math.comb(65536, 32))
    assert strong.attack == STATISTICAL
    assert entropy == pytest.approx(20 + 2 * strong.bits + 2 * 17)
    assert masked.estimate(380, 65536, 32, 65536).attack != STATISTICAL


def shuffled_sheet(seed, factors, pivots, size, masked_rows):
    coins = Coins._seeded(seed)
    probes = bits.pack(coins.uniform((masked_rows, factors)) < 2 / factors)
    rows, _ = mask_probes(coins, probes, factors, pivots, size)
    return rows[coins.permutation(len(rows))]


@pytest.mark.parametrize("pivots", [512, 2048])
def test_meet_in_the_middle_breaks_a_weak_design_at_about_the_estimate(pivots):
    factors, masked_rows = 256, pivots // 16
    estimate = masked.estimate(factors, pivots, 3, masked_rows).bits
    limit = int(2 ** (estimate + 5) / factors)
    sums = [
        pair_sums_to_a_relation(
            np.random.default_rng(seed),
            shuffled_sheet(seed, factors, pivots, 3, masked_rows),
            factors,
            limit,
        )
        or math.inf
        for seed in range(5)
    ]
    # The lab pays for the shuffle and the probes, which the estimate leaves out.
    assert estimate <= math.log2(np.median(sums) * factors) <= estimate + 4


def test_the_same_effort_finds_nothing_in_a_stronger_design():
    sheet = shuffled_sheet(0, 256, 2048, 24, 128)
    assert pair_sums_to_a_relation(np.random.default_rng(0), sheet, 256, 1 << 20) is None


def test_a_relation_is_distinct_uniform_pivots_and_its_row_and_gives_back_the_probe():
    coins = Coins._seeded(0)
    probes = bits.uniform(coins, 20_000, 70)
    rows, members = mask_probes(coins, probes, 70, pivots=6, pivots_per_row=3)
    assert np.array_equal(bits.xor_rows(rows, members), probes)
    assert np.array_equal(members[:, -1], np.arange(6, 20_006))
    subsets, counts = np.unique(members[:, :3], axis=0, return_counts=True)
    assert len(subsets) == math.comb(6, 3) and np.diff(subsets).all()
    assert chisquare(counts).pvalue > 1e-6  # a correct cover fails once in a million runs


def test_the_plan_is_secure_and_spends_the_budget():
    plan = masked.plan(4096, PARITY, budget=100_000)
    assert plan.rows == 100_000 and plan.rows_needed <= 60_000
    assert plan.security >= 128
    found = masked.estimate(4096, plan.pivots, plan.pivots_per_row, plan.masked_rows)
    assert (found.bits, found.attack) == (plan.security, plan.attack)


def test_no_fixed_relation_size_needs_fewer_rows_than_the_planners():
    fewest = masked.plan(4096, PARITY).rows
    fixed = [masked.plan(4096, PARITY, pivots_per_row=size) for size in (28, 44, 80)]
    assert fewest <= min(plan.rows for plan in fixed) < max(plan.rows for plan in fixed)
    assert [plan.pivots_per_row for plan in fixed] == [28, 44, 80]


def test_an_unknown_number_of_terms_keeps_relations_small():
    assumed = masked.plan(1024, Goal(1024, 8), security=30, budget=300_000)
    stated = masked.plan(1024, Goal(1024, 8, 1), security=30, budget=300_000)
    assert assumed.pivots_per_row == 3 <= stated.pivots_per_row


def test_a_refusal_lists_what_would_work_and_it_does():
    with pytest.raises(masked.OutOfReach, match="128 bits") as refusal:
        masked.plan(1024, TREE, budget=1000, alternatives=["two labs: 800 rows"])
    first, *lower = str(refusal.value).split("\n  - ")[1:]
    assert first == "two labs: 800 rows" and lower
    for option in lower:
        security, rows = option.split("security=")[1].removesuffix(" rows").split("`): ")
        plan = masked.plan(1024, TREE, int(security), int(rows.replace(",", "")))
        assert plan.security >= int(security) and plan.rows >= plan.rows_needed
        assert plan.rows * 1024 <= MAX_CELLS


def test_a_budget_too_small_for_the_security_is_told_the_one_that_works():
    needed = masked.plan(4096, PARITY).rows
    with pytest.raises(masked.OutOfReach, match=f"a larger budget: {needed:,} rows"):
        masked.plan(4096, PARITY, budget=10_000)


def test_a_guarantee_gets_the_pivots_that_it_rests_on():
    goal = Goal(16, tau=0.8, delta=0.01)
    plan = masked.plan(16, goal, security=1)
    layout = plan.probing.layout
    assert plan.pivots >= goldreich_levin.pivots_needed(goal, plan.width, layout.repetitions)
    assert goldreich_levin.failure_bound(layout, 16, 0.8, plan.width, masked=True) <= 0.005
    with pytest.raises(masked.OutOfReach):
        masked.plan(16, goal, security=1, budget=plan.rows // 2)


@pytest.mark.parametrize("bad", [{"security": -1}, {"security": math.nan}, {"pivots_per_row": 2}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        masked.plan(4096, PARITY, **bad)
