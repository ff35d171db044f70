"""Secret sharing for direct use: n-of-n by XOR, and t-of-n by Shamir's scheme.

A digest of the secret is shared along with it, so damaged or mixed shares raise an error.
Too few shares reveal the secret's length and nothing else.
"""

import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from chary.aggregate.crypto import shamir
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Kind

MAX_SECRET_BYTES = 1 << 24
_DIGEST_BYTES = 32
_CHUNK_BYTES = 1 << 12


@dataclass(frozen=True)
class Share:
    """One holder's part of a secret. `batch` is the same in all shares of one split."""

    scheme: Literal["xor", "shamir"]
    batch: bytes
    holder: int
    threshold: int
    length: int
    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not (
            0 <= self.holder < shamir.MAX_HOLDERS and 2 <= self.threshold <= shamir.MAX_HOLDERS
        ):
            raise InputError("The share's holder or threshold is out of range.")
        growth = 2 if self.scheme == "shamir" else 1
        if self.length < 0 or len(self.data) != growth * _tagged_length(self.length):
            raise InputError("The share's data does not match the secret's length.")


SHARE = Kind("aggregate-share", 1, Share, max_bytes=2 * MAX_SECRET_BYTES + 1024, secret=True)


def split_xor(secret: bytes, holders: int) -> list[bytes]:
    """Split `secret` so that all `holders` shares are needed to `combine` it.

    Args:
        secret: Up to 16 MiB.
        holders: How many shares to make.
    """
    tagged = np.frombuffer(_tagged(secret, holders, holders), np.uint8)
    coins = Coins()
    pads = np.frombuffer(coins.token((holders - 1) * len(tagged)), np.uint8).reshape(
        holders - 1, -1
    )
    rows = [*pads, tagged ^ np.bitwise_xor.reduce(pads)]
    return _packed("xor", [row.tobytes() for row in rows], holders, len(secret), coins)


def split_shamir(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """Split `secret` into `holders` shares, of which any `threshold` can `combine` it.

    Args:
        secret: Up to 16 MiB.
        holders: How many shares to make.
        threshold: How many of them rebuild the secret. Fewer show only its length.
    """
    tagged = _tagged(secret, holders, threshold)
    coins = Coins()
    chunks = [
        shamir.split(tagged[start : start + _CHUNK_BYTES], holders, threshold, coins)
        for start in range(0, len(tagged), _CHUNK_BYTES)
    ]
    rows = [row.tobytes() for row in np.hstack(chunks)]
    return _packed("shamir", rows, threshold, len(secret), coins)


def combine(shares: Iterable[bytes]) -> bytes:
    """The secret behind shares from `split_xor` or `split_shamir`.

    Args:
        shares: Enough shares of one split, in any order.
    """
    parts = [SHARE.unpack(share) for share in shares]
    if len({(part.scheme, part.batch, part.threshold, part.length) for part in parts}) != 1:
        raise InputError("The shares must all come from one split of one secret.")
    first = parts[0]
    chosen = dict(list({part.holder: part.data for part in parts}.items())[: first.threshold])
    if len(chosen) < first.threshold:
        raise InputError(f"The secret needs {first.threshold} different shares; got {len(chosen)}.")
    rows = np.stack([np.frombuffer(data, np.uint8) for data in chosen.values()])
    if first.scheme == "xor":
        tagged = np.bitwise_xor.reduce(rows).tobytes()
    else:
        tagged = shamir.combine(list(chosen), rows.view(shamir.ELEMENT))
    secret: bytes = tagged[: first.length]
    if not hmac.compare_digest(tagged, _tagged(secret, first.threshold, first.threshold)):
        raise InputError("One of the shares is damaged. Try another set of them.")
    return secret


def _tagged_length(length: int) -> int:
    return length + length % 2 + _DIGEST_BYTES


def _tagged(secret: bytes, holders: int, threshold: int) -> bytes:
    if not isinstance(secret, bytes):
        raise InputError(f"A secret must be bytes, not {type(secret).__name__}.")
    if len(secret) > MAX_SECRET_BYTES:
        raise InputError(
            f"A secret may hold {MAX_SECRET_BYTES:,} bytes. Share a key to it instead."
        )
    if not 2 <= threshold <= holders <= shamir.MAX_HOLDERS:
        raise InputError(
            f"Sharing needs 2 ≤ threshold ≤ holders ≤ {shamir.MAX_HOLDERS}; "
            f"got a threshold of {threshold} and {holders} holders."
        )
    return secret + bytes(len(secret) % 2) + hashlib.sha256(secret).digest()


def _packed(
    scheme: Literal["xor", "shamir"], rows: list[bytes], threshold: int, length: int, coins: Coins
) -> list[bytes]:
    batch = coins.token(16)
    return [
        SHARE.pack(Share(scheme, batch, holder, threshold, length, row))
        for holder, row in enumerate(rows)
    ]
