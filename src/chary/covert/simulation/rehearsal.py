"""Rehearsing a whole study before any experiment is paid for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.core.types import Floats
from chary.covert.designs.ledger import Ledger
from chary.covert.options.request import Request
from chary.covert.planning.plans import shape
from chary.covert.sheets.results import as_numbers
from chary.covert.simulation.cheats import Cheat
from chary.covert.simulation.oracles import Landscape, Oracle, Planted, planted_for
from chary.covert.space.bits import Packed, Term
from chary.covert.space.defining import Changes, Forbidden, SpaceSpec, define
from chary.covert.space.factors import Factors
from chary.covert.studies.designing import design
from chary.covert.studies.finding import Finding
from chary.covert.studies.study import Study
from chary.covert.verification.checks import Tampering

_FRESH_ROWS = 2000
_MOST_SCORED = 10_000  # rows of a table
_BLOCK_CELLS = 1 << 24


@dataclass(frozen=True)
class Rehearsal:
    """A simulated study, and how its finding compares with the truth.

    Args:
        study: The design.
        results: What each lab reported.
        finding: None if a lab was caught.
        caught: The accusation, if there was one.
        r2: Against up to 10,000 rows of the table, the noiseless planted function, or fresh rows.
        missed: For a planted sum of terms, those that were not found.
        invented: The terms that were found and not planted.
    """

    study: Study
    results: list[Floats] = field(repr=False)
    finding: Finding | None
    caught: str | None = None
    r2: float | None = None
    missed: tuple[Term, ...] | None = None
    invented: tuple[Term, ...] | None = None


def simulate(
    oracle: Oracle | None,
    budget: int | None = None,
    *,
    factors: SpaceSpec = None,
    forbid: Forbidden = None,
    changes: Changes = None,
    candidates: Any = None,
    suspects: Iterable[int | str] | None = None,
    reference: int | None = None,
    cheat: Cheat | str | None = None,
    **options: Any,
) -> Rehearsal:
    """Design a study, let `oracle` play the labs and the user's own bench, and analyse it.

    Args:
        oracle: A `Landscape`, a `Planted` response, or a function that takes a matrix of 0 and 1
            (for other levels, a dict of columns). None plants a response that suits the options.
        budget: As for `design`.
        factors: As for `define`, or a `Space`. By default, those of the oracle.
        forbid: As for `define`.
        changes: As for `define`.
        candidates: As for `define`.
        suspects: As for `design`.
        reference: How many reference rows to draw and measure.
        cheat: How the labs cheat, if they do.
        **options: The fields of `Request` and `Handling`.
    """
    responses = [oracle.response if isinstance(oracle, Landscape) else "result"]
    if factors is None and isinstance(oracle, Landscape):
        space = oracle.space(forbid=forbid, changes=changes, candidates=candidates)
    else:
        factors = oracle.factors if factors is None and isinstance(oracle, Planted) else factors
        if factors is None and candidates is None:
            raise InputError("Say which `factors` the function takes.")
        space = define(factors, forbid=forbid, changes=changes, candidates=candidates)
    suspects = None if suspects is None else space.factors.indices(suspects)
    if oracle is None:
        request = Request.of({name: options[name] for name in options if hasattr(Request, name)})
        options["max_degree"], options["max_terms"] = shape(request)
        oracle = planted_for(request, space.factors, suspects)
    ledger = Ledger(dry_run=True)  # a rehearsal sends nothing
    study = design(
        space,
        budget,
        suspects=suspects,
        responses=responses,
        reference=reference,
        ledger=ledger,
        **options,
    )
    return rehearse(study, oracle, Cheat(cheat) if isinstance(cheat, str) else cheat, Coins())


def rehearse(study: Study, oracle: Oracle, cheat: Cheat | None, coins: Coins) -> Rehearsal:
    factors, seed = study.factors, int(coins.integers(1 << 62, 1)[0])
    results = []
    for lab, numbers in enumerate(study.sheet_rows):
        rows = study.rows[numbers]
        honest = _measure(oracle, rows, factors)
        results.append(
            honest if cheat is None else cheat.falsify(rows, factors.bits, honest, seed, lab)
        )
    try:
        finding = study.analyze(results, reference=_measure(oracle, study.reference.rows, factors))
    except Tampering as caught:
        return Rehearsal(study, results, None, str(caught))
    r2 = _score(finding, oracle, coins)
    if not isinstance(oracle, Planted) or not study.space.free:
        return Rehearsal(study, results, finding, r2=r2)
    if oracle.flip_rate is not None and len(oracle.terms) > 1:  # their sign has other terms
        return Rehearsal(study, results, finding, r2=r2)
    missed = tuple(term for term in oracle.terms if term not in finding.terms)
    invented = tuple(term for term in finding.terms if term and term not in oracle.terms)
    return Rehearsal(study, results, finding, None, r2, missed, invented)


def _measure(oracle: Oracle, rows: Packed, factors: Factors) -> Floats:
    step = max(1, _BLOCK_CELLS // len(factors))
    results = [np.empty(0)]
    for start in track(range(0, len(rows), step), "Running the experiments"):
        block = factors.unpack(rows[start : start + step])
        asked = block if factors.two_level else factors.columns(block)
        results.append(as_numbers(oracle(asked), "function's results"))
        if results[-1].shape != (len(block),):
            raise InputError(
                f"The function was given {len(block):,} rows, and must return one result for "
                f"each, not an array of the shape {results[-1].shape}."
            )
    return np.concatenate(results)


def _score(finding: Finding, oracle: Oracle, coins: Coins) -> float:
    if isinstance(oracle, Landscape):
        step = -(-len(oracle.rows) // _MOST_SCORED)
        chosen = coins.permutation(len(oracle.rows))[::step]
        rows, actual = oracle.rows[chosen], oracle.values[chosen]
    else:
        space = finding.model.space
        rows = space.draw(coins, _FRESH_ROWS)
        truth = oracle.truth if isinstance(oracle, Planted) else oracle
        actual = _measure(truth, rows, space.factors)
    errors = np.nanmean((finding.model.predict_packed(rows) - actual) ** 2)
    return float(1 - errors / variance) if (variance := np.nanvar(actual)) > 0 else float("nan")
