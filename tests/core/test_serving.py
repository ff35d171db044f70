import pytest
from fastapi import FastAPI, Request

from chary import InputError, UnsafeParameters
from chary.core.http.client import Connection as connect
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
    with connect(url, token=token) as client:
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
        (lambda: connect("localhost:80"), "not a server's URL"),
        (lambda: connect("https://localhost", token="a\r\nb"), "one line"),
        (lambda: connect("https://localhost", ca=absent), "certificate authority"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_client_refuses_plain_http_to_another_machine():
    with pytest.raises(UnsafeParameters, match="https"):
        connect("http://server.invalid")  # makes no connection
