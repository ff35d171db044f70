"""The verdict on a model: verified, with a bound on its loss, or the reason why it is not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chary.core.types import Floats
from chary.covert.designs.record import Design
from chary.covert.learning.budget import coarsely
from chary.covert.models.model import Model
from chary.covert.options.request import Request
from chary.covert.sheets.results import Results
from chary.covert.space.bits import Packed
from chary.covert.verification import holdout
from chary.covert.verification.checks import Check
from chary.covert.verification.holdout import Loss


@dataclass(frozen=True)
class Verification:
    """Where there is a `bound`, the true `loss` is at most that with probability 1 - `delta`.

    `verified` says that the bound also beats the best constant's loss on the held-out rows.

    Args:
        verified: Whether it does.
        statement: The verdict in words.
        delta: The chance that a bound fails.
        loss: "error rate" or "mean squared error".
        measured: The loss on the held-out rows.
        bound: The upper bound on the true loss.
        margin: Also with probability 1 - delta, 95% of all real results are this close to the
            prediction.
        exact: A junta whose truth table is right with probability 1 - delta.
        regret: Under rounds, how much worse than the model of an unaltered round this one can be.
        checks: The comparisons that the labs passed.
        reference_needed: About how many reference rows would verify a model as good as this one
            seems to be.
    """

    verified: bool
    statement: str
    delta: float
    loss: str | None = None
    measured: float | None = None
    bound: float | None = None
    margin: float | None = None
    exact: bool = False
    regret: float | None = None
    checks: tuple[Check, ...] = ()
    reference_needed: int | None = None


def choose_and_verify(
    study: Design, results: Results, reference: Floats, models: Sequence[Model]
) -> tuple[int, Verification]:
    """Pick the best of the rounds' `models` on rows that no cheat has seen, and bound its loss."""
    request, values, unsent = study.request, results.values, study.unsent
    if not np.isnan(reference[unsent]).all():
        samples = [(study.reference.rows[unsent], reference[unsent])]
        basis = "reference rows that no lab saw"
        if not study.reference.uniform:
            basis += ". They are your own, so the bound is for rows drawn as they were"
        if not study.recorded:
            basis += ". No ledger recorded them, so be sure that no other study sent them"
    elif study.plan.twins:
        # The honest lab's held-out rows are unknown to the other, so the worse bound is valid.
        rows, held_out = study.rows[study.held_out_rows], values[study.held_out_rows]
        samples = [(rows[lab::2], held_out[lab::2]) for lab in (0, 1)]
        basis = "held-out rows of each lab. That holds if either lab is honest"
    else:
        return 0, unverified(study, _why_no_reference(study))
    by_errors = models[0].labels is not None or bool(request.junta)
    span = None if by_errors else request.response_range
    if any(np.isnan(actual).all() for _, actual in samples):
        return 0, unverified(study, "a lab returned none of its held-out rows")
    if not by_errors and span is None:
        best = _least_squares(models, *samples[0])
        errors = (np.abs(models[best].expected(rows) - actual) for rows, actual in samples)
        margins = [holdout.margin(e[~np.isnan(e)], request.delta / len(models)) for e in errors]
        reason = "a bound on the loss needs the response's range. Give `response_range`"
        return best, _with_margin(unverified(study, reason), margins)

    share = request.delta / len(models)
    losses = [
        [_loss(model, rows, actual, span, share) for rows, actual in samples] for model in models
    ]
    best = min(range(len(models)), key=lambda number: max(loss.bound for loss in losses[number]))
    loss = max(losses[best], key=lambda loss: loss.bound)
    name = "error rate" if by_errors else "mean squared error"
    claim = (
        f"with probability {1 - request.delta:.4g}, the {name} is at most "
        f"{_rounded_up(loss.bound)}. It is {loss.measured:.3g} on {loss.rows:,} {basis}."
    )
    verdict = Verification(
        True, f"Verified: {claim}", request.delta, name, loss.measured, loss.bound
    )
    if request.junta:
        verdict = _with_exactness(verdict, request.junta, models[best], loss)
    constant = min(seen.constant for seen in losses[best])
    if not verdict.exact and loss.bound >= constant:
        verdict = _too_loose(verdict, study, replace(loss, constant=constant), claim)
    verdict = _with_margin(verdict, [seen.margin for seen in losses[best]])
    if request.rounds > 1:
        verdict = _with_regret(verdict, study, results, reference, loss.rows, span)
    return best, verdict


def _too_loose(verdict: Verification, study: Design, loss: Loss, claim: str) -> Verification:
    """The bound holds, but a model that always guessed one value might meet it too."""
    needed, rows = loss.rows_needed(verdict.delta), None
    advice = "The model is not clearly better than a constant."
    if needed < 1e7:
        rows = coarsely(max(1.2 * needed, 1.5 * loss.rows) + study.reference.canaries)
        advice = f"About {rows:,} reference rows would verify a model as good as this one seems."
    statement = (
        f"Not verified: {claim} That bound does not beat the {loss.constant:.3g} of always "
        f"guessing one value. {advice}"
    )
    return replace(verdict, verified=False, statement=statement, reference_needed=rows)


def unverified(study: Design | None, reason: str) -> Verification:
    return Verification(
        False, f"Not verified: {reason}.", (study.request if study else Request).delta
    )


def _why_no_reference(study: Design) -> str:
    if study.unsent.stop > study.unsent.start:
        return "your own results for the reference rows were not given"
    if study.handling.blind and (study.origins >= 0).any():
        return "a bound on the model's true error needs reference rows or cross-lab checks"
    return "with no reference rows and no cross-lab checks, the study takes the labs' word"


def _least_squares(models: Sequence[Model], rows: Packed, actual: Floats) -> int:
    return int(np.argmin([np.nanmean((model.expected(rows) - actual) ** 2) for model in models]))


def _loss(
    model: Model, rows: Packed, actual: Floats, span: tuple[float, float] | None, delta: float
) -> Loss:
    known = ~np.isnan(actual)
    predicted = model.predict_packed(rows[known])
    if span is None:
        return holdout.error_rate(predicted, actual[known], delta)
    return holdout.squared_error(predicted, actual[known], span, delta)


def _with_margin(verdict: Verification, margins: Sequence[float | None]) -> Verification:
    if None in margins:
        return verdict
    margin = max(filter(None, margins), default=0.0)
    claim = (
        f" With probability {1 - verdict.delta:.4g}, {holdout.COVERED:.0%} of all results lie "
        f"within {_rounded_up(margin)} of the prediction."
    )
    return replace(verdict, margin=margin, statement=verdict.statement + claim)


def _with_exactness(verdict: Verification, size: int, model: Model, loss: Loss) -> Verification:
    """Two different juntas of this size differ on at least 2**-size of all rows."""
    if loss.bound >= 2.0**-size or len(np.unique(model.polynomial.members)) > size:
        return verdict
    claim = f" If the response depends on at most {size} factors, its truth table is then exact."
    return replace(verdict, exact=True, statement=verdict.statement + claim)


def _with_regret(
    verdict: Verification,
    study: Design,
    results: Results,
    reference: Floats,
    rows: int,
    span: tuple[float, float] | None,
) -> Verification:
    """Unless the coins went the lab's way, a learning round is clean, and the pick is near it."""
    if np.isnan(results.values).any() or results.censored.any() or np.isnan(reference).any():
        note = " Some results are missing or mere limits, so the rounds promise nothing more."
        return replace(verdict, statement=verdict.statement + note)
    worst = 1.0 if span is None else (span[1] - span[0]) ** 2
    # Hoeffding's inequality for each round's model against the clean one's.
    regret = worst * float(np.sqrt(2 * np.log(len(study.members) / verdict.delta) / rows))
    claim = (
        f" Except with probability {verdict.delta + 1 / (2**study.request.rounds - 2):.3g}, its "
        f"{verdict.loss} is within {_rounded_up(regret)} of the model from an unaltered round."
    )
    return replace(verdict, regret=regret, statement=verdict.statement + claim)


def _rounded_up(value: float) -> str:
    unit = 10.0 ** (np.floor(np.log10(max(value, 1e-300))) - 2)
    return f"{np.ceil(value / unit) * unit:.3g}"
