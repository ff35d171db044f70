"""Thresholds that sit on the very values of a column without noise, where no gate can decide.

XGBoost asks whether a count is below 13, and LightGBM whether an amount is above 10⁻³⁵. Such a
threshold can move without changing any answer, if the client never sends a value that it passes.
"""

import math
from dataclasses import replace

import numpy as np
from msgspec import UNSET

from chary.certify.model.network import Affine
from chary.certify.model.schema import SPECK, Schema, is_rounded
from chary.certify.protocol.inputs import Box
from chary.core.types import Flags, Floats

_MOST_DECIMALS = 6
# As shares of the box. Finer steps would be lost in a gate, and soon in single precision.
_FINEST_STEP, _LIFT = 2.0**-15, 2.0**-13


def moved_clear(
    comparisons: Affine, schema: Schema, box: Box, x: Floats, quiet: Flags
) -> tuple[Affine, Schema]:
    """The moved comparisons, and the schema that tells the client which values to send."""
    weights, bias, decimals, lifted = comparisons.weights, comparisons.bias.copy(), [], []
    flagged = {span.start for column, span in schema.spans.items() if column.flags_missing}
    terms = np.count_nonzero(weights, axis=1)
    for column in np.flatnonzero(quiet & (weights == 1).any(axis=0)).tolist():
        own = weights[:, column : column + 1 + (column in flagged)]
        alone = np.count_nonzero(own, axis=1) == terms
        rows = np.flatnonzero(alone & (own[:, 0] == 1))
        # Lifting changes the input itself, so no other comparison may read it.
        exclusive = len(rows) == np.count_nonzero(own[:, 0])
        ends, cells = -bias[rows], x[:, column]
        # An empty cell is sent as one fixed value, which must stay on its side of each threshold.
        room = np.inf
        if column in flagged:
            empty = next(c.fill for c, span in schema.spans.items() if span.start == column)
            room = np.abs(own[rows] @ [empty, 1] - ends).min(initial=np.inf) * quiet[column + 1]
        largest = float(max(abs(box.low[column]), abs(box.high[column])))
        places = next((d for d in range(_MOST_DECIMALS + 1) if is_rounded(cells, d).all()), None)
        if places is not None and (step := 10.0**-places) >= largest * _FINEST_STEP:
            nearest = ends.round(places)
            taken = np.isin(nearest, cells.round(places)) & (np.abs(nearest - ends) < step / 64)
            if taken.any() and room > 0.6 * step:
                # The client may give a value in single precision, which must fall on the same side.
                above = nearest > ends
                alike = above == (nearest.astype(np.float32) > ends)
                bias[rows] = -np.where(alike, nearest + np.where(above, -step, step) / 2, ends)
                decimals.append((column, places))
            continue
        least, at_zero = 2.0 ** math.ceil(math.log2(largest * _LIFT)), np.abs(ends) < SPECK
        harmless = exclusive and room > 2 * least and (at_zero | (np.abs(ends) > least)).all()
        if harmless and at_zero.any() and not cells.all():
            bias[rows] = -np.where(at_zero, np.where(ends < 0, -least, least) / 2, ends)
            lifted.append((column, least))
    stated = replace(schema, decimals=tuple(decimals) or UNSET, lifted=tuple(lifted) or UNSET)
    return Affine(weights, bias), stated
