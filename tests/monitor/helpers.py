import csv
import json
from functools import cache

import numpy as np

from chary.core.randomness import Coins
from chary.monitor import Monitor
from chary.monitor.options import Recipe
from chary.monitor.watching.calibrating import from_inputs, from_log

WIDTH = 48
_MIX = np.random.default_rng(0).normal(size=(10, WIDTH))


def honest(rng, count):
    """Rows near a subspace, as real data are."""
    return rng.normal(size=(count, 10)) @ _MIX + 0.1 * rng.normal(size=(count, WIDTH))


def noise(rng, count):
    return rng.uniform(-6, 6, (count, WIDTH))


def near_duplicates(rng, count):
    return rng.choice(honest(rng, 10), count) + 0.02 * rng.normal(size=(count, WIDTH))


def label(rows):
    return np.nan_to_num(np.atleast_2d(rows)[:, :3]).argmax(axis=1)


def fit(rows, answers=None, clients=None, seed=0, **recipe):
    return Monitor(from_inputs(Coins._seeded(seed), rows, answers, Recipe(**recipe), clients))


def fit_log(path, **names):
    return Monitor(from_log(Coins._seeded(0), path, Recipe(), **names))


@cache
def calibrated(method="default"):
    rows = honest(np.random.default_rng(1), 6000)
    return fit(rows, label(rows), method=method)


def send(watch, client, rows):
    return watch.observe(client, rows, label(rows))


def loans(rng, count, client=None):
    """Records with numbers, a category, gaps and an embedding."""
    records = [
        {
            "client": client or f"c{rng.integers(30)}",
            "age": int(rng.integers(18, 80)),
            "income": None if rng.random() < 0.1 else round(float(rng.lognormal(10)), 2),
            "job": str(rng.choice(["clerk", "nurse", "pilot"])),
            "text": rng.normal(size=6).round(3).tolist(),
        }
        for _ in range(count)
    ]
    return [record | {"prediction": decide(record)} for record in records]


def odd_loans(rng, count, client="thief"):
    return [r | {"text": (9 * rng.normal(size=6)).tolist()} for r in loans(rng, count, client)]


JOBS = ["clerk", "nurse", "pilot", "judge", "diver"]


def people(rng, count):
    """A census in which pay follows the job, and a few live abroad and differ from the rest."""
    job = rng.choice(5, count, p=[0.45, 0.3, 0.15, 0.08, 0.02])
    abroad, age = rng.random(count) < 0.06, rng.integers(18, 80, count)
    return {
        "age": age,
        "job": np.array(JOBS)[job],
        "grade": job + 1,
        "pay": (1000 * (2 + job**2) * rng.lognormal(0, 0.15, count) * (1 + abroad)).round(),
        "country": np.where(abroad, "Peru", "United-States"),
        "hours": np.where(abroad, 70, 38) + rng.integers(0, 6, count),
        "retired": (age > 62 + rng.integers(0, 6, count)).astype(int),
        "savings": np.where(rng.random(count) < 0.2, age * rng.lognormal(4, 1, count), 0).round(),
    }


def rows_of(columns, which):
    return {name: column[which] for name, column in columns.items()}


def approve(columns):
    return (np.asarray(columns["pay"]) + 50 * np.asarray(columns["age"]) > 7000).astype(int)


@cache
def census():
    known = people(np.random.default_rng(3), 12_000)
    return fit(known, approve(known))


def apply(watch, columns, client="c"):
    return watch.observe(client, columns, approve(columns))


def decide(record):
    return "yes" if record["age"] > 45 else "no"


def write_log(path, records):
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def tree(x):
    return (x[:, :5].sum(axis=1) + (x[:, 5:8].sum(axis=1) >= 2)).astype(int) % 2
