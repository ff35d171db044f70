"""A client's evaluation keys. They are public, and too large to hold in memory at once.

The stream is a manifest, and then each key's envelope behind its length as a little-endian u64.
"""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from chary.certify.ckks.ring import Packed
from chary.certify.protocol.card import MAX_KEYS
from chary.certify.protocol.messages import Addressed
from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write, open_input
from chary.core.progress import track
from chary.core.stored import Kind, protect_secret

_LENGTH_BYTES = 8


@dataclass(frozen=True, eq=False)
class Manifest(Addressed):
    count: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.count <= MAX_KEYS:
            raise InputError(f"it announces {self.count} keys")


@dataclass(frozen=True, eq=False)
class SwitchingKey(Addressed):
    step: int
    packed: Packed = field(repr=False)


Kind("certify-evaluation-keys", 1, Manifest, max_bytes=1024)
Kind("certify-switching-key", 1, SwitchingKey, max_bytes=256 << 20, max_field_bytes=1024)
MANIFEST_BYTES = len(Manifest("0" * 32, "0" * 32, 0).to_bytes())


class EvaluationKeys:
    """What a server needs to compute on one client's requests. A `Client` makes them.

    Attributes:
        path: The file that they are read from, one key at a time, if there is one.
    """

    def __init__(
        self,
        manifest: Manifest,
        source: Callable[[], Iterator[SwitchingKey]],
        path: Path | None = None,
    ) -> None:
        self.manifest, self._source, self.path = manifest, source, path

    @property
    def card_id(self) -> str:
        return self.manifest.card_id

    @property
    def key_id(self) -> str:
        return self.manifest.key_id

    def __iter__(self) -> Iterator[SwitchingKey]:
        return iter(track(self._source(), "Evaluation keys", self.manifest.count))

    def chunks(self) -> Iterator[bytes]:
        """The stream, a key at a time."""
        yield self.manifest.to_bytes()
        for key in self:
            envelope = key.to_bytes()
            yield len(envelope).to_bytes(_LENGTH_BYTES, "little") + envelope

    def save(self, path: StrPath) -> None:
        """Write the keys, which are not secret.

        Args:
            path: The file.
        """
        protect_secret(path)
        with atomic_write(path) as file:
            file.writelines(self.chunks())

    def to_bytes(self) -> bytes:
        """The same bytes that `save` writes."""
        return b"".join(self.chunks())

    @classmethod
    def load(cls, path: StrPath) -> "EvaluationKeys":
        """Check the file's framing. The keys themselves are read when a session opens.

        Args:
            path: A file from `save` or `chary certify keygen`.
        """
        where = Path(path).absolute()
        return cls._open(partial(open_input, where), str(path), where)

    @classmethod
    def from_bytes(cls, data: bytes) -> "EvaluationKeys":
        """Check the framing of keys in memory.

        Args:
            data: What `to_bytes` returned.
        """
        return cls._open(partial(io.BytesIO, data), "The message", None)

    @classmethod
    def _open(
        cls, opener: Callable[[], BinaryIO], name: str, path: Path | None
    ) -> "EvaluationKeys":
        with opener() as file:
            manifest = Manifest.kind.unpack(file.read(MANIFEST_BYTES), source=name)
            frames = _frames(file, manifest.count, name)

        def read() -> Iterator[SwitchingKey]:
            with opener() as file:
                for start, length in frames:
                    file.seek(start)
                    yield SwitchingKey.kind.unpack(file.read(length), source=f"A key in {name}")

        return cls(manifest, read, path)

    def __reduce__(self) -> tuple[Any, ...]:
        # A client's own keys are made on demand from its secret, which must not travel with them.
        return (self.load, (self.path,)) if self.path else (self.from_bytes, (self.to_bytes(),))

    def __repr__(self) -> str:
        return f"EvaluationKeys({self.key_id[:8]} for card {self.card_id[:8]})"


def _frames(file: BinaryIO, count: int, name: str) -> list[tuple[int, int]]:
    """The start and the length of each key's envelope."""
    size, end, frames = file.seek(0, os.SEEK_END), MANIFEST_BYTES, []
    for index in range(count):
        file.seek(end)
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length > SwitchingKey.kind.max_bytes:
            raise InputError(f"{name} is damaged: key {index + 1} claims {length:,} bytes.")
        frames.append((end + _LENGTH_BYTES, length))
        end += _LENGTH_BYTES + length
        if end > size:
            raise InputError(f"{name} is truncated: it ends in key {index + 1} of {count}.")
    if end < size:
        raise InputError(f"{name} has {size - end:,} trailing bytes.")
    return frames
