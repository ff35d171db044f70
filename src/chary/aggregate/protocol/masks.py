"""Masks: AES-256-CTR key streams, added to an upload's words.

A stream is drawn through GCM, whose ciphertext of zeros is the same stream from counter 2 on.
OpenSSL has wider instructions for GCM than for plain CTR. The tag is never used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from chary.aggregate.encoding.layout import Lanes, scratch

_BLOCK_BYTES = 1 << 17  # A block of words stays in cache while every stream is added to it.
_ZEROS = memoryview(bytes(_BLOCK_BYTES))
_CIPHER_SLACK = 15  # `update_into` may ask for this much more room than it fills.
_STREAMS_AT_ONCE = 128


@dataclass(frozen=True)
class Mask:
    """A key that is used for one mask only, and the sign with which it is added."""

    key: bytes = field(repr=False)
    positive: bool

    def __neg__(self) -> "Mask":
        return Mask(self.key, not self.positive)


def apply(lanes: Lanes, masks: Sequence[Mask]) -> None:
    """Add the masks in place. Each stream covers the tally first and then the values."""
    buffer = scratch().reshape(-1).view(np.uint8)[: _BLOCK_BYTES + _CIPHER_SLACK]
    room = buffer.data
    for first in range(0, len(masks), _STREAMS_AT_ONCE):
        streams = [
            (
                Cipher(algorithms.AES256(mask.key), modes.GCM(bytes(12))).encryptor().update_into,
                np.add if mask.positive else np.subtract,
            )
            for mask in masks[first : first + _STREAMS_AT_ONCE]
        ]
        for words in (lanes.tally, lanes.values):
            step = _BLOCK_BYTES // words.itemsize
            for start in range(0, len(words), step):
                block = words[start : start + step]
                zeros, pad = _ZEROS[: block.nbytes], buffer[: block.nbytes].view(words.dtype)
                for fill, combine in streams:
                    fill(zeros, room)
                    combine(block, pad, block)
