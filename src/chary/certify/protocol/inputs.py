"""The inputs that a service accepts, and how a request holds them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.types import Floats

MAX_REQUEST_CIPHERTEXTS = 64


@dataclass(frozen=True, eq=False)
class Box:
    """The inputs that a service accepts."""

    low: Floats
    high: Floats

    def __post_init__(self) -> None:
        if self.low.ndim != 1 or self.low.shape != self.high.shape:
            raise InputError("the box needs a low and a high end for each input")
        with np.errstate(all="ignore"):
            if not (np.isfinite(self.half_widths + self.centre) & (self.half_widths > 0)).all():
                raise InputError("the box must be finite, with each low end below its high end")

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def half_widths(self) -> Floats:
        return (self.high - self.low) / 2

    def outside(self, x: Floats) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
        return (x < self.low) | (x > self.high)

    def scaled(self, x: Floats) -> Floats:
        """`x` in coordinates where the box is [−1, 1]."""
        return (x - self.centre) / self.half_widths


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def is_power_of_two(number: int) -> bool:
    return number > 0 and number == power_of_two_from(number)


@dataclass(frozen=True)
class Packing:
    """How a request holds the input: `terms` runs of `period` slots, each repeating `lanes` inputs.

    The first layer takes `lanes` diagonals, and then adds up the runs.
    """

    ciphertexts: int
    terms: int
    period: int
    lanes: int

    def __post_init__(self) -> None:
        if not (
            1 <= self.ciphertexts <= MAX_REQUEST_CIPHERTEXTS
            and all(map(is_power_of_two, (self.terms, self.period, self.lanes)))
            and self.lanes <= self.period
        ):
            raise InputError("the request's packing is impossible")

    @property
    def capacity(self) -> int:
        return self.ciphertexts * self.terms * self.lanes

    def features(self, ciphertext: int) -> NDArray[np.int64]:
        """The input that each slot of the pattern holds. Those past the last input hold 0."""
        slot = np.arange(self.terms * self.period)
        return (ciphertext * self.terms + slot // self.period) * self.lanes + slot % self.lanes

    def pack(self, x: Floats) -> list[Floats]:
        padded = np.pad(x, (0, self.capacity - len(x)))
        return [padded[self.features(index)] for index in range(self.ciphertexts)]
