"""Each segment's limits on each score: step 1 of the proof in `betting`."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Flags, Indices, Singles
from chary.monitor.detectors.default import betting
from chary.monitor.detectors.default.betting import LEVELS, SCORES

#: A query lies in one segment along each axis. After these come a text's length, and each cell.
EVERYONE, CUSTOMER, CLASS, CLUSTER = range(4)
FEW = 3  # ranked rows; a segment with fewer excuses nothing
NO_LIMIT = np.float32(1e30)
#: A small segment's limits take less confidence. Where its rows give not even that, a limit lies so
#: far beyond the highest score, in units of that score's distance from the median.
_SMALL_SURPRISE, _BEYOND = 3.0, np.array([1.0, 0.4, 0.2], np.float32)
_SLACK = 2e-3  # rounding differs between batch sizes, and must not break a tie against a client


class Segments(Struct, frozen=True, eq=False, dict=True):
    """Segments are numbered axis by axis. The last of the classes stands for a class in doubt."""

    axes: NDArray[np.int64]  # how many segments each has
    limits: NDArray[np.float32]  # segments x scores x levels
    covered: NDArray[np.bool_]
    members: NDArray[np.uint16]  # of the ranked rows that are kept, their segment along each axis

    def __post_init__(self) -> None:
        shaped(self.axes, "axes", None)
        sized = len(self.axes) > CLUSTER and ((self.axes > 0) & (self.axes <= 1 << 16)).all()
        require(sized, "an axis's size is out of range")
        shaped(self.limits, "limits", int(self.axes.sum()), SCORES, len(LEVELS))
        shaped(self.covered, "covered", len(self.limits))
        shaped(self.members, "members", None, len(self.axes))
        require((self.members < self.axes).all(), "a member is out of range")

    @classmethod
    def fit(
        cls, axes: Indices, members: Indices, scores: Singles, false_alarm: float, kept: int
    ) -> Self:
        """From the ranked rows' segments and scores."""
        limits, covered = _limits(axes, members, scores, false_alarm)
        return cls(axes.astype(np.int64), limits, covered, members[:kept].astype(np.uint16))

    def widened(self, members: Indices, scores: Singles, false_alarm: float) -> Self:
        """With limits that also pass another sample of honest rows."""
        limits = np.maximum(self.limits, _limits(self.axes, members, scores, false_alarm)[0])
        return type(self)(self.axes, limits, self.covered, self.members)

    @property
    def count(self) -> int:
        """How many segments the bound covers."""
        return int(self.covered.sum()) - 1

    def least(self, false_alarm: float) -> int:
        """The ranked rows that a segment needs to be covered."""
        return betting.least_covered(false_alarm, _share(self.axes))

    def limit(self, members: Indices) -> Singles:
        """For each query, the highest limits of the segments that it lies in."""
        highest: Singles = self.limits[members + self._offsets].max(axis=1)
        return highest

    def customer_limit(self, customer: int) -> Singles:
        limit: Singles = self.limits[self._offsets[CUSTOMER] + customer]
        return limit

    def rare(
        self, members: Indices, inside: Indices, among: int, false_alarm: float, query: int
    ) -> Flags:
        """For each level, whether a set is that rare in each of one query's segments.

        Of the first `among` ranked rows, the set holds those numbered `inside`.
        """
        hits = (self.members[inside] == members).sum(axis=0)
        if members[CLASS] == self.axes[CLASS] - 1:
            hits[CLASS] = len(inside)
        segments = members + self._offsets
        draws = self._sizes(among)[segments]
        surprise = betting.nearness_surprise(false_alarm, _share(self.axes), query)
        rare = betting.vouched(hits, draws, surprise + _customers(self.axes)[segments])
        small = ~self.covered[segments]
        rare[small] = hits[small, None] <= draws[small, None] * LEVELS / 4
        rare[small, 0] = False
        rare[small & (draws < FEW)] = True
        return np.asarray(rare.all(axis=0))

    @cached_property
    def _offsets(self) -> Indices:
        return np.cumsum(self.axes) - self.axes

    def _sizes(self, among: int) -> Indices:
        if among not in self._counted:
            numbered = (self.members[:among] + self._offsets).ravel()
            sizes = np.bincount(numbered, minlength=len(self.limits))
            sizes[self._offsets[CUSTOMER]] = 0
            classes = slice(self._offsets[CLASS], self._offsets[CLUSTER] - 1)
            sizes[classes.stop] = sizes[classes][self.covered[classes]].min(initial=sizes[0])
            self._counted[among] = sizes
        return self._counted[among]

    @cached_property
    def _counted(self) -> dict[int, Indices]:
        return {}


def _share(axes: Indices) -> int:
    """The number of segments by which the chance of an unlucky calibration is divided.

    All customers together count as many as the other segments, so that their number changes no
    other segment's limits.
    """
    return 2 * int(axes.sum() - axes[CUSTOMER])


def _customers(axes: Indices) -> NDArray[np.float64]:
    """For each segment, what it adds to the surprise if the customers outnumber the others."""
    more = np.zeros(len(axes))
    more[CUSTOMER] = max(0, np.log(2 * axes[CUSTOMER] / _share(axes)))
    return np.repeat(more, axes)


def _limits(
    axes: Indices, members: Indices, scores: Singles, false_alarm: float
) -> tuple[Singles, Flags]:
    offsets, descending = axes.cumsum() - axes, np.argsort(-scores, axis=0)
    surprises = betting.score_surprise(false_alarm, _share(axes)) + _customers(axes)
    limits = np.full((axes.sum(), SCORES, len(LEVELS)), -NO_LIMIT, np.float32)
    covered, least = np.zeros(len(limits), bool), betting.least_covered(false_alarm, _share(axes))
    for axis, column in enumerate(members.T.astype(np.uint16)):
        # Each score's values by segment, and within each from the highest down.
        order = np.take_along_axis(descending, column[descending].argsort(0, kind="stable"), 0)
        ordered, sizes = np.take_along_axis(scores, order, 0), np.bincount(column)
        for place, end in enumerate(sizes.cumsum().tolist()):
            size, segment = int(sizes[place]), offsets[axis] + place
            if size < FEW or (axis, place) == (CUSTOMER, 0):
                continue
            own = ordered[end - size : end].T
            covered[segment] = axis == EVERYONE or size >= least
            surprise, beyond = surprises[segment], np.full((SCORES, len(LEVELS)), NO_LIMIT)
            if not covered[segment]:  # outside the bound, so that a thief cannot hide in it
                surprise, top = _SMALL_SURPRISE, own[:, :1]
                beyond = top + (top - own[:, size // 2, None]) * _BEYOND
            counts = np.arange(int(size * LEVELS[-1]) + 1)
            above = betting.vouched(counts, size, surprise).sum(axis=0) - 1
            limits[segment] = np.where(above >= 0, own[:, above], beyond)
    classes = slice(offsets[CLASS], offsets[CLUSTER] - 1)
    limits[classes.stop], covered[classes.stop] = limits[classes].max(axis=0), True
    limits += _SLACK * np.maximum(np.abs(limits), 1)
    return limits, covered
