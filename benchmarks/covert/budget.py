"""Whether the budget that `plan` suggests finds every term, and a third of it does not."""

import argparse

from benchmarks.covert.planted import Response, study
from chary import covert

# Factors, highest degree, terms, noise and labs.
SHAPES = [
    (13, 3, 6, 0.25, 1),
    (40, 2, 12, 1.0, 1),
    (60, 4, 30, 0.0, 1),
    (100, 4, 20, 0.5, 2),
    (500, 3, 8, 1.5, 2),
    (2000, 2, 15, 0.5, 2),
    (300, 5, 6, 0.5, 2),
    (500, 4, 15, 0.1, 2),
    (1000, 5, 20, 0.5, 2),
    (600, 6, 8, 1.0, 2),
    (3000, 4, 8, 0.25, 2),
    (400, 4, 5, 0.5, 3),
]


def successes(shape, budget, runs):
    """Failed studies search longest, so this stops once nine in ten is out of reach."""
    factors, degree, terms, noise, labs = shape
    exact = done = 0
    while done < runs and done - exact <= runs / 10:
        response = Response(None, factors, degree, terms, noise)
        exact += study(response, budget, labs=labs, noise=noise).exact
        done += 1
    return f"{exact} of {done}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    print("factors | degree | terms | noise | labs | cover | budget | exact | from a third")
    for shape in SHAPES:
        factors, degree, terms, noise, labs = shape
        plan = covert.plan(factors, labs=labs, max_degree=degree, max_terms=terms, noise=noise)
        counts = [successes(shape, budget, runs) for budget in (plan.budget, plan.budget // 3)]
        print(*shape, plan.cover, plan.budget, *counts, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
