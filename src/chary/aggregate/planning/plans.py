"""The plan: every parameter that the clients and the coordinator must share."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from typing import Any

from chary.aggregate.models import tensors
from chary.aggregate.models.suggestion import suggest_bounds
from chary.aggregate.planning import tolerance
from chary.aggregate.planning.options import Adversary, PlanOptions
from chary.aggregate.planning.privacy import Noise, Privacy
from chary.aggregate.planning.query import Bins, Columns, Query
from chary.aggregate.planning.tolerance import GROUP_SIZE, MAX_CLIENTS, Tolerance
from chary.core.errors import InputError, UnsafeParameters
from chary.core.stored import Kind, Migration, Stored

Bound = float | Mapping[str, float] | Sequence[float]

EVERY_TENSOR = "*"
DEFAULT_BOUND = 8.0
RELATIVE_PRECISION = 2.0**-22
WIDTHS = (16, 24, 32, 40, 48, 56)
_SMALLEST, _LARGEST = 1e-30, 1e30
_MAX_BYTES = 1 << 24


@dataclass(frozen=True)
class Plan(Stored):
    """The parameters of a federation. Make one with `plan`; every party pins the same.

    Attributes:
        tolerance: What a round withstands.
        bounds: For each tensor's name the largest change, with "*" for the other floats.
        precision: The largest rounding error in the mean, or None for each bound / 2²².
        min_weight: The least mean weight of a round.
        max_weight: The largest weight of one client.
        metric_bound: The largest magnitude of a metric.
        clip: Whether a value past its bound is clipped. Otherwise it is an error.
        privacy: The differential privacy of all rounds together, if there is any.
        roster_size: How many are on the roster. With cohorts, a round has fewer.
        query: The statistics to compute, if the plan is not for training.
    """

    tolerance: Tolerance
    bounds: dict[str, float]
    precision: float | None
    min_weight: float
    max_weight: float
    metric_bound: float
    clip: bool
    privacy: Privacy | None
    roster_size: int
    query: Query | None

    def __post_init__(self) -> None:
        numbers = {f"The bound of {name!r}": bound for name, bound in self.bounds.items()}
        for name in ("min_weight", "max_weight", "metric_bound", "precision"):
            if getattr(self, name) is not None:
                numbers[f"`{name}`"] = getattr(self, name)
        for name, number in numbers.items():
            if not _SMALLEST <= number <= _LARGEST:
                raise InputError(f"{name} must be positive and finite; got {number}.")
        if self.min_weight > self.max_weight:
            raise InputError(
                f"`min_weight` {self.min_weight:g} exceeds `max_weight` {self.max_weight:g}."
            )
        if not self.tolerance.clients <= self.roster_size <= MAX_CLIENTS:
            raise InputError("The cohort does not fit the roster.")
        if self.query and self.has_cohorts:
            raise InputError("Statistics take one round of all sites. Leave out `cohort`.")
        if self.privacy or self.query:
            if not self.min_weight == self.max_weight == 1:
                raise InputError("With privacy or statistics every client has a weight of 1.")
        elif not self.bounds:
            raise InputError("A plan needs a bound.")
        if list(self.bounds) != sorted(self.bounds):
            raise InputError("The bounds are not in order of name. Build the plan with plan().")
        _ = self.bits  # Refuses a plan that no width meets.

    @property
    def has_cohorts(self) -> bool:
        """Whether only a part of the roster takes each round."""
        return self.tolerance.clients < self.roster_size

    @property
    def sure_dropouts(self) -> int:
        """The dropouts that a round withstands even if each is in another group.

        That is the tolerance's `dropouts`, except in a plan from before there were groups.
        """
        limits = self.tolerance
        sizes = self.roster_size, limits.clients, limits.group_size
        counts = range(limits.dropouts, 0, -1)
        return next((n for n in counts if tolerance.fewest_left(*sizes, n) >= limits.fewest), 0)

    @property
    def isolated(self) -> int:
        """The fewest clients, colluders included, in any combination of sums over all rounds."""
        limits = self.tolerance
        is_fixed = limits.fewest == self.roster_size and (
            limits.complete or limits.coordinator == "curious"
        )
        return self.roster_size if is_fixed else limits.group_size

    @cached_property
    def client_privacy(self) -> Privacy | None:
        """`privacy` as one client meets it: its `rounds` are the client's own turns.

        The coordinator knows who takes part, so no amplification by sampling is claimed.
        """
        if self.privacy is None:
            return None
        turns = -(-self.privacy.rounds * self.tolerance.clients // self.roster_size)
        return replace(self.privacy, rounds=turns)

    @cached_property
    def noise(self) -> Noise | None:
        """Each client's part of the noise."""
        privacy = self.client_privacy
        return privacy.noise(self.tolerance.smallest_group) if privacy else None

    @property
    def noise_in_mean(self) -> float:
        """The largest standard deviation of the noise in a value of a round's mean."""
        if not (self.privacy and self.noise):
            return 0.0
        in_steps = math.sqrt(2 * self.noise.rate / self.tolerance.fewest)
        return in_steps / self.noise.steps * self.privacy.clip_norm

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
            "Lower `bound` or `max_weight`, or raise `min_weight` or `precision`."
        )

    @cached_property
    def fingerprint(self) -> str:
        """What the sites compare."""
        return _fingerprint(self.to_bytes())

    @cached_property
    def first_fingerprint(self) -> str:
        """The fingerprint in format version 1, by which a ledger of that version names a plan."""
        graph = astuple(self.tolerance)[: len(fields(_FirstTolerance))]
        rest = [getattr(self, each.name) for each in fields(_FirstPlan)[1:]]
        return _fingerprint(_FIRST_PLAN.pack(_FirstPlan(_FirstTolerance(*graph), *rest)))

    def scale(self, bound: float, bits: int) -> float:
        """The largest power of two by which all clients' values within `bound` fit in `bits`."""
        room = 2.0 ** (bits - 1) / self.tolerance.clients * (1 - 2.0**-40) - 1
        if room <= 0:
            return 0.0
        return math.ldexp(0.5, math.frexp(room / (self.max_weight * bound))[1])

    def error(self, bound: float) -> float:
        """The most that rounding moves the mean of a tensor with this `bound`."""
        return 0.5 / (self.scale(bound, self.bits) * self.min_weight)

    def _is_precise(self, bound: float, bits: int) -> bool:
        wanted = self.precision or bound * RELATIVE_PRECISION
        return 2 * wanted * self.scale(bound, bits) * self.min_weight >= 1


def plan(
    clients: int,
    *,
    bound: Bound | None = None,
    like: object = None,
    privacy: Privacy | None = None,
    columns: Columns | None = None,
    by: str | Sequence[str] | None = None,
    bins: Bins | None = None,
    **options: Any,
) -> Plan:
    """Derive a plan from the guarantee, or raise `UnsafeParameters` and say what would work.

    Args:
        clients: How many are on the roster.
        bound: The largest change in any float value, by default 8; or one per tensor, by name
            or position.
        like: A model, from which the tensors that `bound` leaves out get a suggested one.
        privacy: Adds noise. Its `clip_norm` then replaces bounds, precision and weights.
        columns: Makes it a plan for statistics, not training. See `summarize`.
        by: With `columns`, as for `summarize`.
        bins: With `columns`, as for `summarize`.
        **options: The fields of `PlanOptions`, such as `colluders`, `group_size` and `cohort`.
    """
    chosen = PlanOptions.of(options)
    if privacy is not None and not isinstance(privacy, Privacy):
        raise InputError("`privacy` takes a Privacy, such as aggregate.Privacy(epsilon=1.0).")
    query = None if columns is None else Query.of(columns, by, bins)
    if query is None and (by or bins is not None):
        raise InputError("`by` and `bins` are for statistics, and need `columns`.")
    if query and chosen.dropouts is None:  # Totals that lack a site would mislead.
        chosen = replace(chosen, dropouts=0)
    if privacy and not query and chosen.group_size is None:  # The noise hides whole updates.
        chosen = replace(chosen, group_size=1)
    if privacy or query:
        clip = bool(query and (privacy or chosen.clip))
        chosen = replace(chosen, precision=None, min_weight=1.0, max_weight=1.0, clip=clip)
    return Plan(
        tolerance.derive(clients, chosen, noisy=privacy is not None),
        {} if privacy or query else _bounds(bound, like),
        chosen.precision,
        chosen.min_weight,
        chosen.max_weight,
        chosen.metric_bound,
        bool(chosen.clip),
        privacy,
        int(clients),
        query,
    )


def _bounds(bound: Any, like: object) -> dict[str, float]:
    if isinstance(bound, Mapping):
        given = {str(name): value for name, value in bound.items()}
    elif isinstance(bound, list | tuple):
        given = {str(position): value for position, value in enumerate(bound)}
    else:
        given = {} if bound is None else {EVERY_TENSOR: bound}
    if like is not None:
        if unknown := given.keys() - {*tensors.flatten(like), EVERY_TENSOR}:
            raise InputError(f"The model has no tensor named {min(unknown)!r}.")
        given = given if EVERY_TENSOR in given else suggest_bounds(like) | given
    if bound is None and not given:
        given = {EVERY_TENSOR: DEFAULT_BOUND}
    try:
        return {name: float(given[name]) for name in sorted(given)}
    except (TypeError, ValueError):
        raise InputError(
            "A bound is a number, or a list or dict of one number per tensor."
        ) from None


def _fingerprint(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:32]


@dataclass(frozen=True)
class _FirstTolerance:
    clients: int
    coordinator: Adversary
    colluders: int
    dropouts: int
    neighbours: int
    threshold: int


@dataclass(frozen=True)
class _FirstPlan:
    tolerance: _FirstTolerance
    bounds: dict[str, float]
    precision: float | None
    min_weight: float
    max_weight: float
    metric_bound: float
    clip: bool
    privacy: Privacy | None


def _with_groups(first: _FirstPlan) -> Plan:
    """The plan gains groups, and keeps the fewest updates in a sum that its sites agreed to.

    So it hides no less than it said, but a dropout's partners count against its dropouts.
    """
    old, size = first.tolerance, 1 if first.privacy else GROUP_SIZE
    grouped = Tolerance(**vars(old), group_size=size, fewest=old.clients - old.dropouts)
    kept = {name: value for name, value in vars(first).items() if name != "tolerance"}
    return Plan(grouped, **kept, roster_size=old.clients, query=None)


_FIRST_PLAN = Kind("aggregate-plan", 1, _FirstPlan, max_bytes=_MAX_BYTES)
PLAN = Kind(
    "aggregate-plan",
    2,
    Plan,
    max_bytes=_MAX_BYTES,
    earlier={1: Migration(_FirstPlan, _with_groups)},
)
