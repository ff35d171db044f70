"""R² over three measured landscapes, by `chary covert simulate` and by Lasso on as many rows."""

import argparse
import itertools
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV

from chary.covert.space import bits

BUDGETS = {
    "poelwijk2019": (96, 384),
    "llvm": (96, 200, 384),
    "phillips2021_cr9114_h3": (96, 384, 1500),
}
LASSO_DEGREE = 4


def chary(path, budget, runs):
    """Each run's R² over the whole table, and the held-out R² that it reported."""
    command = [Path(sys.executable).with_name("chary"), "covert", "simulate", "--table", path]
    options = f"--budget {budget} --labs 2 --runs {runs} --json".split()
    found = json.loads(subprocess.check_output([*command, *options]))["runs"]
    return np.array([[run["r2"], run["held_out_r2"]] for run in found]).T


def lasso(table, budget, rng):
    """Cross-validated Lasso on every term up to degree 4, from uniform rows."""
    rows, values = table[:, :-1].astype(np.uint8), table[:, -1]
    factors = range(rows.shape[1])
    terms = [t for d in range(1, LASSO_DEGREE + 1) for t in itertools.combinations(factors, d)]
    drawn = rng.integers(len(rows), size=budget)
    features = bits.signs(bits.pack(rows[drawn].T), terms, budget).T.astype(float)
    fit = LassoCV(cv=5, tol=1e-3).fit(features, values[drawn])
    kept = np.flatnonzero(fit.coef_)
    signs = bits.signs(bits.pack(rows.T), [terms[at] for at in kept], len(rows))
    return 1 - np.mean((fit.intercept_ + fit.coef_[kept] @ signs - values) ** 2) / values.var()


def mean(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=10, help="four times as many at 96 rows")
    parser.add_argument("--lasso", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng = np.random.default_rng()
    gaps = []
    print("landscape | rows | runs | Chary | Lasso | reported less true (± a standard error)")
    for name, budgets in BUDGETS.items():
        path = arguments.data / "landscapes" / f"{name}.csv"
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        for budget in budgets:
            runs = arguments.runs * (4 if budget < 100 else 1)
            true, reported = chary(path, budget, runs)
            peer = mean([lasso(table, budget, rng) for _ in range(runs)]) if arguments.lasso else ""
            gaps.append(np.mean(reported - true))
            cells = name, budget, runs, mean(true), peer, mean(reported - true)
            print(*cells, sep=" | ", flush=True)
    print(f"Reported less true: mean {np.mean(gaps):.3f}, mean size {np.mean(np.abs(gaps)):.3f}")


if __name__ == "__main__":
    main()
