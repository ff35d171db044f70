"""A client's record of what it has answered, so that it never answers twice."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from chary.aggregate.errors import Refused
from chary.aggregate.messages import Stage
from chary.core.envelope import Kind
from chary.core.errors import InputError
from chary.core.files import StrPath


@dataclass(frozen=True)
class Entry:
    """The last stage answered in a federation, and the uploads that its privacy has paid for."""

    serial: int = 0
    stage: Stage = Stage.KEYS
    uploads: int = 0

    def __post_init__(self) -> None:
        if self.serial < 0 or self.uploads < 0:
            raise InputError("a count is negative")


@dataclass(frozen=True)
class Entries:
    by_federation: dict[str, Entry]


LEDGER = Kind("aggregate-ledger", 1, Entries, max_bytes=1 << 24)


class Ledger:
    """A ledger that lasts as long as this object."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    def claim(self, federation: str, serial: int, stage: Stage, max_uploads: int | None) -> None:
        """Record that a stage is being answered, or raise `Refused`."""
        last = self._entries.get(federation, Entry())
        if stage is Stage.KEYS and serial <= last.serial:
            raise Refused(f"This client has seen round serial {last.serial}, and takes only later.")
        if stage is not Stage.KEYS and (serial != last.serial or stage.rank <= last.stage.rank):
            raise Refused(f"This client is past the {stage} stage of that round.")
        if stage.rank <= Stage.UPLOAD.rank and max_uploads and last.uploads >= max_uploads:
            raise Refused(f"The privacy budget of {max_uploads} rounds is spent.")
        self._entries[federation] = Entry(serial, stage, last.uploads + (stage is Stage.UPLOAD))


class FileLedger(Ledger):
    """A ledger that outlives a crash, and that all processes of one identity share."""

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.path = Path(path)

    @staticmethod
    def beside(identity: StrPath) -> "FileLedger":
        return FileLedger(f"{Path(identity).resolve()}.ledger")

    def claim(self, federation: str, serial: int, stage: Stage, max_uploads: int | None) -> None:
        with FileLock(f"{self.path}.lock"):
            self._entries = LEDGER.load(self.path).by_federation if self.path.exists() else {}
            super().claim(federation, serial, stage, max_uploads)
            LEDGER.save(self.path, Entries(dict(sorted(self._entries.items()))))
