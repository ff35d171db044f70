"""The commands that run a whole round in one process: simulate and summarize."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from chary import aggregate
from chary.aggregate import PlanOptions
from chary.cli.aggregate import options
from chary.cli.aggregate.printing import ROUNDED_MEAN, narrated, summary_lines, summary_result
from chary.cli.common import JsonFlag, comma_list, emit, reads_tables, with_options
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting


@with_options(
    PlanOptions, "coordinator", "group_size", "neighbours", "threshold", "precision", "clip"
)
def simulate(
    updates: Annotated[
        list[Path] | None, Argument(help="One safetensors or npz file per client.")
    ] = None,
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
    model: Annotated[Path | None, Option(help="The model that the updates started from.")] = None,
    plan: Annotated[Path | None, Option(help="A plan, instead of the bound and so on.")] = None,
    round: Annotated[int | None, Option(help="With cohorts in the plan: which round.")] = None,
    clients: Annotated[int | None, Option(help="Instead of files: time this many clients.")] = None,
    values: Annotated[int, Option(help="With --clients: the length of an update.")] = 100_000,
    out: Annotated[Path | None, Option(help="Write the mean here.")] = None,
    summed: Annotated[bool, Option("--sum", help="Write the weighted sum instead.")] = False,
    as_json: JsonFlag = False,
    **chosen: Any,
) -> None:
    """Run one round in this process, with real keys and masks, and report its cost."""
    refuse_overwriting([*(updates or []), model, plan], [out])
    bounds = options.parse_bounds(bound)
    if out:
        aggregate.model_format(out)
    if updates and clients is None:
        source = aggregate.LazyUpdates(len(updates), lambda i: aggregate.load_arrays(updates[i]))
    elif clients is not None and not updates:
        source = aggregate.random_updates(clients, values)
        bounds = bounds or (None if plan else {"*": 1.0})
    else:
        raise InputError("Give either one file per client, or --clients.")
    sizes: Any = comma_list(weights) if weights else None
    outcome = aggregate.simulate(
        source,
        bounds,
        sizes,
        dict(map(_dropout, drop or [])),
        model=aggregate.load_arrays(model) if model else None,
        plan=aggregate.Plan.load(plan) if plan else None,
        round=round,
        **options.changed(chosen),
    )
    lines = [
        f"Included {len(outcome.included)} of {len(source)} clients, "
        f"with a total weight of {outcome.weight:,.10g}.",
        f"Each took {outcome.client_seconds:.3g} s and sent {outcome.upload_bytes:,.0f} bytes. "
        f"The coordinator took {outcome.server_seconds:.3g} s.",
        f"Rounding moved the mean's floats by at most {outcome.error:.2g}.",
    ]
    if max(outcome.errors.values(), default=0) > max(outcome.error, 0.49) and not summed:
        lines.append(ROUNDED_MEAN)
    if outcome.epsilon is not None:
        lines.append(f"This round spent ε = {outcome.epsilon:.3g}.")
    if out:
        aggregate.save_arrays(out, outcome.sum if summed else outcome.mean)
        lines.append(f"Wrote the {'sum' if summed else 'mean'} to {out}.")
    figures = ["included", "groups", "weight", "error", "epsilon"]
    figures += ["client_seconds", "server_seconds", "upload_bytes"]
    emit({**{name: getattr(outcome, name) for name in figures}, "out": out}, lines, as_json)


@reads_tables
@with_options(PlanOptions, "clip")
def summarize(
    tables: Annotated[list[Path], Argument(help="One table per site.")],
    columns: options.Columns = None,
    by: options.By = None,
    bins: options.Bins = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    plan: Annotated[Path | None, Option(help="A plan, instead of the columns and so on.")] = None,
    out: Annotated[Path | None, Option(help="Write the statistics here, as CSV or xlsx.")] = None,
    as_json: JsonFlag = False,
    **chosen: Any,
) -> None:
    """Compute federated statistics of several tables in this process, with real keys and masks."""
    refuse_overwriting([*tables, plan], [out])
    with narrated():
        summary = aggregate.summarize(
            tables,
            **options.parse_query(columns, by, bins),
            privacy=options.parse_privacy(epsilon, delta=delta),
            plan=aggregate.Plan.load(plan) if plan else None,
            **options.changed(chosen),
        )
    lines = summary_lines(summary)
    if out:
        summary.save(out)
        lines.append(f"Wrote {out}.")
    emit({**summary_result(summary), "epsilon": summary.epsilon, "out": out}, lines, as_json)


def _dropout(text: str) -> tuple[int, str]:
    client, _, stage = text.partition(":")
    if not client.isdecimal():
        raise InputError(f"Write --drop as 3:upload, not as {text!r}.")
    return int(client), stage or "upload"
