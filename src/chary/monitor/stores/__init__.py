"""Where clients' state lives: this process, an SQLite file, or Redis."""

import os

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.optional import needing
from chary.monitor.stores.base import Store
from chary.monitor.stores.memory import MemoryStore
from chary.monitor.stores.sqlite import SqliteStore

MEMORY = ":memory:"


def open_store(state: StrPath, max_clients: int) -> Store:
    if state == MEMORY:
        return MemoryStore(max_clients)
    if os.fspath(state).startswith(("redis://", "rediss://", "unix://")):
        with needing("State in Redis", extra="redis"):
            from chary.monitor.stores.redis import RedisStore
        return RedisStore(os.fspath(state), max_clients)
    if "://" in os.fspath(state):
        raise InputError("`state` must be the path of an SQLite file, or a redis:// URL.")
    return SqliteStore(state, max_clients)
