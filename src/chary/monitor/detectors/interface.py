"""What every detector takes and gives.

    Detector.fit(Honest, Settings, rng) -> Detector
    detector.check(features, groups)                     # raises unless it fits the calibration
    detector.update(history, Queries, Context) -> Reading

`update` changes nothing that it is given, so a store may run it again after a conflict.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.monitor.features.queries import Queries


class Honest(NamedTuple):
    """Two independent samples of honest traffic, in random order."""

    fitting: Queries  # everything that shapes a score comes from these
    held_out: Queries
    groups: int


class Settings(NamedTuple):
    false_alarm: float
    tolerance: float
    threshold: float | None  # of a published monitor


class Others(NamedTuple):
    """Sketches of other accounts' latest queries."""

    sketches: NDArray[np.uint64]  # 2 x queries
    owner: Callable[[int], str]


class Context(NamedTuple):
    earlier: int  # the client's queries before this batch
    others: Others


class Alarm(NamedTuple):
    row: int
    reason: str
    partner: str | None = None


class Reading(NamedTuple):
    history: Any
    evidence: float  # 1 is the threshold of an alarm
    alarm: Alarm | None = None
    sketches: NDArray[np.uint64] | None = None  # to hold against other accounts


def checkpoints(earlier: int, count: int, period: int) -> range:
    """The lengths of a batch's prefixes that end on a multiple of `period` queries."""
    return range(period - earlier % period, count + 1, period)
