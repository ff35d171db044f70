"""Estimates from a whole table: with its recipe, survey weights and groups."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chary.core.errors import InputError
from chary.core.tables import Table, as_table
from chary.core.types import Floats
from chary.inject.domains.columns import full_numbers
from chary.inject.domains.declared import Domain
from chary.inject.estimators.estimates import ANY_DECOYS, unit_weights
from chary.inject.estimators.frequencies import MISFIT, ShareEstimate, TopItem
from chary.inject.mechanisms.designs import Design
from chary.inject.mechanisms.schemes import Scheme
from chary.inject.release.recipe import Recipe
from chary.inject.survey.asking import Declared, Origin, as_release, rows_to_use
from chary.inject.survey.groups import by_group
from chary.inject.survey.questions import (
    Answer,
    Question,
    Regression,
    Sampling,
    Shares,
)

# With this many decoys expected in each category, a given one stays unseen once in 3 million.
_DECOYS_TO_SEE_ALL = 15


@dataclass(frozen=True)
class Findings:
    """What `estimate` found.

    Args:
        column: The column that was estimated.
        quantity: "share", "mean", "prevalence" or "coefficient".
        labels: What each entry of an estimate belongs to: categories, the column, or terms.
        genuine: The column's genuine share.
        overall: The result for all rows.
        groups: The result for each group.
        assumptions: What was taken for granted, and not known from a recipe.
        by: The column that the groups come from.
        mechanism: The scheme or design that randomised the column, if one did.
        notes: How to read the result, and a warning if a better scheme would cut its noise.
    """

    column: str
    quantity: str
    labels: tuple[str, ...]
    genuine: float
    overall: Answer
    groups: dict[str, Answer]
    assumptions: tuple[str, ...]
    by: str | None = None
    mechanism: Scheme | Design | None = None
    notes: tuple[str, ...] = ()

    def top(self, most: int | None = None) -> list[TopItem]:
        """The categories that stand out from the noise, as in `ShareEstimate.top`.

        Args:
            most: List no more than this many.
        """
        if not isinstance(self.overall.estimate, ShareEstimate):
            raise InputError(f"A `top` list is for shares, and this is a {self.quantity}.")
        return self.overall.estimate.top(most)


def estimate(
    table: Any,
    column: str,
    *,
    recipe: Recipe | None = None,
    scheme: Scheme | None = None,
    design: Design | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
    declared: Declared | None = None,
    decoys: Any = "auto",
    family: str | None = None,
    mean: bool = False,
    on: Iterable[str] = (),
    logistic: bool = False,
    by: str | None = None,
    weights: str | None = None,
    confidence: float = 0.95,
    fixed_count: bool = False,
    subset: bool = False,
) -> Findings:
    """Estimate a column's genuine shares, its mean, or its regression on other columns.

    Say how the column came about with one of `recipe`, `scheme`, `design`, `genuine` and `epsilon`.

    Args:
        table: A data frame, or a mapping from names to columns.
        column: The column to estimate.
        recipe: The recipe from `mix`.
        scheme: The scheme whose reports the column holds. Rows without one are left out.
        design: The randomised-response design under which a yes or no was asked. Rows without an
            answer or a predictor are left out.
        genuine: The share of genuine records.
        epsilon: The ε with which `randomize` made the column.
        declared: For a column, its categories, their number, or a `Range`.
        decoys: As for `estimate_frequencies`, `estimate_mean` or `estimate_regression`; or a table
            that they were drawn from. "auto" follows the recipe, and is otherwise uniform.
        family: The family of unknown decoys, as for `estimate_mean` or `estimate_regression`.
        mean: Estimate the mean, and not shares. A declared range implies it.
        on: Columns to regress on.
        logistic: Fit a logistic regression, and not a line. A design implies it, and so do two
            categories that are words.
        by: Also estimate for each group of this column.
        weights: The column of survey weights.
        confidence: The level of each interval.
        fixed_count: Exactly that share is genuine, and not each record by chance.
        subset: The table holds only some rows of the recipe's, so do not check that they match.
    """
    factors = _factors(table) if design or logistic else {}
    table = as_table(table)
    names = [table.names[table.index(n)] for n in [*([on] if isinstance(on, str) else on), column]]
    if len(set(names)) < len(names) or (by and table.names[table.index(by)] in names):
        raise InputError("A column can be only one of estimated, a feature, and grouped by.")
    column = names[-1]
    if scheme or design:
        others = sum(
            each is not None for each in (recipe, scheme, design, genuine, epsilon, family)
        )
        if others > 1 or not (isinstance(decoys, str) and decoys == "auto"):
            raise InputError(
                "A `scheme` or a `design` says how the column was randomised. Leave out the "
                "recipe, the genuine share, the epsilon and the decoys."
            )
    if scheme:
        table, recipe = as_release(table, column, scheme)
    if recipe:
        if not subset:
            recipe.check(table)
        table = rows_to_use(table, recipe, [*names, by] if by else names)
    origin = Origin(recipe, design, genuine, epsilon, decoys, family)
    declared = {**(declared or {})}
    for name in factors.keys() & names[:-1]:
        declared.setdefault(name, factors[name])
    domains = {name: origin.domain(name, declared) for name in names}
    asked = origin.ask(table, domains, mean, logistic)
    table, question = asked.table, asked.question
    fixed_count = fixed_count or (recipe is not None and not recipe.replaced and not subset)
    sampling = Sampling(
        slice(None), _weights(table, weights, recipe), asked.genuine, confidence, fixed_count,
        weights is not None,
    )  # fmt: skip
    overall = Answer(question.answer(sampling), question.face_value(sampling), len(table))

    if asked.guessed:
        expected = (1 - asked.genuine) * len(table) / len(question.labels)
        if expected < _DECOYS_TO_SEE_ALL or MISFIT in overall.estimate.notes:
            raise InputError(
                f"The {len(question.labels):,} values in {column!r} may not be the categories that "
                f"uniform decoys were drawn from. Declare those ({column}=a,b,c), check the "
                "genuine share, or say what the decoys are (`decoys`). "
                "For a number, add `mean=True`."
            )
    supposed = recipe is None and asked.uniform and asked.genuine < 1
    if supposed and overall.estimate.method != ANY_DECOYS:
        asked.assumptions.append(_uniform_assumption(question, domains))
    groups = {}
    if by is not None:
        groups = dict(by_group(table, by, question, sampling, recipe, asked.uniform))
        if recipe is None and design is None and not question.blind:
            asked.assumptions.append(
                f"Every group of {by!r} has that genuine share, and those decoys."
            )
    return Findings(
        column, question.quantity, question.labels, asked.genuine, overall, groups,
        tuple(asked.assumptions), by, asked.mechanism, tuple(asked.notes),
    )  # fmt: skip


def _factors(table: Any) -> dict[str, Any]:
    """The categories of a data frame's categorical columns, which may well be numbers."""
    types = dict(table.dtypes) if hasattr(table, "iloc") else {}
    return {name: each.categories for name, each in types.items() if hasattr(each, "categories")}


def _weights(table: Table, name: str | None, recipe: Recipe | None) -> Floats:
    if name is None:
        return np.broadcast_to(1 / len(table), len(table))
    if recipe is not None and recipe.find(name):
        raise InputError(f"The weights in {name!r} were mixed with decoys, and cannot be used.")
    return unit_weights(full_numbers(table, name), len(table))


def _uniform_assumption(question: Question, domains: Mapping[str, Domain | None]) -> str:
    if isinstance(question, Shares):
        return f"The decoys are uniform over these {len(question.labels):,} categories."
    if isinstance(question, Regression) and any(list(domains.values())[:-1]):
        return "The decoys are whole rows, uniform over the declared ranges."
    return f"The decoys differ only in {list(domains)[-1]!r}, and are uniform over its range."
