"""A dominant term of any degree, by belief propagation over sparse probes.

Each relation is a noisy check on the parity of the term's factors among those that its probe
flips: the probes are a sparse code, and the term is the message.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins
from chary.covert import bits
from chary.covert.bits import Packed
from chary.covert.decoders.peeling import SIGNIFICANCE, Indices, Peeler

_MARGIN = 1.25  # the forecast is for infinitely many factors
_MOST_FLIPS = 96
_SWEEPS = 48
_CHECK_EVERY = 4
_BLOCK_BITS = 1 << 23


@dataclass(frozen=True)
class Mixture:
    """How many suspects the probes flip. Light probes start the decoder, and heavy ones end it."""

    light: int
    heavy: int
    light_share: float
    relations: float
    """Needed at a signal of 1; a signal b needs 1/b**2 times as many."""


@functools.lru_cache(maxsize=64)
def best_mixture(suspects: int, degree: int) -> Mixture:
    """The mixture that decodes from the fewest relations, by density evolution.

    When every suspect's evidence has signal-to-noise ratio s, the beliefs have mean square q(s),
    and R relations of c flips return R*c*q**(c-1)/suspects. That must exceed s all the way up.
    """
    share = _prior(suspects, degree)
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(64)
    node_weights /= node_weights.sum()
    ratios = np.geomspace(0.05, 60, 96)[:, None]
    prior = math.log((1 - share) / share) / 2
    outside, inside = (np.tanh(prior + sign * ratios + ratios**0.5 * nodes) for sign in (1, -1))
    certainty = ((1 - share) * outside**2 + share * inside**2) @ node_weights
    # The search near the answer mends the last mistake or so.
    unfinished = suspects * (1 - certainty) > 1
    unfinished[0] = True
    flips = np.unique(np.geomspace(1, max(1, min(_MOST_FLIPS, suspects // 2)), 24).round())
    gains = (flips * certainty[:, None] ** (flips - 1) / ratios)[unfinished]
    shares = np.array([0.1, 0.25, 0.5, 0.75])
    mixed = gains[:, :, None, None] * shares + gains[:, None, :, None] * (1 - shares)
    bottleneck = mixed.min(axis=0)
    light, heavy, chosen = np.unravel_index(bottleneck.argmax(), bottleneck.shape)
    relations = suspects / float(bottleneck.max())
    return Mixture(int(flips[light]), int(flips[heavy]), float(shares[chosen]), relations)


def relations_needed(suspects: int, degree: int, term_size: float, width: int) -> float:
    decoding = _MARGIN * best_mixture(suspects, degree).relations + 40
    confirming = 2 * (SIGNIFICANCE / term_size) ** 2 / width
    return max(decoding / max(term_size ** (2 * width), 1e-200), confirming)


def draw_probes(coins: Coins, count: int, factors: int, suspects: Indices, degree: int) -> Packed:
    mixture = best_mixture(len(suspects), degree)
    probes = np.zeros((count, bits.word_count(factors)), np.uint64)
    lights = round(count * mixture.light_share)
    for part, flips in ((probes[:lights], mixture.light), (probes[lights:], mixture.heavy)):
        step = _BLOCK_BITS // factors + 1
        for start in range(0, len(part), step):
            block = part[start : start + step]
            # Dealing whole shuffles of the suspects flips each equally often.
            decks = coins.words((-(-len(block) * flips // len(suspects)), len(suspects)))
            dealt = suspects[decks.argsort().ravel()[: len(block) * flips]].reshape(-1, flips)
            unpacked = np.zeros((len(block), factors), np.uint8)
            np.put_along_axis(unpacked, dealt, 1, axis=1)
            block[:] = bits.pack(unpacked)
    return probes


def decode(peeler: Peeler, members: Indices, degree: int, term_size: float) -> None:
    """Peel terms, the strongest first, until the relations point to no other."""
    members = members[peeler.measured[members].all(axis=1)]
    if len(members) == 0:
        return
    graph = _flipped_suspects(peeler, members)
    width = members.shape[1]
    # An odd power keeps the sign of the term, which is unknown.
    signs = (1, -1) if width % 2 else (1,)
    while not peeler.finished:
        products = _softened(peeler, term_size)[members].prod(axis=1)
        if not any(
            _propagate(peeler, graph, sign * products, degree, term_size**width) for sign in signs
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
    signal: float,
) -> bool:
    """Run the decoder once, and say whether the rows confirmed a term."""
    from chary.covert.decoders.kernels import sweep

    starts, flipped = graph
    share = _prior(len(peeler.suspects), degree)
    odds = np.full(len(peeler.suspects), (1 - share) / share)
    messages = np.zeros(len(flipped), np.float32)
    expected = np.empty(len(products))
    checked = np.zeros(len(odds))
    for done in range(1, _SWEEPS + 1):
        sweep(starts, flipped, np.clip(signal * products, -0.98, 0.98), odds, messages, expected)
        # The user's noise level is only a first guess: learn the signal from the fit so far.
        weight = expected @ expected + 1e-9
        signal = min(max(products @ expected / weight, 2 / math.sqrt(len(products))), 0.98)
        if done % _CHECK_EVERY == 0 or done == 1:
            beliefs = np.log(odds)
            if _confirm(peeler, beliefs):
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
