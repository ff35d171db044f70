"""What a round is about, which all its parties must see alike."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from blake3 import blake3

from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import Arrays
from chary.aggregate.planning.plans import Plan
from chary.aggregate.statistics.words import Words
from chary.core.errors import InputError

WORDS = "statistics"


class Task:
    """The shape of a round's updates, and the global model that they start from, if any.

    Masks are bound to all of it, so clients that were told different things add up to noise.

    Args:
        model: The global model, to average changes from it.
        like: Instead of `model`: an array or structure of arrays, to average values like it.
        setting: Whatever else steers a client's work, such as a learning rate.
    """

    def __init__(self, model: object = None, *, like: object = None, setting: bytes = b"") -> None:
        if (model is None) == (like is None):
            raise InputError("A task takes either a `model` or `like`, the structure of an update.")
        self.structure = like if model is None else model
        arrays = tensors.flatten(self.structure)
        self.slots = tensors.slots_of(arrays)
        self.model: Arrays | None = None if model is None else arrays
        self.setting = setting

    @staticmethod
    def for_statistics(plan: Plan) -> "Task":
        """The task of a `plan` that has `columns`. Each client's update is then its table."""
        if plan.query is None:
            raise InputError("This plan is for training. Make one with `columns` for statistics.")
        setting = msgspec.msgpack.encode([plan.query, plan.privacy])
        return Task(like={WORDS: np.zeros(Words(plan).length, np.int64)}, setting=setting)

    @cached_property
    def digest(self) -> bytes:
        """What masks are bound to."""
        return self.hashed(blake3())

    def hashed(self, hasher: Any) -> bytes:
        """The digest of the layout, the setting and the model by a fresh `hasher`."""
        layout = [(slot.name, slot.shape, slot.whole) for slot in self.slots]
        model = [self.model[slot.name] for slot in self.slots] if self.model else []
        types = [array.dtype.name for array in model]
        hasher.update(msgspec.msgpack.encode([layout, types, self.setting]))
        for array in model:
            hasher.update(tensors.as_bytes(array).data)
        return bytes(hasher.digest())
