"""A Flower grid on which a strategy's messages come back as one reply: the secure mean."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from chary.aggregate.encoding.result import Result
from chary.aggregate.errors import Aborted, Refused
from chary.aggregate.flower import records
from chary.aggregate.membership.roster import Roster
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.coordinator import Coordinator, next_serial
from chary.aggregate.protocol.messages import Stage
from chary.aggregate.protocol.shelf import disk_shelf
from chary.core.errors import InputError

log = logging.getLogger("flwr")

_POLL_SECONDS = 0.2
_REPLIES_AT_ONCE = 4
_LATECOMER_SECONDS = 30.0


class SecureGrid(Grid):
    """Runs a round among all connected nodes in place of each train or evaluate exchange.

    `noised_for` is the number of nodes for which the strategy sizes noise of its own, if it does.
    """

    def __init__(
        self,
        grid: Grid,
        roster: Roster,
        plan: Plan,
        first_model: ArrayRecord,
        weight_key: str,
        deadline: float,
        noised_for: int = 0,
    ) -> None:
        self._grid, self._roster, self._plan = grid, roster, plan
        self._weight_key, self._deadline = weight_key, deadline
        types = {name: np.dtype(array.dtype) for name, array in first_model.items()}
        self._whole = {name: dtype for name, dtype in types.items() if tensors.is_whole(dtype)}
        self._latecomers_until = time.monotonic() + min(_LATECOMER_SECONDS, deadline)
        self._noised_for = noised_for
        self._serial = self._trainings = 0
        self._uploads: Counter[int] = Counter()

    @property
    def most_uploads(self) -> int:
        """The most uploads that any node has been asked for."""
        return max(self._uploads.values(), default=0)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        messages = list(messages)
        if not messages:
            return []
        first = messages[0]
        category = records.category(first.metadata.message_type)
        if category not in records.MASKED_CATEGORIES:
            return self._grid.send_and_receive(messages, timeout=timeout)
        if any(
            other.content is not first.content and other.content != first.content
            for other in messages
        ):
            raise InputError("Secure aggregation needs one model and one config for all nodes.")
        if self._plan.privacy and category == MessageType.EVALUATE:
            log.info("Evaluation on the nodes is skipped: its metrics would take no noise.")
            return []
        content = self._with_integers(first.content)
        self._trainings += category == MessageType.TRAIN
        try:
            result = self._play_round(first, content, float("inf") if timeout is None else timeout)
        except Aborted as error:
            log.error("Secure aggregation aborted, so this step has no result. %s", error)
            return []
        log.info(
            "Secure aggregation: the mean of %d nodes, rounded by at most %.2g.",
            len(result.included),
            result.error,
        )
        metrics = records.metric_record({**result.metrics, self._weight_key: result.weight})
        mean = RecordDict({"metrics": metrics})
        if category == MessageType.TRAIN:
            [name] = content.array_records
            mean[name] = ArrayRecord({key: Array(array) for key, array in result.mean.items()})
        return [Message(mean, reply_to=first)]

    def _with_integers(self, content: RecordDict) -> RecordDict:
        """Flower's averaging turns counters into floats, which the plan would then bound."""
        restored = RecordDict(dict(content.items()))
        for name, record in content.array_records.items():
            arrays = dict(record.items())
            for key in arrays.keys() & self._whole.keys():
                if arrays[key].dtype != str(self._whole[key]):
                    arrays[key] = Array(np.asarray(np.rint(arrays[key].numpy()), self._whole[key]))
            restored[name] = ArrayRecord(arrays)
        return restored

    def _play_round(self, template: Message, content: RecordDict, timeout: float) -> Result:
        message_type, group = template.metadata.message_type, template.metadata.group_id
        self._serial = next_serial(self._serial)
        task = records.task_of(content, message_type, group)
        setting, number = task.setting, max(1, self._trainings)
        clients, failures = dict[int, int](), 0
        with disk_shelf() as shelf:
            coordinator = Coordinator(
                self._roster, self._plan, task, self._serial, round=number, shelf=shelf
            )
            while stage := coordinator.stage:
                if stage is Stage.KEYS:  # Nobody is known yet, and the invitation is one for all.
                    addressees = dict.fromkeys(self._connected(timeout), 0)
                else:
                    addressees = {n: c for n, c in clients.items() if c in coordinator.awaited}
                orders = []
                for node, client in addressees.items():
                    body = RecordDict(dict(content.items()) if stage is Stage.UPLOAD else {})
                    body[records.RECORD] = self._order(stage, coordinator.request(client))
                    orders.append(Message(body, node, message_type, group_id=group))
                if stage is Stage.UPLOAD:
                    self._uploads.update(addressees.values())
                patience = timeout if stage is Stage.UPLOAD else min(timeout, self._deadline)
                for node, reply in self._replies(orders, patience):
                    failures += not self._deliver(coordinator, clients, node, reply)
                    if stage is Stage.KEYS and node in clients:
                        # A strategy is not given the run's config. If nodes differ, masks stay on.
                        task.setting = setting + records.bytes_of(reply.content, records.RUN_CONFIG)
                coordinator.advance()
        included = len(coordinator.result.included)
        training = records.category(message_type) == MessageType.TRAIN
        if training and self._noised_for and (failures or included < self._noised_for):
            raise Aborted(
                f"Flower's client-side clipping sizes its noise for {self._noised_for} nodes and "
                f"takes no failure, but the mean holds {included} and {failures} failed."
            )
        return coordinator.result

    def _order(self, stage: Stage, request: bytes) -> ConfigRecord:
        order = ConfigRecord({records.STAGE: stage.value, records.WEIGHT_KEY: self._weight_key})
        order[records.PAYLOAD] = request
        return order

    def _deliver(
        self, coordinator: Coordinator, clients: dict[int, int], node: int, reply: Message
    ) -> bool:
        """Pass on a node's reply, and say whether it was in order."""
        stage = coordinator.stage
        try:
            if reply.has_error():
                raise Refused(repr(reply.error.reason))
            answer = records.payload_of(reply.content)
            if stage is Stage.KEYS and not answer and self._plan.has_cohorts:
                return True  # It is not this node's turn.
            client = coordinator.identify(answer) if stage is Stage.KEYS else clients[node]
            coordinator.receive(client, answer)
            clients[node] = client
        except Refused as error:
            log.warning("Node %d dropped out at the %s stage: %s", node, stage, error)
            return False
        return True

    def _connected(self, timeout: float) -> list[int]:
        """Wait for enough nodes, and at the start of a run a little longer for the rest."""
        end = time.monotonic() + timeout
        while True:
            nodes, now = list(self._grid.get_node_ids()), time.monotonic()
            spare = 0 if now < self._latecomers_until else self._plan.tolerance.dropouts
            needed = len(self._roster) - spare
            if now >= self._latecomers_until and self._plan.has_cohorts:
                needed = self._plan.tolerance.clients - spare
            if len(nodes) >= needed or now > end:
                return nodes
            time.sleep(_POLL_SECONDS)

    def _replies(self, orders: list[Message], timeout: float) -> Iterator[tuple[int, Message]]:
        """A few at a time, where Flower's `send_and_receive` would hold every upload at once."""
        end = time.monotonic() + timeout
        # Flower's grids write an id into each order. Some leave a failed one out of their answer,
        # so positions in it say nothing.
        sent = set(self._grid.push_messages(orders))
        nodes = {order.metadata.message_id: order.metadata.dst_node_id for order in orders}
        pending = {message: node for message, node in nodes.items() if message and message in sent}
        while pending and time.monotonic() < end:
            waiting = list(pending)
            for start in range(0, len(waiting), _REPLIES_AT_ONCE):
                for reply in self._grid.pull_messages(waiting[start : start + _REPLIES_AT_ONCE]):
                    if reply.metadata.reply_to_message_id in pending:
                        yield pending.pop(reply.metadata.reply_to_message_id), reply
            if pending:
                time.sleep(_POLL_SECONDS)

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Any:
        return self._grid.run

    def create_message(self, *arguments: Any, **options: Any) -> Message:
        return self._grid.create_message(*arguments, **options)

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)
