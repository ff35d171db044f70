"""How good a copy a thief gets from queries and their answers."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from chary.monitor.auditing.target import Rows, Target

LEARNERS = "logistic regression, a random forest and a small neural network"
MAX_CLASSES = 8  # that a Fourier learner tells apart, each against the rest

Terms = Mapping[tuple[int, ...], float]


def standard_copy(target: Target, rows: Rows) -> float:
    """The fidelity of the best of the standard learners."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier

    classes = target.classes(rows)
    if np.ptp(classes) == 0:
        return target.fidelity(classes[0])
    train, test = target.encoded(rows), target.encoded(target.test)
    seed = int(target.rng.integers(1 << 31))
    epochs = int(np.clip(60_000 // len(rows), 8, 100))
    learners = [
        LogisticRegression(C=10, max_iter=100),
        RandomForestClassifier(30, max_samples=min(len(rows), 10_000), random_state=seed),
        MLPClassifier((64,), learning_rate_init=0.005, max_iter=epochs, random_state=seed),
    ]
    with warnings.catch_warnings(action="ignore"):  # they stop before they converge
        return max(target.fidelity(each.fit(train, classes).predict(test)) for each in learners)


def fourier_copy(
    target: Target, rows: Rows, count: int, decode: Callable[[NDArray[np.float64]], Terms]
) -> float:
    """The fidelity of the parities that `decode` finds from the first `count` answers."""
    classes = target.classes(rows[:count])
    groups = min(len(target.outcomes.classes), MAX_CLASSES)
    bits = target.test.astype(np.uint8)
    scores = np.zeros((groups, len(bits)))
    for group in range(groups == 2, groups):  # of two classes, one is the other's negation
        results = np.full(len(rows), np.nan)
        results[:count] = np.where(classes == group, 1.0, -1.0)
        for term, size in decode(results).items():
            scores[group] += size * (1.0 - 2 * np.bitwise_xor.reduce(bits[:, list(term)], axis=1))
    return target.fidelity(scores.argmax(axis=0))
