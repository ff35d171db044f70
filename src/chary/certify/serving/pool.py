"""Worker processes, each with one client's keys in memory, and each free to die alone."""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from chary.certify.server.service import Service
from chary.certify.serving.worker import Job
from chary.core.errors import CharyError

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
# Not multiprocessing: its pools break as a whole, and it would run the user's script again.
_COMMAND = [sys.executable, "-P", "-c", "from chary.certify.serving.worker import main; main()"]


class WorkerLost(CharyError):
    """A worker died, or ran out of time, during this request."""


class Worker:
    def __init__(self, service: bytes, patience: float) -> None:
        self._service, self._patience = service, patience
        self._process: subprocess.Popen[bytes] | None = None
        self.key_id: str | None = None

    @property
    def pid(self) -> int | None:
        return None if self._process is None else self._process.pid

    def run(self, job: Job) -> bytes:
        """Do one job, in a new process if the last has died."""
        message = pickle.dumps(job)
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                _COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD,
            )
            message = self._service + message
        process, self.key_id = self._process, job.key_id
        assert process.stdin and process.stdout
        watchdog = threading.Timer(self._patience, process.kill)
        watchdog.start()
        try:
            process.stdin.write(message)
            process.stdin.flush()
            result: bytes | CharyError = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            raise WorkerLost("The worker stopped during this request. Send it again.") from None
        finally:
            watchdog.cancel()
        if isinstance(result, CharyError):
            raise result
        return result

    def stop(self) -> None:
        process, self._process, self.key_id = self._process, None, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()


class Pool:
    """Hands each job to an idle worker, by preference one that holds its keys already.

    A worker's process starts with its first job, so a quiet server stays small.
    """

    def __init__(self, service: Service, size: int, patience: float) -> None:
        pickled = pickle.dumps(service)
        self.workers = [Worker(pickled, patience) for _ in range(size)]
        self._idle = list(self.workers)
        self._vacancies = asyncio.Semaphore(size)
        self._threads = ThreadPoolExecutor(size, "chary-worker")

    @property
    def busy(self) -> int:
        return len(self.workers) - len(self._idle)

    async def run(self, job: Job) -> bytes:
        async with self._vacancies:
            # Ties go to the worker that has been idle longest.
            worker = min(self._idle, key=lambda w: (w.key_id != job.key_id, w.key_id is not None))
            self._idle.remove(worker)
            try:
                return await asyncio.wrap_future(self._threads.submit(worker.run, job))
            finally:
                self._idle.append(worker)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self.workers:
            worker.stop()
