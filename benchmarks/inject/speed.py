"""A million records, randomised and then estimated, beside pure-ldp's fastest like encoding.

python -m benchmarks.inject.speed
"""

import time
import timeit

import numpy as np

from benchmarks.inject import peer
from benchmarks.inject.accuracy import zipf
from chary import inject

RECORDS = 1_000_000
# Its unary and hashing encodings take a step for each category of each record.
CASES = [(15, 4.0, "direct"), *((40_000, epsilon, "Hadamard") for epsilon in (1.0, 4.0, 8.0))]


def by_scheme(codes, categories, epsilon):
    scheme = inject.scheme(categories, epsilon=epsilon)
    return scheme.estimate(scheme.randomize(codes))


def by_mix(codes, categories, epsilon):
    mixed = inject.mix({"job": codes}, {"job": categories}, epsilon=epsilon, replace=True)
    return inject.estimate(mixed.columns, "job", recipe=mixed.recipe)


def by_peer(from_one, categories, epsilon, encoding):
    return peer.shares(peer.collect(from_one, categories, epsilon, encoding), peer.PROJECTED)


def seconds(work, *arguments):
    return min(timeit.repeat(lambda: work(*arguments), timer=time.process_time, number=1, repeat=2))


def main():
    for categories, epsilon, encoding in CASES:
        codes, _ = zipf(categories, RECORDS, np.random.default_rng(0))
        theirs = seconds(by_peer, (codes + 1).tolist(), categories, epsilon, encoding)
        bits = inject.scheme(categories, epsilon=epsilon).bits
        print(f"K = {categories:,}, ε = {epsilon}, {bits} bits: pure-ldp {encoding} {theirs:.2f} s")
        for name, work in (("scheme", by_scheme), ("mix, with its shuffle", by_mix)):
            ours = seconds(work, codes, categories, epsilon)
            print(f"  {name}: {ours:.3f} s, {theirs / ours:.0f} times faster", flush=True)


if __name__ == "__main__":
    main()
