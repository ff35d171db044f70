"""What a store keeps, and what it promises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from msgspec import Struct

from chary.core.checks import require
from chary.core.errors import CharyError, InputError
from chary.core.stored import Kind
from chary.monitor.detectors import History

T = TypeVar("T")

ACCOUNTS_PER_HISTORY = 10


class StateError(CharyError):
    """The store cannot be reached, or holds something else."""


class DamagedState(StateError):
    """One client's entry cannot be read. Resetting that client mends it."""


class Account(Struct, frozen=True):
    """The little that outlives a client's history and a recalibration."""

    queries: int = 0
    spent: int = 0  # of the budget; ahead of `queries` while an answer is on its way
    evidence: float = 0.0
    alarm_at: int | None = None
    reason: str | None = None
    partner: str | None = None

    def __post_init__(self) -> None:
        require(0 <= self.queries <= self.spent < 1 << 62, "a count is out of range")
        require(self.evidence >= 0, "the evidence is negative")
        require((self.alarm_at is None) == (self.reason is None), "an alarm lacks its reason")


class Memory(Struct, frozen=True, eq=False):
    calibration: str  # a history means nothing under another
    history: History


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

ACCOUNT = Kind("monitor-account", 1, Account, max_bytes=1 << 14)
HISTORY = Kind("monitor-history", 1, Memory, max_bytes=1 << 28)


def unpacked(kind: Kind[T], data: bytes | None, client: str) -> T | None:
    try:
        return None if data is None else kind.unpack(data, source=f"The state of {client!r}")
    except InputError as error:  # the store's fault, which a caller must not blame on a request
        raise DamagedState(str(error)) from None


class Store(ABC):
    """Keeps the histories of the `max_clients` latest clients, and ten times as many accounts."""

    def __init__(self, max_clients: int) -> None:
        self.caps = {"account": ACCOUNTS_PER_HISTORY * max_clients, "history": max_clients}

    @abstractmethod
    def change(self, client: str, step: Step, *, history: bool) -> Account:
        """Apply `step` atomically; it may run more than once. Without `history`, that stays."""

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
