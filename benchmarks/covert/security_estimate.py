"""Our decoding estimate beside `cryptographic-estimators`, which it must never exceed.

pip install cryptographic-estimators    # it has heavy dependencies: use a separate environment
python -m benchmarks.covert.security_estimate
"""

import itertools
import math

from cryptographic_estimators.SDEstimator import SDEstimator
from cryptographic_estimators.SDEstimator.SDAlgorithms import BJMMdw, BJMMpdw, BJMMplus

from chary.covert.masked.security import decoding_bits

GRID = [
    (factors, factors * ratio, size)
    for factors, ratio, size in itertools.product((64, 256, 1024, 4096), (2, 8, 64), (3, 6, 12, 24))
] + [(4096, 65536, 32), (4096, 46449, 36), (4096, 30543, 43), (1024, 65536, 21), (1024, 4096, 64),
     (512, 5674, 45), (256, 16384, 40), (10000, 25612, 88)]  # fmt: skip


def reference_bits(factors, pivots, size):
    """The cheapest attack. The three left out only trade BJMM's time for memory."""
    estimator = SDEstimator(
        n=pivots, k=pivots - factors, w=size, excluded_algorithms=[BJMMdw, BJMMpdw, BJMMplus]
    )
    return min(algorithm.time_complexity() for algorithm in estimator.algorithms())


def main():
    print("factors  pivots  a row  reference    ours")
    gaps = []
    for factors, pivots, size in GRID:
        theirs, ours = reference_bits(factors, pivots, size), decoding_bits(factors, pivots, size)
        gaps.append(theirs - float(ours))
        print(f"{factors:7} {pivots:7} {size:6} {theirs:10.2f} {ours:7.2f}", flush=True)
    print(f"{len(gaps)} points; ours is lower by {min(gaps):.1f} to {max(gaps):.1f} bits")
    assert min(gaps) >= 0 and math.isfinite(max(gaps))


if __name__ == "__main__":
    main()
