"""Repeats and honest edits of a client's own latest queries, which never count against it.

An *edit* differs from a remembered query in a field or two. A record and its edits are a *family*,
and an edit is excused while its family stays within the allowance below. So a customer may
re-score a record or sweep a field, but a thief cannot walk away from it, probe every feature, or
bisect toward the decision boundary.
"""

import zlib
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Flags, Floats, Singles
from chary.monitor.detectors.default.geometry import DIMENSION
from chary.monitor.features.parts import Part, part_starts

MEMORY = 256  # queries
BUCKETS = 16  # in which queries are compared; fields share them only if there are more
CHANGES = 2  # fields in one edit
ALLOWANCE = 500  # for one record's edits
#: An edit's cost, by whether it is over CHANGES fields away from the record, and whether it is odd.
#: Another value in a sweep of one field costs 1. One that looks like any new query earns REFUND.
COSTS, REFUND = ((1, 16), (16, 64)), 16
BLOCK_COST = 10  # the least in a long list, where probing each feature looks like a sweep
_ROUNDING = 0.02**2  # two ends may stay a whole number apart
_RESOLUTION = 1e-6  # of squared distances between points in half precision
_BITS = (1 << np.arange(BUCKETS)).astype(np.uint16)
_FAMILY, _CHANGED, _TOUCHED, _SPENT = range(4)


class Marker(Struct, frozen=True, eq=False):
    """Hashes each field of a query, so that the fields in which two differ can be counted."""

    keys: NDArray[np.uint32]  # secret, so that nobody can disguise a new query as a repeat
    starts: NDArray[np.int64]  # of the pieces that are hashed
    buckets: int
    blocks: bool  # whether a piece may be a stretch of a long list

    def __post_init__(self) -> None:
        shaped(self.keys, "keys", None)
        shaped(self.starts, "starts", None)
        rising = len(self.starts) and (np.diff(self.starts, append=len(self.keys)) > 0).all()
        fits = rising and self.starts[0] == 0 and self.buckets == min(len(self.starts), BUCKETS)
        require(fits, "the pieces are out of range")

    @classmethod
    def of(cls, parts: tuple[Part, ...], keys: NDArray[np.uint32]) -> Self:
        keys, starts = keys | np.uint32(1), []
        for part, start in zip(parts, part_starts(parts), strict=False):
            pieces = min(part.width, BUCKETS) if part.kind in ("block", "text") else 1
            starts += [start + piece * part.width // pieces for piece in range(pieces)]
            if part.kind == "text":  # an embedding's last bits vary, so the words stand for it
                keys[start : start + part.width] = 0
        blocks = any(part.kind == "block" for part in parts)
        return cls(keys, np.array(starts, np.int64), min(len(starts), BUCKETS), blocks)

    @property
    def changes(self) -> int:
        """The fields that an edit may change."""
        return min(CHANGES, (self.buckets + 1) // 3)

    def marks(self, rows: Singles, words: NDArray[Any] | None) -> NDArray[np.uint16]:
        bits = rows.view(np.uint32)
        mixed = bits >> np.uint32(15)
        mixed ^= bits
        mixed *= self.keys
        sums = np.zeros((len(rows), -(-len(self.starts) // self.buckets) * self.buckets), np.uint32)
        sums[:, : len(self.starts)] = np.add.reduceat(mixed, self.starts, axis=1, dtype=np.uint32)
        sums = sums.reshape(len(rows), -1, self.buckets).sum(axis=1, dtype=np.uint32)
        if words is not None:
            digests = np.array([zlib.crc32(text) for text in words], np.uint32)
            sums += digests[:, None] * (np.arange(1, 2 * self.buckets, 2, dtype=np.uint32) ** 7)
        return np.asarray(sums >> np.uint32(16), np.uint16)

    def changed(self, marks: NDArray[np.uint16], others: NDArray[np.uint16]) -> Singles:
        """1 for each feature of the pieces in which two queries may differ."""
        pieces = np.resize(marks != others, len(self.starts)).astype(np.float32)
        return pieces.repeat(np.diff(self.starts, append=len(self.keys)))


class Recent(Struct, frozen=True, eq=False, tag="default"):
    """A client's latest queries, oldest first."""

    marks: NDArray[np.uint16]
    points: NDArray[np.float16]
    reach: NDArray[np.float32]  # within which another query is a near-duplicate of this one
    groups: NDArray[np.int16]
    #: Of each query: its family, the fields in which it differs from the family's record, those
    #: that the family has changed so far, and the allowance that the family has spent.
    lineage: NDArray[np.uint16]
    last_pair: int  # the number of the client's last query that lay near another account's

    def __post_init__(self) -> None:
        count = len(self.reach) if self.reach.ndim == 1 else -1
        require(0 <= count <= MEMORY and self.last_pair >= -MEMORY, "a count is out of range")
        shaped(self.marks, "marks", count, None)
        shaped(self.points, "points", count, DIMENSION)
        shaped(self.groups, "groups", count)
        shaped(self.lineage, "lineage", count, 4)


class Window(NamedTuple):
    """Remembered queries, followed by new ones."""

    marks: NDArray[np.uint16]
    points: NDArray[np.float16]
    reach: Singles
    groups: NDArray[np.int16]
    lineage: NDArray[np.uint16]


def new_lineage(earlier: int, count: int) -> NDArray[np.uint16]:
    """Each query as the record of a family of its own."""
    lineage = np.zeros((count, 4), np.uint16)
    lineage[:, _FAMILY] = np.arange(earlier, earlier + count) & 0xFFFF
    return lineage


def differences(these: NDArray[np.uint16], those: NDArray[np.uint16]) -> NDArray[np.uint8]:
    """In how many fields each of these marks differs from each of those."""
    unequal = np.ascontiguousarray(these.T)[:, :, None] != np.ascontiguousarray(those.T)[:, None]
    counts: NDArray[np.uint8] = unequal.view(np.uint8).sum(axis=0, dtype=np.uint8)
    return counts


def excuse(
    window: Window, remembered: Flags, apart: Floats, odd: Flags, near: Flags, marker: Marker
) -> Flags:
    """Which new queries are repeats or allowed edits. It fills in their lineage.

    `remembered` and the squared distances `apart` have a row for each new query, and a column for
    each query of the window. A query that is neither `odd` nor `near` could not count anyway.
    """
    changes = marker.changes
    first, lineage = len(window.marks) - len(remembered), window.lineage
    related = remembered & (differences(window.marks[first:], window.marks) <= changes)
    excused = np.zeros(len(related), bool)
    for row in np.flatnonzero(related.any(axis=1)).tolist():
        slot, kin = first + row, related[row].nonzero()[0][::-1]
        steps = (window.marks[kin] != window.marks[slot]) @ _BITS[: window.marks.shape[1]]
        if not steps.all():
            lineage[slot], excused[row] = lineage[kin[steps.argmin()]], True
            lineage[slot, _TOUCHED:] = lineage[_latest(lineage, remembered[row], slot), _TOUCHED:]
            continue
        away = lineage[kin, _CHANGED] | steps
        parent = np.bitwise_count(away).argmin()
        lineage[slot, _FAMILY], changed = lineage[kin[parent], _FAMILY], int(away[parent])
        latest = _latest(lineage, remembered[row], slot)
        touched, spent = lineage[latest, _TOUCHED:].tolist()
        if odd[row] or near[row]:
            lines = np.sort(steps[np.bitwise_count(steps) == 1])
            sweeping = (lines[1:] == lines[:-1]).any()
            cost = 1 if sweeping else COSTS[changed.bit_count() > changes][int(odd[row])]
            spent += max(cost, BLOCK_COST * marker.blocks)
            touched |= int(steps[parent])
            allowed = spent <= ALLOWANCE and touched.bit_count() < BUCKETS
            excused[row] = allowed and not _bisects(
                window, int(kin[0]), remembered[row], apart[row]
            )
        else:  # it may be another person's record that happens to be alike
            excused[row], changed, touched, spent = True, 0, 0, max(0, spent - REFUND)
        lineage[slot, _CHANGED:] = changed, touched, min(spent, 2 * ALLOWANCE)
    return excused


def _latest(lineage: NDArray[np.uint16], remembered: Flags, slot: int) -> int:
    """The slot of the latest earlier query in the same family."""
    return int((remembered & (lineage[:, _FAMILY] == lineage[slot, _FAMILY])).nonzero()[0][-1])


def _bisects(window: Window, latest: int, remembered: Flags, apart: Floats) -> bool:
    """Whether a query lies between the latest that it edits and one with another answer, the
    nearest to it on their sides of the decision boundary."""
    same = window.groups == window.groups[latest]
    across = np.where(remembered & ~same, apart, np.inf)
    other = int(across.argmin())
    if across[other] > 4 * apart[latest] + _ROUNDING:
        return False
    if apart[remembered & same].min() < apart[latest]:
        return False
    span = window.points[latest].astype(np.float32) - window.points[other]
    return bool(apart[latest] + apart[other] + _RESOLUTION < span @ span)
