"""How often honest customers are flagged, on Adult and MNIST, with default settings."""

import io
from itertools import combinations

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.monitor.data import ADULT_FIELDS, Adult, Mnist, parser
from chary import monitor

LENGTH = 2000
LEAST = 10  # rows of a customer
BANDS = {"age": 5, "fnlwgt": 50_000, "capital-gain": 2500, "capital-loss": 500, "hours-per-week": 5}
rng = np.random.default_rng(0)


def report(name, statuses):
    statuses = list(statuses)
    flagged, noticed = (sum(bool(getattr(s, of)) for s in statuses) for of in ("alarm", "notices"))
    print(f"{name:58} {flagged:3} of {len(statuses):5,} flagged; {noticed:,} noticed", flush=True)


def banded(frame):
    return frame.assign(**{name: -(-frame[name] // width) for name, width in BANDS.items()})


def customers(frame, splits):
    keys = banded(frame)
    return [
        (key, rows[:LENGTH])
        for columns in splits
        for key, rows in keys.groupby(list(columns)).indices.items()
        if len(rows) >= LEAST
    ]


def split_adult(adult, pairs):
    """With ids, the log is split in the same way as the customers who come later."""
    known, answers, keys = adult.labels(adult.train), adult.labels(adult.test), banded(adult.train)
    columns = {name: column.to_numpy() for name, column in adult.test.items()}

    def play(watch, group):
        for key, rows in group:
            sent = {name: column[rows] for name, column in columns.items()}
            yield watch.using().observe(str(key), sent, answers[rows])

    def with_ids(splits):
        for split in splits:
            ids = np.empty(len(keys), object)
            for key, rows in keys.groupby(list(split)).indices.items():
                ids[rows] = str(key)
            watch = monitor.calibrate(adult.train, known, clients=ids)
            yield from play(watch, customers(adult.test, [split]))

    singles, doubles = [[name] for name in ADULT_FIELDS], list(combinations(ADULT_FIELDS, 2))
    watch = monitor.calibrate(adult.train, known)
    report("Adult, by each column", play(watch, customers(adult.test, singles)))
    report("Adult, by each pair of columns", play(watch, customers(adult.test, doubles)))
    report("Adult with ids, by each column", with_ids(singles))
    chosen = [doubles[n] for n in rng.choice(len(doubles), pairs, replace=False)]
    report(f"Adult with ids, by {pairs} random pairs", with_ids(chosen))


def adult_behaviours(adult, runs):
    pool, spread = adult.test, adult.test[adult.numbers].std()

    def drawn(count=LENGTH):
        return pool.sample(count, random_state=rng).reset_index(drop=True)

    def edited():
        """400 records, each sent again four times with a field or two changed."""
        sent, others = drawn(LENGTH // 5), drawn()
        sent = sent.loc[sent.index.repeat(5)].reset_index(drop=True)
        fields = rng.integers(len(ADULT_FIELDS), size=(2, LENGTH))
        fields[1] = np.where(rng.random(LENGTH) < 0.5, *fields)
        for place, name in enumerate(ADULT_FIELDS):
            new = others[name]
            if name in adult.numbers:
                new = (sent[name] + 0.3 * spread[name] * rng.normal(size=LENGTH)).round().abs()
            sent[name] = np.where(
                (fields == place).any(axis=0) & (sent.index % 5 > 0), new, sent[name]
            )
        return sent

    def swept():
        """100 records, each with 20 values across one number's whole range."""
        sent = drawn(LENGTH // 20)
        sent = sent.loc[sent.index.repeat(20)].reset_index(drop=True)
        fields = rng.choice(adult.numbers, LENGTH // 20).repeat(20)
        for name in adult.numbers:
            values = np.linspace(pool[name].min(), pool[name].max(), 20).round()
            sent[name] = np.where(fields == name, np.resize(values, LENGTH), sent[name])
        return sent

    def sorted_batch():
        return drawn().sort_values(rng.choice(ADULT_FIELDS), kind="stable")

    watch = monitor.calibrate(adult.train, adult.labels(adult.train))
    for name, draw, change in [
        ("a batch sorted by a random column", sorted_batch, None),
        ("re-scoring edited records", edited, None),
        ("what-if sweeps of 20 values", swept, None),
        ("a random field omitted", drawn, lambda sent: sent.drop(columns=rng.choice(ADULT_FIELDS))),
        ('"USA" for "United-States"', drawn, lambda sent: sent.replace("United-States", "USA")),
    ]:
        sheets = (draw() for _ in range(runs))
        report(
            f"Adult, {name}",
            (
                watch.using().observe("c", (change or pd.DataFrame)(s), adult.labels(s))
                for s in sheets
            ),
        )


def mnist_behaviours(mnist, runs):
    def as_jpeg(image):
        Image.fromarray(np.uint8(image.reshape(28, 28) * 255)).save(saved := io.BytesIO(), "JPEG")
        return np.ravel(Image.open(saved)) / np.float32(255)

    def play(watch, pool, replace=False):
        sent = rng.choice(pool, LENGTH, replace=replace)
        return watch.using().observe("c", sent, mnist.labels(sent))

    known, later = mnist.labels(mnist.train), mnist.labels(mnist.test)
    watch = monitor.calibrate(mnist.train, known)
    for name, pool in [
        ("saved as JPEG", np.array([as_jpeg(image) for image in mnist.test])),
        ("brighter by 3/255", np.minimum(mnist.test + 3 / 255, 1)),
    ]:
        report(f"MNIST, {name}", (play(watch, pool) for _ in range(runs)))
    statuses = []
    for digit in range(10):
        kept = (known != digit) | (rng.random(len(known)) < 0.09)
        watch = monitor.calibrate(mnist.train[kept], known[kept])
        statuses += [play(watch, mnist.test[later == digit], True) for _ in range(runs // 10)]
    report("MNIST, only a class that is 1% of the traffic", statuses)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=50)
    options.add_argument("--pairs", type=int, default=5, help="to calibrate with ids")
    arguments = options.parse_args()
    census = Adult(arguments.data)
    adult_behaviours(census, arguments.runs)
    mnist_behaviours(Mnist(arguments.data), arguments.runs)
    split_adult(census, arguments.pairs)
