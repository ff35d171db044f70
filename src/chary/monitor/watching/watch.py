"""A running monitor: a calibration, a store of clients, and the operator's policy."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from chary.core.checks import choice, require, whole
from chary.core.errors import InputError
from chary.core.files import StrPath, open_input
from chary.core.stored import kind_of
from chary.monitor.calibration.learned import Calibration, HeldOut
from chary.monitor.calibration.saved import CALIBRATION
from chary.monitor.detectors.interface import NOBODY, Context, Reading
from chary.monitor.detectors.published.extraction import ExtractionMonitor
from chary.monitor.features.mapping import Inputs
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.features.queries import as_rows, take
from chary.monitor.features.roles import client_name, require_fields
from chary.monitor.features.text import find_files
from chary.monitor.options import Period
from chary.monitor.records.columns import UNNAMED, Columns, as_columns
from chary.monitor.stores import MEMORY, open_store
from chary.monitor.stores.base import Change, StateError, Step
from chary.monitor.stores.entries import Account, Kept, Memory
from chary.monitor.watching.budgets import Budget, up_to_date
from chary.monitor.watching.crowd import Crowd
from chary.monitor.watching.metrics import Metrics
from chary.monitor.watching.notices import follow_gaps
from chary.monitor.watching.status import Status, status_of

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

MAX_CLIENTS = 100_000
BATCH = 1024  # a larger one is cut up, which bounds both memory and the time that a lock is held

log = logging.getLogger("chary.monitor")


class Options(TypedDict, total=False):
    state: StrPath
    allow: Iterable[str | int]
    budget: int | None
    per: Period | None
    on_alarm: Callable[[Status], object] | None
    metrics: "CollectorRegistry | bool"
    max_clients: int
    text_model: StrPath | None


class Monitor:
    """Watches each client's queries. `calibrate` and `load` make one, and take these options.

    Threads may share a monitor, and processes its `state`. The options are not saved with it.

    Args:
        calibration: What was learned from honest traffic.
        state: ":memory:", the path of an SQLite file, or a redis:// URL.
        allow: Clients that are counted, but neither tested nor held to the budget.
        budget: The queries that each client may send, repeats included.
        per: "hour" or "day" renews the budget by the UTC clock. Without it, it is for life.
        on_alarm: Called with the `Status` of each alarm, in the process that raises it.
        metrics: True for Prometheus metrics in the default registry, or a registry of your own.
        max_clients: How many histories are kept. Alarms and counts are kept for ten times as many.
        text_model: A folder or a name on the Hugging Face hub, if the calibration's text model
            is elsewhere on this machine.
    """

    def __init__(
        self,
        calibration: Calibration,
        *,
        state: StrPath = MEMORY,
        allow: Iterable[str | int] = (),
        budget: int | None = None,
        per: Period | None = None,
        on_alarm: Callable[[Status], object] | None = None,
        metrics: "CollectorRegistry | bool" = False,
        max_clients: int = MAX_CLIENTS,
        text_model: StrPath | None = None,
    ) -> None:
        max_clients = whole(max_clients, "max_clients", least=1)
        require(per is None or budget is not None, "`per` needs a `budget`.")
        self.calibration, self.on_alarm, self.state = calibration, on_alarm, state
        self.budget = None if budget is None else whole(budget, "budget")
        self.per = per and choice(per, "per", get_args(Period))
        self.allow = frozenset(map(client_name, [allow] if isinstance(allow, str) else allow))
        self.metrics = Metrics(metrics)
        self._budget = None if self.budget is None else Budget(self.budget, self.per)
        self._text_model = os.fspath(text_model) if text_model else None
        self._store = open_store(state, max_clients)
        self._crowd = Crowd(self._store, calibration.id)

    @property
    def held_out(self) -> HeldOut | None:
        """The alarms among whole held-out customers, if calibration knew ten customers or more."""
        return self.calibration.held_out

    def describe(self) -> dict[str, Any]:
        """What the calibration watches and promises, as plain values."""
        return self.calibration.describe()

    def using(self, **options: Unpack[Options]) -> "Monitor":
        """The same calibration, with no clients unless `state` has some.

        Args:
            **options: Those of `Monitor`. Of this monitor's, only `text_model` carries over.
        """
        options.setdefault("text_model", self._text_model)
        return Monitor(self.calibration, **options)

    def save(self, path: StrPath, *, replace: bool = False) -> None:
        """Write the calibration, for its owner's eyes only. Options and clients are not in it.

        Args:
            path: The file to write.
            replace: Whether it may replace an earlier monitor.
        """
        if replace and Path(path).is_file():
            with open_input(path) as file:
                head = file.read(512)
            fault = f"{path} already exists and is no monitor. Choose another name."
            require(not head or kind_of(head) == CALIBRATION.name, fault)
        CALIBRATION.save(path, self.calibration, replace=replace)

    def observe(
        self, client: str | int, inputs: Any, predictions: ArrayLike | None = None
    ) -> Status:
        """Take in a client's next queries, or a single one.

        Args:
            client: The id of the account that sent them.
            inputs: An array, a data frame, a dict of columns, records or texts, as at calibration.
            predictions: The model's answers, in the form that calibration had, if it had any.
        """
        client, read = client_name(client), self._read(inputs)
        answers = None if predictions is None else as_predictions(predictions, len(read.rows))
        return self._observe(client, read, answers)

    def observe_records(
        self,
        client: str | int,
        records: Sequence[Mapping[str, Any]],
        predictions: ArrayLike | None = None,
    ) -> Status:
        """Like `observe`, for queries as JSON objects with the fields of the calibration's log.

        Args:
            client: The id of the account that sent them.
            records: A dict for each query.
            predictions: The model's answers.
        """
        are_records = all(isinstance(record, Mapping) for record in records)
        require(are_records, "`records` must be a list of dicts, one for each query.")
        return self.observe(client, list(records), predictions)

    def admit(self, client: str | int, count: int = 1) -> None:
        """Reserve queries of the budget before answering them, or raise `OverBudget`.

        Args:
            client: The id of the account that asks.
            count: How many queries it asks.
        """
        self._spend(client_name(client), whole(count, "count"))

    def refund(self, client: str | int, count: int = 1) -> None:
        """Give back admitted queries that got no answer.

        Args:
            client: The id of the account that asked.
            count: How many queries went unanswered.
        """
        self._spend(client_name(client), -whole(count, "count"))

    def status(self, client: str | int) -> Status:
        """A client's standing.

        Args:
            client: Its id. One that the monitor has not seen has a clean status.
        """
        client = client_name(client)
        return self._status(client, self._store.account(client) or Account())

    def statuses(self) -> Iterator[Status]:
        """The standing of every client in the state."""
        return (self._status(*entry) for entry in self._store.accounts())

    def accept(self, client: str | int, *, undo: bool = False) -> Status:
        """Clear a client's alarm, and never test it again. Its budget still holds.

        Acceptance is kept in the state, and outlasts `reset` and new calibrations.

        Args:
            client: Its id.
            undo: Whether to test an accepted client again instead.
        """

        def step(account: Account, memory: Memory | None) -> Change:
            if undo:
                return Change(replace(account, accepted=False), memory)
            cleared: Any = {"alarm_at": None, "reason": None, "partner": None, "bets": None}
            return Change(replace(account, accepted=True, evidence=0.0, fields=(), **cleared))

        client = client_name(client)
        return self._status(client, self._change(client, step, history=True))

    def reset(self, client: str | int) -> None:
        """Forget a client's alarm, notices, history and spent budget.

        Args:
            client: Its id.
        """
        client = client_name(client)
        try:
            accepted = self.status(client).accepted
        except StateError:  # resetting is what mends a damaged entry
            accepted = False
        self._store.forget(client)
        if accepted:
            self.accept(client)

    def collusion(self, clients: Iterable[str | int]) -> float:
        """Extraction Monitor's evidence if several clients pooled their answers.

        Args:
            clients: Their ids.
        """
        detector = self.calibration.detector
        if not isinstance(detector, ExtractionMonitor):
            raise InputError('Only a monitor with `method="extraction"` can pool clients.')
        names = list(dict.fromkeys(map(client_name, clients)))
        memories = [self._store.memory(name) or Memory() for name in names]
        known = [history for m in memories if (history := m.under(self.calibration.id))]
        # A flagged client has no history any more, but has passed the threshold alone.
        alone = [self.status(name).evidence for name in names]
        return max([detector.pooled(known) if known else 0.0, *alone])

    def close(self) -> None:
        """Let go of the state's connections."""
        self._store.close()

    def __contains__(self, client: str | int) -> bool:
        return self._store.account(client_name(client)) is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _embedder(self) -> Any:
        model = self.calibration.text_model
        return model and model.open(self._text_model)

    def _features(self, records: Columns) -> Inputs:
        return self.calibration.mapping.read(records, self._embedder())

    def _read(self, inputs: Any) -> Inputs:
        mapping = self.calibration.mapping
        names = [field.name for field in mapping.fields]
        if getattr(inputs, "ndim", 0) == 1 and hasattr(inputs, "keys") and names[0] in inputs:
            inputs = [dict(inputs)]  # one row of a data frame
        records = as_columns(inputs)
        if records is not None and len(names) == 1 and list(records.names) == [UNNAMED]:
            records = as_columns([{names[0]: value} for value in records.values(UNNAMED)])
        if records is not None and not any(name in records for name in names):
            # A frame of numbers is an array too. A record without any field is a broken request.
            if hasattr(inputs, "columns") and all(map(records.is_numeric, records.names)):
                records = None
            elif hasattr(inputs, "columns") or list(records.names) == [UNNAMED]:
                require_fields(records, names)
        if records is None:
            return Inputs(as_rows(inputs, mapping.width))
        return self._features(records)

    def _observe(self, client: str, inputs: Inputs, answers: NDArray[Any] | None) -> Status:
        made, status = self.calibration, None
        for start in range(0, len(inputs.rows), BATCH):
            part = slice(start, start + BATCH)
            queries = made.prepare(take(inputs, part), None if answers is None else answers[part])
            status = self._record(client, queries.gaps, made.detector.score(queries))
        return status or self.status(client)

    def _record(self, client: str, gaps: NDArray[np.uint8], scored: Any) -> Status:
        """Add scored queries to a client's account, in one atomic change."""
        made, count, began = self.calibration, len(gaps), perf_counter()
        paired = getattr(scored, "sketches", None) is not None
        others = self._crowd.besides(client) if paired else NOBODY
        raised: Account | None = None

        def step(account: Account, memory: Memory | None) -> Change:
            nonlocal raised
            account, memory, raised = up_to_date(account), memory or Memory(), None
            earlier, total = account.queries, account.queries + count
            flaws = follow_gaps(made, account.gaps, gaps, earlier)
            account = replace(account, queries=total, spent=max(account.spent, total), gaps=flaws)
            if account.reason or account.accepted or client in self.allow:
                return Change(account)
            context = Context(client, earlier, account.bets, others)
            reading: Reading = made.detector.update(memory.under(made.id), scored, context)
            account = replace(account, evidence=reading.evidence, bets=reading.bets)
            posts = self._crowd.posts(client, reading.sketches)
            if reading.alarm is None:
                return Change(
                    account, memory.including(Kept(made.id, total, reading.history)), posts
                )
            row, reason, blame, partner = reading.alarm
            raised = replace(
                account,
                alarm_at=earlier + row + 1,
                reason=reason,
                partner=partner,
                fields=made.blamed(blame),
            )
            return Change(raised, None, posts)

        try:
            status = self._status(client, self._change(client, step, history=True))
        finally:
            # Also if the store failed, for it may have taken the change and lost only the reply.
            if raised:
                self._announce(self._status(client, raised))
        self.metrics.count("queries", amount=count)
        self.metrics.time(perf_counter() - began)
        for notice in status.notices:
            if notice.since > status.queries - count:
                self.metrics.count("notices", notice.field, notice.problem)
        return status

    def _announce(self, status: Status) -> None:
        self.metrics.count("alarms")
        try:
            if self.on_alarm:
                self.on_alarm(status)
        except Exception:  # a broken pager must not take the API down
            log.exception("The alarm callback failed for client %r.", status.client)

    def _spend(self, client: str, count: int) -> None:
        budget = self._budget
        if budget is None or client in self.allow:
            return

        def step(account: Account, _: Memory | None) -> Change:
            account = up_to_date(account)
            budget.require(account, count)
            return Change(replace(account, spent=max(account.queries, account.spent + count)))

        self._change(client, step, history=False)

    def _change(self, client: str, step: Step, *, history: bool) -> Account:
        try:
            return self._store.change(client, step, history=history)
        except StateError:
            self.metrics.count("state_errors")
            raise

    def _status(self, client: str, account: Account) -> Status:
        return status_of(client, up_to_date(account), self._budget, client in self.allow)


def load(path: StrPath, *, create: bool = True, **options: Unpack[Options]) -> Monitor:
    """Open a monitor that this or an earlier release saved.

    Args:
        path: The monitor's file.
        create: Whether to start an SQLite file for the state if there is none, and to fetch the
            text model. Pass False to look after the clients of a running server.
        **options: Those of `Monitor`. Here `state` is PATH.sqlite by default.
    """
    calibration = CALIBRATION.load(path)
    state = os.fspath(options.setdefault("state", f"{path}.sqlite"))
    if not (create or state == MEMORY or "://" in state or Path(state).exists()):
        raise InputError(
            f"There is no state in {state}. The middleware keeps it, and so does a scan with "
            "`state`. If it is elsewhere, pass `state`."
        )
    if create and calibration.text_model:  # its threads start later, since a server may fork first
        find_files(os.fspath(options.get("text_model") or calibration.text_model.source))
    return Monitor(calibration, **options)
