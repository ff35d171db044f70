from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from chary.aggregate import combine, split_shamir, split_xor
from chary.aggregate.crypto import shamir
from chary.aggregate.crypto.sharing import SHARE
from chary.core.errors import InputError
from chary.core.randomness import Coins


@settings(max_examples=25)
@given(st.binary(max_size=40), st.integers(2, 5))
def test_any_threshold_of_shares_gives_the_secret(secret, threshold):
    assert combine(split_xor(secret, threshold)[::-1]) == secret
    for chosen in combinations(split_shamir(secret, 5, threshold), threshold):
        assert combine(chosen[::-1]) == secret


def test_long_secrets_and_the_most_holders():
    secret = b"\xff" * 10_001
    assert combine(split_shamir(secret, 4, 3)[1:]) == secret
    assert combine(split_shamir(secret[:9], 1024, 1024)) == secret[:9]


def test_shares_lie_on_one_polynomial_by_plain_arithmetic():
    first, second, third = shamir.split(b"\x34\x12", 3, 3, Coins._seeded(0))[:, 0].tolist()
    assert (3 * first - 3 * second + third) % 65537 == 0x1234


@pytest.mark.parametrize(("holders", "uniform"), [([0, 2], True), ([0, 2, 3], False)])
def test_interpolating_too_few_shares_gives_uniform_noise(holders, uniform):
    rows = shamir.split(bytes(20_000), 4, 3, Coins._seeded(0))
    guess = np.frombuffer(shamir.combine(holders, rows[holders]), np.uint8)
    # Correct sharing fails for one seed in a million.
    assert (chisquare(np.bincount(guess, minlength=256)).pvalue > 1e-6) == uniform


@pytest.mark.parametrize("split", [lambda s: split_xor(s, 3), lambda s: split_shamir(s, 3, 3)])
def test_missing_mixed_and_damaged_shares_are_errors(split):
    first, second, third = split(b"the launch code")
    assert b"launch" not in first + second + third
    share = SHARE.unpack(third)
    damaged = SHARE.pack(replace(share, data=bytes([share.data[0] ^ 2]) + share.data[1:]))
    for shares, complaint in [
        ([first, second, second], "needs 3 different shares"),
        ([first, second, split(b"the launch code")[2]], "one split"),
        ([], "one split"),
        ([first, second, damaged], "damaged"),
    ]:
        with pytest.raises(InputError, match=complaint):
            combine(shares)


@pytest.mark.parametrize(
    ("secret", "holders", "threshold"),
    [("text", 3, 2), (b"", 3, 1), (b"", 3, 4), (b"", 2000, 2), (bytes(2**24 + 1), 3, 2)],
    ids=range(5),
)
def test_bad_requests_are_refused(secret, holders, threshold):
    with pytest.raises(InputError):
        split_shamir(secret, holders, threshold)
