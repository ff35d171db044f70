"""A client's signed requests to the coordinator, which outlast its restart."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from chary.aggregate.http import wire
from chary.aggregate.http.wire import Missed, Status
from chary.aggregate.membership.identity import Identity
from chary.aggregate.protocol.messages import MAX_SMALL_MESSAGE
from chary.core.errors import CharyError, InputError, PeerError
from chary.core.files import StrPath
from chary.core.http import client

_NOTICE_TIMEOUT = 10.0


class Connection:
    def __init__(
        self, url: str, identity: Identity, federation: str, ca: StrPath | None, patience: float
    ) -> None:
        self._url, self._identity, self._federation = url, identity, federation
        self._patience = patience
        self._http = client.Connection(url, ca=ca)
        self._heartbeat = 1.0

    @contextmanager
    def alive(self, explain: Callable[[BaseException], str]) -> Iterator[None]:
        """Send signs of life while the block runs, however long training takes; then a farewell.

        If the block fails, the farewell holds what `explain` makes of the error.
        """
        done, reason = threading.Event(), ""

        def beat() -> None:
            while not done.wait(self._heartbeat):
                self.notify("GET", "/status")

        with self._http:
            heart = threading.Thread(target=beat, daemon=True)
            heart.start()
            try:
                yield
            except BaseException as error:
                reason = explain(error)
                raise
            finally:
                done.set()
                heart.join()  # A heartbeat that trailed the farewell would undo it.
                self.notify("DELETE", "/status", reason)

    def status(self, after: int | None) -> Status:
        try:
            status = wire.STATUS.unpack(self.call("GET", "/status", after=after))
        except Missed as error:
            raise PeerError(f"{self._url} does not answer as a coordinator. {error}") from None
        self._heartbeat = status.heartbeat
        return status

    def notify(self, method: str, path: str, reason: str = "") -> None:
        """A request whose loss only costs the coordinator some waiting."""
        with suppress(CharyError):
            body = reason.encode()[: wire.MAX_REASON_BYTES]
            self.call(method, path, body, timeout=_NOTICE_TIMEOUT, patient=False)

    def call(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        limit: int = MAX_SMALL_MESSAGE,
        after: int | None = None,
        timeout: float = 120,
        patient: bool = True,
    ) -> bytearray:
        """Retry while the coordinator is out of reach. Sending the same bytes again is safe."""
        digest = hashlib.sha256(body).hexdigest()
        signature = self._identity.sign(
            wire.request_statement(self._federation, method, path, digest)
        )
        credentials = [self._identity.public.key.hex(), self._federation, digest, signature.hex()]
        answer = self._http.send(
            method,
            path,
            body,
            limit=limit,
            headers={wire.CREDENTIALS: " ".join(credentials)},
            query={} if after is None else {"after": after},
            timeout=timeout,
            while_busy=self._patience * patient,
            while_absent=self._patience * patient,
        )
        if answer.status in (401, 403):
            half = len(self._federation) // 2
            raise InputError(
                f"The coordinator refuses this client. {answer.detail} This client uses roster "
                f"{self._federation[:half]} and plan {self._federation[half:]}. If the federation "
                "has changed, check the new roster and plan, and join with those."
            )
        if 300 <= answer.status < 500:
            raise Missed(answer.detail)
        return answer.checked()
