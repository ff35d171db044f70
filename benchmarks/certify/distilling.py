"""Other exporters' ReLU models: the refusal, then the command that it gives, then the agreement."""

import argparse
import shlex
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.sweep.cases import command
from chary import certify
from chary.core.onnx_files import OnnxModel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    images = np.load(data / "mnist_test.npz")["x"] / 255
    for teacher in sorted((data / "foreign-onnx").glob("*.onnx")):
        try:
            certify.load_model(teacher)
        except certify.NeedsDistilling as refusal:
            obstacles, advice = refusal.obstacles, str(refusal).splitlines()[-1]
        else:
            raise SystemExit(f"{teacher.name} was not refused")
        line = advice.strip().removeprefix("chary ").replace("--sigma SIGMA", "--sigma 0.25")
        line = line.replace("train DATA", f"train {shlex.quote(str(data / 'mnist_train.npz'))}")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            command(f"{line} --epochs {arguments.epochs}")()
            service = certify.Service.load("student.service")
        agreement = np.mean(service.network.predict(images) == OnnxModel(teacher)(images).argmax(1))
        print(
            f"{teacher.name}: {len(obstacles)} nodes refused; the student compiles to "
            f"{service.report.levels} levels and agrees on {agreement:.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
