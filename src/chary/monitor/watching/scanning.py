"""Replaying a log through a monitor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from chary.core.categories import distinct
from chary.core.files import StrPath
from chary.core.progress import track
from chary.monitor.features.queries import Queries, take
from chary.monitor.features.roles import CLIENT_NAMES, Roles, require_fields, usual_field
from chary.monitor.records.logs import stream_log
from chary.monitor.watching.status import Status
from chary.monitor.watching.watch import BATCH, Monitor

#: So many values are gathered and sorted by client, since a batch costs little more than a query.
STRETCH_VALUES = 30_000_000
STRETCH_ROWS = 250_000
PAIRED_ROWS = 4 * BATCH  # the test across accounts needs their order kept more closely

Piece = tuple[Sequence[str], Queries]


@dataclass(frozen=True)
class Scan:
    """What `scan` found.

    Args:
        queries: How many the log holds.
        clients: How many the monitor's state holds afterwards.
        flagged: The clients of the log that have an alarm or passed the budget.
        noticed: Those that have a notice.
    """

    queries: int
    clients: int
    flagged: list[Status]
    noticed: Sequence[Status] = ()


def scan(watch: Monitor, log: StrPath, *, client: str | None = None) -> Scan:
    """Observe every query in a log of any length.

    Args:
        watch: The monitor, whose state takes the queries in.
        log: A JSON Lines, CSV, TSV, xlsx or npz file with the fields of the calibration.
        client: The field with the client's id, if it differs from the calibration's.
    """
    made, queries = watch.calibration, 0
    mapping = made.mapping

    def pieces() -> Iterator[Piece]:
        nonlocal queries
        roles = replace(mapping.roles, client=client or mapping.roles.client)
        for piece in track(stream_log(log), "Scanning"):
            if not queries:
                logged = any(name in piece for name in roles.prediction)
                usual = roles.client or usual_field(piece, CLIENT_NAMES)
                roles = Roles(usual, roles.prediction * logged)
                require_fields(piece, [roles.client or "client", *roles.prediction])
                absent = [field.name for field in mapping.fields if field.name not in piece]
                # A JSON record may leave out a missing value; a table may not leave out a column.
                if not piece.sparse or len(absent) == len(mapping.fields):
                    require_fields(piece, absent)
            piece = roles.queries(piece)
            queries += len(piece)
            if len(piece):
                inputs = watch._features(piece)
                yield roles.clients(piece), made.prepare(inputs, roles.predictions(piece))

    found = replay(watch, pieces()).values()
    flagged = [status for status in found if status.alarm or status.over_budget]
    noticed = tuple(status for status in found if status.notices)
    return Scan(queries, sum(1 for _ in watch.statuses()), flagged, noticed)


def replay(watch: Monitor, pieces: Iterable[Piece]) -> dict[str, Status]:
    """Observe many clients' mingled queries, and return the clients that there is news of."""
    detector, found = watch.calibration.detector, {}
    most = min(STRETCH_ROWS, max(BATCH, STRETCH_VALUES // watch.calibration.mapping.width))
    for clients, queries in _stretches(pieces, most):
        names, owners = distinct(clients)
        span = PAIRED_ROWS if getattr(detector, "sketcher", None) else len(owners)
        order = np.lexsort((owners, np.arange(len(owners)) // span))
        for start in range(0, len(order), BATCH):
            batch = take(queries, order[start : start + BATCH])
            scored, stop = detector.score(batch), 0
            for owner, rows in groupby(owners[order[start : start + BATCH]].tolist()):
                own = slice(stop, stop := stop + len(list(rows)))
                status = watch._record(names[owner], batch.gaps[own], take(scored, own))
                if status.alarm or status.over_budget or status.notices or status.client in found:
                    found[status.client] = status
    return found


def _stretches(pieces: Iterable[Piece], rows: int) -> Iterator[Piece]:
    clients: list[str] = []
    batches: list[Queries] = []
    for names, queries in pieces:
        clients += names
        batches.append(queries)
        if len(clients) >= rows:
            yield clients, _joined(batches)
            clients, batches = [], []
    if clients:
        yield clients, _joined(batches)


def _joined(batches: list[Queries]) -> Queries:
    columns = zip(*batches, strict=True)
    return Queries._make(None if c[0] is None else np.concatenate(c) for c in columns)
