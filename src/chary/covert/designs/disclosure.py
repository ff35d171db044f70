"""What the user should know before the sheets go out."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from chary.core.errors import listing
from chary.covert.designs.coverage import unchecked
from chary.covert.designs.record import CONTROL, Design
from chary.covert.planning.plans import OUT_OF_REACH
from chary.covert.space import bits

AFFORDABLE_BITS = 40  # terms that a lab with a rented cluster could try


def search_bits(factors: int, degree: int) -> float:
    """log2 of the number of terms of at most that degree."""
    sizes = np.arange(min(degree, factors) + 1)
    counts = gammaln(factors + 1) - gammaln(sizes + 1) - gammaln(factors - sizes + 1)
    return float(logsumexp(counts)) / math.log(2)


def disclosure(study: Design) -> list[str]:
    notes = [_rows(study), study.plan.hiding, _learned(study)]
    if controls := np.count_nonzero(study.origins == CONTROL):
        recipe = study.factors.recipe(study.space.control)[:200]
        row = "the row with nothing on" if recipe == "(none)" else recipe
        notes.append(f"{controls:,} wells are controls, which all hold {row}.")
    if study.plan.rows < study.plan.rows_needed and study.batches == 1:
        notes.append(f"This budget may be too small: the plan suggests {study.plan.budget:,} rows.")
    if not study.plan.within_reach:
        notes.append(OUT_OF_REACH)
    request, reference = study.request, study.reference
    unbounded = request.response_range is None and request.flip_rate is None and not request.junta
    if unbounded and (len(reference.rows) or study.plan.twins):
        notes.append("Unless the results are two-valued, verifying needs a response range.")
    notes += filter(None, [unchecked(study)])
    undeclared = request.noise is None and request.flip_rate is None and not request.junta
    if undeclared and (reference.canaries or study.plan.twins or (study.origins >= 0).any()):
        notes.append("The checks catch far more cheating if you declare the noise or flip rate.")
    if not study.recorded:
        notes.append(
            "Your data folder cannot be written, so no ledger records the reference rows. None of "
            "your own is sent, and drawn ones must not serve another study. `ledger` names a file."
        )
    elif not reference.uniform:
        notes.append(
            "The reference rows are not uniformly random, or cannot be shown to be, so none is "
            "sent as a canary."
        )
    elif len(reference.rows) and not reference.canaries and request.rounds == 1:
        notes.append("No reference row is sent as a canary: none is left that may be sent.")
    return notes


def _rows(study: Design) -> str:
    space, width = study.space, len(study.factors)
    if not space.factors.two_level:
        sizes = zip(space.factors.names, space.factors.sizes.tolist(), strict=True)
        named = listing([f"{name[:30]} ({size:,})" for name, size in sizes]).replace("'", "")
        many = f"{space.size:,.0f}" if space.size < 1e12 else "over a trillion"
        return f"The rows are drawn from {many} that can be made. Factors (levels): {named}."
    on = bits.weights(study.rows[: study.canary_rows.stop])
    counts = f"{on.mean():,.0f} on average, from {on.min():,} to {on.max():,}."
    if space.changes or space.candidates is not None:
        return f"Each row switches on some of the {width:,} factors: {counts}"
    return (
        f"Each row switches on {'about half' if space.free else 'many'} of the {width:,} factors: "
        f"{counts} If such experiments cannot be made, give `changes`."
    )


def _learned(study: Design) -> str:
    width = len(study.factors)
    if study.handling.blind:
        return (
            "Whoever makes the samples sees no result, and whoever measures them sees no recipe. "
            "Unless they collude, neither can fit a model."
        )
    if not study.space.free:
        reach = "It can fit the same model from them, unless the study is `blind`."
    elif width <= AFFORDABLE_BITS:
        reach = f"With {width} factors it can fit the same model: only your hypothesis is hidden."
    else:
        degree = next(d for d in range(width) if search_bits(width, d + 1) > AFFORDABLE_BITS)
        reach = (
            f"Assume that it can find any large term of up to {degree} factors, and a response "
            "that is one parity with little noise."
        )
    return f"A lab still learns what its own random examples teach. {reach}"
