"""The error of a bounded mean from `inject.scheme`, over that of the piecewise mechanism.

python -m benchmarks.inject.bounded_mean
"""

import numpy as np

from chary import inject

LOW, HIGH, RECORDS = 18, 99, 1_000_000
SHAPES = {
    "middle": lambda random: np.full(RECORDS, 0.5),
    "skewed": lambda random: random.beta(2, 5, RECORDS),
    "uniform": lambda random: random.random(RECORDS),
    "ends": lambda random: random.integers(0, 2, RECORDS),
}


def piecewise(values, epsilon, random):
    """Unbiased reports of values from -1 to 1 (Wang and others, 2019)."""
    odds = np.exp(epsilon / 2)
    reach = (odds + 1) / (odds - 1)
    left = (reach + 1) / 2 * values - (reach - 1) / 2
    near = left + (reach - 1) * random.random(len(values))
    far = (reach + 1) * random.random(len(values)) - reach
    far += (reach - 1) * (far >= left)
    return np.where(random.random(len(values)) < odds / (odds + 1), near, far)


def error_ratio(fractions, epsilon, random):
    """Both means average independent reports, so their errors are in the ratio of one report's."""
    scheme, values = (
        inject.scheme(within=(LOW, HIGH), epsilon=epsilon),
        LOW + (HIGH - LOW) * fractions,
    )
    reports, middle = scheme.randomize(values), (LOW + HIGH) / 2
    ours = middle + (scheme.numbers(reports) - middle) / scheme.genuine
    assert np.isclose(scheme.estimate(reports).value, ours.mean())
    theirs = middle + (HIGH - LOW) / 2 * piecewise(2 * fractions - 1, epsilon, random)
    return np.sqrt(np.square(ours - values).mean() / np.square(theirs - values).mean())


def main():
    random, levels = np.random.default_rng(0), (0.1, 0.5, 1, 2, 4, 8)
    print(f"{'RMSE ratio':>10}" + "".join(f"{f'ε={epsilon}':>7}" for epsilon in levels))
    for name, draw in SHAPES.items():
        ratios = [error_ratio(draw(random), epsilon, random) for epsilon in levels]
        print(f"{name:>10}" + "".join(f"{ratio:7.3f}" for ratio in ratios))


if __name__ == "__main__":
    main()
