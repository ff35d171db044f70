"""`inject.scheme` on Zipf data, beside the best of pure-ldp's encodings with projection.

python -m benchmarks.inject.accuracy [--check-peer]
"""

import argparse

import numpy as np

from benchmarks.inject import peer
from chary import inject

LEVELS = (0.5, 1, 2, 4, 8)
SIZES = (2, 3, 5, 10, 15, 30, 100, 1000, 10_000, 40_000)


def zipf(categories, records, random):
    """The shares fall as 1/rank, and the ranks are shuffled."""
    shares = random.permutation(1 / np.arange(1, categories + 1))
    codes = random.choice(categories, records, p=shares / shares.sum())
    return codes, np.bincount(codes, minlength=categories) / records


def squared_errors(categories, epsilon, records, random):
    """Ours, and each encoding's. Where ours is direct too, both read the same reports."""
    scheme, (codes, truth) = (
        inject.scheme(categories, epsilon=epsilon),
        zipf(categories, records, random),
    )
    servers = {name: peer.parties(name, categories, epsilon)[1] for name in peer.ENCODINGS}
    runs = int(np.clip((15_000 if scheme.spread else 3000) / categories, 5, 3000))
    errors = []
    for _ in range(runs):
        reports = scheme.randomize(codes)
        for name, server in servers.items():
            peer.simulated(server, name, codes, random)
        if not scheme.spread:
            peer.holding(servers["direct"], np.bincount(reports, minlength=categories), records)
        theirs = [peer.shares(server, peer.PROJECTED) for server in servers.values()]
        errors.append(np.square([scheme.estimate(reports).value, *theirs] - truth).sum(axis=1))
    return np.mean(errors, axis=0)


def check_peer(random, categories=30, records=500, runs=150):
    codes, truth = zipf(categories, records, random)
    for epsilon in (1, 3):
        for name in peer.ENCODINGS:
            errors = np.zeros(2)
            for _ in range(runs):
                real = peer.collect((codes + 1).tolist(), categories, epsilon, name)
                server = peer.parties(name, categories, epsilon)[1]
                both = peer.simulated(server, name, codes, random), real
                errors += np.square([peer.shares(each) for each in both] - truth).sum(axis=1)
            print(f"ε = {epsilon}, {name}: simulated over real {errors[0] / errors[1]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--records", type=int, help="by default 20,000, or a million from K = 1,000"
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--check-peer", action="store_true", help="test the simulated counts")
    options, random, large = parser.parse_args(), np.random.default_rng(0), []
    if options.check_peer:
        return check_peer(random)
    print(f"{'K':>7}" + "".join(f"{f'ε={epsilon}':>7}" for epsilon in LEVELS))
    for categories in options.sizes:
        records = options.records or (1_000_000 if categories >= 1000 else 20_000)
        errors = np.array([squared_errors(categories, each, records, random) for each in LEVELS])
        ratios = errors[:, 0] / errors[:, 1:].min(axis=1)
        large += list(ratios) * (categories >= 1000)
        print(f"{categories:>7}" + "".join(f"{ratio:7.2f}" for ratio in ratios), flush=True)
    if large:
        print(f"Mean from 1,000 values up: {np.mean(large):.2f}")


if __name__ == "__main__":
    main()
