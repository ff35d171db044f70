"""Raw inputs made fit for any monitor: finite, on one scale, and fingerprinted."""

import math
import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from chary.core.checks import require, shaped
from chary.core.compiled import compiled
from chary.core.errors import InputError
from chary.core.randomness import Coins

MAX_FEATURES = 200_000
LIMIT = 1e4  # scaled values are clipped here, so that no sum of squares overflows
_SAMPLE_VALUES = 4_000_000


class Queries(NamedTuple):
    rows: NDArray[np.float32]
    flaws: NDArray[np.float32]  # per row, how many values are not finite, and out of range
    prints: NDArray[np.uint32]  # equal for equal rows
    groups: NDArray[np.int16]
    confidence: NDArray[np.float32]
    doubtful: NDArray[np.bool_]  # the prediction does not tell for sure which group is right

    @property
    def size(self) -> int:
        return len(self.rows)

    def take(self, which: slice | NDArray[Any]) -> "Queries":
        return Queries._make(column[which] for column in self)


class Scaler(Struct, frozen=True, eq=False, dict=True):
    """Centres each feature and divides it by its honest range.

    The range suits pixels and mixed units alike; a standard deviation would magnify the pixels
    that seldom change.
    """

    centre: NDArray[np.float32]
    gain: NDArray[np.float32]
    extremes: NDArray[np.float32]  # each feature's least and greatest honest value
    keys: NDArray[np.uint64]  # secret, so that nobody can disguise a new query as a repeat

    def __post_init__(self) -> None:
        shaped(self.centre, "centre", None)
        require(0 < self.width <= MAX_FEATURES, "the number of features is out of range")
        shaped(self.gain, "gain", self.width)
        shaped(self.extremes, "extremes", 2, self.width)
        shaped(self.keys, "keys", self.width)

    @property
    def width(self) -> int:
        return len(self.centre)

    @classmethod
    def fit(cls, rows: NDArray[np.float32], coins: Coins) -> Self:
        sample = rows[: max(200, _SAMPLE_VALUES // rows.shape[1])]
        sample = np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0)  # NaN goes last
        last = np.maximum(np.isfinite(sample).sum(axis=0) - 1, 0)
        trim = np.minimum(last // 500 + 1, last // 2)  # one wild value must not flatten a feature
        least, low, high, most = (
            np.nan_to_num(sample[place, np.arange(len(last))]).astype(np.float64)
            for place in (0 * last, trim, last - trim, last)
        )
        span = np.where(high > low, high - low, most - least)
        require(span.any(), "The honest inputs are all alike. Calibrate on real, varied traffic.")
        graded = ((sample > least) & (sample < most)).any(axis=0)
        if np.mean(graded & (least == least.min()) & (most == most.max())) > 0.5:
            span[:] = most.max() - least.min()  # pixels have one scale, also where they are dim
        span[span == 0] = np.median(span[span > 0])
        with warnings.catch_warnings(action="ignore"):  # a feature may be missing throughout
            centre = np.nan_to_num(np.nanmean(sample.clip(low, high), axis=0))
        gain = np.minimum(1 / span, 1e30).astype(np.float32)
        extremes = np.array([least, most], np.float32)
        return cls(centre.astype(np.float32), gain, extremes, coins.words(len(span)))

    def apply(
        self, rows: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.uint32]]:
        """The scaled rows, with the centre for a missing value; their flaws; their fingerprints."""
        return _scale(rows.view(np.uint32), *self._writable)

    @cached_property
    def _writable(self) -> tuple[NDArray[Any], ...]:
        return writable([self.centre, self.gain, self.extremes, self.keys])


def writable(arrays: Iterable[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
    """Arrays from a file are read-only, for which Numba would compile everything again."""
    return tuple(np.require(array, requirements="W") for array in arrays)


def as_rows(inputs: ArrayLike, width: int | None = None) -> NDArray[np.float32]:
    """A batch of inputs of any shape as flat rows. Given `width`, a lone input is a batch too."""
    try:
        with np.errstate(over="ignore"), warnings.catch_warnings(action="error"):
            array = np.asarray(inputs, np.float32)
    except (TypeError, ValueError, OverflowError, np.exceptions.ComplexWarning):
        raise InputError(
            "The inputs must be an array of real numbers. For records with categories, "
            "use calibrate_log and observe_records."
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
    return np.require(array.reshape(-1, features), requirements=["C", "W"])


@compiled()
def _scale(
    bits: NDArray[np.uint32],
    centre: NDArray[np.float32],
    gain: NDArray[np.float32],
    extremes: NDArray[np.float32],
    keys: NDArray[np.uint64],
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.uint32]]:
    count, width = bits.shape
    scaled = np.empty((count, width), np.float32)
    least, most = extremes[0], extremes[1]
    flaws, prints = np.empty((count, 2), np.float32), np.empty(count, np.uint32)
    limit, exponent = np.float32(LIMIT), np.uint32(0x7F800000)
    for row in range(count):
        words, out = bits[row], scaled[row]
        values = words.view(np.float32)
        gaps = strays = np.uint32(0)
        for column in range(width):
            absent = words[column] & exponent == exponent
            value = min(max((values[column] - centre[column]) * gain[column], -limit), limit)
            out[column] = np.float32(0) if absent else value
            gaps = np.uint32(gaps + absent)
        total = np.uint64(0)
        for column in range(width):
            stray = (values[column] < least[column]) | (values[column] > most[column])
            strays = np.uint32(strays + stray)
            total += keys[column] * words[column]
        flaws[row, 0], flaws[row, 1] = gaps, strays
        prints[row] = total >> np.uint64(32)  # the top half of a multilinear hash is universal
    return scaled, flaws, prints
