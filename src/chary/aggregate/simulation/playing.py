"""Clients and a coordinator that exchange their messages in one process."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.encoding.layout import Layout
from chary.aggregate.encoding.result import Result, Tally, decode
from chary.aggregate.encoding.task import Task
from chary.aggregate.errors import Aborted, Refused
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.membership.seating import seating
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.client import Client
from chary.aggregate.protocol.coordinator import Coordinator
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError
from chary.core.progress import track

T = TypeVar("T")

SERVER = -1
_BATCH = 16  # Each party does like work in a row, as it would in a process of its own.


class Play:
    """One round, with each party's CPU time and each client's bytes."""

    def __init__(self, plan: Plan, number: int, dropouts: Mapping[int, str] | None) -> None:
        self._plan, self._number = plan, number
        self._identities, self._roster = _members(plan.roster_size)
        self._leaving = _stages(dropouts or {}, plan.roster_size)
        self.seating = seating(self._roster, plan, number)
        self.seconds: dict[int, float] = defaultdict(float)
        self.sent: Counter[int] = Counter()

    def charged(self, party: int, work: Callable[..., T], *arguments: Any) -> T:
        """The result of `work`, whose time goes to `party`."""
        start = time.process_time()
        result = work(*arguments)
        self.seconds[party] += time.process_time() - start
        return result

    def masked(self, task: Task, contribute: Callable[[int], Contribution]) -> Result:
        plan, roster = self._plan, self._roster
        clients = {c: Client(self._identities[c], roster, plan) for c in self.seating.clients}
        server = self.charged(SERVER, lambda: Coordinator(roster, plan, task, round=self._number))
        while stage := server.stage:
            # Group after group, so that few uploads wait for their partners.
            present = [c for c in clients if c in server.awaited and self._stays(c, stage)]
            for client in server.awaited.difference(present):
                server.drop(client)
            batches = [present[start : start + _BATCH] for start in range(0, len(present), _BATCH)]
            for batch in track(batches, f"Stage {stage}"):
                requests = [self.charged(SERVER, server.request, client) for client in batch]
                answers = self._answers(server, [clients[c] for c in batch], requests, contribute)
                # Only one upload is in memory at a time.
                for client, answer in answers if stage is Stage.UPLOAD else list(answers):
                    self.charged(SERVER, server.receive, client, answer)
            self.charged(SERVER, server.advance)
        return server.result

    def unmasked(self, task: Task, contribute: Callable[[int], Contribution]) -> Result:
        """The same sum of the same words, without the masks that would cancel in it."""
        staying = {client for client in self.seating.clients if self._stays(client, Stage.UPLOAD)}
        included, layout = self.seating.whole(staying), Layout(self._plan, task)
        if len(included) < (fewest := self._plan.tolerance.fewest):
            raise Aborted(f"Only {len(included)} updates remain, and the plan needs {fewest}.")
        total, metric_names = layout.zeros(), set()
        for client in track(included, "Updates"):
            contribution = contribute(client)
            lanes = contribution.take()
            np.add(total.values, lanes.values, total.values)
            np.add(total.tally, lanes.tally, total.tally)
            metric_names.add(contribution.metric_names)
        if len(metric_names) > 1:
            raise Aborted("All clients must report the same metrics.")
        return decode(Tally(self._plan, task, layout, total, metric_names.pop(), tuple(included)))

    def _answers(
        self,
        server: Coordinator,
        clients: list[Client],
        requests: list[bytes],
        contribute: Callable[[int], Contribution],
    ) -> Iterator[tuple[int, bytes]]:
        for client, request in zip(clients, requests, strict=True):
            own = client.position
            contribution = contribute(own) if server.stage is Stage.UPLOAD else None
            try:
                answer = self.charged(own, client.answer, server.stage, request, contribution)
            except Refused as error:  # It has lost too many neighbours, and leaves as well.
                server.drop(own, str(error))
                continue
            self.sent[own] += len(answer)
            yield own, answer

    def _stays(self, client: int, stage: Stage) -> bool:
        return client not in self._leaving or stage.rank < self._leaving[client].rank


@lru_cache(maxsize=1)
def _members(count: int) -> tuple[list[Identity], Roster]:
    """The names are always the same, and so are the groups and the schedule."""
    identities = [Identity.generate(f"client-{client:06}") for client in range(count)]
    return identities, Roster.of(identity.public for identity in identities)


def _stages(dropouts: Mapping[int, str], count: int) -> dict[int, Stage]:
    if not isinstance(dropouts, Mapping):
        raise InputError("Dropouts map a client to a stage, such as {3: 'upload'}.")
    for client, stage in dropouts.items():
        if client not in range(count):
            raise InputError(f"Dropout {client!r} is not one of the clients 0 to {count - 1}.")
        if stage not in list(Stage):
            raise InputError(f"{stage!r} is not one of the stages: {', '.join(Stage)}.")
    return {client: Stage(stage) for client, stage in dropouts.items()}
