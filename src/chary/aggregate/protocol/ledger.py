"""A client's record of what it has answered, so that it never answers twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from chary.aggregate.errors import Refused
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind

REMEMBERED_UPDATES = 256


@dataclass
class Entry:
    """One federation's last answered stage, and the uploads that its privacy has paid for.

    `released` pairs the digests of recent updates with the survivor lists unmasked for them.
    """

    serial: int = 0
    stage: Stage = Stage.KEYS
    uploads: int = 0
    released: list[tuple[bytes, bytes]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        if self.serial < 0 or self.uploads < 0:
            raise InputError("a count is negative")


@dataclass(frozen=True)
class Entries:
    by_federation: dict[str, Entry]


# Secret, since a digest would confirm a guess at an update.
LEDGER = Kind("aggregate-ledger", 1, Entries, max_bytes=1 << 24, secret=True)


class Ledger:
    """A ledger that lasts as long as this object."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}

    def claim(self, federation: str, serial: int, stage: Stage, max_uploads: int | None) -> None:
        """Record that a stage is being answered, or raise `Refused`."""
        with self._editing(federation) as last:
            if stage is Stage.KEYS and serial <= last.serial:
                raise Refused(f"This client has seen serial {last.serial}, and takes only later.")
            if stage is not Stage.KEYS and (serial != last.serial or stage.rank <= last.stage.rank):
                raise Refused(f"This client is past the {stage} stage of that round.")
            if stage.rank <= Stage.UPLOAD.rank and max_uploads and last.uploads >= max_uploads:
                raise Refused(f"The privacy budget of {max_uploads} rounds is spent.")
            last.serial, last.stage = serial, stage
            last.uploads += stage is Stage.UPLOAD

    def release(self, federation: str, update: bytes, survivors: bytes) -> None:
        """Tie an update to one survivor list, or raise `Refused`.

        A liar could otherwise feign an abort, repeat the round without one client, and subtract.
        """
        with self._editing(federation) as entry:
            lists = dict(entry.released)
            if lists.setdefault(update, survivors) != survivors:
                raise Refused(
                    "This same update went into a sum over other clients, and the difference "
                    "would reveal theirs. The round needs the same clients, or new updates."
                )
            entry.released = list(lists.items())[-REMEMBERED_UPDATES:]

    @contextmanager
    def _editing(self, federation: str) -> Iterator[Entry]:
        yield self._entries.setdefault(federation, Entry())


class FileLedger(Ledger):
    """A ledger that outlives a crash, and that all processes of one identity share."""

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.path = Path(path)

    @staticmethod
    def beside(identity: StrPath) -> "FileLedger":
        return FileLedger(f"{Path(identity).resolve()}.ledger")

    @contextmanager
    def _editing(self, federation: str) -> Iterator[Entry]:
        with FileLock(f"{self.path}.lock"):
            entries = LEDGER.load(self.path).by_federation if self.path.exists() else {}
            yield entries.setdefault(federation, Entry())
            LEDGER.save(self.path, Entries(dict(sorted(entries.items()))), replace=True)
