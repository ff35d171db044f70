"""The encrypted back end of the circuit."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from chary.certify.circuit.backend import PLAINTEXT_CACHE_BYTES, Matrix, Plain, route
from chary.certify.circuit.meter import measure
from chary.certify.circuit.plan import Plan
from chary.certify.ckks.library import seal
from chary.certify.ckks.parameters import (
    CONJUGATION,
    PUBLIC,
    RELINEARIZATION,
    KeySpec,
    mask_deviation,
)
from chary.certify.ckks.ring import Ciphertext, Packed, ring_for
from chary.certify.protocol.refresh import Part, SlotRows
from chary.core.randomness import Coins

_BLUR = 0.05  # on the scores that a client chooses by, as a share of a clear win


class Constants:
    """A plan's plaintexts, encoded once for all clients, as many as the cache holds."""

    def __init__(self, plan: Plan) -> None:
        self.ring, self.rounds = ring_for(plan.chain.parameters), plan.chain.rounds
        self._plaintexts: dict[Hashable, Any] = {}
        self._room = PLAINTEXT_CACHE_BYTES
        for plain, level in measure(plan).constants.values():
            if self._room > 0:
                self.encoded(plain, level)

    def encoded(self, plain: Plain, level: int) -> Any:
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


_in_use: WeakValueDictionary[Plan, Constants] = WeakValueDictionary()


def constants_of(plan: Plan) -> Constants:
    """They are shared for as long as a session needs them."""
    return _in_use.get(plan) or _in_use.setdefault(plan, Constants(plan))


class Encrypted:
    """Slot arithmetic on SEAL ciphertexts, under one client's evaluation keys."""

    def __init__(self, keys: Iterable[tuple[KeySpec, Packed]], constants: Constants) -> None:
        self.ring, self._rounds, self._constants = constants.ring, constants.rounds, constants
        self._seal = seal.Evaluator(self.ring.context)
        self._keys = {spec.step: self.ring.unpack_key(packed, spec) for spec, packed in keys}

    def add(self, left: Ciphertext, right: Ciphertext) -> Ciphertext:
        return self._new(self._seal.add, left, right)

    def add_plain(self, value: Ciphertext, plain: Plain) -> Ciphertext:
        plaintext = self._constants.encoded(plain, value.coeff_modulus_size())
        return self._new(self._seal.add_plain, value, plaintext)

    def multiply_plain(self, value: Ciphertext, plain: Plain) -> Ciphertext:
        plaintext = self._constants.encoded(plain, value.coeff_modulus_size())
        return self._new(self._seal.multiply_plain, value, plaintext)

    def apply(self, matrix: Matrix, values: Sequence[Ciphertext]) -> Iterator[Ciphertext]:
        product = self._blank(2)
        for row in matrix.rows():
            pairs = ((value, plain) for value, plain in zip(values, row, strict=True) if plain)
            total = self.multiply_plain(*next(pairs))
            for value, plain in pairs:
                plaintext = self._constants.encoded(plain, value.coeff_modulus_size())
                self._seal.multiply_plain(value, plaintext, product)
                self._seal.add_inplace(total, product)
            yield total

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

    def mask(self, values: list[Ciphertext], seeds: Sequence[bytes]) -> list[Packed]:
        """The first half of a refresh. The last of the `seeds` is its own, and must be new."""
        encryptor = seal.Encryptor(self.ring.context, self._keys[PUBLIC])
        masks, masked = self._masks(seeds, len(seeds) - 1), []
        if choice := self._rounds.refreshes[len(seeds) - 1].choice:
            blur = Coins().normal(2 * choice.classes).view(np.complex128) * _BLUR * choice.unit
            masks = np.resize(blur, masks.shape)  # the same on each copy of a score
        for value, mask in zip(values, masks, strict=True):
            plaintext = self.ring.encode(mask, 2)  # SEAL encodes only a quarter of a modulus
            self._seal.mod_switch_to_next_inplace(plaintext)
            # Encrypting the mask also hides the second polynomial, which depends on the weights.
            cover = self._new(encryptor.encrypt, plaintext)
            masked.append(self.ring.pack_ciphertext(self.add(value, cover)))
        return masked

    def unmask(self, fresh: list[Packed], part: Part, seeds: Sequence[bytes]) -> list[Ciphertext]:
        """The second half, for one part."""
        level = self._rounds.refreshes[len(seeds) - 1].level
        values = [self.ring.unpack_fresh(packed, level) for packed in fresh]
        for value, mask in zip(values, part(partial(self._masks, seeds)), strict=True):
            self._seal.sub_plain_inplace(value, self.ring.encode(mask, level))
        return values

    def _masks(self, seeds: Sequence[bytes], number: int) -> SlotRows:
        """Independent Gaussian slots, which make independent Gaussian coefficients."""
        refresh, slots = self._rounds.refreshes[number], self.ring.parameters.slots
        deviation = (
            0.0 if refresh.choice else mask_deviation(self.ring.primes[0]) * math.sqrt(slots)
        )
        normal = Coins.from_key(seeds[number]).normal((refresh.ciphertexts, 2 * slots))
        return (normal * deviation).view(np.complex128)

    def _new(self, operation: Any, *operands: Any, polynomials: int = 2) -> Ciphertext:
        result = self._blank(polynomials)
        operation(*operands, result)
        return result

    def _blank(self, polynomials: int) -> Ciphertext:
        # SEAL's pool never frees, and reuses a buffer only at exactly its size. So all levels
        # share one size, or each would leave buffers of its own behind.
        result = seal.Ciphertext()
        result.reserve(self.ring.context, polynomials)
        return result
