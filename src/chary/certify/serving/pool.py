"""A server's worker processes, each free to die alone."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from chary.certify.server.workers import Lodging, process_pool
from chary.core.errors import CharyError

T = TypeVar("T")


class WorkerLost(CharyError):
    """A worker died, or ran out of time, during this request."""


class Worker:
    """An executor of one process, since a larger one breaks as a whole. It starts when needed."""

    def __init__(self, room: int) -> None:
        self._executor: ProcessPoolExecutor | None = None
        #: The names of the sessions that it probably holds.
        self.guests: deque[str] = deque(maxlen=room)

    @property
    def pids(self) -> list[int]:
        return list(self._processes())

    def _processes(self) -> dict[int, Any]:
        # Before Python 3.14, an executor has no public way to kill its processes.
        return dict(getattr(self._executor, "_processes", None) or {})

    async def run(self, patience: float, task: Callable[..., T], *arguments: Any) -> T:
        if self._executor is None or not all(p.is_alive() for p in self._processes().values()):
            self.stop()
            self._executor = process_pool()
        try:
            running = asyncio.wrap_future(self._executor.submit(task, *arguments))
            return await asyncio.wait_for(asyncio.shield(running), patience)
        except (BrokenExecutor, TimeoutError):
            self.stop()
            raise WorkerLost("The worker stopped during this request. Send it again.") from None

    def stop(self) -> None:
        for process in self._processes().values():
            with suppress(OSError, ValueError):
                process.kill()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor = None
        self.guests.clear()


class Pool:
    """The workers of one route. A task goes to an idle one, by preference one with its keys."""

    def __init__(self, lodging: Lodging, size: int, patience: float) -> None:
        self._lodging, self._patience = lodging, patience
        self.workers = [Worker(lodging.room) for _ in range(size)]
        self._idle = list(self.workers)
        self._vacancies = asyncio.Semaphore(size)

    @property
    def busy(self) -> int:
        return len(self.workers) - len(self._idle)

    async def run(self, key_id: str, keys: Path, task: Callable[..., T], *arguments: Any) -> T:
        """`task(lodging, *arguments)` in a worker."""
        # The file's identity, not only the id that a client chose, says whose keys are loaded.
        name = f"{key_id}-{keys.stat().st_ino}"
        async with self._vacancies:
            # Ties go to the worker that has been idle longest.
            worker = min(self._idle, key=lambda w: (name not in w.guests, not w.pids))
            self._idle.remove(worker)
            try:
                lodging = replace(self._lodging, name=name, keys=keys)
                result = await worker.run(self._patience, task, lodging, *arguments)
            finally:
                self._idle.append(worker)
        if name in worker.guests:
            worker.guests.remove(name)
        worker.guests.append(name)
        return result

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()
