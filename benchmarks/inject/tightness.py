"""The informed estimator's worst RMSE over the binary lower bound, and `plan` in simulation.

python -m benchmarks.inject.tightness
"""

import numpy as np
from scipy.stats import binom

from chary import inject
from chary.inject.estimators.frequencies import Tally, best_shares
from chary.inject.estimators.shrinkage import onto_simplex


def worst_rmse(records, genuine):
    """Exact, by summing over every count that has a chance, at each of 101 true shares."""
    truths = np.linspace(0, 1, 101)[:, None]
    counts = np.arange(records + 1)
    shares = np.column_stack([counts, records - counts]) / records
    estimates = onto_simplex((shares - (1 - genuine) / 2) / genuine)[:, 0]
    probe = round(records * (1 - genuine / 3) / 2)
    assert np.isclose(
        estimates[probe], inject.estimate_frequencies([probe, records - probe], genuine).value[0]
    )
    chances = binom.pmf(counts, records, genuine * truths + (1 - genuine) / 2)
    return np.sqrt((chances * (estimates - truths) ** 2).sum(axis=1).max())


def planned_over_target(categories, epsilon, error, runs, random):
    """The worst share's simulated RMSE over the target, from one category to all.

    Among the truths are lone shares near the noise, which shrinkage pulls hardest. A hyperplane's
    counts are simulated as independent.
    """
    plan = inject.plan(categories, epsilon=epsilon, error=error)
    (floor, slope), records, worst = plan.scheme.rates, plan.records, 0.0
    truths = [(np.arange(categories) < k) / k for k in {1, 2, min(3, categories), categories}]
    for lone in plan.scheme.noise(records) * np.array([3, 5]):
        truths.append(np.r_[1 - lone, lone, np.zeros(categories - 2)])
    for truth in truths:
        if plan.scheme.spread:
            counts = random.binomial(records, floor + slope * truth, (runs, categories))
        else:
            counts = random.multinomial(records, floor + slope * truth, runs)
        estimates = [best_shares(Tally(each / records, records, floor, slope)) for each in counts]
        squares = np.square(estimates - truth)
        for share in np.unique(truth):
            worst = max(worst, np.sqrt(squares[:, truth == share].mean()))
    return worst / error


def main():
    shares = (0.05, 0.1, 0.3, 0.5, 0.75, 0.9, 1.0)
    print("RMSE over the bound\n" + f"{'n':>8}" + "".join(f"{share:>7}" for share in shares))
    for records in (1, 2, 3, 5, 10, 30, 100, 1000, 10_000, 100_000):
        ratios = [worst_rmse(records, s) / inject.frequency_bound(records, s).rmse for s in shares]
        print(f"{records:>8}" + "".join(f"{ratio:7.2f}" for ratio in ratios))

    random, levels = np.random.default_rng(0), (0.5, 1, 2, 4, 8)
    print("\nSimulated RMSE over a target of 0.02, in 500 runs")
    print(f"{'K':>8}" + "".join(f"{f'ε={epsilon}':>7}" for epsilon in levels))
    for categories in (2, 5, 14, 100, 1000):
        ratios = [planned_over_target(categories, e, 0.02, 500, random) for e in levels]
        print(f"{categories:>8}" + "".join(f"{ratio:7.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
