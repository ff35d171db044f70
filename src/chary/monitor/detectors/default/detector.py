"""The default detector: it bets on queries that are odd for every segment that they lie in."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.categories import distinct
from chary.core.checks import require, shaped
from chary.core.types import Flags, Floats, Indices, Singles, Words
from chary.monitor.detectors.default import betting, edits, sketches
from chary.monitor.detectors.default.betting import LEVELS, NEAR_OTHERS, NEAR_OWN, SCORES, TESTS
from chary.monitor.detectors.default.cells import Cells
from chary.monitor.detectors.default.edits import MEMORY, Marker, Recent, Window
from chary.monitor.detectors.default.families import find_families
from chary.monitor.detectors.default.geometry import DIMENSION, Geometry, squared_distances
from chary.monitor.detectors.default.scoring import Measured, Scorer
from chary.monitor.detectors.default.segments import CUSTOMER, FEW, NO_LIMIT, Segments
from chary.monitor.detectors.default.sketches import Sketcher
from chary.monitor.detectors.default.wording import Wording
from chary.monitor.detectors.interface import Alarm, Context, Honest, Reading, Sample
from chary.monitor.features.parts import Part, part_starts
from chary.monitor.features.queries import Queries, take
from chary.monitor.options import LEAST_FALSE_ALARM, MAX_TOLERANCE, TOLERANCE, Recipe

KEPT = 16_384  # ranked rows, for the tests of nearness
MAX_CUSTOMERS = 10_000
PATIENCE = 32  # a near pair across accounts is ranked only this soon after another
_RUN = 128
_LEAST_FAMILIES = 100

REASONS = {
    betting.FAR: "its queries are far from honest traffic",
    betting.RESIDUAL: "its queries vary in ways that honest traffic does not",
    betting.UNSURE: "its queries lie close to the model's decision boundary",
    betting.RARE: "its queries hold several rare values at once",
    betting.CONFLICT: "its queries combine values that honest traffic does not",
    betting.WORDING: "its texts are worded unlike honest ones",
    betting.WORD_ORDER: "its texts string words together as honest ones do not",
    betting.NEAR_OWN: "its queries are near-duplicates of its own earlier ones",
    betting.NEAR_OTHERS: "its queries pair up with those of another account",
}


class Scored(NamedTuple):
    """The fields of `Measured`, and then what else needs no history."""

    rows: Singles
    points: NDArray[np.float16]
    nearest: Indices
    members: Indices
    scores: Singles
    rare: Singles
    conflict: Singles
    limits: Singles
    marks: NDArray[np.uint16]
    groups: NDArray[np.int16]
    sketches: Words | None


class Segmented(Struct, frozen=True, eq=False, dict=True, tag="default"):
    scorer: Scorer
    segments: Segments
    ranked: NDArray[np.float16]  # the points of the ranked rows that are kept
    marker: Marker
    sketcher: Sketcher | None
    false_alarm: float
    tolerance: float
    customers: tuple[str, ...] = ()  # each is a segment
    habit: float = 0.0  # the further share of near-duplicates that any client is allowed
    habits: tuple[tuple[str, float], ...] = ()

    @classmethod
    def fit(cls, honest: Honest, recipe: Recipe, rng: np.random.Generator) -> Self:
        (fitting, clients), ranked = honest.fitting, honest.ranked
        width = fitting.rows.shape[1]
        marker = Marker.of(honest.parts, np.frombuffer(rng.bytes(4 * width), np.uint32))
        marks = marker.marks(fitting.rows, fitting.words)
        kinds = _category_codes(fitting.rows, honest.parts)
        families = find_families(fitting.rows, marks, clients, kinds, marker.changes, rng)
        shaping, apart = _by_family(families.first, rng)
        scorer = _fit_scorer(take(fitting, shaping), honest, rng)
        customers = _customers(ranked.clients)

        def measure(sample: Sample) -> tuple[NDArray[np.float16], Indices, Singles]:
            runs = range(0, len(sample.clients), 4096)
            found = [scorer.measure(take(sample.queries, slice(n, n + 4096)))[1:5] for n in runs]
            points, _, members, scores = map(np.concatenate, zip(*found, strict=True))
            members[:, CUSTOMER] = [customers.get(name, 0) for name in sample.clients]
            return points, members, scores

        points, members, scores = measure(ranked)
        axes = scorer.axes(len(customers))
        segments = Segments.fit(axes, members, scores, recipe.false_alarm, KEPT)
        if len(apart):
            _, members, scores = measure(Sample(take(fitting, apart), clients[apart]))
            segments = segments.widened(members, scores, recipe.false_alarm)
        sketcher = Sketcher.draw(width, rng)
        samples = fitting.rows[shaping[: sketches.RANKED]], ranked.queries.rows[: sketches.RANKED]
        return cls(
            scorer,
            segments,
            points[:KEPT],
            marker,
            None if scorer.wording else sketcher.fitted(*map(sketcher.sketch, samples)),
            recipe.false_alarm,
            TOLERANCE if recipe.tolerance is None else recipe.tolerance,
            tuple(customers),
            families.habit,
            tuple(families.habits.items()),
        )

    def check(self, parts: tuple[Part, ...], groups: int) -> None:
        require(LEAST_FALSE_ALARM <= self.false_alarm < 1, "false_alarm is out of range")
        require(0 <= self.tolerance <= MAX_TOLERANCE, "tolerance is out of range")
        shares = [self.habit, *self._habits.values()]
        require(all(0 <= share <= 1 for share in shares), "a habit is out of range")
        require((parts, groups) == (self.scorer.parts, self.scorer.groups), "the parts differ")
        axes = self.scorer.axes(len(self.customers))
        require(np.array_equal(axes, self.segments.axes), "an axis's size is out of range")
        shaped(self.ranked, "points", len(self.segments.members), DIMENSION)
        shaped(self.marker.keys, "keys", self.scorer.starts[-1])
        if self.sketcher:
            shaped(self.sketcher.signs, "signs", self.scorer.starts[-1])
            require(len(self.sketcher.ranked) <= len(self.ranked), "there are too many sketches")

    @property
    def leverage(self) -> float:
        """The best payout of a bet. At 1 or less, no query could count against a client."""
        usable = self.segments.limits[0, betting.FAR] < NO_LIMIT
        return float((usable / (LEVELS + self.tolerance)).max())

    def score(self, queries: Queries) -> Scored:
        measured = self.scorer.measure(queries)
        return Scored(
            *measured,
            self.segments.limit(measured.members),
            self.marker.marks(queries.rows, queries.words),
            queries.groups,
            self.sketcher.sketch(queries.rows) if self.sketcher else None,
        )

    def update(self, recent: Recent | None, scored: Scored, context: Context) -> Reading:
        if not recent or recent.marks.shape[1] != self.marker.buckets:
            recent = None
        count, customer = len(scored.marks), self._numbers.get(context.client, 0)
        members = scored.members.copy()
        members[:, CUSTOMER] = customer
        hits = np.zeros((count, TESTS, len(LEVELS)), bool)
        limits = np.maximum(scored.limits, self.segments.customer_limit(customer))
        hits[:, :SCORES] = scored.scores[:, :, None] > limits
        window = self._window(recent, scored, context.earlier)
        excused, neighbours = self._follow(window, members, hits, context.earlier)
        last_pair = recent.last_pair if recent else -MEMORY
        partners, last_pair = self._pair(scored, members, hits[:, NEAR_OTHERS], last_pair, context)

        tolerances = np.full(TESTS, self.tolerance)
        tolerances[NEAR_OWN] += max(self.habit, self._habits.get(context.client, 0))
        bets = context.bets
        if bets is None or bets.shape != betting.BETS:
            bets = np.zeros(betting.BETS)
        capital = self._capital * betting.BETTING_SHARE * self.false_alarm
        bets, row = betting.settle(bets, hits, excused, tolerances, context.earlier, capital)
        if row is None:
            kept = Window._make(column[-MEMORY:].copy() for column in window)
            latest = Recent(*kept, last_pair)
            return Reading(latest, float(bets.sum()), None, bets, scored.sketches)
        test = int((bets.sum(axis=(1, 2)) * hits[row].any(axis=1)).argmax())
        blame, partner = None, None
        if test == NEAR_OTHERS:
            partner = context.others.owner(int(partners[row]))
        elif test == NEAR_OWN:
            changed = self.marker.changed(scored.marks[row], window.marks[neighbours[row]])
            blame = np.minimum(self.scorer.by_part(changed), 1)
        else:
            blame = self.scorer.blame(test, Measured._make(scored[: len(Measured._fields)]), row)
        alarm = Alarm(row, REASONS[test], blame, partner)
        return Reading(None, float(bets.sum()), alarm, None, scored.sketches)

    def _window(self, recent: Recent | None, scored: Scored, earlier: int) -> Window:
        # Paraphrases and templates are ordinary, so a text has no near-duplicates.
        closeness = 0.0 if self.scorer.wording else self.scorer.geometry.closeness
        reach = scored.scores[:, betting.FAR] * np.float32(closeness)
        lineage = edits.new_lineage(earlier, len(reach))
        new = Window(scored.marks, scored.points, reach, scored.groups, lineage)
        if recent is None:
            return new
        return Window._make(
            np.concatenate([getattr(recent, name), getattr(new, name)]) for name in Window._fields
        )

    def _follow(
        self, window: Window, members: Indices, hits: Flags, earlier: int
    ) -> tuple[Flags, Indices]:
        """Which new queries are excused, and the slot of one that each is a near-duplicate of.

        It fills in the `hits` of near-duplicates.
        """
        count, known = len(members), len(window.marks) - len(members)
        excused, neighbours = np.empty(count, bool), np.empty(count, np.intp)
        balls: dict[int, Indices] = {}  # the ranked rows that are near-duplicates of each slot
        for start in range(0, count, _RUN):
            stop, oldest = min(start + _RUN, count), max(0, known + start - MEMORY)
            run = take(window, slice(oldest, known + stop))
            first = known + start - oldest
            ages = np.arange(first, len(run.marks))[:, None] - np.arange(len(run.marks))
            remembered = (ages > 0) & (ages <= MEMORY)
            apart = squared_distances(run.points[first:], run.points)
            near = remembered & (apart < run.reach**2)
            odd = np.asarray(hits[start:stop, :SCORES].any(axis=(1, 2)))
            close = np.asarray(near.any(axis=1))
            excused[start:stop] = edits.excuse(run, remembered, apart, odd, close, self.marker)
            neighbours[start:stop] = oldest + near.argmax(axis=1)
            for row in (start + np.flatnonzero(close & ~excused[start:stop])).tolist():
                hits[row, NEAR_OWN] = self.segments.rare(
                    members[row],
                    self._inside(window, range(max(0, known + row - MEMORY), known + row), balls),
                    len(self.ranked),
                    self.false_alarm,
                    earlier + row,
                )
        return excused, neighbours

    def _inside(self, window: Window, slots: range, balls: dict[int, Indices]) -> Indices:
        """The ranked rows that would be near-duplicates of one of these queries."""
        if new := [slot for slot in slots if slot not in balls]:
            points, reach = window.points[new].astype(np.float32), window.reach[new]
            lengths = np.einsum("ij,ij->i", points, points)
            # The margin is above the rounding error of single precision, so no row is missed.
            bounds = reach**2 - lengths + 1e-5 * (lengths + reach**2)
            within = np.column_stack([points, np.ones_like(reach)]) @ self._lifted < bounds[:, None]
            balls.update(zip(new, map(np.flatnonzero, within & (reach > 0)[:, None]), strict=True))
        return np.unique(np.concatenate([balls[slot] for slot in slots]))

    def _pair(
        self, scored: Scored, members: Indices, hits: Flags, last_pair: int, context: Context
    ) -> tuple[Indices, int]:
        """Each query's near partner in the crowd, or -1. It fills in their `hits`."""
        if not self.sketcher or scored.sketches is None:
            return np.empty(0, np.intp), last_pair
        crowd, known, inside = context.others.sketches, self.sketcher.ranked, None
        partners = self.sketcher.partners(scored.sketches, crowd)
        for row in np.flatnonzero(partners >= 0).tolist():
            query = context.earlier + row
            if query - last_pair <= PATIENCE:
                if inside is None:
                    inside = np.flatnonzero(self.sketcher.partners(known, crowd) >= 0)
                hits[row] = self.segments.rare(
                    members[row], inside, len(known), self.false_alarm, query
                )
            last_pair = query
        return partners, last_pair

    @cached_property
    def _lifted(self) -> Singles:
        points = self.ranked.astype(np.float32)
        return np.vstack([-2 * points.T, (points**2).sum(axis=1)])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.customers, 1)}

    @cached_property
    def _habits(self) -> dict[str, float]:
        return dict(self.habits)

    @cached_property
    def _capital(self) -> Floats:
        """Equal parts for the tests that this kind of query has."""
        used = np.ones(TESTS)
        used[betting.RARE] = bool(self.scorer.cells.cells)
        used[betting.CONFLICT] = bool(len(self.scorer.cells.pairs))
        used[[betting.WORDING, betting.WORD_ORDER]] = bool(self.scorer.wording)
        used[[betting.RESIDUAL, NEAR_OWN]] = not self.scorer.wording
        used[NEAR_OTHERS] = bool(self.sketcher)
        return used / float(used.sum())


def _fit_scorer(queries: Queries, honest: Honest, rng: np.random.Generator) -> Scorer:
    starts = zip(honest.parts, part_starts(honest.parts), strict=False)
    numbers = [start for part, start in starts if part.kind == "number"]
    return Scorer(
        honest.parts,
        honest.groups,
        Geometry.fit(queries.rows, numbers, rng),
        Cells.fit(queries, honest.parts),
        None if queries.words is None else Wording.fit(queries.words),
    )


def _category_codes(rows: Singles, parts: tuple[Part, ...]) -> Indices:
    spans = zip(parts, np.split(rows, part_starts(parts)[1:-1], axis=1), strict=True)
    codes = [values.argmax(axis=1) for part, values in spans if part.kind == "category"]
    return np.array(codes, np.intp).reshape(-1, len(rows)).T


def _by_family(first: Indices, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """The rows that shape the scores, in random order, and one of each family that is kept out."""
    order = rng.permutation(len(first))
    heads = rng.permutation(np.unique(first))
    if not _LEAST_FAMILIES <= len(heads) < 0.95 * len(first):
        return order, order[:0]
    inside, apart = np.array_split(heads, 2)
    return order[np.isin(first[order], inside)], apart


def _customers(clients: NDArray[Any]) -> dict[str, int]:
    names, places = distinct(clients)
    sizes = np.bincount(places)
    largest = np.argsort(-sizes)[: MAX_CUSTOMERS * (len(names) > 1)]
    return {names[n]: number for number, n in enumerate(largest[sizes[largest] >= FEW], 1)}
