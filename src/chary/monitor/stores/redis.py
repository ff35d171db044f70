"""State in one Redis database, shared by any number of servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import time
from typing import Any

import redis

from chary.monitor.detectors.default.conformal import CROWD
from chary.monitor.stores.base import (
    ACCOUNT,
    HISTORY,
    Account,
    Memory,
    Post,
    StateError,
    Step,
    Store,
    unpacked,
)

PREFIX = "chary-monitor:1:"
TIMEOUT_SECONDS = 10
_POSTS = PREFIX + "posts"
_PAGE = 1000
# KEYS: an index of clients by their last query. ARGV: its cap, and the start of its values' keys.
_TRIM = """
local excess = redis.call('ZCARD', KEYS[1]) - tonumber(ARGV[1])
if excess > 0 then
  local idle = redis.call('ZPOPMIN', KEYS[1], excess)
  for i = 1, #idle, 2 do redis.call('DEL', ARGV[2] .. idle[i]) end
end
"""


class RedisStore(Store):
    def __init__(self, url: str, max_clients: int) -> None:
        super().__init__(max_clients)
        try:
            self._redis: Any = redis.Redis.from_url(
                url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
            )
        except ValueError:  # its text could repeat a password
            raise StateError("The Redis URL is not of the form redis://HOST:PORT/DB.") from None
        with _reaching():
            self._redis.ping()

    def change(self, client: str, step: Step, *, history: bool) -> Account:
        keys = [_key(table, client) for table in self.caps][: 1 + history]

        def attempt(pipe: Any) -> Account:
            found = pipe.mget(keys)
            account = unpacked(ACCOUNT, found[0], client) or Account()
            change = step(account, unpacked(HISTORY, found[1], client) if history else None)
            pipe.multi()
            self._put(pipe, "account", client, ACCOUNT.pack(change.account))
            if history:
                data = HISTORY.pack(change.memory) if change.memory else None
                self._put(pipe, "history", client, data)
            for post in change.posts:
                pipe.xadd(_POSTS, post._asdict(), maxlen=CROWD)
            return change.account

        with _reaching():
            account: Account = self._redis.transaction(attempt, *keys, value_from_callable=True)
        return account

    def account(self, client: str) -> Account | None:
        with _reaching():
            return unpacked(ACCOUNT, self._redis.get(_key("account", client)), client)

    def memory(self, client: str) -> Memory | None:
        with _reaching():
            return unpacked(HISTORY, self._redis.get(_key("history", client)), client)

    def accounts(self) -> Iterator[tuple[str, Account]]:
        with _reaching():
            found = self._redis.zscan_iter(PREFIX + "account", count=_PAGE)
            clients = sorted({client.decode() for client, _ in found})
            for start in range(0, len(clients), _PAGE):
                page = clients[start : start + _PAGE]
                values = self._redis.mget([_key("account", client) for client in page])
                for client, data in zip(page, values, strict=True):
                    if account := unpacked(ACCOUNT, data, client):
                        yield client, account

    def forget(self, client: str) -> None:
        with _reaching(), self._redis.pipeline() as pipe:
            for table in self.caps:
                self._put(pipe, table, client, None)
            pipe.execute()

    def posts(self, after: str | None) -> tuple[list[Post], str | None]:
        with _reaching():
            entries = self._redis.xrange(_POSTS, f"({after}" if after else "-")
        posts = [
            Post(entry[b"calibration"].decode(), entry[b"client"].decode(), entry[b"sketches"])
            for _, entry in entries
        ]
        return posts, entries[-1][0].decode() if entries else after

    def close(self) -> None:
        self._redis.close()

    def _put(self, pipe: Any, table: str, client: str, data: bytes | None) -> None:
        if data is None:
            pipe.delete(_key(table, client)).zrem(PREFIX + table, client)
        else:
            pipe.set(_key(table, client), data).zadd(PREFIX + table, {client: time()})
            pipe.eval(_TRIM, 1, PREFIX + table, self.caps[table], _key(table, ""))


def _key(table: str, client: str) -> str:
    return f"{PREFIX}{table}:{client}"


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StateError(f"Cannot use Redis as monitor state: {error}") from None
