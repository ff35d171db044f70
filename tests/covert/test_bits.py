import numpy as np
import pytest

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


def test_listed_rows_are_xored():
    plain = random_bits((5, 70))
    total = bits.xor_rows(bits.pack(plain), np.array([[0, 1, 2], [2, 3, 4]]))
    assert np.array_equal(bits.unpack(total, 70)[1], plain[2] ^ plain[3] ^ plain[4])
