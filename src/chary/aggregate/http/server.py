"""The coordinator's loop over rounds."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from chary.aggregate.encoding.layout import Layout
from chary.aggregate.encoding.result import Result
from chary.aggregate.encoding.task import WORDS, Task
from chary.aggregate.errors import Aborted
from chary.aggregate.http import outputs
from chary.aggregate.http.checkpoint import Checkpoint, RoundRecord, resume
from chary.aggregate.http.exchange import Deadlines, Exchange, log
from chary.aggregate.http.wire import Model
from chary.aggregate.membership.roster import Roster
from chary.aggregate.membership.seating import seating
from chary.aggregate.models import tensors
from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.privacy import Loss
from chary.aggregate.protocol import derivation
from chary.aggregate.protocol.coordinator import Coordinator, next_serial
from chary.aggregate.protocol.messages import Stage
from chary.aggregate.protocol.shelf import disk_shelf
from chary.aggregate.statistics.summary import Summary, summary_of
from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath, refuse_overwriting
from chary.core.http.server import Listener, serving
from chary.core.progress import track

_CONNECTIONS_PER_CLIENT = 4


@dataclass(frozen=True)
class Training:
    """What a coordinator has so far.

    Attributes:
        model: The global model, in the first model's structure. With `summed`, the weighted sum.
        history: A record of each finished round.
        epsilon: With privacy, the most that any site has spent on this training.
        summary: Under a plan for statistics, the statistics. There is no model then.
    """

    model: Any = field(repr=False)
    history: list[RoundRecord]
    epsilon: float | None
    summary: Summary | None = field(default=None, repr=False)


def serve(
    model: object,
    roster: Roster,
    plan: Plan,
    *,
    like: object = None,
    summed: bool = False,
    rounds: int = 1,
    out: StrPath | None = None,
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
    """Coordinate federated averaging, or federated statistics, for sites that `join`.

    Args:
        model: The first global model. None with `like`, or under a plan for statistics.
        roster: The federation's roster.
        plan: Its plan.
        like: Instead of `model`: arrays like the sites' values, to average those once.
        summed: With `like`, give the weighted sum instead of the mean. Integers stay exact.
        rounds: How many rounds there are in all, those before a restart included.
        out: A file that gets the result after each round.
        host: The address to listen on. Any but loopback needs TLS.
        port: Its port, or 0 for any free one.
        certificate: The server's TLS certificate, as PEM.
        private_key: Its private key, as PEM.
        checkpoint: A file from which the same call resumes, with the same or a revised roster
            and plan. The round that was open starts again.
        deadlines: How long to wait for clients.
        attempts: How often to try a round that aborts, before `Aborted` is raised.
        on_listening: Gets the server's URL.
        on_round: Gets the state after each round.
    """
    from chary.aggregate.http.routes import application  # FastAPI is slow to import.

    rounds, attempts = checks.whole(rounds, "rounds", 1), checks.whole(attempts, "attempts", 1)
    if plan.privacy and rounds > plan.privacy.rounds:
        raise UnsafeParameters(
            f"The plan's privacy budget covers {plan.privacy.rounds} rounds, not {rounds}."
        )
    if summed and like is None:
        raise InputError("`summed` adds up plain values, so it needs `like`.")
    if (plan.query or summed) and rounds > 1:
        raise InputError("Statistics and sums take one round. Leave out `rounds`.")
    connections = 1024 + _CONNECTIONS_PER_CLIENT * len(roster)
    listener = Listener(host, port, certificate, private_key, True, connections)
    structure, first = _first_model(plan, model, like)
    refuse_overwriting([checkpoint, certificate, private_key], [out])
    outputs.check(out, plan, structure)
    origin = first.task(plan).hashed(hashlib.sha256(b"summed" * summed))
    fresh = Checkpoint(derivation.federation(roster, plan), origin, first)
    exchange = Exchange(roster, plan, deadlines or Deadlines())
    state = resume(checkpoint, fresh, rounds, plan, list(roster.positions))
    run = _Run(exchange, state, checkpoint, summed)

    def published() -> Training:
        arrays = {name: array.copy() for name, array in run.state.model.arrays().items()}
        summary = summary_of(plan, arrays[WORDS]) if plan.query else None
        current = None if plan.query else tensors.rebuild(structure, arrays, native=not summed)
        outputs.write(out, current, summary)
        return Training(current, list(run.state.history), run.epsilon, summary)

    training = None
    with serving(application(exchange), listener) as url:
        if on_listening:
            on_listening(url)
        try:
            for _ in track(range(run.state.model.rounds, rounds), "Rounds"):
                if not run.play_round(attempts):
                    break
                training = published()
                if on_round:
                    on_round(training)
        except Aborted:
            exchange.close("failed")
            raise
        exchange.close("finished")
    run.save(closed=True)
    return replace(training or published(), epsilon=run.epsilon)


def _first_model(plan: Plan, model: object, like: object) -> tuple[object, Model]:
    """The result's structure, and the model of round 0. What the plan does not cover fails now."""
    if plan.query:
        if model is not None or like is not None:
            raise InputError("This plan is for statistics, which take no `model` or `like`.")
        task = Task.for_statistics(plan)
    elif (model is None) == (like is None):
        raise InputError("Give either `model`, or `like` to average plain values.")
    else:
        task = Task(model, like=like)
    if kept := Layout(plan, task).kept:
        log.info("%d integer tensors take no noise, so they stay as they are.", len(kept))
    arrays = task.model or {
        name: np.zeros_like(array) for name, array in tensors.flatten(task.structure).items()
    }
    return task.structure, Model.of(0, arrays)


class _Run:
    """The state of training, written to the checkpoint before each step that depends on it."""

    def __init__(
        self, exchange: Exchange, state: Checkpoint, path: StrPath | None, summed: bool
    ) -> None:
        self.state, self._exchange, self._path = state, exchange, path
        self._roster, self._plan = exchange.roster, exchange.plan
        self._privacy, self._summed = self._plan.client_privacy, summed or bool(self._plan.query)
        exchange.offer(state.model)

    @property
    def epsilon(self) -> float | None:
        if not self._privacy:
            return None
        losses = set(self.state.losses.values())
        return max((loss.epsilon(self._privacy.delta) for loss in losses), default=0.0)

    def save(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        if self._path is not None:
            self.state.save(self._path)

    def play_round(self, attempts: int) -> bool:
        """Whether training goes on. Aborted attempts may have used up the privacy budget."""
        number, reason = self.state.model.rounds + 1, ""
        for _ in range(attempts):
            affordable = self._is_affordable(number)
            if not affordable and self._plan.has_cohorts and number > 1:
                log.warning("Round %d is skipped: its cohort's privacy budget is spent.", number)
                skipped = RoundRecord(number, 0, 0.0, {}, self.epsilon, 0.0)
                self._record(skipped, Model(number, self.state.model.tensors))
                return True
            if not affordable:
                if number == 1:
                    raise Aborted(f"Aborted attempts have spent the whole privacy budget. {reason}")
                log.warning(
                    "The privacy budget is spent, so training ends before round %d.", number
                )
                return False
            try:
                self._finish(number, self._attempt(number))
            except Aborted as error:
                log.warning("Round %d aborted. %s", number, error)
                reason = str(error)
            else:
                return True
        raise Aborted(f"Round {number} aborted in all {attempts} attempts. {reason}")

    def _losses_after_upload(self, clients: list[int]) -> dict[str, Loss]:
        assert self._privacy is not None
        names, cost = (self._roster[client].name for client in clients), self._privacy.loss
        return {name: self.state.losses.get(name, Loss()) + cost for name in names}

    def _is_affordable(self, number: int) -> bool:
        if not self._privacy:
            return True
        seats = seating(self._roster, self._plan, number)
        able = {
            self._roster.positions[name]
            for name, loss in self._losses_after_upload(seats.clients).items()
            if loss.within(self._privacy.epsilon, self._privacy.delta)
        }
        return len(seats.whole(able)) >= self._plan.tolerance.fewest

    def _attempt(self, number: int) -> Result:
        self.save(serial=next_serial(self.state.serial), closed=False)
        parties = self._roster, self._plan, self.state.model.task(self._plan)
        with disk_shelf() as shelf:
            coordinator = Coordinator(*parties, self.state.serial, round=number, shelf=shelf)
            while coordinator.stage:
                if coordinator.stage is Stage.UPLOAD and self._privacy:
                    charged = self._losses_after_upload(sorted(coordinator.awaited))
                    self.save(losses=self.state.losses | charged)
                self._exchange.run_stage(coordinator)
        if missing := set(coordinator.seating.clients).difference(coordinator.result.included):
            log.info("Not in the sum of round %d: %s.", number, self._exchange.names(missing))
        return coordinator.result

    def _finish(self, number: int, result: Result) -> None:
        error = result.error * (result.weight if self._summed else 1)
        facts = len(result.included), result.weight, result.metrics, self.epsilon, error
        model = Model.of(number, result.sum if self._summed else result.mean)
        self._record(RoundRecord(number, *facts), model)

    def _record(self, record: RoundRecord, model: Model) -> None:
        self.save(model=model, history=(*self.state.history, record))
        self._exchange.offer(model)
