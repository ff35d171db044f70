"""Rehearsing a whole study before any experiment is paid for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.covert.designs.drawing import design
from chary.covert.planning.request import Options
from chary.covert.sheets.results import Floats, as_numbers
from chary.covert.simulation.cheats import Cheat
from chary.covert.simulation.oracles import Landscape, Oracle, Planted
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term
from chary.covert.space.factors import Factors, FactorSpec
from chary.covert.studies.finding import Finding
from chary.covert.studies.study import Study
from chary.covert.verification.checks import Tampering

_FRESH_ROWS = 2000
_BLOCK_CELLS = 1 << 24


@dataclass(frozen=True)
class Rehearsal:
    study: Study
    results: list[Floats] = field(repr=False)
    finding: Finding | None
    """None if a lab was caught."""
    caught: str | None = None
    r2: float | None = None
    """Against the whole table, the planted function without its noise, or fresh rows."""
    missed: tuple[Term, ...] | None = None
    """For a planted sum of terms, those that were not found."""
    invented: tuple[Term, ...] | None = None


def simulate(
    oracle: Oracle,
    budget: int | None = None,
    *,
    factors: FactorSpec | Factors | None = None,
    suspects: Iterable[int | str] | None = None,
    reference: int | None = None,
    cheat: Cheat | str | None = None,
    **options: Unpack[Options],
) -> Rehearsal:
    """Design a study, let `oracle` play the labs and the user's own bench, and analyze it."""
    responses = [oracle.response if isinstance(oracle, Landscape) else "result"]
    if factors is None:
        if not isinstance(oracle, Planted | Landscape):
            raise InputError("Say which factors the function takes.")
        factors = oracle.factors
    study = design(
        factors, budget, suspects=suspects, responses=responses, reference=reference, **options
    )
    return rehearse(study, oracle, Cheat(cheat) if isinstance(cheat, str) else cheat, Coins())


def rehearse(study: Study, oracle: Oracle, cheat: Cheat | None, coins: Coins) -> Rehearsal:
    width, seed = len(study.factors), int(coins.integers(1 << 62, 1)[0])
    results = []
    for lab, numbers in enumerate(study.sheet_rows):
        rows = study.rows[numbers]
        honest = _measure(oracle, rows, width)
        results.append(honest if cheat is None else cheat.falsify(rows, width, honest, seed, lab))
    try:
        finding = study.analyze(results, reference=_measure(oracle, study.reference.rows, width))
    except Tampering as caught:
        return Rehearsal(study, results, None, str(caught))
    r2 = _score(finding, oracle, coins)
    if not isinstance(oracle, Planted) or (oracle.flip_rate is not None and len(oracle.terms) > 1):
        return Rehearsal(study, results, finding, r2=r2)
    missed = tuple(term for term in oracle.terms if term not in finding.terms)
    invented = tuple(term for term in finding.terms if term and term not in oracle.terms)
    return Rehearsal(study, results, finding, None, r2, missed, invented)


def _measure(oracle: Oracle, rows: Packed, width: int) -> Floats:
    step = max(1, _BLOCK_CELLS // width)
    results = [np.empty(0)]
    for start in track(range(0, len(rows), step), "Running the experiments"):
        block = bits.unpack(rows[start : start + step], width)
        results.append(as_numbers(oracle(block), "function's results"))
        if results[-1].shape != (len(block),):
            raise InputError(
                f"The function was given {len(block):,} rows, and must return one result for "
                f"each, not an array of the shape {results[-1].shape}."
            )
    return np.concatenate(results)


def _score(finding: Finding, oracle: Oracle, coins: Coins) -> float:
    if isinstance(oracle, Landscape):
        rows, actual = oracle.rows, oracle.values
    else:
        width = len(finding.study.factors)
        rows = bits.uniform(coins, _FRESH_ROWS, width)
        actual = _measure(oracle.truth if isinstance(oracle, Planted) else oracle, rows, width)
    errors = np.nanmean((finding.model.predict_packed(rows) - actual) ** 2)
    return float(1 - errors / variance) if (variance := np.nanvar(actual)) > 0 else float("nan")
