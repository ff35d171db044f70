"""The rows that one regression uses, arranged so that independent units are easy to sum."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Floats, Indices
from chary.covert.learning.observations import Observations, Offsets
from chary.covert.space import bits


class Sample:
    """Chosen rows in the order [first of each pair | second of each pair | single rows].

    A unit is a pair or a single row. Units are independent, and the two rows of a pair are not.
    """

    def __init__(self, observations: Observations, chosen: NDArray[np.bool_]) -> None:
        pairs = observations.pairs[chosen[observations.pairs].all(axis=1)]
        single = chosen.copy()
        single[pairs] = False
        self.observations = observations
        self.chosen = chosen
        self.pairs = len(pairs)
        self.index: Indices = np.concatenate([*pairs.T, np.flatnonzero(single)])
        self.values: Floats = observations.values[self.index]
        self.sides: NDArray[np.int8] = observations.sides[self.index]
        self.firsts, self.seconds = slice(0, self.pairs), slice(self.pairs, 2 * self.pairs)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def units(self) -> int:
        return len(self) - self.pairs

    @cached_property
    def spread(self) -> float:
        """The results' standard deviation, or their size if they are all equal."""
        return float(self.values.std()) if np.ptp(self.values) else abs(self.values[0]) or 1.0

    def signs(self, terms: Sequence[bits.Term]) -> NDArray[np.int8]:
        every_row = bits.signs(self.observations.columns, terms, len(self.chosen))
        return np.take(every_row, self.index, axis=1)

    def unit_sums(self, per_row: Floats) -> Floats:
        sums = per_row[..., self.pairs :].copy()
        sums[..., self.firsts] += per_row[..., self.firsts]
        return sums

    def likeness(self, residuals: Floats) -> float:
        """The correlation within pairs: the part of `residuals` that is signal, less a little."""
        first, second = residuals[self.firsts], residuals[self.seconds]
        total = float(first @ first + second @ second)
        return 2 * float(first @ second) / total if total > 0 else 0.0

    @cached_property
    def levels(self) -> list[NDArray[np.int64]]:
        """The groups that these rows fall in, for each way of grouping them."""
        return [np.unique(g[self.index]).astype(np.int64) for g in self.observations.groups]

    def nuisance(self) -> Floats:
        """One centred indicator per group, so that the constant stays the overall mean."""
        groups = zip(self.observations.groups, self.levels, strict=True)
        blocks = [group[self.index] == levels[:, None] for group, levels in groups]
        indicators = np.concatenate([np.empty((0, len(self))), *blocks])
        indicators -= indicators.mean(axis=1, keepdims=True)
        return indicators

    def offsets(self, coefficients: Floats) -> Offsets:
        """Name the coefficients of `nuisance`."""
        found = []
        for group, levels in zip(self.observations.groups, self.levels, strict=True):
            sizes, coefficients = np.split(coefficients, [len(levels)])
            mean = sizes[np.searchsorted(levels, group[self.index])].mean()
            found.append(dict(zip(levels.tolist(), (sizes - mean).tolist(), strict=True)))
        return tuple(found)

    def folds(self, count: int) -> Iterator[tuple["Sample", NDArray[np.bool_]]]:
        """For each fold, the sample without it and its rows' repeats, and which rows it holds."""
        identities = self.observations.identities[self.index]
        unit = np.concatenate([identities[self.firsts]] * 2 + [identities[2 * self.pairs :]])
        place = np.unique(unit, return_inverse=True)[1]
        for fold in range(min(count, place.max() + 1)):
            held = place % count == fold
            rest = self.chosen.copy()
            rest[self.index[np.isin(identities, identities[held])]] = False
            if rest.any():
                yield Sample(self.observations, rest), held
