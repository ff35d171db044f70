"""Responses to rehearse a study against."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import read_table
from chary.core.types import Floats
from chary.covert.options.request import Request
from chary.covert.planning.plans import shape
from chary.covert.sheets.reading import column_results
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term
from chary.covert.space.defining import Changes, Forbidden, define
from chary.covert.space.factor_table import infer_factors
from chary.covert.space.factors import Factors, FactorSpec
from chary.covert.space.levels import locate
from chary.covert.space.rules import Space

Oracle = Callable[[Any], ArrayLike]
"""Takes a matrix of 0 and 1, or for other levels a dict of columns. It returns one result a row."""


@dataclass(frozen=True, eq=False)
class Planted:
    """A known sum of terms plus noise, or its sign with results flipped at `flip_rate`.

    Args:
        factors: The factors of its rows.
        terms: Each term's size, as in `Finding.terms`.
        noise: The standard deviation of the noise.
        flip_rate: The share of wrong signs, or None for real results.
        generator: The source of the noise.
    """

    factors: Factors
    terms: dict[Term, float]
    noise: float = 0.0
    flip_rate: float | None = None
    generator: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def truth(self, rows: Any) -> Floats:
        """The results without noise.

        Args:
            rows: As for `Model.predict`.
        """
        packed = self.factors.pack(locate(self.factors, rows))
        signs = bits.signs(bits.transpose(packed, self.factors.bits), list(self.terms), len(packed))
        values = np.array(list(self.terms.values())) @ signs
        return values if self.flip_rate is None else np.where(values < 0, -1.0, 1.0)

    def __call__(self, rows: Any) -> Floats:
        values = self.truth(rows)
        if self.flip_rate is None:
            return values + self.noise * self.generator.standard_normal(len(values))
        return np.where(self.generator.random(len(values)) < self.flip_rate, -values, values)


def planted(
    factors: FactorSpec | Factors,
    terms: int,
    max_degree: int,
    *,
    noise: float = 0.0,
    flip_rate: float | None = None,
    suspects: Iterable[int | str] | None = None,
    seed: int | None = None,
) -> Planted:
    """A response of random terms of size 0.5 to 1, to rehearse against.

    Args:
        factors: As for `define`. Where a factor has more levels, a term splits them in two.
        terms: How many terms.
        max_degree: The degree of the first term, and the highest of the rest.
        noise: The standard deviation of the noise.
        flip_rate: If given, results are the signs, and this share of them is wrong.
        suspects: The factors that the terms may use.
        seed: Makes the terms and the noise repeatable.
    """
    named, generator = Factors.of(factors), np.random.default_rng(seed)
    among = np.arange(len(named)) if suspects is None else np.array(named.indices(suspects))
    among = np.flatnonzero(np.isin(named.owners, among))
    if min(terms, max_degree, len(among)) < 1:
        raise InputError("A planted response needs at least one term, factor and suspect.")
    highest = min(max_degree, len(among))
    sizes = {}
    for degree in [highest, *generator.integers(1, highest + 1, terms - 1)]:
        term = tuple(sorted(generator.choice(among, degree, replace=False).tolist()))
        sizes[term] = float(generator.uniform(0.5, 1) * generator.choice([-1, 1]))
    return Planted(named, sizes, noise, flip_rate, generator)


def planted_for(
    request: Request, factors: Factors, suspects: Iterable[int | str] | None
) -> Planted:
    """A random response of the shape, size and noise that `request` plans for."""
    degree, terms = shape(request)
    if request.junta:
        among = len(factors) if suspects is None else factors.indices(suspects)
        shuffled = np.random.default_rng().permutation(among)
        suspects = shuffled[: request.junta].tolist()
    found = planted(factors, terms, degree, flip_rate=request.flip_rate, suspects=suspects)
    sizes = {term: 2 * request.min_effect * size for term, size in found.terms.items()}
    return replace(found, terms=sizes, noise=request.noise or 0.0)


@dataclass(frozen=True, eq=False)
class Landscape:
    """A table of measurements. An experiment that it lacks fails, and repeats are averaged.

    Args:
        factors: The factors that its columns show.
        response: The name of the column of results.
        rows: The distinct rows, packed and sorted.
        values: The mean result of each.
    """

    factors: Factors
    response: str
    rows: Packed = field(repr=False)
    values: Floats = field(repr=False)

    @classmethod
    def read(cls, path: StrPath, response: str | None = None) -> "Landscape":
        """Read a table in which every other column is a factor, unless it only names the rows.

        Args:
            path: The file.
            response: The column of results. By default, the last.
        """
        table = read_table(path, expect=[response] if response else [])
        response = table.names[table.index(response) if response else -1]
        factors, rows = infer_factors(table, [response], labels=False)
        values = column_results(table, response).values
        rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
        if not len(rows):
            raise InputError(f"{path} has no numbers in the column {response!r}.")
        _, first, which = np.unique(bits.keys(rows), return_index=True, return_inverse=True)
        return cls(factors, response, rows[first], np.bincount(which, values) / np.bincount(which))

    def space(
        self, *, forbid: Forbidden = None, changes: Changes = None, candidates: Any = None
    ) -> Space:
        """The table's rows, or all rows if it has most of those of its two-level factors.

        Args:
            forbid: As for `define`.
            changes: As for `define`.
            candidates: As for `define`.
        """
        most = self.factors.two_level and len(self.rows) > 2 ** (len(self.factors) - 1)
        if candidates is None and not most:
            candidates = self.factors.unpack(self.rows)
        return define(self.factors, forbid=forbid, changes=changes, candidates=candidates)

    def __call__(self, rows: Any) -> Floats:
        known, asked = (
            bits.keys(self.rows),
            bits.keys(self.factors.pack(locate(self.factors, rows))),
        )
        place = np.minimum(np.searchsorted(known, asked), len(known) - 1)
        return np.where(known[place] == asked, self.values[place], np.nan)
