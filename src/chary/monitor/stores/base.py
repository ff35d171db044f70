"""What a store keeps, and what it promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from chary.core.errors import CharyError, InputError
from chary.core.stored import Kind
from chary.monitor.stores.entries import Account, Memory

T = TypeVar("T")

ACCOUNTS_PER_HISTORY = 10


class StateError(CharyError):
    """The state cannot be reached, could lose alarms, or holds something else."""


class DamagedState(StateError):
    """One client's entry cannot be read. Resetting that client mends it."""


class Post(NamedTuple):
    """Sketches of a few of a client's queries, for the cross-account test."""

    calibration: str
    client: str
    sketches: bytes


class Change(NamedTuple):
    account: Account
    memory: Memory | None = None
    posts: tuple[Post, ...] = ()


Step = Callable[[Account, Memory | None], Change]


def unpacked(kind: Kind[T], data: bytes | None, client: str) -> T | None:
    try:
        return None if data is None else kind.unpack(data, source=f"The state of {client!r}")
    except InputError as error:  # the store's fault, which a caller must not blame on a request
        raise DamagedState(str(error)) from None


class Store(ABC):
    """Keeps the histories of the `max_clients` latest clients, and ten times as many accounts.

    An accepted client's account is never dropped.
    """

    def __init__(self, max_clients: int) -> None:
        self.caps = {"account": ACCOUNTS_PER_HISTORY * max_clients, "history": max_clients}

    @abstractmethod
    def change(self, client: str, step: Step, *, history: bool) -> Account:
        """Apply `step` atomically and once, though it may be tried more often.

        Without `history`, the client's memory stays as it is.
        """

    @abstractmethod
    def account(self, client: str) -> Account | None: ...

    @abstractmethod
    def memory(self, client: str) -> Memory | None: ...

    @abstractmethod
    def accounts(self) -> Iterator[tuple[str, Account]]: ...

    @abstractmethod
    def forget(self, client: str) -> None: ...

    @abstractmethod
    def posts(self, after: str | None) -> tuple[list[Post], str | None]:
        """The posts since a cursor, oldest first, and the next cursor. Old posts are dropped."""

    @abstractmethod
    def close(self) -> None: ...
