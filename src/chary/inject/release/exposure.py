"""How well appended decoys hide the genuine rows, measured by an attack on the release itself.

Genuine rows crowd together where decoys spread out. So the attacker ranks the rows by how crowded
their surroundings are, and takes the densest ones for genuine. That needs only the table and
its recipe.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np
import scipy

from chary.core.errors import UnsafeParameters
from chary.core.types import Flags, Floats, Indices
from chary.inject.domains.declared import Domain, Range

_SAMPLE_ROWS = 100_000
_MOST_PAIRS = 100
_MOST_GAIN = 0.8  # of the way from a blind guess to certainty: 90% right at α = ½
_FALSE_REFUSAL = 1e-4


def measure_exposure(
    columns: Sequence[Indices],
    domains: Sequence[Domain],
    genuine: Flags,
    uniform: bool,
    *,
    refuse: bool,
) -> float:
    """The genuine share among the densest rows, of which the attacker takes as many as are genuine.

    The rows must be in a random order.
    """
    genuine = genuine[:_SAMPLE_ROWS]
    rows, taken = len(genuine), max(1, int(genuine.sum()))
    sample = [(codes[:rows], domain) for codes, domain in zip(columns, domains, strict=True)]
    crowding = partial(_crowding, planted=1 - taken / rows if uniform else None)
    alone = sum(crowding([column]) for column in sample)
    scores = [alone]
    if len(sample) > 1:
        pairs = sum(map(crowding, islice(combinations(sample, 2), _MOST_PAIRS)))
        scores += [pairs, crowding(sample) + 1e-3 * pairs]
    hits = max(int(genuine[np.argsort(-each, kind="stable")[:taken]].sum()) for each in scores)
    exposure, share = hits / taken, taken / rows
    if (
        refuse
        and exposure - share > _MOST_GAIN * (1 - share)
        and scipy.stats.hypergeom.sf(hits - 1, rows, taken, taken) < _FALSE_REFUSAL
    ):
        raise UnsafeParameters(
            f"These decoys would hide next to nothing: the densest {share:.1%} of the rows are "
            f"{exposure:.1%} genuine, and anyone can find them. Use `replace=True` with an "
            "`epsilon`, declare fewer columns or narrower ranges, or release it knowingly with "
            "`allow_exposed=True`."
        )
    return exposure


def _crowding(columns: Sequence[tuple[Indices, Domain]], planted: float | None) -> Floats:
    """For each row, the log of the number of rows in its cell. Ranges are cut into equal bins.

    `planted` is the share of uniform decoys, whose expected number is taken off. None for mimics.
    """
    rows = len(columns[0][0])
    bins = math.ceil(4 * rows ** (1 / (len(columns) + 2)))
    cells, each_cell = np.zeros(rows, np.int64), float(rows)
    for codes, domain in columns:
        width = -(-domain.size // bins) if isinstance(domain, Range) else 1
        cells = cells * -(-domain.size // width) + codes // width
        each_cell *= width / domain.size
        if cells.max() >= 4 * rows:
            cells = np.unique(cells, return_inverse=True)[1]
    counts = np.bincount(cells)[cells]
    if planted is None:
        # A crowd and its mirror image that differ only by chance give the attacker nothing.
        blur = np.random.default_rng(0).normal(0, 2, rows) / np.sqrt(counts)
        return np.asarray(np.log(counts) + blur)
    decoys = planted * each_cell
    return np.asarray(np.log(np.maximum(counts - 1 - decoys, 0) + (1 + math.sqrt(decoys)) / 4))
