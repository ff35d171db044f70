"""Ways in which a deployed monitor could fail without a word."""

import asyncio
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from fastapi import APIRouter, FastAPI
from fastapi.testclient import TestClient
from prometheus_client import CollectorRegistry
from starlette.responses import JSONResponse
from starlette.websockets import WebSocketDisconnect

from chary import InputError, monitor
from chary.monitor.serving import middleware, workers
from tests.monitor.helpers import loans, noise, odd_loans, send

ANSWER = {"prediction": "yes"}


async def any_route(scope, receive, send):
    """Like a framework that tidies paths before it routes them."""
    await JSONResponse(ANSWER)(scope, receive, send)


def routed(**options):
    app, router = FastAPI(**options), APIRouter()
    router.post("/predict")(lambda: ANSWER)
    app.include_router(router)
    return app


def twice(api, url, record):
    return [api.post(f"http://testserver{url}", json=record).status_code for _ in range(2)]


@pytest.mark.parametrize(
    ("app", "root_path", "url"),
    [
        (routed(root_path="/api"), "", "/api/predict"),
        (routed(root_path="/api"), "", "/predict"),
        (routed(), "/api", "/api/predict"),
        (any_route, "", "/predict/"),
        (any_route, "", "//predict"),
        (any_route, "/api", "/anything/api//predict/"),
    ],
)
def test_the_budget_holds_however_a_path_is_written(app, root_path, url, lender, rng, patient):
    api = TestClient(monitor.Middleware(app, lender.using(budget=1)), root_path=root_path)
    assert twice(api, url, loans(rng, 1)[0]) == [200, 429]


def test_the_budget_holds_for_an_async_client_function_that_reads_the_body(lender, rng, patient):
    async def account(request):
        return (await request.json())["job"].upper()

    watch, record = lender.using(budget=1, per="hour"), loans(rng, 1)[0]
    api = TestClient(monitor.Middleware(routed(), watch, client=account))
    assert twice(api, "/predict", record) == [200, 429]
    assert 0 < int(api.post("/predict", json=record).headers["retry-after"]) <= 3600
    assert twice(api, "/predict", {"age": 30}) == [200, 429]
    assert {s.client for s in watch.statuses()} == {record["job"].upper(), "address:testclient"}


def test_a_path_that_is_not_served_fails_the_start_up(lender, caplog):
    app = routed()
    app.add_middleware(monitor.Middleware, monitor=lender, paths=["/predict", "/score"])
    with pytest.raises(InputError, match="no HTTP route /score"), TestClient(app):
        pass
    TestClient(monitor.Middleware(routed(), lender, "/score")).get("/")
    assert "no HTTP route /score" in caplog.text
    with TestClient(monitor.Middleware(routed(), lender, ["/api/predict/", "/v1/{name}"])):
        assert "in this process's memory" in caplog.text


def test_a_websocket_is_no_way_round_a_budget(lender, caplog):
    async def talk(scope, receive, send):
        await send({"type": "websocket.accept"})

    with pytest.raises(WebSocketDisconnect):
        TestClient(monitor.Middleware(talk, lender.using(budget=1))).websocket_connect(
            "/predict"
        ).__enter__()
    with TestClient(monitor.Middleware(talk, lender)).websocket_connect("/predict"):
        assert "WebSocket" in caplog.text


def test_each_piece_of_a_stream_leaves_before_the_next_is_made(lender, patient):
    watch, sent, seen = lender.using(budget=9), [], []

    async def stream(scope, receive, send):
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for more in (True, True, False):
            seen.append(len(sent))
            await send({"type": "http.response.body", "body": b"data: x\n\n", "more_body": more})

    async def receive():
        return {"type": "http.request", "body": b'{"age": 30, "client": "ann"}'}

    async def keep(message):
        sent.append(message)

    scope = {
        "type": "http",
        "method": "POST",
        "path": "/predict",
        "headers": [],
        "query_string": b"",
    }
    asyncio.run(monitor.Middleware(stream, watch)(scope, receive, keep))
    assert (seen, watch.status("ann").queries) == ([1, 2, 3], 1)


@pytest.mark.parametrize(("budget", "code"), [(None, 200), (50, 503)])
def test_a_hung_store_holds_up_no_request_in_log_mode(budget, code, lender, rng, tmp_path):
    assert middleware.PATIENCE_SECONDS <= 0.2
    watch = lender.using(state=tmp_path / "state", budget=budget)
    app = monitor.Middleware(routed(), watch)
    with closing(sqlite3.connect(tmp_path / "state")) as database, TestClient(app) as api:
        database.execute("BEGIN IMMEDIATE")  # held until both requests have their answers
        assert twice(api, "/predict", loans(rng, 1, "ann")[0]) == [code, code]
    for pool in (app._admitting, app._observing):
        pool._pool.shutdown()
    status = watch.status("ann")
    assert (status.queries, status.remaining) == ((0, 50) if budget else (2, None))


def test_a_store_that_answers_others_is_waited_for(lender, rng, monkeypatch):
    watch = lender.using(budget=5)
    app, admit = monitor.Middleware(any_route, watch), watch.admit

    def queued(*request):
        app._heard = time.monotonic() + 60  # as if other requests kept getting through
        time.sleep(2 * middleware.PATIENCE_SECONDS)
        admit(*request)

    monkeypatch.setattr(watch, "admit", queued)
    assert TestClient(app).post("/predict", json=loans(rng, 1)[0]).status_code == 200


def test_metrics_count_what_happened(lender, rng, patient, monkeypatch, caplog):
    registry = CollectorRegistry()
    api = TestClient(monitor.Middleware(any_route, lender.using(metrics=registry)))
    for record in odd_loans(rng, 20):
        api.post("/predict", json=record | {"job": "clown"})
    api.post("/predict", content=b"{")
    monkeypatch.setattr(workers, "MAX_BACKLOG", 0)
    assert api.post("/predict", json=record).status_code == 200
    limited = monitor.Middleware(any_route, lender.using(metrics=registry, budget=0))
    TestClient(limited).post("/predict", json=record)
    for name, labels, count in [
        ("queries_total", {}, 20),
        ("observe_seconds_count", {}, 20),
        ("alarms_total", {}, 1),
        ("notices_total", {"field": "job", "problem": "unknown"}, 1),
        ("unwatched_total", {"cause": "request"}, 1),
        ("unwatched_total", {"cause": "backlog"}, 1),
        ("refused_total", {"status": "429"}, 1),
    ]:
        assert registry.get_sample_value(f"chary_monitor_{name}", labels) == count
    assert caplog.text.count("Notice for client 'thief': 'job' holds values") == 1


@contextmanager
def losing_replies(url):
    """A proxy of Redis that hangs up in place of the reply to every other write."""
    server, writes = urlsplit(url), []

    def relay(near):
        with (
            near,
            socket.create_connection((server.hostname, server.port)) as far,
            suppress(OSError),
        ):
            losing = threading.Event()

            def replies():
                with suppress(OSError):
                    while (data := far.recv(1 << 16)) and not (
                        losing.is_set() and data == b":1\r\n"
                    ):
                        near.sendall(data)
                    near.shutdown(socket.SHUT_RDWR)

            threading.Thread(target=replies, daemon=True).start()
            while data := near.recv(1 << 16):
                if b"EVALSHA" in data:
                    writes.append(1)
                    losing.set() if len(writes) % 2 else losing.clear()
                far.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}{server.path}", writes


@pytest.mark.redis
def test_a_lost_reply_neither_doubles_a_count_nor_drops_the_alarm(redis_url, watch, rng):
    alarms = []
    send(watch.using(state=redis_url), "loads the script", noise(rng, 1))
    with losing_replies(redis_url) as (url, writes):
        watch = watch.using(state=url, budget=100, on_alarm=alarms.append)
        for row in noise(rng, 12):
            watch.admit("thief")
            status = send(watch, "thief", row)
    assert (status.queries, status.remaining, len(alarms), len(writes)) == (12, 88, 1, 48)


@pytest.mark.redis
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("--maxmemory-policy allkeys-lru", "would evict alarms"),
        ("--cluster-enabled yes --cluster-port {spare}", "Redis Cluster"),
        ("--requirepass secret", "Cannot use Redis"),
    ],
)
def test_a_redis_that_cannot_keep_the_state_is_refused(setting, words, watch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        port, spare = a.getsockname()[1], b.getsockname()[1]
    command = f"redis-server --bind 127.0.0.1 --port {port} {setting.format(spare=spare)}"
    with subprocess.Popen(command.split(), cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            with pytest.raises(monitor.StateError, match=words):
                watch.using(state=f"redis://127.0.0.1:{port}/0")
        finally:
            server.kill()
