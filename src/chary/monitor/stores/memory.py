"""State that lasts as long as the process."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import islice
from threading import Lock
from typing import TypeVar

from chary.monitor.detectors.default.sketches import CROWD
from chary.monitor.stores.base import Post, Step, Store
from chary.monitor.stores.entries import Account, Memory

T = TypeVar("T")


class MemoryStore(Store):
    def __init__(self, max_clients: int) -> None:
        super().__init__(max_clients)
        self._lock = Lock()
        self._accounts: OrderedDict[str, Account] = OrderedDict()
        self._accepted: dict[str, Account] = {}
        self._memories: OrderedDict[str, Memory] = OrderedDict()
        self._posts: deque[Post] = deque(maxlen=CROWD)
        self._posted = 0

    def change(self, client: str, step: Step, *, history: bool) -> Account:
        with self._lock:
            account = self.account(client) or Account()
            change = step(account, self.memory(client) if history else None)
            accepted = change.account.accepted
            if accepted:
                self._accepted[client] = change.account
            _put(self._accounts, client, None if accepted else change.account, self.caps["account"])
            if not accepted:
                self._accepted.pop(client, None)
            if history:
                _put(self._memories, client, change.memory, self.caps["history"])
            self._posts += change.posts
            self._posted += len(change.posts)
        return change.account

    def account(self, client: str) -> Account | None:
        return self._accepted.get(client) or self._accounts.get(client)

    def memory(self, client: str) -> Memory | None:
        return self._memories.get(client)

    def accounts(self) -> Iterator[tuple[str, Account]]:
        with self._lock:
            return iter([*self._accepted.items(), *self._accounts.items()])

    def forget(self, client: str) -> None:
        with self._lock:
            for table in (self._accepted, self._accounts, self._memories):
                table.pop(client, None)

    def posts(self, after: str | None) -> tuple[list[Post], str | None]:
        with self._lock:
            fresh = list(islice(reversed(self._posts), self._posted - int(after or 0)))
            return fresh[::-1], str(self._posted)

    def close(self) -> None:
        pass


def _put(table: OrderedDict[str, T], client: str, value: T | None, cap: int) -> None:
    if value is None:
        table.pop(client, None)
        return
    table[client] = value
    table.move_to_end(client)
    if len(table) > cap:
        table.popitem(last=False)
