"""A million integer-coded records, randomised and estimated, beside pure-ldp's direct encoding.

python -m benchmarks.inject.speed
"""

import time
import timeit

import numpy as np

from benchmarks.inject import peer
from chary import inject

RECORDS, CATEGORIES = 1_000_000, 15


def by_randomize(codes, epsilon):
    counts = np.bincount(inject.randomize(codes, CATEGORIES, epsilon), minlength=CATEGORIES)
    return inject.estimate_frequencies(counts, inject.genuine_for(epsilon, CATEGORIES))


def by_mix(codes, epsilon):
    mixed = inject.mix({"job": codes}, {"job": CATEGORIES}, epsilon=epsilon, replace=True)
    return inject.estimate(mixed.columns, "job", recipe=mixed.recipe)


def by_peer(from_one, epsilon):
    return peer.shares(peer.collect(from_one, CATEGORIES, epsilon))


def seconds(work, *arguments):
    return min(timeit.repeat(lambda: work(*arguments), timer=time.process_time, number=1, repeat=5))


def main():
    codes = np.random.default_rng(0).integers(0, CATEGORIES, RECORDS)
    for epsilon in (1.0, 4.0):
        theirs = seconds(by_peer, (codes + 1).tolist(), epsilon)
        print(f"ε = {epsilon}: pure-ldp {theirs * 1000:.0f} ms")
        for name, work in (("randomize", by_randomize), ("mix, with its shuffle", by_mix)):
            ours = seconds(work, codes, epsilon)
            print(
                f"  {name}, then estimate: {ours * 1000:.1f} ms, {theirs / ours:.0f} times faster"
            )


if __name__ == "__main__":
    main()
