"""An exact parity from uniform rows, by linear algebra over GF(2)."""

import numpy as np
from numpy.typing import NDArray

from chary.core.types import Indices
from chary.covert.decoders.peeling import tamed
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term

_SURPLUS = 20  # a wrong answer satisfies this many spare equations once in a million
_ATTEMPTS = 8


def rows_needed(suspects: int) -> int:
    """Twice the surplus, so that a few experiments may fail."""
    return suspects + 1 + 2 * _SURPLUS


def decode(
    rows: Packed, results: NDArray[np.float64], factors: int, suspects: Indices
) -> list[Term]:
    """The parity of suspects that a batch of the rows obeys without exception, if there is one."""
    from chary.covert.decoders.kernels import triangulate

    measured = ~np.isnan(results)
    values = tamed(results[measured])
    # The unknowns are the suspects and the term's sign; the last column is the result.
    columns = bits.transpose(rows[measured], factors)[suspects]
    constant, high = bits.pack(np.stack([np.ones(len(values), bool), values > values.mean()]))
    equations = bits.transpose(np.vstack([columns, constant, high]), len(values))
    unknowns = len(suspects) + 1
    batch = unknowns + _SURPLUS
    # One falsified result spoils a batch, so spare rows buy further tries.
    for start in range(0, len(values) - batch + 1, batch)[:_ATTEMPTS]:
        system = equations[start : start + batch].copy()
        if triangulate(system, unknowns) and not system[unknowns:].any():
            term = tuple(sorted(suspects[_substitute(system, unknowns)[:-1]].tolist()))
            return [term] if term else []
    return []


def _substitute(triangle: Packed, unknowns: int) -> NDArray[np.bool_]:
    solution = bits.mask([unknowns], unknowns + 1)
    for unknown in reversed(range(unknowns)):
        if bits.weights(triangle[unknown] & solution) & 1:
            solution[unknown >> 6] |= np.uint64(1 << (unknown & 63))
    return np.asarray(bits.unpack(solution, unknowns) == 1)
