"""What federated statistics ask of each site's table. It is part of the plan, so sites pin it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.errors import InputError, listing

Category = str | int | float | bool
#: For each column, a tuple of its lowest and highest number, or a list of its categories.
Columns = Mapping[str, Any]
#: How many equal bins, for all columns or by name; or by name, the bins' edges.
Bins = int | Mapping[str, int | Sequence[float]]

DEFAULT_BINS = 10
MAX_FIGURES = 1_000_000
_FIGURES_OF_A_NUMBER = 10  # Its exact sums take several words.
_LARGEST = 1e100


@dataclass(frozen=True)
class Column:
    """Numbers within `bounds`, with a histogram over `edges` if there are any; or `categories`."""

    name: str
    bounds: tuple[float, float] | None
    edges: tuple[float, ...]
    categories: tuple[Category, ...]

    def __post_init__(self) -> None:
        if self.bounds is None:
            spellings = {str(category).strip() for category in self.categories}
            if self.edges or not 0 < len(self.categories) == len(spellings):
                raise InputError(f"Column {self.name!r} needs categories, each listed once.")
            return
        low, high = checks.interval(self.bounds, f"The bounds of {self.name!r}")
        if self.categories or not 1 / _LARGEST < max(-low, high) < _LARGEST:
            raise InputError(f"The bounds of {self.name!r} are out of range.")
        rising = all(left < right for left, right in pairwise(self.edges))
        if self.edges and not (rising and (self.edges[0], self.edges[-1]) == (low, high)):
            raise InputError(
                f"The bin edges of {self.name!r} must rise from {low:g} to {high:g}, its bounds."
            )

    @property
    def bins(self) -> int:
        """How many counts it has: one for each category, or for each bin."""
        return len(self.categories) or max(0, len(self.edges) - 1)


@dataclass(frozen=True)
class Query:
    """The columns to summarize, and those of them whose categories break the rows down."""

    columns: tuple[Column, ...]
    by: tuple[str, ...]

    def __post_init__(self) -> None:
        names = [column.name for column in self.columns]
        if not 0 < len(names) == len(set(names)):
            raise InputError("`columns` must name at least one column, and each only once.")
        listed = [column.name for column in self.columns if column.categories]
        if len(set(self.by) & set(listed)) != len(self.by):
            raise InputError(
                "`by` must name columns whose categories are listed, each once. "
                f"Those are: {listing(listed) or 'none'}."
            )
        each = sum(c.bins + _FIGURES_OF_A_NUMBER * bool(c.bounds) for c in self.columns)
        if self.strata * each > MAX_FIGURES:
            raise InputError(
                f"These statistics have over {MAX_FIGURES:,} figures. "
                "Use fewer columns, `bins` or categories in `by`."
            )

    @staticmethod
    def of(columns: Columns, by: str | Sequence[str] | None, bins: Bins | None) -> "Query":
        if not isinstance(columns, Mapping):
            raise InputError(
                "`columns` maps each name to its bounds or its categories, "
                'such as {"age": (0, 120), "stage": ["I", "II"]}.'
            )
        own = bins if isinstance(bins, Mapping) else {}
        usual = DEFAULT_BINS if bins is None or isinstance(bins, Mapping) else bins
        made = [_column(str(name), columns[name], own.get(name, usual)) for name in columns]
        if stray := own.keys() - {column.name for column in made if column.bounds}:
            raise InputError(f"`bins` names {min(stray)!r}, which is not a column of numbers.")
        return Query(tuple(made), (by,) if isinstance(by, str) else tuple(by or ()))

    @property
    def splitting(self) -> list[Column]:
        """The columns of `by`, in its order."""
        return [column for name in self.by for column in self.columns if column.name == name]

    @property
    def strata(self) -> int:
        """One for each combination of categories in `by`, and a last for rows that lack one."""
        return math.prod(column.bins for column in self.splitting) + 1 if self.by else 1


def _column(name: str, values: Any, bins: Any) -> Column:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give column {name!r} bounds, as (0, 120), or a list of categories.")
    if not isinstance(values, tuple) or any(isinstance(value, str) for value in values):
        ordered = sorted(values, key=str) if isinstance(values, set | frozenset) else values
        plain = [each.item() if isinstance(each, np.generic) else each for each in ordered]
        return Column(
            name,
            None,
            (),
            tuple(each if isinstance(each, Category) else str(each) for each in plain),
        )
    bounds = checks.interval(values, f"The bounds of {name!r}")
    if isinstance(bins, Iterable):
        edges = checks.numbers(list(bins), "bins", 1).tolist()
    else:
        count = checks.whole(bins, "bins", 0, MAX_FIGURES)
        # Edges as people would write them, so that 0.3 is not counted below 0.30000000000000004.
        edges = [float(f"{edge:.15g}") for edge in np.linspace(*bounds, count + 1)[1:-1]]
        edges = [bounds[0], *edges, bounds[1]] if count else []
    return Column(name, bounds, tuple(edges), ())
