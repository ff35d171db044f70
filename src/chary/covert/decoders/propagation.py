"""A dominant term of any degree, by belief propagation over sparse probes.

Each relation is a noisy check on the parity of the term's factors among those that its probe
flips: the probes are a sparse code, and the term is the message.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins
from chary.core.types import Indices
from chary.covert.decoders.goal import Goal
from chary.covert.decoders.peeling import SIGNIFICANCE, Peeler
from chary.covert.space import bits
from chary.covert.space.bits import Packed

_MARGIN = 1.25  # the forecast is for infinitely many factors
_HEADWAY = 0.15  # what every round must add to the signal-to-noise ratio
_MOST_FLIPS = 96
MOST_RIVALS = 12
_MOST_MESSAGES = 1 << 26
_NUDGE = 0.3
_SWEEPS = 48
_CHECK_EVERY = 4
_BLOCK_BITS = 1 << 23


@functools.lru_cache(maxsize=64)
def best_mixture(suspects: int, degree: int) -> dict[int, float]:
    """How many probes should flip how many suspects, at a signal of 1, by density evolution.

    When every suspect's evidence has signal-to-noise ratio s, the beliefs have mean square q(s),
    and R probes of c flips return R*c*q**(c-1)/suspects. The sum must exceed s all the way up, and
    a linear program finds the fewest probes for which it does: light ones start the decoder, and
    heavy ones end it.
    """
    from scipy.optimize import linprog

    share = _prior(suspects, degree)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(64)
    node_weights /= node_weights.sum()
    ratios = np.append(0, np.geomspace(0.05, 60, 96))[:, None]
    prior = math.log((1 - share) / share) / 2
    outside, inside = (np.tanh(prior + sign * ratios + ratios**0.5 * nodes) for sign in (1, -1))
    certainty = ((1 - share) * outside**2 + share * inside**2) @ node_weights
    # The search near the answer mends the last mistake or so.
    unfinished = suspects * (1 - certainty) > 1
    unfinished[0] = True
    flips = np.unique(np.geomspace(1, max(1, min(_MOST_FLIPS, suspects // 2)), 24).round())
    gains = flips * certainty[unfinished, None] ** (flips - 1)
    counts = linprog(np.ones(len(flips)), -gains, -ratios[unfinished, 0] - _HEADWAY).x * suspects
    return {int(size): float(count) for size, count in zip(flips, counts, strict=True) if count > 0}


def relations_needed(goal: Goal, width: int) -> int:
    perfect = sum(best_mixture(goal.suspects, goal.degree).values())
    # Many terms must also be told apart.
    perfect *= max(1, goal.terms / 5)
    decoding = (_MARGIN * perfect + 40) / max(goal.term_size ** (2 * width), 1e-200)
    confirming = 2 * (SIGNIFICANCE / goal.term_size) ** 2 / width
    return math.ceil(max(decoding, confirming))


def draw_probes(coins: Coins, count: int, factors: int, suspects: Indices, degree: int) -> Packed:
    mixture = best_mixture(len(suspects), degree)
    ends = np.cumsum(list(mixture.values())) * count / sum(mixture.values())
    probes = np.zeros((count, bits.word_count(factors)), np.uint64)
    step = _BLOCK_BITS // factors + 1
    for flips, part in zip(mixture, np.split(probes, ends[:-1].astype(int)), strict=True):
        for start in range(0, len(part), step):
            block = part[start : start + step]
            # Dealing whole shuffles of the suspects flips each equally often.
            decks = coins.words((-(-len(block) * flips // len(suspects)), len(suspects)))
            dealt = suspects[decks.argsort().ravel()[: len(block) * flips]].reshape(-1, flips)
            unpacked = np.zeros((len(block), factors), np.uint8)
            np.put_along_axis(unpacked, dealt, 1, axis=1)
            block[:] = bits.pack(unpacked)
    return probes


def decode(peeler: Peeler, members: Indices, degree: int, terms: int, term_size: float) -> None:
    """Peel terms, the strongest first, until the relations point to no other."""
    members = members[peeler.measured[members].all(axis=1)]
    if len(members) == 0:
        return
    graph = _flipped_suspects(peeler, members)
    width = members.shape[1]
    # An odd power keeps the sign of the term, which is unknown.
    signs = [1.0, -1.0] if width % 2 else [1.0]
    while not peeler.finished:
        products = _softened(peeler, term_size)[members].prod(axis=1)
        attempts = [[sign] for sign in signs]
        rivals = min(terms - len(peeler.terms), MOST_RIVALS, _MOST_MESSAGES // (len(graph[1]) + 1))
        if rivals > 1:
            attempts.append(signs * rivals)
        signal = term_size**width
        if not any(
            _propagate(peeler, graph, products, degree, signal * np.array(attempt))
            for attempt in attempts
        ):
            return


def _prior(suspects: int, degree: int) -> float:
    return min(degree / suspects, 0.5)


def _flipped_suspects(
    peeler: Peeler, members: Indices
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Every probe's flips, as places among the suspects, end to end; and where each starts."""
    place = np.zeros(peeler.factors, np.int32)
    place[peeler.suspects] = np.arange(len(peeler.suspects))
    suspected = bits.mask(peeler.suspects, peeler.factors)
    counts, flipped = [np.zeros(1, np.int64)], []
    step = _BLOCK_BITS // peeler.factors + 1
    for start in range(0, len(members), step):
        probes = bits.xor_rows(peeler.rows, members[start : start + step]) & suspected
        counts.append(bits.weights(probes))
        flipped.append(place[bits.ones(probes)[1]])
    return np.concatenate(counts).cumsum(), np.concatenate(flipped)


def _softened(peeler: Peeler, term_size: float) -> NDArray[np.float64]:
    """What each row says of the term's sign, were the rest Gaussian, scaled to mean square 1."""
    size = min(term_size, 0.9)
    soft = np.tanh(peeler.residuals * (size / (1 - size**2) / peeler.spread))
    return np.asarray(soft / np.sqrt(soft @ soft / peeler.measured.sum()))


def _propagate(
    peeler: Peeler,
    graph: tuple[NDArray[np.int64], NDArray[np.int32]],
    products: NDArray[np.float64],
    degree: int,
    signals: NDArray[np.float64],
) -> bool:
    """Run one decoder for each first guess at a signal; say whether the rows confirmed a term.

    A lone decoder settles on a blend of terms of equal size. Rivals, each fitting what the others
    leave, drift apart onto one term each.
    """
    from chary.covert.decoders.kernels import sweep

    starts, flipped = graph
    share = _prior(len(peeler.suspects), degree)
    nudges = np.random.default_rng(0).normal(0, _NUDGE, (len(signals), len(peeler.suspects)))
    odds = (1 - share) / share * np.exp(nudges * (len(signals) > 1))
    messages = np.zeros((len(signals), len(flipped)), np.float32)
    expected = np.zeros((len(signals), len(products)))
    unexplained = products.copy()
    faintest = 2 / math.sqrt(len(products))
    checked = np.zeros_like(odds)
    for done in range(1, _SWEEPS + 1):
        for rival, signal in enumerate(signals):
            mine = expected[rival]
            unexplained += signal * mine
            evidence = np.clip(signal * unexplained, -0.98, 0.98)
            sweep(starts, flipped, evidence, odds[rival], messages[rival], mine)
            # The user's noise level is only a first guess: learn the signal from the fit so far.
            fitted = np.sign(signal) * (unexplained @ mine) / (mine @ mine + 1e-9)
            if done > 1 or len(signals) == 1:
                signals[rival] = math.copysign(min(max(fitted, faintest), 0.98), signal)
            unexplained -= signals[rival] * mine
        if done % _CHECK_EVERY == 0:
            beliefs = np.log(odds)
            if [belief for belief in beliefs if _confirm(peeler, belief)]:
                return True
            if np.abs(np.tanh(beliefs / 2) - checked).max() < 0.01:
                break
            checked = np.tanh(beliefs / 2)
    return False


def _confirm(peeler: Peeler, beliefs: NDArray[np.float64]) -> bool:
    guess = beliefs < 0
    # Terms that share factors blur each other's beliefs, but all lie among the likeliest suspects.
    return peeler.search_near(guess, -np.abs(beliefs)) | peeler.search_near(
        np.zeros_like(guess), -beliefs
    )
