"""The one HTTP client: TLS, proxies, capped answers and retries."""

import json
import logging
import random
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import httpx

from chary.core.errors import InputError, PeerError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.http.server import is_loopback
from chary.core.stored import Buffer

log = logging.getLogger("chary.http")

#: Bytes, or a function that gives them in pieces, afresh for each attempt.
Body = Buffer | Callable[[], Iterable[Buffer]]

MAX_TEXT_BYTES = 1 << 16
_PIECE_BYTES = 1 << 18  # httpx copies what is left of a piece after every write
_CONNECT_SECONDS = 30
_LONGEST_PAUSE = 2.0
_BUSY = (502, 503, 504)
_BROKE_OFF = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)


class Unreachable(PeerError):
    """No answer came from the server."""


@dataclass(frozen=True)
class Answer:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytearray

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def field(self, name: str) -> Any:
        """A field of a JSON answer, or None."""
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return json.loads(self.body[:MAX_TEXT_BYTES])[name]

    @property
    def detail(self) -> str:
        """The server's reason for a refusal."""
        return str(self.field("detail") or "It gave no reason. Is it a Chary server?")[:500]

    def checked(self) -> bytearray:
        """The body of a success. A refusal of the caller's credentials is the caller's fault."""
        if self.ok:
            return self.body
        blame = InputError if self.status in (401, 403) else PeerError
        raise blame(f"{self.url} answered {self.status}: {self.detail}")


class Connection:
    """Requests to the server at `url`, trusting only `ca` if given. Plain HTTP needs loopback.

    A request may be sent more than once, so the server must cope with a repeat. Threads may share
    a connection.
    """

    def __init__(self, url: str, *, ca: StrPath | None = None, token: str | None = None) -> None:
        address = _address(url)
        if token is not None and not (token.isascii() and token.isprintable()):
            raise InputError("An access token must be one line of printable ASCII.")
        headers = {"Accept-Encoding": "identity"}
        if token is not None:
            headers["Authorization"] = f"Bearer {token}"
        self.url = url
        self._http = httpx.Client(
            base_url=address, headers=headers, transport=_transport(address, ca)
        )
        #: The URL in one spelling.
        self.base_url = str(self._http.base_url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        body: Body = b"",
        *,
        limit: int = MAX_TEXT_BYTES,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str | int] | None = None,
        timeout: float = 120,
        while_busy: float = 0,
        while_absent: float = 0,
    ) -> Answer:
        """The server's answer, whatever its status, of at most `limit` bytes.

        A busy server is tried again for `while_busy` seconds, and one out of reach for
        `while_absent`. A connection that breaks off always gets a second try, since a server may
        close an idle one just as a request sets out.
        """
        started, absent_since, pause = time.monotonic(), None, 0.05
        length = {} if callable(body) else {"Content-Length": str(memoryview(body).nbytes)}
        while True:
            request = self._http.build_request(
                method,
                path,
                content=_pieces(body() if callable(body) else [body]),
                headers={**length, **(headers or {})},
                params=query,
                timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            )
            try:
                answer = self._attempt(request, max(limit, MAX_TEXT_BYTES))
            except httpx.HTTPError as error:
                if _is_untrusted(error):
                    raise PeerError(
                        f"The certificate of {self.url} is not trusted: {error}. "
                        "For a private authority, give its certificate as `ca`."
                    ) from None
                second_try = absent_since is None and isinstance(error, _BROKE_OFF)
                if absent_since is None:
                    absent_since = time.monotonic()
                    if while_absent:
                        log.info("Waiting for %s.", self.url)
                if time.monotonic() - absent_since >= while_absent and not second_try:
                    raise Unreachable(f"No answer from {self.url}: {error}") from None
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            asked = answer.headers.get("retry-after", "")
            wait = min(int(asked), 60) if asked.isdecimal() and len(asked) < 9 else 1
            if answer.status not in _BUSY or time.monotonic() + wait > started + while_busy:
                return answer
            absent_since = None
            time.sleep(max(wait, 0.1) * random.uniform(1, 1.5))

    def _attempt(self, request: httpx.Request, limit: int) -> Answer:
        response, body = self._http.send(request, stream=True), bytearray()
        try:
            for chunk in response.iter_raw():  # raw, so that a small answer cannot inflate
                body += chunk
                if len(body) > limit:
                    raise PeerError(
                        f"{self.url} sent an answer that is too large: over {limit:,} bytes."
                    )
        finally:
            response.close()
        return Answer(self.url, response.status_code, response.headers, body)


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"{url!r} is not a URL: {error}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError(f"{url!r} is not a server's URL. Write it like https://host:8443.")
    if address.scheme == "http" and not is_loopback(address.host):
        raise UnsafeParameters(f"{url} is on another machine, so it must use https.")
    return address


def _transport(address: httpx.URL, ca: StrPath | None) -> httpx.HTTPTransport:
    trust: ssl.SSLContext | bool = True
    if address.scheme == "http":
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, and quicker than loading roots
    if ca is not None:
        try:
            trust = ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise InputError(f"Cannot use {ca} as a certificate authority: {error}") from None
    try:
        return httpx.HTTPTransport(verify=trust, proxy=proxy_for(address))
    except (ValueError, httpx.InvalidURL):
        # The address may hold a password, so it stays out of the message.
        raise InputError(
            "HTTPS_PROXY or ALL_PROXY does not hold the URL of an http, https or socks5 proxy."
        ) from None


def proxy_for(address: httpx.URL) -> str | None:
    """The proxy that the environment names for `address`. None may see loopback traffic."""
    # httpx would read the variables itself, but fails on ordinary ones such as NO_PROXY=[::1].
    proxies = urllib.request.getproxies()
    everywhere = "*" in proxies.get("no", "").replace(" ", "").split(",")
    hosts = (address.host, address.netloc.decode())
    if is_loopback(address.host) or everywhere or any(map(urllib.request.proxy_bypass, hosts)):
        return None
    proxy = proxies.get("https") or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _pieces(chunks: Iterable[Buffer]) -> Iterator[bytes]:
    for chunk in chunks:
        view = memoryview(chunk).cast("B")
        for start in range(0, len(view), _PIECE_BYTES):
            yield bytes(view[start : start + _PIECE_BYTES])


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
