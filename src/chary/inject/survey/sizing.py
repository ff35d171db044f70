"""The problem that a table's column poses, for `plan` and `bound`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chary.core.errors import InputError
from chary.core.tables import as_table
from chary.inject.bounds.curves import (
    FrequencyProblem,
    MeanProblem,
    Point,
    Problem,
    RegressionProblem,
    SchemeProblem,
    error_curve,
)
from chary.inject.domains import arguments
from chary.inject.domains.declared import Categories, Domain, Range, as_domain, observed_categories
from chary.inject.mechanisms.schemes import Scheme, advice, best_scheme, direct_scheme
from chary.inject.release.recipe import Recipe


@dataclass(frozen=True)
class Sizes:
    """What `plan` and `bound` need to know of a column.

    Args:
        categories: The number of its categories, or None for a number.
        within: The range of a number.
        records: The number of rows.
        spread: A number's standard deviation, unless decoys blur it.
        genuine: The genuine share, if the column was mixed.
        scheme: The scheme, if the column was mixed under an ε.
    """

    categories: int | None = None
    within: Range | None = None
    records: int | None = None
    spread: float | None = None
    genuine: float | None = None
    scheme: Scheme | None = None


def sizes(
    table: Any,
    column: str,
    values: Domain | int | Iterable[Any] | None = None,
    *,
    recipe: Recipe | None = None,
) -> Sizes:
    """Take the sizes of a problem from a table.

    Args:
        table: A data frame, or a mapping from names to columns.
        column: The column.
        values: Its categories, their number, or a `Range`. By default, the recipe's, or else the
            categories that occur.
        recipe: The table's recipe, if it was mixed.
    """
    table, domain = as_table(table), None if values is None else as_domain(values)
    mixed = recipe.find(column) if recipe else None
    spread = genuine = scheme = None
    if recipe and mixed:
        recipe.check(table)
        table, domain, genuine = recipe.asked(table, column), mixed.domain, mixed.genuine
        scheme = mixed.scheme if recipe.private else None
    elif isinstance(domain, Range):
        spread = float(domain.read(table, column).std())
    elif domain is not None:
        domain.encode(table, column)
    if isinstance(domain, Range):
        return Sizes(None, domain, len(table), spread, genuine, scheme)
    count = domain.size if domain else len(observed_categories(table, column)[0])
    return Sizes(count, None, len(table), None, genuine, scheme)


@dataclass(frozen=True)
class Assessment:
    """What `bound` found.

    Args:
        problem: What is estimated, and among which decoys.
        point: The lower bound and the simulated error.
        scheme: The scheme, if the records have an ε.
        notes: A warning if the estimate would be noise, and the scheme that does better.
    """

    problem: Problem
    point: Point
    scheme: Scheme | None
    notes: tuple[str, ...]

    @cached_property
    def curves(self) -> tuple[list[Point], list[Point]]:
        """The same at other genuine shares, and at other numbers of records."""
        records, genuine = self.point.records, self.point.genuine
        shares = sorted({0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 1.0, genuine})
        scaled = (max(1, round(records * factor)) for factor in (0.1, 0.3, 1, 3, 10))
        counts = sorted({min(arguments.MAX_RECORDS, count) for count in scaled})
        settings = [(records, share) for share in shares] + [(n, genuine) for n in counts]
        points = error_curve(self.problem, settings)
        return points[: len(shares)], points[len(shares) :]


def bound(
    of: Sizes | None = None,
    *,
    records: int | None = None,
    genuine: float | None = None,
    epsilon: float | None = None,
    lookalike: bool = False,
    features: int | None = None,
    noise: float | None = None,
    attack: str = "uniform",
) -> Assessment:
    """The error that no estimator can beat, beside the simulated error of Chary's own.

    Args:
        of: The sizes, such as `Sizes(categories=40)`, or those of a table from `sizes`. By
            default the problem is a yes-or-no share.
        records: The number of records, if not that in the sizes.
        genuine: The share of them that are genuine, if not that in the sizes.
        epsilon: In place of `genuine`, for the reports of the most accurate scheme.
        lookalike: With `epsilon`, for direct encoding.
        features: For this many slopes from -1 to 1, on standard normal features.
        noise: The standard deviation of a genuine number or response. By default the table's, or 1.
        attack: "uniform" decoys are known to the learner. "mimic" and "unrestricted" are not.
    """
    of = of or Sizes()
    if sum(each is not None for each in (of.categories, of.within, features)) > 1:
        raise InputError("Give only one of `categories`, `range` and `features`.")
    count = 2 if of.categories is None else arguments.category_count(of.categories)
    within = None if of.within is None else Range.of(of.within, "within")
    uniform = attack == "uniform" and features is None
    scheme = of.scheme if genuine is None else None
    if epsilon is not None:
        if genuine is not None or not uniform:
            raise InputError("An `epsilon` stands in for `genuine`, and only for uniform decoys.")
        domain = within or Categories.of(count)
        scheme = (
            direct_scheme(domain.on_grid(), epsilon) if lookalike else best_scheme(domain, epsilon)
        )
    records = of.records if records is None else records
    genuine = scheme.genuine if scheme else of.genuine if genuine is None else genuine
    if records is None or genuine is None:
        raise InputError("Give the number of `records`, and the `genuine` share or an `epsilon`.")

    problem: Problem
    if scheme and (scheme.spread or (within and epsilon)):
        if not uniform:
            raise InputError(f"The decoys of the {scheme.name} are uniform. Leave out `attack`.")
        problem = SchemeProblem(scheme)
    elif within:
        if noise is None and of.records and not of.spread:
            raise InputError("This table does not show the genuine records' spread. Give `noise`.")
        problem = MeanProblem(within.ends, (of.spread or 1.0) if noise is None else noise, attack)
    elif features is not None:
        problem = RegressionProblem(features, 1.0 if noise is None else noise, attack)
    else:
        problem = FrequencyProblem(count, attack)
        scheme = Scheme(Categories.of(count), genuine) if uniform else None
    [point] = error_curve(problem, [(records, genuine)])
    return Assessment(problem, point, scheme, advice(scheme, records) if scheme else ())
