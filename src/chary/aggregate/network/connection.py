"""A client's signed requests to the coordinator, which outlast its restart."""

import hashlib
import logging
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import msgspec

from chary.aggregate.identity import Identity
from chary.aggregate.messages import MAX_SMALL_MESSAGE
from chary.aggregate.network import wire
from chary.aggregate.network.wire import Missed, Status
from chary.core.errors import CharyError, InputError, PeerError
from chary.core.files import StrPath
from chary.core.serving import connect

log = logging.getLogger("chary.aggregate")

_TIMEOUT = 120.0
_NOTICE_TIMEOUT = 10.0
_LONGEST_PAUSE = 2.0
_CHUNK_BYTES = 1 << 18
_MAX_DETAIL = 500


class Connection:
    def __init__(
        self, url: str, identity: Identity, federation: str, ca: StrPath | None, patience: float
    ) -> None:
        self._url, self._identity, self._federation = url, identity, federation
        self._patience = patience
        self._http = connect(url, ca=ca)
        self._heartbeat = 1.0

    @contextmanager
    def alive(self) -> Iterator[None]:
        """Send signs of life while the block runs, however long training takes; then a farewell."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(self._heartbeat):
                self.notify("GET", "/status")

        with self._http:
            heart = threading.Thread(target=beat, daemon=True)
            heart.start()
            try:
                yield
            finally:
                done.set()
                heart.join()  # A heartbeat that trailed the farewell would undo it.
                self.notify("DELETE", "/status")

    def status(self, after: int | None) -> Status:
        try:
            status = wire.STATUS.unpack(self.call("GET", "/status", after=after))
        except Missed as error:
            raise PeerError(f"{self._url} does not answer as a coordinator. {error}") from None
        self._heartbeat = status.heartbeat
        return status

    def notify(self, method: str, path: str) -> None:
        """A request whose loss only costs the coordinator some waiting."""
        for _ in range(2):  # The first may meet a connection that the server is just closing.
            with suppress(httpx.HTTPError, CharyError):
                self._send(method, path, b"", MAX_SMALL_MESSAGE, None, _NOTICE_TIMEOUT)
                return

    def call(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        limit: int = MAX_SMALL_MESSAGE,
        after: int | None = None,
    ) -> bytearray:
        """Retry while the coordinator is out of reach. Sending the same bytes again is safe."""
        first_failure, pause = None, 0.05
        while True:
            try:
                return self._send(method, path, body, limit, after, _TIMEOUT)
            except httpx.HTTPError as error:
                if _is_untrusted(error):
                    raise PeerError(
                        f"The certificate of {self._url} is not trusted: {error}. "
                        "For a private authority, give its certificate as the CA."
                    ) from None
                # The first failure may be an idle connection that the server is just closing.
                if first_failure is None:
                    first_failure = time.monotonic()
                    log.info("Waiting for the coordinator at %s.", self._url)
                elif time.monotonic() - first_failure >= self._patience:
                    raise PeerError(
                        f"Cannot reach the coordinator at {self._url}: {error}"
                    ) from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _send(
        self, method: str, path: str, body: bytes, limit: int, after: int | None, timeout: float
    ) -> bytearray:
        digest = hashlib.sha256(body).hexdigest()
        signature = self._identity.sign(
            wire.request_statement(self._federation, method, path, digest)
        )
        credentials = [self._identity.public.key.hex(), self._federation, digest, signature.hex()]
        headers = {wire.CREDENTIALS: " ".join(credentials), "content-length": str(len(body))}
        pieces = (body[start : start + _CHUNK_BYTES] for start in range(0, len(body), _CHUNK_BYTES))
        query = {} if after is None else {"after": after}
        with self._http.stream(
            method, path, params=query, content=pieces, headers=headers, timeout=timeout
        ) as reply:
            content = bytearray()
            for chunk in reply.iter_raw():  # Raw, so a small reply cannot inflate into a huge one.
                content += chunk
                if len(content) > limit:
                    raise PeerError(f"The coordinator's reply is larger than {limit:,} bytes.")
        if reply.is_success:
            return content
        if reply.is_server_error:
            reply.raise_for_status()
        detail = _detail(content)
        if reply.status_code in (401, 403):
            half = len(self._federation) // 2
            raise InputError(
                f"The coordinator refuses this client. {detail} This client uses roster "
                f"{self._federation[:half]} and plan {self._federation[half:]}."
            )
        raise Missed(detail)


def _detail(content: bytearray) -> str:
    try:
        return msgspec.json.decode(content, type=dict[str, str])["detail"][:_MAX_DETAIL]
    except (msgspec.MsgspecError, UnicodeError, KeyError):
        return "It gave no reason."


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
