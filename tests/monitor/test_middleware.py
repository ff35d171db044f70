import json
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient

from chary import InputError, monitor
from chary.monitor.features.mapping import Field, Mapping
from chary.monitor.features.roles import Roles
from chary.monitor.serving.bodies import read_answers, read_request
from tests.monitor.helpers import decide, loans, odd_loans

pytestmark = pytest.mark.usefixtures("patient")


PAIRS = Mapping.of_arrays(2, Roles("client", ("prediction",)))


def serve(watch, **options):
    app = FastAPI()
    app.add_middleware(GZipMiddleware, minimum_size=1)
    app.add_middleware(monitor.Middleware, monitor=watch, paths="/v1/{model}", **options)

    @app.post("/v1/{model}")
    async def predict(model: str, request: Request):
        body = await request.json() if model != "anything" else {"age": 1}
        if model == "refuses":
            raise HTTPException(422)
        if model == "crashes":
            raise RuntimeError
        if model == "mumbles":
            return {"a": 1, "b": 2}
        if isinstance(body, list):
            return [{"prediction": decide(record)} for record in body]
        return {"prediction": decide(body)}

    @app.get("/health")
    def health():
        return "well"

    return TestClient(app, raise_server_exceptions=False)


def rows(asked):
    return asked.mapping.read(asked.records).rows.tolist()


def codes(api, records, path="/v1/m", **options):
    return [api.post(path, json=record, **options).status_code for record in records]


def test_log_mode_answers_everyone_and_logs_the_alarm_once(lender, rng, caplog):
    watch = lender.using()
    api, records = serve(watch), odd_loans(rng, 40)
    assert set(codes(api, records + loans(rng, 20, "ann"))) == {200}
    assert api.post("/v1/m", json=records[0]).json() == {"prediction": decide(records[0])}
    direct = lender.using().observe_records("thief", records, list(map(decide, records)))
    assert watch.status("thief").alarm_at == direct.alarm_at > 0
    assert not watch.status("ann").alarm
    assert caplog.text.count("Alarm for client 'thief'") == 1


def test_block_mode_withholds_the_batch_that_raised_the_alarm(lender, rng):
    watch = lender.using()
    api = serve(watch, mode="block")
    refused = api.post("/v1/m", json=odd_loans(rng, 500))
    assert (refused.status_code, refused.json()) == (403, {"detail": "This account is suspended."})
    assert codes(api, loans(rng, 1, "thief") + loans(rng, 1, "ann")) == [403, 200]
    assert api.get("/health").json() == "well"
    watch.reset("thief")
    assert codes(api, loans(rng, 1, "thief")) == [200]


def test_the_budget_is_enforced_in_log_mode_and_failures_are_free(lender, rng):
    api, records = serve(lender.using(budget=5)), loans(rng, 6, "ann")
    assert codes(api, [records[:4]], "/v1/refuses") == [422]
    assert codes(api, [records[:4]], "/v1/crashes") == [500]
    assert codes(api, [records[:4]], "/v1/mumbles") == [500]
    assert codes(api, [records, records[:4], records[4], records[5]]) == [429, 200, 200, 429]


def test_an_authenticated_id_overrides_the_body(lender, rng):
    watch = lender.using()
    api = serve(watch, client=lambda request: request.headers.get("x-account"))
    codes(api, loans(rng, 2, "forged"), headers={"x-account": "real"})
    codes(api, loans(rng, 1, "forged"))
    assert {s.client: s.queries for s in watch.statuses()} == {"real": 2, "address:testclient": 1}


def test_a_batch_cannot_spread_itself_over_ids_by_leaving_them_out(lender, rng):
    watch = lender.using()
    codes(serve(watch), [loans(rng, 1, "ann") + [{"age": 50}] * 3])
    assert watch.status("ann").queries == 4


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"[1]", b'{"other": 1}', b"\xff", b"[" * 50_000], ids=range(6)
)
def test_what_cannot_be_read_is_refused_only_when_enforcing(body, lender, caplog):
    assert serve(lender.using()).post("/v1/anything", content=body).status_code == 200
    assert "unwatched" in caplog.text
    for api in (serve(lender.using(), mode="block"), serve(lender.using(budget=9))):
        assert api.post("/v1/anything", content=body).status_code == 400


def test_an_unreadable_answer_is_logged_and_the_query_still_counts(lender, rng, caplog):
    watch = lender.using()
    assert set(codes(serve(watch), odd_loans(rng, 40), "/v1/mumbles")) == {200}
    assert "cannot be read" in caplog.text
    assert watch.status("thief").alarm


def test_a_large_body_is_refused_only_when_enforcing(lender):
    body = [b'{"age": 50', b" " * 100, b" " * 100, b"}"]
    logging, blocking = (serve(lender, max_body=99, mode=mode) for mode in ("log", "block"))
    assert logging.post("/v1/m", content=iter(body)).json() == {"prediction": "yes"}
    assert blocking.post("/v1/m", content=iter(body)).status_code == 413


def test_a_long_outer_name_does_not_multiply_a_body(lender):
    body = json.dumps({"age": 50, "x" * 100_000: dict.fromkeys(range(2000))}).encode()
    tracemalloc.start()
    read_request(lender.calibration.mapping, body, {}, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50 * len(body)


def test_one_damaged_entry_stops_neither_the_api_nor_the_watch(lender, rng, tmp_path):
    watch = lender.using(state=tmp_path / "state")
    api = serve(watch)
    codes(api, loans(rng, 1, "ann"))
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute("UPDATE account SET data = x'00'")
    assert codes(api, loans(rng, 1, "ann") + loans(rng, 1, "bob")) == [200, 200]
    assert watch.status("bob").queries == 1
    assert codes(serve(watch, mode="block"), loans(rng, 1, "ann")) == [503]


def test_a_lost_store_is_left_alone_for_a_while(lender, rng, tmp_path, monkeypatch, caplog):
    watch = lender.using(state=tmp_path / "state")
    (tmp_path / "state").write_bytes(b"damaged" * 100)
    api = serve(watch)
    for now in (100, 101, 106):
        monkeypatch.setattr("chary.monitor.serving.middleware.monotonic", lambda now=now: now)
        assert codes(api, loans(rng, 1)) == [200]
    assert caplog.text.count("Cannot use") == 2
    (tmp_path / "state").unlink()
    monkeypatch.setattr("chary.monitor.serving.middleware.monotonic", lambda: 112)
    codes(api, loans(rng, 3, "ann"))
    assert watch.status("ann").queries == 3


def test_no_depth_of_nesting_crashes_a_request(lender):
    with serve(lender.using()) as api:
        for depth in range(975, 1000):
            body = b'{"job": ' + b"[" * depth + b"]" * depth + b"}"
            assert api.post("/v1/anything", content=body).status_code == 200


def test_lost_state_fails_open_when_logging_and_closed_when_enforcing(lender, rng, tmp_path):
    watch = lender.using(state=tmp_path / "state")
    (tmp_path / "state").write_bytes(b"damaged" * 100)
    assert codes(serve(watch), loans(rng, 1)) == [200]
    assert codes(serve(watch, mode="block"), loans(rng, 1)) == [503]


def test_bad_options_are_refused(lender):
    for options in ({"mode": "stop"}, {"paths": "predict"}):
        with pytest.raises(InputError):
            monitor.Middleware(FastAPI(), lender, **options)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ([1, 2], 1),
        ([[1, 2], [1, 2]], 2),
        ({"inputs": [1, 2]}, 1),
        ({"inputs": [[1], [2]]}, 1),
        ({"inputs": [[1, 2]] * 3}, 3),
        ({"instances": [[1, 2], {"inputs": [1, 2]}], "client": 7}, 2),
    ],
)
def test_the_usual_shapes_of_a_request(body, count):
    asked = read_request(PAIRS, json.dumps(body).encode(), {}, "instances")
    assert rows(asked) == [[1, 2]] * count
    assert asked.client == (7 if "client" in body else None)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (3, [3]),
        ([3, 4], [3, 4]),
        ({"prediction": [3, 4], "model": "m"}, [3, 4]),
        ({"predictions": ["a", "b"]}, ["a", "b"]),
        ({"results": [{"prediction": 3}]}, [3]),
        ({"prediction": [0.25, 0.75]}, [[0.25, 0.75]]),
        ({"prediction": [0, 1]}, [[0, 1]]),
        ({"prediction": [[0.25, 0.75]] * 2}, [[0.25, 0.75]] * 2),
    ],
)
def test_the_usual_shapes_of_a_response(body, expected):
    found = read_answers(PAIRS, json.dumps(body).encode(), len(expected), np.size(expected[0]))
    assert found.tolist() == expected


def test_a_decoy_cannot_stand_in_for_the_real_queries():
    with pytest.raises(InputError, match="3 answers to 1 queries"):
        read_answers(PAIRS, b"[0.5, 0.25, 0.25]", 1, 1)
    with pytest.raises(InputError, match="both the body and the URL"):
        read_request(PAIRS, b"[1, 2]", {"inputs": "[3, 4]"}, None)


def test_fields_logged_under_request_and_response_are_found_in_the_bodies():
    mapping = Mapping(
        (Field("request.a", "number"),), Roles("who", ("response.p.x", "response.p.y"))
    )
    for body in (b'{"a": 5}', b'{"inputs": [5]}', b"[[5]]"):
        assert rows(read_request(mapping, body, {}, None)) == [[5]]
    asked = read_request(mapping, b"", {"a": "6", "who": "me"}, None)
    assert (rows(asked), asked.client) == ([[6]], "me")
    assert read_answers(mapping, b'{"p": {"y": 0.75, "x": 0.25}}', 1, 2).tolist() == [[0.25, 0.75]]
