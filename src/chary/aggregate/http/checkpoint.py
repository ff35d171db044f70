"""What a coordinator keeps across a restart. It holds no key, share or mask."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from chary.aggregate.http.wire import MAX_MODEL_BYTES, Model
from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.privacy import Loss, Privacy
from chary.aggregate.protocol.messages import MAX_SERIAL
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind, Migration, Stored

log = logging.getLogger("chary.aggregate")


@dataclass(frozen=True)
class RoundRecord:
    """A finished round.

    Attributes:
        number: Which round it was, from 1.
        included: How many clients were in its sum.
        weight: Their total weight.
        metrics: The weighted mean of each metric.
        epsilon: With privacy, the most that any site had spent on this training by then.
        error: The most that rounding moved a float value of its mean. Chary 0.1 recorded none.
    """

    number: int
    included: int
    weight: float
    metrics: dict[str, float]
    epsilon: float | None
    error: float | None = None


@dataclass(frozen=True)
class Checkpoint(Stored):
    """`origin` is the first model's digest, and `losses` the privacy that each name has spent.

    `charged` counts attempts from format version 1, which cost privacy that is not in `losses`.
    """

    federation: str
    origin: bytes
    model: Model
    history: tuple[RoundRecord, ...] = ()
    serial: int = 0
    charged: int = 0
    closed: bool = False
    losses: dict[str, Loss] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.serial < MAX_SERIAL or self.charged < 0:
            raise InputError("a count is out of range")
        if len(self.history) != self.model.rounds:
            raise InputError("its history does not match its model's round")


def resume(
    path: StrPath | None, fresh: Checkpoint, rounds: int, plan: Plan, names: list[str]
) -> Checkpoint:
    """The saved state of the same training, under whatever roster and plan, or else `fresh`."""
    if path is None or not Path(path).exists():
        return fresh
    saved = Checkpoint.load(path)
    if saved.origin != fresh.origin:
        raise InputError(
            f"{path} belongs to other statistics, or to training from another first model. "
            "Give the same first model to resume, or choose another `checkpoint`."
        )
    if saved.closed and saved.model.rounds >= rounds:
        more = "" if plan.query else "Ask for more `rounds` to go on, or "
        raise InputError(
            f"{path} holds {saved.model.rounds} finished rounds. "
            + f"{more}delete it to start again.".capitalize()
        )
    anew = " The roster or the plan is new." * (saved.federation != fresh.federation)
    log.info("Resuming after round %d.%s", saved.model.rounds, anew)
    if saved.charged and (privacy := plan.client_privacy):
        # The plan may have changed since, so the last recorded ε counts if it is the greater.
        loss = privacy.loss * saved.charged
        recorded = saved.history[-1].epsilon if saved.history else None
        if recorded and recorded > loss.epsilon(privacy.delta) * (1 + 1e-9):
            loss = Privacy(recorded, delta=privacy.delta).loss
        saved = replace(saved, charged=0, losses=dict.fromkeys(names, loss))
    return replace(saved, federation=fresh.federation)


@dataclass(frozen=True)
class _FirstRecord:
    number: int
    included: int
    weight: float
    metrics: dict[str, float]
    epsilon: float | None


@dataclass(frozen=True)
class _FirstCheckpoint:
    federation: str
    origin: bytes
    model: Model
    history: tuple[_FirstRecord, ...]
    serial: int
    charged: int
    closed: bool


def _upgraded(first: _FirstCheckpoint) -> Checkpoint:
    history = tuple(RoundRecord(**vars(record)) for record in first.history)
    counts = first.serial, first.charged, first.closed
    return Checkpoint(first.federation, first.origin, first.model, history, *counts)


CHECKPOINT = Kind(
    "aggregate-checkpoint",
    2,
    Checkpoint,
    max_bytes=MAX_MODEL_BYTES,
    earlier={1: Migration(_FirstCheckpoint, _upgraded)},
)
