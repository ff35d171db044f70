"""Reading filled sheets back, as labs really return them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import Table, is_missing, normal_name
from chary.core.tables.cells import clean
from chary.core.types import Floats
from chary.covert.designs.record import CODE_LENGTH, CODE_LETTERS, ID_COLUMN, Design
from chary.covert.sheets.results import Results, as_numbers
from chary.covert.sheets.writing import REFERENCE_CODE
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors
from chary.covert.space.levels import LevelReader, locate, pieces

Numbers = NDArray[np.intp]
Sheets = Mapping[str, NDArray[np.integer]]
"""For each sheet's code, the numbers of the rows that it lists."""

_ID = re.compile(r"([A-Z]+)[-–_ ]?(\d{1,9})", re.ASCII)
_LIMIT = re.compile(r"(<=?|≤)|(>=?|≥)")
_WORDS = {"failed": "", "fail": "", "error": "", "yes": "1", "true": "1", "no": "0", "false": "0"}


def read_sheets(
    study: Design, paths: Sequence[StrPath], responses: Sequence[str], plate: str | None
) -> dict[str, Results]:
    if not paths or isinstance(paths, str):
        raise InputError("Give the filled sheets as a list of files.")
    sheets = dict(zip(study.codes, study.sheet_rows, strict=True))
    # The checks go by the first response's name, which another letter case must not hide.
    designed = {normal_name(name): name for name in study.responses}
    responses = [designed.get(normal_name(name), name) for name in responses]
    wanted = [*responses, *([plate] if plate else [])]
    files = [_read(path, study.factors, study.rows, sheets, wanted) for path in paths]
    rows = np.concatenate([np.empty(0, np.intp), *(numbers for numbers, _ in files)])
    sheet_of = 256 * study.lab_of.astype(np.intp) + study.batch_of
    for absent in np.setdiff1d(sheet_of, sheet_of[rows]).tolist():
        lab, batch = divmod(absent, 256)
        which = f" of batch {batch + 1}" if study.batches > 1 else ""
        raise InputError(
            f"Lab {lab + 1}'s sheet{which} is missing: no file has its ids, such as "
            f"{study.row_id(study.batch_rows(lab, batch)[1][0])}. "
            "If that lab returned nothing, give its empty sheet."
        )
    return {name: _merge_repeats(name, len(study.rows), files, plate) for name in responses}


def read_reference(study: Design, paths: Sequence[StrPath]) -> Floats:
    """The user's own results for the reference rows that `design` and `extend` drew."""
    response, count = study.responses[0], len(study.reference.rows)
    sheets = {REFERENCE_CODE: np.arange(count)}
    files = [_read(path, study.factors, study.reference.rows, sheets, [response]) for path in paths]
    return _merge_repeats(response, count, files, None).values


def read_measured(data: Any, factors: Factors, response: str) -> tuple[Packed, Results]:
    """Rows with their results: a pair of the two, or a table or file with a `response` column."""
    if isinstance(data, tuple) and len(data) == 2:
        rows = factors.pack(locate(factors, data[0]))
        return rows, listed_results(data[1], response, len(rows))
    blocks, kept = [], []
    for reader, piece, table in _pieces(data, factors, [response]):
        blocks.append(factors.pack(reader.read(piece)))
        kept.append(table)
    return np.concatenate(blocks), column_results(Table.join(kept), response)


def responses_in(path: StrPath, responses: Sequence[str]) -> list[str]:
    """Those of the `responses` that a file has a column for, or the first if it has none."""
    piece = next(iter(pieces(path)))
    return [name for name in responses if name in piece] or [responses[0]]


def listed_results(given: Any, response: str, count: int) -> Results:
    values = as_numbers(given, "results")
    if values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"Each of the {count:,} rows needs one result, but they have the shape {values.shape}."
        )
    return Results(response, values.ravel(), np.zeros(count, np.int8))


def column_results(table: Table, response: str) -> Results:
    return Results(response, *_values(table, response))


def _pieces(
    data: Any, factors: Factors, columns: Sequence[str]
) -> Iterator[tuple[LevelReader, Table, Table]]:
    """Each piece, with its `columns` apart. Names are looked up once: a sheet may have 100,000."""
    reader = None
    for piece in pieces(data, columns):
        if reader is None:
            reader, first = LevelReader(factors, piece), piece.select(columns)
            positions = list(map(piece.index, columns))
        cells = tuple(piece.columns[at].copy() for at in positions)
        yield reader, piece, replace(first, columns=cells, lines=piece.lines)


def _read(
    path: StrPath, factors: Factors, rows: Packed, sheets: Sheets, columns: Sequence[str]
) -> tuple[Numbers, Table]:
    """The number of each row of a file, and its cells in `columns`."""
    numbers, tables = [], []
    columns = list(dict.fromkeys([ID_COLUMN, *columns]))
    for reader, piece, table in _pieces(path, factors, columns):
        # A row with neither an id nor a result is a note.
        pairs = zip(*map(table.text, columns[:2]), strict=True)
        filled = np.flatnonzero([not all(map(is_missing, cells)) for cells in pairs])
        table = table.take(filled)
        numbers.append(_identify(table, sheets))
        reader.check(piece, filled, factors.unpack(rows[numbers[-1]]))
        tables.append(table)
    return np.concatenate(numbers), Table.join(tables)


def _identify(table: Table, sheets: Sheets) -> Numbers:
    numbers = np.empty(len(table), np.intp)
    for row, text in enumerate(table.text(ID_COLUMN)):
        match = _ID.fullmatch(text.upper())
        code, position = (match[1], int(match[2])) if match else ("", 0)
        if 1 <= position <= len(sheets.get(code, ())):
            numbers[row] = sheets[code][position - 1]
            continue
        if code == REFERENCE_CODE and code not in sheets:
            fault = "is of a reference row. Give that file as the reference, not as a sheet"
        elif code not in sheets and re.fullmatch(f"[{CODE_LETTERS}]{{{CODE_LENGTH}}}", code):
            fault = f"is from another study or sheet. Here ids start with {' or '.join(sheets)}"
        else:
            fault = "is unknown. Restore it, or delete the row if it is not one of the study's"
        raise InputError(f"{table.where(row)}: the id {text[:40]!r} {fault}.")
    return numbers


def _values(table: Table, response: str) -> tuple[Floats, NDArray[np.int8]]:
    """A column's numbers, and which of them are limits such as "<0.1"."""
    sides = np.zeros(len(table), np.int8)
    if table.raw(response).dtype != object:
        return table.numbers(response), sides
    cells = table.text(response)
    for row, cell in enumerate(cells):
        if limit := _LIMIT.match(cell):
            cells[row], sides[row] = clean(cell[limit.end() :]), -1 if limit[1] else 1
        else:
            cells[row] = _WORDS.get(cell.casefold(), cell)
    return table.numbers(response, cells), sides


def _merge_repeats(
    response: str, count: int, files: Sequence[tuple[Numbers, Table]], plate: str | None
) -> Results:
    """A row that was run again gets the mean of its results, or the majority of two-valued ones."""
    parsed = [(numbers, *_values(table, response)) for numbers, table in files]
    rows, values, sides = map(np.concatenate, zip(*parsed, strict=True))
    done = ~np.isnan(values)
    rows, values, sides = rows[done], values[done], sides[done]
    runs = np.bincount(rows, minlength=count)
    first = np.full(count, np.nan)
    first[rows] = values
    # As a correction to one run, the mean of equal runs is exactly that run.
    merged = first + np.bincount(rows, values - first[rows], count) / np.maximum(runs, 1)
    levels = np.unique(values)
    if len(levels) == 2 and not sides.any():
        middle = levels.mean()
        merged = np.select([merged < middle, merged > middle], levels, np.nan)
    side = np.trunc(np.bincount(rows, sides, count) / np.maximum(runs, 1)).astype(np.int8)
    if not plate:
        return Results(response, merged, side)
    plates = [label for _, table in files for label in table.text(plate)]
    ran_on: list[set[str]] = [set() for _ in range(count)]
    for row, label in zip(rows.tolist(), np.array(plates)[done].tolist(), strict=True):
        ran_on[row].add(label.casefold())
    return Results(response, merged, side, np.array([" + ".join(sorted(on)) for on in ran_on]))
