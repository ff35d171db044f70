"""A running monitor: a calibration, a store of clients, and the operator's policy."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from msgspec.structs import replace
from numpy.typing import ArrayLike

from chary.core.checks import require, whole
from chary.core.errors import InputError, PeerError
from chary.core.files import StrPath
from chary.monitor.calibration.saved import CALIBRATION, Calibration, HeldOut
from chary.monitor.detectors.default.conformal import Conformal
from chary.monitor.detectors.interface import Context
from chary.monitor.detectors.published.extraction import ExtractionHistory, ExtractionMonitor
from chary.monitor.features.mapping import client_name
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.features.queries import Queries, as_rows
from chary.monitor.records.columns import RecordColumns
from chary.monitor.stores import MEMORY, open_store
from chary.monitor.stores.base import Account, Change, Memory
from chary.monitor.watching.crowd import NOBODY, Crowd

MAX_CLIENTS = 100_000
BATCH = 1024  # a larger one is cut up, which bounds both memory and the time that a lock is held

log = logging.getLogger("chary.monitor")


class OverBudget(PeerError):
    """A client asked for more answers than its budget has left."""


@dataclass(frozen=True)
class Status:
    """An alarm stays until the client is reset."""

    client: str
    alarm: bool
    reason: str | None
    evidence: float  #: the alarm goes off at 1
    queries: int
    alarm_at: int | None  #: the number of the query that raised it
    partner: str | None  #: the other account, after a cross-account alarm
    remaining: int | None  #: of the budget
    over_budget: bool
    allowed: bool  #: on the allow-list


class Options(TypedDict, total=False):
    state: StrPath
    allow: Iterable[str | int]
    budget: int | None
    on_alarm: Callable[[Status], object] | None
    max_clients: int


class Monitor:
    """Made by `calibrate` or `load`. Threads may share one, and processes its `state`.

    `state` is ":memory:", the path of an SQLite file, or a redis:// URL. Clients in `allow` are
    counted, but neither tested nor held to the `budget`, which is a client's queries for life.
    `on_alarm` is called once per alarm, in the process that raises it.
    """

    def __init__(
        self,
        calibration: Calibration,
        *,
        state: StrPath = MEMORY,
        allow: Iterable[str | int] = (),
        budget: int | None = None,
        on_alarm: Callable[[Status], object] | None = None,
        max_clients: int = MAX_CLIENTS,
    ) -> None:
        whole(max_clients, "max_clients", least=1)
        if budget is not None:
            whole(budget, "budget", least=0)
        self.calibration, self.on_alarm = calibration, on_alarm
        self.budget = None if budget is None else int(budget)
        self.allow = frozenset(map(client_name, [allow] if isinstance(allow, str) else allow))
        self._store = open_store(state, int(max_clients))
        self._crowd = Crowd(self._store, calibration.id)

    @property
    def held_out(self) -> HeldOut | None:
        """The alarms among whole held-out customers, if calibration knew enough customers."""
        return self.calibration.held_out

    def using(self, **options: Unpack[Options]) -> "Monitor":
        """The same calibration under these options alone, with no clients unless `state` has."""
        return Monitor(self.calibration, **options)

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the calibration, for its owner's eyes only. Options and clients are not in it."""
        CALIBRATION.save(path, self.calibration, replace=replace)

    def observe(self, client: str | int, inputs: ArrayLike, predictions: ArrayLike) -> Status:
        """Take in a client's next queries, or a single one, with the model's answers."""
        client, rows = client_name(client), as_rows(inputs, self.calibration.scaler.width)
        answers = as_predictions(predictions, len(rows))
        status = None
        for start in range(0, len(rows), BATCH):
            part = slice(start, start + BATCH)
            status = self._observe(client, self.calibration.prepare(rows[part], answers[part]))
        return status or self.status(client)

    def observe_records(
        self, client: str | int, records: Sequence[Mapping[str, Any]], predictions: ArrayLike
    ) -> Status:
        """Like `observe`, for queries as JSON objects with the fields of the calibration's log."""
        require(
            all(isinstance(record, Mapping) for record in records),
            "records must be a list of dicts, one for each query.",
        )
        rows = self.calibration.mapping.features(RecordColumns(records, "The batch"))
        return self.observe(client, rows, predictions)

    def admit(self, client: str | int, count: int = 1) -> None:
        """Reserve `count` queries of the budget before answering them, or raise `OverBudget`."""
        whole(count, "count", least=0)
        self._spend(client_name(client), int(count))

    def refund(self, client: str | int, count: int = 1) -> None:
        """Give back admitted queries that got no answer."""
        whole(count, "count", least=0)
        self._spend(client_name(client), -int(count))

    def status(self, client: str | int) -> Status:
        client = client_name(client)
        return self._status(client, self._store.account(client) or Account())

    def statuses(self) -> Iterator[Status]:
        return (self._status(*entry) for entry in self._store.accounts())

    def reset(self, client: str | int) -> None:
        """Forget a client: its alarm, its history and the budget that it spent."""
        self._store.forget(client_name(client))

    def collusion(self, clients: Iterable[str | int]) -> float:
        """Extraction Monitor's evidence if these clients pooled their answers."""
        detector = self.calibration.detector
        if not isinstance(detector, ExtractionMonitor):
            raise InputError('Only a monitor with method="extraction" can pool clients.')
        names = list(dict.fromkeys(map(client_name, clients)))
        histories = [self._history(self._store.memory(name)) for name in names]
        known = [history for history in histories if isinstance(history, ExtractionHistory)]
        # A flagged client has no history any more, but has passed the threshold alone.
        alone = [self.status(name).evidence for name in names]
        return max([detector.pooled(known) if known else 0.0, *alone])

    def close(self) -> None:
        self._store.close()

    def __contains__(self, client: str | int) -> bool:
        return self._store.account(client_name(client)) is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _observe(self, client: str, queries: Queries) -> Status:
        detector, tested = self.calibration.detector, client not in self.allow
        others = self._crowd.besides(client) if isinstance(detector, Conformal) else NOBODY
        raised = False

        def step(account: Account, memory: Memory | None) -> Change:
            nonlocal raised
            raised, earlier = False, account.queries
            total = earlier + queries.size
            account = replace(account, queries=total, spent=max(account.spent, total))
            if account.reason or not tested:
                return Change(account)
            reading = detector.update(self._history(memory), queries, Context(earlier, others))
            account = replace(account, evidence=reading.evidence)
            posts = self._crowd.posts(client, reading.sketches)
            if reading.alarm is None:
                return Change(account, Memory(self.calibration.id, reading.history), posts)
            raised, (row, reason, partner) = True, reading.alarm
            account = replace(account, alarm_at=earlier + row + 1, reason=reason, partner=partner)
            return Change(account, None, posts)

        status = self._status(client, self._store.change(client, step, history=True))
        if raised and self.on_alarm:
            try:
                self.on_alarm(status)
            except Exception:  # a broken pager must not take the API down
                log.exception("The alarm callback failed for client %r.", client)
        return status

    def _history(self, memory: Memory | None) -> Any:
        return memory.history if memory and memory.calibration == self.calibration.id else None

    def _spend(self, client: str, count: int) -> None:
        budget = self.budget
        if budget is None or client in self.allow:
            return

        def step(account: Account, _: Memory | None) -> Change:
            if count > 0 and account.spent + count > budget:
                left = max(0, budget - account.spent)
                raise OverBudget(f"The query budget has {left:,} left, and this needs {count:,}.")
            return Change(replace(account, spent=max(account.queries, account.spent + count)))

        self._store.change(client, step, history=False)

    def _status(self, client: str, account: Account) -> Status:
        allowed = client in self.allow
        budget = None if allowed else self.budget
        account = Account(account.queries, account.spent) if allowed else account
        return Status(
            client=client,
            alarm=account.reason is not None,
            reason=account.reason,
            evidence=account.evidence,
            queries=account.queries,
            alarm_at=account.alarm_at,
            partner=account.partner,
            remaining=None if budget is None else max(0, budget - account.spent),
            over_budget=budget is not None and account.queries > budget,
            allowed=allowed,
        )


def default_state(path: StrPath) -> str:
    return f"{path}.sqlite"


def load(path: StrPath, **options: Unpack[Options]) -> Monitor:
    """Open a saved monitor. Its state is in SQLite, in PATH.sqlite, unless `state` is given."""
    options.setdefault("state", default_state(path))
    return Monitor(CALIBRATION.load(path), **options)
