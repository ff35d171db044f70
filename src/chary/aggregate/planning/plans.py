"""The plan: every parameter that the clients and the coordinator must share."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from chary.aggregate.planning import tolerance
from chary.aggregate.planning.privacy import Noise, Privacy
from chary.aggregate.planning.tolerance import Adversary, Tolerance
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.stored import Kind

Bound = float | Mapping[str, float] | Sequence[float]

EVERY_TENSOR = "*"
DEFAULT_BOUND = 8.0
DEFAULT_MAX_WEIGHT = 1e6
DEFAULT_METRIC_BOUND = 1e6
RELATIVE_PRECISION = 2.0**-22
WIDTHS = (16, 24, 32, 40, 48, 56)
# Noise is sized for the smallest group, which is far larger on the complete graph.
_PRIVATE_COMPLETE_UP_TO = 256
_SMALLEST, _LARGEST = 1e-30, 1e30


@dataclass(frozen=True)
class Plan:
    """The parameters of a federation. Make one with `plan`; every party pins the same.

    `bounds` maps tensor names to the largest allowed change, with "*" for the other floats.
    """

    tolerance: Tolerance
    bounds: dict[str, float]
    precision: float | None
    min_weight: float
    max_weight: float
    metric_bound: float
    clip: bool
    privacy: Privacy | None

    def __post_init__(self) -> None:
        numbers = {f"The bound of {name!r}": bound for name, bound in self.bounds.items()}
        numbers.update(
            min_weight=self.min_weight, max_weight=self.max_weight, metric_bound=self.metric_bound
        )
        if self.precision is not None:
            numbers["precision"] = self.precision
        for name, number in numbers.items():
            if not _SMALLEST <= number <= _LARGEST:
                raise InputError(f"{name} must be positive and finite; got {number}.")
        if self.min_weight > self.max_weight:
            raise InputError(
                f"min_weight {self.min_weight:g} exceeds max_weight {self.max_weight:g}."
            )
        if self.privacy and not self.min_weight == self.max_weight == 1:
            raise InputError("With privacy every client has a weight of 1.")
        if not self.privacy and not self.bounds:
            raise InputError("A plan needs a bound.")
        if list(self.bounds) != sorted(self.bounds):
            raise InputError("The bounds are not in order of name. Build the plan with plan().")
        _ = self.bits  # Refuses a budget that no width meets.

    @cached_property
    def noise(self) -> Noise | None:
        return self.privacy.noise(self.tolerance.smallest_group) if self.privacy else None

    @cached_property
    def bits(self) -> int:
        """The bits sent per value (b): the fewest whole bytes in which no sum can wrap."""
        for bits in WIDTHS:
            if self.noise:
                if self.noise.reach(self.tolerance.clients) < 2 ** (bits - 1):
                    return bits
            elif all(self._is_precise(bound, bits) for bound in set(self.bounds.values())):
                return bits
        raise UnsafeParameters(
            f"These bounds, weights and precision need more than {WIDTHS[-1]} bits a value. "
            "Lower the bound or max_weight, or raise min_weight or the precision's value."
        )

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(PLAN.pack(self)).hexdigest()[:32]

    def scale(self, bound: float, bits: int) -> float:
        """The largest power of two by which all clients' weighted values fit in `bits`."""
        room = 2.0 ** (bits - 1) / self.tolerance.clients * (1 - 2.0**-40) - 1
        if room <= 0:
            return 0.0
        return math.ldexp(0.5, math.frexp(room / (self.max_weight * bound))[1])

    def error(self, bound: float) -> float:
        """The most that rounding moves the mean of a tensor with this bound."""
        return 0.5 / (self.scale(bound, self.bits) * self.min_weight)

    def save(self, path: StrPath) -> None:
        PLAN.save(path, self)

    @staticmethod
    def load(path: StrPath) -> "Plan":
        return PLAN.load(path)

    def _is_precise(self, bound: float, bits: int) -> bool:
        wanted = self.precision or bound * RELATIVE_PRECISION
        return 2 * wanted * self.scale(bound, bits) * self.min_weight >= 1


PLAN = Kind("aggregate-plan", 1, Plan, max_bytes=1 << 24)


def plan(
    clients: int,
    *,
    bound: Bound = DEFAULT_BOUND,
    precision: float | None = None,
    min_weight: float = 1.0,
    max_weight: float = DEFAULT_MAX_WEIGHT,
    metric_bound: float = DEFAULT_METRIC_BOUND,
    clip: bool = False,
    coordinator: Adversary = "lying",
    colluders: float | None = None,
    dropouts: float | None = None,
    neighbours: int | None = None,
    threshold: int | None = None,
    privacy: Privacy | None = None,
) -> Plan:
    """Derive a plan from the guarantee, or raise `UnsafeParameters` and say what would work.

    Args:
        clients: How many are on the roster.
        bound: The largest change in any float value; or one per tensor, by name or position.
        precision: The largest rounding error in the mean. By default `bound` / 2²².
        min_weight: A round's mean weight must reach this, or the precision would be missed.
        max_weight: The largest weight of one client.
        metric_bound: The largest magnitude of a metric.
        clip: Clip float values to the bound. Otherwise one beyond it is an error.
        coordinator: "lying" may deviate at will; "curious" follows the protocol.
        colluders: Clients on the coordinator's side, as a count or a share. By default 5%.
        dropouts: Clients that a round may lose. By default 10%, or up to a third on the
            complete graph.
        neighbours: Fixes the graph's degree (k), which is otherwise derived.
        threshold: Fixes the shares that rebuild a secret (t), which is otherwise derived.
        privacy: Adds noise. Its `clip_norm` then replaces bounds, precision and weights.
    """
    if privacy:
        bound, precision, min_weight, max_weight, clip = {}, None, 1.0, 1.0, False
        if neighbours is None and clients <= _PRIVATE_COMPLETE_UP_TO:
            neighbours = clients - 1
    derived = tolerance.derive(
        clients,
        coordinator,
        colluders=colluders,
        dropouts=dropouts,
        neighbours=neighbours,
        threshold=threshold,
    )
    return Plan(
        derived,
        _named(bound),
        None if precision is None else float(precision),
        float(min_weight),
        float(max_weight),
        float(metric_bound),
        clip,
        privacy,
    )


def _named(bound: Bound) -> dict[str, float]:
    if isinstance(bound, Mapping):
        pairs = [(str(name), value) for name, value in bound.items()]
    elif isinstance(bound, list | tuple):
        pairs = [(str(position), value) for position, value in enumerate(bound)]
    else:
        pairs = [(EVERY_TENSOR, bound)]  # type: ignore[list-item]
    try:
        return {name: float(value) for name, value in sorted(pairs)}
    except (TypeError, ValueError):
        raise InputError(
            "A bound is a number, or a list or dict of one number per tensor."
        ) from None
