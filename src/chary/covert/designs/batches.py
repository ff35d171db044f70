"""Dealing rows to the labs, with hidden replicates and with controls on every plate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.covert.designs.record import CONTROL
from chary.covert.options.request import Handling
from chary.covert.space.bits import Packed
from chary.covert.space.rules import Space

_REPLICATE_SHARE = 0.1
_WELLS_A_CONTROL = 24


@dataclass(frozen=True)
class Extras:
    """The replicates and controls that each lab gets, which come out of a batch's budget."""

    labs: int
    replicates: int
    plates: tuple[tuple[int, int], ...]
    """For each plate, its rows and how many of them are controls."""

    @classmethod
    def of(cls, handling: Handling, budget: int, labs: int) -> "Extras":
        each, wells = budget // labs, handling.wells
        replicates = handling.replicates
        if replicates is None:
            replicates = int(budget * _REPLICATE_SHARE) if handling.blind else 0
        plates: tuple[tuple[int, int], ...] = ()
        if wells is not None:
            controls = wells // _WELLS_A_CONTROL if handling.controls is None else handling.controls
            sizes = [min(wells, each - start) for start in range(0, each, wells)]
            plates = tuple((size, min(controls, size // 4)) for size in sizes)
        extras = cls(labs, -(-replicates // labs), plates)
        if extras.replicates and extras.rows + labs * extras.replicates > budget:
            raise InputError(
                f"A `budget` of {budget:,} rows has no room for {replicates:,} `replicates`."
            )
        return extras

    @property
    def controls(self) -> int:
        return sum(controls for _, controls in self.plates)

    @property
    def rows(self) -> int:
        return self.labs * (self.replicates + self.controls)


@dataclass(frozen=True, eq=False)
class Batch:
    rows: Packed
    """The given rows, and then the extras."""
    origins: NDArray[np.int32]
    """Of the extras."""
    lab_of: NDArray[np.uint8]
    order: Indices


def deal(coins: Coins, space: Space, rows: Packed, extras: Extras, first: int = 0) -> Batch:
    """Row i goes to lab i % labs. Any row may be repeated, so a repeat says nothing of its role.

    `first` is the number that the first of the rows has in the study.
    """
    count, labs = len(rows), extras.labs
    shuffled = coins.permutation(count)
    origins: list[int] = []
    lab_of, sheets = [np.arange(count) % labs], []
    for lab in range(labs):
        listed, start = shuffled[shuffled % labs == lab], count + len(origins)
        origins += [*listed[: extras.replicates].tolist(), *[CONTROL] * extras.controls]
        added = np.arange(start, count + len(origins))
        lab_of.append(np.full(len(added), lab))
        if extras.replicates:
            listed = np.concatenate([listed, added[: extras.replicates]])
            listed = listed[coins.permutation(len(listed))]
        sheets.append(_with_controls(coins, listed, added[extras.replicates :], extras))
    source = np.array(origins, np.int32)
    later = np.where(
        (source == CONTROL)[:, None], space.factors.pack(space.control), rows[source.clip(0)]
    )
    return Batch(
        np.concatenate([rows, later]) if origins else rows,
        np.where(source == CONTROL, source, source + first),
        np.concatenate(lab_of).astype(np.uint8),
        np.concatenate(sheets),
    )


def _with_controls(coins: Coins, listed: Indices, controls: Indices, extras: Extras) -> Indices:
    sheet = np.empty(len(listed) + len(controls), np.intp)
    taken, start = np.zeros(len(sheet), np.bool_), 0
    for size, count in extras.plates:
        taken[start + coins.permutation(size)[:count]] = True
        start += size
    sheet[taken], sheet[~taken] = controls, listed
    return sheet
