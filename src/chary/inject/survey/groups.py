"""One answer per group, however the grouping column came about."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chary.core.binomial import lower_bound
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.tables import Table
from chary.core.types import Floats
from chary.inject.domains.declared import observed_categories
from chary.inject.estimators.estimates import Estimate, effective_records
from chary.inject.estimators.means import mean_of
from chary.inject.release.recipe import Recipe
from chary.inject.survey.crossed import Crossing
from chary.inject.survey.questions import Answer, Mean, Question, Sampling, Shares

MAX_GROUPS = 10_000
MAX_FIGURES = 2_000_000


def against_anything(question: Question) -> bool:
    return question.decoys is None and getattr(question, "family", None) is None


def by_group(
    table: Table, by: str, question: Question, whole: Sampling, recipe: Recipe | None, uniform: bool
) -> Iterator[tuple[str, Answer]]:
    mixed = recipe.find(by) if recipe else None
    size = mixed.domain.size if mixed else 0
    if mixed is None:
        labels, groups = observed_categories(table, by)
        size = len(labels)
    if size > MAX_GROUPS or size * len(question.labels) > MAX_FIGURES:
        raise InputError(
            f"{by!r} makes {size:,} groups. The limit is {MAX_GROUPS:,} groups, "
            f"and {MAX_FIGURES:,} figures in all."
        )
    crossed, blind = None, against_anything(question)
    share = whole.genuine
    if mixed is not None and recipe is not None:
        labels = list(map(str, mixed.domain.decode(np.arange(size)).tolist()))
        groups = mixed.domain.encode(table, by)
        crossing = Crossing(
            groups, size, mixed.genuine, share, not recipe.replaced, whole.weights, whole.confidence
        )
        if blind:
            share *= mixed.genuine if recipe.replaced else 1
        elif uniform and recipe.uniform and isinstance(question, Shares):
            crossed = crossing.frequencies(question.codes, len(question.labels))
        elif uniform and recipe.uniform and isinstance(question, Mean):
            limits = question.bounds or (-np.inf, np.inf)
            crossed = crossing.means(
                question.values, mean_of(question.decoys, question.bounds), limits
            )
        else:
            raise InputError(
                f"The groups in {by!r} hold decoys too. That can be undone only for shares and "
                "means under uniform decoys. Group by an unprotected column."
            )

    members = np.split(
        np.argsort(groups, kind="stable"), np.bincount(groups, minlength=size).cumsum()
    )
    for group in track(range(size), "Groups", size):
        rows = members[group]
        weight = float(whole.weights[rows].sum())
        part = replace(
            whole, rows=rows, weights=whole.weights[rows] / (weight or 1), fixed_count=False
        )
        if blind and (recipe is None or mixed is not None):
            part = replace(part, genuine=_least_genuine(share, weight, whole.weights))
        found = crossed[group] if crossed else _answer_or_why_not(question, part, weight)
        face_value = question.face_value(part) if weight else np.full(len(question.labels), np.nan)
        yield labels[group], Answer(found, face_value, len(rows))


def _least_genuine(genuine: float, weight: float, weights: Floats) -> float:
    """A group's genuine share at worst, when all the decoys crowd into it."""
    records = effective_records(weights)
    least_weight = lower_bound(min(weight, 1) * records, records, 0.005)
    return 1 - (1 - genuine) / least_weight if least_weight else 0.0


def _answer_or_why_not(question: Question, part: Sampling, weight: float) -> Estimate[Floats]:
    why = "The decoys could make up this whole group." if weight else "This group has no records."
    if weight and part.genuine > 0:
        try:
            return question.answer(part)
        except InputError as fault:  # the whole table passed, so only this group is too small
            why = str(fault)
    limits = (0.0, 1.0) if isinstance(question, Shares) else getattr(question, "bounds", None)
    low, high = (np.full(len(question.labels), end) for end in limits or (-np.inf, np.inf))
    return Estimate(None, low, high, part.confidence, "none", (why,))
