"""A trainer for sites whose training is another program, which reads and writes npz files."""

import logging
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from chary.aggregate.model_files import load_arrays, save_arrays
from chary.aggregate.network.site import Trained
from chary.aggregate.tensors import Arrays

log = logging.getLogger("chary.aggregate")

ROUND = "{round}"
_PAUSE = 0.1


@dataclass(frozen=True)
class FileTrainer:
    """Writes the global model to `inbox`, if given, and reads the new model from `update`.

    "{round}" in a path stands for the round's number, and then the file is waited for.
    """

    update: str
    weight: float = 1.0
    inbox: str | None = None

    def __post_init__(self) -> None:
        if ROUND not in self.update:
            load_arrays(self.update)  # A bad file fails now, not when the others are waiting.

    def __call__(self, model: Arrays, number: int) -> Trained:
        if self.inbox:
            save_arrays(self.inbox.replace(ROUND, str(number)), model)
        path = Path(self.update.replace(ROUND, str(number)))
        if ROUND in self.update:
            _wait_for(path)
        return load_arrays(path), self.weight, {}


def _wait_for(path: Path) -> None:
    """An npz file's index is written last, so one that has it is whole."""
    if not zipfile.is_zipfile(path):
        log.info("Waiting for the npz file %s.", path)
    while not zipfile.is_zipfile(path):
        time.sleep(_PAUSE)
