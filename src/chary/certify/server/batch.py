"""Many requests under one client's keys, on an executor or on a Dask cluster.

A task carries only a request and a lodging. A worker that cannot see the lodging's files answers
None, and is then sent them once.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Reply, Request
from chary.certify.server import workers
from chary.certify.server.folders import private_folder
from chary.certify.server.service import Service
from chary.certify.server.session import Session
from chary.certify.server.workers import Lodging
from chary.core import checks
from chary.core.errors import CharyError

if TYPE_CHECKING:
    import distributed

DEFAULT_WINDOW = 64
_PIECE_BYTES = 32 << 20

Piece = tuple[str, int, bytes]  # a file's name, an offset, and bytes; the last piece has no name


def evaluate_batch(
    service: Service,
    keys: EvaluationKeys,
    requests: Iterable[Request],
    executor: "Executor | distributed.Client | int",
    *,
    window: int = DEFAULT_WINDOW,
) -> Iterator[Reply]:
    """The reply to each request, in order, on the one-message route.

    Each worker process loads the keys once. SEAL holds the interpreter's lock, so only processes
    work in parallel. The workers get the model's weights: they must be the owner's.

    Args:
        service: The compiled model.
        keys: The client's evaluation keys.
        requests: What `Client.encrypt` returned for each input.
        executor: A `concurrent.futures` executor, a Dask client, or a number of new processes.
        window: The most requests that are submitted at a time.
    """
    service = service.route_of(keys.card_id)
    service.card.check_one_message()
    keys.manifest.check_address("These keys were", service.card.id)
    window = checks.whole(window, "window", 1)
    if isinstance(executor, int):
        checks.whole(executor, "executor", 1)
    return _replies(service, keys, requests, executor, window)


def _replies(
    service: Service, keys: EvaluationKeys, requests: Iterable[Request], executor: Any, window: int
) -> Iterator[Reply]:
    with ExitStack() as stack:
        lodging = stack.enter_context(workers.lodge(service, keys))
        if isinstance(executor, int):
            executor = cast(Any, stack.enter_context(workers.process_pool(executor)))
        on_dask = not isinstance(executor, Executor)
        options, resend = ({"pure": False}, _after_files) if on_dask else ({}, _with_files)
        submit = partial(executor.submit, _evaluate, lodging, **options)
        if on_dask:
            stack.callback(executor.run, _release, lodging, on_error="ignore")
        else:
            stack.callback(_release, lodging)
        try:
            for request, reply in _in_order(submit, requests, window):
                # The worker may have been sent the files since, so ask once more without them.
                reply = reply or submit(request).result()
                while reply is None:
                    reply = resend(executor, lodging, request)
                yield reply
        except BrokenExecutor as error:
            raise _WorkerDied("A worker died, perhaps short of memory. Use fewer.") from error


class _WorkerDied(CharyError, BrokenExecutor):
    pass


def _with_files(executor: Executor, lodging: Lodging, request: Request) -> Reply | None:
    """An executor cannot address a worker, so the files travel with the task."""
    return executor.submit(_evaluate, lodging, request, list(_pieces(lodging))).result()


def _after_files(cluster: "distributed.Client", lodging: Lodging, request: Request) -> Any:
    """Not by `scatter`: Dask's memory manager drops idle copies, and would send them again."""
    lacking = [worker for worker, found in cluster.run(_found, lodging).items() if not found]
    for piece in _pieces(lodging) if lacking else ():
        cluster.run(_receive, lodging, piece, workers=lacking)
    return cluster.submit(_evaluate, lodging, request, pure=False).result()


def _pieces(lodging: Lodging) -> Iterator[Piece]:
    for name, path in (("service", lodging.service), ("arriving", lodging.keys)):
        with path.open("rb") as file:
            while data := file.read(_PIECE_BYTES):
                yield name, file.tell() - len(data), data
    yield "", 0, b""


def _in_order(
    submit: Callable[[Request], Any], requests: Iterable[Request], window: int
) -> Iterator[tuple[Request, Any]]:
    pending: deque[tuple[Request, Any]] = deque()

    def oldest() -> tuple[Request, Any]:
        request, future = pending.popleft()
        return request, future.result()

    try:
        for request in requests:
            pending.append((request, submit(request)))
            if len(pending) == window:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for _, future in pending:
            future.cancel()


# The rest runs in the workers.
_inboxes: dict[str, Path] = {}  # at most one, which `_holding` keeps
_holding = ExitStack()


def _evaluate(lodging: Lodging, request: Request, pieces: Iterable[Piece] = ()) -> Reply | None:
    for piece in pieces:
        _receive(lodging, piece)
    found = _found(lodging)
    return workers.perform(found, Session.evaluate, request) if found else None


def _found(lodging: Lodging) -> Lodging | None:
    if inbox := _inboxes.get(lodging.name):
        lodging = replace(lodging, service=inbox / "service", keys=inbox / "keys")
    return lodging if lodging.service.is_file() and lodging.keys.is_file() else None


def _receive(lodging: Lodging, piece: Piece) -> None:
    """Append a piece. The file `keys` appears once both files are whole."""
    name, offset, data = piece
    if (name, offset) == ("service", 0):
        _holding.close()  # an executor's worker is never told that an earlier batch has ended
        _inboxes[lodging.name] = _holding.enter_context(private_folder())
        _holding.callback(_inboxes.clear)
    if inbox := _inboxes.get(lodging.name):  # else this worker restarted, and missed the start
        if name:
            with (inbox / name).open("ab") as file:
                file.write(data)
        else:
            (inbox / "arriving").rename(inbox / "keys")


def _release(lodging: Lodging) -> None:
    workers.release(lodging)
    if lodging.name in _inboxes:
        _holding.close()
