"""The impossibility theorem, on 1,024 uniform bits and a decision tree with a deep XOR."""

import argparse

import numpy as np

from chary import monitor


def tree(x):
    return (x[:, :5].sum(axis=1) + (x[:, 5:8].sum(axis=1) >= 2)).astype(int) % 2


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--bits", type=int, default=1024)
    options.add_argument("--design-queries", type=int, default=8000)
    options.add_argument("--trials", type=int, default=20)
    options.add_argument("--methods", default="default,prada,extraction,vardetect")
    options.add_argument("--report")
    arguments = options.parse_args()
    found = monitor.audit(
        tree,
        np.random.default_rng(0).integers(2, size=(10_000, arguments.bits), dtype=np.uint8),
        queries=1000,
        design_queries=arguments.design_queries,
        trials=arguments.trials,
        methods=arguments.methods.split(","),
    )
    for name, player in found.players.items():
        cells = (
            f"{method} {met.flagged}/{met.trials} at {met.queries_to_alarm}"
            for method, met in player.against.items()
        )
        print(f"{name:25} {player.queries:7,} queries, {player.fidelity:6.1%};", "; ".join(cells))
    print(f"Standard learners on honest rows reach {max(found.honest_curve.values()):.1%} at best.")
    print(found.advice, *found.notes, sep="\n")
    if arguments.report:
        found.report(arguments.report)
