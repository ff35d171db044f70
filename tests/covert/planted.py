"""Planted sparse responses, and the observations that a study of one would yield."""

import numpy as np

from chary.core.randomness import Coins
from chary.covert.learning.observations import Observations
from chary.covert.learning.probes import sparse_probes
from chary.covert.space import bits


def random_terms(rng, factors, count, degree, *, full_degree=False):
    terms = {}
    while len(terms) < count:
        size = degree if full_degree else rng.integers(1, degree + 1)
        term = tuple(sorted(rng.choice(factors, size, replace=False).tolist()))
        terms[term] = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
    return terms


def evaluate(terms, rows, factors):
    signs = bits.signs(bits.transpose(rows, factors), list(terms), len(rows))
    return np.array(list(terms.values())) @ signs


def observe(seed, terms, factors, budget, *, size=1, noise=0.5, degree=5, count=20, suspects=None):
    """A study under the uniform cover (size 1), or split between `size` labs."""
    coins = Coins._seeded(seed)
    each = budget // size
    relations = None
    sheets = [bits.uniform(coins, each, factors) for _ in range(max(size - 1, 1))]
    if size > 1:
        hints = {"max_degree": degree, "max_terms": count, "relation_size": size}
        probes = sparse_probes(coins, each, factors, suspects=suspects, **hints)
        sheets.append(np.bitwise_xor.reduce([probes, *sheets]))
        relations = np.arange(each * size, dtype=np.int32).reshape(size, each).T
    rows = np.concatenate(sheets)
    values = evaluate(terms, rows, factors) + noise * coins.normal(len(rows))
    return Observations(rows, factors, values, relations)
