"""Where each number of an update goes, and the scale that keeps its sum from wrapping.

An upload has two lanes:

    values  b bits each    | float tensors, in order of name |
    tally   64 bits each   | balance | checksum | weight | metrics ... | integer tensors ... |

`checksum` is the sum of the values, and `balance` brings the tally's own sum to zero. Both
still hold for a sum of uploads, and fail if a single mask does not cancel. Every word is linear
in the update, so an unmasked sum says nothing about its parts.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.aggregate.encoding.task import Task
from chary.aggregate.models.tensors import Slot
from chary.aggregate.planning.plans import EVERY_TENSOR, Plan
from chary.core.errors import InputError
from chary.core.types import Floats

MAX_METRICS = 128
MAX_METRIC_NAME = 128
TALLY_BITS = 64
BALANCE, CHECKSUM, WEIGHT, METRICS = range(4)
_EXACT_IN_FLOAT64 = 2.0**53
_BLOCK = 1 << 15
_CACHE_LINE = 64
_thread = threading.local()


@dataclass(frozen=True)
class Field:
    """A tensor's span in its lane. A value travels as round(value · weight · scale)."""

    slot: Slot
    span: slice
    bound: float
    scale: float


@dataclass(frozen=True)
class Lanes:
    """An update, or a sum of updates, as words that wrap around."""

    values: NDArray[Any]
    tally: NDArray[np.uint64]

    def of(self, field: Field) -> NDArray[Any]:
        """A tensor's words, as signed integers."""
        words = (self.tally if field.slot.whole else self.values)[field.span]
        return words.view(f"<i{words.itemsize}")


class Layout:
    """The layout of an upload under a plan.

    Attributes:
        kept: The model's integer tensors, if privacy keeps them out because they take no noise.
    """

    def __init__(self, plan: Plan, task: Task) -> None:
        if plan.query and task.digest != Task.for_statistics(plan).digest:
            raise InputError("This plan is for statistics. Make one without `columns` to train.")
        self.bits = plan.bits
        self.word = np.dtype("<u4" if self.bits <= 32 else "<u8")
        self.weight_scale = plan.scale(1.0, TALLY_BITS)
        self.metric_scale = plan.scale(plan.metric_bound, TALLY_BITS)
        self.value_count, self.tally_count = 0, METRICS + MAX_METRICS
        self.fields: list[Field] = []
        self.kept: list[Slot] = []
        for slot in task.slots:
            if slot.whole and plan.privacy and task.model:
                self.kept.append(slot)
            elif slot.whole:
                span = slice(self.tally_count, self.tally_count + slot.size)
                self.fields.append(Field(slot, span, *_whole_range(plan, slot)))
                self.tally_count = span.stop
            else:
                span = slice(self.value_count, self.value_count + slot.size)
                self.fields.append(Field(slot, span, *_float_range(plan, slot)))
                self.value_count = span.stop

    @property
    def packed_bytes(self) -> int:
        return self.value_count * self.bits // 8

    @property
    def upload_bytes(self) -> int:
        return self.packed_bytes + self.tally_count * TALLY_BITS // 8

    def zeros(self) -> Lanes:
        return Lanes(_aligned_zeros(self.value_count, self.word), np.zeros(self.tally_count, "<u8"))

    def checksum(self, values: NDArray[Any]) -> int:
        """The sum modulo 2ᵇ, in a word's top bits.

        Lower down, its carries would tell the coordinator how many clients' sums are negative.
        """
        return int(values.sum(dtype=self.word)) % (1 << self.bits) << (TALLY_BITS - self.bits)

    def pack(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """The low b bits of each word: a plane of 32 bits, then 16, then 8, as far as needed."""
        if self.bits == 8 * self.word.itemsize:
            return values.view(np.uint8)
        packed = np.empty(self.packed_bytes, np.uint8)
        for shift, plane in self._planes(packed):
            np.right_shift(values, shift, out=plane, casting="unsafe")
        return packed

    def add_packed(
        self, total: NDArray[Any], packed: NDArray[np.uint8], combine: np.ufunc = np.add
    ) -> None:
        for shift, plane in self._planes(packed):
            if not shift:
                combine(total, plane, total)
                continue
            for span in blocks(len(plane)):
                combine(
                    total[span], np.left_shift(plane[span], shift, dtype=self.word), total[span]
                )

    def _planes(self, packed: NDArray[np.uint8]) -> list[tuple[int, NDArray[Any]]]:
        planes, shift = [], 0
        for width in (32, 16, 8):
            if self.bits & width:
                start, stop = (bits // 8 * self.value_count for bits in (shift, shift + width))
                planes.append((shift, packed[start:stop].view(f"<u{width // 8}")))
                shift += width
        return planes


def upload_bytes(plan: Plan, like: object = None) -> int:
    """The size of one client's masked update.

    Args:
        plan: The federation's plan.
        like: The model. A plan for statistics needs none.
    """
    return Layout(plan, Task.for_statistics(plan) if plan.query else Task(like)).upload_bytes


def blocks(length: int) -> Iterator[slice]:
    """Spans short enough that several passes over one stay in cache."""
    return (slice(start, start + _BLOCK) for start in range(0, length, _BLOCK))


def scratch() -> Floats:
    """This thread's two blocks of room, for one loop at a time.

    Fresh memory would cost a page fault every 512 values, which is more than the arithmetic.
    """
    if not hasattr(_thread, "room"):
        _thread.room = _aligned_zeros(2 * _BLOCK, np.dtype(np.float64)).reshape(2, -1)
    room: Floats = _thread.room
    return room


def _aligned_zeros(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy's own arrays start anywhere in a cache line, so each wide load would touch two."""
    room = np.zeros(count * dtype.itemsize + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + count * dtype.itemsize].view(dtype)


def check_metric_names(names: tuple[str, ...]) -> None:
    if len(names) > MAX_METRICS or any(first >= second for first, second in pairwise(names)):
        raise InputError(f"A round averages at most {MAX_METRICS} metrics, in order of name.")
    if not all(name.isprintable() and len(name.encode()) <= MAX_METRIC_NAME for name in names):
        raise InputError(f"A metric's name is at most {MAX_METRIC_NAME} bytes of printable text.")


def _float_range(plan: Plan, slot: Slot) -> tuple[float, float]:
    if plan.privacy and plan.noise:
        return plan.privacy.clip_norm, plan.noise.steps / plan.privacy.clip_norm
    bound = plan.bounds.get(slot.name, plan.bounds.get(EVERY_TENSOR))
    if bound is None:
        raise InputError(
            f"The plan has no bound for tensor {slot.name!r}. Add one, or '*' for all others."
        )
    return bound, plan.scale(bound, plan.bits)


def _whole_range(plan: Plan, slot: Slot) -> tuple[float, float]:
    """Integers get whatever range keeps their sum exact, and a mean good to 1/32."""
    if plan.query:
        return math.inf, 1.0
    if plan.privacy:
        raise InputError(
            f"Tensor {slot.name!r} holds integers, which take no noise. "
            "With privacy, convert it to floats or leave it out."
        )
    scale = 2.0 ** max(0, math.ceil(math.log2(16 / plan.min_weight)))
    room = _EXACT_IN_FLOAT64 / (plan.tolerance.clients * plan.max_weight * scale)
    return min(room, plan.bounds.get(slot.name, room)), scale
