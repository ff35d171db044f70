"""What crosses HTTP besides the protocol's own messages."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.aggregate.encoding.task import Task
from chary.aggregate.errors import Refused
from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import MAX_TENSORS, MAX_VALUES, Arrays
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.messages import MAX_SERIAL, Stage
from chary.core.errors import InputError, PeerError
from chary.core.stored import MAX_FIELD_BYTES, Kind

CREDENTIALS = "chary-credentials"
LONGEST_POLL = 10.0
MAX_REASON_BYTES = 1024
MAX_MODEL_BYTES = 8 * MAX_VALUES + MAX_FIELD_BYTES
_ITEM_BYTES = {np.dtype(code).name: np.dtype(code).itemsize for code in "?bBhHiIqQefd"}
_ITEM_BYTES[tensors.BFLOAT16] = 2


class Missed(PeerError):
    """The coordinator has moved on, or did not take this client's answer."""


class Status(Struct, frozen=True):
    """Where training stands. `version` changes with every stage."""

    version: int
    state: Literal["running", "finished", "failed"]
    serial: int
    stage: Stage | None
    awaited: bool
    heartbeat: float

    def __post_init__(self) -> None:
        if not (0 <= self.serial <= MAX_SERIAL and 0.01 <= self.heartbeat <= LONGEST_POLL):
            raise InputError("its serial or heartbeat is out of range")


class Tensor(Struct, frozen=True):
    name: str
    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]

    def __post_init__(self) -> None:
        if self.dtype not in _ITEM_BYTES:
            raise InputError(f"tensor {self.name!r} has a type that cannot be sent")
        sides = [max(side, 1) for side in self.shape]
        if len(sides) > 32 or min(self.shape, default=0) < 0 or math.prod(sides) > MAX_VALUES:
            raise InputError(f"tensor {self.name!r} has an impossible shape")
        if self.data.shape != (math.prod(self.shape) * _ITEM_BYTES[self.dtype],):
            raise InputError(f"tensor {self.name!r} does not fill its shape")


class Model(Struct, frozen=True):
    """The global model after `rounds` rounds."""

    rounds: int
    tensors: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        names = {tensor.name for tensor in self.tensors}
        if self.rounds < 0 or not len(names) == len(self.tensors) <= MAX_TENSORS:
            raise InputError("its round is negative, or its tensors repeat or are too many")

    @staticmethod
    def of(rounds: int, arrays: Arrays) -> "Model":
        parts = [
            Tensor(name, array.dtype.name, array.shape, tensors.as_bytes(array))
            for name, array in arrays.items()
        ]
        return Model(rounds, tuple(parts))

    def arrays(self) -> Arrays:
        return {
            tensor.name: tensor.data.view(tensors.dtype_named(tensor.dtype)).reshape(tensor.shape)
            for tensor in self.tensors
        }

    def task(self, plan: Plan) -> Task:
        """A trainer also sees the round's number and the tensors' order, so both are bound."""
        if plan.query:
            return Task.for_statistics(plan)
        setting = repr((self.rounds, [tensor.name.encode() for tensor in self.tensors]))
        return Task(self.arrays(), setting=setting.encode())


def request_statement(federation: str, method: str, path: str, body_digest: str) -> bytes:
    """What a client signs for each request. Paths that change anything hold the round's serial."""
    return f"chary aggregate 1 request {federation} {method} {path} {body_digest}".encode()


STATUS = Kind("aggregate-status", 1, Status, max_bytes=1024, blame=Refused)
MODEL = Kind("aggregate-model", 1, Model, max_bytes=MAX_MODEL_BYTES, blame=Refused)
