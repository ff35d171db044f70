"""Planted responses, and one study of one through the public API."""

import time
from dataclasses import dataclass

import numpy as np

NOISE = 0.5
CASES = {"A": (100, 4, 800), "B": (1000, 5, 2000)}
"""Factors, highest degree and queries. Each case has 20 terms."""


class Response:
    """Terms of size 0.5 to 1 with random signs, plus Gaussian noise. It times itself."""

    def __init__(self, seed, factors, degree, terms=20, noise=NOISE, full_degree=False):
        self.factors, self.degree, self.noise = factors, degree, noise
        self.rng = rng = np.random.default_rng(seed)
        self.terms = {}
        while len(self.terms) < terms:
            size = degree if full_degree else rng.integers(1, degree + 1)
            term = tuple(sorted(rng.choice(factors, size, replace=False).tolist()))
            self.terms[term] = rng.choice([-1, 1]) * rng.uniform(0.5, 1)
        self.queries, self.seconds = 0, 0.0

    def __call__(self, rows):
        start = time.process_time()
        results = self.rng.normal(0, self.noise, len(rows))
        for term, size in self.terms.items():
            results += size * (-1.0) ** rows[:, list(term)].sum(axis=1)
        self.queries += len(rows)
        self.seconds += time.process_time() - start
        return results


@dataclass
class Outcome:
    cover: str
    missed: int
    false: int
    seconds: float
    """CPU time of design and analysis, without the experiments."""

    @property
    def exact(self):
        return not self.missed and not self.false


def study(response, budget, **options):
    """The learner is told the degree and the number of terms, and not the noise."""
    from chary import covert

    options = {"labs": 2, "max_degree": response.degree, "max_terms": len(response.terms)} | options
    start = time.process_time() - response.seconds
    designed = covert.design(factors=response.factors, budget=budget, **options)
    finding = designed.analyze([response(sheet) for sheet in designed.sheets])
    seconds = time.process_time() - response.seconds - start
    found, true = set(finding.terms) - {()}, set(response.terms)
    return Outcome(designed.cover, len(true - found), len(found - true), seconds)
