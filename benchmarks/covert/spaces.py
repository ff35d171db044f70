"""R² on real design spaces, beside ridge, boosting and extra trees fitted to the same rows.

Rows come from `covert.design`, or with --uniform are drawn at random and given to `covert.fit`.
R² is over 2,000 other rows of the table. Times are CPU seconds of the analysis.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, GradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from chary import covert
from chary.covert.space import bits

LINES = [
    *(
        (name, rows)
        for name in ("suzuki", "direct_arylation", "pard3", "dune")
        for rows in (96, 384)
    ),
    ("gb1", 384),
    ("avgfp", 384),
    ("x264", 96),
]
TESTED = 2000


def peers():
    return [
        RidgeCV(np.logspace(-3, 3, 13)),
        GradientBoostingRegressor(n_estimators=300, max_depth=4, learning_rate=0.05, subsample=0.7),
        ExtraTreesRegressor(200, max_features=0.5),
    ]


def encoded(factors, codes):
    """One column a level, and for a numeric factor also its rank."""
    columns = [
        np.eye(size)[c][:, int(size == 2) :] for size, c in zip(factors.sizes, codes.T, strict=True)
    ]
    ranked = [at for at, size in enumerate(factors.sizes) if size > 2 and factors.numeric(at)]
    return np.hstack([*columns, codes[:, ranked]])


def r2(predicted, actual):
    return 1 - np.mean((predicted - actual) ** 2) / actual.var()


def one_run(table, space, count, uniform, rng):
    factors = table.factors
    study = None if uniform else covert.design(space, count)
    rows = rng.permutation(table.rows)[:count] if uniform else study.rows[study.order]
    codes = factors.unpack(rows)
    results, start = table(codes), time.process_time()
    finding = covert.fit(codes, results, factors=space) if uniform else study.analyze([results])
    seconds = time.process_time() - start

    others = rng.permutation(np.flatnonzero(~np.isin(bits.keys(table.rows), bits.keys(rows))))
    fresh, actual = factors.unpack(table.rows[others[:TESTED]]), table.values[others[:TESTED]]
    ours = finding.model.forecast(fresh)
    covered = np.mean((ours["low"] <= actual) & (actual <= ours["high"]))
    seen, unseen = encoded(factors, codes), encoded(factors, fresh)
    theirs = [r2(peer.fit(seen, results).predict(unseen), actual) for peer in peers()]
    return [*theirs, r2(ours["predicted"], actual), finding.held_out_r2, covered, seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--rows", type=int, help="only the lines of so many rows")
    parser.add_argument("--tables", nargs="+", help="only these")
    parser.add_argument("--uniform", action="store_true")
    arguments = parser.parse_args()
    print("table | rows | ridge | boosting | extra trees | Chary | reported | covered | seconds")
    ratios, gaps, rng = [], [], np.random.default_rng()
    for name, count in LINES:
        if arguments.rows not in (None, count) or name not in (arguments.tables or [name]):
            continue
        table = covert.Landscape.read(arguments.data / "spaces" / f"{name}.csv")
        space = table.space()
        runs = [one_run(table, space, count, arguments.uniform, rng) for _ in range(arguments.runs)]
        means = np.mean(runs, axis=0)
        print(name, count, *(f"{value:.3f}" for value in means), sep=" | ", flush=True)
        gaps.append(means[4] - means[3])
        ratios += [(1 - means[3]) / (1 - means[:3].max())] * (count == 384)
    if ratios:
        print(f"Unexplained variance at 384 rows, over the best peer's: {np.mean(ratios):.2f}")
    print(
        f"Reported less true R²: mean {np.mean(gaps):+.3f}, mean size {np.mean(np.abs(gaps)):.3f}"
    )


if __name__ == "__main__":
    main()
