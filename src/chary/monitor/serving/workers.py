"""Threads for the monitor's work, so that a hung store holds up none of the application's."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import TypeVar

T = TypeVar("T")

MAX_BACKLOG = 256 << 20  # bytes
_LEAST_SIZE = 256 << 10


class Workers:
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "chary-monitor")
        self._lock, self._backlog = Lock(), 0

    @property
    def full(self) -> bool:
        return self._backlog >= MAX_BACKLOG

    def start(self, job: Callable[[], T], size: int = 0) -> Future[T]:
        """Queue a job that holds `size` bytes."""
        size = max(size, _LEAST_SIZE)
        self._add(size)
        future = self._pool.submit(job)
        future.add_done_callback(lambda _: self._add(-size))
        return future

    def _add(self, size: int) -> None:
        with self._lock:
            self._backlog += size


async def wait(job: Future[T], seconds: float | None) -> None:
    """Wait for a job at most so long. It goes on if it is not done."""
    waiting = asyncio.wrap_future(job)
    waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([waiting], timeout=seconds)
