"""The median number of queries to an alarm on MNIST, fresh and after 5,000 honest queries."""

import numpy as np

from benchmarks.monitor.data import Mnist, parser
from chary import monitor
from chary.monitor.auditing.extractors import boundary_search
from chary.monitor.auditing.target import Target

LENGTH = 400
rng = np.random.default_rng(0)


def attacks(mnist, data):
    photos = np.load(data / "cifar10_test_jpeg.npz")["x"][:, 2:30, 2:30].mean(axis=3) / 255
    target = Target(mnist.labels, mnist.test, None, rng)

    def ten_images():
        return rng.choice(rng.choice(mnist.test, 10, replace=False), LENGTH)

    def edited(sd):
        return (ten_images() + sd * rng.normal(size=(LENGTH, 784))).clip(0, 1)

    def walk():
        rows = list(rng.choice(mnist.test, 10))
        while len(rows) < LENGTH:
            step = 0.1 * rng.choice([-1, 1], 784)
            rows.append((rows[rng.integers(len(rows))] + step).clip(0, 1))
        return np.array(rows)

    return {
        "uniform noise": lambda: rng.random((LENGTH, 784)),
        "near-duplicates": lambda: edited(0.02),
        "near-duplicates, mixed sizes": lambda: edited(10 ** rng.uniform(-2.5, -1, (LENGTH, 1))),
        "near-duplicates, ink only": lambda: ten_images() * rng.uniform(0.95, 1, (LENGTH, 784)),
        "out of domain (CIFAR-10)": lambda: rng.choice(photos, LENGTH, replace=False),
        "boundary search, bisection": lambda: boundary_search(target, LENGTH).sheets[0],
        "boundary search, steps": walk,
    }


def queries_to_alarm(watch, mnist, model, attack, honest):
    watch, past = watch.using(), mnist.test[rng.permutation(10_000)[:honest]]
    if honest:
        watch.observe("thief", past, model(past))
    rows = attack().reshape(LENGTH, 784)
    return (watch.observe("thief", rows, model(rows)).alarm_at or np.inf) - honest


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--trials", type=int, default=31)
    arguments = options.parse_args()
    mnist = Mnist(arguments.data)
    columns = {
        "default": ("default", mnist.labels, 0),
        "after 5,000": ("default", mnist.labels, 5000),
        "probabilities": ("default", mnist.probabilities, 0),
        "PRADA": ("prada", mnist.labels, 0),
        "VarDetect": ("vardetect", mnist.labels, 0),
    }
    watches = {
        name: monitor.calibrate(mnist.train, model(mnist.train), method=method)
        for name, (method, model, _) in columns.items()
    }
    print(f"{'median (runs flagged)':30}" + "".join(f"{name:>15}" for name in columns))
    for name, attack in attacks(mnist, arguments.data).items():
        cells = []
        for column, (_, model, honest) in columns.items():
            runs = [
                queries_to_alarm(watches[column], mnist, model, attack, honest)
                for _ in range(arguments.trials)
            ]
            cells.append(f"{np.median(runs):g} ({np.isfinite(runs).sum()})")
        print(f"{name:30}" + "".join(f"{cell:>15}" for cell in cells), flush=True)

    watch = monitor.calibrate(mnist.train, mnist.labels(mnist.train), method="extraction")
    rows = mnist.test[rng.permutation(10_000)[:2000]]
    status = watch.observe("copier", rows, mnist.labels(rows))
    print(f"Extraction Monitor, on test images: alarm at {status.alarm_at}; {status.reason}")
