"""How often a cheated model breaks its bound, and how often honest labs are accused.

Each kind of cheat plays `--studies` studies, dealt in turn to the forms below, with a strength
drawn between 0.003 and 1 (0.1 for huge values), so that many are subtle enough to pass. The true
loss of every model with a bound is measured on 50,000 fresh rows.
"""

import argparse
from collections import Counter

import numpy as np

from chary import covert
from chary.core.randomness import Coins
from chary.covert.simulation.cheats import STRENGTHS
from chary.covert.simulation.rehearsal import rehearse
from chary.covert.space import bits

FACTORS, FRESH_ROWS = 64, 50_000
SHAPE = {"labs": 2, "max_degree": 2, "max_terms": 3, "budget": 500}
RANGE = {"response_range": (-6, 6)}
BOOLEAN, REAL, EXACT = {"flip_rate": 0.05}, {"noise": 0.5}, {"flip_rate": 0}
# The response's noise, the design, and how many labs cheat.
FORMS = {
    "canaries, two-valued, rate declared": (BOOLEAN, {"reference": 200, **BOOLEAN}, 2),
    "canaries, two-valued, rate unknown": (BOOLEAN, {"reference": 200}, 2),
    "canaries, real, noise declared": (REAL, {"reference": 200, **REAL, **RANGE}, 2),
    "canaries, real, noise unknown": (REAL, {"reference": 200, **RANGE}, 2),
    "cross-lab, two-valued": (BOOLEAN, {"cross_checks": 50, **BOOLEAN}, 1),
    "cross-lab, real": (REAL, {"cross_checks": 50, **RANGE}, 1),
    "rounds": (EXACT, {"reference": 150, "rounds": 5, "budget": 600, **EXACT}, 2),
    "junta": (EXACT, {"junta": 3, "max_degree": 1, "budget": None}, 1),
}


def true_loss(finding, oracle, rows, packed):
    predicted, actual = finding.model.predict_packed(packed), oracle(rows)
    if finding.verification.loss == "error rate":
        return np.mean(np.abs(predicted - actual) > 1e-6)
    return np.mean((predicted - np.clip(actual, *RANGE["response_range"])) ** 2)


def play(kind, studies, generator):
    packed = bits.uniform(Coins(), FRESH_ROWS, FACTORS)
    rows = bits.unpack(packed, FACTORS)
    tallies = {form: Counter() for form in FORMS}
    for number in range(studies):
        form = list(FORMS)[number % len(FORMS)]
        noise, options, cheaters = FORMS[form]
        options = SHAPE | options
        oracle = covert.planted(FACTORS, 3, options["max_degree"], **noise)
        strength = 10 ** generator.uniform(-2.5, -1 if kind == "huge" else 0)
        cheat = kind and covert.Cheat(kind, strength, cheaters)
        rehearsal = rehearse(
            covert.design(FACTORS, ledger=covert.Ledger(dry_run=True), **options),
            oracle,
            cheat,
            Coins(),
        )
        finding, tally = rehearsal.finding, tallies[form]
        tally.update(studies=1, accused=finding is None)
        if finding is not None and finding.verification.bound is not None:
            loss = true_loss(finding, oracle, rows, packed)
            wrong = loss > finding.verification.bound or (finding.verification.exact and loss > 0)
            tally.update(bounded=1, verified=int(finding.verified), wrongly=int(wrong))
    return tallies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    studies = parser.parse_args().studies
    columns = ("studies", "accused", "bounded", "verified", "wrongly")
    print(f"{'':44}" + "".join(f"{name:>10}" for name in columns))
    for kind in [None, *STRENGTHS]:
        tallies = play(kind, studies, np.random.default_rng())
        lines = {kind or "honest": sum(tallies.values(), Counter())}
        lines |= {f"  {form}": tally for form, tally in tallies.items()}
        for name, tally in lines.items():
            print(f"{name:44}" + "".join(f"{tally[c]:>10}" for c in columns), flush=True)


if __name__ == "__main__":
    main()
