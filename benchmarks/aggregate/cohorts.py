"""Softmax regression on MNIST among 1,000 clients, with differential privacy and default options.

Every update is clipped, rounded and noised by the real client. The masks, which cancel exactly,
are left out unless --masks is given.

python -m benchmarks.aggregate.cohorts --data DIR [--runs 3]
"""

import argparse
from pathlib import Path

import numpy as np

from chary import aggregate
from chary.cli.common import aligned

CLIENTS, ROUNDS, EPSILON, CLIP_NORM = 1000, 50, 3.0, 0.7
STEPS, RATE = 5, 0.5


def load(path):
    data = np.load(path)
    images = data["x"].astype(np.float32) / 255
    return np.c_[images, np.ones(len(images), np.float32)], data["y"]


def local_training(weights, images, targets):
    for _ in range(STEPS):
        scores = images @ weights
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = odds / odds.sum(axis=1, keepdims=True) - targets
        weights = weights - RATE / len(images) * images.T @ errors
    return weights


def train(images, targets, cohort, masks):
    privacy = aggregate.Privacy(EPSILON, CLIP_NORM, ROUNDS)
    plan = aggregate.plan(CLIENTS, privacy=privacy, cohort=cohort)
    model = np.zeros((785, 10), np.float32)
    for number in range(1, ROUNDS + 1):
        updates = aggregate.LazyUpdates(
            CLIENTS, lambda i, start=model: local_training(start, images[i], targets[i])
        )
        model = aggregate.simulate(updates, model=model, plan=plan, round=number, masks=masks).mean
    return model, plan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--cohort", type=int, action="append", help="by default 100 and 1000")
    parser.add_argument("--masks", action="store_true", help="play the whole protocol")
    options = parser.parse_args()
    images, labels = load(options.data / "mnist_train.npz")
    test_images, test_labels = load(options.data / "mnist_test.npz")
    targets = np.eye(10, dtype=np.float32)[labels].reshape(CLIENTS, -1, 10)
    rows = []
    for cohort in options.cohort or [100, CLIENTS]:
        scores = []
        for _ in range(options.runs):
            model, plan = train(images.reshape(CLIENTS, -1, 785), targets, cohort, options.masks)
            scores.append(np.mean((test_images @ model).argmax(axis=1) == test_labels))
        shown = " ".join(f"{score:.1%}" for score in scores)
        rows.append([cohort, plan.client_privacy.rounds, plan.noise_in_mean, shown])
    print(*aligned(["cohort", "turns", "noise in the mean", "accuracy"], rows), sep="\n")


if __name__ == "__main__":
    main()
