"""What the learner is given: rows, their results and what is known about each."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.types import Flags, Floats, Indices
from chary.covert.space import bits

Offsets = tuple[dict[int, float], ...]
"""For each way of grouping the rows, how far each group lies from the overall mean."""

LARGEST_VALUE = 1e100
"""Results are capped here, so that no square of a falsified one overflows."""
MOST_OFFSETS = 2_000
_MOST_COMPARED = 10_000  # among more rows of over 64 factors, the few repeats do not matter


def exact_tolerance(values: Floats) -> float:
    """How far equal results may differ after a trip through a spreadsheet or single precision."""
    return 1e-6 * float(np.abs(values).max())


@dataclass(frozen=True, eq=False)
class Observations:
    """All labs' rows together, with one result each."""

    rows: bits.Packed = field(repr=False)
    factors: int
    values: Floats = field(repr=False)
    """NaN is a failed experiment."""
    relations: Indices | None = field(default=None, repr=False)
    """For each relation, the numbers of its w rows, which XOR to a probe z. The product of their
    results has the mean: the sum over terms of size**w * (-1)**(term.z)."""
    groups: tuple[NDArray[np.integer[Any]], ...] = field(default=(), repr=False)
    """Ways to group the rows, coarsest first (lab, then plate). Each group gets an offset."""
    censored: NDArray[np.int8] | None = field(default=None, repr=False)
    """-1 where the true value lies below the given one, +1 where above, and otherwise 0."""
    trusted: Flags | None = field(default=None, repr=False)
    """Results that are never set aside, however extreme."""

    def __post_init__(self) -> None:
        per_row: list[NDArray[Any]] = [self.values, self.sides, *self.groups]
        for column in per_row:
            if np.shape(column) != (len(self.rows),):
                raise InputError(f"expected one value for each of {len(self.rows):,} rows")
        if (count := sum(len(np.unique(group)) for group in self.groups)) > MOST_OFFSETS:
            raise InputError(
                f"The results name {count:,} labs and plates, and the limit is {MOST_OFFSETS:,}. "
                "Check that the plate column does not hold a well or a row id."
            )
        capped = np.clip(np.asarray(self.values, np.float64), -LARGEST_VALUE, LARGEST_VALUE)
        object.__setattr__(self, "values", capped)

    def shifts(self, offsets: Offsets, rows: Indices | slice = slice(None)) -> Floats:
        """The sum of each row's offsets."""
        total = np.zeros(len(self.values[rows]))
        for group, sizes in zip(self.groups, offsets, strict=False):
            levels, which = np.unique(group[rows], return_inverse=True)
            total += np.array([sizes.get(level, 0.0) for level in levels.tolist()])[which]
        return total

    @cached_property
    def columns(self) -> bits.Packed:
        return bits.transpose(self.rows, self.factors)

    @cached_property
    def sides(self) -> NDArray[np.int8]:
        return np.zeros(len(self.rows), np.int8) if self.censored is None else self.censored

    @cached_property
    def identities(self) -> Indices:
        """One number for all repeats of a row, counted in the order in which rows first appear."""
        if len(self.rows) > _MOST_COMPARED and self.rows.shape[1] > 1:
            return np.arange(len(self.rows))
        _, first, which = np.unique(bits.keys(self.rows), return_index=True, return_inverse=True)
        # With so few different rows, a model could learn nothing of the one that is held out.
        return np.argsort(np.argsort(first))[which] if len(first) >= 8 else np.arange(len(which))

    @cached_property
    def pairs(self) -> Indices:
        """The relations of two rows, whose results are alike. Larger ones show no such likeness."""
        if (members := self.relations) is None or members.shape[1] != 2:
            return np.empty((0, 2), np.intp)
        unshared = np.bincount(members.ravel(), minlength=1)[members].max(axis=1) == 1
        return np.asarray(members[unshared], np.intp)
