"""Replaying a log through a monitor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from chary.core.files import StrPath
from chary.core.progress import track
from chary.monitor.features.mapping import Roles, require_fields
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.records.logs import stream_log
from chary.monitor.watching.watch import BATCH, Monitor, Status

STRETCH = 4 * BATCH  # within so many rows, the order of different clients' queries is given up


@dataclass(frozen=True)
class Scan:
    queries: int
    clients: int  #: in the monitor's state afterwards
    flagged: list[Status]  #: the clients of the log that have an alarm or passed the budget


def scan(watch: Monitor, log: StrPath, *, client: str | None = None) -> Scan:
    """Observe every query in a JSON Lines, CSV, TSV, xlsx or npz log of any length."""
    mapping = watch.calibration.mapping
    roles, queries = replace(mapping.roles, client=client or mapping.roles.client), 0
    flagged: dict[str, Status] = {}
    for piece in track(stream_log(log), "Scanning"):
        if not queries:
            roles = Roles.find(piece, roles.client, roles.prediction)
            require_fields(piece, [roles.client or "client"])
            absent = [field.name for field in mapping.fields if field.name not in piece]
            # A JSON record may leave out a missing value; a table may not leave out a column.
            if not piece.sparse or len(absent) == len(mapping.fields):
                require_fields(piece, absent)
        piece = roles.queries(piece)
        predictions = as_predictions(roles.predictions(piece), len(piece))
        flagged |= replay(watch, roles.clients(piece), mapping.features(piece), predictions)
        queries += len(piece)
    return Scan(queries, sum(1 for _ in watch.statuses()), list(flagged.values()))


def replay(
    watch: Monitor, clients: Sequence[str], rows: NDArray[np.float32], predictions: NDArray[Any]
) -> dict[str, Status]:
    """Observe many clients' mingled queries, and return the clients that are flagged."""
    flagged = {}
    for start in range(0, len(rows), STRETCH):
        part = slice(start, start + STRETCH)
        queries = watch.calibration.prepare(rows[part], predictions[part])
        places = defaultdict(list)
        for place, client in enumerate(clients[part]):
            places[client].append(place)
        for client, own in places.items():
            status = watch._observe(client, queries.take(np.array(own)))
            if status.alarm or status.over_budget:
                flagged[client] = status
    return flagged
