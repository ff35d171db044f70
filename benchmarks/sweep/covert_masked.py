"""The masked cover, Goldreich-Levin probes and decision trees."""

import numpy as np

from benchmarks.sweep.cases import case
from chary import covert
from chary.covert.space import bits
from tests.covert.hard_targets import complete_tree, flipped, long_terms, respond

PARITY = {"labs": 1, "max_degree": 24, "max_terms": 1, "flip_rate": 0.005}


def analysis(study, oracle, flip_rate=0.0):
    rng = np.random.default_rng(1)
    results = [flipped(rng, oracle(sheet), flip_rate) for sheet in study.sheets]
    return lambda: study.analyze(results)


def planted(factors, count, degree):
    terms = long_terms(np.random.default_rng(0), factors, count, degree)
    return lambda sheet: respond(terms, sheet)


@case("covert.plan, masked", "700 factors")
def plan(scale):
    return lambda: covert.plan(700 * scale, **PARITY)


@case("covert.design, masked", "700 factors, 15,000 rows")
def design(scale):
    return lambda: covert.design(700, 15_000 * scale, **PARITY).sheets


@case("covert.Study.analyze, masked parity", "700 factors, 15,000 rows")
def parity(scale):
    return analysis(covert.design(700, 15_000 * scale, **PARITY), planted(700, 1, 24), 0.005)


@case("covert.Study.analyze, exact parity", "500 factors")
def elimination(scale):
    factors = 500 * scale
    study = covert.design(factors, max_degree=factors, max_terms=1, noise=0)
    return analysis(study, planted(factors, 1, factors // 4))


@case("covert.Study.analyze, Goldreich-Levin", "150 factors, 20,000 rows")
def goldreich_levin(scale):
    study = covert.design(150, 20_000 * scale, labs=2, max_degree=60, max_terms=3)
    return analysis(study, planted(150, 3, 60))


@case("covert.Study.analyze, decision tree", "80 factors, 4,000 rows")
def tree(scale):
    truth = complete_tree(np.random.default_rng(0), 80, 5)
    study = covert.design(80, 4000 * scale, labs=2, max_degree=5, max_terms=300)
    return analysis(study, lambda sheet: truth.predict(bits.pack(sheet)), 0.03)


@case("covert.masked.estimate", "4,096 factors, 12 pivots a row")
def estimate(scale):
    return lambda: covert.masked.estimate(4096, 20_000 * scale, 12 * scale, 30_000)
