"""Levels as vectors, such that similar levels lie close together."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from chary.core import checks
from chary.core.types import Floats, Indices, Singles
from chary.covert.space.factors import Factors, Points
from chary.covert.space.mutations import AMINO_ACIDS, mutation, sites

LEVEL, SCALE, RESIDUE, SITE, SUM = range(5)
KINDS = 5

_MOST_FEATURES = 3000  # beyond this, only the levels that were measured get one
_MOST_STEPS = 32  # an ordered factor of more levels is only a scale

# In the order of AMINO_ACIDS: hydropathy (Kyte and Doolittle 1982) and volume (Zamyatnin 1972).
_HYDROPATHY = (
    "1.8 -4.5 -3.5 -3.5 2.5 -3.5 -3.5 -.4 -3.2 4.5 3.8 -3.9 1.9 2.8 -1.6 -.8 -.7 -.9 -1.3 4.2"
)
_VOLUME = "89 173 114 111 109 144 138 60 153 167 167 169 163 190 113 89 116 228 194 140"
_CLASSES = ("KR", "DE", "FWYH", "P", "VIT", "G")
_TRAITS = np.column_stack(
    [
        np.array(_HYDROPATHY.split(), float) / 6,
        np.array(_VOLUME.split(), float) / 70,
        *([0.7 * (acid in group) for acid in AMINO_ACIDS] for group in _CLASSES),
    ]
)
_TRAITS_OF = dict(zip(AMINO_ACIDS, _TRAITS, strict=True))


@dataclass(frozen=True, eq=False)
class Features:
    """A sparse table of levels by features. A row's vector is the sum over its levels."""

    starts: NDArray[np.int64] = field(repr=False)
    """Where each factor's levels begin in the table, and where the last ends."""
    entries: NDArray[np.int64] = field(repr=False)
    """The levels and the features of `values`, in two rows."""
    values: Floats = field(repr=False)
    owners: NDArray[np.int64] = field(repr=False)
    """Features of one owner, usually a factor, tend to matter together."""
    kinds: NDArray[np.int64] = field(repr=False)

    def __post_init__(self) -> None:
        checks.shaped(self.starts, "starts", None)
        checks.shaped(self.owners, "owners", None)
        checks.shaped(self.kinds, "kinds", len(self.owners))
        checks.shaped(self.values, "values", None)
        checks.shaped(self.entries, "entries", 2, len(self.values))
        inside = (self.entries >= 0) & (self.entries < [[self.starts.max(initial=0)], [len(self)]])
        checks.require(inside.all(), "A feature is out of range.")

    def __len__(self) -> int:
        return len(self.owners)

    @cached_property
    def _table(self) -> sparse.csr_array:
        shape = (self.starts[-1], len(self))
        return sparse.csr_array((self.values, tuple(self.entries)), shape, np.float32)

    @property
    def used(self) -> Indices:
        """The factors that have a feature."""
        return np.unique(np.searchsorted(self.starts, self.entries[0], side="right") - 1)

    def of(self, points: Points) -> Singles:
        """Each row's vector. That of the reference levels is zero."""
        row, factor = np.nonzero(points)
        codes = points[row, factor].astype(np.float64)
        below, above = np.floor(codes), np.ceil(codes)
        weights = np.concatenate([1 - (codes - below), codes - below]).astype(np.float32)
        levels = np.concatenate([below, above]).astype(np.intp) + np.tile(self.starts[factor], 2)
        chosen = sparse.csr_array(
            (weights, (np.tile(row, 2), levels)), (len(points), self.starts[-1])
        )
        return np.asarray((chosen @ self._table).toarray())


def describe(factors: Factors, suspects: Indices, measured: Points) -> Features:
    """The features of the `suspects`. The other factors get none, and so count as noise."""
    starts = factors.starts
    columns: list[tuple[int, int, Indices, Floats]] = []  # owner, kind, levels, values

    def add(owner: int, kind: int, factor: int, by_level: Floats) -> None:
        shifted = by_level - by_level[0]
        if (levels := np.flatnonzero(shifted)).size:
            columns.append((owner, kind, starts[factor] + levels, shifted[levels]))

    every_level = (factors.sizes[suspects] - 1).sum() <= _MOST_FEATURES
    for factor in suspects.tolist():
        size, scale = int(factors.sizes[factor]), _scale(factors, factor)
        seen = np.arange(size) if every_level else np.unique(measured[:, factor].astype(np.intp))
        if size == 2 and seen.any():
            add(factor, LEVEL, factor, np.arange(2.0))
        elif size > 2:
            traits = [_TRAITS_OF.get(str(level)) for level in factors.levels[factor]]
            acids = size >= 8 and sum(each is None for each in traits) <= 2
            if acids:
                known = [_TRAITS.mean(axis=0) if each is None else each for each in traits]
                for trait in np.transpose(known):
                    add(factor, RESIDUE, factor, 0.6 * trait)
            if scale is not None:
                add(factor, SCALE, factor, scale)
            # Levels too many to recur are the rows' names, and tell nothing of other rows.
            if size <= (2 * len(measured) if scale is None else _MOST_STEPS):
                weight = 0.25 if acids or scale is not None else 0.7
                for level in seen.tolist():
                    add(factor, LEVEL, factor, weight * (np.arange(size) == level))
    switches = suspects[factors.sizes[suspects] == 2]
    for kind, members, values in _shared_by_mutations([factors.names[f] for f in switches]):
        columns.append((len(factors) + len(columns), kind, starts[switches[members]] + 1, values))

    owners, kinds, levels, values_ = zip(*columns, strict=True) if columns else ([], [], [], [])
    feature = np.repeat(np.arange(len(columns)), list(map(len, levels)))
    return Features(
        starts,
        np.stack([np.concatenate([[], *levels]), feature]).astype(np.int64),
        np.concatenate([[], *values_]),
        np.unique(owners, return_inverse=True)[1].astype(np.int64),
        np.array(kinds, np.int64),
    )


def _scale(factors: Factors, factor: int) -> Floats | None:
    """Where an ordered factor's levels lie: on a linear or a log scale, whichever is more even."""
    even = np.linspace(0, 1, factors.sizes[factor])
    if not factors.numeric(factor):
        return even if factor in factors.ordered else None
    values = np.array(factors.levels[factor], np.float64)
    scales = [values, np.log(values)] if values.min() > 0 else [values]
    scales = [(each - each.min()) / (np.ptp(each) or 1) for each in scales]
    return min(scales, key=lambda each: float(np.abs(np.sort(each) - even).sum()))


def _shared_by_mutations(names: list[str]) -> list[tuple[int, Indices, Floats]]:
    """What tells of a mutation that was seldom measured: its site, and how the residue changes."""
    parsed = {at: found for at, name in enumerate(names) if (found := mutation(name))}
    if len(parsed) < 8:
        return []
    shared: list[tuple[int, Indices, Floats]] = [
        (SITE, np.array(members), np.full(len(members), 0.7))
        for members in sites(names).values()
        if len(members) > 1
    ]
    middle = _TRAITS.mean(axis=0)
    before = np.array([_TRAITS_OF[each.before] for each in parsed.values()])
    after = np.array([_TRAITS_OF.get(each.after, middle) for each in parsed.values()])
    sums = np.column_stack([np.ones(len(parsed)), before, after, np.abs(after - before)[:, :2]])
    return shared + [(SUM, np.array(list(parsed)), 0.4 * each) for each in sums.T if each.any()]
