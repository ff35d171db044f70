"""When thieves are flagged, and how good their copy is then, beside PRADA and VarDetect.

A copy is the best of three standard learners. Its fidelity is that of the run with the median
alarm, or after all of its queries if that run was not flagged.
"""

from functools import cache, partial

import numpy as np

from benchmarks.monitor.data import Adult, Mnist, parser
from chary import monitor
from chary.monitor.auditing import extractors
from chary.monitor.auditing.extractors import Run, _learning_from, _uniform
from chary.monitor.auditing.tables import read_inputs
from chary.monitor.auditing.target import Target


def random_cells(target, count):
    """Honest rows in which a fifth of the cells are made random."""
    rows = target.honest(count)
    replaced = target.rng.random(rows.shape) < 0.2
    return _learning_from(target, np.where(replaced, _uniform(target, len(rows)), rows))


LENGTH = 1000
METHODS = ("default", "prada", "vardetect")
THIEVES = {
    "uniform noise": (extractors.random_inputs, 30),
    "a fifth of the cells random": (random_cells, 100),
    "boundary search": (extractors.boundary_search, 500),
    "Jacobian augmentation": (partial(extractors.jacobian_augmentation, seeds=100), 500),
    "random walk": (extractors.random_walk, 500),
    "independent columns": (extractors.independent_columns, 1000),
}
HIDING = {
    "noise, in a rare segment": (partial(extractors.in_rare_segment, extractors.random_inputs), 30),
    "a fifth random, in a rare segment": (
        partial(extractors.in_rare_segment, random_cells),
        100,
    ),
}
rng = np.random.default_rng(0)


def alarm(watch, target, run: Run):
    watch, (sheet,) = watch.using(), run.sheets
    for part in np.split(sheet, [50, 150, 500]):
        if at := watch.observe("thief", target.queries(part), target.ask(part)).alarm_at:
            return at
    return np.inf


def compare(name, target, honest, answers, thieves, runs):
    """The monitors are calibrated on `honest`. Thieves and fidelities use the target's own rows."""
    watches = {method: monitor.calibrate(honest, answers, method=method) for method in METHODS}
    print(f"{name}: guessing gives {target.chance:.0%}. Runs flagged, median alarm, fidelity then.")
    for thief, (extractor, within) in thieves.items():
        plays = [extractor(target, LENGTH) for _ in range(runs)]
        copy, cells = cache(lambda play, count, plays=plays: plays[play].copy(count)), []
        for method, watch in watches.items():
            alarms = np.array([alarm(watch, target, play) for play in plays])
            middle = int(np.argsort(alarms, kind="stable")[runs // 2])
            fidelity = copy(middle, int(min(alarms[middle], LENGTH)))
            timely = f"{(alarms <= within).sum()} by {within}, " * (method == "default")
            flagged = np.isfinite(alarms).sum()
            cells.append(f"{method} {timely}{flagged}/{runs} at {alarms[middle]:g} {fidelity:.0%}")
        print(f"  {thief:34}", "; ".join(cells), flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=20)
    arguments = options.parse_args()
    adult, mnist = Adult(arguments.data), Mnist(arguments.data)
    table = Target(adult.labels, read_inputs(adult.test, (), ()), None, rng)
    compare(
        "Adult", table, adult.train, adult.labels(adult.train), THIEVES | HIDING, arguments.runs
    )

    photos = np.load(arguments.data / "cifar10_test_jpeg.npz")["x"][:, 2:30, 2:30].mean(axis=3)
    photos = photos.reshape(-1, 784) / 255
    other = {"grey CIFAR-10": (lambda t, n: _learning_from(t, rng.permutation(photos)[:n]), 30)}
    images = Target(mnist.labels, mnist.test, None, rng)
    compare(
        "MNIST", images, mnist.train, mnist.labels(mnist.train), THIEVES | other, arguments.runs
    )
