import socket
import threading
from contextlib import contextmanager

import pytest
from fastapi import FastAPI, Request
from httpx import URL

from chary import InputError, PeerError, UnsafeParameters
from chary.core.http import protocol
from chary.core.http.client import Connection, Unreachable, proxy_for
from chary.core.http.server import Listener, capped_body, require_token, serving


@pytest.fixture(scope="module")
def url():
    app = FastAPI()

    @app.post("/length")
    async def length(request: Request):
        require_token(request, "sesame")
        return sum([len(chunk) async for chunk in capped_body(request, 100)])

    with serving(app, Listener()) as url:
        yield url


@pytest.mark.parametrize(
    ("token", "body", "status"),
    [
        ("sesame", bytes(100), 200),
        ("sesame", bytes(101), 413),
        ("sesame", lambda: [bytes(60), bytes(60)], 413),  # chunked, so its length is not declared
        ("barley", b"", 401),
        (None, b"", 401),
    ],
)
def test_token_and_size_cap(url, token, body, status):
    with Connection(url, token=token) as client:
        assert client.send("POST", "/length", body).status == status


def test_a_taken_port_is_an_input_error(url):
    listener = Listener(port=int(url.rpartition(":")[2]))
    with pytest.raises(InputError, match="Cannot listen"), serving(FastAPI(), listener):
        pass


@pytest.mark.parametrize(
    "settings", [{}, {"authenticated": True}, {"certificate": "c", "private_key": "k"}]
)
def test_a_public_address_needs_both_tls_and_known_callers(settings):
    with pytest.raises(UnsafeParameters):
        Listener("0.0.0.0", **settings)


def test_bad_settings_are_named(tmp_path):
    absent = tmp_path / "absent.pem"
    for attempt, message in [
        (lambda: Listener(port=70_000), "port"),
        (lambda: Listener(certificate=absent), "both"),
        (lambda: serving(FastAPI(), Listener("127.0.0.1", 0, absent, absent)).__enter__(), "TLS"),
        (lambda: Connection("localhost:80"), "not a server's URL"),
        (lambda: Connection("https://localhost", token="a\r\nb"), "one line"),
        (lambda: Connection("https://localhost", ca=absent), "certificate authority"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_client_refuses_plain_http_to_another_machine():
    with pytest.raises(UnsafeParameters, match="https"):
        Connection("http://server.invalid")  # makes no connection


@contextmanager
def scripted(*replies):
    """A server that gives each connection the next reply. None closes it unanswered."""

    def run():
        for reply in replies:
            with entrance.accept()[0] as peer:
                peer.recv(1 << 16)
                peer.sendall(reply or b"")

    with socket.create_server(("127.0.0.1", 0)) as entrance:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        with Connection(f"http://127.0.0.1:{entrance.getsockname()[1]}") as connection:
            yield connection
        thread.join()


def reply(status, body=b"", headers=""):
    head = (
        f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n{headers}\r\n"
    )
    return head.encode() + body


def test_a_request_that_meets_a_closing_connection_is_sent_once_more():
    with scripted(None, reply(200, b"fine")) as connection:
        assert connection.send("GET", "/").checked() == b"fine"
    with scripted(None, None) as connection, pytest.raises(Unreachable):
        connection.send("GET", "/")


def test_a_busy_server_is_waited_for_only_if_asked():
    busy = reply(503, b'{"detail": "Full."}', "Retry-After: 0\r\n")
    with scripted(busy, busy, reply(204)) as connection:
        with pytest.raises(PeerError, match="503: Full"):
            connection.send("GET", "/").checked()
        assert connection.send("GET", "/", while_busy=30).ok


def test_an_answer_is_capped():
    with scripted(reply(200, bytes(70_000))) as connection, pytest.raises(PeerError, match="large"):
        connection.send("GET", "/")


@pytest.mark.parametrize("first", [b"", b"GET /none HTTP/1.1\r\nHost: a\r\n\r\n"])
def test_unfinished_headers_time_out(url, monkeypatch, first):
    monkeypatch.setattr(protocol, "HEAD_SECONDS", 0.5)
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 30) as idler:
        idler.sendall(first)
        received = b""
        while first and not received.endswith(b"}"):
            received += idler.recv(4096)
        idler.sendall(b"POST /length HTTP/1.1\r\nHost")
        assert idler.recv(4096) == b""


def test_a_slow_body_outlasts_the_deadline_for_headers(url, monkeypatch):
    def slowly():
        yield b"a"
        threading.Event().wait(1)
        yield b"b"

    monkeypatch.setattr(protocol, "HEAD_SECONDS", 0.5)
    with Connection(url, token="sesame") as connection:
        assert connection.send("POST", "/length", slowly).checked() == b"2"


@pytest.mark.parametrize(
    ("variables", "proxy"),
    [
        ({"ALL_PROXY": "socks5://127.0.0.1:9"}, "socks5://127.0.0.1:9"),
        ({"HTTPS_PROXY": "127.0.0.1:9", "NO_PROXY": "[::1],::1,fe80::/10"}, "http://127.0.0.1:9"),
        ({"HTTPS_PROXY": "127.0.0.1:9", "NO_PROXY": ".invalid"}, None),
        ({"HTTPS_PROXY": "127.0.0.1:9", "NO_PROXY": "server.invalid:8443"}, None),
        ({"HTTPS_PROXY": "127.0.0.1:9", "NO_PROXY": "localhost, *"}, None),
        ({"ALL_PROXY": "socks4://me:secret@127.0.0.1:9"}, InputError),
    ],
)
def test_proxy_variables(monkeypatch, variables, proxy):
    for name in ("all", "https", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.setenv(f"{name.upper()}_PROXY", variables.get(f"{name.upper()}_PROXY", ""))
    assert proxy_for(URL("https://127.0.0.1")) is None
    if proxy is InputError:
        with pytest.raises(InputError, match="ALL_PROXY") as refusal:
            Connection("https://server.invalid")
        assert "secret" not in str(refusal.value)
    else:
        Connection("https://server.invalid").close()  # makes no connection
        assert proxy_for(URL("https://server.invalid:8443")) == proxy
