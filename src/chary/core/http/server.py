"""What every Chary server shares: where to listen, TLS, tokens and size caps."""

import hmac
import ipaddress
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Listener:
    """Where a server listens. One that exists is on loopback, or has TLS and checks its callers."""

    host: str = "127.0.0.1"
    port: int = 0  # 0 takes any free port
    certificate: StrPath | None = None
    private_key: StrPath | None = None
    authenticated: bool = False
    max_connections: int = 4096

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise InputError(f"A port is between 0 and 65535, not {self.port}.")
        if (self.certificate is None) != (self.private_key is None):
            raise InputError("TLS needs both a certificate and its private key.")
        if not is_loopback(self.host) and not (self.certificate and self.authenticated):
            lacking = "an access token" if self.certificate else "a TLS certificate and key"
            raise UnsafeParameters(
                f"Others can reach {self.host}, so listening there needs TLS and known callers. "
                f"Give {lacking}, or listen on 127.0.0.1."
            )


@contextmanager
def serving(app: "ASGIApp", listener: Listener) -> Iterator[str]:
    """Serve `app` from a thread while the block runs, and yield its URL."""
    import uvicorn

    from chary.core.http.protocol import ImpatientProtocol

    config = uvicorn.Config(
        app,
        http=ImpatientProtocol,
        ssl_certfile=None if listener.certificate is None else str(listener.certificate),
        ssl_keyfile=None if listener.private_key is None else str(listener.private_key),
        limit_concurrency=listener.max_connections,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
        ws="none",
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(
            f"Cannot use {listener.certificate} and {listener.private_key} for TLS: {error}"
        ) from None
    is_six = ":" in listener.host
    try:
        entrance = socket.create_server(
            (listener.host, listener.port), family=socket.AF_INET6 if is_six else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"Cannot listen on {listener.host}: {error.strerror}.") from None
    # Accepted sockets inherit this. Without it each small reply waits for a delayed ACK.
    entrance.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host = f"[{listener.host}]" if is_six else listener.host
    url = f"{'https' if config.is_ssl else 'http'}://{host}:{entrance.getsockname()[1]}"
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([entrance],), daemon=True)
    with entrance:
        thread.start()
        try:
            while not server.started:
                thread.join(0.005)
                if not thread.is_alive():
                    raise InputError("The server stopped while it was starting.")
            yield url
        finally:
            server.should_exit = True
            thread.join()


def require_token(request: "Request", token: str | None) -> None:
    """Answer 401 unless the request bears `token`. None admits everyone."""
    from starlette.exceptions import HTTPException

    offered = request.headers.get("authorization", "").encode("latin-1")
    if token is not None and not hmac.compare_digest(offered, f"Bearer {token}".encode()):
        raise HTTPException(
            401, "The access token is missing or wrong.", {"WWW-Authenticate": "Bearer"}
        )


async def capped_body(request: "Request", limit: int) -> AsyncIterator[bytes]:
    """Stream a request's body, and answer 413 as soon as it is known to pass `limit` bytes."""
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect

    too_large = HTTPException(413, f"The request is too large: the limit is {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0
    try:
        async for chunk in request.stream():
            received += len(chunk)
            if received > limit:
                raise too_large
            yield chunk
    except ClientDisconnect:
        raise HTTPException(400, "The request broke off.") from None
