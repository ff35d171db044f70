"""What every estimator returns, and the sampling arithmetic that they share."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import scipy
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.core.types import Floats
from chary.inject.domains import arguments

Quantity = TypeVar("Quantity", float, Floats)

ANY_DECOYS = "blind, against any decoys"

# A fixed count of decoys removes variance. The removal is estimated, so it stops at this share.
_LEAST_VARIANCE_LEFT = 0.02


@dataclass(frozen=True)
class Estimate(Generic[Quantity]):
    """A property of the genuine records, with an interval for each of its entries.

    Args:
        value: The estimate. None where the data cannot identify it, and `notes` then says why.
        low: The lower end of the interval.
        high: The upper end of the interval.
        confidence: The level of each interval.
        method: How it was found.
        notes: What to know before relying on it.
    """

    value: Quantity | None
    low: Quantity
    high: Quantity
    confidence: float
    method: str
    notes: tuple[str, ...] = ()

    @property
    def identifiable(self) -> bool:
        """Whether there is a `value`."""
        return self.value is not None


def unit_weights(weights: ArrayLike | None, records: int) -> Floats:
    """Survey weights that sum to 1."""
    if weights is None:
        return np.full(records, 1 / records)
    checked = arguments.masses(weights, "The weights", records)
    checked = checked / float(checked.max())
    return checked / float(checked.sum())


def effective_records(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(1 / (weights @ weights))


def least_genuine_weight(weights: Floats, genuine: float) -> float:
    """The genuine records' share of the weight, if the decoys are the heaviest rows."""
    if genuine == 1 or weights.min() == weights.max():
        return genuine
    records = len(weights)
    expected = (1 - genuine) * records
    # Chance may add to their number, which the sampling error allows for only at an average weight.
    most = math.ceil(expected + 2 * math.sqrt(genuine * expected))
    surplus = (np.sort(weights)[::-1][:most] - 1 / records).cumsum()
    return max(genuine - float(surplus.max()), 1e-12)


def critical_value(confidence: float, weights: Floats, parameters: int = 1) -> float:
    """Standard errors to each side: Student's quantile, corrected for the fitted `parameters`."""
    records = effective_records(weights)
    if np.count_nonzero(weights) <= parameters:
        raise InputError(
            f"An interval needs more than {parameters} record(s), "
            f"but there are {np.count_nonzero(weights)}."
        )
    freedom = max(records - parameters, 1)
    return float(scipy.special.stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(records / freedom))


def fixed_count_factor(
    variance: Floats | float, genuine: float, gap: Floats | float, records: float
) -> Floats:
    """The part of a record's `variance` that is left when the number of decoys is fixed.

    Chance in that number contributes α(1 - α)·gap², with `gap` between the two kinds' means. The
    gap is itself an estimate, so it is taken a standard error smaller.
    """
    standard = np.abs(gap) / np.sqrt(np.maximum(variance, 1e-300))
    least = np.maximum(standard - 1 / (genuine * math.sqrt(records)), 0)
    return np.asarray(np.maximum(1 - genuine * (1 - genuine) * least**2, _LEAST_VARIANCE_LEFT))
