"""A log of queries, in pieces: JSON Lines, or any table."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from chary.core.errors import InputError
from chary.core.files import StrPath, open_input
from chary.core.tables import Table, stream_table
from chary.core.tables.sources import text_lines
from chary.monitor.records.columns import Columns, RecordColumns, TableColumns
from chary.monitor.records.values import parse_json

PIECE_CHARACTERS = 4 << 20
HEAD_VALUES = 30_000_000
_CHARACTERS_PER_VALUE = 8


def stream_log(path: StrPath, expect: Sequence[str] = ()) -> Iterator[Columns]:
    if _is_json(path):
        return (RecordColumns(records, str(path)) for records, _ in _json_pieces(path))
    return map(TableColumns, stream_table(path, expect=expect))


def read_head(path: StrPath, expect: Sequence[str] = ()) -> tuple[Columns, bool]:
    """As much of a log as a calibration holds in memory, and whether that is all of it."""
    values = 0
    if _is_json(path):
        records: list[dict[str, Any]] = []
        for piece, characters in _json_pieces(path):
            if values >= HEAD_VALUES:
                return RecordColumns(records, str(path)), False
            records += piece
            values += characters // _CHARACTERS_PER_VALUE
        return RecordColumns(records, str(path)), True
    tables: list[Table] = []
    for table in stream_table(path, expect=expect):
        if values >= HEAD_VALUES:
            return TableColumns(Table.join(tables)), False
        tables.append(table)
        values += len(table) * len(table.names)
    return TableColumns(Table.join(tables)), True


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
