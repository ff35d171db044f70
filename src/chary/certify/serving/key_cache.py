"""Clients' evaluation keys on disk, under a quota. The folder is the only record of them."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chary.core.errors import CharyError, InputError

MAX_UPLOADS = 32
_DRAFT, _KEPT = ".upload", ".keys"
_OURS = re.compile(r"[0-9a-f]+-[0-9a-f]+\.keys|draft-\w+\.upload")


class Busy(CharyError):
    """There is no room now, but there will be."""


class KeyCache:
    """Used from one thread. The least recently used keys go first, and never keys in use.

    Room for the uploads under way is set aside in advance, so a bad upload evicts nobody. The
    keys of one client take at most `key_bytes`.
    """

    def __init__(self, folder: Path, card_id: str, key_bytes: int, quota: int) -> None:
        if quota < 2 * key_bytes:
            raise InputError(
                f"The key cache needs a quota of at least {2 * key_bytes / 1e9:.2g} GB: "
                "one client's keys, and room for an upload."
            )
        self._folder, self._card_id = folder, card_id
        self._free_uploads = MAX_UPLOADS
        self._free_bytes = min(max(quota // key_bytes // 4, 1), MAX_UPLOADS) * key_bytes
        self._capacity = quota - self._free_bytes
        self._in_use: Counter[Path] = Counter()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for abandoned in self._files(_DRAFT):
            abandoned.unlink()
        self._make_room(0)

    def __contains__(self, key_id: str) -> bool:
        return self._path(key_id).is_file()

    @contextmanager
    def using(self, key_id: str) -> Iterator[Path]:
        path = self._path(key_id)
        os.utime(path)
        self._in_use[path] += 1
        try:
            yield path
        finally:
            self._in_use -= Counter([path])

    def check_vacancy(self, size: int) -> None:
        if not self._free_uploads or size > self._free_bytes:
            raise Busy("The server is receiving other clients' keys.")

    @contextmanager
    def draft(self, size: int) -> Iterator[Path]:
        """An empty file for an upload. It is removed unless it is admitted."""
        self.check_vacancy(size)
        handle, name = tempfile.mkstemp(_DRAFT, "draft-", self._folder)
        os.close(handle)
        self._free_uploads -= 1
        self._free_bytes -= size
        try:
            yield Path(name)
        finally:
            self._free_uploads += 1
            self._free_bytes += size
            Path(name).unlink(missing_ok=True)

    def admit(self, draft: Path, key_id: str) -> None:
        """Keep checked keys. The first under an id stay, so nobody can swap another's."""
        if key_id not in self:
            self._make_room(draft.stat().st_size)
            draft.replace(self._path(key_id))

    def forget(self, key_id: str) -> None:
        with suppress(OSError):
            self._path(key_id).unlink()

    def _path(self, key_id: str) -> Path:
        if not re.fullmatch("[0-9a-f]{16,64}", key_id):
            raise InputError("A key's id is 16 to 64 hexadecimal digits.")
        return self._folder / f"{self._card_id}-{key_id}{_KEPT}"

    def _files(self, ending: str) -> list[Path]:
        return [path for path in self._folder.glob(f"*{ending}") if _OURS.fullmatch(path.name)]

    def _make_room(self, size: int) -> None:
        kept = {path: path.stat() for path in self._files(_KEPT)}
        excess = sum(status.st_size for status in kept.values()) + size - self._capacity
        idle = sorted(kept.keys() - self._in_use.keys(), key=lambda path: kept[path].st_mtime_ns)
        if excess > sum(kept[path].st_size for path in idle):
            raise Busy("The server's key cache is full of keys in use.")
        for path in idle:
            if excess <= 0:
                break
            excess -= kept[path].st_size
            path.unlink()
