"""The client's side of a certified service over HTTP."""

import hashlib
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self

from chary.certify.client.client import Client
from chary.certify.model.schema import Input, Rows
from chary.certify.protocol.card import Card
from chary.certify.smoothing.verdict import Verdict
from chary.core.errors import InputError, PeerError
from chary.core.files import StrPath
from chary.core.http.client import Answer, Body, Connection
from chary.core.progress import track
from chary.core.types import Floats

MAX_IN_FLIGHT = 64
_ATTEMPTS = 3
_START_AGAIN = (404, 410, 500)  # the keys are gone, the exchange is, or a worker died


class Remote:
    """A connection to a server: fetch its card, upload keys once, then ask.

    It takes the interactive route whenever the card has one.

    Args:
        url: The server, such as https://host:8470.
        key: A file for the secret key, made if it is missing, or a folder for one key a server.
            With it, later runs upload nothing.
        card: Refuse a server that offers any other card.
        token: The server's access token.
        ca: Trust only the certificate authority in this file.
        patience: For how many seconds a busy server is tried again.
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
            try:
                self.card = Card.from_bytes(served)
            except InputError as error:
                raise PeerError(f"{url} sent something else than it should: {error}") from None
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
        """Close the connection. The server keeps the keys."""
        self._http.close()

    def ask(self, x: Input, radius: float | None = None) -> Verdict:
        """The verdict on one raw input.

        Args:
            x: An array, cells by column name, or the path of an image.
            radius: Abstain unless at least this much is certified.
        """
        (verdict,) = self.ask_many(self.card.schema.encode_one(x)[None], radius)
        return verdict

    def ask_many(self, rows: Rows, radius: float | None = None) -> Iterator[Verdict]:
        """A verdict for each row, in order, from as many queries at once as there are workers.

        Every row is checked before the first is sent.

        Args:
            rows: An array, a data frame or a dict of columns.
            radius: Abstain unless at least this much is certified.
        """
        inputs = self.card.schema.encode(rows)
        self.card.check(inputs, radius)
        width = self._workers() + 1 if len(inputs) > 1 else 1
        pending: deque[Future[Verdict]] = deque()
        self._ensure_keys()
        threads = ThreadPoolExecutor(width, "chary-ask")
        try:
            for x in track(inputs, "Asking", len(inputs)):
                pending.append(threads.submit(self._verdict, x, radius))
                if len(pending) == width:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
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
        with self._uploading:
            client = self._client.interactive
            route = f"keys/{client.key_id}"
            answer = self._send("GET", route)
            if answer.status == 404:
                answer = self._send("PUT", route, client.evaluation_keys.chunks)
                self.uploads += 1
            answer.checked()

    def _verdict(self, x: Floats, radius: float | None) -> Verdict:
        # What is sent again depends on the server's status alone, never on a decrypted value.
        query, attempts = self._client.query(x, radius), _ATTEMPTS
        while query.message is not None:
            answer = self._send("POST", "evaluate", query.message, query.limit)
            if answer.status in _START_AGAIN and (attempts := attempts - 1):
                self._ensure_keys()
                query = self._client.query(x, radius)
            else:
                query.receive(answer.checked())
        return query.verdict

    def _send(self, method: str, route: str, body: Body = b"", limit: int = 0) -> Answer:
        return self._http.send(
            method,
            f"v1/{route}",
            body,
            limit=limit,
            timeout=max(self._patience, 600),
            while_busy=self._patience,
        )
