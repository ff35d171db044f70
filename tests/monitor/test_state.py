import base64
import json
import logging
import shutil
import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from chary import InputError, monitor
from chary.monitor.stores.base import Change
from chary.monitor.stores.entries import HISTORY, Account
from chary.monitor.watching import budgets
from tests.monitor.helpers import (
    calibrated,
    decide,
    fit,
    honest,
    label,
    loans,
    near_duplicates,
    noise,
    odd_loans,
    send,
)


@pytest.mark.parametrize("method", ["default", "prada", "extraction", "vardetect"])
def test_state_survives_restarts(method, shared_state, tmp_path, rng):
    rows = np.concatenate([honest(rng, 130), near_duplicates(rng, 100), noise(rng, 100)])
    calibrated(method).save(tmp_path / "m")
    unbroken = calibrated(method).using()
    for part in np.split(rows, [3, 135, 140, 145, 250]):
        with monitor.load(tmp_path / "m", state=shared_state) as watch:
            assert send(watch, "c", part) == send(unbroken, "c", part)
    with monitor.load(tmp_path / "m", state=shared_state) as watch:
        assert list(watch.statuses()) == [unbroken.status("c")]
        watch.reset("c")
        assert "c" not in watch
        assert send(watch, "c", rows[:9]) == send(unbroken.using(), "c", rows[:9])


def test_pairs_are_found_across_servers(shared_state, rng):
    watch, rows = fit(rng.normal(size=(2000, 200))), rng.normal(size=(100, 200))
    one, other = (watch.using(state=shared_state) for _ in range(2))
    one.observe("a", rows)
    assert other.observe("b", rows + 0.2 * rng.normal(size=rows.shape)).partner == "a"


def test_racing_servers_lose_no_query_keep_the_budget_and_alarm_once(watch, shared_state, rng):
    alarms = []
    servers = [watch.using(state=shared_state, budget=60, on_alarm=alarms.append) for _ in range(4)]

    def serve(number, row):
        try:
            servers[number % 4].admit("c")
        except monitor.OverBudget:
            return 0
        send(servers[number % 4], "c", row)
        return 1

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(serve, range(100), noise(rng, 100))) == 60
    assert servers[0].status("c").queries == 60
    assert len(alarms) == 1


def check_caps(watch, rng):
    send(watch, "thief", noise(rng, 30))
    for client in range(15):
        send(watch, client, honest(rng, 2))
    assert [n for n in range(15) if watch._store.memory(str(n))] == [13, 14]
    assert watch.status("thief").alarm
    assert watch.status(0).queries == 2
    send(watch, 0, honest(rng, 1))
    for client in range(15, 25):
        send(watch, client, honest(rng, 1))
    assert {s.client for s in watch.statuses()} == {"0", *map(str, range(6, 25))}


def test_the_longest_idle_clients_make_room(watch, shared_state, rng):
    check_caps(watch.using(state=shared_state, max_clients=2), rng)


def test_the_longest_idle_clients_make_room_in_memory(watch, rng):
    check_caps(watch.using(max_clients=2), rng)


def test_a_history_stops_growing(watch, rng):
    for _ in range(2):
        send(watch, "c", honest(rng, 3000))
        assert 26_000 < len(HISTORY.pack(watch._store.memory("c"))) < 29_000


def test_a_new_calibration_keeps_alarms_and_counts(watch, shared_state, rng):
    old, rows = watch.using(state=shared_state), honest(rng, 400)[:, :20]
    send(old, "thief", noise(rng, 30))
    send(old, "c", honest(rng, 50))
    new = fit(rows, label(rows), seed=5).using(state=shared_state)
    assert new.status("thief").alarm
    assert send(new, "c", rows[:5]).queries == 55
    assert len(new._store.memory("c").histories) == 2
    send(new, "c", honest(rng, 1100)[:, :20])
    assert len(new._store.memory("c").histories) == 1


def test_a_rolling_deploy_neither_hides_a_thief_nor_forgets_an_editor(shared_state, rng):
    known = honest(rng, 2000)
    servers = [fit(known, label(known), seed=n).using(state=shared_state) for n in range(3)]
    sweep = np.tile(noise(rng, 1), (60, 1))
    sweep[:, 0] = np.linspace(-6, 6, 60)
    sent = {"noise": noise(rng, 12), "copies": near_duplicates(rng, 90), "editor": sweep}
    for client, rows in sent.items():
        for number, row in enumerate(rows):
            status = send(servers[number % 3], client, row)
        assert status.alarm == (client != "editor")


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_accepted_client_stays_so_and_keeps_its_budget(in_memory, watch, shared_state, rng):
    watch = watch.using(state=":memory:" if in_memory else shared_state, budget=70, max_clients=1)
    assert send(watch, "odd", noise(rng, 30)).alarm
    assert watch.accept("odd").remaining == 40
    for client in range(15):
        send(watch, client, honest(rng, 1))
    status = send(watch, "odd", noise(rng, 30))
    assert (status.alarm, status.accepted, status.remaining) == (False, True, 10)
    with pytest.raises(monitor.OverBudget):
        watch.admit("odd", 11)
    watch.reset("odd")
    assert (watch.status("odd").accepted, watch.status("odd").queries) == (True, 0)
    assert "odd" in {status.client for status in watch.statuses()}
    watch.accept("odd", undo=True)
    assert send(watch, "odd", noise(rng, 30)).alarm


@pytest.mark.parametrize(("per", "wait"), [("hour", 3000), ("day", 3000 + 21 * 3600)])
def test_a_budget_renews_with_its_period(per, wait, watch, shared_state, rng, monkeypatch):
    def at(seconds):
        monkeypatch.setattr(budgets, "time", lambda: 20_000 * 86_400 + 2 * 3600 + 600 + seconds)

    watch = watch.using(state=shared_state, budget=10, per=per)
    at(0)
    watch.admit("c", 8)
    send(watch, "c", honest(rng, 8))
    for count, retry_after in ((3, wait), (11, None)):
        with pytest.raises(monitor.OverBudget, match="2 left") as caught:
            watch.admit("c", count)
        assert caught.value.retry_after == retry_after
    at(wait - 1)
    assert watch.status("c").remaining == 2
    at(wait)
    watch.admit("c", 10)
    assert not send(watch, "c", honest(rng, 10)).over_budget
    at(0)  # another server's clock is behind
    assert (watch.status("c").remaining, watch.status("c").queries) == (0, 18)


def test_files_are_private_and_state_is_in_sqlite_by_default(watch, tmp_path, rng):
    watch.save(tmp_path / "m")
    with pytest.raises(InputError, match="already exists"):
        watch.save(tmp_path / "m")
    watch.save(tmp_path / "m", replace=True)
    with pytest.raises(InputError, match="no monitor"):
        watch.save(shutil.copy(__file__, tmp_path / "notes"), replace=True)
    (tmp_path / "notes").unlink()
    with monitor.load(tmp_path / "m") as opened:
        send(opened, "'; DROP TABLE account; --\ud800\0", honest(rng, 3))
        send(opened, "x" * 10_000, honest(rng, 3))
        assert [len(s.client) < 100 for s in opened.statuses()] == [True, True]
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert (tmp_path / "m.sqlite").exists()


def test_other_files_are_refused_as_state_and_left_alone(watch, tmp_path):
    (tmp_path / "notes").write_text("not a database " * 20)
    watch.using(state=tmp_path / "later").close()
    for name, statement in {
        "other": "CREATE TABLE t (x)",
        "later": "PRAGMA user_version = 9",
    }.items():
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    for name, words in {"notes": "not a database", "other": "another", "later": "Upgrade"}.items():
        before = (tmp_path / name).read_bytes()
        with pytest.raises(monitor.StateError, match=words):
            watch.using(state=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(InputError, match="redis://"):
        watch.using(state="postgres://127.0.0.1/db")


def test_a_monitor_opens_while_redis_is_down_and_keeps_the_password_out(watch, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = watch.using(state=f"redis://:hunter2@127.0.0.1:{closed.getsockname()[1]}/0")
        with pytest.raises(monitor.StateError, match="Redis") as later:
            down.status("c")
    with pytest.raises(monitor.StateError, match="Redis") as malformed:
        watch.using(state="redis://:hunter2@127.0.0.1:hunter2/0")
    assert "tried again" in caplog.text
    assert "hunter2" not in f"{later.value} {malformed.value} {caplog.text}"


def test_the_allow_list_is_counted_but_neither_tested_nor_limited(watch, rng):
    watch = watch.using(allow="ours", budget=5)
    watch.admit("ours", 100)
    status = send(watch, "ours", noise(rng, 100))
    assert (status.allowed, status.alarm, status.over_budget) == (True, False, False)
    assert status.queries == 100


def test_a_budget_is_reserved_refunded_and_counts_repeats(watch, rng):
    watch = watch.using(budget=10)
    watch.admit("c", 8)
    with pytest.raises(monitor.OverBudget, match="2 left"):
        watch.admit("c", 3)
    send(watch, "c", np.repeat(honest(rng, 1), 5, axis=0))
    watch.refund("c", 8)
    assert watch.status("c").remaining == 5
    assert send(watch, "c", honest(rng, 6)).over_budget


def test_a_failing_callback_is_logged_and_the_alarm_stands(watch, rng, caplog):
    with caplog.at_level(logging.ERROR):
        assert send(watch.using(on_alarm=lambda status: 1 / 0), "c", noise(rng, 30)).alarm
    assert "callback failed" in caplog.text


@pytest.mark.parametrize(
    "name", ["valid", "valid-prada", "valid-extraction", "valid-vardetect", "valid-2"]
)
def test_frozen_monitors_carry_on_from_frozen_histories(name):
    vectors = Path(__file__).parents[1] / "vectors"
    watch = monitor.load(vectors / "monitor" / f"{name}.chary", state=":memory:")
    memory = HISTORY.load(vectors / "monitor-history" / f"{name}.chary")
    watch._store.change("c", lambda *_: Change(Account(8, 8), memory), history=True)
    assert bool(memory.under(watch.calibration.id)) == (name != "valid")
    record = {"age": 50, "job": "nurse", "text": [0, 1]}
    assert watch.observe_records("c", [record], ["yes"]).queries == 9


def test_a_monitor_and_state_of_the_first_release_carry_on(shared_state, rng):
    released = Path(__file__).parent / "released"
    if shared_state.startswith("redis"):
        import redis

        saved = json.loads((released / "redis.json").read_text())
        with redis.Redis.from_url(shared_state) as server:
            server.mset({key: base64.b64decode(data) for key, data in saved["strings"].items()})
            for key, scores in saved["sorted sets"].items():
                server.zadd(key, scores)
    else:
        shutil.copy(released / "state.sqlite", shared_state)
    with monitor.load(released / "loans.monitor", state=shared_state, budget=100) as watch:
        found = [(s.client, s.queries, s.remaining, s.alarm_at) for s in watch.statuses()]
        assert found == [("ann", 12, 73, None), ("thief", 40, 60, 10)]
        for client, draw in (("ann", loans), ("thief", loans), ("new", odd_loans)):
            records = draw(rng, 300)
            status = watch.observe_records(client, records, list(map(decide, records)))
            assert (status.alarm, status.notices) == (client != "ann", ())
        assert watch.status("ann").queries == 312
        assert all(field.startswith("text[") for field in status.fields)
