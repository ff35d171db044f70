"""Many requests under one client's keys, on an executor or on a Dask cluster.

A parcel is all that a worker needs before its first request: the service, then the keys. Tasks
carry only a request, and answer None from a worker that has no parcel yet.
"""

import secrets
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Reply, Request
from chary.certify.server.service import Service
from chary.certify.server.session import Session
from chary.core.errors import InputError

if TYPE_CHECKING:
    import distributed

DEFAULT_WINDOW = 64


def evaluate_batch(
    service: Service,
    keys: EvaluationKeys,
    requests: Iterable[Request],
    executor: "Executor | distributed.Client",
    *,
    window: int = DEFAULT_WINDOW,
) -> Iterator[Reply]:
    """The reply to each request, in order, with at most `window` of them submitted at a time.

    Each worker process loads the keys once. SEAL holds the interpreter's lock, so only processes
    work in parallel. The workers get the model's weights: they must be the owner's.
    """
    keys.manifest.check_address("These keys were", service.card.id)
    if window < 1:
        raise InputError(f"The window holds at least one request, not {window}.")

    def parcel() -> Iterator[bytes]:
        yield service.to_bytes()
        yield from keys.chunks()

    if isinstance(executor, Executor):
        return _on_executor(secrets.token_hex(16), parcel, requests, executor, window)
    return _on_dask(secrets.token_hex(16), parcel, requests, executor, window)


def _on_executor(
    batch: str,
    parcel: Callable[[], Iterator[bytes]],
    requests: Iterable[Request],
    executor: Executor,
    window: int,
) -> Iterator[Reply]:
    """Workers read the parcel from this machine's disk. One that cannot see it is sent it."""

    def submit(request: Request) -> Any:
        return executor.submit(_evaluate, batch, request, folder)

    inbox = _Inbox()
    folder = inbox.folder
    try:
        inbox.fill(parcel())
        for request, reply in _in_order(submit, requests, window):
            # The worker may have been sent the parcel since, so ask once more without it.
            reply = reply or submit(request).result()
            if reply is None:
                reply = executor.submit(_evaluate_with, batch, request, list(parcel())).result()
            yield reply
    finally:
        inbox.directory.cleanup()
        _release(batch)


def _on_dask(
    batch: str,
    parcel: Callable[[], Iterator[bytes]],
    requests: Iterable[Request],
    cluster: "distributed.Client",
    window: int,
) -> Iterator[Reply]:
    """Not by `scatter`: Dask's memory manager drops idle copies, and would send them again."""

    def deliver() -> None:
        lacking = [worker for worker, has in cluster.run(_has_parcel, batch).items() if not has]
        if lacking:
            for index, piece in enumerate(chain(parcel(), [None])):
                cluster.run(_receive, batch, index, piece, workers=lacking)

    def submit(request: Request) -> Any:
        return cluster.submit(_evaluate, batch, request, None, pure=False)

    try:
        deliver()
        for request, reply in _in_order(submit, requests, window):
            while reply is None:  # A worker has joined or restarted.
                deliver()
                reply = submit(request).result()
            yield reply
    finally:
        cluster.run(_release, batch, on_error="ignore")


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


class _Inbox:
    """A parcel on disk. The file `keys` appears once it is whole."""

    def __init__(self) -> None:
        self.directory = tempfile.TemporaryDirectory(prefix="chary-batch-")
        self.folder = Path(self.directory.name)
        self.pieces = 0

    def add(self, index: int, piece: bytes | None) -> None:
        if index != self.pieces:  # A repeat, or the rest of a parcel whose start was missed.
            return
        self.pieces += 1
        if piece is None:
            (self.folder / "arriving").rename(self.folder / "keys")
        else:
            with (self.folder / ("arriving" if index else "service")).open("ab") as file:
                file.write(piece)

    def fill(self, pieces: Iterable[bytes]) -> None:
        for index, piece in enumerate(chain(pieces, [None])):
            self.add(index, piece)


# The rest runs in the workers.
_inboxes: dict[str, _Inbox] = {}
# A process keeps one session between tasks. Keys are too large to keep more.
_resident: dict[str, Session] = {}
_evaluating = threading.Lock()


def _receive(batch: str, index: int, piece: bytes | None) -> None:
    if batch not in _inboxes:
        _inboxes[batch] = _Inbox()
    _inboxes[batch].add(index, piece)


def _has_parcel(batch: str) -> bool:
    return batch in _inboxes and (_inboxes[batch].folder / "keys").is_file()


def _evaluate(batch: str, request: Request, folder: Path | None) -> Reply | None:
    with _evaluating:
        if batch not in _resident:
            folder = _inboxes[batch].folder if batch in _inboxes else folder
            if folder is None or not (folder / "keys").is_file():
                return None
            _resident.clear()
            service = Service.load(folder / "service")
            _resident[batch] = service.session(EvaluationKeys.load(folder / "keys"))
        return _resident[batch].evaluate(request)


def _evaluate_with(batch: str, request: Request, pieces: list[bytes]) -> Reply | None:
    inbox = _Inbox()
    with inbox.directory:
        inbox.fill(pieces)
        return _evaluate(batch, request, inbox.folder)


def _release(batch: str) -> None:
    _resident.pop(batch, None)
    if inbox := _inboxes.pop(batch, None):
        inbox.directory.cleanup()
