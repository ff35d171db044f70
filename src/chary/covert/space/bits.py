"""Matrices of bits, packed 64 to a word.

Bit j of a row is bit j % 64 of its word j // 64, and the bits past the last are zero. `rows` has
one packed row per experiment; `columns`, its transpose, has one per factor.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins

Packed = NDArray[np.uint64]
Term = tuple[int, ...]
"""The sorted factors of a parity; () is the constant."""

_TRANSPOSE_WORDS = 1 << 15  # a block that stays in cache through the six swapping passes


def word_count(bits: int) -> int:
    return -(-bits // 64)


def pack(bits: NDArray[Any]) -> Packed:
    """Pack the last axis of an array of zeros and ones."""
    octets = np.packbits(bits, axis=-1, bitorder="little")
    padded = np.zeros((*bits.shape[:-1], 8 * word_count(bits.shape[-1])), np.uint8)
    padded[..., : octets.shape[-1]] = octets
    return padded.view(np.uint64)


def unpack(packed: Packed, width: int) -> NDArray[np.uint8]:
    octets = np.ascontiguousarray(packed).view(np.uint8)
    return np.unpackbits(octets, axis=-1, count=width, bitorder="little")


def mask(factors: Sequence[int] | NDArray[np.integer[Any]], width: int) -> Packed:
    """The one packed row in which exactly `factors` are on."""
    row = np.zeros(width, np.uint8)
    row[np.asarray(factors, np.intp)] = 1
    return pack(row)


def uniform(coins: Coins, count: int, width: int) -> Packed:
    """`count` independent uniform rows."""
    rows = coins.words((count, word_count(width)))
    rows &= mask(np.arange(width), width)
    return rows


def keys(rows: Packed) -> NDArray[Any]:
    """One sortable value for each packed row."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    return np.ascontiguousarray(rows).view(f"V{8 * rows.shape[1]}").ravel()


def distinct(rows: Packed) -> Packed:
    """Each row once, where it first appears."""
    return rows[np.sort(np.unique(keys(rows), return_index=True)[1])]


def weights(packed: Packed) -> NDArray[np.int64]:
    """How many bits are on in each row."""
    return np.asarray(np.bitwise_count(packed).sum(axis=-1, dtype=np.int64))


def ones(packed: Packed) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The row and position of every bit that is on, in row order: `nonzero` without unpacking."""
    octets = np.ascontiguousarray(packed).view(np.uint8)
    row, octet = np.nonzero(octets)
    at = np.flatnonzero(np.unpackbits(octets[row, octet], bitorder="little").view(np.bool_))
    return row[at >> 3], 8 * octet[at >> 3] + (at & 7)


def transpose(rows: Packed, width: int) -> Packed:
    """Turn packed rows of `width` bits into `width` packed columns, or back."""
    count, words = rows.shape
    columns = np.empty((64 * words, word_count(count)), np.uint64)
    step = max(1, _TRANSPOSE_WORDS // (64 * max(words, 1)))
    for start in range(0, word_count(count), step):
        chunk = rows[64 * start : 64 * (start + step)]
        blocks = word_count(len(chunk))
        padded = np.zeros((blocks * 64, words), np.uint64)
        padded[: len(chunk)] = chunk
        squares = np.ascontiguousarray(padded.reshape(blocks, 64, words).transpose(1, 2, 0))
        _transpose_squares(squares.reshape(64, -1))
        columns[:, start : start + blocks] = squares.transpose(1, 0, 2).reshape(-1, blocks)
    return columns[:width]


def _transpose_squares(squares: Packed) -> None:
    """Transpose 64x64 bit squares, one per column, by swapping ever smaller corners."""
    for half in (32, 16, 8, 4, 2, 1):
        low_bits = np.uint64((2**64 - 1) // (2**half + 1))
        halves = squares.reshape(32 // half, 2, -1)
        swapped = ((halves[:, 0] >> np.uint64(half)) ^ halves[:, 1]) & low_bits
        halves[:, 1] ^= swapped
        halves[:, 0] ^= swapped << np.uint64(half)


def xor_rows(packed: Packed, members: NDArray[np.integer[Any]]) -> Packed:
    """For each row of `members`, the XOR of the packed rows that it lists."""
    total = np.zeros((len(members), packed.shape[1]), np.uint64)
    step = max(1, _TRANSPOSE_WORDS // max(packed.shape[1], 1))
    for start in range(0, len(members), step):
        for member in members[start : start + step].T:
            total[start : start + step] ^= packed[member]
    return total


def parities(columns: Packed, terms: Sequence[Term]) -> Packed:
    """Each term's parity on every row, one packed row per term."""
    total = np.zeros((len(terms), columns.shape[1]), np.uint64)
    degrees = np.fromiter(map(len, terms), np.intp, len(terms))
    for degree in np.unique(degrees[degrees > 0]):
        which = np.flatnonzero(degrees == degree)
        total[which] = xor_rows(columns, np.array([terms[index] for index in which.tolist()]))
    return total


def signs(columns: Packed, terms: Sequence[Term], count: int) -> NDArray[np.int8]:
    """The Walsh characters (-1)**parity, as a matrix of terms by the `count` rows."""
    return np.asarray(1 - 2 * unpack(parities(columns, terms), count).view(np.int8), np.int8)
