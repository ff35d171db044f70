"""A trainer for sites whose training is another program, which reads and writes files."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from chary.aggregate.http.site import Trained
from chary.aggregate.models.files import is_complete, load_arrays, model_format, save_arrays
from chary.aggregate.models.tensors import Arrays, portable
from chary.core.errors import InputError

log = logging.getLogger("chary.aggregate")

ROUND = "{round}"
_PAUSE = 0.1


@dataclass(frozen=True)
class FileTrainer:
    """A `train` function for `join` that hands models to another program as files.

    "{round}" in a path stands for the round's number, and then the update is waited for.

    Args:
        update: The safetensors or npz file from which the new model is read.
        weight: This site's weight.
        inbox: Where the global model is written before that, if anywhere.
    """

    update: str
    weight: float = 1.0
    inbox: str | None = None

    def __post_init__(self) -> None:
        if self.inbox:
            model_format(self.inbox)
        if ROUND not in self.update:
            load_arrays(self.update)  # A bad file fails now, not when the others are waiting.

    def __call__(self, model: Arrays, number: int) -> Trained:
        path = Path(self.update.replace(ROUND, str(number)))
        inbox = self.inbox and Path(self.inbox.replace(ROUND, str(number)))
        if inbox and not _holds(inbox, model):
            if ROUND in self.update and path.exists():
                raise InputError(
                    f"{path} exists before round {number}'s model has reached {inbox}, "
                    "so it was trained from another model. Move it away, and join again."
                )
            save_arrays(inbox, model)
        if ROUND in self.update:
            _wait_for(path)
        return load_arrays(path), self.weight, {}


def _holds(inbox: Path, model: Arrays) -> bool:
    """Whether the model was handed over already, before this client was restarted."""
    held = load_arrays(inbox) if is_complete(inbox) else {}
    return held.keys() == model.keys() and all(
        np.array_equal(portable(held[name]), portable(model[name]), equal_nan=True)
        for name in model
    )


def _wait_for(path: Path) -> None:
    if not is_complete(path):
        log.info("Waiting for the file %s.", path)
    while not is_complete(path):
        time.sleep(_PAUSE)
