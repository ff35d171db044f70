"""One answer per group, however the grouping column came about."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from chary.core.binomial import lower_bound
from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.tables import Table
from chary.core.types import Floats, Indices
from chary.inject.domains.declared import observed_categories
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.means import mean_of
from chary.inject.mechanisms.hyperplanes import Hyperplanes
from chary.inject.mechanisms.schemes import Scheme
from chary.inject.release.recipe import MixedColumn, Recipe
from chary.inject.survey.crossed import Crossing
from chary.inject.survey.questions import Answer, Mean, Question, ReportedShares, Sampling, Shares

MAX_GROUPS = 10_000
MAX_FIGURES = 2_000_000

Members = Callable[[int], Indices]


def by_group(
    table: Table, by: str, question: Question, whole: Sampling, recipe: Recipe | None, uniform: bool
) -> Iterator[tuple[str, Answer]]:
    mixed = recipe.find(by) if recipe else None
    labels, members = _groups(table, by, mixed, len(question.labels))
    crossed, share = None, whole.genuine
    if mixed is not None and recipe is not None:
        if question.blind and not mixed.spread:
            share *= mixed.genuine if recipe.replaced else 1
        else:
            crossing = Crossing(
                members, len(labels), mixed.scheme.rates, not recipe.replaced, whole.weights,
                whole.confidence,
            )  # fmt: skip
            crossed = _crossed(crossing, question, share, by, uniform and recipe.uniform)

    for group in track(range(len(labels)), "Groups", len(labels)):
        rows = members(group)
        weight = float(whole.weights[rows].sum())
        part = replace(
            whole, rows=rows, weights=whole.weights[rows] / (weight or 1), fixed_count=False
        )
        if question.blind and (recipe is None or mixed is not None):
            part = replace(part, genuine=_least_genuine(share, len(rows), len(table)))
        found = crossed[group] if crossed else _answer_or_why_not(question, part, weight)
        readable = weight and not (mixed and mixed.spread)
        face_value = question.face_value(part) if readable else np.full(len(found.low), np.nan)
        yield labels[group], Answer(found, face_value, len(rows))


def _groups(
    table: Table, by: str, mixed: MixedColumn | None, entries: int
) -> tuple[list[str], Members]:
    if mixed is None:
        labels, codes = observed_categories(table, by)
    size = mixed.domain.size if mixed else len(labels)
    if size > MAX_GROUPS or size * entries > MAX_FIGURES:
        raise InputError(
            f"{by!r} makes {size:,} groups. The limit is {MAX_GROUPS:,} groups, "
            f"and {MAX_FIGURES:,} figures in all."
        )
    if mixed is not None:
        labels = list(map(str, mixed.domain.decode(np.arange(size)).tolist()))
        codes, sets = mixed.codes(table), mixed.spread
        if isinstance(sets, Hyperplanes):
            return labels, lambda group: np.flatnonzero(sets.passes_through(codes, group))
        if sets is not None:
            raise InputError(
                f"The reports in {by!r} show its mean, and not its single values. To group by it, "
                "it would have to be mixed as categories."
            )
    members = np.split(
        np.argsort(codes, kind="stable"), np.bincount(codes, minlength=size).cumsum()
    )
    return labels, members.__getitem__


def _crossed(
    crossing: Crossing, question: Question, genuine: float, by: str, uniform: bool
) -> list[Estimate[Floats]]:
    if uniform and isinstance(question, ReportedShares):
        return crossing.frequencies(question.scheme, question.codes)
    if uniform and isinstance(question, Shares):
        return crossing.frequencies(Scheme(question.domain, genuine), question.codes)
    if uniform and isinstance(question, Mean):
        decoy_mean = mean_of(question.decoys, question.bounds)
        limits = question.bounds or (-np.inf, np.inf)
        return crossing.means(question.values, genuine, decoy_mean, limits)
    raise InputError(
        f"The groups in {by!r} hold decoys too. That can be undone only for shares and "
        "means under uniform decoys. Group by an unprotected column."
    )


def _least_genuine(genuine: float, rows: int, all_rows: int) -> float:
    """A group's genuine share at worst, when all the decoys crowd into it."""
    least_part = lower_bound(rows, all_rows, 0.005)
    return 1 - (1 - genuine) / least_part if least_part else 0.0


def _answer_or_why_not(question: Question, part: Sampling, weight: float) -> Estimate[Floats]:
    why = "The decoys could make up this whole group." if weight else "This group has no records."
    if weight and part.genuine > 0:
        try:
            return question.answer(part)
        except InputError as fault:  # the whole table passed, so only this group is too small
            why = str(fault)
    ends = question.bounds or (-np.inf, np.inf)
    low, high = (np.full(len(question.labels), end) for end in ends)
    return Estimate(None, low, high, part.confidence, "none", (why,))
