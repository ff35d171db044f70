import logging
import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from chary import InputError, monitor
from chary.monitor.stores.base import HISTORY, Account, Change
from tests.monitor.helpers import calibrated, fit, honest, label, near_duplicates, noise, send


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


def test_pairs_are_found_across_servers(watch, shared_state, rng):
    one, other, rows = (
        watch.using(state=shared_state),
        watch.using(state=shared_state),
        honest(rng, 200),
    )
    send(one, "a", rows)
    assert send(other, "b", rows + 0.2 * rng.normal(size=rows.shape)).partner == "a"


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
        assert 16_000 < len(HISTORY.pack(watch._store.memory("c"))) < 20_000


def test_a_new_calibration_keeps_alarms_and_counts_but_no_history(watch, shared_state, rng):
    old, rows = watch.using(state=shared_state), honest(rng, 400)[:, :20]
    send(old, "thief", noise(rng, 30))
    send(old, "c", honest(rng, 50))
    new = fit(rows, label(rows), seed=5).using(state=shared_state)
    assert new.status("thief").alarm
    assert send(new, "c", rows[:5]).queries == 55
    assert new._store.memory("c").history.distinct == 5


def test_files_are_private_and_state_is_in_sqlite_by_default(watch, tmp_path, rng):
    watch.save(tmp_path / "m")
    with pytest.raises(InputError, match="already exists"):
        watch.save(tmp_path / "m")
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


def test_redis_errors_are_clear_and_keep_the_password_out(watch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for port in (closed.getsockname()[1], "hunter2"):
            with pytest.raises(monitor.StateError, match="Redis") as caught:
                watch.using(state=f"redis://:hunter2@127.0.0.1:{port}/0")
            assert "hunter2" not in str(caught.value)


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


@pytest.mark.parametrize("name", ["valid", "valid-prada", "valid-extraction", "valid-vardetect"])
def test_frozen_monitors_carry_on_from_frozen_histories(name):
    vectors = Path(__file__).parents[1] / "vectors"
    watch = monitor.load(vectors / "monitor" / f"{name}.chary", state=":memory:")
    memory = HISTORY.load(vectors / "monitor-history" / f"{name}.chary")
    watch._store.change("c", lambda *_: Change(Account(8, 8), memory), history=True)
    assert watch._history(memory) is memory.history
    record = {"age": 50, "job": "nurse", "text": [0, 1]}
    assert watch.observe_records("c", [record], ["yes"]).queries == 9
