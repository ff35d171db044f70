"""What it costs a lab to tell a masked sheet from uniform rows, as log2 of bit operations.

A masked row is the XOR of k of the m pivots, so finding its relation is syndrome decoding with
length m, n checks and weight k. The lab is given no trouble for the shuffle or for the probe.
Every function takes an array of pivot counts, so that the planner prices them all at once.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln

Bits = NDArray[np.float64]

STATISTICAL = "none: the rows are statistically uniform"
_MOST_SURPLUS = 10  # pivots that cancel between two halves of a representation


@dataclass(frozen=True)
class Estimate:
    """A masked design's strength.

    Args:
        bits: log2 of the bit operations of the cheapest attack.
        attack: That attack's name.
    """

    bits: float
    attack: str


def estimate(factors: int, pivots: int, pivots_per_row: int, masked_rows: int) -> Estimate:
    """The security of one design. It prices known attacks and is no proof.

    Args:
        factors: The length of a row.
        pivots: The number of uniform rows.
        pivots_per_row: How many of them each masked row sums.
        masked_rows: The number of masked rows.
    """
    bits = float(security_bits(factors, pivots, pivots_per_row, masked_rows))
    costs = attack_bits(factors, pivots, pivots_per_row, masked_rows)
    cheapest = min(costs, key=lambda attack: float(costs[attack]))
    return Estimate(bits, cheapest if bits <= max(float(costs[cheapest]), 0) else STATISTICAL)


def security_bits(
    factors: int, pivots: ArrayLike, pivots_per_row: int, masked_rows: ArrayLike
) -> Bits:
    """The cheapest attack, unless the leftover hash lemma proves more against any attack."""
    cheapest = np.min(list(attack_bits(factors, pivots, pivots_per_row, masked_rows).values()), 0)
    rows = np.add(pivots, masked_rows)
    proved = (_log_choose(pivots, pivots_per_row) - factors) / 2 - np.log2(rows)
    return np.asarray(np.maximum(np.maximum(cheapest, proved), 0))


def attack_bits(
    factors: int, pivots: ArrayLike, pivots_per_row: int, masked_rows: ArrayLike
) -> dict[str, Bits]:
    """Each attack's cost. One operation on a row counts as `factors` bit operations."""
    row = np.log2(factors)
    targets = np.log2(masked_rows)
    choices = _log_choose(pivots, pivots_per_row)
    return {
        # Any one of the masked rows will do, which saves a square root (Sendrier 2011).
        "information-set decoding": decoding_bits(factors, pivots, pivots_per_row) - targets / 2,
        "meet in the middle": row + 1 + np.minimum(choices, factors) / 2,
        # Sorting the sheet finds two rows with the same pivots, in the few sheets that hold a pair.
        "collisions among the masked rows": row + np.maximum(targets, choices + 1 - targets),
    }


def decoding_bits(factors: int, pivots: ArrayLike, pivots_per_row: int) -> Bits:
    """A floor under Prange, Stern, BJMM, May-Ozerov and Both-May on one masked row.

    All five guess which n pivots hold most of the row's k, eliminate, and search lists for the
    p that fall in each half of the rest. They differ in how they match the lists, so matching is
    free here: an attempt pays for the elimination and for writing its lists down.
    """
    length = np.asarray(pivots, np.float64)[..., None, None]
    half = np.maximum(length - factors, 0) / 2
    outside = np.arange(pivots_per_row // 2 + 1)[:, None]
    surplus = np.arange(_MOST_SURPLUS + 1)
    choices = _log_choose(length, pivots_per_row)
    solutions = np.maximum(choices - factors, 0)
    elimination = np.log2(factors * length / np.log2(4 * factors))

    def cost(lists: Bits, zeroed_checks: ArrayLike) -> Bits:
        inside = _log_choose(np.subtract(factors, zeroed_checks), pivots_per_row - 2 * outside)
        lucky = inside + 2 * _log_choose(half + np.divide(zeroed_checks, 2), outside)
        attempts = np.maximum(choices - solutions - lucky, 0)
        return np.asarray(np.min(attempts + np.logaddexp2(elimination, lists), axis=(-2, -1)))

    plain = cost(1 + np.maximum(_log_choose(half, outside), 0), 0)

    # A solution splits into two lighter ones in many ways, and one way is enough to find it.
    ways = 2 * np.maximum(_log_choose(outside, outside / 2) + _log_choose(half, surplus), 0)
    base = np.maximum(_log_choose(half, outside / 2 + surplus), 0)
    # A deeper tree makes the base lists cheaper than listing them.
    represented = cost(1 + np.logaddexp2(0.9 * base, 2 * base - ways), ways)

    best = np.minimum(plain, represented)
    # With no more pivots than factors, or a heavy row, one elimination is the whole attack.
    easy = (length[..., 0, 0] <= factors) | (2 * pivots_per_row >= factors)
    return np.asarray(np.log2(factors) + np.where(easy, elimination[..., 0, 0], best))


def _log_choose(total: ArrayLike, chosen: ArrayLike) -> Bits:
    """log2 of the binomial coefficient, and minus infinity where there is no way to choose."""
    rest = np.subtract(total, chosen)
    possible = rest >= 0
    ways = gammaln(np.maximum(total, 0) + 1) - gammaln(np.add(chosen, 1)) - gammaln(abs(rest) + 1)
    return np.where(possible, ways / np.log(2), -np.inf)
