"""Bets against a client, and the proof that an honest one seldom loses them.

A *segment* is a set of queries: a category, a band of a number, a predicted class, a cluster, a
known customer's queries, or all of them. Calibration splits the honest rows at random. The first
half fixes the segments and the scores. The second half, the *ranked* rows, are then independent
draws, and so are those among them that lie in any one segment. A segment is *covered* if it holds
`least_covered` ranked rows; the segment of all queries always is.

Claim. Given everything before it, let each of a client's queries be a repeat or an excused edit
(see `edits`), or else a draw from within τ (`tolerance`), in total variation, of a mixture of
covered segments. The mixture may change with every query. Then the client is ever flagged with
probability at most α (`false_alarm`).

1. Each test names, at each level u, a set of queries that are odd for segment g. It does so only
   if at most `vouched(n, u, surprise)` of g's n ranked rows are in the set. By Chernoff's bound, a
   set that holds more than u of g then passes with chance at most exp(-surprise). The sets of a
   score are nested, so one bound serves them all. A test of nearness has a new set for each query,
   fixed by the past. Over all segments, tests, levels and queries these chances sum to at most
   0.2α (`score_surprise`, `nearness_surprise`). Suppose from here on that none came true.
2. A query is a *hit* only if it is odd for every segment that it lies in. A draw from g lies in g,
   so it hits with chance at most u. So does a draw from a mixture, and a query within τ of one hits
   with chance at most u + τ.
3. A bet of stake s multiplies its wealth by 1 - s + s/(u + τ) on a hit, and by 1 - s on a miss:
   by at most 1 on average. A repeat or an excused edit never multiplies it by more than 1.
4. Query t brings `share(t)` of fresh capital, and the shares sum to 1. So the wealth of all bets,
   with the capital still to come, is a nonnegative supermartingale that starts at 1. By Ville's
   inequality it ever reaches 1/(0.8α) with probability at most 0.8α.

Calling a hit a miss, or paying less for it, only loses money. So anything at all may raise a limit,
excuse a query or widen τ: small segments, client ids and the log's own habits enter in that way.

Step 1 needs the past to be independent of the ranked rows. Other accounts' queries are part of that
past. A flagged account leaves the crowd, and the proof takes the time of that as given. A client's
wealth carries over to a new calibration, which adds its own 0.2α.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from chary.core.types import Flags, Floats

FAR, RESIDUAL, UNSURE, RARE, CONFLICT, WORDING, WORD_ORDER, NEAR_OWN, NEAR_OTHERS = range(9)
SCORES, TESTS = NEAR_OWN, NEAR_OTHERS + 1
LEVELS = np.array([0.03, 0.11, 0.22])
STAKES = np.array([0.15, 0.4, 0.8])
BETS = (TESTS, len(LEVELS), len(STAKES))

BETTING_SHARE = 0.8  # of the false-alarm rate; the rest allows for an unlucky calibration
_SHARE_OFFSET = 4.0
_LONG_LIFE = 10**6  # queries
_RUN = 128  # so few gains can be multiplied without overflow


def share(query: ArrayLike) -> Floats:
    """Weights over queries 0, 1, 2, ... that sum to 1 and fall about as slowly as that allows."""
    here = np.asarray(query) + _SHARE_OFFSET
    step = np.log1p(1 / here)
    weights: Floats = math.log(_SHARE_OFFSET) * step / (np.log(here) * (np.log(here) + step))
    return weights


def score_surprise(false_alarm: float, segments: int) -> float:
    """Minus the logarithm of the chance with which each limit of a score may be wrong."""
    return math.log(2 * segments * SCORES * len(LEVELS) / ((1 - BETTING_SHARE) * false_alarm))


def nearness_surprise(false_alarm: float, segments: int, query: int) -> float:
    """The same for the two tests of nearness at one query. They get the other half of 0.2α."""
    bounds = 2 * segments * (TESTS - SCORES) * len(LEVELS)
    return math.log(bounds / ((1 - BETTING_SHARE) * false_alarm * float(share(query))))


def least_covered(false_alarm: float, segments: int) -> int:
    """The ranked rows with which a segment can excuse neither any score nor any nearness.

    Its scores then have limits at the two looser levels, and nearness counts at the loosest.
    """
    surprises = (
        score_surprise(false_alarm, segments),
        nearness_surprise(false_alarm, segments, _LONG_LIFE),
    )
    return math.ceil(float(np.max(surprises / -np.log1p(-LEVELS[1:]))))


def vouched(hits: ArrayLike, draws: ArrayLike, surprise: ArrayLike) -> Flags:
    """For each level, whether so few `hits` in `draws` show that their rate is at most that."""
    draws = np.asarray(draws)[..., None]
    seen = np.minimum(np.asarray(hits)[..., None] / np.maximum(draws, 1), LEVELS)
    divergence = seen * np.log(np.maximum(seen, 1e-300) / LEVELS)
    divergence += (1 - seen) * np.log((1 - seen) / (1 - LEVELS))
    enough: Flags = draws * divergence >= np.asarray(surprise)[..., None]
    return enough


def settle(
    bets: Floats, hits: Flags, excused: Flags, tolerances: Floats, earlier: int, capital: Floats
) -> tuple[Floats, int | None]:
    """Bet on queries that follow `earlier` ones. Return the wealth, and the row of an alarm.

    `hits` is queries x tests x levels. `capital` is each test's part of 0.8α, so wealth is counted
    in units of the alarm's threshold.
    """
    payouts = 1 / np.minimum(LEVELS + tolerances[:, None], 1)
    wins = 1 - STAKES + STAKES * payouts[:, :, None]
    fresh = capital[:, None, None] / (len(LEVELS) * len(STAKES))
    for start in range(0, len(hits), _RUN):
        run = slice(start, start + _RUN)
        gains = np.where(hits[run, :, :, None], wins, 1 - STAKES)
        gains[excused[run]] = np.minimum(gains[excused[run]], 1)
        shares = share(earlier + start + np.arange(len(gains)))[:, None, None, None]
        # wealth[t] = (wealth[t - 1] + fresh capital) * gains[t], for all t at once
        grown = gains.cumprod(axis=0)
        wealth = grown * (bets + (shares * fresh * gains / grown).cumsum(axis=0))
        over = wealth.sum(axis=(1, 2, 3)) >= 1
        if over.any():
            return wealth[over.argmax()].copy(), start + int(over.argmax())
        bets = wealth[-1].copy()
    return bets, None
