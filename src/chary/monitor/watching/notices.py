"""Broken integrations: a field that a client has stopped sending, or spells in a new way."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from chary.monitor.calibration.learned import Calibration
from chary.monitor.features.queries import MISSING, PATCHY, UNKNOWN
from chary.monitor.stores.entries import Gap

#: Of the cumulative sum below. Gaps at the calibration's own rate reach it once in 100,000 queries
#: or less.
THRESHOLD = 12.0
MOST = 32
# Where gaps are common, one record that has one and is re-scored 20 times must not give a notice.
_COMMON, _COMMON_WEIGHT = 0.01, 0.25
_PROBLEMS: tuple[Literal["missing", "unknown"], ...] = ("missing", "unknown")


@dataclass(frozen=True)
class Notice:
    """A fault in a client's requests that is no sign of theft. It ends when the fault does.

    Args:
        field: The field at fault.
        problem: "missing" if it is absent or unreadable far more often than in the calibration,
            or "unknown" if it holds categories that the calibration did not see.
        since: The client's number of queries when the notice was raised.
    """

    field: str
    problem: Literal["missing", "unknown"]
    since: int

    def __str__(self) -> str:
        if self.problem == "missing":
            return f"{self.field!r} is missing or unreadable"
        return f"{self.field!r} holds values that calibration did not see"


def follow_gaps(
    made: Calibration, known: tuple[Gap, ...], gaps: NDArray[np.uint8], earlier: int
) -> tuple[Gap, ...]:
    """Page's cumulative-sum test of each field's usual rate of gaps against its square root."""
    if not known and not gaps.any():
        return ()
    parts = made.preparer.parts
    before = {(gap.field, gap.problem): gap for gap in known}
    watched = {gap.field for gap in known}
    active = np.flatnonzero(
        np.logical_or(gaps.any(axis=0), [part.name in watched for part in parts])
    )
    found = []
    for part in active[: 4 * MOST].tolist():
        name, column = parts[part].name[:200], gaps[:, part]
        seen = (column == MISSING) | (column == PATCHY), column == UNKNOWN
        for gap, flawed, usual in zip(
            (before.get((name, p)) or Gap(name, p, 0.0, None) for p in _PROBLEMS),
            seen,
            np.minimum(made.usual_gaps[part].astype(float), 0.99),
            strict=True,
        ):
            weight = _COMMON_WEIGHT if usual > _COMMON else 1
            steps = np.where(flawed, -weight * np.log(usual) / 2, -np.log1p(usual**0.5)).cumsum()
            sums = steps - np.minimum(np.minimum.accumulate(steps), -gap.evidence)
            evidence = min(float(sums[-1]), 1.5 * THRESHOLD)
            since = gap.since
            if since is None and evidence >= THRESHOLD:
                since = earlier + int((sums >= THRESHOLD).argmax()) + 1
            if evidence > 0:
                since = since if evidence > THRESHOLD / 2 else None
                found.append(Gap(name, gap.problem, evidence, since))
    return tuple(sorted(found, key=lambda gap: -gap.evidence)[:MOST])


def notices(gaps: tuple[Gap, ...]) -> tuple[Notice, ...]:
    return tuple(Notice(gap.field, gap.problem, gap.since) for gap in gaps if gap.since)
