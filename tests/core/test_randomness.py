from collections import Counter

import numpy as np
from scipy import stats

from chary.core.randomness import Coins

LEVEL = 1e-6  # a correct generator fails each test once in a million seeds


def test_the_stream_is_aes_256_in_counter_mode():
    # AES-256 of a zero block under a zero key.
    assert Coins.from_key(bytes(32)).token(16).hex() == "dc95c078a2408989ad48a21492842087"
    assert Coins._seeded(1).octets(200_001).tobytes() == Coins._seeded(1).token(200_001)


def test_fresh_generators_differ():
    assert Coins().token() != Coins().token()


def test_distributions():
    coins = Coins._seeded(2)
    assert stats.kstest(coins.uniform((200, 100)).ravel(), "uniform").pvalue > LEVEL
    assert stats.kstest(coins.normal(20_000), "norm").pvalue > LEVEL
    assert stats.binomtest(int(coins.bits((101, 99)).sum()), 9999).pvalue > LEVEL
    orders = Counter(tuple(coins.permutation(3)) for _ in range(3000))
    assert len(orders) == 6
    assert stats.chisquare(list(orders.values())).pvalue > LEVEL


def test_integers_have_none_of_the_bias_of_a_plain_remainder():
    coins, bound = Coins._seeded(3), 3 << 61

    def p_value(values):
        return stats.chisquare(np.bincount((values >> 61).astype(int))).pvalue

    assert p_value(coins.integers(bound, 20_000)) > LEVEL
    assert p_value(coins.words(20_000) % np.uint64(bound)) < LEVEL
