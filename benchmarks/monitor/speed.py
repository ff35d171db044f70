"""Queries a second on MNIST beside the vectorised PRADA, and the cost of a single query."""

import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.monitor.data import Mnist, parser
from chary import monitor

BATCH = 500


def seconds(watch, rows, answers, batch, client="timed"):
    start = perf_counter()
    for at in range(0, len(rows), batch):
        status = watch.observe(client, rows[at : at + batch], answers[at : at + batch])
    elapsed = perf_counter() - start
    if status.alarm:
        raise SystemExit("An honest client alarmed, and was no longer scored. Run again.")
    return elapsed / len(rows)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--redis", help="the URL of an empty Redis database, to time it too")
    arguments = options.parse_args()
    mnist, rng = Mnist(arguments.data), np.random.default_rng(0)
    known, order = mnist.labels(mnist.train), rng.permutation(10_000)
    rows, answers = mnist.test[order], mnist.labels(mnist.test)[order]
    default = monitor.calibrate(mnist.train, known)
    # A threshold that never alarms, since a flagged client would cost PRADA nothing.
    prada = monitor.calibrate(mnist.train, known, method="prada", threshold=0.01)

    def primed(watch, **options):
        """With 5,000 queries of history, and another account's queries to be paired with."""
        watch = watch.using(**options)
        seconds(watch, rows[:5000], answers[:5000], BATCH)
        watch.observe("other", mnist.train[:5000], known[:5000])
        return watch

    ours, theirs = np.median(
        [
            [
                seconds(primed(w), rows[5000:6000], answers[5000:6000], BATCH)
                for w in (default, prada)
            ]
            for _ in range(7)
        ],
        axis=0,
    )
    print(
        f"Batches of {BATCH}: {1 / ours:,.0f} queries/s; "
        f"PRADA {1 / theirs:,.0f}; {theirs / ours:.1f} times as many"
    )

    with tempfile.TemporaryDirectory() as folder:
        states = {"memory": ":memory:", "SQLite": Path(folder) / "state", "Redis": arguments.redis}
        for name, state in states.items():
            if state:
                with primed(default, state=state) as watch:
                    single = seconds(watch, rows[5000:7000], answers[5000:7000], 1)
                print(f"One query, {name}: {single * 1e3:.2f} ms")

    watch = default.using()
    for sent in range(10_000, 100_001, 10_000):
        each = seconds(watch, rows, answers, BATCH)
        if sent in (10_000, 20_000, 50_000, 100_000):
            print(f"Up to query {sent:7,}: {each * 1e6:.1f} µs a query")
