"""From the sum of the sites' words to counts, means, variances and histograms."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.query import Category
from chary.aggregate.statistics.words import ROWS, SITES, Place, Signed, Words, from_digits
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import protect_secret

FIGURES = ("count", "sum", "mean", "variance")


@dataclass(frozen=True)
class Margins:
    """How far each figure of a column may be from the truth.

    Attributes:
        count: For the count, and for each bin of the histogram.
        sum: For the sum.
        mean: For the mean.
        variance: For the variance.
    """

    count: float = 0.0
    sum: float = 0.0
    mean: float = 0.0
    variance: float = 0.0


@dataclass(frozen=True)
class NumberSummary:
    """A column of numbers, over all sites. A figure that has too few values is NaN.

    Attributes:
        count: The rows that have a value.
        missing: The rows that have none.
        sum: The sum of the values.
        mean: Their mean.
        variance: Their sample variance, which divides by `count` - 1.
        histogram: The values in each bin. A bin holds its left edge, and the last also its right.
        edges: The edges of the bins.
        error: The most that rounding has moved each figure.
        noise: With privacy, the standard deviation of each figure's noise. For the mean and the
            variance it is an estimate.
    """

    count: int
    missing: int
    sum: float
    mean: float
    variance: float
    histogram: list[int]
    edges: list[float]
    error: Margins
    noise: Margins


@dataclass(frozen=True)
class CategorySummary:
    """A column of categories, over all sites.

    Attributes:
        counts: The rows in each category, which are exact unless there is noise.
        missing: The rows in none.
        noise: With privacy, the standard deviation of each count's noise.
    """

    counts: dict[Category, int]
    missing: int
    noise: float


@dataclass(frozen=True)
class Summary(Mapping[str, Any]):
    """Statistics of all sites' rows together. `summary["age"]` is one column's.

    With privacy every figure is noisy, and a small count may be negative.

    Attributes:
        columns: A `NumberSummary` or a `CategorySummary` for each column.
        rows: How many rows there are.
        sites: How many sites they come from.
        epsilon: With privacy, the ε that this summary cost.
        by: A summary for each category of the column that the query's `by` names. With several
            columns, a key is a tuple. Rows that lack a category count only in the whole.
    """

    columns: dict[str, NumberSummary | CategorySummary]
    rows: int
    sites: int
    epsilon: float | None
    by: dict[Any, "Summary"] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def records(self) -> list[dict[str, Any]]:
        """One dict for each figure: its `by`, `column`, `statistic`, `value`, `error`, `noise`."""
        return [
            dict(zip(RECORD, (_label(key), name, *figure), strict=True))
            for key, part in [((), self), *self.by.items()]
            for name, column in part.columns.items()
            for figure in _figures(column)
        ]

    def save(self, path: StrPath) -> None:
        """Write `records` as a table.

        Args:
            path: A file ending in .csv, .tsv or .xlsx.
        """
        from chary.core.tables import write_table

        check_table_path(path)
        write_table(path, RECORD, (list(record.values()) for record in self.records()))


RECORD = ("by", "column", "statistic", "value", "error", "noise")


def check_table_path(path: StrPath) -> None:
    protect_secret(path)
    if Path(path).suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"Cannot write statistics to {path}: end its name in .csv, .tsv or .xlsx.")


def summary_of(plan: Plan, words: Signed) -> Summary:
    layout, sites = Words(plan), max(0, int(words[SITES]))
    strata = layout.strata(words)
    epsilon = plan.privacy.spent(1) if plan.privacy else None

    def read(part: NDArray[Any]) -> Summary:
        total = part.astype(object).sum(axis=0)  # Digits may pass 64 bits when strata add up.
        noise = math.sqrt(2 * layout.noise.rate * sites * len(part)) if layout.noise else 0.0
        reader = _Reader(layout, total, noise / layout.unit)
        columns = {place.column.name: reader.column(place) for place in layout.places}
        return Summary(columns, reader.rows, sites, epsilon)

    whole = read(strata)
    if splitting := layout.query.splitting:
        for stratum, key in enumerate(product(*(column.categories for column in splitting))):
            whole.by[key if len(key) > 1 else key[0]] = read(strata[stratum : stratum + 1])
    return whole


class _Reader:
    """Reads one stratum, or several added up. `noise` is that of a count."""

    def __init__(self, layout: Words, words: NDArray[Any], noise: float) -> None:
        self._layout, self._words, self._noise = layout, words, noise
        self.rows = self._count(words[ROWS])

    def column(self, place: Place) -> NumberSummary | CategorySummary:
        column, bins = place.column, [self._count(word) for word in self._words[place.bins]]
        if column.categories:
            counts = dict(zip(column.categories, bins, strict=True))
            return CategorySummary(counts, self.rows - sum(bins), self._noise)
        count = self._count(self._words[place.count.start])
        *moments, error, noise = (self._noisy if self._layout.noise else self._exact)(place)
        total, mean, variance = moments
        return NumberSummary(
            count, self.rows - count, total, mean, variance, bins, list(column.edges), error, noise
        )

    def _count(self, word: int) -> int:
        return round(Fraction(word, self._layout.unit)) if self._layout.noise else word

    def _exact(self, place: Place) -> tuple[Any, ...]:
        origin, step = map(Fraction, self._layout.grid(place.column))
        count = self._words[place.count.start]
        steps, squares = (from_digits(self._words[span]) for span in (place.sum, place.squares))
        total, half = count * origin + steps * step, float(step) / 2
        mean = float(total / count) if count > 0 else math.nan
        variance = variance_error = math.nan
        if count > 1:
            variance = float((squares - Fraction(steps**2, count)) * step**2 / (count - 1))
            shift = half * math.sqrt(count / (count - 1))  # of the standard deviation, at most
            variance_error = shift * (2 * math.sqrt(abs(variance)) + shift) + math.ulp(variance)
        sum_error = count * half + math.ulp(float(total))
        error = Margins(0.0, sum_error, half + math.ulp(mean), variance_error)
        return float(total), mean, variance, error, Margins()

    def _noisy(self, place: Place) -> tuple[Any, ...]:
        """Values were scaled to u from -1 to 1, and the words hold Σ1, Σu and Σ(2u² - 1)."""
        (middle, step), unit, noise = (
            self._layout.grid(place.column),
            self._layout.unit,
            self._noise,
        )
        reach = step * unit
        count, first, second = (
            self._words[span.start] / unit for span in (place.count, place.sum, place.squares)
        )
        sum_margins = abs(count) * step / 2, noise * math.hypot(middle, reach)
        mean = variance = math.nan
        errors = noises = math.nan, math.nan
        if count >= 2:
            centre, bend = (min(max(each / count, -1), 1) for each in (first, second))
            factor = reach**2 * count / (count - 1)
            mean, variance = middle + reach * centre, factor * max((bend + 1) / 2 - centre**2, 0)
            errors = step / 2, factor * 1.25 / unit
            slopes = math.hypot(0.5, 2 * centre, 2 * centre**2 - bend / 2)
            noises = reach * noise / count * math.hypot(1, centre), factor * noise / count * slopes
        error, spread = (
            Margins(0.5, sum_margins[0], *errors),
            Margins(noise, sum_margins[1], *noises),
        )
        return count * middle + first * reach, mean, variance, error, spread


def _figures(column: NumberSummary | CategorySummary) -> Iterator[tuple[Any, ...]]:
    if isinstance(column, CategorySummary):
        counts = {f"count of {category}": count for category, count in column.counts.items()}
        noise, terms = column.noise, len(counts) + 1
    else:
        for name in FIGURES:
            yield name, *(getattr(each, name) for each in (column, column.error, column.noise))
        bins = zip(column.edges, column.edges[1:], column.histogram, strict=False)
        counts = {f"count from {low:.15g} to {high:.15g}": count for low, high, count in bins}
        noise, terms = column.noise.count, 2
    rounding = 0.5 if noise else 0.0
    yield from ((name, count, rounding, noise) for name, count in counts.items())
    yield "missing", column.missing, rounding * terms, noise * math.sqrt(terms)


def _label(key: Any) -> str:
    return ", ".join(map(str, key if isinstance(key, tuple) else [key]))
