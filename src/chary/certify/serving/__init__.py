"""A certified service over HTTP: a key cache, a bounded queue and a worker on every core."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.http.server import Listener, serving

if TYPE_CHECKING:
    from chary.certify.server.service import Service
    from chary.certify.serving.pool import Pool

DEFAULT_QUOTA = 20 * 10**9
DEFAULT_QUEUE = 32
# The interpreter and its libraries, in the server. A session's estimate includes its own.
PROCESS_BYTES = 200 * 10**6
# That estimate has no slack for the copies made while keys load.
HEADROOM = 1.2


@dataclass(frozen=True)
class Server:
    """A server that is running."""

    url: str
    workers: int
    #: What it is planned to need at most, with every worker busy and the queue full.
    memory_bytes: int
    _pool: "Pool" = field(repr=False)

    @property
    def worker_pids(self) -> list[int]:
        """The workers that have started."""
        return [pid for worker in self._pool.workers if (pid := worker.pid) is not None]


@contextmanager
def serve(
    service: "Service",
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    cache: StrPath | None = None,
    quota: int = DEFAULT_QUOTA,
    workers: int | None = None,
    queue: int = DEFAULT_QUEUE,
    memory: int | None = None,
    token: str | None = None,
    certificate: StrPath | None = None,
    private_key: StrPath | None = None,
) -> Iterator[Server]:
    """Serve while the block runs. Any address but loopback needs TLS and a `token`.

    Clients' keys are kept in the folder `cache`, within `quota` bytes, or else only until the
    block ends. There is a worker for each core, as far as `memory` bytes allow: by default,
    three quarters of the machine's.
    """
    from chary.certify.serving.key_cache import KeyCache
    from chary.certify.serving.pool import Pool
    from chary.certify.serving.routes import application

    if token is not None and not (token and token.isascii() and token.isprintable()):
        raise InputError("An access token must be one line of printable ASCII, and not empty.")
    listener = Listener(
        host, port, certificate, private_key, token is not None, max_connections=512
    )
    workers, planned = _fit_workers(service, workers, queue, memory)
    with ExitStack() as stack:
        folder = cache or stack.enter_context(tempfile.TemporaryDirectory(prefix="chary-keys-"))
        keys = KeyCache(Path(folder).absolute(), service.card.id, service.card.key_bytes, quota)
        pool = Pool(service, workers, patience=600 + 50 * service.report.seconds)
        stack.callback(pool.close)
        url = stack.enter_context(serving(application(service, pool, keys, queue, token), listener))
        yield Server(url, workers, planned, pool)


def _fit_workers(
    service: "Service", workers: int | None, queue: int, memory: int | None
) -> tuple[int, int]:
    """The number of workers, and the memory that the server then needs."""
    import psutil

    if queue < 0 or (workers is not None and workers < 1):
        raise InputError("A server needs at least one worker, and a queue of zero or more.")
    if memory is None:
        memory = psutil.virtual_memory().total * 3 // 4
    # A request is held twice while its pieces are joined, and once more on its way to a worker.
    shared = PROCESS_BYTES + 2 * queue * service.card.request_bytes
    each = int(HEADROOM * service.report.memory_bytes) + 4 * service.card.request_bytes
    fitting = (memory - shared) // each
    if fitting < (workers or 1):
        raise InputError(
            f"Each worker needs {each / 1e9:.2f} GB and the server with its queue "
            f"{shared / 1e9:.2f} GB, but the cap is {memory / 1e9:.2f} GB. "
            "Give more memory, or fewer workers."
        )
    workers = workers or min(os.cpu_count() or 1, fitting)
    return workers, shared + workers * each
