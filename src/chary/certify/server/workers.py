"""The one way to run in parallel: tasks on sessions that stay resident in their worker.

SEAL holds the interpreter lock, so more cores mean more processes. Any `concurrent.futures`
executor or Dask cluster can run `perform`, which loads a client's keys when it first meets them.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar

from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.server.folders import private_folder
from chary.certify.server.session import Compiled, Session
from chary.core.errors import CharyError, InputError

T = TypeVar("T")


class Storable(Compiled, Protocol):
    def save(self, path: Path) -> None: ...

    @classmethod
    def load(cls, path: Path) -> Self: ...


class BadKeys(InputError):
    """A file of evaluation keys does not open."""


@dataclass(frozen=True)
class Lodging:
    """Where a worker finds a session's files. It keeps the `room` sessions that it used last."""

    name: str
    load: Callable[[Path], Compiled]
    service: Path
    keys: Path
    room: int = 1


@contextmanager
def lodge(service: Storable, keys: EvaluationKeys | None = None) -> Iterator[Lodging]:
    """Put a service, and any keys that are not in a file yet, in a private folder."""
    with private_folder() as folder:
        service.save(folder / "service")
        if keys and not keys.path:
            keys.save(folder / "keys")
        where = (keys and keys.path) or folder / "keys"
        yield Lodging(folder.name, type(service).load, folder / "service", where)


_resident: dict[str, Session] = {}  # the one that was used last comes last
_working = threading.Lock()


def perform(lodging: Lodging, task: Callable[..., T], *arguments: Any) -> T:
    """In a worker: `task(session, *arguments)`."""
    with _working:
        if lodging.name not in _resident:
            while len(_resident) >= lodging.room:  # first, so that the new keys reuse the memory
                del _resident[next(iter(_resident))]
            service = _service(lodging.load, lodging.service)
            try:
                _resident[lodging.name] = Session(service, EvaluationKeys.load(lodging.keys))
            except CharyError as error:
                raise BadKeys(str(error).replace(str(lodging.keys), "The file of keys")) from None
        _resident[lodging.name] = session = _resident.pop(lodging.name)
        return task(session, *arguments)


def load_anew(lodging: Lodging) -> None:
    """In a worker: read and check the keys, whatever is resident under their name."""
    release(lodging)
    perform(lodging, lambda _: None)


def release(lodging: Lodging) -> None:
    with _working:
        _resident.pop(lodging.name, None)
        if not _resident:
            _service.cache_clear()


@lru_cache(maxsize=1)
def _service(load: Callable[[Path], Compiled], path: Path) -> Compiled:
    return load(path)


def process_pool(workers: int = 1) -> ProcessPoolExecutor:
    """New processes that leave Ctrl-C to this one, end with it, and do not run its script."""
    return ProcessPoolExecutor(workers, _Context(), _start_worker)


class _Process(SpawnProcess):
    _starting = threading.Lock()

    def start(self) -> None:
        # A spawned process imports `__main__`, which would run a script without a guard again.
        with self._starting:
            script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = script


class _Context(SpawnContext):
    Process = _Process


def _start_worker() -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
