"""State in one file, shared by the processes of one machine."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import TypeVar

from chary.core.files import StrPath
from chary.core.stored import Kind
from chary.monitor.detectors.default.sketches import CROWD
from chary.monitor.stores.base import Post, StateError, Step, Store, unpacked
from chary.monitor.stores.entries import ACCOUNT, HISTORY, Account, Memory

T = TypeVar("T")

APPLICATION_ID = 0x43485259  # "CHRY"
VERSION = 1
WAIT_SECONDS = 30
_PAGE = 1000
# A replaced row takes the next id, so ids run from the longest idle client to the latest.
# An accepted client's account has a negative id.
_SCHEMA = [
    "CREATE TABLE account (id INTEGER PRIMARY KEY, client TEXT NOT NULL UNIQUE, data BLOB)",
    "CREATE TABLE history (id INTEGER PRIMARY KEY, client TEXT NOT NULL UNIQUE, data BLOB)",
    "CREATE TABLE post (id INTEGER PRIMARY KEY, calibration TEXT, client TEXT, sketches BLOB)",
    "CREATE TABLE size (name TEXT PRIMARY KEY, rows INTEGER NOT NULL)",
    "INSERT INTO size VALUES ('account', 0), ('history', 0)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
]


class SqliteStore(Store):
    def __init__(self, path: StrPath, max_clients: int) -> None:
        super().__init__(max_clients)
        self._path = Path(path).absolute()
        self._lock = RLock()
        self._connections: dict[int, sqlite3.Connection] = {}
        with self._database():
            pass
        self.close()  # a server may fork next, and an open connection must not cross a fork

    def change(self, client: str, step: Step, *, history: bool) -> Account:
        with self._writing() as database:
            account = self.account(client) or Account()
            change = step(account, self.memory(client) if history else None)
            packed = ACCOUNT.pack(change.account)
            self._put(database, "account", client, packed, kept=change.account.accepted)
            if history:
                data = HISTORY.pack(change.memory) if change.memory else None
                self._put(database, "history", client, data)
            if change.posts:
                database.executemany("INSERT INTO post VALUES (NULL, ?, ?, ?)", change.posts)
                database.execute(f"DELETE FROM post WHERE id <= last_insert_rowid() - {CROWD}")
        return change.account

    def account(self, client: str) -> Account | None:
        return self._get("account", ACCOUNT, client)

    def memory(self, client: str) -> Memory | None:
        return self._get("history", HISTORY, client)

    def accounts(self) -> Iterator[tuple[str, Account]]:
        query = f"SELECT client, data FROM account WHERE client > ? ORDER BY client LIMIT {_PAGE}"
        client = ""
        while True:
            with self._database() as database:
                rows = database.execute(query, (client,)).fetchall()
            if not rows:
                return
            for client, data in rows:
                if account := unpacked(ACCOUNT, data, client):
                    yield client, account

    def forget(self, client: str) -> None:
        with self._writing() as database:
            for table in self.caps:
                self._put(database, table, client, None)

    def posts(self, after: str | None) -> tuple[list[Post], str | None]:
        with self._database() as database:
            query = "SELECT * FROM post WHERE id > ? ORDER BY id"
            rows = database.execute(query, (int(after or 0),)).fetchall()
        return [Post(*row[1:]) for row in rows], str(rows[-1][0]) if rows else after

    def close(self) -> None:
        with self._lock:
            if connection := self._connections.pop(os.getpid(), None):
                connection.close()

    def _get(self, table: str, kind: Kind[T], client: str) -> T | None:
        with self._database() as database:
            row = database.execute(
                f"SELECT data FROM {table} WHERE client = ?", (client,)
            ).fetchone()
        return unpacked(kind, row and row[0], client)

    def _put(
        self,
        database: sqlite3.Connection,
        table: str,
        client: str,
        data: bytes | None,
        kept: bool = False,
    ) -> None:
        growth = -database.execute(f"DELETE FROM {table} WHERE client = ?", (client,)).rowcount
        if data is not None:
            end, step = ("min", -1) if kept else ("max", 1)
            number = f"{end}(0, coalesce((SELECT {end}(id) FROM {table}), 0)) + {step}"
            database.execute(f"INSERT INTO {table} VALUES ({number}, ?, ?)", (client, data))
            growth += 1
        if growth:
            (size,) = database.execute("SELECT rows FROM size WHERE name = ?", (table,)).fetchone()
            size += growth
            idle = f"SELECT id FROM {table} WHERE id > 0 ORDER BY id LIMIT ?"
            size -= database.execute(
                f"DELETE FROM {table} WHERE id IN ({idle})",
                (max(0, size - self.caps[table]),),
            ).rowcount
            database.execute("UPDATE size SET rows = ? WHERE name = ?", (size, table))

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._database() as database, database:
            _when_free(database, "BEGIN IMMEDIATE")
            yield database

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if os.getpid() not in self._connections:
                    self._connections[os.getpid()] = self._connect()
                yield self._connections[os.getpid()]
            except (sqlite3.Error, OSError) as error:
                raise StateError(f"Cannot use {self._path} as monitor state: {error}.") from None

    def _connect(self) -> sqlite3.Connection:
        # Closing a descriptor drops the process's locks on the file, so open only a new one.
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        database = sqlite3.connect(
            self._path, WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            with database:
                database.execute("BEGIN IMMEDIATE")
                if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                    for statement in _SCHEMA:
                        database.execute(statement)
                marks = database.execute("SELECT * FROM pragma_application_id, pragma_user_version")
                application, version = marks.fetchone()
            if application != APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            if version != VERSION:
                raise sqlite3.DatabaseError(f"it has format version {version}. Upgrade Chary")
            # A power cut can then lose the last moments, but never damages the file.
            _when_free(database, "PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error:
            database.close()
            raise
        return database


def _when_free(database: sqlite3.Connection, statement: str) -> None:
    """Run a statement that needs the write lock.

    SQLite's own waits grow to 100 ms, in which other workers keep taking the lock, and a change of
    journal does not always wait at all.
    """
    deadline = time.monotonic() + WAIT_SECONDS
    database.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                database.execute(statement)
                return
            except sqlite3.OperationalError as error:
                busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)
    finally:
        database.execute(f"PRAGMA busy_timeout = {1000 * WAIT_SECONDS}")
