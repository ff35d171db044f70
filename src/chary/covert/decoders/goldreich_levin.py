"""Goldreich-Levin: every large term, of any degree, with a guarantee.

The probes are random points v of a secret subspace of dimension d, each shifted by one suspect at
a time. A transform over v sorts the terms into 2**d buckets, and in the bucket that a term has to
itself the sign under shift i says whether the term holds suspect i.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.covert.decoders.goal import Goal
from chary.covert.decoders.peeling import SIGNIFICANCE, Peeler
from chary.covert.decoders.walsh import walsh
from chary.covert.space import bits
from chary.covert.space.bits import Packed

MOST_DIMENSIONS = 24
_TABLE_CELLS = 1 << 25  # buckets times suspects, unless the terms are so small as to need more
_BLOCK_CELLS = 1 << 22
_PIVOT_SHARE = 0.2  # of the signal, which the luck of the masked cover's pivots may take away
_SEARCHED_BUCKETS = 4
_SCREEN_ERRORS = 20  # standard errors by which a true term stands out in the screening sample


@dataclass(frozen=True)
class Layout:
    """Relation (repetition * suspects + shift) * points + point has that probe; any more are
    uniform."""

    dimension: int
    points: int
    repetitions: int


def failure_bound(layout: Layout, suspects: int, tau: float, width: int, masked: bool) -> float:
    """A bound on the chance that no bucket spells out some term of size `tau` or more.

    It holds for any results between -1 and 1, whatever their noise. There are at most 1/tau**2
    such terms, each with signal s = tau**w. The signals of all terms add up to at most 1, so by
    Markov's inequality those in the same bucket pass a share t of s with chance 1/(2**d * t * s).
    Otherwise, by Hoeffding's, a sign is misread with chance exp(-points * ((1 - t) * s)**2 / 2).
    A term is lost only if every repetition loses it.
    """
    signal = tau**width * (1 - _PIVOT_SHARE * masked)
    share = np.geomspace(1e-3, 0.7, 48)
    crowded = 1 / (2.0**layout.dimension * share * signal + 1e-300)
    misread = suspects * np.exp(-layout.points * ((1 - share) * signal) ** 2 / 2)
    return float(min((crowded + misread).min(), 1.0) ** layout.repetitions / tau**2)


def allowed_failure(goal: Goal, masked: bool) -> float:
    """The buckets' part of delta. The pivots have half, and confirming the terms a hundredth."""
    return goal.delta * (0.49 if masked else 0.99)


def pivots_needed(goal: Goal, width: int, repetitions: int) -> float:
    """Enough that no sign loses more than its share of the signal to the pivots that were drawn.

    Given the pivots, a bucket's mean is a U-statistic of them, which Hoeffding bounds like a mean
    of pivots / (w - 1) independent values.
    """
    size = goal.term_size
    signs = repetitions * goal.suspects / size**2
    slack = max(_PIVOT_SHARE * size**width, 1e-100)
    return (width - 1) * (1 + 2 * math.log(2 * signs / goal.delta) / slack**2)


def smallest_layout(goal: Goal, width: int, masked: bool) -> Layout:
    """With `tau`, the least that meets the guarantee; without, what usually suffices."""
    signal = max(goal.term_size**width, 1e-100)
    dimension = _dimension(goal, signal)
    # The rows that confirm a term come from the same probes.
    confirming = (2 * SIGNIFICANCE + _confidence(goal)) ** 2 / goal.term_size**2 / goal.suspects
    if goal.tau is None:
        # The search near a bucket's guess mends about one misread sign.
        clearance = NormalDist().inv_cdf(1 - 1 / max(goal.suspects, 40))
        return Layout(dimension, math.ceil(max((clearance / signal) ** 2, confirming, 16)), 1)
    signal *= 1 - _PIVOT_SHARE * masked
    share = np.geomspace(1e-3, 0.7, 48)
    repetitions = np.arange(1, 129)[:, None]
    allowed = (allowed_failure(goal, masked) * goal.tau**2) ** (1 / repetitions)
    spare = allowed - 1 / (2.0**dimension * share * signal)
    points = 2 * np.log(goal.suspects / np.maximum(spare, 1e-300)) / ((1 - share) * signal) ** 2
    points = np.where(spare > 0, np.maximum(points, confirming) + 1, 1e250).min(axis=1)
    best = int((points * repetitions[:, 0]).argmin())
    return Layout(dimension, int(points[best]), best + 1)


def guaranteed_size(layout: Layout, goal: Goal, width: int) -> float | None:
    """The smallest tau, to two decimals, that a layout under the split cover is sure to find."""
    rows = layout.points * layout.repetitions * goal.suspects
    for hundredths in range(1, 101):
        tau = hundredths / 100
        bound = failure_bound(layout, goal.suspects, tau, width, masked=False)
        confirmed = rows * tau**2 >= (2 * SIGNIFICANCE + _confidence(goal)) ** 2
        if confirmed and bound <= allowed_failure(goal, masked=False):
            return tau
    return None


def _confidence(goal: Goal) -> float:
    """Standard errors by which all true terms fall short once in 100 times delta."""
    return math.sqrt(2 * math.log(100 / goal.delta / goal.term_size**2))


def _dimension(goal: Goal, signal: float) -> int:
    crowding = math.log2(1 / signal / goal.term_size**2)
    wanted = crowding + (6 if goal.tau is None else 10)
    affordable = max(math.log2(_TABLE_CELLS / goal.suspects), math.log2(1 / signal) + 5)
    return max(1, min(int(wanted), int(affordable), MOST_DIMENSIONS))


def draw_subspace(coins: Coins, dimension: int, factors: int) -> Packed:
    """A basis whose first factors spell a point's coordinates, so the rows give them back.

    Two terms still share a bucket with chance at most 2**-dimension.
    """
    basis = coins.bits((dimension, factors))
    basis[:, :dimension] = np.eye(dimension, dtype=np.uint8)
    return bits.pack(basis)


def span(basis: Packed, coordinates: Indices) -> Packed:
    points = np.zeros((len(coordinates), basis.shape[1]), np.uint64)
    for place, vector in enumerate(basis):
        points[(coordinates >> place) & 1 == 1] ^= vector
    return points


def draw_probes(
    coins: Coins, layout: Layout, count: int, factors: int, suspects: Indices
) -> Packed:
    dimension = min(layout.dimension, factors)
    probes = np.empty((count, bits.word_count(factors)), np.uint64)
    used = layout.repetitions * len(suspects) * layout.points
    for shifted in probes[:used].reshape(layout.repetitions, len(suspects), layout.points, -1):
        basis = draw_subspace(coins, dimension, factors)
        shifted[:] = span(basis, coins.integers(1 << dimension, layout.points))
        shift = np.uint64(1) << (suspects & 63).astype(np.uint64)
        shifted[np.arange(len(suspects)), :, suspects >> 6] ^= shift[:, None]
    probes[used:] = bits.pack(coins.bits((count - used, factors)))
    return probes


def decode(
    peeler: Peeler,
    results: NDArray[np.float64],
    members: Indices,
    layout: Layout,
    term_size: float,
) -> None:
    """Peel terms until no bucket spells another."""
    shape = (layout.repetitions, len(peeler.suspects), layout.points)
    if math.prod(shape) > len(members):
        raise InputError("the study is damaged: it has fewer relations than its probes' layout")
    groups = members[: math.prod(shape)].reshape(*shape, members.shape[1])
    # The first pass is the one that the guarantee covers: raw results, and every bucket.
    values = np.nan_to_num(results - (np.nanmin(results) + np.nanmax(results)) / 2)
    for group in groups:
        signs = _buckets(peeler, values, group, layout.dimension) < 0
        for guess in _screened(peeler, signs, term_size):
            peeler.accept(guess)
    # Later passes see less noise, and mend misread signs in the fullest buckets.
    while not peeler.finished:
        if not [group for group in groups if _search_fullest(peeler, group, layout.dimension)]:
            return


def _buckets(
    peeler: Peeler, values: NDArray[np.float64], group: Indices, dimension: int
) -> NDArray[np.float32]:
    """The transform of one repetition's products, as suspects by buckets."""
    size = 1 << min(dimension, peeler.factors)
    first_words = np.bitwise_xor.reduce(peeler.rows[group[0], 0], axis=1)
    unshifted = first_words ^ bits.mask(peeler.suspects[:1], peeler.factors)[0]
    coordinates = (unshifted & np.uint64(size - 1)).astype(np.intp)
    values = values / max(np.abs(values).max(), 1e-300)
    table = np.empty((len(group), size), np.float32)
    for shift, relations in enumerate(group):
        table[shift] = np.bincount(coordinates, values[relations].prod(axis=1), size)
    step = _BLOCK_CELLS // size + 1
    for start in range(0, len(table), step):
        table[start : start + step] = walsh(table[start : start + step])
    return table


def _screened(
    peeler: Peeler, signs: NDArray[np.bool_], term_size: float
) -> list[NDArray[np.bool_]]:
    """The buckets' guesses, and their complements, that a sample of the rows bears out."""
    measured = np.flatnonzero(peeler.measured)
    sample = measured[:: max(1, int(len(measured) * term_size**2 / _SCREEN_ERRORS**2))]
    columns = bits.transpose(peeler.rows[sample], peeler.factors)[peeler.suspects]
    levels = bits.unpack(columns, len(sample)).astype(np.float32)
    # A negative term at an odd width spells its complement.
    residuals = peeler.residuals[sample]
    complemented = residuals * (1 - 2 * (levels.sum(axis=0) % 2))
    targets = np.stack([residuals, complemented], axis=1) / (np.linalg.norm(residuals) + 1e-300)
    guesses = []
    step = _BLOCK_CELLS // len(sample) + 1
    for start in range(0, signs.shape[1], step):
        block = signs[:, start : start + step].T
        parities = (block.astype(np.float32) @ levels).astype(np.int32) & 1
        scores = (1 - 2 * parities).astype(np.float32) @ targets.astype(np.float32)
        passed = np.argwhere(np.abs(scores) > SIGNIFICANCE / 2)
        guesses += [block[bucket] ^ bool(complement) for bucket, complement in passed]
    return list({guess.tobytes(): guess for guess in guesses}.values())


def _search_fullest(peeler: Peeler, group: Indices, dimension: int) -> bool:
    table = _buckets(peeler, peeler.residuals, group, dimension)
    energies = np.einsum("sb,sb->b", table, table)
    found = False
    misses = 0
    for bucket in np.argsort(-energies):
        guess, doubt = table[:, bucket] < 0, -np.abs(table[:, bucket])
        odd_width = group.shape[-1] % 2 == 1
        if peeler.search_near(guess, doubt) or (odd_width and peeler.search_near(~guess, doubt)):
            found = True
        else:
            misses += 1
        if misses == _SEARCHED_BUCKETS or peeler.finished:
            break
    return found
