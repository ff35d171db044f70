"""The encodings of `pure-ldp`: pip install pure-ldp 'xxhash<4' scikit-learn statsmodels."""

import numpy as np
from pure_ldp.frequency_oracles import (
    DEClient,
    DEServer,
    HadamardResponseClient,
    HadamardResponseServer,
    LHClient,
    LHServer,
    UEClient,
    UEServer,
)

PLAIN, PROJECTED = 0, 2  # its settings of `normalization`
ENCODINGS = ("direct", "unary", "symmetric unary", "local hashing", "Hadamard")


def parties(encoding, categories, epsilon):
    size = epsilon, categories
    if encoding == "Hadamard":
        server = HadamardResponseServer(*size)
        return HadamardResponseClient(*size, server.get_hash_funcs()), server
    if encoding == "local hashing":
        return LHClient(*size, use_olh=True), LHServer(*size, use_olh=True)
    if encoding == "direct":
        return DEClient(*size), DEServer(*size)
    optimised = encoding == "unary"
    return UEClient(*size, use_oue=optimised), UEServer(*size, use_oue=optimised)


def collect(codes, categories, epsilon, encoding="direct"):
    """Its own index mapper counts from 1, so `codes` is a list of 1 to K."""
    client, server = parties(encoding, categories, epsilon)
    server.aggregate_all([client.privatise(code) for code in codes])
    return server


def simulated(server, encoding, codes, random):
    """Give its server the counts that its clients would send, drawn at once. Codes count from 0."""
    truth, records = np.bincount(codes, minlength=server.d), len(codes)
    if encoding == "Hadamard":
        counts = _hadamard_reports(server, codes, random)
    elif encoding == "direct":
        kept = random.binomial(truth, server.p - server.q)
        counts = kept + random.multinomial(records - kept.sum(), np.full(server.d, 1 / server.d))
    else:
        by_chance = 1 / server.g if encoding == "local hashing" else server.q
        counts = random.binomial(truth, server.p) + random.binomial(records - truth, by_chance)
    return holding(server, counts, records)


def holding(server, counts, records):
    server.aggregated_data, server.n, server.last_estimated = counts, records, 0
    return server


def _hadamard_reports(server, codes, random):
    code = server.hr
    blocks, size = getattr(code, "part", 1), getattr(code, "partsz", code.outsz)
    if server.epsilon > 1:
        codes = np.asarray(code.permute)[codes]
    block, column = codes // (size - 1), codes % (size - 1) + 1
    uniform = random.integers(0, code.outsz, len(codes))
    row = uniform % size
    row ^= (np.bitwise_count(row & column) & 1) * (column & -column)
    decoy = random.random(len(codes)) < 2 * blocks / (2 * blocks - 1 + code.exp)
    return np.where(decoy, uniform, block * size + row)


def shares(server, normalization=PLAIN):
    counts = server.estimate_all(range(1, server.d + 1), True, normalization)
    return counts / server.n
