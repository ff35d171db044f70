"""`chary monitor`."""

from dataclasses import asdict
from enum import StrEnum
from heapq import nlargest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit, example
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.monitor import Monitor, Status

app = typer.Typer()

SHOWN = 50
AMPLE_ROWS = 500  # a class


class Method(StrEnum):
    DEFAULT = "default"
    PRADA = "prada"
    EXTRACTION = "extraction"
    VARDETECT = "vardetect"


class Predicts(StrEnum):
    LABELS = "labels"
    PROBABILITIES = "probabilities"
    VALUES = "values"


Log = Annotated[Path, typer.Argument(help="JSON Lines, CSV, TSV, xlsx or npz; one query a row.")]
Saved = Annotated[Path, typer.Argument(metavar="MONITOR", help="The file that calibrate wrote.")]
State = Annotated[
    str | None,
    typer.Option(
        envvar="CHARY_MONITOR_STATE",
        help="An SQLite file or a redis:// URL. By default, MONITOR.sqlite.",
    ),
]
FalseAlarm = Annotated[
    float, typer.Option(help="The chance that an honest client is ever flagged.")
]
ClientField = Annotated[
    str | None, typer.Option("--client", help="The field with the client's id, if not a usual one.")
]
Features = Annotated[str, typer.Option(help="The model's input fields, separated by commas.")]
Ignore = Annotated[str, typer.Option(help="Fields that are no inputs, separated by commas.")]
PredictsOption = Annotated[
    Predicts | None, typer.Option(help="What the predictions are, if the guess is wrong.")
]
Budget = Annotated[int | None, typer.Option(help="Queries that each client may make.")]


@app.command(epilog=example("chary monitor calibrate honest.jsonl --out api.monitor"))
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
    from chary.core.tables.table import listing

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


@app.command(epilog=example("chary monitor scan api.monitor today.jsonl"))
def scan(
    saved: Saved,
    log: Log,
    state: Annotated[
        str | None,
        typer.Option(
            help="Add the queries to this SQLite file or redis:// URL, to build on later."
        ),
    ] = None,
    client: ClientField = None,
    allow: Annotated[str, typer.Option(help="Clients not to test, separated by commas.")] = "",
    budget: Budget = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a log of any length, and list the clients that it flags.

    Without --state it stores nothing, so scanning a log twice does not count it twice.
    """
    from chary import monitor

    options: Any = {"state": state or ":memory:", "allow": comma_list(allow), "budget": budget}
    with monitor.load(saved, **options) as watch:
        found = monitor.scan(watch, log, client=client)
    summary = (
        f"{found.queries:,} queries; {len(found.flagged):,} of {found.clients:,} clients flagged."
    )
    emit(asdict(found), [summary, *_listed(found.flagged)], as_json)


@app.command(
    epilog=example("chary monitor status api.monitor", "chary monitor status api.monitor bob")
)
def status(
    saved: Saved,
    clients: Annotated[list[str] | None, typer.Argument(help="All if left out.")] = None,
    state: State = None,
    budget: Budget = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the stored clients, the most suspicious first."""
    with _opened(saved, state, budget) as watch:
        found = _known(watch, clients) if clients else list(watch.statuses())
    alarms = sum(status.alarm for status in found)
    summary = f"{alarms:,} of {len(found):,} clients flagged."
    emit({"alarms": alarms, "clients": found}, [summary, *_listed(found)], as_json)


@app.command(epilog=example("chary monitor reset api.monitor bob"))
def reset(
    saved: Saved,
    clients: Annotated[list[str] | None, typer.Argument(help="The clients to forget.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Forget every client.")] = False,
    state: State = None,
    as_json: JsonFlag = False,
) -> None:
    """Clear clients' alarms, histories and spent budgets."""
    if everyone == bool(clients):
        raise InputError("Name the clients to reset, or pass --all, but not both.")
    with _opened(saved, state, None) as watch:
        names = [s.client for s in (_known(watch, clients) if clients else watch.statuses())]
        for name in names:
            watch.reset(name)
    emit({"reset": names}, f"Reset {len(names):,} client{'s' * (len(names) != 1)}.", as_json)


@app.command(epilog=example("chary monitor audit model.onnx honest.csv --report audit.html"))
def audit(
    model: Annotated[str, typer.Argument(help="An ONNX file, or FILE.py:FUNCTION.")],
    inputs: Annotated[Path, typer.Argument(help="Honest inputs, as the model takes them.")],
    report: Annotated[Path, typer.Option(help="The HTML page to write.")] = Path("audit.html"),
    false_alarm: FalseAlarm = 0.01,
    queries: Annotated[int, typer.Option(help="Queries of each client.")] = 2000,
    trials: Annotated[int, typer.Option(help="Runs of each kind of client.")] = 10,
    fidelity: Annotated[
        float | None,
        typer.Option(
            help="At which a copy is stolen. By default, 80% of the way from chance to 1."
        ),
    ] = None,
    methods: Annotated[str, typer.Option(help="The monitors to try.")] = ",".join(Method),
    features: Features = "",
    ignore: Ignore = "",
    predicts: PredictsOption = None,
    design_queries: Annotated[int, typer.Option(help="On bits: for the masked design.")] = 24_000,
    max_degree: Annotated[int, typer.Option(help="On bits: of the parities sought.")] = 8,
    max_terms: Annotated[int, typer.Option(help="On bits: how many parities are sought.")] = 4,
    as_json: JsonFlag = False,
) -> None:
    """Attack your own local model, see what each monitor stops, and get a query budget."""
    from chary import monitor
    from chary.core.envelope import protect_secret
    from chary.core.tables.table import listing
    from chary.monitor.audit.inputs import read_inputs

    protect_secret(report)
    rows, names = read_inputs(inputs, comma_list(features), comma_list(ignore))
    chosen: Any = comma_list(methods)
    found = monitor.audit(
        model,
        rows,
        false_alarm,
        queries=queries,
        trials=trials,
        fidelity=fidelity,
        methods=chosen,
        predicts=predicts.value if predicts else None,
        design_queries=design_queries,
        max_degree=max_degree,
        max_terms=max_terms,
    )
    found.report(report)
    table = [
        [name, f"{player.queries:,}", f"{player.fidelity:.1%}"]
        + [
            f"{met.flagged}/{met.trials}" + (f" at {n:,}" if (n := met.queries_to_alarm) else "")
            for met in player.against.values()
        ]
        for name, player in found.players.items()
    ]
    lines = [
        f"Inputs: {listing(names)}. Each monitor's column: runs flagged, at the median query.",
        *aligned(["client", "queries", "fidelity", *dict.fromkeys(chosen)], table),
        *found.notes,
        found.advice,
        f"Wrote {report}.",
    ]
    emit({**asdict(found), "fields": names, "report": report}, lines, as_json)


def _opened(saved: Path, state: str | None, budget: int | None) -> "Monitor":
    from chary import monitor
    from chary.monitor.stores import is_redis
    from chary.monitor.watch import default_state

    state = state or default_state(saved)
    if saved.exists() and not is_redis(state) and "://" not in state and not Path(state).exists():
        raise InputError(
            f"There is no state in {state}. The middleware keeps it, and so does scan with "
            "--state. If it is elsewhere, pass --state."
        )
    return monitor.load(saved, state=state, budget=budget)


def _known(watch: "Monitor", clients: list[str]) -> list["Status"]:
    if unknown := [client for client in clients if client not in watch]:
        raise InputError(f"The monitor has not seen the client {unknown[0]!r}.")
    return [watch.status(client) for client in clients]


def _listed(statuses: list["Status"]) -> list[str]:
    rows = []
    for status in nlargest(SHOWN, statuses, key=lambda s: (s.alarm, s.over_budget, s.evidence)):
        findings = [f"alarm at query {status.alarm_at}: {status.reason}"] * status.alarm
        findings += [f"paired with {status.partner!r}"] * (status.partner is not None)
        findings += ["over budget"] * status.over_budget
        name = (
            status.client.encode("unicode_escape").decode()
            if "\n" in status.client
            else status.client
        )
        rows.append([name, f"{status.queries:,}", f"{status.evidence:.2g}", "; ".join(findings)])
    more = [f"and {len(statuses) - SHOWN:,} more; --json lists all."] * (len(statuses) > SHOWN)
    return [*aligned(["client", "queries", "evidence", "finding"], rows), *more] if rows else []
