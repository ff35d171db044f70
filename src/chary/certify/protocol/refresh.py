"""The refresh, by which a small ring runs a circuit of any depth.

When a ciphertext is down to its last prime, the server adds a random mask to it. The client
decrypts it, applies a public linear map, and encrypts the result afresh. The server then subtracts
the same map of its mask. The card lists every refresh in advance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import UNSET, UnsetType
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
    j is the sum of the slots `take[:, j]`, where −1 stands for zero, each times its `signs`.
    """

    count: int = 1
    stride: int = 1
    real: bool = False
    take: NDArray[np.int32] | None = None
    signs: tuple[Literal[1, -1], ...] | UnsetType = UNSET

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
            terms = np.append(rows, 0)[self.take]
            if self.signs:
                terms *= np.array(self.signs)[:, None]
            rows = terms.sum(axis=0).reshape(-1, rows.shape[1])
        return rows


@dataclass(frozen=True, eq=False)
class Part:
    """Fresh ciphertexts that hold `scale` times `mix` of what was sent at refresh number `source`.

    An earlier source brings back a value that the circuit has left with the client, masked.
    Any terms in `plus` are added.
    """

    source: int
    mix: Mix
    scale: float
    plus: "tuple[Part, ...] | UnsetType" = UNSET

    @property
    def terms(self) -> tuple["Part", ...]:
        return (self, *(self.plus or ()))

    def __call__(self, sent: Callable[[int], SlotRows]) -> SlotRows:
        """The part, given the slots of each refresh by its number."""
        return np.asarray(sum(term.mix(sent(term.source)) * term.scale for term in self.terms))


@dataclass(frozen=True)
class Choice:
    """The client picks one of so many `classes`, by scores that are `unit` apart at best."""

    classes: int
    unit: float

    def __call__(self, rows: SlotRows) -> SlotRows:
        """Slots that are 1 for the class with the best score, and 0 elsewhere."""
        best = np.argmax(rows[0, : self.classes].real * np.sign(self.unit))
        return np.eye(1, rows.shape[1], int(best))


@dataclass(frozen=True, eq=False)
class Refresh:
    """The server sends so many masked `ciphertexts`, and gets `parts` back at `level`.

    With a `choice`, the scores are only blurred, and parts are made of the choice in their place.
    """

    ciphertexts: int
    level: int
    parts: tuple[Part, ...]
    choice: Choice | UnsetType = UNSET


@dataclass(frozen=True, eq=False)
class Rounds:
    """The course of an exchange: the level of its request, and its refreshes in order."""

    level: int
    refreshes: tuple[Refresh, ...]

    @property
    def choosing(self) -> int | None:
        """The number of the refresh at which the client chooses a class, if there is one."""
        return next((i for i, refresh in enumerate(self.refreshes) if refresh.choice), None)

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
                and (not refresh.choice or 2 <= refresh.choice.classes <= parameters.slots)
                and all(self._sound(part, number, parameters) for part in refresh.parts)
                and max(self.sizes(number, parameters)) <= MAX_MESSAGE_BYTES
            ):
                raise InputError(f"refresh {number + 1} is impossible")

    def _sound(self, part: Part, number: int, parameters: Parameters) -> bool:
        terms, slots = part.terms, parameters.slots
        if len(terms) > _MAX_PARTS or not all(0 <= term.source <= number for term in terms):
            return False
        sent = [(term.mix, self.refreshes[term.source]) for term in terms]
        primes = parameters.primes[: self.refreshes[number].level]
        return (
            all(_fits(mix, each.ciphertexts, slots) for mix, each in sent)
            and all(each.ciphertexts == 1 for _, each in sent if each.choice)
            and len({mix.outputs(each.ciphertexts, slots) for mix, each in sent}) == 1
            and encodable(part, parameters.degree, primes, self.choosing)
            and sum(bool(each.choice) for each in self.refreshes) <= 1
        )


def _fits(mix: Mix, ciphertexts: int, slots: int) -> bool:
    take = mix.take
    if mix.signs and (take is None or take.shape[:1] != (len(mix.signs),)):
        return False
    return (mix.count >= 1 and mix.stride >= 1 and mix.count * mix.stride <= slots) and (
        take is None
        or (
            take.ndim == 2
            and take.size > 0
            and take.shape[1] % slots == 0
            and -1 <= take.min() <= take.max() < ciphertexts * slots
        )
    )


def encodable(part: Part, degree: int, primes: tuple[int, ...], choosing: int | None) -> bool:
    """Whether these primes hold the part, whatever the client has decrypted.

    Otherwise SEAL would refuse some values, and the refusal would tell of the secret key.
    """
    sizes = [
        (2 if term.source == choosing else degree * primes[0]) * term.mix.terms * term.scale
        for term in part.terms
    ]
    return all(size > 0 for size in sizes) and 16 * sum(sizes) < math.prod(primes)
