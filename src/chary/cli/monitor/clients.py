"""The commands about clients: `scan`, `status` and `reset`."""

from dataclasses import asdict
from heapq import nlargest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import JsonFlag, aligned, comma_list, emit
from chary.cli.monitor.options import (
    ClientField,
    Log,
)
from chary.core.errors import InputError
from chary.core.files import refuse_overwriting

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

    refuse_overwriting([saved, log], [state])
    options: Any = {"state": state or ":memory:", "allow": comma_list(allow), "budget": budget}
    with monitor.load(saved, **options) as watch:
        found = monitor.scan(watch, log, client=client)
    summary = (
        f"{found.queries:,} queries; {len(found.flagged):,} of {found.clients:,} clients flagged."
    )
    emit(asdict(found), [summary, *_listed(found.flagged)], as_json)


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


def _opened(saved: Path, state: str | None, budget: int | None) -> "Monitor":
    from chary import monitor
    from chary.monitor.stores import is_redis
    from chary.monitor.watching.watch import default_state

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
