"""What a store keeps of each client, and how the first version of it is converted."""

from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.stored import Kind, Migration
from chary.monitor.detectors import History
from chary.monitor.detectors.published.extraction import ExtractionHistory
from chary.monitor.detectors.published.prada import PradaHistory
from chary.monitor.detectors.published.vardetect import VarDetectHistory

MAX_CALIBRATIONS = 32
STALE = 1024  # of the client's queries, after which an unused calibration's history goes


class Gap(Struct, frozen=True, array_like=True):
    """The evidence that a client's integration has broken in one field."""

    field: str
    problem: Literal["missing", "unknown"]
    evidence: float
    since: int | None  # the query by which it became a notice


class Account(Struct, frozen=True, eq=False):
    """The little that outlives a client's history and a recalibration."""

    queries: int = 0
    spent: int = 0  # of the budget; ahead of `queries` while an answer is on its way
    evidence: float = 0.0
    alarm_at: int | None = None
    reason: str | None = None
    partner: str | None = None
    fields: tuple[str, ...] = ()  # behind the alarm
    bets: NDArray[np.float64] | None = None
    gaps: tuple[Gap, ...] = ()
    accepted: bool = False
    hour: int = 0  # of the last change, since 1970
    before_hour: int = 0  # what had been spent when that hour began
    before_day: int = 0

    def __post_init__(self) -> None:
        require(0 <= self.queries <= self.spent < 1 << 62, "a count is out of range")
        require(0 <= self.before_day <= self.before_hour, "a count is out of range")
        require(self.evidence >= 0, "the evidence is negative")
        require(self.bets is None or (self.bets >= 0).all(), "the evidence is negative")
        require((self.alarm_at is None) == (self.reason is None), "an alarm lacks its reason")


class Kept(Struct, frozen=True, eq=False):
    calibration: str
    queries: int  # the client's count when it was last used
    history: History


class Memory(Struct, frozen=True, eq=False):
    """A history means nothing under another calibration, and several may share a store."""

    histories: tuple[Kept, ...] = ()

    def under(self, calibration: str) -> Any:
        return next((k.history for k in self.histories if k.calibration == calibration), None)

    def including(self, new: Kept) -> "Memory":
        others = [
            kept
            for kept in self.histories
            if kept.calibration != new.calibration and new.queries - kept.queries < STALE
        ]
        return Memory((new, *others)[:MAX_CALIBRATIONS])


class AccountV1(Struct, frozen=True):
    queries: int = 0
    spent: int = 0
    evidence: float = 0.0
    alarm_at: int | None = None
    reason: str | None = None
    partner: str | None = None


class RingV1(NamedTuple):
    points: NDArray[np.int16]
    groups: NDArray[np.int16]
    prints: NDArray[np.uint32]
    twins: NDArray[np.int16]


class DefaultHistoryV1(Struct, frozen=True, eq=False, tag="default"):
    ring: RingV1
    wealth: NDArray[np.float64]
    distinct: int
    last_pair: int

    def __post_init__(self) -> None:
        require(self.ring.points.shape[1:] == (32,), "points has the wrong shape")
        require(len(self.ring.points) == min(self.distinct, 256), "points has the wrong shape")


class MemoryV1(Struct, frozen=True, eq=False):
    calibration: str
    history: DefaultHistoryV1 | PradaHistory | ExtractionHistory | VarDetectHistory


def _upgrade_memory(old: MemoryV1) -> Memory:
    # Its queries were hashed whole, so edits cannot be told, and its bets were on other tests.
    if isinstance(old.history, DefaultHistoryV1):
        return Memory()
    return Memory((Kept(old.calibration, 0, old.history),))


ACCOUNT = Kind(
    "monitor-account",
    2,
    Account,
    max_bytes=1 << 16,
    earlier={1: Migration(AccountV1, lambda old: Account(**asdict(old)))},
)
HISTORY = Kind(
    "monitor-history",
    2,
    Memory,
    max_bytes=1 << 28,
    earlier={1: Migration(MemoryV1, _upgrade_memory)},
)
