"""The default monitor's inner loop: rank each query among honest ones, and bet on the rank.

Why an honest client alarms with probability at most `false_alarm` (α) in its whole life:

1. At query t every score is a function fixed by the past, so the n calibration rows of the
   query's group are independent draws of it. The chance u that a new draw beats all but k of
   them is at most `rate_bound(k, n, ...)`, and so is the chance s of drawing a remembered
   query, with k the calibration rows that equal one. Each bound may fail with probability
   0.2α·`share(t)`/`BOUNDS_PER_QUERY`. The shares sum to 1, so all hold but for 0.2α.
2. Repeats are skipped, so bets are on a query that is new. A client within total variation τ
   (`tolerance`) of the calibration then hits with probability at most (u + τ)/(1 - s - τ).
3. Each bet pays the inverse of that, and query t brings `share(t)` of fresh capital. So the
   wealth, with the capital still to come, is a nonnegative supermartingale that starts at 1,
   and by Ville's inequality it ever reaches 1/(0.8α) with probability at most 0.8α.

Calling a hit a miss only loses money. The loop uses that to skip the costly ranks of queries
that fail a cheap gate, and for a query whose class is in doubt. That one takes its worst rank over
all groups and the smallest group's odds, so the bound holds whichever group it belongs to.

Step 1 needs the past to be independent of the calibration rows. Other accounts' queries are part
of that past. A flagged account leaves the crowd, and the proof takes the time of that as given.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from chary.core.compiled import compiled

DIMENSION = 32
MEMORY = 256  # distinct queries remembered per client
WINDOW = 32  # of which so many, of the query's own group, are its neighbours

FAR, RESIDUAL, UNSURE, MISSING, OUTSIDE, NEAR_OWN, NEAR_OTHERS = range(7)
TESTS = 7
# Each test's part of the capital. Near-duplicates get most, since they take longest to show.
WEIGHTS = (0.1, 0.1, 0.1, 0.02, 0.08, 0.5, 0.1)
LEVELS = (0.0, 0.03, 0.1, 0.3)  # a hit beats all but this share of the calibration rows
STAKES = (0.1, 0.35, 0.7)
BETTING_SHARE = 0.8  # of the false-alarm rate; the rest allows for an unlucky calibration
BOUNDS_PER_QUERY = TESTS * len(LEVELS) + 1
WEALTH_SHAPE = (TESTS, len(LEVELS), len(STAKES))

# Rounding differs between batch sizes and machines, and must not break a tie against a client.
DISTANCE_SLACK = 3.0
CONFIDENCE_SLACK = 1e-4
NO_NEIGHBOUR = 255
PATIENCE = 32  # a near pair across accounts is ranked only this soon after another
SHARE_OFFSET = 64.0

Floats = NDArray[np.float32]
Sketches = NDArray[np.uint64]


class Ranking(NamedTuple):
    """The honest rows that queries are held against, sorted by group."""

    landmarks: Floats  # DIMENSION x rows
    landmark_starts: NDArray[np.int64]
    points: Floats  # DIMENSION x rows
    starts: NDArray[np.int64]
    scores: Floats  # the first five tests x rows, ascending within each group
    prints: NDArray[np.uint32]  # ascending within each group
    sketches: Sketches  # rows x 2
    own_gates: Floats
    other_gates: NDArray[np.int64]


class Batch(NamedTuple):
    points: NDArray[np.int16]
    groups: NDArray[np.int16]
    prints: NDArray[np.uint32]
    confidence: Floats
    doubtful: NDArray[np.bool_]
    flaws: Floats
    sketches: Sketches


class Ring(NamedTuple):
    """A client's latest distinct queries; number i of them lies in slot i % MEMORY."""

    points: NDArray[np.int16]
    groups: NDArray[np.int16]
    prints: NDArray[np.uint32]
    twins: NDArray[np.int16]  # how many calibration rows equal each


@compiled()
def share(query: int) -> float:
    """Weights over queries 0, 1, 2, ... that sum to 1 and fall about as slowly as that allows."""
    here = query + SHARE_OFFSET
    step = math.log1p(1 / here)
    return math.log(SHARE_OFFSET) * step / (math.log(here) * (math.log(here) + step))


@compiled()
def surprise_at(query: int, false_alarm: float) -> float:
    """Minus the logarithm of the chance with which each of a query's bounds may fail."""
    return math.log(BOUNDS_PER_QUERY / ((1 - BETTING_SHARE) * false_alarm * share(query)))


@compiled()
def rate_bound(count: int, draws: int, surprise: float) -> float:
    """Chernoff's upper bound on a rate seen `count` times; it fails with chance exp(-surprise)."""
    if count >= draws:
        return 1.0
    seen, target = count / draws, surprise / draws
    if count == 0:
        return -math.expm1(-target)
    target -= seen * math.log(seen) + (1 - seen) * math.log1p(-seen)
    rate = -math.expm1(-target / (1 - seen))
    if rate > 0.999:
        return 1.0
    # Newton's method on a convex divergence, from above: every step is still an upper bound.
    for _ in range(4):
        excess = -seen * math.log(rate) - (1 - seen) * math.log1p(-rate) - target
        rate -= excess * rate * (1 - rate) / (rate - seen)
    return rate


def _count_ones(context: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


_popcount: Any = intrinsic(_count_ones)


@compiled()
def sketch_distance(crowd: Sketches, sketch: Sketches) -> int:
    """The least Hamming distance to a column of `crowd`, leaving out identical sketches."""
    low, high, one = sketch[0], sketch[1], np.uint64(1)
    least = np.uint32(NO_NEIGHBOUR - 1)
    for column in range(crowd.shape[1]):
        distance = _popcount(crowd[0, column] ^ low) + _popcount(crowd[1, column] ^ high)
        least = min(least, np.uint32(distance - one))  # zero wraps round, out of the way
    return int(least) + 1


@compiled(fastmath=True)
def squared_distances(columns: Floats, start: int, stop: int, point: NDArray[np.int16]) -> Floats:
    total = np.zeros(stop - start, np.float32)
    for axis in range(0, DIMENSION, 4):
        a, b = columns[axis, start:stop], columns[axis + 1, start:stop]
        c, d = columns[axis + 2, start:stop], columns[axis + 3, start:stop]
        w, x = np.float32(point[axis]), np.float32(point[axis + 1])
        y, z = np.float32(point[axis + 2]), np.float32(point[axis + 3])
        for row in range(len(total)):
            p, q, r, s = a[row] - w, b[row] - x, c[row] - y, d[row] - z
            total[row] += p * p + q * q + r * r + s * s
    return total


@compiled(fastmath=True)
def landmark_distance(columns: Floats, start: int, stop: int, point: NDArray[np.int16]) -> float:
    # Nonnegative floats order as their bits do, and a minimum of integers vectorises.
    distances = squared_distances(columns, start, stop, point)
    bits = distances.view(np.int32)
    least = bits[0]
    for row in range(len(bits)):
        least = min(least, bits[row])
    bits[0] = least
    return math.sqrt(distances[0])


@compiled()
def _count_below(ascending: NDArray[Any], value: float) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@compiled()
def _count_twins(ranking: Ranking, group: int, fingerprint: int) -> int:
    known = ranking.prints[ranking.starts[group] : ranking.starts[group + 1]]
    return _count_below(known, fingerprint + 0.5) - _count_below(known, fingerprint - 0.5)


@compiled(fastmath=True)
def _own_rank(
    ranking: Ranking, group: int, point: NDArray[np.int16], ring: Ring, window: NDArray[np.int64]
) -> int:
    """How many calibration rows lie as near to this window as the query does."""
    start, stop = ranking.starts[group], ranking.starts[group + 1]
    nearest = np.float32(1e30)
    for slot in window:
        total = np.float32(0)
        for axis in range(DIMENSION):
            gap = np.float32(ring.points[slot, axis]) - np.float32(point[axis])
            total += gap * gap
        nearest = min(nearest, total)
    if math.sqrt(nearest) > ranking.own_gates[group]:
        return int(stop - start)
    reach = np.float32((math.sqrt(nearest) + DISTANCE_SLACK) ** 2)
    within = np.zeros(stop - start, np.int32)
    twins = 0
    for slot in window:
        distances = squared_distances(ranking.points, start, stop, ring.points[slot])
        for row in range(len(within)):
            within[row] |= distances[row] <= reach
        twins += _count_twins(ranking, group, ring.prints[slot])
    # A calibration row that equals a remembered query would be skipped, so it is no hit.
    rank = -twins
    for row in range(len(within)):
        rank += within[row]
    return max(rank, 0)


@compiled()
def _other_rank(ranking: Ranking, group: int, crowd: Sketches, distance: int) -> int:
    """How many calibration rows lie as near to other accounts' queries as the query does."""
    start, stop = ranking.starts[group], ranking.starts[group + 1]
    rank = 0
    for row in range(start, stop):
        rank += sketch_distance(crowd, ranking.sketches[row]) <= distance
        if rank > LEVELS[2] * (stop - start):
            return int(stop - start)
    return rank


@compiled()
def _settle(
    wealth: NDArray[np.float64],
    ranks: NDArray[np.int64],
    draws: int,
    twins: int,
    query: int,
    false_alarm: float,
    tolerance: float,
) -> float:
    """Add the query's capital, settle every bet on its ranks, and return the total wealth."""
    capital = share(query)
    surprise = surprise_at(query, false_alarm)
    new = 1 - rate_bound(twins, draws, surprise) - tolerance
    capital /= len(LEVELS) * len(STAKES)
    total = 0.0
    for level in range(len(LEVELS)):
        most = int(LEVELS[level] * draws)
        payout = 0.0
        for test in range(TESTS):
            hit = ranks[test] <= most
            if hit and payout == 0:
                payout = max(1.0, new / (rate_bound(most, draws, surprise) + tolerance))
            for bet in range(len(STAKES)):
                gain = 1 - STAKES[bet] + STAKES[bet] * payout * hit
                wealth[test, level, bet] += capital * WEIGHTS[test]
                wealth[test, level, bet] *= gain
                total += wealth[test, level, bet]
    return total


@compiled()
def play(
    ranking: Ranking,
    batch: Batch,
    crowd: Sketches,
    ring: Ring,
    wealth: NDArray[np.float64],
    distinct: int,
    last_pair: int,
    earlier: int,
    false_alarm: float,
    tolerance: float,
) -> tuple[int, int, int]:
    """Bet on a batch that follows `earlier` queries, changing `ring` and `wealth` in place.

    Returns the row that raised the alarm or -1, and the new `distinct` and `last_pair`.
    """
    window = np.empty(MEMORY, np.int64)
    ranks = np.empty(TESTS, np.int64)
    scores = np.empty(NEAR_OWN, np.float64)
    groups = len(ranking.starts) - 1
    for row in range(len(batch.groups)):
        group, point, fingerprint = batch.groups[row], batch.points[row], batch.prints[row]
        filled = min(distinct, MEMORY)
        repeats = twins = 0
        for slot in range(filled):
            same = ring.groups[slot] == group
            repeats += same & (ring.prints[slot] == fingerprint)
            twins += same * ring.twins[slot]
        if repeats:
            continue
        neighbours = 0
        for number in range(distinct - 1, distinct - 1 - filled, -1):
            window[neighbours] = number & (MEMORY - 1)
            neighbours += ring.groups[number & (MEMORY - 1)] == group

        scores[RESIDUAL] = point[DIMENSION - 1] - DISTANCE_SLACK
        scores[UNSURE] = -batch.confidence[row] - CONFIDENCE_SLACK
        scores[MISSING], scores[OUTSIDE] = batch.flaws[row, 0], batch.flaws[row, 1]
        doubtful, own_window = batch.doubtful[row], window[: min(neighbours, WINDOW)]
        lowest, beyond = 0 if doubtful else group, groups if doubtful else group + 1
        ranks[:], draws, own_twins = 0, ranking.starts[groups], 0
        for each in range(lowest, beyond):
            start, stop = ranking.starts[each], ranking.starts[each + 1]
            first, last = ranking.landmark_starts[each], ranking.landmark_starts[each + 1]
            scores[FAR] = landmark_distance(ranking.landmarks, first, last, point) - DISTANCE_SLACK
            for test in range(NEAR_OWN):
                below = _count_below(ranking.scores[test, start:stop], scores[test])
                ranks[test] = max(ranks[test], stop - start - below)
            ranks[NEAR_OWN] = max(
                ranks[NEAR_OWN], _own_rank(ranking, each, point, ring, own_window)
            )
            draws = min(draws, stop - start)
            own_twins = max(own_twins, _count_twins(ranking, each, fingerprint))
        ranks[NEAR_OTHERS] = draws
        if ranking.other_gates[group] > 0 and not doubtful:
            distance = sketch_distance(crowd, batch.sketches[row])
            if distance <= ranking.other_gates[group]:
                if distinct - last_pair <= PATIENCE:
                    ranks[NEAR_OTHERS] = _other_rank(ranking, group, crowd, distance)
                last_pair = distinct

        total = _settle(wealth, ranks, draws, twins, earlier + row, false_alarm, tolerance)
        if total * BETTING_SHARE * false_alarm >= 1:
            return row, distinct, last_pair

        slot = distinct % MEMORY
        for axis in range(DIMENSION):
            ring.points[slot, axis] = point[axis]
        ring.groups[slot], ring.prints[slot], ring.twins[slot] = group, fingerprint, own_twins
        distinct += 1
    return -1, distinct, last_pair
