"""The refresh, by which a small ring runs a circuit of any depth.

When a ciphertext is down to its last prime, the server adds a random mask to it. The client
decrypts it, applies a public linear map, and encrypts the result afresh. The server then subtracts
the same map of its mask. The card lists every refresh in advance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from chary.certify.ckks.parameters import Parameters
from chary.core.errors import InputError

V = TypeVar("V")
SlotRows = NDArray[Any]  # the slots of several ciphertexts, one a row

MAX_REFRESHES = 256
MAX_MESSAGE_BYTES = 256 << 20
_MAX_PARTS = 8


@dataclass(frozen=True, eq=False)
class Mix:
    """A public linear map on slots. It may show a model's shape, but none of its contents.

    Slot i first becomes the sum of `count` slots, `stride` apart and starting at i, within its own
    ciphertext. With `real`, its conjugate is added. Rotations can do that much on the server.

    Only a client can do `take`. It numbers the slots of all the ciphertexts in a row, and output
    j is the sum of the slots `take[:, j]`, where −1 stands for zero.
    """

    count: int = 1
    stride: int = 1
    real: bool = False
    take: NDArray[np.int32] | None = None

    def summed(self, value: V, add: Callable[[V, V], V], rotate: Callable[[V, int], V]) -> V:
        """The sum over `count` slots, in about log₂(count) rotations."""
        total, done = value, 1
        for bit in f"{self.count:b}"[1:]:
            total, done = add(total, rotate(total, done * self.stride)), 2 * done
            if bit == "1":
                total, done = add(value, rotate(total, self.stride)), done + 1
        return total

    @property
    def rotations(self) -> list[int]:
        """The steps by which `summed` rotates."""
        steps: list[int] = []
        self.summed(None, lambda *_: None, lambda _, step: steps.append(step))
        return steps

    @property
    def terms(self) -> int:
        """The most slots that one output adds up, conjugates aside."""
        return self.count * (1 if self.take is None else len(self.take))

    def outputs(self, ciphertexts: int, slots: int) -> int:
        return ciphertexts if self.take is None else self.take.shape[1] // slots

    def __call__(self, rows: SlotRows) -> SlotRows:
        rows = self.summed(rows, np.add, lambda value, step: np.roll(value, -step, axis=1))
        if self.real:
            rows = 2 * rows.real
        if self.take is not None:
            rows = np.append(rows, 0)[self.take].sum(axis=0).reshape(-1, rows.shape[1])
        return rows


@dataclass(frozen=True, eq=False)
class Part:
    """Fresh ciphertexts that hold `scale` times `mix` of what was sent at refresh number `source`.

    An earlier source brings back a value that the circuit has left with the client, masked.
    """

    source: int
    mix: Mix
    scale: float

    def __call__(self, rows: SlotRows) -> SlotRows:
        return self.mix(rows) * self.scale


@dataclass(frozen=True, eq=False)
class Refresh:
    """The server sends so many masked `ciphertexts`, and gets `parts` back at `level`."""

    ciphertexts: int
    level: int
    parts: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class Rounds:
    """The course of an exchange: the level of its request, and its refreshes in order."""

    level: int
    refreshes: tuple[Refresh, ...]

    def returned(self, number: int, slots: int) -> list[int]:
        """The number of ciphertexts in each part of a refresh."""
        return [
            part.mix.outputs(self.refreshes[part.source].ciphertexts, slots)
            for part in self.refreshes[number].parts
        ]

    def sizes(self, number: int, parameters: Parameters) -> tuple[int, int]:
        """The bytes of ciphertext that a refresh sends to the client, and back."""
        refresh = self.refreshes[number]
        return (
            refresh.ciphertexts * parameters.ciphertext_bytes(1),
            sum(self.returned(number, parameters.slots)) * parameters.fresh_bytes(refresh.level),
        )

    def check(self, parameters: Parameters) -> None:
        """Refuse rounds that a client could not answer, or could answer only for some values."""
        if not (1 <= self.level <= parameters.top and len(self.refreshes) <= MAX_REFRESHES):
            raise InputError("the rounds are impossible")
        for number, refresh in enumerate(self.refreshes):
            if not (
                refresh.ciphertexts >= 1
                and 2 <= refresh.level <= parameters.top
                and 1 <= len(refresh.parts) <= _MAX_PARTS
                and all(
                    0 <= part.source <= number
                    and _fits(part.mix, self.refreshes[part.source].ciphertexts, parameters.slots)
                    and encodable(part, parameters.degree, parameters.primes[: refresh.level])
                    for part in refresh.parts
                )
                and max(self.sizes(number, parameters)) <= MAX_MESSAGE_BYTES
            ):
                raise InputError(f"refresh {number + 1} is impossible")


def _fits(mix: Mix, ciphertexts: int, slots: int) -> bool:
    take = mix.take
    return (mix.count >= 1 and mix.stride >= 1 and mix.count * mix.stride <= slots) and (
        take is None
        or (
            take.ndim == 2
            and take.size > 0
            and take.shape[1] % slots == 0
            and -1 <= take.min() <= take.max() < ciphertexts * slots
        )
    )


def encodable(part: Part, degree: int, primes: tuple[int, ...]) -> bool:
    """Whether these primes hold the part, whatever the client has decrypted.

    Otherwise SEAL would refuse some values, and the refusal would tell of the secret key.
    """
    largest = degree * primes[0] * part.mix.terms * part.scale
    return 0 < 16 * largest < math.prod(primes)
