"""Small networks, and cheap services that still run on real SEAL at 128 bits."""

from functools import cache
from itertools import pairwise

import numpy as np

from chary import certify
from chary.certify.protocol.reading import read_slots
from chary.core.randomness import Coins


def random_network(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return certify.Network(
        [
            certify.Affine(rng.normal(size=(n, m)) / np.sqrt(m), rng.normal(size=n) / 4)
            for m, n in pairwise(shape)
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


def same_noise(service, seed=0):
    """One draw of the noise, as the circuit and as the original network see it."""
    noise = service._joint_sampler(Coins._seeded(seed), service.card.samples)
    return np.split(noise, [service.plan.program.layers[0].outputs], axis=1)


def rehearsed(service, x, noise):
    return read_slots(service.card, service._rehearsed_slots(np.asarray(x, float), noise))


def split_vote(service):
    """An input that wins a certificate, but on which the other classes get votes too."""
    noise, theirs = same_noise(service)
    for x in rows(service.card.features):
        counts = service._exact_tally(x, theirs).counts
        tally = rehearsed(service, x, noise)
        if service.card.verdict(tally).certified and sorted(counts)[-2] >= 4:
            return x, noise, np.array(counts)
    raise AssertionError("no input splits the vote")


def converse(service, x, noise=None):
    """The verdict of one encrypted exchange, and all its messages in order."""
    client, session = connect(service)
    query, exchange, messages = client.query(x), session.exchange(), []
    exchange._noise = noise
    while query.message:
        messages += query.message, exchange.answer(query.message)
        query.receive(messages[-1])
    return query.verdict, messages
