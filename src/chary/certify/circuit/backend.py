"""The slot-vector interface that the circuit is written against, and its unencrypted back end."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from chary.certify.ckks.parameters import Parameters
from chary.certify.protocol.refresh import Choice, Part
from chary.core.types import Floats

V = TypeVar("V")

PLAINTEXT_CACHE_BYTES = 2 << 30


class Plain(NamedTuple):
    """Unencrypted slots, as a pattern to repeat. Named ones are the same in every request."""

    name: Hashable
    make: Callable[[], NDArray[Any]]


class Matrix(NamedTuple):
    """Rows of plaintexts, one for each of some ciphertexts. None stands for zero."""

    name: Hashable
    rows: Callable[[], Iterator[list[Plain | None]]]


class Backend(Protocol[V]):
    """Arithmetic on vectors of slots. No operation changes its operands."""

    def add(self, left: V, right: V) -> V: ...

    def add_plain(self, value: V, plain: Plain) -> V: ...

    def multiply_plain(self, value: V, plain: Plain) -> V: ...

    def apply(self, matrix: Matrix, values: Sequence[V]) -> Iterator[V]:
        """For each row, the sum of its plaintexts times the values."""

    def multiply(self, left: V, right: V) -> V: ...

    def rotate(self, value: V, step: int) -> V:
        """Slot i receives slot i + step."""

    def conjugate(self, value: V) -> V: ...

    def rescale(self, value: V, primes: int) -> V:
        """Divide by the last `primes` primes, and drop them."""

    def lower(self, value: V, primes: int) -> V:
        """Drop the last `primes` primes without dividing."""


class Simulation(Backend[V], Protocol[V]):
    """A back end that plays the client too. Under encryption, a real client splits the refresh."""

    def refresh(self, sent: Sequence[list[V]], part: Part, level: int) -> list[V]:
        """One part of a refresh, from the ciphertexts that each refresh so far has sent."""

    def choose(self, scores: list[V], choice: Choice) -> list[V]: ...


def route(step: int, keys: Iterable[int]) -> list[int]:
    """Rotations with keys that add up to `step`, or none at all if the keys do not reach it."""
    hops: list[int] = []
    for key in sorted((key for key in keys if key > 0), reverse=True):
        count, step = divmod(step, key)
        hops += [key] * count
    return [] if step else hops


class Slots(NamedTuple):
    values: Floats
    level: int


class Rehearsal:
    """The circuit in NumPy: the same slots and primes, without encryption and its noise."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._patterns: dict[Hashable, Floats] = {}

    def fresh(self, pattern: Floats, level: int) -> Slots:
        return Slots(np.tile(pattern, self._parameters.slots // len(pattern)), level)

    def _with_plain(self, operation: np.ufunc, value: Slots, plain: Plain) -> Slots:
        pattern = self._patterns.get(plain.name)
        if pattern is None:
            pattern = plain.make().real
            if plain.name is not None:
                self._patterns[plain.name] = pattern
        rows = value.values.reshape(-1, len(pattern))
        return Slots(operation(rows, pattern).ravel(), value.level)

    def add(self, left: Slots, right: Slots) -> Slots:
        return Slots(left.values + right.values, left.level)

    def add_plain(self, value: Slots, plain: Plain) -> Slots:
        return self._with_plain(np.add, value, plain)

    def multiply_plain(self, value: Slots, plain: Plain) -> Slots:
        return self._with_plain(np.multiply, value, plain)

    def apply(self, matrix: Matrix, values: Sequence[Slots]) -> Iterator[Slots]:
        """One small matrix product for each slot of the patterns, on all its repeats at once."""
        if matrix.name not in self._patterns:
            rows = [[plain and plain.make() for plain in row] for row in matrix.rows()]
            assert rows[0][0] is not None
            zeros = np.zeros_like(rows[0][0])
            full = np.array([[zeros if each is None else each for each in row] for row in rows])
            self._patterns[matrix.name] = np.ascontiguousarray(full.transpose(2, 0, 1))
        weights = self._patterns[matrix.name]
        inputs = np.stack([value.values for value in values]).reshape(len(values), -1, len(weights))
        outputs = weights @ np.ascontiguousarray(inputs.transpose(2, 0, 1))
        return (Slots(row.ravel(), values[0].level) for row in outputs.transpose(1, 2, 0))

    def multiply(self, left: Slots, right: Slots) -> Slots:
        return Slots(left.values * right.values, left.level)

    def rotate(self, value: Slots, step: int) -> Slots:
        return Slots(np.concatenate((value.values[step:], value.values[:step])), value.level)

    def conjugate(self, value: Slots) -> Slots:
        return value

    def rescale(self, value: Slots, primes: int) -> Slots:
        values, level = value
        for _ in range(primes):
            level -= 1
            values = values * (1 / self._parameters.primes[level])
        return Slots(values, level)

    def lower(self, value: Slots, primes: int) -> Slots:
        return Slots(value.values, value.level - primes)

    def refresh(self, sent: Sequence[list[Slots]], part: Part, level: int) -> list[Slots]:
        # A slot this large wraps around the last prime, which leaves its whole ciphertext random.
        wrapping = self._parameters.slots * self._parameters.primes[0]

        def seen(number: int) -> Floats:
            rows = np.stack([value.values for value in sent[number]])
            rows[~(np.abs(rows).max(axis=1) < wrapping)] = np.nan
            return rows

        return [Slots(row, level) for row in part(seen)]

    def choose(self, scores: list[Slots], choice: Choice) -> list[Slots]:
        return [Slots(choice(scores[0].values[None])[0], 1)]
