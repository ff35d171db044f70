"""State in one Redis database, shared by any number of servers."""

import logging
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from time import monotonic, time
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chary.monitor.detectors.default.sketches import CROWD
from chary.monitor.stores.base import Post, StateError, Step, Store, unpacked
from chary.monitor.stores.entries import ACCOUNT, HISTORY, Account, Memory

PREFIX = "chary-monitor:1:"
TIMEOUT_SECONDS = 2
CHECK_SECONDS = 60  # a server's settings can change while it runs
_POSTS = PREFIX + "posts"
_PAGE = 1000
_log = logging.getLogger("chary.monitor")
_UNREACHABLE = (redis.ConnectionError, redis.TimeoutError)
# Writes a change if the account is still as it was read. The receipt makes it safe to send twice,
# as happens when the reply is lost.
_COMMIT = f"""
local prefix, receipt, client, expected = '{PREFIX}', KEYS[1], ARGV[1], ARGV[2]
if redis.call('EXISTS', receipt) == 1 then return 1 end
if (redis.call('GET', KEYS[2]) or '') ~= expected then return 0 end
redis.call('SET', receipt, '', 'EX', 30)
local function put(name, data, score, cap)
  local index = prefix .. name
  if data == '' then
    redis.call('DEL', index .. ':' .. client)
    return redis.call('ZREM', index, client)
  end
  redis.call('SET', index .. ':' .. client, data)
  redis.call('ZADD', index, score, client)
  local excess = redis.call('ZCARD', index) - tonumber(cap)
  if excess <= 0 then return end
  for _, idle in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', '(+inf', 'LIMIT', 0, excess)) do
    redis.call('DEL', index .. ':' .. idle)
    redis.call('ZREM', index, idle)
  end
end
put('account', ARGV[3], ARGV[4], ARGV[5])
if KEYS[3] then put('history', ARGV[6], ARGV[7], ARGV[8]) end
for i = 9, #ARGV, 3 do
  redis.call('XADD', prefix .. 'posts', 'MAXLEN', '~', {CROWD}, '*',
             'calibration', ARGV[i], 'client', ARGV[i + 1], 'sketches', ARGV[i + 2])
end
return 1
"""


class _Unreachable(StateError):
    """Nothing answers, which may pass."""


class RedisStore(Store):
    def __init__(self, url: str, max_clients: int) -> None:
        super().__init__(max_clients)
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 1),
                retry_on_error=list(_UNREACHABLE),
            )
        except ValueError:  # its text could repeat a password
            raise StateError("The Redis URL is not of the form redis://HOST:PORT/DB.") from None
        self._commit, self._checked = self._redis.register_script(_COMMIT), -math.inf
        try:
            with self._reaching():
                pass
        except _Unreachable as error:  # an API must be able to start while Redis is down
            _log.error("%s It will be tried again.", error)

    def change(self, client: str, step: Step, *, history: bool) -> Account:
        keys = [_key(table, client) for table in self.caps][: 1 + history]
        receipt = _key("receipt", secrets.token_hex(12))
        with self._reaching():
            while True:
                found = self._redis.mget(keys)
                account = unpacked(ACCOUNT, found[0], client) or Account()
                change = step(account, unpacked(HISTORY, found[1], client) if history else None)
                now, memory = time(), HISTORY.pack(change.memory) if change.memory else b""
                arguments: list[Any] = [
                    *(client, found[0] or b"", ACCOUNT.pack(change.account)),
                    *("+inf" if change.account.accepted else now, self.caps["account"]),
                    *(memory, now, self.caps["history"], *chain(*change.posts)),
                ]
                if self._commit([receipt, *keys], arguments):
                    return change.account

    def account(self, client: str) -> Account | None:
        with self._reaching():
            return unpacked(ACCOUNT, self._redis.get(_key("account", client)), client)

    def memory(self, client: str) -> Memory | None:
        with self._reaching():
            return unpacked(HISTORY, self._redis.get(_key("history", client)), client)

    def accounts(self) -> Iterator[tuple[str, Account]]:
        with self._reaching():
            found = self._redis.zscan_iter(PREFIX + "account", count=_PAGE)
            clients = sorted({client.decode() for client, _ in found})
            for start in range(0, len(clients), _PAGE):
                page = clients[start : start + _PAGE]
                values = self._redis.mget([_key("account", client) for client in page])
                for client, data in zip(page, values, strict=True):
                    if account := unpacked(ACCOUNT, data, client):
                        yield client, account

    def forget(self, client: str) -> None:
        with self._reaching(), self._redis.pipeline() as pipe:
            for table in self.caps:
                pipe.delete(_key(table, client)).zrem(PREFIX + table, client)
            pipe.execute()

    def posts(self, after: str | None) -> tuple[list[Post], str | None]:
        with self._reaching():
            entries = self._redis.xrange(_POSTS, f"({after}" if after else "-")
        posts = [
            Post(entry[b"calibration"].decode(), entry[b"client"].decode(), entry[b"sketches"])
            for _, entry in entries
        ]
        return posts, entries[-1][0].decode() if entries else after

    def close(self) -> None:
        self._redis.close()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            if monotonic() > self._checked + CHECK_SECONDS:
                try:
                    _require_fit(self._redis.info())
                except redis.ResponseError as error:  # an access list may forbid INFO
                    _log.warning("Redis's eviction policy cannot be checked: %s", error)
                self._checked = monotonic()
            yield
        except redis.RedisError as error:
            down = isinstance(error, _UNREACHABLE) and type(error) is not redis.AuthenticationError
            fault = _Unreachable if down else StateError
            raise fault(f"Cannot use Redis as monitor state: {error}") from None


def _require_fit(info: dict[str, Any]) -> None:
    policy = str(info.get("maxmemory_policy"))
    if info.get("cluster_enabled"):
        fault = "it is a Redis Cluster. Use a single server, which may have replicas"
    elif info.get("role") == "slave":
        fault = "it is a replica. Use the primary's URL"
    elif policy.startswith("allkeys"):
        fault = (
            f"under maxmemory-policy {policy}, it would evict alarms and budgets. Set the policy "
            "to noeviction or volatile-lru"
        )
    else:
        return
    raise StateError(f"Cannot use Redis as monitor state: {fault}.")


def _key(table: str, client: str) -> str:
    return f"{PREFIX}{table}:{client}"
