"""The best variant from 192 blind rows and twice 24 suggested ones, or from 480 at random."""

import argparse
from pathlib import Path

import numpy as np

from chary import covert


def campaign(table, space):
    study = covert.design(space, 192)
    results, own = [table(study.sheets[0])], []
    for _ in range(2):
        rows = study.analyze(results, own=own).suggest(24)
        own.append((rows, table(rows)))
    return max(values.max() for values in [*results, *(values for _, values in own)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    rng = np.random.default_rng()
    print("table | 240 rows with suggestions | 480 random rows | the table's best")
    for name in ("gb1", "pard3"):
        table = covert.Landscape.read(arguments.data / "spaces" / f"{name}.csv")
        space = table.space()
        ours = [campaign(table, space) for _ in range(arguments.runs)]
        blind = np.mean([rng.choice(table.values, 480, replace=False).max() for _ in range(2000)])
        found = f"{np.mean(ours):.3f} ± {np.std(ours, ddof=1) / len(ours) ** 0.5:.3f}"
        print(name, found, f"{blind:.3f}", f"{table.values.max():.3f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
