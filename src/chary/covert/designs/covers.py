"""The rows of one learning round under each cover."""

import numpy as np
from numpy.typing import NDArray

from chary.core.randomness import Coins
from chary.covert import decoders, masked
from chary.covert.decoders import junta
from chary.covert.learning.probes import sparse_probes
from chary.covert.planning.plans import Plan, shape
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.rules import Space

Members = NDArray[np.int32]


def draw_round(
    coins: Coins, plan: Plan, space: Space, suspects: NDArray[np.intp]
) -> tuple[Packed, Members]:
    """`plan.rows` rows, and for each relation the numbers of its rows."""
    factors = len(space.factors)
    if plan.masking is not None:
        return masked.build(coins, plan.masking, factors, suspects)
    rows = space.draw(coins, plan.rows)
    if plan.cover == "uniform":
        return rows, np.empty((0, 1), np.int32)
    return rows, split(rows, _probes(coins, plan, factors, suspects), plan.width)


def split(rows: Packed, probes: Packed, width: int) -> Members:
    """Overwrite uniform `rows` so that each run of `width` rows XORs to a probe.

    This is secret sharing: any width - 1 rows of a run stay independent and uniform, whatever the
    probe (Holmgren and Jawale 2023). Dealing the rows in turn gives a run to different labs.
    """
    members = np.arange(len(probes) * width, dtype=np.int32).reshape(-1, width)
    rows[members[:, -1]] = bits.xor_rows(rows, members[:, :-1]) ^ probes
    return members


def _probes(coins: Coins, plan: Plan, factors: int, suspects: NDArray[np.intp]) -> Packed:
    count = plan.rows // plan.width
    if plan.request.junta:
        return junta.probes(coins, count, plan.request.junta, factors, suspects)
    if plan.probing is not None:
        return decoders.draw_probes(coins, plan.probing, factors, suspects)
    degree, terms = shape(plan.request)
    return sparse_probes(
        coins,
        count,
        factors,
        suspects=suspects.tolist(),
        max_degree=degree,
        max_terms=terms,
        relation_size=plan.width,
    )
