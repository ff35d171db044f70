"""What every detector takes and gives.

    Detector.fit(Honest, Recipe, rng) -> Detector
    detector.check(parts, groups)                       # raises unless it fits the calibration
    detector.score(Queries) -> scored                   # all that needs no client's history
    detector.update(history, scored, Context) -> Reading

`update` changes nothing that it is given, so a store may run it again after a conflict.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Floats, Words
from chary.monitor.features.parts import Part
from chary.monitor.features.queries import Queries


class Sample(NamedTuple):
    queries: Queries
    clients: NDArray[Any]


class Honest(NamedTuple):
    """Two independent halves of the honest traffic."""

    fitting: Sample  # in the log's order; everything that shapes a score comes from these
    ranked: Sample  # in random order
    parts: tuple[Part, ...]
    groups: int


class Others(NamedTuple):
    """Sketches of other accounts' latest queries."""

    sketches: Words  # 2 x queries
    owner: Callable[[int], str]


class Context(NamedTuple):
    client: str
    earlier: int  # the client's queries before this batch
    bets: Floats | None  # the default detector's evidence, bet by bet
    others: Others


class Alarm(NamedTuple):
    row: int
    reason: str
    blame: Floats | None = None  # each part's share in it, then the prediction's. None: no part's
    partner: str | None = None


class Reading(NamedTuple):
    history: Any
    evidence: float  # 1 is the threshold of an alarm
    alarm: Alarm | None = None
    bets: Floats | None = None
    sketches: Words | None = None  # to hold against other accounts


NOBODY = Others(np.empty((2, 0), np.uint64), str)


def checkpoints(earlier: int, count: int, period: int) -> range:
    """The lengths of a batch's prefixes that end on a multiple of `period` queries."""
    return range(period - earlier % period, count + 1, period)
