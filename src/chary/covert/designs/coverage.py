"""Which labs and batches have too few canaries or twins for a cheat to be caught."""

import math

import numpy as np

from chary.core.types import Flags
from chary.covert.designs.record import Design
from chary.covert.options.request import Request

_FEWEST = 4  # a batch's offset absorbs one, and two or three often miss invented results
_NAMED = 4


def fewest_compared(request: Request, batches: int, two_valued: bool = False) -> int:
    """The canaries of one lab and batch, or a batch's twins, that a check needs."""
    level = request.false_alarm / (request.labs * batches)
    if request.exact:
        return 1
    if (rate := request.flip_rate) is not None:
        return max(_FEWEST, math.ceil(math.log(level, 2 * rate * (1 - rate))))
    if request.noise is not None and not two_valued:
        return _FEWEST
    # A test of signs cannot reach the level with fewer, and real results give one sign a pair.
    return math.ceil(math.log2(4 / level)) * (1 if two_valued else 2)


def unchecked(study: Design, known: Flags | None = None, two_valued: bool = False) -> str | None:
    """A warning, if the study has checks. `known` rows have every result that a check needs."""
    if not len(study.reference.rows) and not len(study.twins):
        return None
    known = np.full(len(study.rows), True) if known is None else known
    request, canaries = study.request, study.canaries[known[study.canaries]]
    pairs = study.twins.reshape(-1, 2)
    twins = np.bincount(study.batch_of[pairs[known[pairs].all(axis=1), 0]], None, study.batches)
    counts = np.zeros((study.batches, study.labs), np.intp)
    np.add.at(counts, (study.batch_of[canaries], study.lab_of[canaries]), 1)
    needed = fewest_compared(request, study.batches, two_valued)
    names = [
        f"lab {lab + 1}" + f" in batch {batch + 1}" * (study.batches > 1)
        for batch, lab in np.argwhere(np.maximum(counts, twins[:, None]) < needed).tolist()
    ]
    if not names:
        return None
    listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    declared = request.noise is not None or request.flip_rate is not None
    lacking = len(study.canaries) - len(canaries)
    return (
        f"Too few canaries or cross-checks to catch altered results from: {listed}. "
        f"Each needs {needed}{'' if declared else ', as no noise was declared'}."
    ) + f" Your result or the lab's is missing for {lacking:,} of the canaries." * (lacking > 0)
