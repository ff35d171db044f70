"""Estimates from a whole table: with its recipe, survey weights and groups."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chary.core.errors import InputError
from chary.core.tables import Table, as_table, normal_name
from chary.core.types import Floats
from chary.inject.domains import arguments
from chary.inject.domains.columns import full_numbers
from chary.inject.domains.declared import Categories, Domain, Range, as_domain, observed_categories
from chary.inject.estimators.estimates import ANY_DECOYS, unit_weights
from chary.inject.estimators.frequencies import MISFIT
from chary.inject.mechanisms.direct import genuine_for
from chary.inject.release.recipe import Recipe
from chary.inject.survey.groups import against_anything, by_group
from chary.inject.survey.questions import (
    Answer,
    Mean,
    Question,
    Regression,
    Sampling,
    Shares,
    is_uniform,
)

# With this many decoys expected in each category, a given one stays unseen once in 3 million.
_DECOYS_TO_SEE_ALL = 15


@dataclass(frozen=True)
class Findings:
    column: str
    quantity: str
    """ "share", "mean" or "coefficient"."""
    labels: tuple[str, ...]
    """What each entry of an estimate belongs to: categories, the column, or the line's terms."""
    genuine: float
    overall: Answer
    groups: dict[str, Answer]
    assumptions: tuple[str, ...]


def estimate(
    table: Any,
    column: str,
    *,
    recipe: Recipe | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
    declared: Mapping[str, Domain | int | Iterable[Any]] | None = None,
    decoys: Any = "auto",
    family: str | None = None,
    mean: bool = False,
    on: Iterable[str] = (),
    by: str | None = None,
    weights: str | None = None,
    confidence: float = 0.95,
    fixed_count: bool = False,
) -> Findings:
    """The genuine shares in `column` of `table`; or its `mean`; or its line `on` other columns.

    Give the `recipe` from `mix`, or else the `genuine` share or `epsilon`, and the columns' values
    as `declared` to `mix`. `decoys` and `family` are as for the three estimators, and `decoys` may
    also be a table that they were drawn from, or probabilities by category. "auto" takes them from
    the recipe, and otherwise for uniform. `by` and `weights` name columns.
    """
    table = as_table(table)
    names = [table.names[table.index(n)] for n in [*([on] if isinstance(on, str) else on), column]]
    if len(set(names)) < len(names) or (by and table.names[table.index(by)] in names):
        raise InputError("A column can be only one of estimated, a feature, and grouped by.")
    column = names[-1]
    domains = {name: _domain(name, declared or {}, recipe) for name in names}
    if isinstance(decoys, str) and decoys == "auto":
        decoys = "uniform" if family is None and (recipe is None or recipe.uniform) else None
    elif hasattr(decoys, "columns") or (
        isinstance(decoys, Mapping) and any(map(np.ndim, decoys.values()))
    ):
        decoys = as_table(decoys)
    uniform = is_uniform(decoys)

    numeric = mean or family is not None or len(names) > 1 or isinstance(domains[column], Range)
    guessed = domains[column] is None and not numeric
    if guessed:
        domains[column] = _guessed_categories(table, column)
    domain = domains[column]
    share = _genuine_share(column, domain, recipe, genuine, epsilon)
    column_shares = None
    if recipe is not None and recipe.replaced:
        column_shares = [getattr(recipe.find(name), "genuine", 1.0) for name in names]

    question: Question
    if len(names) > 1:
        question = Regression(table, domains, decoys, family, column_shares)
    elif numeric or not isinstance(domain, Categories):
        question = Mean(
            table, column, domain, 0.0 if share == 1 else decoys, None if share == 1 else family
        )
    else:
        question = Shares(table, column, domain, decoys)
    fixed_count = fixed_count or (recipe is not None and not recipe.replaced)
    sampling = Sampling(
        slice(None),
        _weights(table, weights, recipe),
        share,
        confidence,
        fixed_count,
        weights is not None,
    )
    overall = Answer(question.answer(sampling), question.face_value(sampling), len(table))

    assumptions = []
    if guessed and uniform and share < 1:
        expected = (1 - share) * len(table) / len(question.labels)
        if expected < _DECOYS_TO_SEE_ALL or MISFIT in overall.estimate.notes:
            raise InputError(
                f"The {len(question.labels):,} values in {column!r} may not be the categories that "
                f"uniform decoys were drawn from. Declare those ({column}=a,b,c), check the "
                "genuine share, or say what the decoys are (`decoys`). "
                "For a number, add `mean=True`."
            )
    if recipe is None and uniform and share < 1 and overall.estimate.method != ANY_DECOYS:
        assumptions.append(_uniform_assumption(question, domains))
    if isinstance(decoys, Table):
        assumptions.append(f"The decoys were drawn from the rows of {decoys.source}.")
    groups = {}
    if by is not None:
        groups = dict(by_group(table, by, question, sampling, recipe, uniform))
        if recipe is None and not against_anything(question):
            assumptions.append(f"Every group of {by!r} has that genuine share, and those decoys.")
    return Findings(
        column, question.quantity, question.labels, share, overall, groups, tuple(assumptions)
    )


def _domain(
    name: str, declared: Mapping[str, Domain | int | Iterable[Any]], recipe: Recipe | None
) -> Domain | None:
    given = [values for key, values in declared.items() if normal_name(key) == normal_name(name)]
    mixed = recipe.find(name) if recipe else None
    if not given or mixed is None:
        return mixed.domain if mixed else as_domain(given[0]) if given else None
    domain, recorded = as_domain(given[0]), mixed.domain
    if isinstance(domain, Categories) and isinstance(recorded, Categories):
        if sorted(recorded.look_up(list(map(str, domain.names)))) == list(range(recorded.size)):
            return domain
    elif isinstance(recorded, Range) and domain in (recorded, Range(recorded.low, recorded.high)):
        return recorded
    raise InputError(f"The values declared for {name!r} differ from the recipe's. Leave them out.")


def _guessed_categories(table: Table, column: str) -> Categories:
    labels, _ = observed_categories(table, column)
    if len(labels) < 2:
        raise InputError(f"{column!r} has one value only. Declare its categories: {column}=a,b,c.")
    return Categories(tuple(labels))


def _genuine_share(
    column: str,
    domain: Domain | None,
    recipe: Recipe | None,
    genuine: float | None,
    epsilon: float | None,
) -> float:
    if epsilon is not None:
        if genuine is not None or not isinstance(domain, Categories):
            raise InputError("An epsilon stands in for the genuine share, and only for categories.")
        genuine = genuine_for(epsilon, domain.size)
    if recipe is None:
        if genuine is None:
            raise InputError(
                "Say how many records are genuine: give `genuine`, `epsilon`, or the `recipe` "
                "that came with the table."
            )
        return arguments.share(genuine)
    mixed = recipe.find(column)
    if mixed is None and not recipe.replaced:
        raise InputError(f"The recipe has no column {column!r}, so it is not this table's.")
    recorded = mixed.genuine if mixed else 1.0
    if genuine is not None and not math.isclose(arguments.share(genuine), recorded, rel_tol=0.01):
        raise InputError(
            f"The recipe gives {column!r} a genuine share of {recorded:.4g}, not {genuine:.4g}. "
            "Leave the share out."
        )
    return recorded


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
