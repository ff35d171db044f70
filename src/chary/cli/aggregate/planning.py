"""The command that makes a plan, and says in words what it guarantees."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from chary import aggregate
from chary.aggregate import PlanOptions
from chary.cli.aggregate import options
from chary.cli.common import JsonFlag, aligned, emit, with_options
from chary.core.errors import InputError, listing
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.aggregate import Plan

_COMMON_SIZES = (3, 5, 6, 10)
_TRADE_OFFS_UP_TO = 12
_BOUNDS_SHOWN = 12


@with_options(PlanOptions)
def plan(
    clients: Annotated[
        int | None, Argument(help="How many sites. Leave it out to compare 3, 5, 6 and 10.")
    ] = None,
    like: Annotated[
        Path | None, Option(help="A model's file, to suggest a bound per tensor.")
    ] = None,
    bound: options.Bounds = None,
    columns: options.Columns = None,
    by: options.By = None,
    bins: options.Bins = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    clip_norm: Annotated[float | None, Option(help="With --epsilon: an update's L2 norm.")] = None,
    rounds: Annotated[int | None, Option(help="With --epsilon: the rounds that it covers.")] = None,
    out: Annotated[Path | None, Option(help="Write the plan here, for every party to pin.")] = None,
    show: Annotated[Path | None, Option(help="Describe a plan file that you were sent.")] = None,
    as_json: JsonFlag = False,
    **chosen: Any,
) -> None:
    """Derive the parameters, and say what they withstand and cost."""
    refuse_overwriting([like], [out])
    model = aggregate.load_arrays(like) if like else None
    if show:
        if clients is not None or out:
            raise InputError("--show describes a plan as it is. Leave out the clients and --out.")
        _describe(aggregate.Plan.load(show), model, None, as_json)
        return
    if clients is None:
        if out or like or columns:
            raise InputError("Say how many clients the plan is for, such as: plan 6.")
        _compare(PlanOptions.of(chosen), as_json)
        return
    if epsilon is not None and not columns and None in (clip_norm, rounds):
        raise InputError("Private training needs all of --epsilon, --clip-norm and --rounds.")
    made = aggregate.plan(
        clients,
        bound=options.parse_bounds(bound),
        like=model,
        privacy=options.parse_privacy(epsilon, delta=delta, clip_norm=clip_norm, rounds=rounds),
        **options.parse_query(columns, by, bins),
        **chosen,
    )
    _describe(made, model, out, as_json)


def _compare(chosen: PlanOptions, as_json: bool) -> None:
    rows = [
        (sites, each.colluders, each.dropouts, each.smallest_group)
        for sites in _COMMON_SIZES
        for each in aggregate.trade_offs(sites, chosen.coordinator, chosen.group_size)
    ]
    names = ["clients", "colluders", "dropouts", "smallest_group"]
    lines = [
        f"What a round withstands under a {chosen.coordinator} coordinator, and how many honest "
        "clients are then in its sum:",
        "",
        *aligned(["sites", "colluders", "dropouts", "honest in a sum"], rows),
    ]
    choices = [dict(zip(names, row, strict=True)) for row in rows]
    emit({"coordinator": chosen.coordinator, "choices": choices}, lines, as_json)


def _describe(made: "Plan", model: object, out: Path | None, as_json: bool) -> None:
    upload = aggregate.upload_bytes(made, model) if model or made.query else None
    if out:
        made.save(out)
    lines = [*_round_lines(made), *_group_lines(made), *_privacy_lines(made)]
    if made.query:
        lines += [*_query_lines(made), f"Upload: {upload:,} bytes."]
    else:
        size = f", {upload:,} bytes a round." if upload else "."
        lines += [*_bound_lines(made), f"Upload: {made.bits} bits a value{size}"]
    lines.append(f"Plan fingerprint: {made.fingerprint}")
    if out:
        lines.append(f"Wrote {out}. Every site and the coordinator need this same file.")
    fields = asdict(made)
    result = {
        **fields.pop("tolerance"),
        "smallest_group": made.tolerance.smallest_group,
        "sure_dropouts": made.sure_dropouts,
        "isolated": made.isolated,
        **fields,
        "noise_multiplier": made.client_privacy and made.client_privacy.noise_multiplier,
        "bits": made.bits,
        "upload_bytes": upload,
        "fingerprint": made.fingerprint,
    }
    emit(result, lines, as_json)


def _round_lines(made: "Plan") -> Iterator[str]:
    limits = made.tolerance
    turns = f", in cohorts of {limits.clients} that take turns," if made.has_cohorts else ""
    yield (
        f"{made.roster_size} clients{turns} under a {limits.coordinator} coordinator. A round "
        f"withstands {limits.colluders} colluding and {made.sure_dropouts} dropping out"
        + (" of its cohort." if made.has_cohorts else ".")
    )
    if made.sure_dropouts < limits.dropouts:
        yield (
            f"This plan is older than groups, and was made for {limits.dropouts} dropping out. "
            "A dropout's partners now count too. A new plan allows for them."
        )
    if limits.fewest == limits.clients or not made.sure_dropouts:
        yield "Dropouts are given up: a round waits until everyone is there."
    if not limits.colluders:
        yield "Colluders are given up: every client must keep its keys from the coordinator."
    yield f"A round's sum holds at least {limits.fewest} updates."
    yield (
        "Any sum that can be learned in one round holds at least "
        f"{limits.smallest_group} from honest clients."
    )
    yield f"Each client has {limits.neighbours} neighbours; {limits.threshold} rebuild a secret."
    if made.roster_size <= _TRADE_OFFS_UP_TO and not made.has_cohorts:
        choices = aggregate.trade_offs(limits.clients, limits.coordinator, limits.group_size)
        pairs = ", ".join(f"{each.colluders}/{each.dropouts}" for each in choices)
        yield f"The most that --colluders/--dropouts can be: {pairs}."


def _group_lines(made: "Plan") -> Iterator[str]:
    limits, isolated = made.tolerance, made.isolated
    if isolated == 1 and made.privacy and not made.query:
        yield "There are no groups. Across rounds, the noise is what protects each client."
    elif isolated == 1:
        yield (
            "Groups are given up: by leaving a client out of one round and subtracting, "
            "the coordinator can read that client's update and weight."
        )
    else:
        honest = max(1, isolated - limits.colluders)
        yield f"No combination of sums under one roster isolates fewer than {isolated} clients."
        yield f"With the colluders' own updates taken off, at least {honest} will remain."
        if limits.colluders >= isolated - 1:
            yield "A client is exposed if all its partners collude. --group-size adds partners."
        if isolated < limits.clients:
            yield f"A dropout takes its group's {limits.group_size} or more updates out of the sum."


def _privacy_lines(made: "Plan") -> Iterator[str]:
    if not (made.privacy and made.client_privacy):
        return
    privacy = made.privacy
    budget = f"Privacy: ε = {privacy.epsilon:g} at δ = {privacy.delta:g}"
    if made.query:
        shared = f", shared among {privacy.rounds} summaries" * (privacy.rounds > 1)
        yield f"{budget} for each row{shared}."
        return
    yield (
        f"{budget} over {privacy.rounds} rounds, in {made.client_privacy.rounds} of which a client "
        f"takes part. Updates are clipped to an L2 norm of {privacy.clip_norm:g}."
    )
    yield f"The noise in the mean has a standard deviation of up to {made.noise_in_mean:.3g}."


def _query_lines(made: "Plan") -> Iterator[str]:
    assert made.query is not None
    by = f", by {listing(made.query.by)}" if made.query.by else ""
    yield f"{'Noisy' if made.privacy else 'Exact'} statistics of these columns{by}:"
    for column in made.query.columns:
        if column.bounds:
            low, high = column.bounds
            yield f"  {column.name}: from {low:.15g} to {high:.15g}, in {column.bins} bins"
        else:
            yield f"  {column.name}: {listing(list(map(str, column.categories)))}"


def _bound_lines(made: "Plan") -> Iterator[str]:
    if made.privacy:
        return
    yield f"Weights: at most {made.max_weight:,.10g}, on average {made.min_weight:,.10g} or more."
    rows = [
        ("any other" if name == "*" and len(made.bounds) > 1 else name, bound, made.error(bound))
        for name, bound in made.bounds.items()
    ]
    yield f"A change past its bound is {'clipped' if made.clip else 'an error on that client'}:"
    for line in aligned(["tensor", "bound", "largest error"], rows[:_BOUNDS_SHOWN]):
        yield f"  {line}"
    if len(rows) > _BOUNDS_SHOWN:
        yield f"  and {len(rows) - _BOUNDS_SHOWN} more, which --json lists"
