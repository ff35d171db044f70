"""The coordinator's loop over rounds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from chary.aggregate.encoding.layout import Layout
from chary.aggregate.errors import Aborted
from chary.aggregate.http.checkpoint import CHECKPOINT, Checkpoint, RoundRecord, resume
from chary.aggregate.http.exchange import Deadlines, Exchange, log
from chary.aggregate.http.wire import Model
from chary.aggregate.membership.roster import Roster
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol import derivation
from chary.aggregate.protocol.coordinator import Coordinator, next_serial
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.http.server import Listener, serving
from chary.core.progress import track

_CONNECTIONS_PER_CLIENT = 4


@dataclass(frozen=True)
class Training:
    """The global model so far, in the first model's structure, and how it came about."""

    model: Any = field(repr=False)
    history: list[RoundRecord]
    epsilon: float | None


def serve(
    model: object,
    roster: Roster,
    plan: Plan,
    *,
    rounds: int = 1,
    host: str = "127.0.0.1",
    port: int = 8470,
    certificate: StrPath | None = None,
    private_key: StrPath | None = None,
    checkpoint: StrPath | None = None,
    deadlines: Deadlines | None = None,
    attempts: int = 5,
    on_listening: Callable[[str], object] | None = None,
    on_round: Callable[[Training], object] | None = None,
) -> Training:
    """Coordinate `rounds` rounds of federated averaging from `model`, for clients that `join`.

    With a `checkpoint` file, the same call resumes after a crash, and abandons the round that
    was open. A round that aborts is tried afresh; after `attempts` in a row, `Aborted` is raised.
    `on_listening` gets the server's URL, and `on_round` the state after each round.
    """
    from chary.aggregate.http.routes import application  # FastAPI is slow to import.

    if rounds < 1 or attempts < 1:
        raise InputError("Rounds and attempts must be at least 1.")
    if plan.privacy and rounds > plan.privacy.rounds:
        raise UnsafeParameters(
            f"The plan's privacy budget covers {plan.privacy.rounds} rounds, not {rounds}."
        )
    connections = 1024 + _CONNECTIONS_PER_CLIENT * len(roster)
    listener = Listener(host, port, certificate, private_key, True, connections)
    first = Model.of(0, tensors.flatten(model))
    task = first.task()
    Layout(plan, task.slots)  # A model that the plan does not cover fails before anyone waits.
    fresh = Checkpoint(derivation.federation(roster, plan), task.digest, first)
    exchange = Exchange(roster, plan, deadlines or Deadlines())
    run = _Run(exchange, resume(checkpoint, fresh, rounds), checkpoint)

    def training() -> Training:
        arrays = {name: array.copy() for name, array in run.state.model.arrays().items()}
        return Training(tensors.rebuild(model, arrays), list(run.state.history), run.epsilon)

    with serving(application(exchange), listener) as url:
        if on_listening:
            on_listening(url)
        try:
            for _ in track(range(run.state.model.rounds, rounds), "Rounds"):
                if not run.play_round(attempts):
                    break
                if on_round:
                    on_round(training())
        except Aborted:
            exchange.close("failed")
            raise
        exchange.close("finished")
    run.save(closed=True)
    return training()


class _Run:
    """The state of training, written to the checkpoint before each step that depends on it."""

    def __init__(self, exchange: Exchange, state: Checkpoint, path: StrPath | None) -> None:
        self.state, self._exchange, self._path = state, exchange, path
        self._privacy = exchange.plan.privacy
        if state.serial:
            log.info("Resuming after round %d.", state.model.rounds)
        exchange.offer(state.model)

    @property
    def epsilon(self) -> float | None:
        return self._privacy.spent(self.state.charged) if self._privacy else None

    def save(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        if self._path is not None:
            CHECKPOINT.save(self._path, self.state)

    def play_round(self, attempts: int) -> bool:
        """Whether a round was played. Aborted attempts may have used up the privacy budget."""
        number = self.state.model.rounds + 1
        for _ in range(attempts):
            if self._privacy and self.state.charged >= self._privacy.rounds:
                if number == 1:
                    raise Aborted("Aborted attempts have spent the whole privacy budget.")
                log.warning(
                    "The privacy budget is spent, so training ends before round %d.", number
                )
                return False
            try:
                self._attempt(number)
            except Aborted as error:
                log.warning("Round %d aborted. %s", number, error)
                reason = error
            else:
                return True
        raise Aborted(f"Round {number} aborted in all {attempts} attempts. {reason}")

    def _attempt(self, number: int) -> None:
        exchange = self._exchange
        self.save(serial=next_serial(self.state.serial), closed=False)
        task = self.state.model.task()
        coordinator = Coordinator(exchange.roster, exchange.plan, task, self.state.serial)
        while coordinator.stage:
            if coordinator.stage is Stage.UPLOAD and self._privacy:
                self.save(charged=self.state.charged + 1)
            exchange.run_stage(coordinator)
        result = coordinator.result
        record = RoundRecord(
            number, len(result.included), result.weight, result.metrics, self.epsilon
        )
        self.save(model=Model.of(number, result.mean), history=(*self.state.history, record))
        exchange.offer(self.state.model)
