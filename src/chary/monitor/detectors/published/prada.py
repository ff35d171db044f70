"""PRADA (Juuti et al. 2019): honest queries' least distances to earlier ones look normal."""

import warnings
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.monitor.detectors.interface import Alarm, Context, Honest, Reading, checkpoints
from chary.monitor.features.parts import Part
from chary.monitor.features.queries import Queries
from chary.monitor.options import Recipe

DEFAULT_THRESHOLD = 0.9  # the paper's δ, at the lenient end of its range
MAX_DISTANCES = 5000  # the most for which SciPy vouches for Shapiro-Wilk
MAX_VALUES = 8_000_000  # over all of a client's growing sets, which then stop growing
PERIOD = 10
_BLOCK = 256


class GrowingSet(Struct, frozen=True, eq=False):
    """The paper's G and T for one class, with the sums of the distances admitted."""

    group: int
    rows: NDArray[np.float32]
    lengths: NDArray[np.float32]  # squared
    threshold: float
    total: float
    squares: float

    def __post_init__(self) -> None:
        require(self.rows.ndim == 2, "rows has the wrong shape")
        shaped(self.lengths, "lengths", len(self.rows))


class PradaHistory(Struct, frozen=True, eq=False, tag="prada"):
    sets: tuple[GrowingSet, ...]
    distances: NDArray[np.float64]
    groups: NDArray[np.int16]
    evidence: float

    def __post_init__(self) -> None:
        shaped(self.distances, "distances", None)
        shaped(self.groups, "groups", len(self.distances))


class Prada(Struct, frozen=True, tag="prada"):
    threshold: float
    hamming: bool

    @classmethod
    def fit(cls, honest: Honest, recipe: Recipe, rng: np.random.Generator) -> Self:
        rows = honest.ranked.queries.rows[:1000]
        binary = ((rows == rows.min(axis=0)) | (rows == rows.max(axis=0))).all()
        return cls(recipe.threshold or DEFAULT_THRESHOLD, bool(binary))

    def score(self, queries: Queries) -> Queries:
        return queries

    def check(self, parts: tuple[Part, ...], groups: int) -> None:
        require(0 < self.threshold < 1, "PRADA's threshold must lie between 0 and 1.")

    def update(self, history: PradaHistory | None, queries: Queries, context: Context) -> Reading:
        history = history or PradaHistory((), np.empty(0), np.empty(0, np.int16), 0.0)
        sets = {grown.group: grown for grown in history.sets}
        least = np.empty(queries.size)
        for group in np.unique(queries.groups).tolist():
            members = np.flatnonzero(queries.groups == group)
            for block in np.split(members, range(_BLOCK, len(members), _BLOCK)):
                rows = queries.rows[block]
                grown = sets.get(group) or GrowingSet(group, rows[:0], rows[:0, 0], 0.0, 0.0, 0.0)
                full = sum(other.rows.size for other in sets.values()) >= MAX_VALUES
                sets[group], least[block] = self._grow(grown, rows, full)

        logged = np.isfinite(least)  # a class's first query has no distance
        distances = np.concatenate([history.distances, least[logged]])
        groups = np.concatenate([history.groups, queries.groups[logged]])
        ends, evidence = len(history.distances) + logged.cumsum(), history.evidence
        for count in checkpoints(context.earlier, queries.size, PERIOD):
            latest = slice(max(0, ends[count - 1] - MAX_DISTANCES), ends[count - 1])
            evidence = (1 - normality(distances[latest], groups[latest])) / (1 - self.threshold)
            if evidence > 1:
                reason = "the distances between its queries are not normally distributed"
                return Reading(None, evidence, Alarm(count - 1, reason))
        kept = distances[-MAX_DISTANCES:], groups[-MAX_DISTANCES:]
        return Reading(PradaHistory(tuple(sets.values()), *kept, evidence), evidence)

    def _grow(
        self, grown: GrowingSet, rows: NDArray[np.float32], full: bool
    ) -> tuple[GrowingSet, NDArray[np.float32]]:
        """The set after these rows of its class, and each one's least distance to it on arrival."""
        lengths = np.einsum("ij,ij->i", rows, rows)
        least = self._apart(rows, lengths, grown.rows, grown.lengths).min(axis=1, initial=np.inf)
        if full:
            return grown, least
        within = self._apart(rows, lengths, rows, lengths)
        threshold, total, squares = grown.threshold, grown.total, grown.squares
        admitted = []
        for row in range(len(rows)):
            if (distance := float(least[row])) > threshold:
                admitted.append(row)
                np.minimum(least[row + 1 :], within[row, row + 1 :], out=least[row + 1 :])
                if distance < np.inf:  # the first row counts as a distance of 0
                    total, squares = total + distance, squares + distance**2
                    size = len(grown.rows) + len(admitted)
                    spread = max(squares / size - (total / size) ** 2, 0) ** 0.5
                    threshold = max(threshold, total / size - spread)
        rows = np.concatenate([grown.rows, rows[admitted]])
        lengths = np.concatenate([grown.lengths, lengths[admitted]])
        return GrowingSet(grown.group, rows, lengths, threshold, total, squares), least

    def _apart(
        self,
        rows: NDArray[np.float32],
        lengths: NDArray[np.float32],
        others: NDArray[np.float32],
        other_lengths: NDArray[np.float32],
    ) -> NDArray[np.float32]:
        both = lengths[:, None] + other_lengths
        squared: NDArray[np.float32] = both - 2 * (rows @ others.T)
        squared[squared < 2e-6 * both] = 0  # what rounding leaves of an exact repeat
        return squared if self.hamming else np.sqrt(squared)


def normality(distances: NDArray[np.float64], groups: NDArray[np.int16]) -> float:
    """The Shapiro-Wilk statistic of the pooled distances, or 1 while they are too few."""
    from scipy.stats import shapiro

    pooled = distances[np.bincount(groups)[groups] >= 10]
    if len(pooled) > 100:
        pooled = pooled[np.abs(pooled - pooled.mean()) <= 3 * pooled.std()]
    if len(pooled) <= 100:
        return 1.0
    if np.ptp(pooled) <= 1e-3 * pooled.mean():
        return 0.0  # equal distances are as far from normal as can be, but SciPy says 1
    with warnings.catch_warnings(action="ignore"):
        return float(shapiro(pooled).statistic)
