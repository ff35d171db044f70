"""Ring sizes and prime chains, and the sizes of what travels under them."""

import math
from dataclasses import dataclass

from chary.core.errors import InputError

NOISE_TAIL = 2.0**-40  # the chance that any bound on a circuit's noise fails
# The most bits of modulus that SEAL accepts at 128-bit security, by ring degree.
MODULUS_BITS = {1 << 13: 218, 1 << 14: 438, 1 << 15: 881}
MAX_PRIME_BITS = 60
SEED_BYTES = 64
RELINEARIZATION, CONJUGATION = 0, -1  # the steps of the switching keys that are no rotations
PUBLIC = -2  # stands for the public key, with which the server encrypts zero at a refresh


@dataclass(frozen=True)
class KeySpec:
    """An evaluation key: the rotation that it makes, and the most primes that it is used with."""

    step: int
    level: int


@dataclass(frozen=True)
class Parameters:
    """A ring degree and its primes. The last prime serves key switching alone.

    A ciphertext at level L uses the first L primes, and a rescale drops the last of those.
    """

    degree: int
    primes: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.degree not in MODULUS_BITS:
            raise InputError(f"the ring degree {self.degree} is not supported")
        if not 2 <= len(set(self.primes)) == len(self.primes) <= 64 or not all(
            1 < prime < 1 << MAX_PRIME_BITS and prime % (2 * self.degree) == 1
            for prime in self.primes
        ):
            raise InputError("the primes do not suit the ring")
        if self.bits > MODULUS_BITS[self.degree]:
            raise InputError(f"a modulus of {self.bits} bits is below 128-bit security")

    @property
    def bits(self) -> int:
        return math.prod(self.primes).bit_length()

    @property
    def slots(self) -> int:
        return self.degree // 2

    @property
    def top(self) -> int:
        """The highest level that a ciphertext can have."""
        return len(self.primes) - 1

    def key_primes(self, level: int) -> tuple[int, ...]:
        return (*self.primes[:level], self.primes[-1])

    def polynomial_bytes(self, primes: tuple[int, ...]) -> int:
        return sum(prime.bit_length() for prime in primes) * self.degree // 8

    def fresh_bytes(self, level: int) -> int:
        """The size of a fresh ciphertext, whose second half is a seed."""
        return self.polynomial_bytes(self.primes[:level]) + SEED_BYTES

    def ciphertext_bytes(self, level: int) -> int:
        return 2 * self.polynomial_bytes(self.primes[:level])

    def key_bytes(self, spec: KeySpec) -> int:
        if spec.step == PUBLIC:
            return self.fresh_bytes(spec.level)
        return spec.level * (self.polynomial_bytes(self.key_primes(spec.level)) + SEED_BYTES)

    def key_memory(self) -> int:
        """SEAL holds every key in full, whatever level it is used at."""
        return 16 * self.degree * self.top * len(self.primes)


def mask_deviation(base_prime: int) -> float:
    """The deviation of each coefficient of a refresh's Gaussian mask.

    Ten deviations fit in half the prime, so a mask wraps less than once in 2⁷⁰ coefficients.
    """
    return base_prime / 20
