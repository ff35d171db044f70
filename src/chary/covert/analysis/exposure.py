"""What a lab could learn anyway: whatever its own rows of the response teach."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from chary.covert.analysis.estimation import Estimate, Evidence, estimate
from chary.covert.analysis.terms import Task
from chary.covert.designs.disclosure import AFFORDABLE_BITS, search_bits
from chary.covert.designs.record import Design
from chary.covert.learning.observations import Observations
from chary.covert.models.model import Model
from chary.covert.models.ranking import best_untested
from chary.covert.options.request import Request
from chary.covert.sheets.results import Results
from chary.covert.space import bits
from chary.covert.space.bits import Term

_EFFORT = 0.2
_MOST_ROWS = 20_000
_SAME_MODEL = 0.8  # of the user's held-out R²
_PICKS = 10


@dataclass(frozen=True)
class Picks:
    """The mean result that the user's model predicts for ten untested rows, by who picks them."""

    yours: float
    theirs: float
    typical: float
    """The mean of the lab's results."""
    shared: int

    @property
    def statement(self) -> str:
        return (
            f"By your model, the lab's own {_PICKS} best picks would average {self.theirs:.4g} and "
            f"yours {self.yours:.4g}, where its rows average {self.typical:.4g}. You share "
            f"{self.shared} of them. Your model is the judge here, which favours your picks."
        )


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
    model: Model = field(repr=False)
    """The lab's."""

    def picks(self, ours: Model, lowest: bool) -> Picks | None:
        """None if no row is left to pick."""
        theirs = replace(self.model, tested=ours.tested, results=ours.results)
        mine, its = (best_untested(model, _PICKS, lowest) for model in (ours, theirs))
        if not len(mine) or not len(its):
            return None
        shared = int(np.isin(bits.keys(mine), bits.keys(its)).sum())
        yours, labs = (float(ours.expected(rows).mean()) for rows in (mine, its))
        return Picks(yours, labs, float(self.model.results.mean()), shared)


def expose(study: Design, results: Results, task: Task, ours: Estimate) -> Exposure:
    measured = [rows[~np.isnan(results.values[rows])] for rows in study.sheet_rows]
    lab = int(np.argmax([len(rows) for rows in measured]))
    rows, width = measured[lab][:_MOST_ROWS], len(study.factors)
    values, packed = results.values[rows], study.rows[rows]
    seen = Observations(packed, study.factors.bits, values, censored=results.censored[rows])
    terms = [effect.term for effect in ours.effects[1:]]
    degree = max(map(len, terms), default=1)
    unaided = replace(
        task,
        suspects=np.arange(width),
        request=Request(max_degree=degree, max_terms=len(terms) or None),
        probing=task.probing if study.cover == "uniform" else None,
        twins=None,
        effort=_EFFORT,
        smooth=ours.model.surface is not None,
    )
    repeats = np.isin(rows, study.repeats)
    theirs = estimate(unaided, Evidence(seen, ~repeats, repeats))
    shared = tuple(term for term in terms if term in theirs.fit.terms)
    cost, r2, our_r2 = search_bits(width, degree), theirs.fit.held_out_r2, ours.fit.held_out_r2
    statement = (
        "The study is blind, so this takes a maker and a measurer who collude. "
        * study.handling.blind
        + f"From {len(rows):,} rows of lab {lab + 1}'s sheet, without your secret, "
        + "the same learner "
        + (f"finds {len(shared):,} of your {len(terms):,} terms, with" if terms else "reaches")
        + f" a held-out R² of {max(r2, 0):.2f} against your {max(our_r2, 0):.2f}."
    )
    if r2 >= _SAME_MODEL * our_r2 > 0:
        statement += " So a lab can fit much the same model, and only your hypothesis stays hidden."
    elif terms:
        statement += _harder_search(seen, terms[0], degree, cost)
    model = replace(theirs.model, tested=packed, results=values)
    return Exposure(len(rows), shared, r2, cost, statement, model)


def _harder_search(seen: Observations, largest: Term, degree: int, cost: float) -> str:
    words = (
        f" Trying every term up to degree {degree} means about 2^{cost:.0f} candidates, and "
        "cleverer searches need fewer."
    )
    if cost <= AFFORDABLE_BITS:
        return words + (
            " A determined lab can afford that, so assume that it finds every term that its rows "
            "suffice for, and that only your hypothesis stays hidden."
        )
    if (tries := _elimination_bits(seen, largest)) < cost:
        words += (
            " One of them solves for the largest term from rows that happen to obey it, in about "
            f"2^{tries:.0f} tries."
        )
    return words + " Assume that a determined lab finds that term." * (tries <= AFFORDABLE_BITS)


def _elimination_bits(seen: Observations, term: Term) -> float:
    """log2 of the tries to draw a row for each factor, all on the side that `term` predicts."""
    if len(seen.values) <= seen.factors:
        return math.inf
    middle = np.mean(np.quantile(seen.values, [0.1, 0.9], method="nearest"))
    (signs,) = bits.signs(seen.columns, [term], len(seen.values))
    obeying = float(np.mean((signs > 0) == (seen.values > middle)))
    return seen.factors * math.log2(1 / max(obeying, 1 - obeying))
