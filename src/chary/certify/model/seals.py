"""Rare categories, as a public card holds them: a client can find its own, and read no other.

A seal is a salted scrypt hash. It cannot hide a category from someone who guesses it, since the
client that has the category must be able to find its input.
"""

import hashlib
from collections.abc import Sequence

from chary.core.categories import category_key, spelling

_MARK = "sealed:"
_KEY_BYTES, _SPELLING_BYTES = 8, 4


def seal(category: str, salt: bytes) -> str:
    """A hash of the category in any spelling, then a dot, then a hash of this spelling."""
    # 8 MiB for each guess. No cache, whose hits would show a server that a client's cell recurs.
    stretched = hashlib.scrypt(category_key(category).encode(), salt=salt, n=1 << 13, r=8, p=1)
    exact = hashlib.sha256(stretched + spelling(category).encode(errors="replace")).digest()
    return _written(stretched, exact)


def blank_seal(seed: bytes, place: int) -> str:
    """Without the secret `seed`, it looks like any other seal. It fits no category."""
    noise = hashlib.sha256(b"blank %d " % place + seed).digest()
    return _written(noise, noise[_KEY_BYTES:])


def salt_from(seed: bytes) -> bytes:
    return hashlib.sha256(b"salt " + seed).digest()[:16]


def is_seal(category: str) -> bool:
    return category.startswith(_MARK)


def find_seal(cell: str, categories: Sequence[str], salt: bytes) -> int:
    """The position of a cell's seal, or -1. Spellings count as they do in a `Vocabulary`."""
    own = seal(cell, salt)
    key = own.partition(".")[0]
    alike = [place for place, category in enumerate(categories) if category.startswith(key)]
    fitting = [place for place in alike if categories[place] == own] or alike
    return fitting[0] if len(fitting) == 1 else -1


def _written(key: bytes, exact: bytes) -> str:
    return f"{_MARK}{key[:_KEY_BYTES].hex()}.{exact[:_SPELLING_BYTES].hex()}"
