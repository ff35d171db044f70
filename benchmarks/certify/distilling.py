"""Convolutional models that are too large: their refusal, and their students."""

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
    parser.add_argument("--teachers", nargs="+", default=["Convnet_avgpool", "mnist-8"])
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    images = np.load(data / "mnist_test.npz")["x"] / 255
    for name in arguments.teachers:
        teacher = data / "foreign-onnx" / f"{name}.onnx"
        try:
            certify.compile(teacher, images[:1000], 0.25)
        except certify.NeedsDistilling as refusal:
            obstacles = refusal.obstacles
        else:
            raise SystemExit(f"{name} was not refused")
        files = shlex.join([str(data / "mnist_train.npz"), "--teacher", str(teacher)])
        line = f"certify train {files} --sigma 0.25 --out student.onnx"
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            command(f"{line} --epochs {arguments.epochs} --held-out 0.005")()
            service = certify.Service.load("student.service")
        agreement = np.mean(service.network.predict(images) == OnnxModel(teacher)(images).argmax(1))
        print(f"{name}: {obstacles[0]}; the student agrees on {agreement:.2%}", flush=True)


if __name__ == "__main__":
    main()
