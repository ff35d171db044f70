"""Two scores of a text that an embedding misses: how surprising its words and their order are."""

from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Floats, Indices

_PAIRING = np.uint32(0x9E3779B1)
_EDGE = np.zeros(1, np.uint32)  # stands before a text's first word, and after its last
_DISCOUNT = 0.75


class Counts(Struct, frozen=True, eq=False):
    hashes: NDArray[np.uint32]  # ascending
    counts: NDArray[np.uint32]

    def __post_init__(self) -> None:
        shaped(self.hashes, "hashes", None)
        shaped(self.counts, "counts", len(self.hashes))
        require(len(self.hashes), "no word was counted")

    @classmethod
    def of(cls, hashes: NDArray[np.uint32]) -> Self:
        distinct, counts = np.unique(hashes, return_counts=True)
        return cls(distinct, counts.astype(np.uint32))

    def __getitem__(self, hashes: NDArray[np.uint32]) -> Floats:
        places = np.minimum(self.hashes.searchsorted(hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.counts[places], 0.0)


class Wording(Struct, frozen=True, eq=False):
    """A bigram model with absolute discounting. It keeps hashes, and no words."""

    words: Counts
    pairs: Counts
    followers: Counts  # of each word, how many different words came after it
    total: int

    def __post_init__(self) -> None:
        require(self.total > 0, "no word was counted")

    @classmethod
    def fit(cls, texts: NDArray[Any]) -> Self:
        before, after, _ = _pairs(texts)
        pairs = before * _PAIRING + after
        firsts = np.unique(pairs, return_index=True)[1]
        return cls(Counts.of(after), Counts.of(pairs), Counts.of(before[firsts]), len(after))

    def scores(self, texts: NDArray[Any]) -> Floats:
        """Each text's mean surprise at a word, and the surprise that the order of its words adds.

        A text without words scores lower than any other.
        """
        before, after, starts = _pairs(texts)
        alone = (self.words[after] + 1) / (self.total + len(self.words.hashes))
        together = np.maximum(self.pairs[before * _PAIRING + after] - _DISCOUNT, 0)
        spare = _DISCOUNT * self.followers[before] + 1
        chances = (together + spare * alone) / (self.words[before] + 1)
        lengths = np.diff(starts, append=len(after))
        surprise = np.add.reduceat(-np.log(chances), starts) / lengths
        order = np.add.reduceat(np.log(alone / chances), starts) / lengths
        return np.where(lengths > 1, [surprise, order], -1e3).T


def lengths(texts: NDArray[Any]) -> Indices:
    """Bands of the number of words: up to 3, 7, 15 and so on."""
    return np.array([max(len(words), 2).bit_length() - 2 for words in texts], np.intp).clip(0, 7)


def _pairs(texts: NDArray[Any]) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Indices]:
    """Each word with the one before it, and where each text's pairs start."""
    after = np.concatenate([piece for words in texts for piece in (words, _EDGE)])
    sizes = np.array([len(words) + 1 for words in texts])
    return np.roll(after, 1), after, sizes.cumsum() - sizes
