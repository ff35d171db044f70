"""The one envelope for files and messages.

    "CHARY" | name length u8 | version u16 | fields length u32 | arrays length u64
    name | fields (MessagePack) | each array, starting at a multiple of 8 | CRC-32 of all before

Numbers are little-endian. An array appears among the fields as [dtype, shape]. A value has exactly
one encoding. The checksum catches damage, not forgery.
"""

import functools
import math
import mmap
import os
import struct
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32  # zlib's checksum, at four times its speed

from chary.core.errors import CharyError, InputError
from chary.core.files import StrPath, atomic_write, open_input

T = TypeVar("T")
Buffer = bytes | bytearray | memoryview

MAGIC = b"CHARY"
# Decoded fields can take 80 times their encoded size, so bulk data belongs in arrays, and a kind
# that a peer sends should lower this.
MAX_FIELD_BYTES = 32 << 20
_PREFIX = struct.Struct("<5sBHIQ")
_CHECKSUM = struct.Struct("<I")
_DTYPES = frozenset(
    ["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8"]
)


class Migration(NamedTuple):
    """An earlier version of a kind: the type that it held, and the step to the next version's."""

    holds: type
    upgrade: Callable[[Any], Any]


class Stored:
    """Gives the type that a `Kind` holds its methods for saving and loading."""

    __slots__ = ()
    kind: ClassVar["Kind[Any]"]

    def to_bytes(self) -> bytes:
        """What `save` would write."""
        return self.kind.pack(self)

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """Read the `data` that `to_bytes` returned."""
        return cast(Self, cls.kind.unpack(data))

    def save(self, path: StrPath, *, replace: bool | None = None) -> None:
        """Write a file atomically.

        Args:
            path: The file.
            replace: Whether to replace a file that exists. By default, a secret does not.
        """
        self.kind.save(path, self, replace=replace)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the file at `path`, which this or any earlier release saved."""
        return cast(Self, cls.kind.load(path))


class Kind(Generic[T]):
    """A kind of file or message, holding one dataclass or `msgspec.Struct`.

    Unpacking checks the value against its annotations and runs its `__post_init__`. `blame` is the
    error raised for a bad one: `PeerError` where another party sent it. `earlier` holds a
    migration for each version that is still read; every kind that users store needs them all.
    """

    known: ClassVar[dict[str, "Kind[Any]"]] = {}

    def __init__(
        self,
        name: str,
        version: int,
        holds: type[T],
        *,
        max_bytes: int,
        max_field_bytes: int = MAX_FIELD_BYTES,
        secret: bool = False,
        blame: type[CharyError] = InputError,
        earlier: Mapping[int, Migration] | None = None,
    ) -> None:
        self.name, self.version, self.holds = name, version, holds
        self.max_bytes, self.secret, self.blame = max_bytes, secret, blame
        self.max_field_bytes = min(max_bytes, max_field_bytes)
        self._label = name.encode("ascii")
        self.earlier = dict(earlier or {})
        self.known[name] = self
        if issubclass(holds, Stored):
            holds.kind = self

    def parts(self, value: T) -> list[Buffer]:
        """The encoding in pieces that share the arrays' memory, for streaming."""
        # Read the value back first: what could not be opened must never be written, and a 1 that
        # stands for 1.0 must get the encoding of a float.
        fields, arrays = _encode(value)
        originals = iter(arrays)
        try:
            value = msgspec.msgpack.decode(
                fields, type=self.holds, dec_hook=lambda hint, _: _typed(next(originals), hint)
            )
        except msgspec.ValidationError as error:
            raise InputError(f"This {self.name} is not valid: {error}") from None
        return self._unchecked_parts(value)

    def _unchecked_parts(self, value: object) -> list[Buffer]:
        fields, arrays = _encode(value)
        start = end = _PREFIX.size + len(self._label) + len(fields)
        body: list[Buffer] = []
        for array in arrays:
            body += [bytes(-end % 8), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
            end += -end % 8 + array.nbytes
        if end + _CHECKSUM.size > self.max_bytes or len(fields) > self.max_field_bytes:
            raise InputError(self._too_large(f"This {self.name}"))
        prefix = _PREFIX.pack(MAGIC, len(self._label), self.version, len(fields), end - start)
        parts: list[Buffer] = [prefix + self._label + fields, *body]
        checksum = 0
        for part in parts:
            checksum = crc32(part, checksum)
        return [*parts, _CHECKSUM.pack(checksum)]

    def pack(self, value: T) -> bytes:
        return b"".join(self.parts(value))

    def unpack(self, data: Buffer, *, source: str = "The message") -> T:
        """Check and decode `data`. Arrays in the result are read-only views of it."""
        view = memoryview(data).toreadonly()
        version, start, middle = self._frame(view, len(view), source)
        content = view[: -_CHECKSUM.size]
        if _CHECKSUM.pack(crc32(content)) != view[-_CHECKSUM.size :]:
            raise self.blame(f"{source} is damaged: its checksum is wrong. Get a fresh copy.")
        arrays = _Arrays(content, middle)
        try:
            holds = self.holds if version == self.version else self.earlier[version].holds
            value: Any = msgspec.msgpack.decode(
                view[start:middle], type=holds, dec_hook=arrays.take
            )
            canonical = _encode(value)[0] == view[start:middle] and arrays.offset == len(content)
            for step in range(version, self.version):
                value = self.earlier[step].upgrade(value)
        except (msgspec.MsgspecError, CharyError, UnicodeError, RecursionError) as error:
            raise self.blame(f"{source} is not a valid {self.name}: {error}") from None
        if not canonical:
            raise self.blame(f"{source} is not a valid {self.name}: it is not canonically encoded.")
        return cast(T, value)

    def save(self, path: StrPath, value: T, *, replace: bool | None = None) -> None:
        """Write atomically. Only `replace=True` lets a file of a secret kind replace anything."""
        parts = self.parts(value)
        protect_secret(path, unless=self.name if replace else None)
        with atomic_write(path, secret=self.secret, replace=replace) as file:
            file.writelines(parts)

    def load(self, path: StrPath, *, mapped: bool = False) -> T:
        """Read a file. With `mapped`, its arrays stay on disk until they are used."""
        with open_input(path) as file:
            head = memoryview(file.read(_PREFIX.size + 255))
            self._frame(head, os.fstat(file.fileno()).st_size, str(path))
            file.seek(0)
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else file.read()
        return self.unpack(memoryview(data), source=str(path))

    def _frame(self, head: memoryview, size: int, source: str) -> tuple[int, int, int]:
        """Check all that the prefix and size can tell. Return the version and the fields' span."""
        if head[: len(MAGIC)] != MAGIC[:size]:
            raise self.blame(f"{source} was not written by Chary; expected its {self.name}.")
        if size < _PREFIX.size:
            raise self.blame(f"{source} is truncated: it has only {size} bytes.")
        _, label_bytes, version, field_bytes, array_bytes = _PREFIX.unpack_from(head)
        start = _PREFIX.size + label_bytes
        total = start + field_bytes + array_bytes + _CHECKSUM.size
        if size >= start and head[_PREFIX.size : start] != self._label:
            raise self.blame(f"{source} is of the kind {kind_of(head)!r}, not {self.name!r}.")
        if version != self.version and version not in self.earlier:
            raise self.blame(
                f"{source} has format version {version}, and this Chary reads version "
                f"{self.version}. Upgrade Chary {'here' if version > self.version else 'there'}."
            )
        if total > self.max_bytes or field_bytes > self.max_field_bytes:
            raise self.blame(self._too_large(source))
        if size < total:
            raise self.blame(f"{source} is truncated: it has {size:,} of its {total:,} bytes.")
        if size > total:
            raise self.blame(f"{source} has {size - total:,} trailing bytes.")
        return version, start, start + field_bytes

    def _too_large(self, source: str) -> str:
        return (
            f"{source} is too large: the limit is {self.max_bytes:,} bytes, "
            f"and {self.max_field_bytes:,} outside its arrays."
        )


def kind_of(data: Buffer) -> str | None:
    """The kind that an envelope claims to be, unchecked, or None if `data` is not one."""
    if len(data) < _PREFIX.size or data[: len(MAGIC)] != MAGIC:
        return None
    return bytes(data[_PREFIX.size : _PREFIX.size + data[len(MAGIC)]]).decode("ascii", "replace")


def protect_secret(path: StrPath, *, unless: str | None = None) -> None:
    """Refuse an output path that holds a secret envelope of any kind but `unless`."""
    if not Path(path).is_file():
        return
    with open_input(path) as file:
        name = kind_of(file.read(_PREFIX.size + 255))
    # A kind that is not loaded belongs to another tool, and may be secret.
    if name is not None and name != unless and (name not in Kind.known or Kind.known[name].secret):
        raise InputError(f"{path} already exists and holds a {name!r}. Choose another name.")


def _encode(value: object) -> tuple[bytes, list[NDArray[Any]]]:
    arrays: list[NDArray[Any]] = []

    def describe(item: object) -> object:
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray) or item.dtype.str not in _DTYPES:
            raise TypeError(f"an envelope cannot hold {getattr(item, 'dtype', type(item))}")
        arrays.append(item)
        return item.dtype.str, item.shape

    return msgspec.msgpack.encode(value, enc_hook=describe), arrays


class _Arrays:
    """Hands out the arrays that follow the fields, in the order in which the fields name them."""

    def __init__(self, content: memoryview, offset: int) -> None:
        self.content, self.offset = content, offset

    def take(self, annotation: Any, description: Any) -> NDArray[Any]:
        dtype, shape = msgspec.convert(description, tuple[str, tuple[int, ...]])
        if dtype not in _DTYPES:
            raise ValueError("an array has the wrong type")
        if len(shape) > 32 or not all(0 <= side < 1 << 48 for side in shape):
            raise ValueError("an array has an impossible shape")
        start = self.offset + -self.offset % 8
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        if end > len(self.content) or any(self.content[self.offset : start]):
            raise ValueError("an array does not fit its place")
        self.offset = end
        array: NDArray[Any] = np.frombuffer(self.content[start:end], dtype).reshape(shape)
        if dtype == "|b1" and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError("a Boolean array holds other values")
        return _typed(array, annotation)


def _typed(array: NDArray[Any], annotation: Any) -> NDArray[Any]:
    if not np.issubdtype(array.dtype, _scalar_type(annotation)):
        raise ValueError(f"an array has the wrong type, {array.dtype}")
    return array


@functools.cache
def _scalar_type(annotation: Any) -> type:
    """The np.uint8 in NDArray[np.uint8], or np.generic if any type will do."""
    while arguments := typing.get_args(annotation):
        annotation = arguments[-1]
        if isinstance(scalar := typing.get_origin(annotation) or annotation, type) and issubclass(
            scalar, np.generic
        ):
            return scalar
    return np.generic
