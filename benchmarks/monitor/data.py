"""The real data and models that the monitor's benchmarks share."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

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
            np.load(data / f"mnist_{part}.npz")["x"].reshape(-1, 784) / np.float32(255)
            for part in ("train", "test")
        )
        self.scores = OnnxModel(data / "models" / "mnist_mlp2_gaussian.onnx")

    def labels(self, images):
        return self.scores(images).argmax(axis=1)


class Adult:
    """The census as published, and a boosted model of who earns over 50K."""

    def __init__(self, data):
        from sklearn.ensemble import HistGradientBoostingClassifier

        self.train, self.test = (
            pd.read_csv(
                data / name, names=[*ADULT_FIELDS, "income"], skipinitialspace=True, comment="|"
            )
            for name in ("adult.data", "adult.test")
        )
        rich = self.train.pop("income") == ">50K"
        self.test.pop("income")
        self.numbers = list(self.train.select_dtypes("number"))
        self._values = {
            name: pd.Index(column.unique())
            for name, column in self.train.items()
            if name not in self.numbers
        }
        self._model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
        self._model.fit(self._coded(self.train), rich)

    def labels(self, frame):
        return self._model.predict(self._coded(frame)).astype(int)

    def _coded(self, frame):
        return np.column_stack(
            [
                self._values[name].get_indexer(frame[name]) if name in self._values else frame[name]
                for name in ADULT_FIELDS
            ]
        )
