"""Primes that suit a ring."""

from collections.abc import Container
from functools import cache

from chary.certify.ckks.library import seal
from chary.certify.ckks.parameters import MAX_PRIME_BITS


@cache
def _is_prime(number: int) -> bool:
    return bool(seal.Modulus(number).is_prime())


def prime_below(limit: float, degree: int, taken: Container[int]) -> int | None:
    """The largest unused prime up to `limit` that is 1 modulo twice the ring degree."""
    step = 2 * degree
    start = (min(int(limit), (1 << MAX_PRIME_BITS) - 1) - 1) // step * step + 1
    return next((n for n in range(start, step, -step) if n not in taken and _is_prime(n)), None)
