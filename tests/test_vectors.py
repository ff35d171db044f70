"""Frozen files and messages: what one release wrote, every later one must read."""

import random
import re
import struct
import tracemalloc

import pytest

from tests.envelopes import (
    KINDS,
    VECTORS,
    fields_span,
    refused_or_canonical,
    valid_vectors,
    with_checksum,
)

FRAMING_FAULTS = {
    "not written by Chary": lambda data: b"x" + data[1:],
    "truncated: it has only": lambda data: data[:9],
    "truncated: it has .* of its": lambda data: data[:-1],
    "trailing bytes": lambda data: data + b"\0",
    "is of the kind": lambda data: data[:20] + b"_" + data[21:],
    "format version 999": lambda data: data[:6] + struct.pack("<H", 999) + data[8:],
    "too large": lambda data: data[:12] + struct.pack("<Q", 1 << 60) + data[20:],
    "checksum": lambda data: data[:-5] + bytes([data[-5] ^ 1]) + data[-4:],
}
each_kind = pytest.mark.parametrize("name", sorted(KINDS))


@each_kind
def test_valid_vectors_open_and_encode_to_the_same_bytes(name):
    assert valid_vectors(name)
    for path in valid_vectors(name):
        assert not refused_or_canonical(KINDS[name], path.read_bytes())


@each_kind
def test_invalid_vectors_get_the_error_that_they_are_named_after(name):
    paths = sorted((VECTORS / name).glob("invalid-*.chary"))
    assert paths
    for path in paths:
        words = r"\W+".join(map(re.escape, path.stem.split("-")[1:]))
        with pytest.raises(KINDS[name].blame, match=f"(?i){words}"):
            KINDS[name].unpack(path.read_bytes())


def test_every_folder_of_vectors_belongs_to_a_kind():
    assert {path.parent.name for path in VECTORS.glob("*/*.chary")} == set(KINDS)


@each_kind
def test_framing_faults(name):
    data = valid_vectors(name)[0].read_bytes()
    for message, damage in FRAMING_FAULTS.items():
        with pytest.raises(KINDS[name].blame, match=message):
            KINDS[name].unpack(damage(data))


@each_kind
def test_a_huge_file_is_refused_without_being_read(name, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.write(valid_vectors(name)[0].read_bytes())
        file.truncate(1 << 31)
    tracemalloc.start()
    try:
        with pytest.raises(KINDS[name].blame, match="trailing"):
            KINDS[name].load(tmp_path / "huge")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
        (tmp_path / "huge").unlink()


@each_kind
def test_mutations_are_refused_or_canonical(name):
    chance, refused = random.Random(name), 0
    for path in valid_vectors(name):
        original = path.read_bytes()
        for _ in range(300):
            data = bytearray(original)
            for _ in range(chance.choice([1, 1, 2, 4])):
                span = fields_span(original) if chance.random() < 0.8 else (0, len(data))
                data[chance.randrange(*span)] = chance.choice([0, 1, 255, chance.randrange(256)])
            refused += refused_or_canonical(KINDS[name], with_checksum(data))
    assert refused
