"""A noisy parity of 64 among 4,096 factors through one lab, beside the bit-by-bit majority vote.

python -m benchmarks.covert.one_lab           # success rates
python -m benchmarks.covert.one_lab --time    # one study's time and memory
"""

import argparse
import resource
import time

import numpy as np
from scipy.stats import binom

from chary import covert
from chary.covert.masked.security import security_bits
from tests.covert.hard_targets import flipped, long_terms, respond

FACTORS, DEGREE, FLIP_RATE = 4096, 64, 1 / 64
REQUEST = {"labs": 1, "max_degree": DEGREE, "max_terms": 1, "flip_rate": FLIP_RATE}


def study_once(rng, budget):
    """Whether the parity was found exactly, the plan, and the seconds of design and analysis."""
    terms = long_terms(rng, FACTORS, 1, DEGREE)
    start = time.perf_counter()
    study = covert.design(factors=FACTORS, budget=budget, **REQUEST)
    (sheet,) = study.sheets
    seconds = time.perf_counter() - start
    results = flipped(rng, respond(terms, sheet), FLIP_RATE)
    start = time.perf_counter()
    found = study.analyze([results]).terms
    return set(found) - {()} == set(terms), study.plan, seconds + time.perf_counter() - start


def best_majority_vote():
    """The fewest rows at which the vote is exact 19 times in 20 at 128 bits, by the binomial law.

    Each masked row flips one factor, and each factor is decided by the majority of its votes. The
    vote gets its own best pivots and relation size.
    """
    pivots = np.geomspace(2 * FACTORS, 2**21, 400).round()
    options = []
    for size in range(16, 64):
        wrong = (1 - (1 - 2 * FLIP_RATE) ** (size + 1)) / 2
        odd = np.arange(1, 4001, 2)
        votes = int(odd[np.argmax(binom.cdf(odd // 2, odd, wrong) ** FACTORS >= 0.95)])
        secure = pivots[security_bits(FACTORS, pivots, size, votes * FACTORS) >= 128]
        if len(secure):
            options.append((int(secure[0]) + votes * FACTORS, int(secure[0]), size, votes))
    return min(options)


def majority_vote_once(rng, pivots, size, votes):
    """Only the flips decide the vote, as the parity cancels in a relation: so draw only those."""
    pivot_flipped = rng.random(pivots) < FLIP_RATE
    wrong = rng.random((FACTORS, votes)) < FLIP_RATE
    for _ in range(size):
        wrong ^= pivot_flipped[rng.integers(pivots, size=wrong.shape)]
    return bool((wrong.sum(axis=1) <= votes // 2).all())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--time", action="store_true")
    arguments = parser.parse_args()
    rng = np.random.default_rng()
    if arguments.time:
        for call in ("first", "second"):
            exact, _, seconds = study_once(rng, 100_000)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            print(f"{call} call: exact {exact}, {seconds:.1f} s, peak memory {peak:.2f} GB")
        return

    for budget in (100_000, covert.plan(FACTORS, **REQUEST).budget):
        runs = [study_once(rng, budget) for _ in range(arguments.runs)]
        masking = runs[0][1].masking
        print(
            f"ours: {budget:,} rows ({masking.pivots:,} pivots, {masking.pivots_per_row} a row, "
            f"{masking.security:.1f} bits): exact in {sum(run[0] for run in runs)} of {len(runs)}"
        )
    rows, pivots, size, votes = best_majority_vote()
    exact = sum(majority_vote_once(rng, pivots, size, votes) for _ in range(5 * arguments.runs))
    print(
        f"majority vote: {rows:,} rows ({pivots:,} pivots, {size} a row, {votes} votes a factor): "
        f"exact in {exact} of {5 * arguments.runs}; {rows / budget:.1f} times our suggested budget"
    )


if __name__ == "__main__":
    main()
