"""The encrypted back end of the circuit."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import tenseal.sealapi as seal

from chary.certify.circuit.backend import PLAINTEXT_CACHE_BYTES, Plain, route
from chary.certify.ckks.parameters import CONJUGATION, RELINEARIZATION, KeySpec, Parameters
from chary.certify.ckks.ring import Ciphertext, Packed, ring_for


class Encrypted:
    """Slot arithmetic on SEAL ciphertexts, under one client's switching keys."""

    def __init__(self, parameters: Parameters, keys: Iterable[tuple[KeySpec, Packed]]) -> None:
        self.ring = ring_for(parameters)
        self._seal = seal.Evaluator(self.ring.context)
        self._keys = {spec.step: self.ring.unpack_key(packed, spec) for spec, packed in keys}
        self._plaintexts: dict[Hashable, Any] = {}
        self._room = PLAINTEXT_CACHE_BYTES

    def prepare(self, constants: Iterable[tuple[Plain, int]]) -> None:
        """Encode ahead of the first request as many (constant, level) as the cache holds."""
        for plain, level in constants:
            if self._room > 0:
                self._encoded(plain, level)

    def _encoded(self, plain: Plain, level: int) -> Any:
        if plain.name in self._plaintexts:
            return self._plaintexts[plain.name]
        plaintext = self.ring.encode(plain.make(), level)
        if plaintext.is_zero():
            # SEAL refuses a product with zero. One is as good: it is within the rounding error.
            self.ring.encode(np.ones(1), level, into=plaintext)
        if plain.name is not None and self._room > 0:
            self._plaintexts[plain.name] = plaintext
            self._room -= 8 * self.ring.degree * level
        return plaintext

    def add(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        return self._new(self._seal.add, left, right)

    def add_plain(self, value: Ciphertext, plain: Plain) -> Ciphertext:
        plaintext = self._encoded(plain, value.coeff_modulus_size())
        return self._new(self._seal.add_plain, value, plaintext)

    def multiply_plain(self, value: Ciphertext, plain: Plain) -> Ciphertext:
        plaintext = self._encoded(plain, value.coeff_modulus_size())
        return self._new(self._seal.multiply_plain, value, plaintext)

    def multiply(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        if left is right:
            product = self._new(self._seal.square, left, polynomials=3)
        else:
            product = self._new(self._seal.multiply, left, right, polynomials=3)
        self._seal.relinearize_inplace(product, self._keys[RELINEARIZATION])
        return product

    def rotate(self, value: Ciphertext, step: int) -> Ciphertext:
        for hop in route(step, self._keys):
            value = self._new(self._seal.rotate_vector, value, hop, self._keys[hop])
        return value

    def conjugate(self, value: Ciphertext) -> Ciphertext:
        return self._new(self._seal.complex_conjugate, value, self._keys[CONJUGATION])

    def rescale(self, value: Ciphertext, primes: int) -> Ciphertext:
        for _ in range(primes):
            value = self._new(self._seal.rescale_to_next, value)
            value.scale = 1.0
        return value

    def lower(self, value: Ciphertext, primes: int) -> Ciphertext:
        for _ in range(primes):
            value = self._new(self._seal.mod_switch_to_next, value)
        return value

    def _new(self, operation: Any, *operands: Any, polynomials: int = 2) -> Ciphertext:
        # SEAL's pool never frees, and reuses a buffer only at exactly its size. So all levels
        # share one size, or each would leave buffers of its own behind.
        result = seal.Ciphertext()
        result.reserve(self.ring.context, polynomials)
        operation(*operands, result)
        return result
