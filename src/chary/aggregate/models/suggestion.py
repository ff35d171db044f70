"""Bounds that suit a model, as a starting point for a plan."""

import math

import numpy as np

from chary.aggregate.models import tensors

_HEADROOM = 4
# Normalisation statistics start at 0 or 1 and jump to the data's scale in the first round.
_STATISTICS = tensors.MEANS + tensors.VARIANCES
_STATISTICS_BOUND = 256.0


def suggest_bounds(model: object) -> dict[str, float]:
    """Per float tensor, a power of two that is at least 1 and four times its largest value.

    Args:
        model: An array, or a list or dict of arrays, such as a `state_dict`.
    """
    bounds = {}
    for name, array in tensors.flatten(model).items():
        if not tensors.is_whole(array.dtype):
            largest = float(np.abs(array).max(initial=0, where=np.isfinite(array)))
            floor = _STATISTICS_BOUND if name.endswith(_STATISTICS) else 1.0
            bounds[name] = 2.0 ** math.ceil(math.log2(max(floor, _HEADROOM * largest)))
    return bounds
