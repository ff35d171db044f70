"""From the raw UCI Adult file to a served model and a fairness certificate, in three commands."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from chary import certify
from chary.certify.model.datasets import Dataset

COLUMNS = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
CHARY = [sys.executable, "-m", "chary", "certify"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data.resolve()
    options = {
        "--columns": COLUMNS,
        "--label": "income",
        "--sigma": "age 5, hours 3",
        "--leave-out": "fnlwgt,race,sex",
        "--group": "sex,race",
    }
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        words = [word for pair in options.items() for word in pair]
        subprocess.run([*CHARY, "train", data / "adult.data", *words], check=True)
        serve = [*CHARY, "serve", "model.service", "--port", "0", "--json"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
            try:
                url = json.loads(server.stdout.readline())["url"]
                ask = [*CHARY, "ask", url, data / "adult.test", "--row", "4", "--key", "my.key"]
                subprocess.run(ask, check=True)
            finally:
                server.terminate()
        model = certify.load_model("model.onnx")
    test = Dataset.for_model(model.schema, data / "adult.test")
    right = model.network.predict(test.encoded(model.schema)) == test.classes(model.schema.classes)
    print(f"Without noise, on the {len(right):,} rows of adult.test: {np.mean(right):.2%} accurate")


if __name__ == "__main__":
    main()
