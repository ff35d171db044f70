"""The client's side of a certified service over HTTP."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from chary.certify.client.client import Client
from chary.certify.model.schema import Input, Rows
from chary.certify.protocol.card import Card
from chary.certify.protocol.messages import Reply
from chary.certify.smoothing.verdict import Verdict
from chary.core.errors import InputError, PeerError
from chary.core.files import StrPath
from chary.core.http.client import Answer, Body, Connection
from chary.core.progress import track

T = TypeVar("T")

MAX_IN_FLIGHT = 64


class Remote:
    """A connection to a server: fetch its card, upload keys once, then ask.

    `key` is a file for the secret key, made if it is missing, or a folder for one key a server.
    With it, later runs upload nothing. `card` refuses a server that offers any other. A busy
    server is tried again for `patience` seconds.
    """

    def __init__(
        self,
        url: str,
        *,
        key: StrPath | None = None,
        card: Card | None = None,
        token: str | None = None,
        ca: StrPath | None = None,
        patience: float = 1800,
    ) -> None:
        self._url, self._key, self._patience = url, key, patience
        self._http = Connection(url, ca=ca, token=token)
        self._uploading = threading.Lock()
        #: How many times this connection has sent its keys.
        self.uploads = 0
        try:
            served = bytes(self._send("GET", "card", limit=Card.kind.max_bytes).checked())
            self.card = self._parsed(Card.from_bytes, served)
            if card is not None and card.id != self.card.id:
                raise PeerError(f"{url} serves another card than the one you gave.")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def ask(self, x: Input, radius: float | None = None) -> Verdict:
        """The verdict on one raw input. With `radius`, it is certified to that or not at all."""
        (verdict,) = self.ask_many(self.card.schema.encode_one(x)[None], radius)
        return verdict

    def ask_many(self, rows: Rows, radius: float | None = None) -> Iterator[Verdict]:
        """A verdict for each row, in order, from as many requests at once as there are workers.

        Every row is checked before the first is sent.
        """
        inputs = self.card.schema.encode(rows)
        self.card.check(inputs, radius)
        client, width = self._client, self._workers() + 1 if len(inputs) > 1 else 1
        pending: deque[Future[bytes]] = deque()

        def oldest() -> Verdict:
            reply = self._parsed(Reply.from_bytes, pending.popleft().result())
            return client.open(reply, radius=radius)

        self._ensure_keys()
        threads = ThreadPoolExecutor(width, "chary-ask")
        try:
            for x in track(inputs, "Asking", len(inputs)):
                pending.append(threads.submit(self._evaluate, client.encrypt(x).to_bytes()))
                if len(pending) == width:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            threads.shutdown(wait=False)

    @cached_property
    def _client(self) -> Client:
        if self._key is None:
            return Client(self.card)
        path = Path(self._key)
        if path.is_dir():
            # Two servers that offer one card must not be able to link their clients.
            name = hashlib.sha256(f"{self._http.base_url} {self.card.id}".encode()).hexdigest()
            path /= f"{name[:32]}.key"
        if not path.exists():
            Client(self.card).save(path)
        client = Client.load(path)
        if client.card.id != self.card.id:
            raise InputError(f"{path} is a key for another card than {self._url} serves now.")
        return client

    def _workers(self) -> int:
        workers = self._send("GET", "status").field("workers")
        return min(max(workers, 1), MAX_IN_FLIGHT) if isinstance(workers, int) else 1

    def _ensure_keys(self) -> None:
        route = f"keys/{self._client.key_id}"
        with self._uploading:
            answer = self._send("GET", route)
            if answer.status == 404:
                answer = self._send("PUT", route, self._client.evaluation_keys.chunks)
                self.uploads += 1
            answer.checked()

    def _evaluate(self, request: bytes) -> bytes:
        # What is sent again depends on the server's status alone, never on a decrypted value.
        for last in (False, False, True):
            answer = self._send("POST", "evaluate", request, self.card.reply_bytes)
            if last or answer.status not in (404, 500):
                break
            self._ensure_keys()
        return bytes(answer.checked())

    def _send(self, method: str, route: str, body: Body = b"", limit: int = 0) -> Answer:
        return self._http.send(
            method,
            f"v1/{route}",
            body,
            limit=limit,
            timeout=max(self._patience, 600),
            while_busy=self._patience,
        )

    def _parsed(self, parse: Callable[[bytes], T], data: bytes) -> T:
        try:
            return parse(data)
        except InputError as error:
            raise PeerError(f"{self._url} sent something else than it should: {error}") from None
