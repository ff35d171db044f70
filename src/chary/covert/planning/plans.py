"""From a request to a plan: the cover, the decoder and the number of rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from chary.core.errors import InputError, UnsafeParameters
from chary.covert import decoders, masked
from chary.covert.decoders import junta
from chary.covert.decoders.goal import SMALLEST_TERM
from chary.covert.learning import budget as learner_budget
from chary.covert.learning.budget import ASSUMED_DEGREE, ASSUMED_TERMS, SEARCHED_DEGREE, coarsely
from chary.covert.options.request import COVERS, MAX_ROWS, Request
from chary.covert.space.defining import Changes, Forbidden, SpaceSpec, define
from chary.covert.space.rules import Space

OUT_OF_REACH = (
    "Terms of the highest degrees may be missed at any budget, unless they share factors as a "
    "tree's do. Fewer suspects would help, and Goldreich-Levin probes find terms of any degree."
)
_FEWER_LABS = "If no two labs will pool their sheets, `collusion=1` usually needs far fewer rows."
_ROWS_AN_EFFECT = 4
_MOST_BALANCED = 40  # two-level factors


@dataclass(frozen=True)
class Plan:
    """How a study hides its question, and what it costs.

    Args:
        request: The options that it was made for.
        cover: "uniform", "split" or "masked".
        width: The rows in one relation: 1 under the uniform cover, which has none.
        rows: The learning rows of one round.
        rows_needed: The learning rows of one round that are predicted to suffice.
        twins: Rows that both labs run. Each lab also runs as many that are held out.
        within_reach: False if the search cannot cover the highest degrees, whatever the budget.
        probing: The layout of the probes for long terms, if there are any.
        masking: The masked cover's parameters.
    """

    request: Request
    cover: str
    width: int
    rows: int
    rows_needed: int
    twins: int
    within_reach: bool = True
    probing: decoders.Probing | None = None
    masking: masked.MaskedPlan | None = None

    def __post_init__(self) -> None:
        if self.cover not in COVERS or (self.cover == "masked") != (self.masking is not None):
            raise InputError("The plan's cover is unknown, or lacks its parameters.")
        if min(self.width, self.rows, self.rows_needed) < 1 or self.twins < 0:
            raise InputError("The plan has an impossible number of rows.")
        if (self.cover == "uniform") != (self.width == 1):
            raise InputError("The plan's relations do not suit its cover.")
        if self.request.junta and not (self.width == 2 and self.twins):
            raise InputError("The plan of a junta needs pairs and twins.")

    @property
    def budget(self) -> int:
        """The suggested number of rows over all labs."""
        checks = 4 * self.twins + (self.request.canaries or 0)
        return self.request.rounds * self.rows_needed + checks

    @property
    def security(self) -> float | None:
        """The masked cover's estimated strength in bits. The other covers hide perfectly."""
        if self.masking is None:
            return None
        return max(0.0, self.masking.security - math.log2(self.request.rounds))

    @property
    def weakened(self) -> bool:
        """Whether the security is under the default of 128 bits."""
        return self.security is not None and self.security < Request.security

    @property
    def hiding(self) -> str:
        """The guarantee, in a sentence."""
        if self.cover == "uniform":
            return (
                "The rows are drawn without regard to your hypothesis, so the sheets say nothing "
                "of it, even to labs that pool them."
            )
        if self.cover == "split":
            pooled = "One lab's sheet is" if self.width == 2 else f"Any {self.width - 1} sheets are"
            return (
                f"{pooled} uniformly random, whatever your hypothesis. "
                f"If {self.width} labs pool their sheets, they can read it."
            )
        claim = (
            f"Telling the sheets from random rows takes an estimated 2^{int(self.security or 0)} "
            "operations."
        )
        return f"LOWERED SECURITY. {claim} The default is 2^128." if self.weakened else claim


def plan(
    factors: SpaceSpec = None,
    *,
    suspects: Iterable[int | str] | None = None,
    forbid: Forbidden = None,
    changes: Changes = None,
    candidates: Any = None,
    **options: Any,
) -> Plan:
    """Choose the cover and predict the budget, without drawing any rows.

    Args:
        factors: As for `define`, or a `Space`.
        suspects: The secret factors that the analysis will look at. All, if left out.
        forbid: As for `define`.
        changes: As for `define`.
        candidates: As for `define`.
        **options: The fields of `Request`.
    """
    space = define(factors, forbid=forbid, changes=changes, candidates=candidates)
    count = len(space.factors if suspects is None else space.factors.indices(suspects))
    return make_plan(Request.of(options), space, count, None)


def make_plan(request: Request, space: Space, suspects: int, budget: int | None) -> Plan:
    """Plan for `budget` learning and cross-lab rows, or for as few as are predicted to do."""
    if suspects == 0:
        raise InputError("The list of suspects is empty. Leave it out to suspect every factor.")
    twins = request.cross_checks
    if request.junta:
        twins = max(twins, junta.twins_needed(request.junta, request.delta))
    rows = None if budget is None else _rows_a_round(request, budget, twins)
    if not space.free:
        needed = _rows_for_a_surface(request, space)
        return Plan(request, "uniform", 1, rows or needed, needed, twins)
    cover = request.cover or _choose_cover(request, suspects)
    if cover == "masked":
        masking = _masking(request, len(space.factors), suspects, rows)
        return Plan(
            request,
            cover,
            masking.width,
            masking.rows,
            masking.rows_needed,
            twins,
            probing=masking.probing,
            masking=masking,
        )
    width = 1 if cover == "uniform" else (request.collusion or request.labs - 1) + 1
    needed = _rows_needed(request, suspects, cover, width)
    if rows is None and needed > MAX_ROWS:
        raise InputError(
            f"This study needs about {needed:,} rows, and the limit is {MAX_ROWS:,}. Name fewer "
            "suspects" + (", or allow less collusion (`collusion=1`)." if width > 2 else ".")
        )
    rows = rows or needed
    probing = None
    if not request.junta:
        probing = decoders.plan_probing(_goal(request, suspects), cover, width, rows // width)
    searchable = (
        learner_budget.sparse_probes_suffice if width > 1 else learner_budget.uniform_affordable
    )
    within_reach = bool(probing or request.junta) or searchable(suspects, *shape(request))
    return Plan(request, cover, width, rows, needed, twins, within_reach, probing)


def _rows_for_a_surface(request: Request, space: Space) -> int:
    """It counts all factors, so that not even the number of rows depends on the suspects."""
    if request.needs_relations or request.cover not in (None, "uniform"):
        cause = "alternatives at one position" if space.alternatives else "more levels, or rules"
        raise InputError(
            "The split and masked covers, Goldreich-Levin probes and juntas need two-level factors "
            f"that combine freely, and this space has {cause}. The uniform cover hides your "
            "hypothesis here: leave out `cover`, `probes`, `tau`, `pivots_per_row` and `junta`."
        )
    factors = space.factors
    effects = sum(
        min(size - 1, 3) if factors.numeric(at) else size - 1
        for at, size in enumerate(factors.sizes.tolist())
    )
    return int(max(min(coarsely(max(_ROWS_AN_EFFECT * effects, 24)), space.size), request.labs))


def needs_independent_rows(request: Request, space: Space) -> bool:
    """Whether a balanced design is ruled out. A lab sees the answer, so suspects play no part."""
    if request.rounds > 1 or request.cross_checks or request.cover not in (None, "uniform"):
        return True
    width = len(space.factors)
    if not space.free:
        return False
    chosen = request.cover or _choose_cover(request, width)
    return (
        width > _MOST_BALANCED
        or chosen != "uniform"
        or bool(decoders.choose(_goal(request, width), chosen))
    )


def shape(request: Request) -> tuple[int, int]:
    """The degree and the number of terms to plan for."""
    return request.max_degree or ASSUMED_DEGREE, request.max_terms or ASSUMED_TERMS


def assumptions(plan: Plan, space: Space) -> list[str]:
    """What the suggested budget rests on, and what it promises.

    Args:
        plan: What `plan` returned.
        space: The space that it was made for.
    """
    request = plan.request
    if not space.free:
        return [f"It is a rule of thumb: {_ROWS_AN_EFFECT} rows for each main effect."]
    if plan.probing is not None and plan.probing.guarantee:
        return [plan.probing.guarantee]
    if request.junta:
        return [f"It is for an exact response of at most {request.junta} factors."]
    degree, terms = (
        shape(request) if plan.probing is None else (plan.probing.degree, plan.probing.terms)
    )
    if request.flip_rate is not None:
        noise = f"results flipped at a rate of {request.flip_rate:.3g}"
    elif request.noise is not None:
        noise = f"noise of sd {request.noise:g} on terms of size {request.min_effect:g} or more"
    else:
        noise = "noise as large as the smallest term" if plan.masking is None else "little noise"
    return [
        f"It is an estimate for up to {terms:,} terms of up to {degree:,} factors, and {noise}.",
        *([_FEWER_LABS] if plan.cover == "split" and plan.width > 2 else []),
        *([] if plan.within_reach else [OUT_OF_REACH]),
    ]


def _rows_a_round(request: Request, budget: int, twins: int) -> int:
    rows = (budget - 4 * twins) // request.rounds
    if rows < request.labs:
        checks = f", after the {4 * twins:,} rows of the cross-lab checks" if twins else ""
        raise InputError(f"The budget leaves less than one row for each lab and round{checks}.")
    return rows


def _goal(request: Request, suspects: int) -> decoders.Goal:
    return decoders.Goal(
        suspects=suspects,
        max_degree=request.max_degree,
        max_terms=request.max_terms,
        noise=_relative_noise(request),
        flip_rate=request.flip_rate,
        tau=request.tau,
        delta=request.delta,
        probes=request.probes,
    )


def _relative_noise(request: Request) -> float | None:
    return None if request.noise is None else request.noise * SMALLEST_TERM / request.min_effect


def _choose_cover(request: Request, suspects: int) -> str:
    degree, terms = shape(request)
    if request.max_degree is None and request.labs > 1:
        degree = SEARCHED_DEGREE  # relations are on offer, so do not bet on a low degree
    # The masked cover must know what it looks for, so one lab with no hints gets plain rows.
    unhinted = request.labs == 1 and not (request.max_degree or request.max_terms)
    if not request.needs_relations and (
        (unhinted and request.security == Request.security)
        or decoders.choose(_goal(request, suspects), "uniform")
        or learner_budget.uniform_affordable(suspects, degree, terms)
    ):
        return "uniform"
    return "split" if request.labs > 1 and not request.pivots_per_row else "masked"


def _rows_needed(request: Request, suspects: int, cover: str, width: int) -> int:
    goal = _goal(request, suspects)
    if request.junta:
        return coarsely(2 * junta.relations_needed(request.junta, suspects, request.delta))
    if decoders.choose(goal, cover):
        return coarsely(width * decoders.relations_needed(goal, cover, width))
    noise = _relative_noise(request)
    if noise is None:
        noise = SMALLEST_TERM if request.flip_rate is None else 0.0
    return learner_budget.rows_needed(
        suspects,
        *shape(request),
        relation_size=width,
        noise=noise,
        flip_rate=request.flip_rate or 0.0,
    )


def _masking(request: Request, factors: int, suspects: int, rows: int | None) -> masked.MaskedPlan:
    chosen = request.cover or request.pivots_per_row or request.security != Request.security
    if not (chosen or request.max_terms or request.wants_goldreich_levin):
        raise UnsafeParameters(
            f"{suspects:,} suspects are too many to search from one lab's random rows, and the "
            "masked cover must know what it looks for: give `max_degree` and `max_terms`, or "
            f"`tau`. Or use {'; or '.join(_alternatives(request, suspects))}."
        )
    return masked.plan(
        factors,
        _goal(request, suspects),
        # Each round is a separate target.
        security=request.security + math.log2(request.rounds),
        budget=rows,
        pivots_per_row=request.pivots_per_row,
        alternatives=_alternatives(request, suspects),
    )


def _alternatives(request: Request, suspects: int) -> list[str]:
    """The ways to the same answer with perfect hiding."""
    split = request.rounds * _rows_needed(request, suspects, "split", 2)
    ways = [f"two labs that do not pool their sheets (`labs=2`): {split:,} rows"]
    any_degree = request.wants_goldreich_levin and request.max_degree is None
    plain = replace(request, tau=None, probes=None)
    if any_degree:
        plain = replace(plain, max_degree=suspects)
    few = suspects
    while few > 1 and not learner_budget.uniform_affordable(few, *shape(plain)):
        few = min(few - 1, few * 9 // 10)
    rows = request.rounds * _rows_needed(plain, few, "uniform", 1)
    if any_degree or few >= shape(plain)[0]:
        ways.append(f"at most {few:,} suspects, under the uniform cover: {rows:,} rows")
    return ways
