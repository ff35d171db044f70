"""CryptoNets' architecture, imported from ONNX and run encrypted on MNIST.

Five 5×5 filters at stride 2, a square, 100 units, a square, 10 logits. The filters are the leading
principal components of noisy patches, and the layers behind them are trained.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chary import certify
from tests.certify.graphs import Graph

SIGMA = 0.25


def cryptonets(images, labels):
    noisy = images + np.random.default_rng(0).normal(0, SIGMA, images.shape)
    padded = np.pad(noisy.reshape(-1, 28, 28), [(0, 0), (0, 1), (0, 1)])
    patches = sliding_window_view(padded, (5, 5), (1, 2))[:, ::2, ::2].reshape(-1, 169, 25)
    filters = np.linalg.svd(patches[:200].reshape(-1, 25), full_matrices=False)[2][:5]
    squares = ((patches @ filters.T + 4).swapaxes(1, 2).reshape(-1, 845) ** 2).clip(0, 255)
    rest = certify.train(squares, labels, noise=3.0, hidden=[100], epochs=12).model.network
    (first, last), (activation,) = rest.layers, rest.activations

    g = Graph("N", 1, 28, 28)
    x = g.Pad("x", [0, 0, 0, 0, 0, 0, 1, 1])
    x = g.Conv(x, filters.reshape(5, 1, 5, 5), [4.0] * 5, strides=[2, 2])
    x = g.Gemm(g.Flatten(g.Pow(x, 2.0)), first.weights, first.bias, transB=1)
    x = g.Mul(x, g.Add(g.Mul(x, activation.square), activation.linear))
    return g.model(g.Softmax(g.Gemm(x, last.weights, last.bias, transB=1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--reveal", nargs="+", default=["scores", "counts"])
    arguments = parser.parse_args()
    train, test = (np.load(arguments.data / f"mnist_{part}.npz") for part in ("train", "test"))
    model = certify.load_model(cryptonets(train["x"][:10_000] / 255, train["y"][:10_000]))
    accuracy = np.mean(model.network.predict(test["x"] / 255) == test["y"])
    print(f"{model.network}: {accuracy:.1%} accurate without noise")
    image = test["x"][0]
    for reveal in arguments.reveal:
        samples = 1 if reveal == "scores" else 32
        service = certify.compile(model, train["x"][:2000], SIGMA, samples=samples, reveal=reveal)
        client = certify.Client(service.card)
        with service.session(client.evaluation_keys) as session:
            request, start = client.encrypt(image), time.process_time()
            verdict = client.open(session.evaluate(request))
        print(
            f"reveal={reveal}: {time.process_time() - start:.1f} s, label {verdict.label}", end=""
        )
        if verdict.scores:
            error = np.abs(verdict.scores - model.network(image / 255)).max()
            print(f" (truly {test['y'][0]}), logits within {error:.1g}", flush=True)
        else:
            print(f", {verdict.votes} of {samples} votes, radius {verdict.radius:.3f}", flush=True)


if __name__ == "__main__":
    main()
