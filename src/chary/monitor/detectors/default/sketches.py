"""Short forms of queries to share across accounts, which show a design split between two."""

from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Indices, Singles, Words

CROWD = 4096  # the latest queries of all accounts, among which near pairs are sought
BITS = 128
RANKED = 4096
LEAST_GATE, MAX_GATE = 20, 35  # unrelated sketches come that near with chance 1e-7
_NEAR_SHARE = 0.005  # of honest queries may find one of a thousand others within the gate
_RUN = 16


class Sketcher(Struct, frozen=True, eq=False):
    """A sketch is the signs of 128 random projections, so the Hamming distance between two grows
    with the angle between their queries. Folding first makes it cheap at any width."""

    signs: NDArray[np.float32]
    rotation: NDArray[np.float32]
    ranked: NDArray[np.uint64]  # the sketches of the first ranked rows
    gate: int  # the Hamming distance of a near pair, at most

    def __post_init__(self) -> None:
        shaped(self.signs, "signs", None)
        shaped(self.rotation, "rotation", BITS, BITS)
        shaped(self.ranked, "sketches", None, 2)
        require(len(self.ranked) <= RANKED, "there are too many sketches")
        require(0 <= self.gate <= MAX_GATE, "the gate is out of range")

    @classmethod
    def draw(cls, width: int, rng: np.random.Generator) -> Self:
        rotation = np.linalg.qr(rng.normal(size=(BITS, BITS)))[0].astype(np.float32)
        signs = rng.choice(np.array([-1, 1], np.float32), width)
        return cls(signs, rotation, np.empty((0, 2), np.uint64), 0)

    def sketch(self, rows: Singles) -> Words:
        padded = np.zeros((len(rows), -(-rows.shape[1] // BITS) * BITS), np.float32)
        np.multiply(rows, self.signs, out=padded[:, : rows.shape[1]])
        folded = padded.reshape(len(rows), -1, BITS).sum(axis=1)
        return np.packbits(folded @ self.rotation > 0, axis=1).view(np.uint64)

    def fitted(self, fitting: Words, ranked: Words) -> Self | None:
        """With a gate that honest queries seldom pass, or None if they often lie near each other.

        Where they do, as images and people do, a near pair across accounts means nothing.
        """
        nearest = _nearest(fitting[:1024], np.ascontiguousarray(fitting[:1024].T))[1]
        gate = min(int(np.quantile(nearest, _NEAR_SHARE)) - 2, MAX_GATE)
        return replace(self, ranked=ranked[:RANKED], gate=gate) if gate >= LEAST_GATE else None

    def partners(self, sketches: Words, crowd: Words) -> Indices:
        """For each sketch, a column of `crowd` within the gate but not identical, or -1."""
        columns, distances = _nearest(sketches, crowd)
        return np.where(distances <= self.gate, columns, -1)


def _nearest(sketches: Words, crowd: Words) -> tuple[Indices, Indices]:
    columns, distances = np.zeros(len(sketches), np.intp), np.full(len(sketches), BITS)
    for start in range(0, len(sketches) if crowd.size else 0, _RUN):
        run = slice(start, start + _RUN)
        apart = np.bitwise_count(sketches[run, :1] ^ crowd[0])
        apart += np.bitwise_count(sketches[run, 1:] ^ crowd[1])
        apart -= 1  # a twin's zero wraps round, out of the way
        columns[run], distances[run] = apart.argmin(axis=1), apart.min(axis=1).astype(int) + 1
    return columns, distances
