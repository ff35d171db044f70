"""The impossibility theorem, on 1,024 uniform bits and a decision tree with a deep XOR.

First a whole audit with few trials, then many of the two clients that the theorem compares.
"""

import argparse

import numpy as np

from chary import monitor
from chary.core.report import canvas, save_figure
from chary.monitor.auditing import designs, extractors
from chary.monitor.auditing.report import draw_fidelity
from chary.monitor.auditing.running import _alarms
from chary.monitor.auditing.target import Target
from chary.monitor.options import METHODS


def tree(x):
    return (x[:, :5].sum(axis=1) + (x[:, 5:8].sum(axis=1) >= 2)).astype(int) % 2


def whole_audit(traffic, queries, picture):
    found = monitor.audit(tree, traffic, queries=1000, design_queries=queries, trials=2)
    for name, player in found.players.items():
        cells = (
            f"{method} {met.flagged}/{met.trials} at {met.queries_to_alarm}"
            for method, met in player.against.items()
        )
        print(f"{name:25} {player.queries:7,} queries, {player.fidelity:6.1%};", "; ".join(cells))
    print(f"Standard learners on honest rows reach {max(found.honest_curve.values()):.1%} at best.")
    print(found.advice, *found.notes, sep="\n", flush=True)
    if picture:
        with canvas(height=4.2) as figure:
            draw_fidelity(found, figure)
            save_figure(figure, picture)


def honest_against_masked(traffic, queries, trials):
    target = Target(tree, traffic, None, np.random.default_rng(0))
    monitors = {
        method: monitor.calibrate(target.calibration, target.answers, method=method).calibration
        for method in METHODS
    }
    flagged, fidelities = {"honest": [], "masked": []}, []
    for _ in range(trials):
        masked = designs.masked(designs.Sought(8, 4), target, queries)
        fidelities.append(masked.copy(masked.size))
        for name, run in (("honest", extractors.honest_data(target, queries)), ("masked", masked)):
            flagged[name].append(np.isfinite(list(_alarms(monitors, target, run).values())))
    for name, runs in flagged.items():
        counts = dict(zip(monitors, np.sum(runs, axis=0).tolist(), strict=True))
        print(f"{name} clients flagged, of {trials}: {counts}")
    print(f"The masked design's fidelity: {min(fidelities):.1%} to {max(fidelities):.1%}")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--queries", type=int, default=8000)
    options.add_argument("--trials", type=int, default=5)
    options.add_argument("--picture")
    arguments = options.parse_args()
    traffic = np.random.default_rng(0).integers(2, size=(10_000, 1024), dtype=np.uint8)
    whole_audit(traffic, arguments.queries, arguments.picture)
    honest_against_masked(traffic, arguments.queries, arguments.trials)
