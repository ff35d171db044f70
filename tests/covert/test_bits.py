import numpy as np
import pytest

from chary.covert.learning.relations import Relations
from chary.covert.space import bits

SHAPES = [(0, 5), (1, 1), (63, 64), (64, 65), (130, 200), (700, 4100)]


def random_bits(shape):
    return np.random.default_rng(1).integers(0, 2, shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", SHAPES)
def test_packed_operations_agree_with_unpacked_ones(shape):
    plain = random_bits(shape)
    packed = bits.pack(plain)
    assert np.array_equal(bits.unpack(packed, shape[1]), plain)
    assert np.array_equal(bits.transpose(packed, shape[1]), bits.pack(plain.T))
    assert np.array_equal(bits.weights(packed), plain.sum(axis=1))
    assert np.array_equal(bits.ones(packed), np.nonzero(plain))


def test_bit_order_is_little_endian():
    assert bits.mask([0, 3, 65], 70).tolist() == [9, 2]


def test_signs_are_walsh_characters():
    plain = random_bits((100, 70))
    terms = [(3, 69), (), (5,), (0, 1)]
    expected = [(-1) ** plain[:, list(term)].sum(axis=1, dtype=int) for term in terms]
    assert np.array_equal(bits.signs(bits.pack(plain.T), terms, 100), expected)


def test_relations_give_probes_and_products():
    plain = random_bits((5, 70))
    relations = Relations(np.array([[0, 1, 2], [2, 3, 4]], np.int32))
    values = np.array([2.0, 3.0, -1.0, np.nan, 1.0])
    probes = bits.unpack(relations.probes(bits.pack(plain)), 70)
    assert np.array_equal(probes[1], plain[2] ^ plain[3] ^ plain[4])
    assert np.array_equal(relations.products(values), [-6.0, np.nan], equal_nan=True)
    assert relations.complete(values).members.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("members", [[0, 1], [[0]], [[0, -1]]])
def test_malformed_relations_are_refused(members):
    with pytest.raises(ValueError, match="relation"):
        Relations(np.array(members, np.int32))
