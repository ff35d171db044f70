"""Every kind of envelope in the package, its frozen vectors, and the rule that any input obeys."""

import importlib
import pkgutil
import struct
import zlib
from pathlib import Path

import chary
from chary import CharyError
from chary.core.stored import Kind

VECTORS = Path(__file__).parent / "vectors"
MODULES = [module.name for module in pkgutil.walk_packages(chary.__path__, "chary.")]
for _name in MODULES:
    importlib.import_module(_name)
KINDS = {name: kind for name, kind in Kind.known.items() if kind.holds.__module__ in MODULES}


def valid_vectors(name):
    return sorted((VECTORS / name).glob("valid*.chary"))


def version_of(data):
    return struct.unpack_from("<H", data, 6)[0]


def fields_span(data):
    """Where the MessagePack fields of an envelope start and end."""
    start = 20 + data[5]
    return start, start + struct.unpack_from("<I", data, 8)[0]


def with_checksum(data):
    """`data` with its checksum mended, so that a change gets as far as the decoder."""
    return bytes(data[:-4]) + struct.pack("<I", zlib.crc32(data[:-4]))


def refused_or_canonical(kind, data):
    """Whether `data` is refused. If not, it is the one encoding of its value, or migrates to it."""
    try:
        value = kind.unpack(data)
    except CharyError:
        return True
    packed = kind.pack(value)
    current = version_of(data) == kind.version
    assert packed == (data if current else kind.pack(kind.unpack(packed)))
    return False
