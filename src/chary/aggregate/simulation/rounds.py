"""`simulate` and `summarize`: a whole round in one process, with real keys, messages and masks."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.encoding.result import Result
from chary.aggregate.encoding.task import Task
from chary.aggregate.planning import plans, tolerance
from chary.aggregate.planning.plans import Bound, Plan
from chary.aggregate.planning.privacy import Privacy
from chary.aggregate.planning.query import Bins, Columns
from chary.aggregate.simulation.playing import SERVER, Play
from chary.aggregate.statistics.summary import Summary
from chary.core import checks
from chary.core.errors import InputError


@dataclass(frozen=True)
class Outcome:
    """A simulated round's result and cost.

    Attributes:
        mean: The weighted mean, in the updates' structure and types.
        included: The clients that are in it. A dropout's partners are not.
        weight: Their total weight.
        metrics: The weighted mean of each metric.
        error: The most that rounding has moved a float value of the mean.
        epsilon: With privacy, the ε that one upload costs a client.
        groups: The round's groups of clients.
        server_seconds: The coordinator's CPU time.
        client_seconds: An included client's CPU time over all stages, on average.
        upload_bytes: What an included client sent over all stages, on average.
        plan: The plan that was used.
    """

    mean: Any = field(repr=False)
    included: list[int]
    weight: float
    metrics: dict[str, float]
    error: float
    epsilon: float | None
    groups: list[tuple[int, ...]] = field(repr=False)
    server_seconds: float
    client_seconds: float
    upload_bytes: float
    plan: Plan = field(repr=False)
    _result: Result = field(repr=False)

    @property
    def sum(self) -> Any:
        """The weighted sum, in the updates' structure. Sums of integers are exact."""
        return self._result.sum

    @property
    def errors(self) -> dict[str, float]:
        """`error` for each tensor's name. An integer's mean is also rounded to a whole number."""
        return self._result.errors


def simulate(
    updates: Sequence[Any],
    bound: Bound | None = None,
    weights: Sequence[float] | None = None,
    dropouts: Mapping[int, str] | None = None,
    *,
    model: object = None,
    metrics: Sequence[Mapping[str, float]] | None = None,
    privacy: Privacy | None = None,
    plan: Plan | None = None,
    round: int | None = None,
    masks: bool = True,
    **options: Any,
) -> Outcome:
    """Securely average `updates`. The same number of clients always forms the same groups.

    Args:
        updates: One per client: an array, or a list or dict of arrays. They are read one at a
            time, and only the cohort's, so `LazyUpdates` keeps memory flat.
        bound: The largest magnitude of a value, or of its change from `model`.
        weights: One per client, such as its number of examples. Equal by default.
        dropouts: Maps a client to the stage just before which it vanishes.
        model: The global model that the updates started from.
        metrics: Per client, named numbers to average under the masks.
        privacy: Adds noise for differential privacy.
        plan: Replaces `bound`, `privacy` and `options`.
        round: With cohorts, the round's number from 1, which decides whose turn it is.
        masks: False leaves out the keys and masks, to study accuracy with many clients quickly.
            Clipping, rounding and noise stay the same.
        **options: Further options of the plan, such as `coordinator`, `group_size` or `cohort`.

    Raises:
        Aborted: If too many clients vanish.
        InputError: For a bad update.
    """
    count = _count(updates, "Updates are a list with one entry per client.")
    sizes = _weights(weights, count)
    if metrics is not None and len(metrics) != count:
        raise InputError(f"There are {count} updates but {len(metrics)} sets of metrics.")
    options = _given(plan, count, bound=bound, privacy=privacy, **options)
    plan = plan or _fitted_plan(sizes, options)
    if plan.query:
        raise InputError("This plan is for statistics. Give it to summarize.")
    if plan.privacy and len(set(sizes)) > 1:
        raise InputError("With privacy every client counts equally. Leave out the `weights`.")
    if plan.has_cohorts and round is None:
        raise InputError("With cohorts, give the `round`, which decides whose turn it is.")
    play = Play(plan, checks.whole(1 if round is None else round, "round", 1), dropouts)
    like = updates[min(play.seating.clients)] if model is None else None
    task = Task(model, like=like)

    def contribute(client: int) -> Contribution:
        update, own_metrics = updates[client], metrics[client] if metrics else None
        try:
            # Each client hashes the model for itself.
            own_task = play.charged(client, lambda: Task(model, like=like)) if masks else task
            inputs = plan, own_task, update, sizes[client], own_metrics
            return play.charged(client, Contribution, *inputs)
        except InputError as error:
            raise InputError(f"Client {client}: {error}") from None

    result = (play.masked if masks else play.unmasked)(task, contribute)
    mean = play.charged(SERVER, lambda: result.mean)
    included = result.included
    return Outcome(
        mean,
        included,
        result.weight,
        result.metrics,
        result.error,
        plan.client_privacy.spent(1) if plan.client_privacy else None,
        sorted(play.seating.groups),
        play.seconds[SERVER],
        sum(play.seconds[client] for client in included) / len(included),
        sum(play.sent[client] for client in included) / len(included),
        plan,
        result,
    )


def summarize(
    tables: Sequence[Any],
    columns: Columns | None = None,
    *,
    by: str | Sequence[str] | None = None,
    bins: Bins | None = None,
    privacy: Privacy | None = None,
    plan: Plan | None = None,
    **options: Any,
) -> Summary:
    """Federated statistics: counts, sums, means, variances and histograms of all sites' rows.

    Args:
        tables: One per site: a data frame, a dict of columns, or the path of a CSV or xlsx file.
        columns: For each column's name, a tuple of its lowest and highest possible number, or a
            list of its categories. Empty cells count as missing.
        by: The name of a column of categories, or several, by which to break the rows down.
        bins: How many equal bins each histogram has, by default 10, or 0 for none. A dict gives
            some columns their own number, or a list of edges.
        privacy: Adds noise, so that the summary is differentially private for each row.
        plan: Replaces all the arguments from `columns` on.
        **options: Further options of the plan, such as `clip`.

    Raises:
        InputError: For a value outside its bounds or categories, or bounds so loose that
            rounding would drown the values.
    """
    count = _count(tables, "Tables are a list with one entry per site.")
    options = _given(plan, count, columns=columns, by=by, bins=bins, privacy=privacy, **options)
    if plan is None and columns is None:
        raise InputError("Give the `columns` to summarize, each with its bounds or categories.")
    plan = plan or plans.plan(count, **options)
    task = Task.for_statistics(plan)

    def contribute(site: int) -> Contribution:
        try:
            return Contribution(plan, task, tables[site])
        except InputError as error:
            raise InputError(f"Site {site}: {error}") from None

    return Play(plan, 1, None).masked(task, contribute).summary


def _count(inputs: Any, fault: str) -> int:
    if (
        isinstance(inputs, Mapping | str)
        or not isinstance(inputs, Sized)
        or hasattr(inputs, "columns")
    ):
        raise InputError(fault)
    tolerance.check_clients(len(inputs))
    return len(inputs)


def _given(plan: Plan | None, count: int, **options: Any) -> dict[str, Any]:
    """The options that the caller has set. A plan leaves room for none."""
    options = {name: value for name, value in options.items() if value is not None}
    if plan and options:
        names = ", ".join(f"`{name}`" for name in options)
        raise InputError(f"The plan already fixes {names}. Give one or the other.")
    if plan and plan.roster_size != count:
        raise InputError(f"The plan is for {plan.roster_size} clients, not {count}.")
    return options


def _fitted_plan(weights: list[float], options: dict[str, Any]) -> Plan:
    """The plan that is precise for these weights, whichever clients drop out."""
    if "bound" not in options and "privacy" not in options:
        raise InputError("Give a `bound`: the largest magnitude that any value may have.")
    even: dict[str, Any] = {"min_weight": 1.0, "max_weight": 1.0}
    fewest = plans.plan(len(weights), **options | even).tolerance.fewest
    least = sum(sorted(weights)[:fewest]) / fewest or min(filter(None, weights)) / len(weights)
    fitted: dict[str, Any] = {"min_weight": min(least, max(weights)), "max_weight": max(weights)}
    return plans.plan(len(weights), **fitted | options)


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
