"""Which decoder serves a request, what it needs, and the one call that runs it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.covert.decoders import elimination, goldreich_levin, propagation
from chary.covert.decoders.goal import SMALLEST_TERM, Goal
from chary.covert.decoders.goldreich_levin import Layout
from chary.covert.decoders.peeling import Peeler, tamed
from chary.covert.space.bits import Packed, Term

ELIMINATION = "elimination"
PROPAGATION = "propagation"
GOLDREICH_LEVIN = "goldreich-levin"

# Up to these degrees, for one term and for several, the low-degree learner needs fewer rows.
_LEARNER_PARITY_DEGREE = 8
_LEARNER_DEGREE = 12
_HOPELESS = 10**15  # relations: a longer number would say nothing more


@dataclass(frozen=True)
class Probing:
    """How a study's probes were laid out: all that its decoder must be told."""

    decoder: str
    count: int
    """Of relations."""
    degree: int
    terms: int
    term_size: float
    layout: Layout | None = None
    guarantee: str = ""

    def __post_init__(self) -> None:
        if self.decoder not in (ELIMINATION, PROPAGATION, GOLDREICH_LEVIN):
            raise ValueError("the decoder is unknown")
        if self.count < 0 or min(self.degree, self.terms) < 1 or not 0 < self.term_size <= 1:
            raise ValueError("the probes' count, degree, terms or term size is out of range")
        if (self.layout is None) == (self.decoder == GOLDREICH_LEVIN):
            raise ValueError("Goldreich-Levin probes, and no others, have a layout")
        if (layout := self.layout) and not (
            1 <= layout.dimension <= goldreich_levin.MOST_DIMENSIONS
            and min(layout.points, layout.repetitions) >= 1
            and layout.points * layout.repetitions <= self.count
        ):
            raise ValueError("the probes' layout is out of range")


def choose(goal: Goal, cover: str) -> str | None:
    """The decoder for `goal`, or None where the low-degree learner is the better tool."""
    asked = goal.tau is not None or goal.probes == GOLDREICH_LEVIN
    if cover == "uniform":
        return ELIMINATION if goal.max_terms == 1 and goal.exact else None
    if asked:
        return GOLDREICH_LEVIN
    easy_degree = _LEARNER_PARITY_DEGREE if goal.max_terms == 1 else _LEARNER_DEGREE
    if cover == "split" and goal.degree <= easy_degree:
        return None
    # Sparse probes cannot tell apart many long terms, or ones that hold much of the suspects.
    few = goal.terms <= propagation.MOST_RIVALS and goal.degree <= goal.suspects / 16
    sparse = goal.max_terms == 1 or few or goal.degree <= _LEARNER_PARITY_DEGREE
    return PROPAGATION if sparse or goal.probes == "sparse" else GOLDREICH_LEVIN


def _with_assumed_noise(goal: Goal, cover: str) -> Goal:
    """Several labs can afford to plan for noise as large as the smallest term."""
    return replace(goal, noise=SMALLEST_TERM) if cover == "split" and goal.noise_unknown else goal


def relations_needed(goal: Goal, cover: str, width: int) -> int:
    """How many relations of `width` rows the decoder needs; under the uniform cover, rows."""
    goal = _with_assumed_noise(goal, cover)
    decoder = choose(goal, cover)
    if decoder == ELIMINATION:
        return elimination.rows_needed(goal.suspects)
    if decoder == GOLDREICH_LEVIN:
        layout = goldreich_levin.smallest_layout(goal, width, cover == "masked")
        return min(layout.repetitions * layout.points * goal.suspects, _HOPELESS)
    return min(propagation.relations_needed(goal, width), _HOPELESS)


def plan_probing(goal: Goal, cover: str, width: int, count: int) -> Probing | None:
    """The best use of `count` relations."""
    goal = _with_assumed_noise(goal, cover)
    decoder = choose(goal, cover)
    if decoder is None:
        return None
    if decoder != GOLDREICH_LEVIN:
        return Probing(decoder, count, goal.degree, goal.terms, float(goal.term_size))
    least = goldreich_levin.smallest_layout(goal, width, cover == "masked")
    layout = replace(least, points=count // (least.repetitions * goal.suspects))
    if layout.points < (1 if goal.tau is None else least.points):
        rows = relations_needed(goal, cover, width) * (1 if cover == "masked" else width)
        raise InputError(
            f"the budget is too small for Goldreich-Levin probes, which need {rows:,} rows here: "
            "raise it, or name fewer suspects" + (", or a larger `tau`" if goal.tau else "")
        )
    tau = goal.tau
    if tau is None and cover == "split":
        tau = goldreich_levin.guaranteed_size(layout, goal, width)
    guarantee = (
        f"With probability at least 1 - {goal.delta:g}, every term of the suspects whose "
        f"size is at least {tau:g} of half the results' range is found, whatever its degree, "
        "if every experiment is reported truthfully."
        if tau
        else ""
    )
    size = float(min(goal.term_size, tau or 1))
    return Probing(decoder, count, goal.degree, goal.terms, size, layout, guarantee)


def draw_probes(coins: Coins, probing: Probing, factors: int, suspects: Indices) -> Packed:
    if probing.layout is not None:
        return goldreich_levin.draw_probes(coins, probing.layout, probing.count, factors, suspects)
    return propagation.draw_probes(coins, probing.count, factors, suspects, probing.degree)


def decode(
    probing: Probing,
    rows: Packed,
    results: NDArray[np.float64],
    members: Indices | None,
    factors: int,
    suspects: Indices,
) -> list[Term]:
    """The terms that the rows confirm, the largest first.

    `members` lists each relation's rows, in the order of the probes. A failed result is NaN.
    """
    if np.isnan(results).all():
        return []
    if probing.decoder == ELIMINATION or members is None:
        return elimination.decode(rows, results, factors, suspects)
    versions = [tamed(results)]
    if probing.guarantee and not np.array_equal(versions[0], results, equal_nan=True):
        versions.append(results)  # the guarantee speaks of the results as they are
    terms: list[Term] = []
    for values in versions:
        peeler = Peeler(rows, values, factors, suspects)
        if probing.layout is None:
            propagation.decode(peeler, members, probing.degree, probing.terms, probing.term_size)
        else:
            goldreich_levin.decode(peeler, values, members, probing.layout, probing.term_size)
        terms += peeler.terms
    return list(dict.fromkeys(terms))
