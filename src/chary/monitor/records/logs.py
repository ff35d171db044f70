"""A log of queries, in pieces: JSON Lines, or any table."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.errors import InputError
from chary.core.files import StrPath, open_input
from chary.core.progress import track
from chary.core.tables import stream_table
from chary.core.tables.sources import text_lines
from chary.monitor.records.columns import Columns, RecordColumns, TableColumns
from chary.monitor.records.values import parse_json

PIECE_CHARACTERS = 4 << 20
SAMPLE_VALUES = 30_000_000
RUN = 200  # rows are sampled in runs, so that a record stays beside its edits
_CHARACTERS_PER_VALUE = 8
_THINNING = 0.8
_GOLDEN = (5**0.5 - 1) / 2  # the fractional parts of its multiples are evenly spread


class _Piece(NamedTuple):
    log: Columns
    lots: NDArray[np.floating]  # for each row, the least share of the log that includes it
    values_per_row: float

    def within(self, share: float) -> "_Piece":
        rows = np.flatnonzero(self.lots < share)
        return self._replace(log=self.log.take(rows), lots=self.lots[rows])


def stream_log(path: StrPath) -> Iterator[Columns]:
    return (log for log, _ in _sized_pieces(path))


def read_sample(path: StrPath) -> tuple[Columns, bool]:
    """As much of a log as a calibration holds in memory, and whether that is all of it.

    The rows come from all over, since a log may be sorted by customer or by class.
    """
    kept: list[_Piece] = []
    share, runs = 1.0, 0
    for log, values in track(_sized_pieces(path), "Reading"):
        while sum(len(each.log) * each.values_per_row for each in kept) >= SAMPLE_VALUES:
            share *= _THINNING
            kept = [each.within(share) for each in kept if (each.lots < share).any()]
        numbers = runs + 1 + np.arange(len(log)) // RUN
        runs, piece = int(numbers[-1]), _Piece(log, numbers * _GOLDEN % 1, values / len(log))
        kept.append(piece.within(share) if share < 1 else piece)
    require(kept, f"{path} is empty.")
    return type(kept[0].log).join([each.log for each in kept]), share == 1


def _sized_pieces(path: StrPath) -> Iterator[tuple[Columns, int]]:
    """Each piece, with about how many values it holds."""
    if _is_json(path):
        for records, characters in _json_pieces(path):
            yield RecordColumns(records, str(path)), characters // _CHARACTERS_PER_VALUE
    else:
        for table in stream_table(path):
            yield TableColumns(table), len(table) * len(table.names)


def _is_json(path: StrPath) -> bool:
    with open_input(path) as file:
        # Byte order marks and UTF-16's zero bytes are no part of the first character.
        start = file.read(4096).translate(None, b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    if start.startswith(b"[{"):
        raise InputError(f"{path} is one JSON array. Write one object a line (JSON Lines).")
    return start.startswith(b"{") or bool(start and Path(path).suffix in (".jsonl", ".ndjson"))


def _json_pieces(path: StrPath) -> Iterator[tuple[list[dict[str, Any]], int]]:
    records, characters = [], 0
    with open_input(path) as file:
        for number, line in enumerate(chain(text_lines(file, str(path)), [None]), 1):
            if line and (text := line.lstrip("\ufeff").strip()):
                try:
                    record = parse_json(text)
                    if not isinstance(record, dict):
                        raise ValueError("it holds another kind of value")
                except ValueError as error:
                    fault = getattr(error, "msg", error)
                    raise InputError(
                        f"{path}, line {number} is not a JSON object: {fault}. "
                        "Write one whole object a line."
                    ) from None
                records.append(record)
                characters += len(text)
            if records and (line is None or characters >= PIECE_CHARACTERS):
                yield records, characters
                records, characters = [], 0
