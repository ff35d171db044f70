"""A client's loop over rounds."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.errors import Aborted, Refused
from chary.aggregate.http import wire
from chary.aggregate.http.wire import Model, Status
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.client import Client
from chary.aggregate.protocol.ledger import FileLedger
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError
from chary.core.files import StrPath

if TYPE_CHECKING:
    from chary.aggregate.http.connection import Connection

log = logging.getLogger("chary.aggregate")

Trained = tuple[Any, float, Mapping[str, float]]
Trainer = Callable[[Any, int], Trained]


@dataclass(frozen=True)
class Participation:
    """The final global model, and the numbers of the rounds to which this client uploaded."""

    model: Any = field(repr=False)
    rounds: list[int]


def join(
    url: str,
    identity: StrPath,
    roster: Roster,
    plan: Plan,
    train: Trainer,
    *,
    like: object = None,
    ca: StrPath | None = None,
    ledger: StrPath | None = None,
    wait: float = 600.0,
) -> Participation:
    """Take part in every round that the coordinator at `url` runs, until it has finished.

    Args:
        identity: The path of this client's secret identity.
        train: `train(global_model, round) -> (new_model, weight, metrics)`, from round 1.
            The change from the global model is bounded and masked.
        like: The structure in which `train` gets the model, such as a `state_dict`.
            By default a dict of NumPy arrays.
        ca: The certificate of a private authority that signed the coordinator's.
        ledger: Where answered rounds are recorded. By default beside the identity.
        wait: Seconds to keep trying while the coordinator is out of reach.
    """
    from chary.aggregate.http.connection import Connection  # httpx is slow to import.

    secret = Identity.load(identity)
    record = FileLedger.beside(identity) if ledger is None else FileLedger(ledger)
    client = Client(secret, roster, plan, record)
    connection = Connection(url, secret, client.federation, ca, wait)
    with connection.alive():
        return _Site(connection, client, plan, train, like).run()


class _Site:
    def __init__(
        self, connection: "Connection", client: Client, plan: Plan, train: Trainer, like: object
    ) -> None:
        self._connection, self._client, self._plan = connection, client, plan
        self._train, self._like = train, like
        self._uploaded: list[int] = []
        self._round = 0
        self._trained: tuple[bytes, Trained] | None = None
        self._contribution: Contribution | None = None

    def run(self) -> Participation:
        status = self._connection.status(None)
        while status.state == "running":
            if status.awaited and status.stage:
                self._take_part(status, status.stage)
            answered = status.version
            while status.version == answered:
                status = self._connection.status(answered)
        if status.state == "failed":
            raise Aborted("The coordinator gave up, since a round kept aborting.")
        return Participation(self._present(self._fetch_model()), self._uploaded)

    def _take_part(self, status: Status, stage: Stage) -> None:
        path = f"/rounds/{status.serial}/{stage}"
        try:
            if stage is Stage.KEYS:
                self._prepare()
            elif self._contribution is None:
                raise Refused("This client was restarted, and joins again in the next round.")
            request = self._connection.call("GET", path)
            answer = self._client.answer(stage, request, self._contribution)
            self._connection.call("POST", path, answer)
        except BaseException as error:
            self._connection.notify("DELETE", path)
            if not isinstance(error, Refused | wire.Missed):
                raise
            log.warning("Left the round at the %s stage. %s", stage, error)
            return
        if stage is Stage.UPLOAD and self._round not in self._uploaded:
            self._uploaded.append(self._round)
            log.info("Round %d: uploaded.", self._round)

    def _prepare(self) -> None:
        """Train before the first stage, so that the others take seconds and lose few clients."""
        self._contribution = None
        model = self._fetch_model()
        task, self._round = model.task(), model.rounds + 1
        if self._round in self._uploaded:
            log.warning(
                "The coordinator repeats round %d, to which this client uploaded.", self._round
            )
        if self._trained is None or self._trained[0] != task.digest:
            trained = self._train(self._present(model), self._round)
            if not (isinstance(trained, tuple) and len(trained) == 3):
                raise InputError("train must return (new_model, weight, metrics).")
            self._trained = task.digest, trained
        self._contribution = Contribution(self._plan, task, *self._trained[1])

    def _fetch_model(self) -> Model:
        return wire.MODEL.unpack(self._connection.call("GET", "/model", limit=wire.MAX_MODEL_BYTES))

    def _present(self, model: Model) -> Any:
        """A copy that the caller may change in place."""
        arrays = {name: array.copy() for name, array in model.arrays().items()}
        if self._like is None:
            return arrays
        tensors.check_fit(tensors.flatten(self._like), tensors.slots_of(arrays))
        return tensors.rebuild(self._like, arrays)
