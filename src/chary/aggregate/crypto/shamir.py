"""Shamir's secret sharing over GF(65537), two bytes of the secret to a polynomial.

Holder `i` (from 0) gets the polynomials' values at `i + 1`. The field is small enough that
a matrix product in float64 is exact, which makes splitting one BLAS call.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins

PRIME = 65537
MAX_HOLDERS = 1024
ELEMENT = np.dtype("<u4")
_ORDER = PRIME - 1
_GENERATOR = 3


def split(secret: bytes, holders: int, threshold: int, coins: Coins) -> NDArray[np.uint32]:
    """One row per holder. Fewer than `threshold` rows are independent of `secret`.

    The secret's length is even.
    """
    limbs = np.frombuffer(secret, "<u2")
    coefficients = np.empty((threshold, len(limbs)))
    coefficients[0] = limbs
    coefficients[1:] = coins.integers(PRIME, (threshold - 1, len(limbs)))
    values = _vandermonde(holders, threshold) @ coefficients
    return (values.astype(np.int64) % PRIME).astype(ELEMENT)


def combine(holders: Sequence[int], rows: NDArray[np.uint32]) -> bytes:
    """The secret behind a threshold of rows. A wrong row gives a wrong secret: check it."""
    limbs = _lagrange(tuple(holders)) @ rows.astype(np.int64) % PRIME
    return limbs.astype("<u2").tobytes()


@cache
def _tables() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Powers and logarithms of the generator. Only public values are looked up in them."""
    low = np.array([pow(_GENERATOR, exponent, PRIME) for exponent in range(256)], np.int64)
    high = np.array([pow(_GENERATOR, 256 * exponent, PRIME) for exponent in range(256)], np.int64)
    powers = np.outer(high, low).ravel() % PRIME
    logarithms = np.zeros(PRIME, np.int64)
    logarithms[powers] = np.arange(_ORDER)
    return powers, logarithms


@lru_cache(maxsize=16)
def _vandermonde(holders: int, threshold: int) -> NDArray[np.float64]:
    powers, logarithms = _tables()
    exponents = np.outer(logarithms[1 : holders + 1], np.arange(threshold))
    return powers[exponents % _ORDER].astype(np.float64)


@lru_cache(maxsize=256)
def _lagrange(holders: tuple[int, ...]) -> NDArray[np.int64]:
    """Weights that interpolate at zero: the product over j ≠ i of x_j / (x_j - x_i)."""
    powers, logarithms = _tables()
    points = np.array(holders) + 1
    numerators = logarithms[points].sum() - logarithms[points]
    # The diagonal's differences are zero, whose table entry of 0 leaves them out.
    denominators = logarithms[(points - points[:, None]) % PRIME].sum(axis=1)
    weights: NDArray[np.int64] = powers[(numerators - denominators) % _ORDER]
    return weights
