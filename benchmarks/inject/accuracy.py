"""Adult's occupation column through `mix` and `estimate`, beside pure-ldp's direct encoding.

python -m benchmarks.inject.accuracy --data DIR
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.inject import peer
from chary import inject
from chary.core.tables import read_table

COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of adult.data")
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    table = read_table(options.data / "adult.data", names=COLUMNS.split()).select(["occupation"])
    names, codes = np.unique(table.text("occupation"), return_inverse=True)
    truth, from_one = np.bincount(codes) / len(codes), (codes + 1).tolist()
    print(f"{len(codes):,} records, {len(names)} categories, {options.runs} runs")
    for epsilon in (0.5, 1.0, 2.0, 4.0):
        errors = []
        for _ in range(options.runs):
            mixed = inject.mix(table, {"occupation": names}, epsilon=epsilon, replace=True)
            ours = inject.estimate(mixed.columns, "occupation", recipe=mixed.recipe)
            server = peer.collect(from_one, len(names), epsilon)
            theirs = peer.shares(server), peer.shares(server, peer.PROJECTED)
            errors.append(np.square([ours.overall.estimate.value, *theirs] - truth).mean(axis=1))
        ours, plain, projected = np.mean(errors, axis=0)
        print(
            f"ε = {epsilon}: mean squared error {ours:.3g}; {ours / plain:.2f} times pure-ldp's, "
            f"and {ours / projected:.2f} times its projected estimate's",
            flush=True,
        )


if __name__ == "__main__":
    main()
