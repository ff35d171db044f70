"""What a lab can do to a masked sheet of three pivots a row, knowing none of the secrets."""

import numpy as np

from chary.covert.space import bits

_KEY_BITS = 40


def pair_sums_to_a_relation(rng, sheet, factors, limit):
    """How many sums of two rows it takes to find four rows whose XOR is nearly zero.

    None if `limit` sums find none. Two sums that agree on a few factors are compared in full.
    """
    keys = bits.pack(bits.unpack(sheet, factors)[:, rng.choice(factors, _KEY_BITS, replace=False)])
    pairs = rng.integers(len(sheet), size=(limit, 2))
    sums = bits.xor_rows(keys, pairs)[:, 0]
    order = np.argsort(sums, kind="stable")
    met = np.flatnonzero(np.diff(sums[order]) == 0)
    fours = np.hstack([pairs[order[met]], pairs[order[met + 1]]])
    distinct = np.diff(np.sort(fours)).all(axis=1)
    related = distinct & (bits.weights(bits.xor_rows(sheet, fours)) < factors / 8)
    return int(order[met + 1][related].min()) + 1 if related.any() else None
