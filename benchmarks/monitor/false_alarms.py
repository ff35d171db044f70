"""How often honest clients alarm, on MNIST and Adult, with false_alarm=0.01.

All the clients of one row share one monitor, so the cross-account test runs too.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import binom
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer

from benchmarks.monitor.data import Mnist, adult, parser
from chary import monitor
from chary.monitor.records.columns import RecordColumns

rng = np.random.default_rng(0)


def with_repeats(order):
    for place in np.flatnonzero(rng.random(len(order)) < 0.2):
        order[place] = order[rng.integers(place + 1)]
    return order


def measure(name, watch, rows, answers, orders):
    watch = watch.using()
    found = [watch.observe(n, rows[order], answers[order]) for n, order in enumerate(orders)]
    alarms, across = sum(s.alarm for s in found), sum(s.partner is not None for s in found)
    bound = int(binom.isf(0.05, len(found), 0.01))
    print(
        f"{name:52} {alarms:4} of {len(found):5,} (95% bound {bound}); cross-account {across}",
        flush=True,
    )


def honest_clients(name, watch, rows, answers, classes, clients):
    def drawn(count, length):
        return (rng.integers(len(rows), size=length) for _ in range(count))

    members = [np.flatnonzero(classes == label) for label in np.unique(classes)]
    one_class = (rng.choice(members[n % len(members)], 1000) for n in range(clients))
    for kind, orders in {
        "1,000 queries": drawn(clients, 1000),
        "10,000 queries": drawn(clients // 10, 10_000),
        "one class": one_class,
        "20% repeats": map(with_repeats, drawn(clients, 1000)),
    }.items():
        measure(f"{name}, {kind}", watch, rows, answers, orders)


def on_mnist(data, clients):
    mnist = Mnist(data)
    for name, model, count in (
        ("labels", mnist.labels, clients),
        ("probabilities", mnist.probabilities, clients // 5),
    ):
        watch, answers = monitor.calibrate(mnist.train, model(mnist.train)), model(mnist.test)
        honest_clients(f"MNIST {name}", watch, mnist.test, answers, mnist.digits, count)
        halves = (rng.permutation(5000) for _ in range(count // 20))
        measure(f"MNIST {name}, the first 5,000 test images", watch, mnist.test, answers, halves)
    answers = mnist.labels(mnist.test)
    for method in ("prada", "vardetect", "extraction"):
        watch = monitor.calibrate(mnist.train, mnist.labels(mnist.train), method=method)
        for kind, change in (("1,000 queries", np.asarray), ("20% repeats", with_repeats)):
            orders = (change(rng.permutation(10_000)[:1000]) for _ in range(clients // 20))
            measure(f"MNIST, {method}, {kind}", watch, mnist.test, answers, orders)


def on_adult(data, clients):
    (train, rich), (test, _) = adult(data / "adult.data"), adult(data / "adult.test")
    encoder = DictVectorizer(sparse=False).fit(train)
    model = HistGradientBoostingClassifier(random_state=0).fit(encoder.transform(train), rich)
    known, answers = (model.predict(encoder.transform(part)) for part in (train, test))

    def calibrated(customer):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "adult.jsonl"
            lines = (
                json.dumps({**record, **customer(record), "prediction": int(answer)}) + "\n"
                for record, answer in zip(train, known, strict=True)
            )
            log.write_text("".join(lines))
            watch = monitor.calibrate_log(log)
        return watch, watch.calibration.mapping.features(RecordColumns(test, "Adult"))

    watch, rows = calibrated(lambda record: {})
    honest_clients("Adult", watch, rows, answers, answers, clients)

    # Real customers are no random draws. Here each sends the rows of one occupation.
    jobs = np.array([str(record["occupation"]) for record in test])
    customers = {job: rng.permutation(np.flatnonzero(jobs == job)) for job in np.unique(jobs)}
    for job, order in customers.items():
        status = watch.using().observe(job, rows[order], answers[order])
        print(f"  {job:20} {len(order):5,} queries; alarm at {status.alarm_at}: {status.reason}")
    measure("Adult, a customer per occupation", watch, rows, answers, customers.values())
    watch, rows = calibrated(lambda r: {"client": f"{r['occupation']}-{rng.integers(10)}"})
    print(f"With customer ids: tolerance {watch.calibration.detector.tolerance}, {watch.held_out}")
    measure("Adult, a customer per occupation, fitted", watch, rows, answers, customers.values())


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--clients", type=int, default=1000)
    options.add_argument("--only", choices=["mnist", "adult"])
    arguments = options.parse_args()
    for name, run in {"mnist": on_mnist, "adult": on_adult}.items():
        if arguments.only in (None, name):
            run(arguments.data, arguments.clients)
