"""The two loops that NumPy cannot vectorise. Importing this loads Numba."""

import numpy as np
from numpy.typing import NDArray

from chary.core.compiled import compiled


@compiled(error_model="numpy")
def sweep(
    starts: NDArray[np.int64],
    flipped: NDArray[np.int32],
    evidence: NDArray[np.float64],
    odds: NDArray[np.float64],
    messages: NDArray[np.float32],
    expected: NDArray[np.float64],
) -> None:
    """One round of belief propagation, relation by relation, in place.

    Relation r flips the suspects `flipped[starts[r]:starts[r + 1]]`. `odds` are against a suspect
    being in the term. `evidence` and `messages` are biases, P(even) - P(odd), so that no logarithm
    is needed. `expected` receives each relation's bias as all the others predict it.
    """
    for relation in range(len(evidence)):
        product = 1.0
        for edge in range(starts[relation], starts[relation + 1]):
            without = odds[flipped[edge]] * (1.0 - messages[edge]) / (1.0 + messages[edge])
            odds[flipped[edge]] = without
            bias = (without - 1.0) / (without + 1.0)
            messages[edge] = bias if abs(bias) > 1e-6 else 1e-6
            product *= messages[edge]
        expected[relation] = product
        for edge in range(starts[relation], starts[relation + 1]):
            messages[edge] = evidence[relation] * product / messages[edge]
            updated = odds[flipped[edge]] * (1.0 + messages[edge]) / (1.0 - messages[edge])
            odds[flipped[edge]] = min(max(updated, 1e-200), 1e200)


@compiled()
def triangulate(equations: NDArray[np.uint64], unknowns: int) -> bool:
    """Gaussian elimination over GF(2), in place: equation i comes to start at unknown i.

    False if the equations leave some unknown free.
    """
    count, words = equations.shape
    for unknown in range(unknowns):
        word = unknown >> 6
        bit = np.uint64(1) << np.uint64(unknown & 63)
        pivot = equations[unknown, word:]
        for index in range(unknown + 1, count):
            other = equations[index, word:]
            if other[0] & bit:
                if not pivot[0] & bit:
                    for place in range(words - word):
                        pivot[place] ^= other[place]
                for place in range(words - word):
                    other[place] ^= pivot[place]
        if not pivot[0] & bit:
            return False
    return True
