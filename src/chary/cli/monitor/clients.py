"""The commands about clients: `scan`, `status`, `accept` and `reset`."""

from dataclasses import asdict
from heapq import nlargest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit, reads_tables
from chary.cli.monitor.options import ClientField, Log
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting
from chary.monitor.options import Period

if TYPE_CHECKING:
    from chary.monitor import Monitor, Status

SHOWN = 50

Saved = Annotated[Path, typer.Argument(metavar="MONITOR", help="The file that calibrate wrote.")]
State = Annotated[
    str | None,
    typer.Option(
        envvar="CHARY_MONITOR_STATE",
        help="An SQLite file or a redis:// URL. By default, MONITOR.sqlite.",
    ),
]
Budget = Annotated[int | None, typer.Option(help="Queries that each client may make.")]


@reads_tables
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
    text_model: Annotated[
        str | None, typer.Option(help="Where the calibration's text model is, if it has moved.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a log of any length, and list the clients with an alarm or a notice.

    Without --state it stores nothing, so scanning a log twice does not count it twice.
    """
    from chary import monitor

    refuse_overwriting([saved, log], [state])
    options: Any = {"allow": comma_list(allow), "budget": budget, "text_model": text_model}
    with monitor.load(saved, state=state or ":memory:", **options) as watch:
        found = monitor.scan(watch, log, client=client)
    summary = (
        f"{found.queries:,} queries; {len(found.flagged):,} of {found.clients:,} clients flagged."
    )
    listed = list({status.client: status for status in [*found.flagged, *found.noticed]}.values())
    emit(asdict(found), [summary, *_listed(listed)], as_json)


def status(
    saved: Saved,
    clients: Annotated[list[str] | None, typer.Argument(help="All if left out.")] = None,
    state: State = None,
    budget: Budget = None,
    per: Annotated[Period | None, typer.Option(help="The budget's period, if not life.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the stored clients, the most suspicious first."""
    with _opened(saved, state, budget=budget, per=per) as watch:
        found = [watch.status(c) for c in _known(watch, clients or [])] or list(watch.statuses())
    alarms = sum(status.alarm for status in found)
    summary = f"{alarms:,} of {len(found):,} clients flagged."
    emit({"alarms": alarms, "clients": found}, [summary, *_listed(found)], as_json)


def accept(
    saved: Saved,
    clients: Annotated[list[str], typer.Argument(help="The clients that are normal.")],
    undo: Annotated[bool, typer.Option("--undo", help="Test them again instead.")] = False,
    state: State = None,
    as_json: JsonFlag = False,
) -> None:
    """Clear clients' alarms and never test them again. Their budgets still hold."""
    with _opened(saved, state) as watch:
        found = [watch.accept(client, undo=undo) for client in _known(watch, clients)]
    emit({"clients": found}, f"{'Testing' if undo else 'Accepted'} {_counted(found)}.", as_json)


def reset(
    saved: Saved,
    clients: Annotated[list[str] | None, typer.Argument(help="The clients to forget.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Forget every client.")] = False,
    state: State = None,
    as_json: JsonFlag = False,
) -> None:
    """Clear clients' alarms, notices, histories and spent budgets."""
    if everyone == bool(clients):
        raise InputError("Name the clients to reset, or pass --all, but not both.")
    with _opened(saved, state) as watch:
        names = _known(watch, clients or []) or [status.client for status in watch.statuses()]
        for name in names:
            watch.reset(name)
    emit({"reset": names}, f"Reset {_counted(names)}.", as_json)


def _opened(saved: Path, state: str | None, **options: Any) -> "Monitor":
    from chary import monitor

    options |= {"state": state} if state else {}
    return monitor.load(saved, create=False, **options)


def _known(watch: "Monitor", clients: list[str]) -> list[str]:
    if unknown := [client for client in clients if client not in watch]:
        raise InputError(f"The monitor has not seen the client {unknown[0]!r}.")
    return clients


def _counted(clients: list[Any]) -> str:
    return f"{len(clients):,} client{'s' * (len(clients) != 1)}"


def _listed(statuses: list["Status"]) -> list[str]:
    rows = []
    for status in nlargest(
        SHOWN, statuses, key=lambda s: (s.alarm, s.over_budget, bool(s.notices), s.evidence)
    ):
        fields = f" ({', '.join(status.fields)})" if status.fields else ""
        findings = [f"alarm at query {status.alarm_at}: {status.reason}{fields}"] * status.alarm
        findings += [f"paired with {status.partner!r}"] * (status.partner is not None)
        findings += ["over budget"] * status.over_budget + ["accepted"] * status.accepted
        findings += [f"notice: {notice}" for notice in status.notices]
        name = status.client.replace("\n", "\\n")
        rows.append([name, f"{status.queries:,}", f"{status.evidence:.2f}", "; ".join(findings)])
    more = [f"and {len(statuses) - SHOWN:,} more; --json lists all."] * (len(statuses) > SHOWN)
    return [*aligned(["client", "queries", "evidence", "finding"], rows), *more] if rows else []
