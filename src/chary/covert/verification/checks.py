"""Holding each lab's results against the canaries and against the other lab's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core import binomial
from chary.core.errors import PeerError
from chary.covert.models.model import Model
from chary.covert.sheets.results import Floats, Results
from chary.covert.space import bits
from chary.covert.space.bits import Term
from chary.covert.studies.study import Study
from chary.covert.verification import agreement
from chary.covert.verification.agreement import Comparison
from chary.covert.verification.limits import Readings, within_limits

_WATCHED_TERMS = 20


class Tampering(PeerError):
    """A lab's results contradict the reference or the other lab. `labs` counts from 1."""

    def __init__(self, message: str, labs: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.labs = labs


@dataclass(frozen=True)
class Check:
    """A comparison that the labs passed."""

    what: str
    rows: int
    differing: int
    tolerance: float
    share_bound: float
    """With probability 1 - delta, at most this share of all results is off by over `tolerance`."""


def check_labs(
    study: Study,
    results: Results,
    levelled: Floats,
    reference: Floats,
    model: Model,
    terms: Sequence[Term],
) -> tuple[Check, ...]:
    """Compare canaries and twins. Honest labs fail with probability at most `false_alarm`.

    `levelled` holds the results less their plates' offsets. `model` and its `terms` say where to
    look, and must owe nothing to those rows.
    """
    numbers = np.arange(len(study.rows))
    canaries, twins = numbers[study.canary_rows], numbers[study.twin_rows]

    def reported(rows: NDArray[np.intp]) -> Readings:
        return Readings.of(levelled[rows], results.values[rows], results.censored[rows])

    trials: list[tuple[str, tuple[int, ...], NDArray[np.intp], Readings]] = []
    for lab in range(study.labs):
        own = canaries % study.labs == lab
        mine = reference[: len(canaries)][own]
        trusted = Readings(mine, np.zeros(len(mine), np.int8))
        trials.append((f"Lab {lab + 1} and your reference", (lab + 1,), canaries[own], trusted))
    trials.append(("The two labs", (1, 2), twins[::2], reported(twins[1::2])))

    plated, found = results.plates is not None, []
    for what, labs, rows, other in trials:
        theirs, ours = within_limits(reported(rows), other)
        if (both := ~np.isnan(theirs + ours)).any():
            seen = _compare(study, rows[both], theirs[both], ours[both], model, terms, plated)
            found.append((what, labs, seen))
    for what, labs, comparison in found:
        if comparison.p_value <= study.request.false_alarm / len(found):
            raise Tampering(_accusation(study, what, comparison), labs)
    delta = study.request.delta
    return tuple(
        Check(
            what,
            seen.rows,
            seen.differing,
            seen.tolerance,
            binomial.upper_bound(seen.differing, seen.rows, delta / len(found)),
        )
        for what, _, seen in found
    )


def _compare(
    study: Study,
    rows: NDArray[np.intp],
    reported: Floats,
    trusted: Floats,
    model: Model,
    terms: Sequence[Term],
    plated: bool,
) -> Comparison:
    packed, request = study.rows[rows], study.request
    watched = [(), *[term for term in terms if term][:_WATCHED_TERMS]]
    signs = bits.signs(bits.transpose(packed, len(study.factors)), watched, len(rows))
    directions = np.column_stack([model.expected(packed) - np.mean(model.labels or 0), signs.T])
    if model.labels is not None:
        flip_rate = 0.0 if request.exact else request.flip_rate
        return agreement.compare_labels(reported, trusted, directions, flip_rate)
    # Fitted plate offsets leave errors of their own, so the declared noise then caps nothing.
    noise = 0.0 if request.exact else None if plated else request.noise
    return agreement.compare_values(reported, trusted, directions, noise, model.polynomial.noise)


def _accusation(study: Study, what: str, comparison: Comparison) -> str:
    request = study.request
    if request.exact:
        detail = (
            f"differ on {comparison.differing:,} of the {comparison.rows:,} rows that both "
            "measured, though the response was declared exact"
        )
    else:
        basis = "the declared noise" if request.noise or request.flip_rate else "noise"
        detail = (
            f"differ by more than {basis} explains on the {comparison.rows:,} rows that both "
            f"measured (p = {comparison.p_value:.1g}; honest labs are accused in at most "
            f"1 study in {1 / request.false_alarm:,.0f})"
        )
    return f"{what} {detail}. The results were altered or are faulty, so there is no model."
