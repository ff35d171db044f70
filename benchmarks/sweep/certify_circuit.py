"""Compiling, rehearsing, and each party's part of an encrypted prediction."""

import numpy as np

from benchmarks.sweep.cases import case
from chary import certify
from tests.certify.helpers import converse, random_network, rows


def small_service(inputs=60, samples=64, reveal="counts", calibration_rows=400):
    network, x = random_network(inputs, 16, 3, seed=11), rows(inputs, calibration_rows)
    return certify.compile(network, x, 0.2, samples=samples, reveal=reveal, agreement=0.95)


@case("certify.compile", "60-16-3, 1,000 calibration rows")
def compiling(scale):
    return lambda: small_service(calibration_rows=1000 * scale)


@case("certify.Service.rehearse", "100 inputs")
def rehearsing(scale):
    service, x = small_service(), rows(60, 100 * scale, seed=12)
    return lambda: service.rehearse(x)


@case("certify.Service.compare", "100 inputs")
def comparing(scale):
    service, x = small_service(), rows(60, 100 * scale, seed=12)
    return lambda: service.compare(x)


@case("certify.Client.evaluation_keys", "scores, 400 features")
def making_keys(scale):
    client = certify.Client(small_service(400 * scale, reveal="scores").card)
    return lambda: client.evaluation_keys.save("keys")


@case("certify.Service.session", "scores, 400 features")
def loading_keys(scale):
    service = small_service(400 * scale, reveal="scores")
    certify.Client(service.card).evaluation_keys.save("keys")
    return lambda: service.session(certify.EvaluationKeys.load("keys"))


@case("certify.Client.encrypt", "scores, 400 features")
def encrypting(scale):
    client = certify.Client(small_service(400 * scale, reveal="scores").card)
    return lambda: client.encrypt(np.zeros(400 * scale))


def connected(service):
    client = certify.Client(service.card)
    return client, service.session(client.evaluation_keys), client.encrypt(rows(60)[0])


@case("certify.Session.evaluate", "counts, 60-16-3, 500 samples")
def evaluating(scale):
    _, session, request = connected(small_service(samples=500 * scale))
    return lambda: session.evaluate(request)


@case("certify.Client.open", "scores, 500 samples")
def opening(scale):
    client, session, request = connected(small_service(samples=500 * scale, reveal="scores"))
    reply = session.evaluate(request)
    return lambda: client.open(reply)


@case("certify.Query and Exchange", "counts, 60-16-3, 500 samples")
def exchanging(scale):
    service = small_service(samples=500 * scale).interactive
    converse(service, rows(60)[0])  # The keys are made and loaded.
    return lambda: converse(service, rows(60)[0])


@case("certify.Client.query", "counts, 400 features")
def querying(scale):
    client = certify.Client(small_service(400 * scale).card)
    return lambda: client.query(np.zeros(400 * scale))
