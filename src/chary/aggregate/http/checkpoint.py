"""What a coordinator keeps across a restart. It holds no key, share or mask."""

from dataclasses import dataclass
from pathlib import Path

from chary.aggregate.http.wire import MAX_MODEL_BYTES, Model
from chary.aggregate.protocol.messages import MAX_SERIAL
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind


@dataclass(frozen=True)
class RoundRecord:
    """A finished round: how many were included, their total weight, and their mean metrics."""

    number: int
    included: int
    weight: float
    metrics: dict[str, float]
    epsilon: float | None


@dataclass(frozen=True)
class Checkpoint:
    """`origin` is the first model's digest. `charged` counts attempts that cost privacy."""

    federation: str
    origin: bytes
    model: Model
    history: tuple[RoundRecord, ...] = ()
    serial: int = 0
    charged: int = 0
    closed: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.serial < MAX_SERIAL or self.charged < 0:
            raise InputError("a count is out of range")
        if len(self.history) != self.model.rounds:
            raise InputError("its history does not match its model's round")


CHECKPOINT = Kind("aggregate-checkpoint", 1, Checkpoint, max_bytes=MAX_MODEL_BYTES)


def resume(path: StrPath | None, fresh: Checkpoint, rounds: int) -> Checkpoint:
    """The saved state of the same training, or `fresh` if there is none."""
    if path is None or not Path(path).exists():
        return fresh
    saved = CHECKPOINT.load(path)
    if (saved.federation, saved.origin) != (fresh.federation, fresh.origin):
        raise InputError(
            f"{path} belongs to training with another roster, plan or first model. "
            "Choose another checkpoint file."
        )
    if saved.closed and saved.model.rounds >= rounds:
        raise InputError(
            f"{path} holds {saved.model.rounds} finished rounds. Ask for more rounds to go on, "
            "or delete it to start again."
        )
    return saved
