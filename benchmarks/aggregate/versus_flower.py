"""One round beside Flower's SecAgg+, with the same neighbours, bound and weights.

python -m benchmarks.aggregate.versus_flower [--runs 3] [--row 0]
"""

import argparse
from functools import partial
from statistics import median

import numpy as np

from benchmarks.aggregate.flower_peer import secagg_plus
from chary import aggregate
from chary.cli.common import aligned

# Clients, neighbours, values, dropouts.
ROWS = [(10, 9, 100_000, 0), (20, 19, 1_000_000, 2), (100, 30, 100_000, 10)]
BOUND, WEIGHT = 8.0, 500
COSTS = ("client_seconds", "server_seconds", "upload_bytes")


def compare(clients, neighbours, values, dropouts, runs):
    updates = list(np.random.default_rng(0).standard_normal((clients, values), dtype=np.float32))
    leaving = dict.fromkeys(range(dropouts), "upload")
    threshold = (neighbours + 1) // 2 + 1
    ours = partial(
        aggregate.simulate,
        updates,
        BOUND,
        [WEIGHT] * clients,
        leaving,
        model=np.zeros_like(updates[0]),
    )
    contenders = {
        "Flower": partial(secagg_plus, updates, WEIGHT, dropouts, neighbours, threshold),
        "like Flower": partial(
            ours, coordinator="curious", group_size=1, neighbours=neighbours, threshold=threshold
        ),
        "default": ours,
    }
    outcomes = {name: [] for name in contenders}
    for _ in range(runs):
        for name, play in contenders.items():
            outcomes[name].append(play())
    costs = {
        name: np.array([median(getattr(each, cost) for each in played) for cost in COSTS])
        for name, played in outcomes.items()
    }
    for name, (client, server, upload) in costs.items():
        client_gain, server_gain, upload_gain = costs["Flower"] / costs[name]
        last = outcomes[name][-1]
        truth = np.mean([updates[client] for client in last.included], axis=0, dtype=np.float64)
        error = np.abs(last.mean - truth).max()
        yield [
            f"{clients}, {neighbours}, {values:,}, {dropouts}",
            name,
            len(last.included),
            f"{1e3 * client:.1f} ({client_gain:.1f}x)",
            f"{1e3 * server:.1f} ({server_gain:.0f}x)",
            f"{upload:,.0f} ({1 / upload_gain:.2f})",
            f"{error:.1e}",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--row", type=int, action="append", help="only this shape, from 0")
    options = parser.parse_args()
    runs, rows = options.runs, [ROWS[row] for row in options.row or range(len(ROWS))]
    names = [
        "clients, neighbours, values, dropouts",
        "",
        "in the sum",
        "client ms",
        "server ms",
        "bytes",
        "error",
    ]
    print(*aligned(names, [line for row in rows for line in compare(*row, runs)]), sep="\n")


if __name__ == "__main__":
    main()
