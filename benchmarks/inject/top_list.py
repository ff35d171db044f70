"""How often a top list errs, and how many of the ten commonest categories it finds.

python -m benchmarks.inject.top_list
"""

import numpy as np

from chary import inject


def errs(listed, shares):
    """Whether it names a share that is not above the average, and whether it misstates anything."""
    truth = shares[[item.position for item in listed]]
    false = (truth <= 1 / len(shares)).any()
    return false, false or any(
        not item.low <= share <= item.high or (shares > share).sum() >= item.worst_rank
        for item, share in zip(listed, truth, strict=True)
    )


def simulate(shares, epsilon, records, runs, random):
    scheme, outcomes = inject.scheme(len(shares), epsilon=epsilon), []
    for _ in range(runs):
        codes = np.repeat(np.arange(len(shares)), random.multinomial(records, shares))
        listed = scheme.estimate(scheme.randomize(codes)).top()
        outcomes.append([*errs(listed, shares), sum(item.position < 10 for item in listed)])
    return np.mean(outcomes, axis=0)


def main():
    random = np.random.default_rng(0)
    for categories, records, runs in ((10, 2000, 1000), (1000, 20_000, 500), (40_000, 10**6, 200)):
        for name, exponent in (("even", 0), ("Zipf", 1)):
            shares = np.arange(1.0, categories + 1) ** -exponent
            for epsilon in (1, 4):
                false, wrong, found = simulate(
                    shares / shares.sum(), epsilon, records, runs, random
                )
                print(
                    f"{categories:>6} {name} ε={epsilon}, {runs} runs: false item in {false:.3f}, "
                    f"any misstatement in {wrong:.3f}, {found:.1f} of the top ten",
                    flush=True,
                )


if __name__ == "__main__":
    main()
