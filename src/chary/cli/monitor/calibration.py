"""`calibrate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from chary.cli.common import JsonFlag, comma_list, emit, reads_tables, with_options
from chary.cli.monitor.options import ClientField, Features, Ignore, Log
from chary.core.errors import InputError, listing
from chary.core.files import refuse_overwriting
from chary.monitor.options import Recipe

AMPLE_ROWS = 5000


@reads_tables
@with_options(Recipe)
def calibrate(
    log: Log,
    out: Annotated[Path, typer.Option("--out", "-o", help="The monitor file to write.")],
    client: ClientField = None,
    prediction: Annotated[
        str, typer.Option(help="The field with the model's answer, or one for each probability.")
    ] = "",
    features: Features = "",
    ignore: Ignore = "",
    replace: Annotated[bool, typer.Option("--replace", help="Replace an old monitor.")] = False,
    as_json: JsonFlag = False,
    **recipe: Any,
) -> None:
    """Learn what honest traffic looks like, from a log of it."""
    from chary import monitor

    refuse_overwriting([log], [out])
    if out.exists() and not replace:  # `save` would say so only after the work
        raise InputError(f"{out} already exists. Choose another name, or add --replace.")
    watch = monitor.calibrate_log(
        log,
        client=client,
        prediction=comma_list(prediction),
        features=comma_list(features),
        ignore=comma_list(ignore),
        **recipe,
    )
    watch.save(out, replace=replace)
    facts = {"out": out, **watch.describe()}
    emit(facts, _lines(facts), as_json)


def _lines(facts: dict[str, Any]) -> list[str]:
    sample = "" if facts["whole_log"] else "a sample of "
    lines = [f"Wrote {facts['out']}, from {sample}{facts['rows']:,} queries."]
    for kind in dict.fromkeys(facts["fields"].values()):
        names = [name for name, its_kind in facts["fields"].items() if its_kind == kind]
        lines.append(f"Watched as {kind}: {listing(names)}.")
    if facts["ignored"]:
        lines.append(f"Left out: {listing(facts['ignored'])}. Choose others with --features.")
    lines.append(
        f"Predictions: {facts['predicts']} in {listing(facts['prediction'])}; "
        f"{len(facts['classes'])} classes."
        if facts["prediction"]
        else "Predictions: none. If the log has some, name their field with --prediction."
    )
    if facts["false_alarm"] is None:
        lines.append("This method has no false-alarm bound.")
    else:
        lines.append(
            f"False alarms: at most {facts['false_alarm']:g} per client who draws from the "
            f"{facts['segments']:,} segments with about {facts['segment_rows']:,} rows or more."
        )
    if held_out := facts["held_out"]:
        low, high = held_out["interval"]
        lines.append(
            f"Held-out customers: {held_out['alarms']} of {held_out['customers']} flagged "
            f"(95% interval {low:.1%} to {high:.1%})."
        )
        if facts["false_alarm"] and low > facts["false_alarm"]:
            lines.append("New customers differ from all others: look at alarms before you block.")
    else:
        lines.append("Held-out customers: none, which needs the ids of 10 clients or more.")
    if facts["rows"] < AMPLE_ROWS:
        lines.append(f"With {AMPLE_ROWS:,} queries or more, subtler attacks would be flagged.")
    return lines
