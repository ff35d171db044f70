"""The real data and models that the monitor's benchmarks share."""

import argparse
from pathlib import Path

import numpy as np

from chary.core.onnx_files import OnnxModel

ADULT_FIELDS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "country"),
]


def parser(description):
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--data", type=Path, required=True)
    return made


class Mnist:
    def __init__(self, data):
        self.train, self.test = (
            np.load(data / f"mnist_{part}.npz")["x"] / np.float32(255) for part in ("train", "test")
        )
        self.digits = np.load(data / "mnist_test.npz")["y"]
        self.scores = OnnxModel(data / "models" / "mnist_mlp2_gaussian.onnx")

    def labels(self, images):
        return self.scores(images).argmax(axis=1)

    def probabilities(self, images):
        from scipy.special import softmax

        return softmax(self.scores(images), axis=1)


def adult(path):
    """The records with their missing cells, and whether each earns over 50K."""
    rows = [line.split(", ") for line in path.read_text().splitlines() if ", " in line]
    records = [
        {
            name: None if cell == "?" else int(cell) if cell.isdigit() else cell
            for name, cell in zip(ADULT_FIELDS, row, strict=False)
        }
        for row in rows
    ]
    return records, np.array([row[-1].startswith(">") for row in rows])
