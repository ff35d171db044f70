"""The command that runs a whole round in one process."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from chary.cli.aggregate import options
from chary.cli.aggregate.options import CoordinatorKind
from chary.cli.common import JsonFlag, comma_list, emit
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting


def simulate(
    updates: Annotated[list[Path] | None, Argument(help="One npz file per client.")] = None,
    bound: options.Bounds = None,
    weights: Annotated[str | None, Option(help="One per file, such as 120,85,300.")] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="CLIENT:STAGE",
            help="That client, counted from 0, vanishes just before keys, shares, upload, "
            "confirm or unmask. Repeat it for more.",
        ),
    ] = None,
    model: Annotated[
        Path | None, Option(help="The npz model that the updates started from.")
    ] = None,
    plan: Annotated[Path | None, Option(help="A plan, instead of the bound and so on.")] = None,
    coordinator: Annotated[CoordinatorKind | None, Option(help=options.COORDINATOR_HELP)] = None,
    neighbours: options.Neighbours = None,
    threshold: options.Threshold = None,
    precision: options.Precision = None,
    clip: options.Clip = False,
    clients: Annotated[int | None, Option(help="Instead of files: time this many clients.")] = None,
    values: Annotated[int, Option(help="With --clients: the length of an update.")] = 100_000,
    out: Annotated[Path | None, Option(help="Write the mean here, as npz.")] = None,
    summed: Annotated[bool, Option("--sum", help="Write the weighted sum instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run one round in this process, with real keys and masks, and report its cost."""
    from chary import aggregate
    from chary.aggregate.simulation.lazy import LazyUpdates, random_updates

    refuse_overwriting([*(updates or []), model, plan], [out])
    bounds = options.parse_bounds(bound)
    source: LazyUpdates
    if updates and clients is None:
        source = LazyUpdates(len(updates), lambda client: aggregate.load_arrays(updates[client]))
    elif clients is not None and not updates:
        source = random_updates(clients, values)
        bounds = bounds or ({} if plan else {"*": 1.0})
    else:
        raise InputError("Give either one npz file per client, or --clients.")
    sizes: Any = comma_list(weights) if weights else None
    outcome = aggregate.simulate(
        source,
        bounds or None,
        sizes,
        dict(map(_dropout, drop or [])),
        model=aggregate.load_arrays(model) if model else None,
        plan=aggregate.Plan.load(plan) if plan else None,
        coordinator=coordinator.adversary if coordinator else None,
        neighbours=neighbours,
        threshold=threshold,
        precision=precision,
        clip=clip or None,
    )
    lines = [
        f"Included {len(outcome.included)} of {len(source)} clients, "
        f"with a total weight of {outcome.weight:,.10g}.",
        f"Each took {outcome.client_seconds:.3g} s and sent {outcome.upload_bytes:,.0f} bytes. "
        f"The coordinator took {outcome.server_seconds:.3g} s.",
    ]
    if outcome.epsilon is not None:
        lines.append(f"This round spent ε = {outcome.epsilon:.3g}.")
    if out:
        aggregate.save_arrays(out, outcome.sum if summed else outcome.mean)
        lines.append(f"Wrote the {'sum' if summed else 'mean'} to {out}.")
    figures = ["included", "weight", "epsilon", "client_seconds", "server_seconds", "upload_bytes"]
    emit({**{name: getattr(outcome, name) for name in figures}, "out": out}, lines, as_json)


def _dropout(text: str) -> tuple[int, str]:
    client, _, stage = text.partition(":")
    if not client.isdecimal():
        raise InputError(f"Write --drop as 3:upload, not as {text!r}.")
    return int(client), stage or "upload"
