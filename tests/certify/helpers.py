"""Small networks, and cheap services that still run on real SEAL at 128 bits."""

from functools import cache

import numpy as np

from chary import certify


def random_network(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return certify.Network(
        [
            certify.Affine(rng.normal(size=(n, m)) / np.sqrt(m), rng.normal(size=n) / 4)
            for m, n in zip(shape, shape[1:], strict=False)
        ],
        [certify.Quadratic(rng.normal(size=n) / 4, rng.normal(size=n)) for n in shape[1:-1]],
    )


def rows(features, count=400, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, features))


@cache
def tiny_service(reveal="counts", shape=(3, 1), samples=64, agreement=0.9):
    return certify.compile(
        random_network(*shape),
        calibration=rows(shape[0]),
        noise=certify.Gaussian(0.3),
        samples=samples,
        reveal=reveal,
        agreement=agreement,
    )


@cache
def connect(service):
    """A client, and a session with its keys."""
    client = certify.Client(service.card)
    return client, service.session(client.evaluation_keys)
