"""A real server on loopback, with real worker processes and real encryption."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from fastapi import FastAPI, Response

from chary import certify
from chary.certify.serving import exchanges
from chary.certify.serving.key_cache import Busy, KeyCache
from chary.core.errors import InputError, PeerError, UnsafeParameters
from chary.core.http.server import Listener, serving
from tests.certify.examples import ROWS, assert_right, plain_service
from tests.certify.helpers import rows, tiny_service
from tests.envelopes import VECTORS


class Caller:
    """A client that speaks HTTP itself."""

    def __init__(self, server, service=None):
        self.client = certify.Client((service or plain_service()).card).interactive
        self.keys = self.client.evaluation_keys.to_bytes()
        self.url = f"{server.url}/v1/"

    def send(self, method, route, content=b""):
        return httpx.request(
            method, self.url + route, content=content, timeout=300, trust_env=False
        )

    def upload(self, keys=None):
        return self.send("PUT", f"keys/{self.client.key_id}", self.keys if keys is None else keys)

    def post(self, row=0):
        return self.send("POST", "evaluate", self.client.encrypt(ROWS[row]).to_bytes())

    def check(self, response, row=0):
        assert response.status_code == 200, response.text
        assert_right([self.client.open(certify.Reply.from_bytes(response.content))], ROWS[[row]])

    def wait_for(self, **wanted):
        for _ in range(6000):
            if wanted.items() <= self.send("GET", "status").json().items():
                return
            time.sleep(0.02)
        raise AssertionError(f"the server never reached {wanted}")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def server(cache):
    with certify.serve(plain_service(), cache=cache, workers=2, queue=1) as running:
        yield running


@pytest.fixture(scope="module")
def caller(server):
    caller = Caller(server)
    assert caller.upload().status_code == 204
    return caller


@contextmanager
def frozen(server, caller):
    """Start both workers and stop them, so that requests stay where they are."""
    with ThreadPoolExecutor(2) as threads:
        while len(server.worker_pids) < 2:
            list(threads.map(caller.post, range(2)))
    pids = server.worker_pids
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield pids
    finally:
        for pid in set(pids) & set(server.worker_pids):
            os.kill(pid, signal.SIGCONT)


def test_one_row_and_a_table_upload_keys_once(server):
    with certify.Remote(server.url, card=plain_service().card) as remote:
        assert_right([remote.ask(ROWS[0])], ROWS[:1])
        assert_right(list(remote.ask_many(ROWS[:9])), ROWS[:9])
        assert remote.uploads == 1


def test_a_bad_row_stops_a_table_before_anything_is_sent(server):
    with certify.Remote(server.url) as remote:
        with pytest.raises(InputError, match="outside the card's box"):
            next(remote.ask_many(np.vstack([ROWS, np.full(4, 1e6)])))
        assert remote.uploads == 0


def test_keys_survive_a_restart_and_return_after_eviction_or_damage(tmp_path):
    service = plain_service()
    quota = 2 * service.interactive.card.key_bytes  # one client's keys, and one upload

    def uploads(server, name):
        with certify.Remote(server.url, key=tmp_path / name, token="sesame") as remote:
            assert_right([remote.ask(ROWS[0])], ROWS[:1])
            return remote.uploads

    def start():
        return certify.serve(service, cache=tmp_path / "c", quota=quota, workers=1, token="sesame")

    with start() as server:
        assert [uploads(server, name) for name in "aabba"] == [1, 0, 1, 0, 1]
        with pytest.raises(InputError, match=r"401.*token"):
            certify.Remote(server.url, token="open")
    (tmp_path / "c" / "draft-abandoned.upload").write_bytes(b"half")
    with start() as server:
        assert uploads(server, "a") == 0
    (kept,) = (tmp_path / "c").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1])
    with start() as server:
        assert uploads(server, "a") == 1


def test_a_full_queue_answers_503_and_the_client_waits(server, caller):
    with ThreadPoolExecutor(4) as threads, certify.Remote(server.url) as remote:
        remote.ask(ROWS[0])
        with frozen(server, caller):
            held = [threads.submit(caller.post, row) for row in range(3)]
            caller.wait_for(requests=3)
            refused = caller.post()
            assert (refused.status_code, int(refused.headers["retry-after"]) > 0) == (503, True)
            with certify.Remote(server.url, key=None, patience=0) as hasty:
                hasty._client = remote._client
                with pytest.raises(PeerError, match=r"503.*queue is full"):
                    hasty.ask(ROWS[0])
            patient = threads.submit(remote.ask, ROWS[5])
            time.sleep(0.3)
        for row, response in enumerate(held):
            caller.check(response.result(), row)
        assert_right([patient.result()], ROWS[[5]])


def test_a_killed_worker_fails_only_its_own_request(server, caller):
    with ThreadPoolExecutor(3) as threads:
        with frozen(server, caller) as pids:
            held = [threads.submit(caller.post, row) for row in range(3)]
            caller.wait_for(requests=3, busy=2)
            os.kill(pids[0], signal.SIGKILL)
            caller.wait_for(requests=1)
        responses = [response.result() for response in held]
    assert sorted(response.status_code for response in responses) == [200, 200, 500]
    for row, response in enumerate(responses):
        if response.status_code == 200:
            caller.check(response, row)
        else:
            assert "worker stopped" in response.json()["detail"]


def test_twenty_at_once_are_each_answered_right_or_told_to_wait(caller):
    requests = [caller.client.encrypt(row).to_bytes() for row in ROWS[:20]]
    with ThreadPoolExecutor(20) as threads:
        responses = list(threads.map(lambda body: caller.send("POST", "evaluate", body), requests))
    answered = [(r, row) for row, r in enumerate(responses) if r.status_code != 503]
    assert len(answered) >= 3
    for response, row in answered:
        caller.check(response, row)


def test_bad_uploads_are_refused_and_leave_nothing(server, caller, cache):
    newcomer, before = Caller(server), set(cache.iterdir())
    keys, foreign = newcomer.keys, Caller(server, plain_service(1))
    for body, status, words in [
        (b"", 400, "truncated"),
        (os.urandom(5000), 400, "not written by Chary"),
        (keys[:-9], 400, "truncated"),
        (keys[:-999] + bytes(999), 400, "checksum"),
        (caller.keys, 400, "id of others"),
        (keys + bytes(1 << 20), 413, "too large"),
        (iter([keys, bytes(1 << 20)]), 413, "too large"),
    ]:
        response = newcomer.upload(body)
        assert (response.status_code, words in response.text) == (status, True), response.text
        assert str(cache) not in response.text
    assert "another card" in foreign.upload().text
    assert newcomer.send("PUT", "keys/..", keys).status_code >= 400
    assert newcomer.send("PUT", "keys/not-hex", keys).status_code == 400
    assert set(cache.iterdir()) == before
    assert newcomer.post().status_code == 404
    assert foreign.post().status_code == 409
    caller.upload(keys)  # The first keys under an id stay.
    caller.check(caller.post())


def test_bad_requests_are_refused(caller):
    good = caller.client.encrypt(ROWS[0])
    clipped = certify.Request(good.card_id, good.key_id, tuple(c[:-64] for c in good.ciphertexts))
    for body, status in [
        (b"{}", 400),
        (good.to_bytes()[:-1], 400),
        (clipped.to_bytes(), 400),
        (bytes(plain_service().card.request_bytes + 1), 413),
    ]:
        response = caller.send("POST", "evaluate", body)
        assert (response.status_code, bool(response.json()["detail"])) == (status, True)
    caller.check(caller.post())


def test_a_sender_who_stalls_loses_the_place(server, caller, monkeypatch):
    monkeypatch.setattr("chary.certify.serving.routes.GRACE_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(b"POST /v1/evaluate HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    caller.wait_for(requests=0)


@pytest.fixture(scope="module")
def interactive():
    service = tiny_service("scores", (300, 8, 3))
    assert service.interactive.card.course.refreshes
    with certify.serve(service, workers=1) as server, certify.Remote(server.url) as remote:
        remote.ask(np.zeros(300))
        yield service, server, remote


@pytest.mark.parametrize("fault", ["answer lost", "worker killed", "expired"])
def test_a_broken_exchange_costs_one_retry_and_no_memory(interactive, fault, monkeypatch):
    _, server, remote = interactive
    attempt, statuses = remote._http._attempt, []

    def faulty(request, limit):
        if request.method != "POST":
            return attempt(request, limit)
        second, killer = len(statuses) == 1, None
        if second and fault == "worker killed":
            os.kill(pid := server.worker_pids[0], signal.SIGSTOP)
            (killer := threading.Timer(0.3, os.kill, (pid, signal.SIGKILL))).start()
        monkeypatch.setattr(
            exchanges, "EXPIRY_SECONDS", 0 if second and fault == "expired" else 600
        )
        answer = attempt(request, limit)
        statuses.append(answer.status)
        if killer:
            killer.join()
        if second and fault == "answer lost":
            raise httpx.ReadError("The connection dropped.")
        return answer

    monkeypatch.setattr(remote._http, "_attempt", faulty)
    assert sum(remote.ask(np.zeros(300)).counts) > 60
    failures = {"answer lost": [200, 410], "worker killed": [500], "expired": [410]}
    assert statuses == [200, *failures[fault], 200, 200]
    assert remote._send("GET", "status").field("exchanges") == 0


def test_abandoned_exchanges_are_capped_and_expire(interactive, monkeypatch):
    _, _, remote = interactive
    monkeypatch.setattr(exchanges, "MAX_WAITING", 2)
    for _ in range(3):
        query = remote._client.query(np.zeros(300))
        remote._send("POST", "evaluate", query.message, query.limit).checked()
    assert remote._send("GET", "status").field("exchanges") == 2
    monkeypatch.setattr(exchanges, "EXPIRY_SECONDS", 0)
    assert remote._send("GET", "status").field("exchanges") == 0


def test_the_one_message_route_is_served_too_if_there_is_memory_for_it(interactive):
    service, server, _ = interactive
    client = certify.Client(service.card)

    def statuses(url):
        with httpx.Client(base_url=f"{url}/v1/", trust_env=False, timeout=300) as http:
            upload = http.put(f"keys/{client.key_id}", content=client.evaluation_keys.to_bytes())
            answer = http.post("evaluate", content=client.encrypt(rows(300)[0]).to_bytes())
        assert answer.is_error or sum(client.open(certify.Reply.from_bytes(answer.content)).counts)
        return upload.status_code, answer.status_code

    assert statuses(server.url) == (204, 200)
    with certify.serve(service, workers=1, memory=server.memory_bytes) as small:
        assert small.one_message_bytes == 0
        assert statuses(small.url)[0] in (409, 413)


def test_labels_are_not_served_on_the_route_that_shows_them_below_the_threshold():
    service = tiny_service("label", (3, 3))
    request = certify.Request(service.card.id, "0" * 32, (np.zeros(1, np.uint8),)).to_bytes()
    with certify.serve(service, workers=1, memory=10**11) as server:
        answer = httpx.post(f"{server.url}/v1/evaluate", content=request, trust_env=False)
    assert (answer.status_code, server.one_message_bytes) == (409, 0)
    assert "no labels" in answer.text


def test_a_script_without_a_main_guard_serves_a_service_of_the_first_release(tmp_path):
    script = f"""
from chary import certify
print("started")
service = certify.Service.load({str(VECTORS / "certify-service/valid.chary")!r})
key = {str(VECTORS / "certify-secret-key/valid.chary")!r}
with certify.serve(service) as server, certify.Remote(server.url, key=key) as remote:
    print(remote.ask([1.0, 0.0]).label)
"""
    (tmp_path / "script.py").write_text(script)
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert output.split() == ["started", "1"]


def test_the_cache_evicts_neither_keys_in_use_nor_other_files(tmp_path):
    (tmp_path / "mine.keys").write_bytes(bytes(1000))
    cache, (first, second) = KeyCache(tmp_path, "ab", 10, 20), ("1" * 32, "2" * 32)

    def add(key_id):
        with cache.draft(10) as draft:
            with pytest.raises(Busy), cache.draft(10):
                pass
            draft.write_bytes(bytes(10))
            cache.admit(draft, key_id)

    add(first)
    with cache.using(first), pytest.raises(Busy):
        add(second)
    add(second)
    assert {path.name for path in tmp_path.iterdir()} == {"mine.keys", f"ab-{second}.keys"}


def test_keys_above_two_gigabytes_are_counted_in_full(tmp_path):
    size = 3 << 30
    cache = KeyCache(tmp_path, "ab", size, 2 * size)
    for key_id in ("1" * 32, "2" * 32):
        with cache.draft(size) as draft:
            os.truncate(draft, size)  # sparse
            cache.admit(draft, key_id)
    assert ("1" * 32 in cache, "2" * 32 in cache) == (False, True)
    cache.forget("2" * 32)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"host": "0.0.0.0", "token": "t"}, UnsafeParameters, "TLS"),
        ({"token": ""}, InputError, "not empty"),
        ({"quota": 1000}, InputError, "quota of at least"),
        ({"memory": 10**8}, InputError, "the cap is 0.10 GB"),
        ({"workers": 0}, InputError, "at least 1"),
    ],
)
def test_settings_that_cannot_work(options, error, words, monkeypatch):
    monkeypatch.delattr(socket, "create_server")  # Each is refused before anything listens.
    with pytest.raises(error, match=words), certify.serve(plain_service(), **options):
        pass


def test_the_memory_cap_limits_the_workers(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    with certify.serve(plain_service(), memory=2 * 10**9) as server:
        assert 1 < server.workers < 10
        assert server.memory_bytes <= 2 * 10**9


def test_a_key_or_a_card_for_another_service(server, tmp_path):
    certify.Client(plain_service(1).card).save(tmp_path / "key")
    with pytest.raises(PeerError, match="another card"):
        certify.Remote(server.url, card=plain_service(1).card)
    remote = certify.Remote(server.url, key=tmp_path / "key")
    with remote, pytest.raises(InputError, match="key for another card"):
        remote.ask(ROWS[0])


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("card", b"<html>", 200, "something else"),
        ("card", b"<html>", 404, "Is it a Chary server"),
        ("evaluate", b"junk", 200, "something else"),
        ("evaluate", bytes(1 << 24), 200, "too large"),
        ("evaluate", b'{"detail": "on fire"}', 500, "on fire"),
    ],
    ids=range(5),
)
def test_a_server_that_misbehaves_is_the_peers_fault(route, body, status, words):
    app = FastAPI()

    @app.api_route("/v1/{asked:path}", methods=["GET", "POST"])
    def answer(asked: str):
        return (
            Response(body, status) if asked == route else Response(plain_service().card.to_bytes())
        )

    with (
        serving(app, Listener()) as url,
        pytest.raises(PeerError, match=words),
        certify.Remote(url) as remote,
    ):
        remote.ask(ROWS[0])


def test_a_server_that_is_not_listening():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(PeerError, match="No answer"):
            certify.Remote(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_tls_needs_the_private_authority(tmp_path):
    command = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=test -keyout key -out authority"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command.split() + extension, cwd=tmp_path, check=True, capture_output=True)
    tls = {"certificate": tmp_path / "authority", "private_key": tmp_path / "key"}
    with certify.serve(plain_service(), workers=1, token="sesame", **tls) as server:
        with pytest.raises(PeerError, match="CERTIFICATE_VERIFY_FAILED"):
            certify.Remote(server.url, token="sesame")
        with certify.Remote(server.url, token="sesame", ca=tls["certificate"]) as remote:
            assert_right([remote.ask(ROWS[0])], ROWS[:1])
