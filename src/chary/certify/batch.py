"""Many requests under one client's keys, on an executor or on a Dask cluster."""

import pickle
import secrets
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chary.certify import EvaluationKeys, Reply, Request, Service, Session
from chary.core.errors import InputError

if TYPE_CHECKING:
    import distributed

DEFAULT_WINDOW = 64


class _Resident:
    """The one session that a process keeps between tasks. Keys are too large to keep more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batch: str | None = None
        self._session: Session | None = None

    def evaluate(
        self, batch: str, request: Request, open_session: Callable[[], Session | None]
    ) -> Reply | None:
        with self._lock:
            if self._session is None or self._batch != batch:
                self._close()
                self._batch, self._session = batch, open_session()
            return None if self._session is None else self._session.evaluate(request)

    def release(self, batch: str) -> None:
        with self._lock:
            if self._batch == batch:
                self._close()

    def _close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()


_resident = _Resident()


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
    batch = secrets.token_hex(16)
    if isinstance(executor, Executor):
        return _on_executor(batch, service, keys, requests, executor, window)
    return _on_dask(batch, service, keys, requests, executor, window)


def _on_executor(
    batch: str,
    service: Service,
    keys: EvaluationKeys,
    requests: Iterable[Request],
    executor: Executor,
    window: int,
) -> Iterator[Reply]:
    """Workers read the parcel from a folder. One that cannot see it is sent the parcel itself."""
    with tempfile.TemporaryDirectory(prefix="chary-batch-") as name:
        folder = Path(name)
        (folder / f"{batch}.service").write_bytes(pickle.dumps(service))
        keys.save(folder / f"{batch}.keys")

        def submit(request: Request) -> Any:
            return executor.submit(_from_folder, batch, request, folder)

        try:
            for request, reply in _in_order(submit, requests, window):
                # The worker may have been sent the parcel since, so ask once more without it.
                reply = reply or submit(request).result()
                if reply is None:
                    parcel = _parcel(service, EvaluationKeys.load(folder / f"{batch}.keys"))
                    reply = executor.submit(_from_pieces, batch, request, *parcel).result()
                yield reply
        finally:
            _release(batch)


def _on_dask(
    batch: str,
    service: Service,
    keys: EvaluationKeys,
    requests: Iterable[Request],
    cluster: "distributed.Client",
    window: int,
) -> Iterator[Reply]:
    """Dask copies the scattered parcel to each worker once, and on to those that join later."""
    # Piece by piece, so that this process never holds all the keys.
    pieces = [cluster.scatter(part, broadcast=True, hash=False) for part in _parcel(service, keys)]

    def submit(request: Request) -> Any:
        return cluster.submit(_from_pieces, batch, request, *pieces, pure=False)

    try:
        yield from (reply for _, reply in _in_order(submit, requests, window))
    finally:
        cluster.cancel(pieces)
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


def _parcel(service: Service, keys: EvaluationKeys) -> Iterator[bytes]:
    """All that a worker needs before its first request, in pieces."""
    yield pickle.dumps(service)
    yield from keys.chunks()


def _from_folder(batch: str, request: Request, folder: Path) -> Reply | None:
    def open_session() -> Session | None:
        if not (folder / f"{batch}.keys").is_file():
            return None
        service: Service = pickle.loads((folder / f"{batch}.service").read_bytes())
        return service.session(EvaluationKeys.load(folder / f"{batch}.keys"))

    return _resident.evaluate(batch, request, open_session)


def _from_pieces(batch: str, request: Request, pickled: bytes, *keys: bytes) -> Reply | None:
    def open_session() -> Session:
        service: Service = pickle.loads(pickled)
        with tempfile.TemporaryDirectory(prefix="chary-batch-") as folder:
            with (Path(folder) / "keys").open("wb") as file:
                file.writelines(keys)
            return service.session(EvaluationKeys.load(Path(folder) / "keys"))

    return _resident.evaluate(batch, request, open_session)


def _release(batch: str) -> None:
    _resident.release(batch)
