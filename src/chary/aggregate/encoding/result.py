"""From the unmasked sum back to users' arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.aggregate.encoding.layout import (
    CHECKSUM,
    METRICS,
    WEIGHT,
    Field,
    Lanes,
    Layout,
    blocks,
    scratch,
)
from chary.aggregate.encoding.task import WORDS, Task
from chary.aggregate.errors import Aborted
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.statistics.summary import Summary, summary_of
from chary.core.errors import InputError


@dataclass(frozen=True)
class Tally:
    """An unmasked sum, with all that is needed to read it."""

    plan: Plan
    task: Task
    layout: Layout
    lanes: Lanes
    metric_names: tuple[str, ...]
    included: tuple[int, ...]


class Result:
    """What the coordinator learns from a round. Get it from `Coordinator.result`.

    Attributes:
        included: Positions on the roster of the clients that are in the sum.
        weight: Their total weight.
        metrics: The weighted mean of each metric.
        errors: For each tensor's name, the most that rounding has moved a value of its mean,
            before that is put in the tensor's own type. An integer's mean is rounded to a whole.
        error: The largest of those among the float tensors, or 0 if there are none.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        words = tally.lanes.tally.view("<i8")
        self.included = list(tally.included)
        self.weight = int(words[WEIGHT]) / tally.layout.weight_scale
        self.metrics = {
            name: int(words[position]) / tally.layout.metric_scale / self.weight
            for position, name in enumerate(tally.metric_names, METRICS)
        }
        rounding = 0.5 * len(self.included) / self.weight
        if tally.plan.privacy:  # Clients then round towards zero.
            rounding *= 2
        self.errors = {
            field.slot.name: rounding / field.scale + 0.5 * field.slot.whole
            for field in tally.layout.fields
        }
        floats = [field.slot.name for field in tally.layout.fields if not field.slot.whole]
        self.error = max((self.errors[name] for name in floats), default=0.0)

    @cached_property
    def summary(self) -> Summary:
        """Under a plan for statistics, the statistics."""
        if not self._tally.plan.query:
            raise InputError("Only a plan with `columns` gives a summary.")
        return summary_of(self._tally.plan, self.sum[WORDS])

    @cached_property
    def mean(self) -> Any:
        """The weighted mean, in the updates' structure and types. Integers are rounded."""
        means = {field.slot.name: self._mean(field) for field in self._tally.layout.fields}
        means |= {name: array.copy() for name, array in self._kept().items()}
        return tensors.rebuild(self._tally.task.structure, means)

    @cached_property
    def sum(self) -> Any:
        """The weighted sum, in the updates' structure, as float64 or, if exact, int64 arrays."""
        sums = {field.slot.name: self._sum(field) for field in self._tally.layout.fields}
        count = len(self.included)
        sums |= {name: np.asarray(count * a.astype(np.int64)) for name, a in self._kept().items()}
        return tensors.rebuild(self._tally.task.structure, sums, native=False)

    def _kept(self) -> tensors.Arrays:
        model = self._tally.task.model or {}
        return {slot.name: model[slot.name] for slot in self._tally.layout.kept}

    def _mean(self, field: Field) -> NDArray[Any]:
        slot, model = field.slot, self._tally.task.model
        words, mean = self._tally.lanes.of(field), np.empty(slot.size, slot.dtype)
        start = model[slot.name].reshape(-1) if model else None
        buffers = scratch()
        try:
            with np.errstate(over="raise"):
                for span in blocks(slot.size):
                    block, spare = buffers[:, : len(words[span])]
                    block[:] = words[span]
                    block /= field.scale * self.weight
                    if slot.whole:
                        block, spare = np.rint(block).astype(np.int64), spare.view(np.int64)
                    if start is not None:
                        spare[:] = start[span]
                        block += spare
                    mean[span] = block
        except FloatingPointError:
            raise Aborted(f"The mean of {slot.name!r} is too large for {slot.dtype}.") from None
        if start is not None and _holds_variances(slot.name, start):
            mean[mean < 0] = 0  # Noise or rounding can cross zero, and the network would give NaN.
        return mean.reshape(slot.shape)

    def _sum(self, field: Field) -> NDArray[Any]:
        if self._tally.plan.query:
            return self._tally.lanes.of(field)
        total: NDArray[Any] = self._tally.lanes.of(field) / field.scale
        if model := self._tally.task.model:
            total += self.weight * model[field.slot.name].reshape(-1).astype(np.float64)
        exact = field.slot.whole and not (total % 1).any() and (np.abs(total) <= 2.0**53).all()
        return (total.astype(np.int64) if exact else total).reshape(field.slot.shape)


def _holds_variances(name: str, start: NDArray[Any]) -> bool:
    """Plain changes to such a tensor bear its name too, but they start from zero."""
    return name.endswith(tensors.VARIANCES) and bool(start.any() and start.min() >= 0)


def decode(tally: Tally) -> Result:
    """Raise `Aborted` unless every mask cancelled and the plan's precision is met."""
    plan, values, words = tally.plan, tally.lanes.values, tally.lanes.tally
    if words.sum() or int(words[CHECKSUM]) != tally.layout.checksum(values):
        raise Aborted(
            "The masks did not cancel. Either the clients worked from different models or "
            "settings, or one of them sent a damaged upload."
        )
    count = len(tally.included)
    weight = int(words.view("<i8")[WEIGHT])
    if weight <= 0 or weight + count < count * plan.min_weight * tally.layout.weight_scale * (
        1 - 1e-9
    ):
        raise Aborted(
            f"The clients' mean weight is below the plan's `min_weight` of {plan.min_weight:g}, "
            "so the mean would miss its precision. Lower it."
        )
    if spare := 8 * values.itemsize - plan.bits:
        values <<= spare
        signed = values.view(f"<i{values.itemsize}")
        signed >>= spare
    return Result(tally)
