"""What a round is about, which all its parties must see alike."""

from functools import cached_property

import msgspec

from chary.aggregate.models import tensors
from chary.aggregate.models.tensors import Arrays
from chary.core.errors import InputError


class Task:
    """The shape of a round's updates, and the global model that they start from, if any.

    Give `model` to average changes from it, or `like` to average values of that structure.
    `setting` is whatever else steers a client's work, such as a learning rate. Masks are
    bound to all of it, so clients that were told different things add up to noise.
    """

    def __init__(self, model: object = None, *, like: object = None, setting: bytes = b"") -> None:
        if (model is None) == (like is None):
            raise InputError("A task takes either a model or like=, the structure of an update.")
        self.structure = like if model is None else model
        arrays = tensors.flatten(self.structure)
        self.slots = tensors.slots_of(arrays)
        self.model: Arrays | None = None if model is None else arrays
        self.setting = setting

    @cached_property
    def digest(self) -> bytes:
        layout = [(slot.name, slot.shape, slot.whole) for slot in self.slots]
        model = [self.model[slot.name] for slot in self.slots] if self.model else []
        types = [array.dtype.name for array in model]
        return tensors.digest(msgspec.msgpack.encode([layout, types, self.setting]), model)
