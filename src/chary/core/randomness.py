"""The one source of secret randomness: AES-256 in counter mode, keyed by the operating system."""

import hashlib
import os
from typing import Self

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Shape = int | tuple[int, ...]

# Small enough to stay in cache while a long stream is encrypted from it.
_ZEROS = memoryview(bytes(1 << 16))


class Coins:
    """A cryptographic generator. Make one per call: a forked copy would repeat its stream."""

    def __init__(self) -> None:
        self._start(os.urandom(32))

    @classmethod
    def from_key(cls, key: bytes) -> Self:
        """The stream of a 32-byte key, for parties who must draw the same coins."""
        coins = cls.__new__(cls)
        coins._start(key)
        return coins

    @classmethod
    def _seeded(cls, seed: int) -> Self:
        return cls.from_key(hashlib.sha256(f"chary test seed {seed}".encode()).digest())

    def _start(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    def token(self, length: int = 32) -> bytes:
        """`length` random bytes."""
        return self._stream.update(bytes(length))

    def octets(self, shape: Shape) -> NDArray[np.uint8]:
        """Uniform bytes."""
        count = int(np.prod(shape))
        out = np.empty(count + 15, np.uint8)  # update_into may ask for a block's slack
        for start in range(0, count, len(_ZEROS)):
            self._stream.update_into(_ZEROS[: count - start], out[start:].data)
        return out[:count].reshape(shape)

    def words(self, shape: Shape) -> NDArray[np.uint64]:
        """Uniform 64-bit words."""
        return self.octets(8 * int(np.prod(shape))).view("<u8").reshape(shape)

    def bits(self, shape: Shape) -> NDArray[np.uint8]:
        """Uniform zeros and ones."""
        count = int(np.prod(shape))
        return np.unpackbits(self.octets(-(-count // 8)), count=count).reshape(shape)

    def uniform(self, shape: Shape) -> NDArray[np.float64]:
        """Uniform on (0, 1): the midpoints of 2**52 equal cells, so never 0 or 1."""
        return ((self.words(shape) >> np.uint64(12)) + 0.5) * 2.0**-52

    def normal(self, shape: Shape) -> NDArray[np.float64]:
        """Standard normal values, by the inverse distribution function."""
        from scipy.special import ndtri

        values = self.uniform(shape)
        ndtri(values, out=values)
        return values

    def integers(self, bound: int, shape: Shape) -> NDArray[np.int64]:
        """Exactly uniform on 0 .. bound-1, by rejection."""
        if not 0 < bound <= 1 << 63:
            raise ValueError(f"bound must be between 1 and 2**63, not {bound}")
        largest = np.uint64((1 << 64) - (1 << 64) % int(bound) - 1)
        values = self.words(shape)
        while (rejected := values > largest).any():
            values[rejected] = self.words(int(rejected.sum()))
        values %= np.uint64(bound)
        return values.view(np.int64)

    def permutation(self, count: int) -> NDArray[np.int64]:
        """An exactly uniform order of 0 .. count-1."""
        # Sorting random keys that carry their index in the low bits is much faster than argsort.
        index_bits = np.uint64(max(int(count) - 1, 0).bit_length())
        keys = self.words(count)
        keys <<= index_bits
        keys |= np.arange(count, dtype=np.uint64)
        keys.sort()
        draws = keys >> index_bits
        keys &= (np.uint64(1) << index_bits) - np.uint64(1)
        order = keys.view(np.int64)
        if (ties := np.flatnonzero(draws[1:] == draws[:-1])).size:  # they would keep their order
            tied = np.union1d(ties, ties + 1)
            order[tied] = order[tied][np.lexsort((self.permutation(len(tied)), draws[tied]))]
        return order
