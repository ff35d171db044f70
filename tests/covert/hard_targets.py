"""Responses that random rows alone do not give away: long parities and decision trees."""

import numpy as np

from chary.covert.decoders.tree import HIGH, LOW, Tree


def long_terms(rng, factors, count, degree):
    """`count` terms of size 1 and exactly `degree` factors."""
    return {
        tuple(sorted(rng.choice(factors, degree, replace=False).tolist())): rng.choice([-1.0, 1.0])
        for _ in range(count)
    }


def xor_and_majority(rng, factors):
    """The XOR of five factors and of the majority of three more, as its four terms."""
    *xor, a, b, c = rng.choice(factors, 8, replace=False).tolist()
    sizes = {(a,): 0.5, (b,): 0.5, (c,): 0.5, (a, b, c): -0.5}
    return {tuple(sorted([*xor, *rest])): size for rest, size in sizes.items()}


def complete_tree(rng, factors, depth):
    """Random factors, none twice on a path, and independent random leaves of -1 or +1."""

    def nodes(unused):
        if factors - len(unused) == depth:
            return [rng.choice([LOW, HIGH])]
        factor = rng.choice(unused)
        rest = unused[unused != factor]
        return [factor, *nodes(rest), *nodes(rest)]

    return Tree(np.array(nodes(np.arange(factors)), np.int32), -1.0, 1.0, 0.0, 1.0)


def respond(terms, sheet):
    return sum(size * (1 - 2.0 * (sheet[:, term].sum(axis=1) % 2)) for term, size in terms.items())


def flipped(rng, results, rate):
    return np.where(rng.random(len(results)) < rate, -results, results)
