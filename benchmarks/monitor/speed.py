"""CPU time: MNIST beside the vectorised PRADA, a single query, and `scan` on growing logs."""

import tempfile
from pathlib import Path
from time import process_time

import numpy as np

from benchmarks.monitor.data import Adult, Mnist, parser
from chary import monitor

BATCH = 500


def seconds(watch, rows, answers, batch, client="timed"):
    start = process_time()
    for at in range(0, len(rows), batch):
        status = watch.observe(client, rows[at : at + batch], answers[at : at + batch])
    elapsed = process_time() - start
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
        """With 5,000 queries of history."""
        watch = watch.using(**options)
        seconds(watch, rows[:5000], answers[:5000], BATCH)
        return watch

    ours, theirs = np.median(
        [
            [
                seconds(primed(w), rows[5000:6000], answers[5000:6000], BATCH)
                for w in (default, prada)
            ]
            for _ in range(5)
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
                    single = seconds(watch, rows[5000:6000], answers[5000:6000], 1)
                print(f"One query, {name}: {single * 1e3:.2f} ms")

        adult = Adult(arguments.data)
        watch = monitor.calibrate(adult.train, adult.labels(adult.train))
        log = adult.test.assign(prediction=adult.labels(adult.test))
        with watch.using(state=Path(folder) / "adult") as stored:
            records, labels = log[:1300].to_dict("records"), log.prediction.to_numpy()
            seconds(stored, records[:300], labels[:300], 300)
            single = seconds(stored, records[300:], labels[300:1300], 1)
        print(f"One record of Adult, SQLite: {single * 1e3:.2f} ms")
        for count, clients in ((20_000, 200), (200_000, 200), (200_000, 2000), (200_000, 20_000)):
            lines = log.sample(count, replace=True, random_state=rng)
            lines.assign(client=rng.integers(clients, size=count)).to_csv(Path(folder) / "log.csv")
            start = process_time()
            monitor.scan(watch.using(), Path(folder) / "log.csv")
            print(f"scan of {count:,} rows, {clients:,} clients: {process_time() - start:.1f} s")
