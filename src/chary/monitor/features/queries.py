"""Raw inputs made fit for any detector: finite, and on one scale."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from chary.core.checks import require, shaped
from chary.core.errors import InputError
from chary.core.types import Flags, Singles
from chary.monitor.features.mapping import MAX_FEATURES
from chary.monitor.features.parts import are_pixels

LIMIT = 1e4  # scaled values are clipped here, so that no sum of squares overflows
_SAMPLE_VALUES = 4_000_000

#: What a query lacks in one part: nothing, some numbers, all of it, or a known category.
COMPLETE, PATCHY, MISSING, UNKNOWN = range(4)

Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Queries(NamedTuple):
    rows: Singles
    gaps: NDArray[np.uint8]  # rows x parts
    words: NDArray[Any] | None
    groups: NDArray[np.int16]
    confidence: Singles
    doubtful: Flags  # the prediction does not tell for sure which group is right

    @property
    def size(self) -> int:
        return len(self.rows)


def take(batch: Batch, which: slice | NDArray[Any]) -> Batch:
    """Some rows of a named tuple of arrays."""
    make: Callable[..., Batch] = type(batch)
    return make(*[None if column is None else column[which] for column in batch])


class Scaler(Struct, frozen=True, eq=False):
    """Centres each feature and divides it by its honest range.

    The range suits pixels and mixed units alike; a standard deviation would magnify the pixels
    that seldom change.
    """

    centre: NDArray[np.float32]
    gain: NDArray[np.float32]

    def __post_init__(self) -> None:
        shaped(self.centre, "centre", None)
        require(0 < self.width <= MAX_FEATURES, "the number of features is out of range")
        shaped(self.gain, "gain", self.width)

    @property
    def width(self) -> int:
        return len(self.centre)

    @classmethod
    def fit(cls, rows: Singles) -> Self:
        sample = rows[:: max(1, len(rows) // max(200, _SAMPLE_VALUES // rows.shape[1]))]
        sample = np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0)  # NaN goes last
        last = np.maximum(np.isfinite(sample).sum(axis=0) - 1, 0)
        trim = np.minimum(last // 500 + 1, last // 2)  # one wild value must not flatten a feature
        least, low, high, most = (
            np.nan_to_num(sample[place, np.arange(len(last))]).astype(np.float64)
            for place in (0 * last, trim, last - trim, last)
        )
        span = np.where(high > low, high - low, most - least)
        require(span.any(), "The honest inputs are all alike. Calibrate on real, varied traffic.")
        if are_pixels(sample):
            span[:] = most.max() - least.min()  # they have one scale, also where they are dim
        span[span == 0] = np.median(span[span > 0])
        with warnings.catch_warnings(action="ignore"):  # a feature may be missing throughout
            centre = np.nan_to_num(np.nanmean(sample.clip(low, high), axis=0))
        return cls(centre.astype(np.float32), np.minimum(1 / span, 1e30).astype(np.float32))

    def apply(self, rows: Singles) -> Singles:
        """The scaled rows, with the centre for a missing value."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = rows - self.centre
            scaled *= self.gain
        if not -LIMIT <= scaled.min(initial=0) <= scaled.max(initial=0) <= LIMIT:
            scaled[~np.isfinite(rows)] = 0
            np.nan_to_num(scaled, copy=False).clip(-LIMIT, LIMIT, out=scaled)
        return scaled


def find_gaps(rows: Singles, starts: list[int], categories: Flags) -> NDArray[np.uint8]:
    """What each query lacks in each part, given their `starts` and which are categories."""
    gaps = np.zeros((len(rows), len(categories)), np.uint8)
    finite = np.isfinite(rows)
    if not finite.all():
        gaps[~np.logical_and.reduceat(finite, starts[:-1], axis=1)] = PATCHY
        gaps[~np.logical_or.reduceat(finite, starts[:-1], axis=1)] = MISSING
        gaps[np.isinf(rows[:, starts[:-1]]) & categories] = UNKNOWN
    return gaps


def as_rows(inputs: ArrayLike, width: int | None = None) -> Singles:
    """A batch of inputs of any shape as flat rows. Given `width`, a lone input is a batch too."""
    try:
        with np.errstate(over="ignore"), warnings.catch_warnings(action="error"):
            array = np.asarray(inputs, np.float32)
    except (TypeError, ValueError, OverflowError, np.exceptions.ComplexWarning):
        raise InputError(
            "The inputs must be an array of real numbers, a data frame, a list of records or a "
            "list of texts."
        ) from None
    features = math.prod(array.shape[1:])
    if width is None:
        require(
            array.ndim and 0 < features <= MAX_FEATURES,
            f"The inputs have shape {array.shape}, and need 1 to {MAX_FEATURES:,} features a row.",
        )
    elif features != width:
        if array.size != width and array.shape != (0,):
            raise InputError(
                f"The inputs have shape {array.shape}, but the monitor was calibrated on "
                f"{width:,} features a query."
            )
        features = width
    return np.ascontiguousarray(array.reshape(-1, features))
