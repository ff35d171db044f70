"""Where the coordinator's thread, which closes stages, meets the threads that serve clients."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Literal

from msgspec.structs import replace

from chary.aggregate.errors import BUDGET_SPENT, Refused
from chary.aggregate.http.wire import LONGEST_POLL, MODEL, Model, Status
from chary.aggregate.membership.roster import Roster
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.coordinator import Coordinator, next_serial
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError, listing
from chary.core.stored import Buffer

log = logging.getLogger("chary.aggregate")

_TICK = 0.05


@dataclass(frozen=True)
class Deadlines:
    """Seconds that the coordinator waits before a client counts as a dropout.

    Args:
        training: For a client to connect, train and answer the keys stage.
        stage: For each later stage, the upload included.
        silence: Since its last sign of life. A running client sends one several times as often.
    """

    training: float = 12 * 3600.0
    stage: float = 1800.0
    silence: float = 30.0

    def __post_init__(self) -> None:
        if not all(seconds > 0 for seconds in (self.training, self.stage, self.silence)):
            raise InputError("Deadlines must be positive numbers of seconds.")


class Closed(Exception):
    """The stage that a client asks about is not open to it."""


class Exchange:
    """The open round and the current model, safe to use from several threads."""

    def __init__(self, roster: Roster, plan: Plan, deadlines: Deadlines) -> None:
        self.roster, self.plan, self._deadlines = roster, plan, deadlines
        self.model_parts: list[Buffer] = []
        self._coordinator: Coordinator | None = None
        heartbeat = min(max(deadlines.silence / 6, 0.01), LONGEST_POLL)
        # A restarted coordinator must not repeat a version that a client is waiting past.
        self._status = Status(next_serial(), "running", 0, None, False, heartbeat)
        self._progress = threading.Condition()
        self._heard: dict[int, float] = {}
        self._buffer = memoryview(bytearray())
        self._gone: dict[int, str] = {}  # Who has said farewell, and why.
        self._strays: set[int] = set()
        self._started = time.monotonic()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._changed = asyncio.Event()

    def offer(self, model: Model) -> None:
        self.model_parts = MODEL.parts(model)

    def run_stage(self, coordinator: Coordinator) -> None:
        """Open the coordinator's stage to the clients, wait for them, and advance."""
        limits = self._deadlines
        training = coordinator.stage is Stage.KEYS
        end = time.monotonic() + (limits.training if training else limits.stage)
        with self._progress:
            self._coordinator = coordinator
            self._publish("running", coordinator.serial, coordinator.stage)
            announced = False
            while time.monotonic() < end and self._worth_waiting(coordinator):
                if not (announced or any(map(self._is_live, coordinator.awaited))):
                    log.info(
                        "The round cannot start yet. Absent: %s.", self.names(coordinator.awaited)
                    )
                    announced = True
                self._progress.wait(_TICK)
            if coordinator.awaited:
                log.info(
                    "Missed the %s stage: %s.", coordinator.stage, self.names(coordinator.awaited)
                )
            for client in sorted(coordinator.awaited):
                coordinator.drop(client, self._gone.get(client, ""))
            self._coordinator = None
        coordinator.advance()

    def close(self, state: Literal["finished", "failed"]) -> None:
        """Tell the clients that training is over, and stay until the live ones have left."""
        end = time.monotonic() + self._deadlines.stage
        with self._progress:
            self._publish(state, 0, None)
            while time.monotonic() < end and any(map(self._is_live, range(len(self.roster)))):
                self._progress.wait(_TICK)

    def hear(self, client: int) -> None:
        self._heard[client] = time.monotonic()
        self._gone.pop(client, None)
        self._strays.discard(client)

    def hear_stray(self, client: int, federation: str) -> None:
        """Say once that a member came with other files."""
        if client not in self._strays:
            self._strays.add(client)
            same_roster = federation.startswith(self.roster.fingerprint)
            name, file = self.roster[client].name, "plan" if same_roster else "roster"
            log.warning("%s is turned away, since it pins another %s.", name, file)

    def names(self, clients: Iterable[int]) -> str:
        return listing([self.roster[client].name for client in sorted(clients)])

    async def status(self, client: int, after: int | None) -> Status:
        """The status, once its version is not `after` or a heartbeat has passed."""
        self._loop = asyncio.get_running_loop()
        if after == self._status.version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), self._status.heartbeat)
        status, coordinator = self._status, self._coordinator
        return replace(status, awaited=coordinator is not None and client in coordinator.awaited)

    def answer_limit(self, client: int, serial: int, stage: Stage) -> int:
        with self._open_to(client, serial, stage) as coordinator:
            return coordinator.largest_answer

    def request(self, client: int, serial: int, stage: Stage) -> bytes:
        with self._open_to(client, serial, stage) as coordinator:
            return coordinator.request(client)

    def receive(
        self, client: int, serial: int, stage: Stage, answer: SpooledTemporaryFile[bytes]
    ) -> None:
        """Answers are read one at a time into one buffer, so memory does not grow with the clients.

        With a buffer each, every handler thread's allocator would keep one.
        """
        with self._open_to(client, serial, stage) as coordinator:
            self._progress.notify()
            if len(self._buffer) < coordinator.largest_answer:
                self._buffer = memoryview(bytearray(coordinator.largest_answer))
            try:
                coordinator.receive(client, self._buffer[: answer.readinto(self._buffer)])
            except Refused as error:
                log.warning("%s is dropped. %s", self.roster[client].name, error)
                raise

    def drop(self, client: int, serial: int, stage: Stage, reason: str) -> None:
        with self._open_to(client, serial, stage) as coordinator:
            log.warning("%s left at the %s stage. %s", self.roster[client].name, stage, reason)
            coordinator.drop(client, reason)
            self._progress.notify()

    def farewell(self, client: int, reason: str) -> None:
        self._gone[client] = reason
        if reason:
            log.warning("%s has quit. %s", self.roster[client].name, reason)

    @contextmanager
    def _open_to(self, client: int, serial: int, stage: Stage) -> Iterator[Coordinator]:
        with self._progress:
            coordinator = self._coordinator
            if not coordinator or (coordinator.serial, coordinator.stage) != (serial, stage):
                raise Closed
            if client not in coordinator.awaited:
                raise Closed
            yield coordinator

    def _worth_waiting(self, coordinator: Coordinator) -> bool:
        for client in [c for c in coordinator.awaited if self._gone.get(c) == BUDGET_SPENT]:
            coordinator.drop(client, BUDGET_SPENT)  # Unlike the others, it is not coming back.
        if coordinator.stage is Stage.KEYS and not coordinator.has_enough:
            # A round cannot start without them, so silent clients get until the deadline.
            return coordinator.may_get_enough
        return any(map(self._is_live, coordinator.awaited))

    def _is_live(self, client: int) -> bool:
        quiet = time.monotonic() - self._heard.get(client, self._started)
        return quiet < self._deadlines.silence and client not in self._gone

    def _publish(self, state: str, serial: int, stage: Stage | None) -> None:
        version = self._status.version + 1
        self._status = replace(
            self._status, version=version, state=state, serial=serial, stage=stage
        )
        if self._loop:
            self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
