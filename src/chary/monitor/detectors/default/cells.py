"""Two scores of a table's row: how rare its values are, and how ill they go together.

The rarest value is left out, since any customer may specialise in one.
"""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Floats, Indices, Singles
from chary.monitor.features.parts import MAX_CELLS, Part, part_starts
from chary.monitor.features.queries import Queries

LEAST_TO_TRIM = 6  # cells; with fewer, too little would be left
MAX_STEPS = 64  # a number on a scale of no more steps, as a count or a code, has a band for each
PARTNERS = 2  # of each cell, the ones that tell most about it
_DECILES = np.arange(1, 10) / 10
_TAILS = np.array([0.003, 0.02, 0.98, 0.997])
_RARITY_WEIGHT = 0.75  # an honest edit can cause a conflict too, but it brings ordinary values
_SMOOTHING = 0.25  # rows
_SAMPLE = 16_384


class Cell(Struct, frozen=True, eq=False):
    """A number or a category. Its last band, and its last bin, stand for a gap."""

    part: int
    #: Of a number, the edges between its bands. Of a category, each feature's halfway value.
    bands: NDArray[np.float32]
    bins: NDArray[np.float32]  # the same, but finer for a number
    rarity: NDArray[np.float32]  # of each bin

    def __post_init__(self) -> None:
        shaped(self.bands, "bands", None)
        shaped(self.bins, "bins", None)
        shaped(self.rarity, "rarity", len(self.bins) + 2)

    @property
    def size(self) -> int:
        return len(self.bands) + 2


class Judged(NamedTuple):
    bands: Indices  # rows x cells
    rare: Singles  # rows x cells
    conflict: Singles  # rows x pairs


class Cells(Struct, frozen=True, eq=False, dict=True):
    cells: tuple[Cell, ...]
    pairs: NDArray[np.int64]  # of cells that depend on each other
    conflicts: NDArray[np.float32]  # each pair's table of bands, laid end to end

    def __post_init__(self) -> None:
        shaped(self.pairs, "pairs", None, 2)
        in_range = ((self.pairs >= 0) & (self.pairs < len(self.cells))).all()
        require(in_range and len(self.cells) <= MAX_CELLS, "a pair is out of range")
        shaped(self.conflicts, "conflicts", int(self.sizes[self.pairs].prod(axis=1).sum()))

    @classmethod
    def none(cls) -> Self:
        return cls((), np.empty((0, 2), np.int64), np.empty(0, np.float32))

    @classmethod
    def fit(cls, queries: Queries, parts: tuple[Part, ...]) -> Self:
        starts, kinds = part_starts(parts), ("category", "number")
        chosen = [n for kind in kinds for n, part in enumerate(parts) if part.kind == kind]
        cells, columns = [], []
        for part in sorted(chosen[:MAX_CELLS]):
            values = queries.rows[:_SAMPLE, starts[part] : starts[part + 1]]
            gaps = queries.gaps[:_SAMPLE, part]
            if not gaps.all():
                cells.append(_fit_cell(part, values, gaps))
                columns.append(_codes(cells[-1].bands, values, gaps))
        tables, strengths = {}, np.zeros((len(cells), len(cells)))
        for a, b in combinations(range(len(cells)), 2):
            shape = cells[a].size, cells[b].size
            counts = np.bincount(columns[a] * shape[1] + columns[b], minlength=shape[0] * shape[1])
            tables[a, b], strengths[a, b] = _dependence(counts.reshape(shape))
        strengths += strengths.T
        partners = np.argsort(-strengths, axis=1)[:, :PARTNERS].tolist()
        pairs = sorted(
            {(min(a, b), max(a, b)) for a, best in enumerate(partners) for b in best}
            & {pair for pair in tables if strengths[pair] > 0}
        )
        conflicts = np.concatenate([[], *(tables[pair].ravel() for pair in pairs)])
        return cls(
            tuple(cells), np.array(pairs, np.int64).reshape(-1, 2), conflicts.astype(np.float32)
        )

    @cached_property
    def sizes(self) -> Indices:
        return np.array([cell.size for cell in self.cells], np.intp)

    def check(self, parts: tuple[Part, ...]) -> None:
        for cell in self.cells:
            require(0 <= cell.part < len(parts), "a cell is out of range")
            width = parts[cell.part].width
            require(width == 1 or len(cell.bands) == len(cell.bins) == width, "a cell is too wide")

    def judge(self, queries: Queries, starts: list[int]) -> Judged:
        bands = np.empty((queries.size, len(self.cells)), np.intp)
        rare = np.empty(bands.shape, np.float32)
        for place, cell in enumerate(self.cells):
            values = queries.rows[:, starts[cell.part] : starts[cell.part + 1]]
            gaps = queries.gaps[:, cell.part]
            bands[:, place] = bins = _codes(cell.bands, values, gaps)
            if values.shape[1] == 1:
                bins = _codes(cell.bins, values, gaps)
            rare[:, place] = cell.rarity[bins]
        first, second = self.pairs.T
        entries = self._offsets + bands[:, first] * self.sizes[second] + bands[:, second]
        return Judged(bands, rare, self.conflicts[entries])

    def scores(self, judged: Judged) -> tuple[Singles, Singles]:
        rare = judged.rare.sum(axis=1)
        if len(self.cells) >= LEAST_TO_TRIM:
            rare -= judged.rare.max(axis=1)
        return rare, judged.conflict.sum(axis=1) + _RARITY_WEIGHT * rare

    def by_cell(self, conflict: Singles) -> Singles:
        return conflict @ self._incidence

    @cached_property
    def _incidence(self) -> Singles:
        incidence: Singles = np.eye(len(self.cells), dtype=np.float32)[self.pairs].sum(axis=1)
        return incidence

    @cached_property
    def _offsets(self) -> Indices:
        entries = self.sizes[self.pairs].prod(axis=1)
        offsets: Indices = entries.cumsum() - entries
        return offsets


def is_graded(distinct: Singles) -> bool:
    """Whether a number with these values, in rising order, is a measure and not a code."""
    return len(distinct) > 4 and np.ptp(distinct) > MAX_STEPS * np.diff(distinct).min()


def cut(values: Singles, shares: Floats = _DECILES) -> Singles:
    """Edges at these quantiles, halfway between values. A common value has a band to itself."""
    distinct, counts = np.unique(values, return_counts=True)
    after = np.arange(len(distinct))
    if is_graded(distinct):
        common = np.flatnonzero(counts >= len(values) / 10)
        after = np.searchsorted(counts.cumsum(), shares * len(values))
        after = np.unique(np.concatenate([after, common, common - 1]))
    after = after[(after >= 0) & (after < len(distinct) - 1)]
    edges: Singles = (distinct[after] + distinct[after + 1]) / 2
    return edges


def _codes(edges: Singles, values: Singles, gaps: NDArray[np.uint8]) -> Indices:
    if values.shape[1] == 1:
        codes = edges.searchsorted(values[:, 0])
    else:
        above = values - edges
        codes = above.argmax(axis=1)
        codes[above.max(axis=1) <= 0] = len(edges) + 1  # no feature is set
    codes[gaps > 0] = len(edges) + 1
    return codes


def _fit_cell(part: int, values: Singles, gaps: NDArray[np.uint8]) -> Cell:
    given = values[gaps == 0]
    if values.shape[1] > 1:
        bands = bins = given.min(axis=0) + np.float32(0.5)
        room = np.ones(len(bins) + 1)
    else:
        bands, low, high = cut(given[:, 0]), given.min(), given.max()
        reach = (high - low) / 10 or np.float32(0.1)
        bins = np.concatenate([bands, [low - reach, high + reach]])
        graded = is_graded(np.unique(given))
        if graded:
            even = np.linspace(low, high, 9, dtype=np.float32)[1:-1]
            bins = np.concatenate([bins, cut(given[:, 0], _TAILS), even])
        bins = np.unique(bins)
        room = np.ones(len(bins) + 1)
        if graded:  # rarity is then a density's
            room = np.diff(bins, prepend=bins[0] - 10 * reach, append=bins[-1] + 10 * reach)
            room = np.maximum(room, reach / 5)
    counts = np.bincount(_codes(bins, values, gaps), minlength=len(bins) + 2)[:-1]
    rarity = -np.log((counts + _SMOOTHING) / room)
    rarity -= np.average(rarity, weights=counts + 1e-9)  # so that a gap, at 0, is ordinary
    return Cell(part, bands, bins, np.append(rarity, 0).astype(np.float32))


def _dependence(counts: Indices) -> tuple[Floats, float]:
    """How much rarer each pair of bands is than if independent, and how sure the dependence is."""
    known = counts[:-1, :-1]
    rows, columns = known.sum(axis=1), known.sum(axis=0)
    expected = np.outer(rows, columns) / max(known.sum(), 1)
    conflicts = np.zeros(counts.shape)
    conflicts[:-1, :-1] = np.log((expected + _SMOOTHING) / (known + _SMOOTHING))
    # A gap counts as much as the other cell's band does on average.
    weighted = conflicts[:-1, :-1] * known
    conflicts[:-1, -1] = weighted.sum(axis=1) / np.maximum(rows, 1)
    conflicts[-1, :-1] = weighted.sum(axis=0) / np.maximum(columns, 1)
    conflicts[-1, -1] = weighted.sum() / max(known.sum(), 1)
    freedom = max(int((rows > 0).sum()) - 1, 1) * max(int((columns > 0).sum()) - 1, 1)
    statistic = 2 * (known * np.log(np.maximum(known, 1) / np.maximum(expected, 1e-9))).sum()
    return conflicts, float(statistic - freedom - 4 * (2 * freedom) ** 0.5)
