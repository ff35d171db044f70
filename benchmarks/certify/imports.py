"""Compile every ONNX file in a folder without noise, and rehearse it beside onnxruntime."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas
from sklearn.datasets import load_diabetes

from chary import certify
from chary.core.onnx_files import OnnxModel

NUMBERS = ["age", "edu_num", "gain", "loss", "hours"]


def rows_for(peer, adult):
    if len(peer.columns) > 1:
        return adult
    if peer.input_shape == (len(NUMBERS),):
        return adult[NUMBERS].to_numpy(float)
    if peer.input_shape == (10,):
        return load_diabetes(scaled=False).data
    return np.random.default_rng(0).normal(size=(2000, *peer.input_shape))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, required=True, help="It holds adult_rows.csv too.")
    parser.add_argument("--skip", nargs="+", default=[])
    parser.add_argument("--rows", type=int, default=2000)
    options = parser.parse_args()
    adult = pandas.read_csv(options.cases / "adult_rows.csv")
    for path in sorted(options.cases.glob("*.onnx")):
        if path.stem in options.skip:
            continue
        peer = OnnxModel(path)
        calibration = rows_for(peer, adult)
        x = calibration[: options.rows]
        expected, start = peer.outputs(x)[0], time.process_time()
        service = certify.compile(path, calibration, reveal="scores")
        seconds, verdicts = time.process_time() - start, service.rehearse(x)
        if service.card.schema.regression:
            errors = np.array([each.value for each in verdicts], float) - expected[:, 0]
            agree = np.abs(errors) < 1e-3 * expected.std()
        else:
            labels = expected.argmax(axis=1) if expected.dtype.kind == "f" else expected[:, 0]
            agree = np.array([each.name for each in verdicts]) == labels.astype(str)
        print(
            f"{path.stem} ({service.network.summary}): compiled in {seconds:.1f} s; "
            f"{agree.mean():.2%} of {len(agree):,} rows agree, and "
            f"{sum(each.reason is not None for each in verdicts)} abstain",
            flush=True,
        )


if __name__ == "__main__":
    main()
