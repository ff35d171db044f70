"""The secret key, and all that needs it."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.certify.ckks.library import seal
from chary.certify.ckks.parameters import PUBLIC, RELINEARIZATION, KeySpec, Parameters
from chary.certify.ckks.ring import Packed, ring_for
from chary.core.randomness import Coins

Ternary = NDArray[np.int8]


def draw_secret(degree: int, coins: Coins) -> Ternary:
    """Uniform coefficients in {−1, 0, 1}: the distribution that SEAL's security table assumes."""
    return (coins.integers(3, degree) - 1).astype(np.int8)


class KeyHolder:
    """Encrypts, decrypts and makes switching keys."""

    def __init__(self, parameters: Parameters, secret: Ternary) -> None:
        self._ring = ring = ring_for(parameters)
        # SEAL could load the key only from a file. Encoding its slots puts it in place in memory.
        elements = [ring.galois_element(step) for step in range(parameters.slots)]
        slots = np.fft.ifft(secret, 2 * parameters.degree, norm="forward")[elements]
        key = seal.KeyGenerator(ring.context).secret_key()
        ring.encode(slots, len(parameters.primes), into=key.data())
        self._generator = seal.KeyGenerator(ring.context, key)
        self._encryptor = seal.Encryptor(ring.context, key)
        self._decryptor = seal.Decryptor(ring.context, key)

    def encrypt(self, pattern: NDArray[Any], level: int) -> Packed:
        return self.timed_encrypt(pattern, level)[0]

    def timed_encrypt(self, pattern: NDArray[Any], level: int) -> tuple[Packed, float]:
        """Also the seconds after encoding, which do not depend on the values."""
        plaintext = self._ring.encode(pattern, level)
        started = time.perf_counter()
        packed = self._ring.pack_fresh(self._encryptor.encrypt_symmetric(plaintext), level)
        return packed, time.perf_counter() - started

    def decrypt(self, packed: Packed, level: int) -> NDArray[np.complex128]:
        """Every slot. Whoever sees these beside the ciphertext can work out the secret key."""
        plaintext = seal.Plaintext()
        self._decryptor.decrypt(self._ring.unpack_ciphertext(packed, level), plaintext)
        return np.array(self._ring.encoder.decode_complex(plaintext))

    def evaluation_key(self, spec: KeySpec) -> Packed:
        if spec.step == PUBLIC:
            return self.encrypt(np.zeros(1), spec.level)
        if spec.step == RELINEARIZATION:
            return self._ring.pack_key(self._generator.create_relin_keys(), spec)
        element = self._ring.galois_element(spec.step)
        return self._ring.pack_key(self._generator.create_galois_keys([element]), spec)
