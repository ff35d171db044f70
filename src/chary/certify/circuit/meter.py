"""The back end that only counts. A value is its level, and the planner reads the bill."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from chary.certify.circuit.backend import PLAINTEXT_CACHE_BYTES, Matrix, Plain, route
from chary.certify.circuit.circuit import Circuit
from chary.certify.circuit.plan import Plan
from chary.certify.ckks.parameters import CONJUGATION, RELINEARIZATION
from chary.certify.protocol.refresh import Choice, Part

# Seconds for each prime at ring 2¹⁵, on a core where a rotation with 23 primes takes 0.3 s.
_ADD, _MULTIPLY_PLAIN, _MULTIPLY, _RESCALE, _ENCODE = 0.1e-3, 0.3e-3, 0.5e-3, 1.1e-3, 0.8e-3
_MASK, _UNMASK = 16e-3, 2.6e-3  # for a ciphertext that is sent, and each prime of one that returns


def switch_seconds(level: float) -> float:
    """The time of one key switch at ring 2¹⁵."""
    return (0.45 * level + 2.7) * level * 1e-3


def ring_factor(degree: int) -> float:
    """The time of an operation in this ring, as a share of its time at ring 2¹⁵."""
    return degree * math.log2(degree) / (15 << 15)


def step_seconds(level: int, switches: float, drop: int) -> float:
    """The time at ring 2¹⁵ of a step on one ciphertext."""
    return switches * switch_seconds(level) + (_MULTIPLY + _RESCALE * drop) * level


def refresh_seconds(sent: int, returned: int, level: int) -> float:
    """The server's time at ring 2¹⁵ for a refresh of so many ciphertexts."""
    return sent * _MASK + returned * _UNMASK * level


class Meter:
    """Counts key switches by step and level, and times the rest."""

    def __init__(self, degree: int) -> None:
        self._degree = degree
        self._other_seconds = 0.0
        self.repeats = 1  # how many times each operation counts
        self.switches: Counter[tuple[int, int]] = Counter()
        self.constants: dict[Hashable, tuple[Plain, int]] = {}
        self.constant_bytes = 0

    def seconds(self, keys: Collection[int] | None = None) -> float:
        """The predicted time with these rotation keys, or with one for every step."""
        total = self._other_seconds
        for (step, level), count in self.switches.items():
            hops = len(route(step, keys)) if step > 0 and keys is not None else 1
            total += count * (hops or math.inf) * switch_seconds(level)
        return total * ring_factor(self._degree)

    def _spend(self, seconds: float, level: int) -> int:
        self._other_seconds += seconds * level * self.repeats
        return level

    def _encode(self, plain: Plain, level: int) -> None:
        if plain.name is None or self.constant_bytes >= PLAINTEXT_CACHE_BYTES:
            self._spend(_ENCODE, level)
        elif plain.name not in self.constants:
            self.constants[plain.name] = plain, level
            self.constant_bytes += 8 * self._degree * level

    def add(self, left: int, right: int) -> int:
        return self._spend(_ADD, left)

    def add_plain(self, value: int, plain: Plain) -> int:
        self._encode(plain, value)
        return self._spend(_ADD, value)

    def multiply_plain(self, value: int, plain: Plain) -> int:
        self._encode(plain, value)
        return self._spend(_MULTIPLY_PLAIN, value)

    def apply(self, matrix: Matrix, values: Sequence[int]) -> Iterator[int]:
        for row in matrix.rows():
            for plain in filter(None, row):
                self._spend(_ADD, self.multiply_plain(values[0], plain))
            yield values[0]

    def multiply(self, left: int, right: int) -> int:
        self.switches[RELINEARIZATION, left] += self.repeats
        return self._spend(_MULTIPLY, left)

    def rotate(self, value: int, step: int) -> int:
        self.switches[step, value] += self.repeats
        return value

    def conjugate(self, value: int) -> int:
        return self.rotate(value, CONJUGATION)

    def rescale(self, value: int, primes: int) -> int:
        return self._spend(_RESCALE * primes, value) - primes

    def lower(self, value: int, primes: int) -> int:
        return value - primes

    def refresh(self, sent: Sequence[list[int]], part: Part, level: int) -> list[int]:
        masked = len(sent[part.source])
        count = part.mix.outputs(masked, self._degree // 2)
        self._other_seconds += refresh_seconds(
            masked * (part.source == len(sent) - 1), count, level
        )
        return [level] * count

    def choose(self, scores: list[int], choice: Choice) -> list[int]:
        return scores


def measure(plan: Plan) -> Meter:
    """Run the circuit on the counting back end."""
    layout, meter = plan.layout, Meter(plan.chain.parameters.degree)
    circuit = Circuit(plan, meter)
    request = [plan.chain.rounds.level] * layout.packing.ciphertexts
    noise = np.zeros((layout.samples, 0))
    if plan.chain.pauses:
        circuit.simulate(meter, request, noise)
        return meter
    first = circuit.first_layer(request)
    results = circuit.batches(first, range(1), noise)
    if layout.batches > 1:
        meter.repeats = layout.batches - 1
        circuit.batches(first, range(1, 2), noise)
        meter.repeats = 1
    circuit.finish(results, None)
    return meter
