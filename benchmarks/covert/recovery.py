"""How often every planted term is found and no other, and how often pure noise yields a term."""

import argparse

import numpy as np

from benchmarks.covert.planted import CASES, Response, study
from chary import covert

NOISES = {
    "Gaussian": lambda rng, count: rng.normal(size=count),
    "Boolean": lambda rng, count: rng.choice([-1.0, 1.0], count),
    "Cauchy": lambda rng, count: rng.standard_cauchy(count),
}


def recover(case, runs, *, budget=None, full_degree=False, cover=None):
    factors, degree, queries = CASES[case]
    budget = budget or queries
    responses = (Response(None, factors, degree, full_degree=full_degree) for _ in range(runs))
    outcomes = [study(response, budget, cover=cover) for response in responses]
    print(
        f"{case}, {'full' if full_degree else 'mixed'} degree, {budget:,} queries, "
        f"{outcomes[0].cover} cover: exact in {sum(o.exact for o in outcomes)} of {runs}; "
        f"terms missed {sum(o.missed for o in outcomes)}, false {sum(o.false for o in outcomes)}",
        flush=True,
    )


def pure_noise(runs):
    rng = np.random.default_rng()
    for factors, degree, budget in [(12, 4, 96), *CASES.values()]:
        for name, draw in NOISES.items():
            reported = 0
            for _ in range(runs):
                designed = covert.design(factors, budget, labs=2, max_degree=degree, max_terms=20)
                finding = designed.analyze([draw(rng, len(sheet)) for sheet in designed.sheets])
                reported += any(finding.terms.keys() - {()})
            print(
                f"{name} noise, {factors:,} factors, {budget:,} rows, {designed.cover} cover: "
                f"a term in {reported} of {runs}",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["mixed", "full", "noise"])
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    runs = arguments.runs
    if arguments.part == "mixed":
        recover("A", runs)
        recover("A", runs, cover="split")
        recover("B", runs)
    elif arguments.part == "full":
        recover("A", runs, full_degree=True)
        recover("B", runs, full_degree=True)
        recover("B", runs, full_degree=True, budget=4000)
    else:
        pure_noise(runs)


if __name__ == "__main__":
    main()
