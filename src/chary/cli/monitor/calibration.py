"""`calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from chary.cli.common import JsonFlag, comma_list, emit
from chary.cli.monitor.options import (
    ClientField,
    FalseAlarm,
    Features,
    Ignore,
    Log,
    Method,
    PredictsOption,
)
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

AMPLE_ROWS = 500  # a class


def calibrate(
    log: Log,
    out: Annotated[Path, typer.Option("--out", "-o", help="The monitor file to write.")],
    false_alarm: FalseAlarm = 0.01,
    client: ClientField = None,
    prediction: Annotated[
        str, typer.Option(help="The field with the model's answer, or one for each probability.")
    ] = "",
    features: Features = "",
    ignore: Ignore = "",
    predicts: PredictsOption = None,
    method: Annotated[Method, typer.Option(help="Only the default has a bound.")] = Method.DEFAULT,
    tolerance: Annotated[
        float | None, typer.Option(help="How far a client may differ. By default fitted, or 0.05.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="For the other methods.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an old monitor.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Learn what honest traffic looks like, from a log of it."""
    from chary import monitor
    from chary.core.errors import listing

    refuse_overwriting([log], [out])
    if out.exists() and not replace:
        raise InputError(f"{out} already exists. Choose another name, or add --replace.")
    if out.exists():
        monitor.load(out, state=":memory:")  # replace nothing but a monitor
    watch = monitor.calibrate_log(
        log,
        false_alarm,
        client=client,
        prediction=comma_list(prediction),
        features=comma_list(features),
        ignore=comma_list(ignore),
        method=method.value,
        predicts=predicts.value if predicts else None,
        tolerance=tolerance,
        threshold=threshold,
    )
    watch.save(out, replace=replace)
    made, held_out = watch.calibration, watch.held_out
    mapping, outcomes, names = made.mapping, made.outcomes, [f.name for f in made.mapping.fields]
    tolerance = getattr(made.detector, "tolerance", None)
    lines = [
        f"Wrote {out}, from {'' if made.whole_log else 'the first '}{made.rows:,} queries.",
        f"Features: {mapping.width:,}, from {listing(names)}.",
        f"Predictions: {outcomes.predicts} in {listing(mapping.roles.prediction)}; "
        f"{len(outcomes.classes)} classes.",
    ]
    if made.rows < AMPLE_ROWS * len(outcomes.classes):
        lines.append("With about 2,000 queries a class, alarms would come sooner.")
    if mapping.ignored:
        lines.append(f"Left out: {listing(mapping.ignored)}. Choose others with --features.")
    if outcomes.pooled:
        lines.append(f"Too rare to watch apart, so one class: {listing(outcomes.pooled)}.")
    lines.append(
        "This method has no false-alarm bound."
        if tolerance is None
        else f"False alarms: at most {false_alarm:g} per client, for independent queries within "
        f"a tolerance of {tolerance:g}."
    )
    measured: dict[str, object] | None = None
    if held_out:
        low, high = held_out.interval
        measured = {"customers": held_out.customers, "alarms": held_out.alarms}
        measured |= {"rate": held_out.rate, "interval": [low, high]}
        lines.append(
            f"Held-out customers: {held_out.alarms} of {held_out.customers} flagged "
            f"(95% interval {low:.1%} to {high:.1%})."
        )
        if held_out.rate > false_alarm:
            lines.append("That is above the target: only log alarms until you know why.")
    else:
        lines.append("Held-out customers: none, which needs the ids of 10 clients or more.")
    result = {
        "out": out,
        "method": method.value,
        "rows": made.rows,
        "whole_log": made.whole_log,
        "features": mapping.width,
        "fields": {field.name: field.kind for field in mapping.fields},
        "ignored": mapping.ignored,
        "client": mapping.roles.client,
        "prediction": mapping.roles.prediction,
        "predicts": outcomes.predicts,
        "classes": outcomes.classes,
        "pooled": outcomes.pooled,
        "false_alarm": None if tolerance is None else false_alarm,
        "tolerance": tolerance,
        "held_out": measured,
    }
    emit(result, lines, as_json)
