"""The XOR-and-majority tree, terms of degree 100, and noisy trees of depth 6 beside CART.

python -m benchmarks.covert.hard_targets [xor] [long] [trees]
"""

import argparse

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from chary import covert
from chary.core.errors import UnsafeParameters
from chary.covert.space import bits
from tests.covert.hard_targets import (
    complete_tree,
    flipped,
    long_terms,
    respond,
    xor_and_majority,
)


def report_exact(name, runs, draw_terms, factors, budget, **request):
    """Exact: those terms and no other, each within 0.01 of its size."""
    exact = 0
    for _ in range(runs):
        terms = draw_terms()
        study = covert.design(factors=factors, budget=budget, **request)
        found = study.analyze([respond(terms, sheet) for sheet in study.sheets]).terms
        exact += set(found) - {()} == set(terms) and all(
            abs(found[term] - size) < 0.01 for term, size in terms.items()
        )
    rows = sum(map(len, study.sheets))
    print(f"{name}, {rows:,} rows: exact in {exact} of {runs}. {study.plan.hiding}", flush=True)


def xor(rng, runs):
    def draw():
        return xor_and_majority(rng, 1024)

    shape = {"max_degree": 8, "max_terms": 4}
    report_exact("XOR and majority, two labs", runs, draw, 1024, 1000, labs=2, **shape)
    for budget, security in ((20_000, 20), (None, 32)):
        request = {"labs": 1, "security": security, **shape}
        report_exact("XOR and majority, one lab", runs, draw, 1024, budget, **request)
    try:
        covert.design(factors=1024, budget=20_000, labs=1, **shape)
    except UnsafeParameters as refusal:
        print(f"At the default security: {refusal}")


def long(rng, runs):
    def draw():
        return long_terms(rng, 256, 3, 100)

    shape = {"labs": 2, "max_degree": 100, "max_terms": 3}
    for budget in (None, 20_000):
        report_exact("3 terms of degree 100", runs, draw, 256, budget, **shape)
    report_exact("the same at tau=0.3, delta=0.05", 1, draw, 256, None, labs=2, tau=0.3)


def trees(rng, runs):
    """Error above the best possible, 0.05: a disagreement with the true tree costs 0.9 of one."""
    ours, cart = [], []
    for _ in range(runs):
        tree = complete_tree(rng, 200, 6)

        def truth(rows, tree=tree):
            return tree.predict(bits.pack(rows))

        study = covert.design(factors=200, budget=20_000, labs=2, max_degree=6, max_terms=1000)
        finding = study.analyze([flipped(rng, truth(sheet), 0.05) for sheet in study.sheets])
        uniform, test = rng.integers(0, 2, (2, 20_000, 200), np.uint8)
        # CART's pruning is chosen on the test rows, which can only flatter it.
        peer = GridSearchCV(
            DecisionTreeClassifier(),
            {"ccp_alpha": [1e-4, 2e-4, 4e-4]},
            cv=[(np.arange(20_000), np.arange(20_000, 40_000))],
            refit=False,
        ).fit(
            np.vstack([uniform, test]), np.append(flipped(rng, truth(uniform), 0.05), truth(test))
        )
        ours.append(0.9 * np.mean(np.sign(finding.predict(test)) != truth(test)))
        cart.append(0.9 * (1 - peer.best_score_))
        print(f"excess error: ours {ours[-1]:.4f}, CART {cart[-1]:.4f}", flush=True)
    for name, excess in (("ours", np.array(ours)), ("CART", np.array(cart))):
        print(
            f"depth-6 trees, {name}: within 0.03 of the best in {(excess <= 0.03).sum()} of "
            f"{runs}; excess error {excess.mean():.4f} on average, {excess.max():.4f} at worst"
        )


def main():
    cases = {case.__name__: case for case in (xor, long, trees)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases))
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.cases:
        cases[name](np.random.default_rng(), arguments.runs)


if __name__ == "__main__":
    main()
