"""Federated averaging of a digit classifier among 20 clients, with and without protection.

Each client holds a few of the ten digits, and in every round three vanish at random stages.
One that vanishes before its upload takes its group out of that round.

    python examples/aggregate_digits.py
"""

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from chary import aggregate

CLIENTS, ROUNDS, DROPOUTS = 20, 25, 3


def local_training(model, images, labels):
    weights, bias = model["weights"].copy(), model["bias"].copy()
    for _ in range(10):
        errors = softmax(images @ weights + bias, axis=1) - np.eye(10)[labels]
        weights -= images.T @ errors / len(labels)
        bias -= errors.mean(axis=0)
    return {"weights": weights, "bias": bias}


def main():
    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    rng = np.random.default_rng(0)
    shards = rng.permutation(4 * CLIENTS).reshape(CLIENTS, 4)
    by_digit = np.array_split(np.argsort(labels, kind="stable"), shards.size)
    rows = [np.concatenate([by_digit[shard] for shard in own]) for own in shards]
    sizes = np.array([len(own) for own in rows])

    secure = plain = {"weights": np.zeros((64, 10)), "bias": np.zeros(10)}
    for _ in range(ROUNDS):
        leaving = rng.choice(CLIENTS, DROPOUTS, replace=False)
        dropouts = {int(client): rng.choice(list(aggregate.Stage)) for client in leaving}
        updates = [local_training(secure, images[own], labels[own]) for own in rows]
        outcome = aggregate.simulate(updates, 8.0, sizes, dropouts, model=secure)
        secure = outcome.mean

        updates = [
            local_training(plain, images[rows[i]], labels[rows[i]]) for i in outcome.included
        ]
        plain = {
            name: np.average([update[name] for update in updates], 0, sizes[outcome.included])
            for name in plain
        }

    for name, model in [("secure", secure), ("unprotected", plain)]:
        predicted = (test_images @ model["weights"] + model["bias"]).argmax(axis=1)
        print(f"{name} accuracy: {np.mean(predicted == test_labels):.4f}")


if __name__ == "__main__":
    main()
