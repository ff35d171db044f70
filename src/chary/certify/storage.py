"""Saving and loading for the types that have an envelope of their own."""

from typing import Any, ClassVar, Self, cast

from chary.core.envelope import Buffer, Kind
from chary.core.files import StrPath


class Stored:
    kind: ClassVar[Kind[Any]]

    def to_bytes(self) -> bytes:
        return self.kind.pack(self)

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        return cast(Self, cls.kind.unpack(data))

    def save(self, path: StrPath) -> None:
        self.kind.save(path, self)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        return cast(Self, cls.kind.load(path))
