"""Responses to rehearse a study against."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import Table, normal_name, read_table
from chary.core.tables.cells import readings
from chary.covert.models.ranking import row_keys
from chary.covert.planning.plans import shape
from chary.covert.planning.request import Request
from chary.covert.sheets.reading import read_rows
from chary.covert.sheets.results import Floats
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term
from chary.covert.space.factors import Factors, FactorSpec

Oracle = Callable[[NDArray[np.uint8]], ArrayLike]
"""Takes rows of zeros and ones, and returns one result a row."""

_OFF = frozenset(["wt", "wild type", "wildtype", "off", "no", "false", "absent", "low", "-"])


@dataclass(frozen=True, eq=False)
class Planted:
    """A known sum of terms plus noise, or its sign with results flipped at `flip_rate`."""

    factors: Factors
    terms: dict[Term, float]
    noise: float = 0.0
    flip_rate: float | None = None
    generator: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def truth(self, rows: ArrayLike) -> Floats:
        packed = self.factors.pack(rows)
        signs = bits.signs(bits.transpose(packed, len(self.factors)), list(self.terms), len(packed))
        values = np.array(list(self.terms.values())) @ signs
        return values if self.flip_rate is None else np.where(values < 0, -1.0, 1.0)

    def __call__(self, rows: ArrayLike) -> Floats:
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
    """Random terms of size 0.5 to 1, the first of `max_degree` and the rest of up to that."""
    named, generator = Factors.of(factors), np.random.default_rng(seed)
    among = np.arange(len(named)) if suspects is None else np.array(named.indices(suspects))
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
    """A table of measurements. An experiment that it lacks fails, and repeats are averaged."""

    factors: Factors
    response: str
    rows: Packed = field(repr=False)
    values: Floats = field(repr=False)

    @classmethod
    def read(cls, path: StrPath, response: str | None = None) -> "Landscape":
        """The response is the last column unless named, and columns of two levels are factors."""
        table = read_table(path, expect=[response] if response else [])
        response = table.names[table.index(response) if response else -1]
        levels = {name: _two_levels(table, name) for name in table.names if name != response}
        spec = {name: pair for name, pair in levels.items() if pair is not None}
        if not spec:
            raise InputError(f"{path} has no column with exactly two levels to take as a factor.")
        factors = Factors.of(spec)
        rows, values = read_rows(path, factors, response)
        measured = ~np.isnan(values)
        if not measured.any():
            raise InputError(f"{path} has no numbers in the column {response!r}.")
        keys, first, which = np.unique(
            row_keys(rows[measured]), return_index=True, return_inverse=True
        )
        means = np.bincount(which, values[measured]) / np.bincount(which, minlength=len(keys))
        return cls(factors, response, rows[measured][first], means)

    def __call__(self, rows: ArrayLike) -> Floats:
        known, asked = row_keys(self.rows), row_keys(self.factors.pack(rows))
        place = np.minimum(np.searchsorted(known, asked), len(known) - 1)
        return np.where(known[place] == asked, self.values[place], np.nan)


def _two_levels(table: Table, name: str) -> tuple[str, str] | None:
    """A column's two levels, the one that reads as "off" first, or None if it is no factor."""
    cells = table.text(name)
    spellings = {normal_name(cell): cell for cell in sorted(set(cells))}
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        counts[normal_name(cell)] += count
    common = dict(counts.most_common(2))
    if len(counts) == 2 and "" not in counts:
        off, on = sorted(counts, key=lambda x: (x not in _OFF, readings(x).get(".", 0), x))
        return spellings[off], spellings[on]
    shares = [count / len(cells) for count in common.values()]
    if len(counts) > 2 and "" not in common and min(shares) >= 0.1 and sum(shares) > 0.6:
        row = next(row for row, cell in enumerate(cells) if normal_name(cell) not in common)
        raise InputError(
            f"{table.where(row)}: {name!r} has a third level, {cells[row][:40]!r}. A factor has "
            "two: correct the cell, or remove the column."
        )
    return None
