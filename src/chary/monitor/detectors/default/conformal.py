"""The default monitor: its calibration and a client's history. `betting` proves its bound."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.monitor.detectors.default import betting
from chary.monitor.detectors.default.betting import DIMENSION, MEMORY, WINDOW, Batch, Ranking, Ring
from chary.monitor.detectors.default.projection import SKETCH_BITS, Projection
from chary.monitor.detectors.interface import Alarm, Context, Honest, Reading, Settings
from chary.monitor.features.queries import Queries, writable

CROWD = 4096  # the latest queries of all accounts, among which near pairs are sought
LANDMARKS = 256  # per group
RANKED = 1024  # per group
MAX_TOLERANCE = 0.4
# The shares of honest queries that pass the two gates, and so pay for an exact rank.
OWN_GATE, OTHER_GATE = 0.04, 0.01
_CHANCE_DISTANCE = 38  # unrelated sketches come this near to one of the crowd's

REASONS = {
    betting.FAR: "its queries are far from honest traffic",
    betting.RESIDUAL: "its queries vary in ways that honest traffic does not",
    betting.UNSURE: "its queries lie close to the model's decision boundary",
    betting.MISSING: "its queries have more missing or non-finite values than honest ones",
    betting.OUTSIDE: "its queries hold values outside the honest range",
    betting.NEAR_OWN: "its queries are near-duplicates of its own earlier ones",
    betting.NEAR_OTHERS: "its queries pair up with those of another account",
}


class ConformalHistory(Struct, frozen=True, eq=False, tag="default"):
    ring: Ring
    wealth: NDArray[np.float64]
    distinct: int
    last_pair: int

    def __post_init__(self) -> None:
        require(-MEMORY <= self.last_pair <= self.distinct < 1 << 62, "a count is out of range")
        filled = min(self.distinct, MEMORY)
        shaped(self.ring.points, "points", filled, DIMENSION)
        for column in self.ring[1:]:
            shaped(column, "the ring", filled)
        shaped(self.wealth, "wealth", *betting.WEALTH_SHAPE)
        require(self.ring.twins.min(initial=0) >= 0 <= self.wealth.min(), "a count is negative")


_EMPTY = ConformalHistory(
    Ring(np.empty((0, DIMENSION), np.int16), *(np.empty(0, t) for t in ("i2", "u4", "i2"))),
    np.zeros(betting.WEALTH_SHAPE),
    distinct=0,
    last_pair=-MEMORY,
)


class Conformal(Struct, frozen=True, eq=False, dict=True, tag="default"):
    projection: Projection
    ranking: Ranking
    false_alarm: float
    tolerance: float

    @classmethod
    def fit(cls, honest: Honest, settings: Settings, rng: np.random.Generator) -> Self:
        projection = Projection.fit(honest.fitting.rows, rng)
        parts = []
        for group in range(honest.groups):
            points, _ = projection.apply(_first_of(honest.fitting, group, LANDMARKS).rows)
            landmarks = points.T.astype(np.float32, order="C")
            ranked = _first_of(honest.held_out, group, RANKED)
            points, sketches = projection.apply(ranked.rows)
            # A gate only turns hits into misses, so it may come from the ranked rows. Fitting rows
            # would set it too wide: they spread further along the axes that were fitted to them.
            gates = _own_gate(points), _other_gate(sketches)
            far = [betting.landmark_distance(landmarks, 0, landmarks.shape[1], p) for p in points]
            scores = np.array([far, points[:, -1], -ranked.confidence, *ranked.flaws.T], np.float32)
            parts.append(
                (landmarks.T, points, np.sort(scores).T, np.sort(ranked.prints), sketches, *gates)
            )
        marks, places, ordered, prints, shared, own_gates, other_gates = zip(*parts, strict=True)
        ranking = Ranking(
            _columns(marks),
            np.cumsum([0, *map(len, marks)]),
            _columns(places),
            np.cumsum([0, *map(len, places)]),
            _columns(ordered),
            np.concatenate(prints),
            np.concatenate(shared),
            np.array(own_gates, np.float32),
            np.array(other_gates, np.int64),
        )
        return cls(projection, ranking, settings.false_alarm, settings.tolerance)

    def check(self, features: int, groups: int) -> None:
        ranking = self.ranking
        require(1e-12 <= self.false_alarm < 1, "false_alarm is out of range")
        require(0 <= self.tolerance <= MAX_TOLERANCE, "tolerance is out of range")
        shaped(self.projection.axes, "axes", features, DIMENSION)
        for columns, starts, least, most in (
            (ranking.landmarks, ranking.landmark_starts, 1, LANDMARKS),
            (ranking.points, ranking.starts, 0, RANKED),
        ):
            shaped(starts, "starts", groups + 1)
            sizes = np.diff(starts)
            in_range = starts[0] == 0 and least <= sizes.min() and sizes.max() <= most
            require(in_range, "a group's size is out of range")
            shaped(columns, "points", DIMENSION, starts[-1])
        rows = ranking.starts[-1]
        shaped(ranking.scores, "scores", betting.NEAR_OWN, rows)
        shaped(ranking.prints, "prints", rows)
        shaped(ranking.sketches, "sketches", rows, 2)
        shaped(ranking.own_gates, "gates", groups)
        shaped(ranking.other_gates, "gates", groups)

    def update(
        self, history: ConformalHistory | None, queries: Queries, context: Context
    ) -> Reading:
        history = history or _EMPTY
        points, sketches = self.projection.apply(queries.rows)
        room = min(MEMORY, history.distinct + queries.size)
        ring = Ring._make(_grown(column, room) for column in history.ring)
        wealth = history.wealth.copy()
        row, distinct, last_pair = betting.play(
            self._writable_ranking,
            Batch(
                points,
                queries.groups,
                queries.prints,
                queries.confidence,
                queries.doubtful,
                queries.flaws,
                sketches,
            ),
            context.others.sketches,
            ring,
            wealth,
            history.distinct,
            history.last_pair,
            context.earlier,
            self.false_alarm,
            self.tolerance,
        )
        evidence = float(wealth.sum()) * betting.BETTING_SHARE * self.false_alarm
        if row < 0:
            ring = Ring._make(column[:distinct] for column in ring)
            history = ConformalHistory(ring, wealth, distinct, last_pair)
            return Reading(history, evidence, sketches=sketches)
        test, partner = int(wealth.sum(axis=(1, 2)).argmax()), None
        if test == betting.NEAR_OTHERS and context.others.sketches.size:
            apart = np.bitwise_count(context.others.sketches ^ sketches[row, :, None]).sum(axis=0)
            partner = context.others.owner(int((apart - 1).argmin()))  # a twin's zero wraps round
        return Reading(None, max(evidence, 1.0), Alarm(row, REASONS[test], partner), sketches)

    @property
    def leverage(self) -> float:
        """The best payout of a first bet in a typical group. At 1 or less it can never alarm."""
        draws = int(np.median(np.diff(self.ranking.starts)))
        hits = betting.rate_bound(0, draws, betting.surprise_at(0, self.false_alarm))
        return 1 / (hits + self.tolerance) - 1

    @cached_property
    def _writable_ranking(self) -> Ranking:
        return Ranking._make(writable(self.ranking))


def least_group(false_alarm: float) -> int:
    """The rows that a class needs for a group of its own: with fewer, no bet could double."""
    return round(3 * betting.surprise_at(0, false_alarm))


def _first_of(queries: Queries, group: int, most: int) -> Queries:
    return queries.take(np.flatnonzero(queries.groups == group)[:most])


def _columns(parts: tuple[NDArray[Any], ...]) -> NDArray[np.float32]:
    return np.concatenate(parts).T.astype(np.float32, order="C")


def _grown(column: NDArray[Any], length: int) -> NDArray[Any]:
    grown = np.zeros((length, *column.shape[1:]), column.dtype)
    grown[: len(column)] = column
    return grown


def _own_gate(points: NDArray[np.int16]) -> float:
    """The distance within which `OWN_GATE` of honest queries find one of a window's."""
    from scipy.spatial.distance import pdist

    apart = pdist(points) if len(points) else np.empty(0)
    apart = apart[apart > 0]
    return float(np.quantile(apart, OWN_GATE / WINDOW)) if len(apart) else 0.0


def _other_gate(sketches: NDArray[np.uint64]) -> int:
    """The Hamming distance within which `OTHER_GATE` of honest queries find one of the crowd's."""
    apart = sum(np.bitwise_count(word[:, None] ^ word) for word in sketches.T)
    counts = np.bincount(np.ravel(apart), minlength=SKETCH_BITS + 1)[1:]
    allowed = max(counts.sum(), 1) * OTHER_GATE / CROWD
    gate = int((counts.cumsum() <= allowed).sum())
    # Few rows cannot show so rare an event. Each bit less makes it about half as likely.
    gate -= max(0, round(-np.log2(allowed)))
    return min(gate, _CHANCE_DISTANCE)
