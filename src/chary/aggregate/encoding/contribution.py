"""A client's update as fixed-point words. Nothing is clipped or wrapped unless the plan says so."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.aggregate.encoding.layout import (
    BALANCE,
    CHECKSUM,
    METRICS,
    WEIGHT,
    Field,
    Lanes,
    Layout,
    blocks,
    check_metric_names,
    scratch,
)
from chary.aggregate.encoding.task import Task
from chary.aggregate.errors import UnfitUpdate
from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import Arrays
from chary.aggregate.planning.plans import Plan
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Floats

# A rounding error of this share of the largest value leaves too little of an update.
_DROWNING = 1 / 16


class Contribution:
    """One client's input to one round, checked and encoded. Uploading uses it up.

    With privacy the weight is 1 and metrics stay at home, since neither takes noise.

    Args:
        plan: The plan that the client pins.
        task: What the round is about.
        update: The client's new model or values. Under a plan for statistics, its table.
        weight: Its weight in the mean, such as its number of examples.
        metrics: Named numbers to average under the masks.

    Raises:
        InputError: For a wrong shape, a NaN or a value past its bound. It names the tensor.
    """

    def __init__(
        self,
        plan: Plan,
        task: Task,
        update: object,
        weight: float = 1.0,
        metrics: Mapping[str, float] | None = None,
    ) -> None:
        if plan.privacy or plan.query:
            weight, metrics = 1.0, None
        self.plan = plan
        self.task_digest = task.digest
        self.layout = Layout(plan, task)
        lanes = self.layout.zeros()
        try:
            self.metric_names = _names(metrics or {})
            weight = _checked("The weight", weight, 0, plan.max_weight, "max_weight")
            self._write_tally(lanes, weight, metrics or {})
            self._write_update(lanes, task, update, weight)
        except InputError as error:
            raise UnfitUpdate(str(error)) from None
        lanes.tally[CHECKSUM] = self.layout.checksum(lanes.values)
        lanes.tally[BALANCE] = -int(lanes.tally.sum()) % 2**64
        self._lanes: Lanes | None = lanes

    def take(self) -> Lanes:
        """The words, for the client that masks them."""
        lanes, self._lanes = self._lanes, None
        if lanes is None:
            raise InputError("This contribution was uploaded already. Make a new one each round.")
        return lanes

    def _write_tally(self, lanes: Lanes, weight: float, metrics: Mapping[str, float]) -> None:
        tally, limit = lanes.tally.view("<i8"), self.plan.metric_bound
        tally[WEIGHT] = round(weight * self.layout.weight_scale)
        for position, name in enumerate(self.metric_names, METRICS):
            value = _checked(f"Metric {name!r}", metrics[name], -limit, limit, "metric_bound")
            tally[position] = round(value * weight * self.layout.metric_scale)

    def _write_update(self, lanes: Lanes, task: Task, update: object, weight: float) -> None:
        if self.plan.query:
            from chary.aggregate.statistics.tabulation import tabulate  # Tables load slowly.

            lanes.of(self.layout.fields[0])[:] = tabulate(self.plan, update)
            return
        arrays = tensors.flatten(update)
        tensors.check_fit(arrays, task.slots)
        if self.plan.privacy:
            self._write_private(lanes, arrays, task.model, Coins())
        else:
            self._write(lanes, arrays, task.model, weight)
            self._refuse_drowning(arrays)

    def _refuse_drowning(self, arrays: Arrays) -> None:
        """One tensor may be all but zero, as a gradient often is. A whole update is not."""
        drowned = []
        for field in self.layout.fields:
            if not field.slot.whole and not self.plan.precision:
                values, error = arrays[field.slot.name].reshape(-1), self.plan.error(field.bound)
                for span in blocks(len(values)):
                    peak = float(np.abs(values[span]).max())
                    if peak * _DROWNING > error:
                        return
                    drowned += [(field, error)] if peak else []
        if drowned:
            field, error = drowned[0]
            raise InputError(
                f"The bound of {field.bound:g} is so loose that its rounding error of {error:.2g} "
                f"would drown the values of {field.slot.name!r}. Lower `bound`, or state the "
                "`precision` that you need."
            )

    def _write(self, lanes: Lanes, arrays: Arrays, model: Arrays | None, weight: float) -> None:
        for field in self.layout.fields:
            words = lanes.of(field)
            for span, change, reach in _changes(field, arrays, model):
                if reach > field.bound:
                    if field.slot.whole or not self.plan.clip:
                        remedy = "lower `max_weight`" if field.slot.whole else "let it `clip`"
                        raise InputError(
                            f"Tensor {field.slot.name!r} {'changes by' if model else 'reaches'} "
                            f"more than its bound of {field.bound:g}. "
                            f"Raise the bound in the plan, or {remedy}."
                        )
                    np.clip(change, -field.bound, field.bound, out=change)
                change *= weight * field.scale
                words[span] = np.rint(change, out=change)

    def _write_private(
        self, lanes: Lanes, arrays: Arrays, model: Arrays | None, coins: Coins
    ) -> None:
        assert self.plan.noise is not None
        norm = math.hypot(
            *(
                reach * float(np.linalg.norm(change / reach))
                for field in self.layout.fields
                for _, change, reach in _changes(field, arrays, model)
                if reach
            )
        )
        for field in self.layout.fields:
            # The margin absorbs float error, and rounding towards zero never adds to a norm.
            factor = field.scale * field.bound / max(field.bound, norm * (1 + 1e-9))
            for span, change, _ in _changes(field, arrays, model):
                noise = self.plan.noise.sample(len(change), coins)
                lanes.of(field)[span] = np.trunc(change * factor) + noise


def _changes(
    field: Field, arrays: Arrays, model: Arrays | None
) -> Iterator[tuple[slice, Floats, float]]:
    """Blocks of a tensor's change from the model, each with its largest magnitude.

    A block is overwritten by the next.
    """
    new = arrays[field.slot.name].reshape(-1)
    old = model[field.slot.name].reshape(-1) if model else None
    # Converting whole blocks into the same two buffers is faster than a ufunc's own casting.
    buffers = scratch()
    for span in blocks(len(new)):
        change, start = buffers[:, : len(new[span])]
        change[:] = new[span]
        if old is not None:
            start[:] = old[span]
            with np.errstate(invalid="ignore", over="ignore"):
                change -= start
            if field.slot.whole:
                _make_exact(change, new[span], old[span])
        reach = max(change.max(), -change.min())
        if not math.isfinite(reach) and old is not None:
            change[new[span] == old[span]] = 0  # Such as the -inf of an attention mask.
            reach = np.abs(change).max()
        if not math.isfinite(reach):
            raise InputError(f"Tensor {field.slot.name!r} holds a NaN or an infinity.")
        yield span, change, float(reach)


def _make_exact(change: Floats, new: NDArray[Any], old: NDArray[Any]) -> None:
    """Floats lose a small change between huge integers, and int64 wraps on a huge change."""
    np.copyto(change, new.astype(np.int64) - old.astype(np.int64), where=np.abs(change) < 2.0**62)


def _names(metrics: Mapping[str, float]) -> tuple[str, ...]:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise InputError("Metrics are a dict from names to numbers.")
    names = tuple(sorted(metrics))
    check_metric_names(names)
    return names


def _checked(what: str, value: Any, low: float, high: float, option: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a number, not {type(value).__name__}.") from None
    if not low <= number <= high:
        raise InputError(f"{what} must lie between {low:g} and {high:g}, the plan's `{option}`.")
    return number
