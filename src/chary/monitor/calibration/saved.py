"""Everything that a monitor learned from honest traffic, and the file that holds it."""

import warnings
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.stored import Kind
from chary.monitor.detectors import Detector
from chary.monitor.features.mapping import Mapping
from chary.monitor.features.outcomes import Outcomes
from chary.monitor.features.queries import Queries, Scaler


class HeldOut(Struct, frozen=True):
    """How the monitor treated whole customers of whom calibration saw nothing."""

    customers: int
    alarms: int
    queries: int

    def __post_init__(self) -> None:
        counted = 0 <= self.alarms <= self.customers <= self.queries and self.customers > 0
        require(counted, "the held-out counts are out of range")

    @property
    def rate(self) -> float:
        return self.alarms / self.customers

    @property
    def interval(self) -> tuple[float, float]:
        """The rate's 95% confidence interval."""
        from chary.core.binomial import interval

        return interval(self.alarms, self.customers)


class Calibration(Struct, frozen=True, eq=False):
    id: str
    mapping: Mapping
    scaler: Scaler
    outcomes: Outcomes
    detector: Detector
    rows: int
    whole_log: bool = True
    held_out: HeldOut | None = None

    def __post_init__(self) -> None:
        require(self.mapping.width == self.scaler.width, "the mapping has the wrong width")
        self.detector.check(self.scaler.width, len(self.outcomes.classes))

    def __repr__(self) -> str:
        return f"<Calibration {self.id}: {self.rows:,} rows of {self.scaler.width:,} features>"

    def prepare(self, rows: NDArray[np.float32], predictions: NDArray[Any]) -> Queries:
        queries = Queries(*self.scaler.apply(rows), *self.outcomes.read(predictions))
        if queries.doubtful.any():
            # The text has no name in it, so Python shows it once however many classes are new.
            warnings.warn(
                "A prediction is missing, or of a class or form that the monitor was not fitted "
                "on. Such queries are judged more leniently. If they are common, pass predictions "
                "as they were at calibration, or calibrate again.",
                stacklevel=1,
            )
        return queries


# Secret, for it holds traces of customers' queries, and lets its reader rehearse an evasion.
CALIBRATION = Kind("monitor", 1, Calibration, max_bytes=1 << 30, secret=True)
