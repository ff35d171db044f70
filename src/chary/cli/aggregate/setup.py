"""The commands that prepare a federation: plan, identity and roster."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from chary.cli.aggregate import options
from chary.cli.aggregate.options import CoordinatorKind
from chary.cli.common import JsonFlag, aligned, emit
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

if TYPE_CHECKING:
    from chary.aggregate import Plan

_COMMON_SIZES = (3, 5, 10)
_TRADE_OFFS_UP_TO = 12
_BOUNDS_SHOWN = 12


def plan(
    clients: Annotated[
        int | None, Argument(help="How many sites. Leave it out to compare 3, 5 and 10.")
    ] = None,
    like: Annotated[
        Path | None, Option(help="An npz model, to suggest a bound per tensor.")
    ] = None,
    bound: options.Bounds = None,
    precision: options.Precision = None,
    min_weight: Annotated[float, Option(help="The least mean weight of a round.")] = 1.0,
    max_weight: Annotated[float, Option(help="The largest weight of one client.")] = 1e6,
    metric_bound: Annotated[float, Option(help="The largest magnitude of a metric.")] = 1e6,
    clip: options.Clip = False,
    coordinator: Annotated[
        CoordinatorKind, Option(help=options.COORDINATOR_HELP)
    ] = CoordinatorKind.LYING,
    colluders: Annotated[
        float | None, Option(help="Clients on its side: a count, or a share. By default 0.05.")
    ] = None,
    dropouts: Annotated[
        float | None,
        Option(help="Clients that a round may lose. By default a third of up to 64, else 0.1."),
    ] = None,
    neighbours: options.Neighbours = None,
    threshold: options.Threshold = None,
    epsilon: Annotated[float | None, Option(help="Add noise for differential privacy.")] = None,
    delta: Annotated[
        float | None, Option(help="With --epsilon: its delta. By default 1e-6.")
    ] = None,
    clip_norm: Annotated[float | None, Option(help="With --epsilon: an update's L2 norm.")] = None,
    rounds: Annotated[int | None, Option(help="With --epsilon: the rounds that it covers.")] = None,
    out: Annotated[Path | None, Option(help="Write the plan here, for every party to pin.")] = None,
    show: Annotated[Path | None, Option(help="Describe a plan file that you were sent.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Derive the parameters, and say what they withstand and cost."""
    from chary import aggregate
    from chary.aggregate.planning import plans

    refuse_overwriting([like], [out])
    model = aggregate.load_arrays(like) if like else None
    if show:
        if clients is not None or out:
            raise InputError("--show describes a plan as it is. Leave out the clients and --out.")
        _describe(aggregate.Plan.load(show), model, None, as_json)
        return
    if clients is None:
        if out or like:
            raise InputError("Say how many clients the plan is for, such as: plan 5.")
        _compare(coordinator, as_json)
        return
    privacy = None
    if epsilon is not None and clip_norm is not None and rounds is not None:
        delta = aggregate.Privacy.delta if delta is None else delta
        privacy = aggregate.Privacy(epsilon, clip_norm, rounds, delta)
    elif {epsilon, clip_norm, rounds, delta} != {None}:
        raise InputError("Differential privacy needs all of --epsilon, --clip-norm and --rounds.")
    bounds = options.parse_bounds(bound)
    if model and (unknown := bounds.keys() - {*model, plans.EVERY_TENSOR}):
        raise InputError(f"{like} has no tensor named {min(unknown)!r}.")
    if plans.EVERY_TENSOR not in bounds:
        suggested = aggregate.suggest_bounds(model) if model else {}
        bounds = (suggested or {plans.EVERY_TENSOR: plans.DEFAULT_BOUND}) | bounds
    made = aggregate.plan(
        clients,
        bound=bounds,
        precision=precision,
        min_weight=min_weight,
        max_weight=max_weight,
        metric_bound=metric_bound,
        clip=clip,
        coordinator=coordinator.adversary,
        colluders=colluders,
        dropouts=dropouts,
        neighbours=neighbours,
        threshold=threshold,
        privacy=privacy,
    )
    _describe(made, model, out, as_json)


def identity(
    name: Annotated[str, Argument(help="The site's name on the roster.")],
    out: Annotated[Path | None, Option(help="The secret file. By default NAME.key.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a site's secret identity, and beside it the public one for the roster."""
    from chary.aggregate import Identity
    from chary.core.files import refuse_existing

    made = Identity.generate(name)
    secret = out or Path(f"{name}.key")
    public = secret.with_suffix(".pub")
    if secret == public:
        raise InputError("The name ending in .pub is for the public file. End --out in .key.")
    refuse_existing(public)
    made.save(secret)
    made.public.save(public)
    fingerprint = made.public.fingerprint
    emit(
        {"name": name, "secret": secret, "public": public, "fingerprint": fingerprint},
        f"Keep {secret} to yourself. Send {public} to the others; its key is {fingerprint}.",
        as_json,
    )


def roster(
    files: Annotated[list[Path], Argument(help="Public identities, and rosters to merge.")],
    out: Annotated[Path | None, Option(help="Write the roster here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Merge public identities, and print the fingerprint that all sites must compare."""
    from chary.aggregate import Roster

    merged = Roster.merge(files)
    if out:
        merged.save(out)
    members = [{"name": member.name, "key": member.fingerprint} for member in merged.members]
    lines = [
        *aligned(["name", "key"], [list(member.values()) for member in members]),
        "",
        f"Roster fingerprint: {merged.fingerprint}",
        "Compare it with every site, by a channel that the coordinator does not control.",
        f"Wrote {out}." if out else "Add --out roster.chary to write it.",
    ]
    emit({"fingerprint": merged.fingerprint, "members": members, "out": out}, lines, as_json)


def _compare(coordinator: CoordinatorKind, as_json: bool) -> None:
    from chary.aggregate.planning.tolerance import trade_offs

    rows = [
        (sites, colluders, dropouts, sites - colluders - dropouts)
        for sites in _COMMON_SIZES
        for colluders, dropouts in trade_offs(sites, coordinator.adversary)
    ]
    names = ["clients", "colluders", "dropouts", "smallest_group"]
    lines = [
        f"What a round withstands under a {coordinator} coordinator, and how many honest clients",
        "are then in any sum that it can learn:",
        "",
        *aligned(["sites", "colluders", "dropouts", "honest in a sum"], rows),
    ]
    choices = [dict(zip(names, row, strict=True)) for row in rows]
    emit({"coordinator": coordinator.value, "choices": choices}, lines, as_json)


def _describe(made: "Plan", model: object, out: Path | None, as_json: bool) -> None:
    from dataclasses import asdict

    from chary.aggregate import Task
    from chary.aggregate.encoding.layout import Layout

    upload = Layout(made, Task(like=model).slots).upload_bytes if model else None
    if out:
        made.save(out)
    lines = [*_tolerance_lines(made), *_number_lines(made)]
    lines.append(
        f"Upload: {made.bits} bits a value" + (f", {upload:,} bytes a round." if upload else ".")
    )
    lines.append(f"Plan fingerprint: {made.fingerprint}")
    if out:
        lines.append(f"Wrote {out}. Every site and the coordinator need this same file.")
    fields = asdict(made)
    result = {
        **fields.pop("tolerance"),
        "fewest": made.tolerance.fewest,
        "smallest_group": made.tolerance.smallest_group,
        **fields,
        "noise_multiplier": made.privacy and made.privacy.noise_multiplier,
        "bits": made.bits,
        "upload_bytes": upload,
        "fingerprint": made.fingerprint,
    }
    emit(result, lines, as_json)


def _tolerance_lines(made: "Plan") -> Iterator[str]:
    from chary.aggregate.planning.tolerance import trade_offs

    limits = made.tolerance
    yield (
        f"{limits.clients} clients under a {limits.coordinator} coordinator. A round withstands "
        f"{limits.colluders} colluding and {limits.dropouts} dropping out."
    )
    if not limits.dropouts:
        yield "Dropouts are given up: a round aborts if anyone leaves."
    if not limits.colluders:
        yield "Colluders are given up: every client must keep its keys from the coordinator."
    yield f"Any sum that can be learned holds at least {limits.smallest_group} honest clients."
    yield f"Each client has {limits.neighbours} neighbours; {limits.threshold} rebuild a secret."
    if limits.clients <= _TRADE_OFFS_UP_TO:
        pairs = ", ".join(f"{c}/{d}" for c, d in trade_offs(limits.clients, limits.coordinator))
        yield f"The most that --colluders/--dropouts can be: {pairs}."


def _number_lines(made: "Plan") -> Iterator[str]:
    if privacy := made.privacy:
        limits = made.tolerance
        spread = privacy.noise_multiplier * privacy.clip_norm
        spread /= (limits.smallest_group * limits.fewest) ** 0.5
        yield (
            f"Privacy: ε = {privacy.epsilon:g} at δ = {privacy.delta:g} over {privacy.rounds} "
            f"rounds, with updates clipped to an L2 norm of {privacy.clip_norm:g}."
        )
        yield f"The noise in each value of a mean has a standard deviation of up to {spread:.3g}."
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
