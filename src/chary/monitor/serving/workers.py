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

    async def run(self, job: Callable[[], T], seconds: float | None, size: int = 0) -> Future[T]:
        """Start a job that holds `size` bytes, and wait that long for it. It may go on after."""
        size = max(size, _LEAST_SIZE)
        self._add(size)
        future = self._pool.submit(job)
        future.add_done_callback(lambda _: self._add(-size))
        waiting = asyncio.wrap_future(future)
        waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([waiting], timeout=seconds)
        return future

    def _add(self, size: int) -> None:
        with self._lock:
            self._backlog += size
