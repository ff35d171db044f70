"""All that the default detector knows of a query before it looks at the client's past."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.categories import distinct
from chary.core.checks import shaped
from chary.core.types import Floats, Indices, Singles
from chary.monitor.detectors.default import betting, wording
from chary.monitor.detectors.default.cells import Cells
from chary.monitor.detectors.default.geometry import DIMENSION, MAX_CLUSTERS, Geometry, Located
from chary.monitor.detectors.default.segments import CLASS, CLUSTER
from chary.monitor.detectors.default.wording import Wording
from chary.monitor.features.parts import Part, part_starts
from chary.monitor.features.queries import MISSING, Queries

_LENGTHS = 8


class Measured(NamedTuple):
    rows: Singles  # with their gaps filled
    points: NDArray[np.float16]
    nearest: Indices
    members: Indices  # rows x axes; the customer is left at 0
    scores: Singles  # rows x scores
    rare: Singles
    conflict: Singles


class Scorer(Struct, frozen=True, eq=False, dict=True):
    """It is fitted on the first half of the honest rows alone."""

    parts: tuple[Part, ...]
    groups: int
    geometry: Geometry
    cells: Cells
    wording: Wording | None

    def __post_init__(self) -> None:
        shaped(self.geometry.axes, "axes", self.starts[-1], DIMENSION)
        shaped(self.geometry.clusters[self.geometry.clusters >= MAX_CLUSTERS], "clusters", 0)
        self.cells.check(self.parts)

    @cached_property
    def starts(self) -> list[int]:
        return part_starts(self.parts)

    def axes(self, customers: int) -> Indices:
        """How many segments lie along each axis. Customer 0 stands for any stranger."""
        lengths = _LENGTHS if self.wording else 1
        return np.array(
            [1, customers + 1, self.groups + 1, MAX_CLUSTERS, lengths, *self.cells.sizes]
        )

    def measure(self, queries: Queries) -> Measured:
        rows, gaps = queries.rows, queries.gaps >= MISSING
        if (incomplete := np.flatnonzero(gaps.any(axis=1))).size:
            rows, (patterns, places) = rows.copy(), distinct(list(map(bytes, gaps[incomplete])))
            for place, pattern in enumerate(patterns):
                alike = incomplete[places == place]
                absent = np.frombuffer(pattern, bool).repeat(np.diff(self.starts))
                rows[alike] = self.geometry.filled(rows[alike], absent)
        located, judged = self.geometry.locate(rows), self.cells.judge(queries, self.starts)
        groups = np.where(queries.doubtful, self.groups, queries.groups)
        members, scores = self.placed(located, groups, queries.confidence)
        members[:, CLUSTER + 2 :] = judged.bands
        scores[:, betting.RARE], scores[:, betting.CONFLICT] = self.cells.scores(judged)
        if self.wording and queries.words is not None:
            members[:, CLUSTER + 1] = wording.lengths(queries.words)
            scores[:, [betting.WORDING, betting.WORD_ORDER]] = self.wording.scores(queries.words)
            scores[:, betting.RESIDUAL] = 0  # every narrow topic lies off the common subspace
        return Measured(rows, *located[:2], members, scores, judged.rare, judged.conflict)

    def placed(
        self, located: Located, groups: NDArray[Any], confidence: Singles
    ) -> tuple[Indices, Singles]:
        """The segments and scores that a point and its prediction give."""
        members = np.zeros((len(groups), CLUSTER + 2 + len(self.cells.cells)), np.intp)
        members[:, CLASS], members[:, CLUSTER] = groups, self.geometry.clusters[located.nearest]
        scores = np.zeros((len(groups), betting.SCORES), np.float32)
        scores[:, betting.FAR], scores[:, betting.RESIDUAL] = located.far, located.points[:, -1]
        scores[:, betting.UNSURE] = -np.minimum(confidence, 1e6)
        return members, scores

    def blame(self, test: int, measured: Measured, row: int) -> Floats:
        """Each part's share in one query's score, and then the prediction's."""
        blame, geometry = np.zeros(len(self.parts) + 1), self.geometry
        cells = [cell.part for cell in self.cells.cells]
        if test == betting.UNSURE:
            blame[-1] = 1
        elif test in (betting.WORDING, betting.WORD_ORDER):
            blame[:-1] = [part.kind == "text" for part in self.parts]
        elif test == betting.RARE:
            blame[cells] = measured.rare[row]
        elif test == betting.CONFLICT:
            blame[cells] = self.cells.by_cell(np.maximum(measured.conflict[row], 0))
        else:
            offset = geometry.residual(measured.rows[row])
            if test == betting.FAR:
                landmark = geometry.landmarks[measured.nearest[row]]
                offset += geometry.offset(measured.points[row], landmark)
            blame = self.by_part(offset)
        return blame

    def by_part(self, offset: Singles) -> Floats:
        return np.append(np.add.reduceat(offset**2, self.starts[:-1]), 0.0)
