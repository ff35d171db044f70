from dataclasses import dataclass

import numpy as np
import pytest
from numpy.typing import NDArray

from chary import InputError, PeerError
from chary.core.stored import Kind, Migration, Stored
from chary.core.tables import write_table


@dataclass(frozen=True)
class Sample:
    rate: float
    bits: NDArray[np.uint8]
    values: tuple[NDArray[np.floating], ...]

    def __post_init__(self):
        if self.rate < 0:
            raise InputError("the rate is negative")


SAMPLE = Sample(1, np.arange(3, dtype=np.uint8), (np.ones((2, 3)).T, np.zeros((0, 2), np.float32)))
FIELDS = {"rate": 1.0, "bits": SAMPLE.bits, "values": SAMPLE.values}


@pytest.fixture
def kind(monkeypatch):
    monkeypatch.setattr(Kind, "known", {})
    return Kind("sample", 1, Sample, max_bytes=1000, secret=True, blame=PeerError)


@pytest.mark.parametrize("mapped", [False, True])
def test_round_trip(kind, tmp_path, mapped):
    kind.save(tmp_path / "s", SAMPLE)
    loaded = kind.load(tmp_path / "s", mapped=mapped)
    assert loaded.rate == 1.0
    assert loaded.bits.tolist() == [0, 1, 2]
    assert [(v.shape, v.dtype) for v in loaded.values] == [((3, 2), "f8"), ((0, 2), "f4")]
    assert kind.pack(loaded) == (tmp_path / "s").read_bytes()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({**FIELDS, "rate": -1.0}, "rate is negative"),
        ({**FIELDS, "rate": "1"}, "Expected `float`"),
        ({**FIELDS, "rate": 1}, "canonical"),
        ({**FIELDS, "extra": 1}, "canonical"),
        ({**FIELDS, "bits": np.zeros(3)}, "wrong type"),
        ({**FIELDS, "bits": ("|u1", [1 << 40])}, "does not fit"),
        ({**FIELDS, "bits": ("|u1", [-1])}, "impossible shape"),
        ({**FIELDS, "bits": ("|O", [1])}, "wrong type"),
    ],
)
def test_invalid_fields_blame_the_sender(kind, fields, message):
    with pytest.raises(PeerError, match=message):
        kind.unpack(b"".join(kind._unchecked_parts(fields)))


def test_what_could_not_be_read_is_not_written(kind):
    with pytest.raises(InputError, match="too large"):
        kind.pack(Sample(1.0, np.zeros(2000, np.uint8), ()))
    with pytest.raises(InputError, match="wrong type"):
        kind.pack(Sample(1.0, np.zeros(2), ()))


def test_no_output_replaces_a_secret(kind, tmp_path):
    path = tmp_path / "secret"
    kind.save(path, SAMPLE)
    public = Kind("public", 1, Sample, max_bytes=1000)
    for write in (kind.save, public.save, lambda path, _: write_table(path, ["a"], [])):
        with pytest.raises(InputError, match="already exists"):
            write(path, SAMPLE)
    kind.save(path, Sample(2.0, SAMPLE.bits, ()), replace=True)
    assert kind.load(path).rate == 2


def test_a_kind_may_allow_fewer_field_bytes(monkeypatch):
    monkeypatch.setattr(Kind, "known", {})
    data = Kind("nested", 1, list, max_bytes=4096).pack([[]] * 200)
    with pytest.raises(InputError, match="100 outside its arrays"):
        Kind("nested", 1, list, max_bytes=4096, max_field_bytes=100).unpack(data)


def test_an_earlier_version_opens_through_each_migration(monkeypatch):
    @dataclass
    class First:
        metres: int

    @dataclass
    class Second:
        centimetres: int

    @dataclass
    class Third(Stored):
        millimetres: int

    monkeypatch.setattr(Kind, "known", {})
    old = Kind("length", 1, First, max_bytes=99).pack(First(2))
    steps = {
        1: Migration(First, lambda first: Second(100 * first.metres)),
        2: Migration(Second, lambda second: Third(10 * second.centimetres)),
    }
    Kind("length", 3, Third, max_bytes=99, earlier=steps)
    assert Third.from_bytes(old) == Third.from_bytes(Third(2000).to_bytes()) == Third(2000)
    with pytest.raises(InputError, match=r"version 1.*Upgrade Chary there"):
        Kind("length", 3, Third, max_bytes=99).unpack(old)
