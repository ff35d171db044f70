"""What a lab could learn anyway: whatever random examples of the response teach."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, logsumexp

from chary.covert import decoders
from chary.covert.learning.fitting import Fit, fit_terms
from chary.covert.learning.learner import learn
from chary.covert.learning.observations import Observations
from chary.covert.planning.plans import OUT_OF_REACH
from chary.covert.sheets.results import Results
from chary.covert.space import bits
from chary.covert.space.bits import Term
from chary.covert.studies.study import Study

_AFFORDABLE_BITS = 40  # terms that a lab with a rented cluster could try
_EFFORT = 0.2
_MOST_ROWS = 20_000
_SAME_MODEL = 0.8  # of the user's held-out R²


@dataclass(frozen=True)
class Exposure:
    """The result of running Chary's learner on the fullest sheet, without the secret.

    It shows what is easy. A lab that works harder can learn more.
    """

    rows: int
    shared_terms: tuple[Term, ...]
    """Those of the user's terms that the lab finds."""
    held_out_r2: float
    search_bits: float
    """log2 of the number of terms in an exhaustive search up to the finding's highest degree."""
    statement: str


def expose(study: Study, results: Results, ours: Fit, by_tree: bool) -> Exposure:
    measured = [rows[~np.isnan(results.values[rows])] for rows in study.sheet_rows]
    lab = int(np.argmax([len(rows) for rows in measured]))
    rows, width = measured[lab][:_MOST_ROWS], len(study.factors)
    values = results.values[rows]
    seen = Observations(study.rows[rows], width, values, censored=results.censored[rows])
    terms = [term for term in ours.terms if term]
    degree = max(map(len, terms), default=1)
    found, r2 = _without_the_secret(study, seen, degree, len(terms), by_tree)
    shared = tuple(term for term in terms if term in found)
    cost = search_bits(width, degree)
    statement = (
        f"From {len(rows):,} rows of lab {lab + 1}'s sheet, without your secret, the same learner "
        f"finds {len(shared):,} of your {len(terms):,} terms, with a held-out R² of "
        f"{max(r2, 0):.2f} against your {max(ours.held_out_r2, 0):.2f}. Trying every term up to "
        f"degree {degree} means about 2^{cost:.0f} candidates, and cleverer searches need fewer."
    )
    if r2 >= _SAME_MODEL * ours.held_out_r2 > 0:
        statement += " So a lab can fit much the same model, and only your hypothesis stays hidden."
    elif terms and cost <= _AFFORDABLE_BITS:
        statement += (
            " A determined lab can afford that, so assume that it finds every term that its rows "
            "suffice for, and that only your hypothesis stays hidden."
        )
    elif terms and (tries := _elimination_bits(seen, terms[0])) < cost:
        statement += (
            " One of them solves for the largest term from rows that happen to obey it, in about "
            f"2^{tries:.0f} tries."
        )
        if tries <= _AFFORDABLE_BITS:
            statement += " Assume that a determined lab finds that term."
    return Exposure(len(rows), shared, r2, cost, statement)


def _elimination_bits(seen: Observations, term: Term) -> float:
    """log2 of the tries to draw a row for each factor, all on the side that `term` predicts."""
    if len(seen.values) <= seen.factors:
        return math.inf
    middle = np.mean(np.quantile(seen.values, [0.1, 0.9], method="nearest"))
    (signs,) = bits.signs(seen.columns, [term], len(seen.values))
    obeying = float(np.mean((signs > 0) == (seen.values > middle)))
    return seen.factors * math.log2(1 / max(obeying, 1 - obeying))


def _without_the_secret(
    study: Study, seen: Observations, degree: int, terms: int, by_tree: bool
) -> tuple[Mapping[Term, float], float]:
    """The terms and held-out R² that the user's method gets with no relations and no suspects."""
    everyone, probing = np.arange(seen.factors), study.plan.probing
    if study.cover == "uniform" and probing is not None:
        found = decoders.decode(probing, seen.rows, seen.values, None, seen.factors, everyone)
        fit = fit_terms(seen, found, prune=False)
    else:
        fit = learn(seen, max_degree=degree, max_terms=terms or None, effort=_EFFORT)
    if by_tree:
        tree = decoders.learn_tree(seen.rows, seen.values, None, seen.factors, everyone)
        if tree is not None and tree.r_squared > fit.held_out_r2:
            return tree.terms(), tree.r_squared
    return fit.terms, fit.held_out_r2


def search_bits(factors: int, degree: int) -> float:
    """log2 of the number of terms of at most that degree."""
    sizes = np.arange(min(degree, factors) + 1)
    counts = gammaln(factors + 1) - gammaln(sizes + 1) - gammaln(factors - sizes + 1)
    return float(logsumexp(counts)) / math.log(2)


def disclosure(study: Study) -> list[str]:
    """What the user should know before the sheets go out."""
    width, on = len(study.factors), bits.weights(study.rows)
    if width <= _AFFORDABLE_BITS:
        reach = f"With {width} factors it can fit the same model: only your hypothesis is hidden."
    else:
        degree = next(d for d in range(width) if search_bits(width, d + 1) > _AFFORDABLE_BITS)
        reach = (
            f"Assume that it can find any large term of up to {degree} factors, and a response "
            "that is one parity with little noise."
        )
    notes = [
        f"Each row switches on about half of the {width:,} factors: {on.mean():,.0f} on average, "
        f"from {on.min():,} to {on.max():,}. Check that such experiments can be made.",
        study.plan.hiding,
        f"A lab still learns what its own random examples teach. {reach}",
    ]
    if study.plan.rows < study.plan.rows_needed:
        notes.append(f"This budget may be too small: the plan suggests {study.plan.budget:,} rows.")
    if not study.plan.within_reach:
        notes.append(OUT_OF_REACH)
    request = study.request
    unbounded = request.response_range is None and request.flip_rate is None and not request.junta
    if unbounded and (len(study.reference.rows) or study.plan.twins):
        notes.append("Unless the results are two-valued, verifying needs a response range.")
    undeclared = request.noise is None and request.flip_rate is None and not request.junta
    if undeclared and (study.reference.canaries or study.plan.twins):
        notes.append("The checks catch far more cheating if you declare the noise or flip rate.")
    if not study.reference.uniform:
        notes.append("The reference rows are not uniformly random, so none is sent as a canary.")
    elif len(study.reference.rows) and not study.reference.canaries and request.rounds == 1:
        notes.append("No reference row is sent as a canary: none is left that may be sent.")
    return notes
