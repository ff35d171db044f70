"""Large rounds in the default mode, each in a process of its own.

Peak memory is that of the whole process: the coordinator, every client's keys, and one
client's update at a time.

python -m benchmarks.aggregate.scale
"""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from chary import aggregate
from chary.cli.common import aligned

# Clients, values, dropouts.
ROWS = [(1000, 100_000, 100), (5, 25_000_000, 0), (10, 25_000_000, 0)]


def measure(clients, values, dropouts):
    updates = aggregate.random_updates(clients, values)
    outcome = aggregate.simulate(updates, 1.0, dropouts=dict.fromkeys(range(dropouts), "upload"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    total = np.zeros(values)
    for client in outcome.included:
        total += updates[client]
    error = float(np.abs(outcome.mean - total / len(outcome.included)).max())
    costs = [outcome.client_seconds, outcome.server_seconds, round(peak), error]
    return [clients, f"{values:,}", dropouts, *costs, round(4 * clients * values / 2**20)]


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, *row).result() for row in ROWS]
    names = ["clients", "values", "dropouts", "client s", "server s", "peak MiB", "error"]
    print(*aligned([*names, "all updates MiB"], rows), sep="\n")


if __name__ == "__main__":
    main()
