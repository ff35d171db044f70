"""Data and services for the tests of training, serving and the command line."""

import csv
from functools import cache

import numpy as np

from chary import certify
from chary.certify.model.network import Affine, Network, Quadratic


def loans(count=600, seed=0):
    """Applicants by column. Approval follows income and owning a home, and ignores the rest."""
    random = np.random.default_rng(seed)
    income = random.normal(50_000, 15_000, count).round()
    home = random.choice(["own", "rent"], count)
    approved = income + 20_000 * (home == "own") + random.normal(0, 4000, count) > 65_000
    return {
        "age": random.integers(18, 70, count).tolist(),
        "hours per week": random.integers(10, 60, count).tolist(),
        "income": income.tolist(),
        "home": home.tolist(),
        "sex": random.choice(["female", "male"], count).tolist(),
        "decision": np.where(approved, "granted", "denied").tolist(),
    }


def write_csv(path, columns, header=True, delimiter=","):
    with open(path, "w", newline="") as file:  # noqa: PTH123
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows(
            [*([list(columns)] if header else []), *zip(*columns.values(), strict=True)]
        )
    return path


def digits():
    """scikit-learn's 8×8 digits as 8-bit images."""
    from sklearn.datasets import load_digits

    data = load_digits()
    return np.rint(data.images * 255 / 16).astype(np.uint8), data.target


@cache
def network():
    random = np.random.default_rng(0)
    layers = [
        Affine(random.normal(size=(m, n)), random.normal(size=m)) for n, m in ((4, 4), (4, 3))
    ]
    return Network(tuple(layers), (Quadratic(np.full(4, 0.2), np.ones(4)),))


ROWS = np.random.default_rng(1).normal(size=(40, 4))


@cache
def plain_service(edition=0):
    """Real encryption at its cheapest: logits without noise, so every answer can be checked."""
    # Editions differ in a class's name alone, so their cards differ and their sizes do not.
    model = certify.Model(network(), certify.Schema((4,), ("a", "b", f"c{edition}")))
    return certify.compile(model, calibration=ROWS, noise=None, reveal="scores")


def assert_right(verdicts, rows):
    np.testing.assert_allclose([v.scores for v in verdicts], network()(rows), atol=0.02)
