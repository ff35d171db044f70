"""From the raw UCI Adult file to a served model and a fairness certificate, in three commands."""

import argparse
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.certify.served import CHARY, served
from chary import certify
from chary.certify.model.datasets import Dataset

COLUMNS = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)


def train(data, *more):
    """Write model.onnx and model.service in the current folder."""
    options = {
        "--columns": COLUMNS,
        "--label": "income",
        "--sigma": "age 5, hours 3",
        "--leave-out": "fnlwgt,race,sex",
        "--group": "sex,race",
    }
    words = [word for pair in options.items() for word in pair]
    subprocess.run([*CHARY, "train", data / "adult.data", *words, *more], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        train(data)
        with served("model.service") as server:
            ask = [*CHARY, "ask", server.url, data / "adult.test", "--row", "4", "--key", "my.key"]
            subprocess.run(ask, check=True)
        model = certify.load_model("model.onnx")
    test = Dataset.for_model(model.schema, data / "adult.test")
    right = model.network.predict(test.encoded(model.schema)) == test.classes(model.schema.classes)
    print(f"Without noise, on the {len(right):,} rows of adult.test: {np.mean(right):.2%} accurate")


if __name__ == "__main__":
    main()
