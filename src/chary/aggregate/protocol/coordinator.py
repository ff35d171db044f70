"""The coordinator's side of a round. It takes and returns bytes, and keeps one running sum."""

import time
from collections.abc import Collection

import numpy as np

from chary.aggregate.crypto import shamir
from chary.aggregate.encoding.layout import Layout
from chary.aggregate.encoding.result import Result, Tally, decode
from chary.aggregate.encoding.task import Task
from chary.aggregate.errors import Aborted, Refused
from chary.aggregate.membership.roster import Roster
from chary.aggregate.membership.seating import seating
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol import derivation, masks, messages
from chary.aggregate.protocol.derivation import Derivation
from chary.aggregate.protocol.masks import Mask
from chary.aggregate.protocol.messages import (
    Directory,
    Invitation,
    Keys,
    Parcels,
    Stage,
    Survivors,
    Upload,
)
from chary.aggregate.protocol.shelf import Shelf
from chary.core import checks
from chary.core.errors import InputError
from chary.core.printable import printable
from chary.core.stored import Buffer

# For the stages answered with parcels: an item's length, and whose neighbours get one.
_PARCELS = {
    Stage.SHARES: (messages.SEALED_BYTES, Stage.KEYS),
    Stage.CONFIRM: (messages.TAG_BYTES, Stage.SHARES),
    Stage.UNMASK: (messages.SHARE_BYTES, Stage.SHARES),
}
_REASONS_SHOWN = 3
_LONGEST_REASON = 300


def next_serial(after: int = 0) -> int:
    """Microseconds since 1970, so that serials keep rising even if all state is lost."""
    return max(after + 1, time.time_ns() // 1000)


class Coordinator:
    """One attempt at one round.

    While `stage` is not None: send each client in `awaited` its `request`, `receive` the
    answers, and `advance`. The transport must establish who sent an answer.

    Args:
        roster: The federation's roster.
        plan: Its plan.
        task: What the round is about.
        serial: Names this attempt, and must rise from one to the next. By default the time.
        round: The round's number, from 1. It decides whose turn it is.
        shelf: Where an upload waits for the rest of its group. By default in memory; see
            `disk_shelf`.

    Attributes:
        stage: The open stage, or None once the round is over.
        seating: Who takes part in the round, and in which groups.
        awaited: The positions of the clients that have yet to answer it.
        reasons: For each client that said why it left, or was dropped, the reason.
    """

    def __init__(
        self,
        roster: Roster,
        plan: Plan,
        task: Task,
        serial: int | None = None,
        *,
        round: int = 1,
        shelf: Shelf | None = None,
    ) -> None:
        self.serial = next_serial() if serial is None else serial
        number = checks.whole(round, "round", 1)
        self.seating = seating(roster, plan, number)
        self.stage: Stage | None = Stage.KEYS
        self.awaited = set(self.seating.clients)
        self.reasons: dict[int, str] = {}
        self._roster, self._plan, self._task = roster, plan, task
        self._tolerance = plan.tolerance
        self._wary = plan.tolerance.coordinator == "lying"
        self._derive = Derivation(roster, plan, self.serial, number)
        self._invitation = messages.INVITATION.pack(
            Invitation(roster.fingerprint, plan.fingerprint, self.serial, number)
        )
        self._layout = Layout(plan, task)
        self._total = self._layout.zeros()
        self._shelf = shelf or Shelf()
        self._graph = {client: self.seating.neighbours(client) for client in self.awaited}
        self._included: list[int] = []
        self._keys: dict[int, Keys] = {}
        self._metric_names: dict[int, tuple[str, ...]] = {}
        # By stage and sender, what it addressed to each neighbour.
        self._sent: dict[Stage, dict[int, dict[int, bytes]]] = {stage: {} for stage in Stage}
        self._survivors = b""
        self._result: Result | None = None

    @property
    def has_enough(self) -> bool:
        """Whether those who have answered the open stage suffice for a sum."""
        return self._suffice(self._sent[self._open_stage()])

    @property
    def may_get_enough(self) -> bool:
        """Whether they would suffice together with those who are awaited."""
        return self._suffice(self.awaited.union(self._sent[self._open_stage()]))

    @property
    def largest_answer(self) -> int:
        """The most bytes that an answer to the open stage may have."""
        bulk = self._layout.upload_bytes if self.stage is Stage.UPLOAD else 0
        return messages.MAX_SMALL_MESSAGE + bulk

    @property
    def result(self) -> Result:
        """The round's result, once it is over. Raises `Aborted` if it has none."""
        if self._result is None:
            raise Aborted("This round has no result.")
        return self._result

    def request(self, client: int) -> bytes:
        """What to ask of an awaited `client` in the open stage."""
        stage = self._open_stage()
        if stage is Stage.KEYS:
            return self._invitation
        if stage is Stage.SHARES:
            partners = (self._sent[Stage.KEYS].keys() & self.seating.group(client)) - {client}
            peers = sorted(partners.union(self._present(client, Stage.KEYS)))
            return messages.DIRECTORY.pack(Directory(tuple(self._keys[peer] for peer in peers)))
        if stage is Stage.UPLOAD:
            return messages.PARCELS.pack(self._mail(client, Stage.SHARES))
        if stage is Stage.UNMASK and self._wary:
            return messages.PARCELS.pack(self._mail(client, Stage.CONFIRM))
        return messages.SURVIVORS.pack(Survivors(self._survivors, self._mail(client, Stage.UPLOAD)))

    def identify(self, answer: Buffer) -> int:
        """Who signed this `answer` to the keys stage. For transports that don't know the roster."""
        return self._verified(answer).client

    def receive(self, client: int, answer: Buffer) -> None:
        """Take the `answer` of a `client`. A bad one raises `Refused`, and the round goes on."""
        stage = self._open_stage()
        if client not in self.awaited:
            raise Refused(f"No answer to the {stage} stage is awaited from client {client}.")
        self.drop(client)
        try:
            self._sent[stage][client] = self._take(stage, client, answer)
        except Refused as error:
            self.reasons[client] = str(error)
            raise

    def drop(self, client: int, reason: str = "") -> None:
        """Stop waiting for a `client`. Its `reason` is quoted if the round aborts."""
        self.awaited.discard(client)
        if reason:
            self.reasons[client] = printable(reason[:_LONGEST_REASON])

    def advance(self) -> None:
        """Close the open stage; whoever has not answered is a dropout. May raise `Aborted`."""
        stage, self.stage = self._open_stage(), None
        self.awaited = set()
        try:
            self._close(stage)
        except Aborted as error:
            told = [f"{self._roster[c].name}: {reason}" for c, reason in self.reasons.items()]
            more = len(told) - _REASONS_SHOWN
            told[_REASONS_SHOWN:] = [f"And {more} more."] * (more > 0)
            raise Aborted(" ".join([str(error), *told])) from None

    def _close(self, stage: Stage) -> None:
        if stage is Stage.UNMASK:
            self._result = self._unmask()
            return
        answered, limits = self._sent[stage], self._tolerance
        if stage in (Stage.KEYS, Stage.SHARES):
            self._prune(stage)
        count = f"Only {len(answered)} of {limits.clients} clients completed the {stage} stage"
        needed = max(limits.threshold + 1, 0 if stage is Stage.CONFIRM else limits.fewest)
        if len(answered) < needed:
            raise Aborted(f"{count}, and the plan needs {needed}.")
        if stage is not Stage.CONFIRM and not self._suffice(answered):
            raise Aborted(
                f"{count}. Whole groups hold {len(self.seating.whole(answered))} of them, "
                f"and the plan needs {limits.fewest}."
            )
        if stage is Stage.UPLOAD:
            self._close_uploads()
        order = messages.stages(self._plan)
        self.stage, self.awaited = order[order.index(stage) + 1], set(answered)
        if stage is Stage.UPLOAD and not limits.partners_help:
            self.awaited = set(self._included)

    def _close_uploads(self) -> None:
        """Take the uploads of incomplete groups out of the sum again."""
        self._included = self.seating.whole(self._sent[Stage.UPLOAD])
        for answer in self._shelf.clear():
            self._add(messages.UPLOAD.unpack(answer), np.subtract)
        self._require_same_metrics()
        self._survivors = messages.bitmap(self._included, len(self._roster))
        self._sent[Stage.SHARES] = {client: {} for client in self._sent[Stage.SHARES]}

    def _suffice(self, clients: Collection[int]) -> bool:
        limits = self._tolerance
        return len(clients) > limits.threshold and len(self.seating.whole(clients)) >= limits.fewest

    def _take(self, stage: Stage, client: int, answer: Buffer) -> dict[int, bytes]:
        if len(answer) > self.largest_answer:
            raise Refused(f"The answer is too large: the limit is {self.largest_answer:,} bytes.")
        if stage is Stage.KEYS:
            return self._take_keys(client, answer)
        if stage is Stage.UPLOAD:
            return self._take_upload(client, answer)
        length, about = _PARCELS[stage]
        items = messages.PARCELS.unpack(answer).sized(length)
        self._require_all(items, self._present(client, about))
        return items

    def _open_stage(self) -> Stage:
        if self.stage is None:
            raise InputError("This round is over. Make a new Coordinator for the next.")
        return self.stage

    def _present(self, client: int, stage: Stage) -> list[int]:
        """The neighbours that completed a stage."""
        senders = self._sent[stage]
        return [peer for peer in self._graph[client] if peer in senders]

    def _mail(self, client: int, stage: Stage) -> Parcels:
        sent = self._sent[stage]
        return Parcels(
            {p: sent[p][client] for p in self._graph[client] if client in sent.get(p, ())}
        )

    def _verified(self, answer: Buffer) -> Keys:
        keys = messages.KEYS.unpack(answer)
        if keys.client >= len(self._roster):
            raise Refused("The keys are from a client that is not on the roster.")
        statement = self._derive.keys_statement(keys.seal_key, keys.mask_key, keys.seed_digest)
        self._roster[keys.client].verify(keys.signature, statement)
        return keys

    def _take_keys(self, client: int, answer: Buffer) -> dict[int, bytes]:
        keys = self._verified(answer)
        if keys.client != client:
            raise Refused("The keys are another client's.")
        if derivation.has_low_order(keys.seal_key) or derivation.has_low_order(keys.mask_key):
            raise Refused("A key has low order, so all its neighbours would leave.")
        self._keys[client] = keys
        return {}

    def _take_upload(self, client: int, answer: Buffer) -> dict[int, bytes]:
        group, uploaded = self.seating.group(client), self._sent[Stage.UPLOAD]
        to_come = [peer for peer in group if peer != client and peer not in uploaded]
        if not group or not self.awaited.issuperset(to_come):
            return {}  # Its group is out of the sum, and it stays only to help unmask.
        upload, layout = messages.UPLOAD.unpack(answer), self._layout
        if len(upload.values) != layout.packed_bytes or len(upload.tally) != layout.tally_count:
            raise Refused("The upload does not have the size of this round's model.")
        receipts = upload.receipts.sized(messages.TAG_BYTES)
        self._require_all(receipts, self._present(client, Stage.SHARES) if self._wary else [])
        self._metric_names[client] = upload.metrics
        self._add(upload, np.add)
        if to_come:
            self._shelf.keep(client, answer)
        else:
            self._shelf.discard(group)
        return receipts

    def _add(self, upload: Upload, combine: np.ufunc) -> None:
        self._layout.add_packed(self._total.values, upload.values, combine)
        combine(self._total.tally, upload.tally, self._total.tally)

    def _require_all(self, items: dict[int, bytes], peers: list[int]) -> None:
        if list(items) != peers:
            raise Refused("The answer does not have exactly one item for each neighbour.")

    def _require_same_metrics(self) -> None:
        reporters = {self._metric_names[client]: client for client in self._included}
        if len(reporters) > 1:
            examples = [
                f"{self._roster[client].name} reports {list(names)}"
                for names, client in list(reporters.items())[:2]
            ]
            raise Aborted(f"All clients must report the same metrics: {'; '.join(examples)}.")

    def _prune(self, stage: Stage) -> None:
        """Leave out clients with too few neighbours, before anyone has masked with them."""
        answered = self._sent[stage]
        if self._tolerance.complete:
            return  # The count of clients gives the clearer message.
        while lonely := [
            client
            for client in answered
            if len(self._present(client, stage)) < self._tolerance.threshold
        ]:
            for client in lonely:
                del answered[client]

    def _unmask(self) -> Result:
        included = set(self._included)
        metric_names = self._metric_names[self._included[0]]
        subject = derivation.subject(self._task.digest, metric_names)
        leftovers: list[Mask] = []
        for client in self._sent[Stage.SHARES]:
            keys = self._keys[client]
            if client in included and self.seating.has_self_mask(client):
                seed = self._rebuild(client)
                self._require_match(client, self._derive.seed_digest(seed), keys.seed_digest)
                leftovers.append(-self._derive.self_mask(seed, client, subject))
            elif client not in included and (
                peers := included.intersection(self.seating.mask_peers(client))
            ):
                secret = self._rebuild(client)
                self._require_match(client, derivation.public_key(secret), keys.mask_key)
                for peer in peers:
                    shared = derivation.agree(secret, self._keys[peer].mask_key)
                    leftovers.append(self._derive.pair_mask(shared, client, peer, subject))
        masks.apply(self._total, leftovers)
        clients = tuple(self._included)
        return decode(
            Tally(self._plan, self._task, self._layout, self._total, metric_names, clients)
        )

    def _rebuild(self, client: int) -> bytes:
        opened, threshold = self._sent[Stage.UNMASK], self._tolerance.threshold
        graph = self._graph[client]
        holders = [holder for holder, peer in enumerate(graph) if peer in opened][:threshold]
        if len(holders) < threshold:
            raise Aborted(
                f"Only {len(holders)} neighbours of {self._roster[client].name} stayed to unmask, "
                f"and the plan needs {threshold}."
            )
        shares = b"".join(opened[graph[holder]][client] for holder in holders)
        return shamir.combine(holders, np.frombuffer(shares, shamir.ELEMENT).reshape(threshold, -1))

    def _require_match(self, client: int, rebuilt: bytes, promised: bytes) -> None:
        if rebuilt != promised:
            raise Aborted(
                f"The shares of {self._roster[client].name}'s secret do not fit together: "
                "it or one of its neighbours sent a bad share."
            )
