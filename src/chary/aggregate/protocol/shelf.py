"""Where the coordinator keeps an upload until the rest of its group has arrived."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from chary.core.stored import Buffer


class Shelf:
    """Uploads in memory."""

    def __init__(self) -> None:
        self._held: dict[int, bytes] = {}

    def keep(self, client: int, upload: Buffer) -> None:
        self._held[client] = bytes(upload)

    def discard(self, clients: Iterable[int]) -> None:
        for client in clients:
            self._held.pop(client, None)

    def clear(self) -> Iterator[bytes]:
        """Hand back all that is left."""
        while self._held:
            yield self._held.popitem()[1]


class _DiskShelf(Shelf):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, client: int, upload: Buffer) -> None:
        (self._folder / str(client)).write_bytes(upload)

    def discard(self, clients: Iterable[int]) -> None:
        for client in clients:
            (self._folder / str(client)).unlink(missing_ok=True)

    def clear(self) -> Iterator[bytes]:
        for file in list(self._folder.iterdir()):
            yield file.read_bytes()
            file.unlink()


@contextmanager
def disk_shelf() -> Iterator[Shelf]:
    """A `shelf` for a `Coordinator` in a temporary folder, so that its memory stays flat."""
    with tempfile.TemporaryDirectory(prefix="chary-uploads-") as folder:
        yield _DiskShelf(Path(folder))
