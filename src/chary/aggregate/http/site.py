"""A client's loop over rounds."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.encoding.task import WORDS, Task
from chary.aggregate.errors import Aborted, Refused, told
from chary.aggregate.http import outputs, wire
from chary.aggregate.http.wire import Model, Status
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.client import Client
from chary.aggregate.protocol.ledger import FileLedger, purpose_of
from chary.aggregate.protocol.messages import Stage
from chary.aggregate.statistics.summary import Summary, summary_of
from chary.core.errors import InputError
from chary.core.files import StrPath, refuse_overwriting

if TYPE_CHECKING:
    from chary.aggregate.http.connection import Connection

log = logging.getLogger("chary.aggregate")

Trained = tuple[Any, float, Mapping[str, float]]
Trainer = Callable[[Any, int], Trained]


@dataclass(frozen=True)
class Participation:
    """What a site has once the coordinator has finished.

    Attributes:
        model: The final global model.
        rounds: The numbers of the rounds to which this site uploaded.
        epsilon: With privacy, what the site has spent in all, under this and earlier plans.
        summary: Under a plan for statistics, the statistics. There is no model then.
    """

    model: Any = field(repr=False)
    rounds: list[int]
    epsilon: float | None = None
    summary: Summary | None = field(default=None, repr=False)


def join(
    url: str,
    identity: StrPath,
    roster: Roster,
    plan: Plan,
    train: Trainer | None = None,
    *,
    table: object = None,
    like: object = None,
    out: StrPath | None = None,
    ca: StrPath | None = None,
    ledger: StrPath | None = None,
    accept: str | None = None,
    wait: float = 600.0,
) -> Participation:
    """Take part as one site, until the coordinator has finished.

    Args:
        url: The coordinator's address.
        identity: The path of this site's secret identity.
        roster: The roster that the site has checked.
        plan: The plan that it has read.
        train: `train(global_model, round) -> (new_model, weight, metrics)`, from round 1.
            The change from the global model is bounded and masked.
        table: Instead of `train`, under a plan for statistics: a data frame, a dict of columns,
            or the path of a CSV or xlsx file.
        like: The structure in which `train` gets the model, such as a `state_dict`.
            By default a dict of NumPy arrays.
        out: A file that gets the final model or the statistics.
        ca: The certificate of a private authority that signed the coordinator's.
        ledger: The site's ledger, which holds its privacy budget. By default beside the identity.
        accept: The roster's fingerprint, to take part though that roster may expose someone.
        wait: Seconds to keep trying while the coordinator is out of reach.

    Raises:
        BudgetSpent: If the site's privacy budget does not cover even one upload.
        Exposed: If the roster may expose someone in the site's group, and `accept` is not given.
    """
    from chary.aggregate.http.connection import Connection  # httpx is slow to import.

    if (train is None, table is None) != (bool(plan.query), not plan.query):
        raise InputError(
            "This plan is for statistics. Give the site's `table`, and nothing to train."
            if plan.query
            else "This plan is for training, so it needs `train` and takes no `table`."
        )
    secret = Identity.load(identity)
    book = FileLedger.beside(identity) if ledger is None else FileLedger(ledger)
    refuse_overwriting([ca, book.path, table if isinstance(table, str | PathLike) else None], [out])
    outputs.check(out, plan)
    client = Client(secret, roster, plan, book, accept=accept)
    connection = Connection(url, secret, client.federation, ca, wait)
    site = _Site(connection, client, plan, train or (lambda *_: (table, 1, {})), like)
    if plan.query and plan.privacy:
        # One row can make a table unfit, and a failure takes no noise. So nobody may see it.
        site.ready = Contribution(plan, Task.for_statistics(plan), table)
    with connection.alive(lambda error: told(error, private=bool(plan.privacy))):
        client.check()
        if budget := book.read().budgets.get(purpose_of(plan)):
            log.info("This site has spent ε = %.3g of its %g.", budget.spent, budget.epsilon)
        part = site.run()
    outputs.write(out, part.model, part.summary)
    return replace(
        part, epsilon=book.read().budgets[purpose_of(plan)].spent if plan.privacy else None
    )


class _Site:
    """`ready` is a contribution that was made in advance, for the first attempt."""

    def __init__(
        self, connection: "Connection", client: Client, plan: Plan, train: Trainer, like: object
    ) -> None:
        self._connection, self._client, self._plan = connection, client, plan
        self._train, self._like = train, like
        self.ready: Contribution | None = None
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
        final = self._present(self._fetch_model())
        if self._plan.query:
            tensors.check_fit(final, Task.for_statistics(self._plan).slots)
            return Participation(None, self._uploaded, summary=summary_of(self._plan, final[WORDS]))
        return Participation(final, self._uploaded)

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
            self._connection.notify("DELETE", path, told(error, private=bool(self._plan.privacy)))
            if not isinstance(error, Refused | wire.Missed):
                raise
            log.warning("Left the round at the %s stage. %s", stage, error)
            return
        if stage is Stage.UPLOAD and not self._client.contributed:
            log.info("Round %d: this site's group lacks a member, so it sits out.", self._round)
        elif stage is Stage.UPLOAD and self._round not in self._uploaded:
            self._uploaded.append(self._round)
            log.info("Round %d: uploaded.", self._round)

    def _prepare(self) -> None:
        """Train before the first stage, so that the others take seconds and lose few clients."""
        self._contribution = None
        self._client.check()
        model = self._fetch_model()
        task, self._round = model.task(self._plan), model.rounds + 1
        if self._round in self._uploaded:
            log.warning(
                "The coordinator repeats round %d, to which this client uploaded.", self._round
            )
        if self._trained is None or self._trained[0] != task.digest:
            trained = self._train(self._present(model), self._round)
            if not (isinstance(trained, tuple) and len(trained) == 3):
                raise InputError("train must return (new_model, weight, metrics).")
            self._trained = task.digest, trained
        ready, self.ready = self.ready, None
        self._contribution = ready or Contribution(self._plan, task, *self._trained[1])

    def _fetch_model(self) -> Model:
        return wire.MODEL.unpack(self._connection.call("GET", "/model", limit=wire.MAX_MODEL_BYTES))

    def _present(self, model: Model) -> Any:
        """A copy that the caller may change in place."""
        arrays = {name: array.copy() for name, array in model.arrays().items()}
        if self._like is None or self._plan.query:
            return arrays
        tensors.check_fit(tensors.flatten(self._like), tensors.slots_of(arrays))
        return tensors.rebuild(self._like, arrays)
