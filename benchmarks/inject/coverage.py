"""Coverage and width of the 95% intervals, for each estimator and attack.

python -m benchmarks.inject.coverage
"""

import argparse
import re

import numpy as np
from scipy.stats import binom

from benchmarks.inject.scenarios import SCENARIOS, is_narrow, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the scenarios whose name matches this")
    options = parser.parse_args()
    entries = sum(scenario.truth.size for scenario in SCENARIOS.values())
    # One-sided, and corrected so that exact intervals pass all entries 99 times in 100.
    least = binom.ppf(0.01 / entries, options.runs, 0.95)
    print(f"{entries} entries; each must be covered in {least:.0f} of {options.runs} runs")
    for name, scenario in SCENARIOS.items():
        if re.search(options.only, name):
            outcome = simulate(scenario, options.runs)
            low, high = np.array([outcome.covered.min(), outcome.covered.max()]) / options.runs
            narrow = is_narrow(name, outcome)
            verdict = "ok" if outcome.covered.min() >= least and narrow else "FAILS"
            width = f"width {outcome.width.max():.2f}"
            print(f"{name:48} coverage {low:.3f} to {high:.3f}  {width}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
