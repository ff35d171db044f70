"""The informed estimator's worst RMSE over the binary lower bound, and `plan` in simulation.

python -m benchmarks.inject.tightness
"""

import numpy as np
from scipy.stats import binom

from chary import inject
from chary.inject.estimators.frequencies import onto_simplex


def worst_rmse(records, genuine):
    """Exact, by summing over every count that has a chance, at each of 101 true shares."""
    truths = np.linspace(0, 1, 101)[:, None]
    counts = np.arange(records + 1)
    shares = np.column_stack([counts, records - counts]) / records
    estimates = onto_simplex((shares - (1 - genuine) / 2) / genuine)[:, 0]
    probe = records // 3
    assert np.isclose(
        estimates[probe], inject.estimate_frequencies([probe, records - probe], genuine).value[0]
    )
    chances = binom.pmf(counts, records, genuine * truths + (1 - genuine) / 2)
    return np.sqrt((chances * (estimates - truths) ** 2).sum(axis=1).max())


def planned_over_target(categories, epsilon, error, runs, random):
    """The worst share's simulated RMSE over the target, among truths from one category to all."""
    plan = inject.plan(categories, epsilon=epsilon, error=error)
    planted, worst = (1 - plan.genuine) / categories, 0.0
    for occupied in {1, 2, min(3, categories), categories}:
        truth = (np.arange(categories) < occupied) / occupied
        counts = random.multinomial(plan.records, plan.genuine * truth + planted, runs)
        estimates = onto_simplex((counts / plan.records - planted) / plan.genuine)
        worst = max(worst, np.sqrt(np.square(estimates - truth).mean(axis=0).max()))
    return worst / error


def main():
    shares = (0.05, 0.1, 0.3, 0.5, 0.75, 0.9, 1.0)
    print("RMSE over the bound\n" + f"{'n':>8}" + "".join(f"{share:>7}" for share in shares))
    for records in (1, 2, 3, 5, 10, 30, 100, 1000, 10_000, 100_000):
        ratios = [worst_rmse(records, s) / inject.frequency_bound(records, s).rmse for s in shares]
        print(f"{records:>8}" + "".join(f"{ratio:7.2f}" for ratio in ratios))

    random, levels = np.random.default_rng(0), (0.5, 1, 2, 4, 8)
    print("\nSimulated RMSE over a target of 0.02, in 20,000 runs")
    print(f"{'K':>8}" + "".join(f"{f'ε={epsilon}':>7}" for epsilon in levels))
    for categories in (2, 3, 5, 14, 100):
        ratios = [planned_over_target(categories, e, 0.02, 20_000, random) for e in levels]
        print(f"{categories:>8}" + "".join(f"{ratio:7.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
