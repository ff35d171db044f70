"""One hospital's training: logistic regression on the patients.npz in its working folder."""

import numpy as np


def train(model, round_number):
    patients = np.load("patients.npz")
    features, benign = patients["features"], patients["benign"]
    accuracy = np.mean((features @ model["weights"] > 0) == benign)
    for _ in range(20):
        predicted = 1 / (1 + np.exp(-features @ model["weights"]))
        model["weights"] -= 0.5 / round_number * features.T @ (predicted - benign) / len(benign)
    return model, len(benign), {"accuracy": accuracy}
