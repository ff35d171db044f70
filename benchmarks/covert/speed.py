"""CPU time of design plus analysis beside SPEX's engine on case B, and on 10,000 factors.

The peer needs `pip install sparse-transform==0.2.1 "galois<0.5"`, here or in the environment of
--peer-python. Every measurement runs on one thread in a process of its own.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.covert.planted import CASES, NOISE, Response, study

FACTORS, DEGREE, QUERIES = CASES["B"]


def spex():
    """The settings of shapiq's SPEX, at the fewest queries that solve B. It is told the noise."""
    from sparse_transform.qsft.qsft import transform
    from sparse_transform.qsft.signals.input_signal_subsampled import SubsampledSignal
    from sparse_transform.qsft.utils.query import get_bch_decoder

    decoder = get_bch_decoder(FACTORS, DEGREE, "soft")
    groups, bin_bits = 3, 4
    queries = {
        "query_method": "complex",
        "subsampling_method": "qsft",
        "delays_method_source": "joint-coded",
        "delays_method_channel": "identity-siso",
        "num_subsample": groups,
        "num_repeat": 1,
        "t": DEGREE,
        "b": bin_bits,
    }

    def solve(response):
        signal = SubsampledSignal(func=response, n=FACTORS, q=2, query_args=dict(queries))
        sizes = transform(
            *(signal, "coded", "identity-siso", bin_bits, groups, 1),
            source_decoder=decoder,
            noise_sd=NOISE,
            res_energy_cutoff=0.9,
        )
        large = {tuple(np.flatnonzero(key).tolist()) for key in sizes if abs(sizes[key]) > 0.25}
        return large == set(response.terms)

    return solve


def time_case_b(solver, runs):
    """The first entry includes the imports and any compiling."""
    start = time.process_time()
    solve = spex() if solver == "spex" else lambda response: study(response, QUERIES).exact
    seconds, exact = [], 0
    for seed in range(runs + 1):
        response = Response(seed, FACTORS, DEGREE)
        exact += solve(response)
        seconds.append(time.process_time() - start - response.seconds)
        start = time.process_time()
    return {"seconds": seconds, "exact": exact, "queries": response.queries}


def time_large():
    outcome = study(Response(0, 10_000, DEGREE), 20_000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": outcome.seconds, "exact": outcome.exact, "gigabytes": peak}


def in_new_process(python, job, runs=0, **variables):
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    command = [python, "-m", "benchmarks.covert.speed", "--job", job, "--runs", str(runs)]
    output = subprocess.check_output(command, env=os.environ | threads | variables)
    return json.loads(output.splitlines()[-1])


def compare(peer_python, runs):
    with tempfile.TemporaryDirectory() as empty:
        ours = in_new_process(sys.executable, "chary", runs, NUMBA_CACHE_DIR=empty)
        large = in_new_process(sys.executable, "large", NUMBA_CACHE_DIR=empty)
    peer = in_new_process(peer_python, "spex", runs)
    print(f"Case B, {runs + 1} responses. Chary's first call starts from an empty Numba cache.")
    for name, side in (("Chary", ours), ("SPEX", peer)):
        print(f"{name}: {side['queries']:,} queries, exact in {side['exact']}")
    for name, summary in {
        "first call": lambda seconds: seconds[0],
        "warm, median": lambda seconds: statistics.median(seconds[1:]),
        "warm, mean": lambda seconds: statistics.mean(seconds[1:]),
    }.items():
        mine, theirs = summary(ours["seconds"]), summary(peer["seconds"])
        print(f"{name}: Chary {mine:.2f} s, SPEX {theirs:.2f} s, {theirs / mine:.1f} times faster")
    print(
        f"10,000 factors, 20,000 rows: {large['seconds']:.1f} s, {large['gigabytes']:.2f} GB, "
        f"exact: {large['exact']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--job", choices=["chary", "spex", "large"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job is None:
        compare(arguments.peer_python, arguments.runs)
    elif arguments.job == "large":
        print(json.dumps(time_large()))
    else:
        print(json.dumps(time_case_b(arguments.job, arguments.runs)))


if __name__ == "__main__":
    main()
