"""A whole round in one process, with real keys, messages and masks."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.encoding.result import Result
from chary.aggregate.encoding.task import Task
from chary.aggregate.errors import Refused
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.planning import plans, tolerance
from chary.aggregate.planning.plans import Bound, Plan
from chary.aggregate.planning.privacy import Privacy
from chary.aggregate.planning.tolerance import Adversary
from chary.aggregate.protocol.client import Client
from chary.aggregate.protocol.coordinator import Coordinator
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import InputError
from chary.core.progress import track

_SERVER = -1


@dataclass(frozen=True)
class Outcome:
    """A simulated round's result and cost.

    Times are CPU seconds. `client_seconds` and `upload_bytes` are means over the included
    clients, and cover all stages.
    """

    mean: Any = field(repr=False)
    included: list[int]
    weight: float
    metrics: dict[str, float]
    epsilon: float | None
    server_seconds: float
    client_seconds: float
    upload_bytes: float
    plan: Plan = field(repr=False)
    _result: Result = field(repr=False)

    @property
    def sum(self) -> Any:
        """The weighted sum, in the updates' structure."""
        return self._result.sum


def simulate(
    updates: Sequence[Any],
    bound: Bound | None = None,
    weights: Sequence[float] | None = None,
    dropouts: Mapping[int, str] | None = None,
    *,
    model: object = None,
    metrics: Sequence[Mapping[str, float]] | None = None,
    coordinator: Adversary | None = None,
    neighbours: int | None = None,
    threshold: int | None = None,
    precision: float | None = None,
    clip: bool | None = None,
    privacy: Privacy | None = None,
    plan: Plan | None = None,
) -> Outcome:
    """Securely average `updates`, one per client: an array, or a list or dict of arrays.

    Args:
        updates: Read one at a time, so a lazy sequence keeps memory flat.
        bound: The largest magnitude of a value, or of its change from `model`.
        weights: One per client, such as its number of examples. Equal by default.
        dropouts: Maps a client to the stage just before which it vanishes.
        model: The global model that the updates started from.
        metrics: Per client, named numbers to average under the masks.
        plan: Replaces `bound` and the options from `coordinator` on, which go to `plan()`.

    Raises `Aborted` if too many clients vanish, and `InputError` for a bad update.
    """
    if isinstance(updates, Mapping) or not isinstance(updates, Sized):
        raise InputError("Updates are a list with one entry per client.")
    count = len(updates)
    tolerance.check_clients(count)
    sizes = _weights(weights, count)
    leaving = _stages(dropouts or {}, count)
    if metrics is not None and len(metrics) != count:
        raise InputError(f"There are {count} updates but {len(metrics)} sets of metrics.")
    options: dict[str, Any] = {
        "bound": bound,
        "coordinator": coordinator,
        "neighbours": neighbours,
        "threshold": threshold,
        "precision": precision,
        "clip": clip,
        "privacy": privacy,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if plan is None:
        plan = _fitted_plan(sizes, options)
    elif options:
        raise InputError(f"The plan already fixes {', '.join(options)}. Give one or the other.")
    if plan.tolerance.clients != count:
        raise InputError(f"The plan is for {plan.tolerance.clients} clients, not {count}.")
    if plan.privacy and len(set(sizes)) > 1:
        raise InputError("With privacy every client counts equally. Leave out the weights.")

    identities = [Identity.generate(f"client-{client:06}") for client in range(count)]
    roster = Roster.of(identity.public for identity in identities)
    clients = [Client(identity, roster, plan) for identity in identities]
    like = updates[0] if model is None else None
    seconds: dict[int, float] = dict.fromkeys([_SERVER, *range(count)], 0.0)
    sent: Counter[int] = Counter()

    @contextmanager
    def charged_to(party: int) -> Iterator[None]:
        start = time.process_time()
        yield
        seconds[party] += time.process_time() - start

    def contribute(client: int) -> Contribution:
        update, own_metrics = updates[client], metrics[client] if metrics else None
        try:
            with charged_to(client):  # Each client hashes the model for itself.
                task = Task(model, like=like)
                return Contribution(plan, task, update, sizes[client], own_metrics)
        except InputError as error:
            raise InputError(f"Client {client}: {error}") from None

    with charged_to(_SERVER):
        server = Coordinator(roster, plan, Task(model, like=like))
    while stage := server.stage:
        for client in track(sorted(server.awaited), f"Stage {stage}"):
            if client in leaving and leaving[client].rank <= stage.rank:
                continue
            contribution = contribute(client) if stage is Stage.UPLOAD else None
            with charged_to(_SERVER):
                request = server.request(client)
            try:
                with charged_to(client):
                    answer = clients[client].answer(stage, request, contribution)
            except Refused:  # It has lost too many neighbours, and leaves as well.
                continue
            sent[client] += len(answer)
            with charged_to(_SERVER):
                server.receive(client, answer)
        with charged_to(_SERVER):
            server.advance()
    with charged_to(_SERVER):
        result = server.result
        mean = result.mean
    included = result.included
    return Outcome(
        mean,
        included,
        result.weight,
        result.metrics,
        plan.privacy.spent(1) if plan.privacy else None,
        seconds[_SERVER],
        sum(seconds[client] for client in included) / len(included),
        sum(sent[client] for client in included) / len(included),
        plan,
        result,
    )


def _fitted_plan(weights: list[float], options: dict[str, Any]) -> Plan:
    """The plan that is precise for these weights, whichever clients drop out."""
    if "bound" not in options and "privacy" not in options:
        raise InputError("Give a bound: the largest magnitude that any value may have.")
    fewest = plans.plan(len(weights), **options, max_weight=1.0).tolerance.fewest
    lightest = sorted(weights)[:fewest]
    least = sum(lightest) / fewest or min(filter(None, weights)) / len(weights)
    most = max(weights)
    return plans.plan(len(weights), **options, min_weight=min(least, most), max_weight=most)


def _weights(weights: Sequence[float] | None, count: int) -> list[float]:
    if weights is None:
        return [1.0] * count
    try:
        sizes = [float(weight) for weight in weights]
    except (TypeError, ValueError):
        raise InputError("Weights are a list of one number per client.") from None
    if len(sizes) != count:
        raise InputError(f"There are {count} updates but {len(sizes)} weights.")
    if not (any(sizes) and all(0 <= size < math.inf for size in sizes)):
        raise InputError("Weights must be finite, not negative, and not all zero.")
    return sizes


def _stages(dropouts: Mapping[int, str], count: int) -> dict[int, Stage]:
    if not isinstance(dropouts, Mapping):
        raise InputError("Dropouts map a client to a stage, such as {3: 'upload'}.")
    for client, stage in dropouts.items():
        if client not in range(count):
            raise InputError(f"Dropout {client!r} is not one of the clients 0 to {count - 1}.")
        if stage not in list(Stage):
            raise InputError(f"{stage!r} is not one of the stages: {', '.join(Stage)}.")
    return {client: Stage(stage) for client, stage in dropouts.items()}
