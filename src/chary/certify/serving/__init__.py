"""A certified service over HTTP: a key cache, a bounded queue and a worker on every core."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import psutil

from chary.certify.server.folders import private_folder
from chary.certify.server.service import Service
from chary.certify.server.workers import lodge
from chary.certify.serving.key_cache import KeyCache
from chary.certify.serving.pool import Pool
from chary.certify.serving.routes import application
from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.http.server import Listener, serving

DEFAULT_QUOTA = 20 * 10**9
DEFAULT_QUEUE = 32
# The interpreter and its libraries, in the server. A session's estimate includes its own.
PROCESS_BYTES = 200 * 10**6
# That estimate has no slack for the copies made while keys load.
HEADROOM = 1.2
# The clients' keys that a worker keeps beside the ones that it is using.
GUESTS, GUEST_BYTES = 15, 600 * 10**6


@dataclass(frozen=True)
class Server:
    """A server that is running.

    Attributes:
        url: Where clients reach it.
        workers: The processes that answer `Remote` and `chary certify ask`.
        memory_bytes: What it is planned to need at most, with all of them busy and the queue full.
        one_message_bytes: What one more worker takes, if a client of a service with two routes
            sends the one-message route's keys. It is 0 if the server would refuse them.
    """

    url: str
    workers: int
    memory_bytes: int
    one_message_bytes: int
    _pools: list[Pool] = field(repr=False)

    @property
    def worker_pids(self) -> list[int]:
        """The workers that have started."""
        return [pid for pool in self._pools for worker in pool.workers for pid in worker.pids]


@contextmanager
def serve(
    service: Service,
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
    """Answer clients over HTTP while the block runs.

    Args:
        service: The compiled model.
        host: The address to listen on. Any but loopback needs TLS and a `token`.
        port: The port, or 0 for any free one.
        cache: The folder for clients' keys. Without it they are kept until the block ends.
        quota: The most bytes that this folder holds.
        workers: The number of processes. By default one for each core, as far as `memory` allows.
        queue: How many messages may wait for a worker.
        memory: The bytes to plan for. By default, three quarters of the machine's.
        token: The secret that clients must present.
        certificate: The TLS certificate's file.
        private_key: The file of its private key.
    """
    if token is not None and not (token and token.isascii() and token.isprintable()):
        raise InputError("An access token must be one line of printable ASCII, and not empty.")
    listener = Listener(
        host, port, certificate, private_key, token is not None, max_connections=512
    )
    crews = _crews(service, workers, checks.whole(queue, "queue"), memory, quota)
    with ExitStack() as stack:
        folder = cache or stack.enter_context(private_folder())
        largest = max(crew.route.card.key_bytes for crew in crews)
        keys = KeyCache(Path(folder).absolute(), service.card.id, largest, quota)
        pools = {}
        for route, size, room, _ in crews:
            lodging = replace(stack.enter_context(lodge(route)), room=room)
            pools[route.card] = Pool(lodging, size, patience=600 + 50 * route.report.seconds)
            stack.callback(pools[route.card].close)
        app = application(service, pools, keys, queue, token)
        usual, *others = crews
        yield Server(
            stack.enter_context(serving(app, listener)),
            usual.workers,
            usual.memory,
            sum(crew.memory for crew in others),
            list(pools.values()),
        )


class _Crew(NamedTuple):
    """The workers of a route, the sessions that each keeps, and the memory that they need."""

    route: Service
    workers: int
    room: int
    memory: int


def _crews(
    service: Service, workers: int | None, queue: int, memory: int | None, quota: int
) -> list[_Crew]:
    """The interactive route gets the cores. The other gets one worker, if it fits as well."""
    if workers is not None:
        checks.whole(workers, "workers", 1)
    if memory is None:
        memory = psutil.virtual_memory().total * 3 // 4

    def needs(route: Service) -> tuple[int, int]:
        # A message is held twice while its pieces are joined, and again on its way to a worker.
        message = max(route.card.message_bytes[::2])
        return 2 * queue * message, int(HEADROOM * route.report.memory_bytes) + 4 * message

    route = service.interactive
    waiting, each = needs(route)
    shared = PROCESS_BYTES + waiting
    fitting = (memory - shared) // each
    if fitting < (workers or 1):
        raise InputError(
            f"Each worker needs {each / 1e9:.2f} GB and the server with its queue "
            f"{shared / 1e9:.2f} GB, but the cap is {memory / 1e9:.2f} GB. "
            "Give more `memory`, or fewer `workers`."
        )
    workers = workers or min(os.cpu_count() or 1, fitting)
    guest = max(len(route.card.keys), 1) * route.card.parameters.key_memory()
    guests = min(GUESTS, min(GUEST_BYTES, (memory - shared) // workers - each) // guest)
    crews = [_Crew(route, workers, 1 + guests, shared + workers * (each + guests * guest))]
    extra = sum(needs(service))
    if (
        route is not service
        and not service.card.selects  # in one message, a label below its threshold is readable
        and crews[0].memory + extra <= memory
        and 2 * service.card.key_bytes <= quota
    ):
        crews.append(_Crew(service, 1, 1, extra))
    return crews
