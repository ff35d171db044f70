"""Phoenix's published models, with the data and the noise that each is certified with."""

import argparse
from pathlib import Path

import numpy as np

from chary import certify

ADULT_SIGMAS = [0.5524, 0.1722, 0.7100, 0.1217, 0.2237, 1.2201]
SETTINGS = {  # noise, samples, and the probability at which decisions are compared
    "mnist_mlp2_gaussian": (certify.Gaussian(0.5), 128, 0.76),
    "mnist_mlp2_uniform": (certify.Uniform(2.0), 128, 0.76),
    "mnist_mlp3": (certify.Gaussian(0.5), 128, 0.76),
    "adult_mlp2": (certify.Gaussian(ADULT_SIGMAS), 1024, 0.719),
}


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    return parser


def inputs(data, name):
    """Calibration rows and test rows, which share none."""
    if name.startswith("adult"):
        x = np.load(data / "adult_test_scaled.npz")["x"].astype(float)
        return x[10_000:], x[:10_000]
    return tuple(np.load(data / f"mnist_{part}.npz")["x"] / 255 for part in ("train", "test"))


def compiled(data, name, **options):
    """The service with default settings but for `options`, and its test rows."""
    noise, samples, _ = SETTINGS[name]
    calibration, test = inputs(data, name)
    options = {"noise": noise, "samples": samples, **options}
    return certify.compile(data / "models" / f"{name}.onnx", calibration, **options), test
