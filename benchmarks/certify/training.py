"""A network trained by `certify.train` beside Phoenix's weights, on all MNIST test images."""

import argparse
import time
from pathlib import Path

import numpy as np

from chary import certify
from chary.certify.server.curve import Curve

SIGMA, SAMPLES, RADIUS = 0.5, 128, 0.353


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    test, calibration = np.load(data / "mnist_test.npz"), np.load(data / "mnist_train.npz")["x"]

    wall, cpu = time.perf_counter(), time.process_time()
    training = certify.train(data / "mnist_train.npz", noise=SIGMA)
    print(
        f"trained {training.model.network} for {training.epochs} epochs: "
        f"{time.process_time() - cpu:.0f} s of CPU, {time.perf_counter() - wall:.0f} s in all"
    )
    models = {"chary": training.model, "Phoenix": data / "models/mnist_mlp2_gaussian.onnx"}
    for name, model in models.items():
        service = certify.compile(model, calibration, SIGMA, samples=SAMPLES)
        comparison = service.compare(test["x"])
        circuit, exact = (
            round(Curve.of(verdicts, test["y"]).at(RADIUS) * len(verdicts))
            for verdicts in (comparison.rehearsed, comparison.exact)
        )
        print(
            f"{name}: certified and right at radius {RADIUS}: {circuit:,} by the circuit, "
            f"{exact:,} by exact counting; {service.report.levels} levels",
            flush=True,
        )


if __name__ == "__main__":
    main()
