"""Thresholds that sit on the very values of a column without noise, where no gate can decide.

XGBoost asks whether a count is below 13, and LightGBM whether an amount is above 10⁻³⁵. Such a
threshold can move without changing any answer, if the client never sends a value that it passes.
"""

import math

import numpy as np

from chary.certify.model.network import Affine
from chary.certify.model.schema import SPECK, is_rounded
from chary.certify.protocol.inputs import Box
from chary.core.types import Flags, Floats

_MOST_DECIMALS = 6
# As shares of the box. Finer steps would be lost in a gate, and soon in single precision.
_FINEST_STEP, _LIFT = 2.0**-15, 2.0**-13


def moved_clear(
    comparisons: Affine, box: Box, x: Floats, quiet: Flags
) -> tuple[Affine, tuple[tuple[int, int], ...], tuple[tuple[int, float], ...]]:
    """The moved comparisons, and the `decimals` and `lifted` inputs that the schema must state."""
    weights, bias, decimals, lifted = comparisons.weights, comparisons.bias.copy(), [], []
    single = (np.count_nonzero(weights, axis=1) == 1) & (weights.sum(axis=1) == 1)
    for column in np.flatnonzero(quiet & weights[single].any(axis=0)).tolist():
        rows = np.flatnonzero(single & (weights[:, column] == 1))
        ends, cells = -bias[rows], x[:, column]
        largest = float(max(abs(box.low[column]), abs(box.high[column])))
        places = next((d for d in range(_MOST_DECIMALS + 1) if is_rounded(cells, d).all()), None)
        if places is not None and 10.0**-places >= largest * _FINEST_STEP:
            step, nearest = 10.0**-places, ends.round(places)
            if (np.isin(nearest, cells.round(places)) & (np.abs(nearest - ends) < step / 64)).any():
                # The client may give a value in single precision, which must fall on the same side.
                above = nearest > ends
                alike = above == (nearest.astype(np.float32) > ends)
                bias[rows] = -np.where(alike, nearest + np.where(above, -step, step) / 2, ends)
                decimals.append((column, places))
            continue
        least, at_zero = 2.0 ** math.ceil(math.log2(largest * _LIFT)), np.abs(ends) < SPECK
        if at_zero.any() and not cells.all() and (at_zero | (np.abs(ends) > least)).all():
            bias[rows] = -np.where(at_zero, np.where(ends < 0, -least, least) / 2, ends)
            lifted.append((column, least))
    return Affine(weights, bias), tuple(decimals), tuple(lifted)
