"""From a file as people save it to a `Table`: find the header, and skip what is not data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from statistics import median_low
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.errors import InputError, listing
from chary.core.files import StrPath, open_input
from chary.core.tables import sources
from chary.core.tables.cells import clean, is_plain_number, normal_name, readings
from chary.core.tables.sources import Row
from chary.core.tables.summaries import without_totals
from chary.core.tables.table import Table
from chary.core.tables.units import without_units
from chary.core.tables.workbooks import workbook_sheets

MAX_COLUMNS = 200_000
MAX_CELLS = 200_000_000
HEADER_ROWS = 50
_CHUNK_CELLS = 1 << 20
_LEAST_ROWS = 64


def read_table(
    path: StrPath, *, expect: Sequence[str] = (), names: Sequence[str] | None = None
) -> Table:
    """Read a whole table of at least one row.

    The header is the first row that holds the names in `expect`, so pass those you know. `names`
    gives the columns of a file that has no header.
    """
    parts, cells = [], 0
    for part in stream_table(path, expect=expect, names=names):
        parts.append(part)
        cells += len(part) * len(part.names)
        if cells > MAX_CELLS:
            raise InputError(f"{path} is too large: the limit is {MAX_CELLS:,} cells.")
    return Table.join(parts)


def stream_table(
    path: StrPath, *, expect: Sequence[str] = (), names: Sequence[str] | None = None
) -> Iterator[Table]:
    """Like `read_table`, in pieces of about a million cells, for a file of any length."""
    source = str(path)
    with open_input(path) as file:
        require(file.seekable(), f"Cannot read {path}: it is a pipe. Save it to a file first.")
        zipped = file.read(4) == b"PK\x03\x04"
        file.seek(0)
        if not zipped:
            separator, rows = sources.delimited_rows(file, source)
            header, rows = _find_header(rows, source, expect, names)
            yield from _pieces(header, rows, source, separator)
        elif all(name.endswith(".npy") for name in sources.check_archive(file, source)):
            yield _array_table(read_arrays(path), source, expect)
        else:
            header, rows = _choose_sheet(file, source, expect, names)
            yield from _pieces(header, rows, source, "")


def read_arrays(path: StrPath) -> dict[str, NDArray[Any]]:
    """The arrays of an npz file, by name. Pickled objects are refused."""
    with open_input(path) as file:
        members = sources.check_archive(file, str(path))
        if not members or not all(name.endswith(".npy") for name in members):
            raise InputError(f"{path} is not an npz file of arrays. Write it with numpy.savez.")
        with sources.reading_archive(str(path)), np.load(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}


def _array_table(arrays: dict[str, NDArray[Any]], source: str, expect: Sequence[str]) -> Table:
    """A vector is a column, and an array `x` of more dimensions is the columns x0, x1, ..."""
    lengths = {len(array) for array in arrays.values() if array.ndim}
    if len(lengths) != 1 or 0 in lengths:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The arrays in {source} need one length, and not zero: {shapes}.")
    # Numbers stay as compact as the file had them, but each row and each text costs more.
    texts = sum(array.size for array in arrays.values() if array.dtype.kind not in "biuf")
    if max(texts, *lengths) > MAX_CELLS:
        raise InputError(f"{source} is too large: the limit is {MAX_CELLS:,} rows or text cells.")
    names: list[str] = []
    columns: list[NDArray[Any]] = []
    for name, array in arrays.items():
        if array.ndim:
            if not array.nbytes or array.dtype.kind == "V":
                raise InputError(f"The array {name!r} in {source} holds no plain numbers or text.")
            flat = array.reshape(len(array), -1)
            _check_width(len(names) + flat.shape[1], source)
            names += [name] if array.ndim == 1 else [f"{name}{i}" for i in range(flat.shape[1])]
            if flat.dtype.kind not in "biuf":
                with sources.reading_archive(source):  # bytes may not be ASCII
                    flat = flat.astype(str).astype(object)
            columns += list(flat.T)
    table = Table(source, tuple(names), tuple(columns), np.arange(1, lengths.pop() + 1))
    for name in expect:
        table.index(name)
    return table


def _choose_sheet(
    file: BinaryIO, source: str, expect: Sequence[str], names: Sequence[str] | None
) -> tuple[list[str], Iterator[Row]]:
    tables, faults = {}, []
    for title, rows in workbook_sheets(file, source).items():
        try:
            tables[title] = _find_header(rows, source, expect, names)
        except InputError as fault:
            faults.append(fault)
    # A sheet of one column beside a wider one is a cover page or notes.
    tables = {title: table for title, table in tables.items() if len(table[0]) > 1} or tables
    if len(tables) > 1:
        raise InputError(
            f"{source} has a table on each of the sheets {listing(list(tables))}. "
            "Save the one to read as a file of its own."
        )
    if not tables:
        raise faults[0] if faults else InputError(f"{source} has no visible sheet.")
    return tables.popitem()[1]


def _find_header(
    rows: Iterator[Row], source: str, expect: Sequence[str], names: Sequence[str] | None
) -> tuple[list[str], Iterator[Row]]:
    """The header's cells and the rows below it. Title rows above it are dropped."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    head = []
    for row in islice(rows, HEADER_ROWS):
        _check_width(len(row[1]), source)
        head.append(row)
    if not head:
        raise InputError(f"{source} is empty.")
    filled = [[i for i, cell in enumerate(cells) if cell.strip()] for _, cells in head]
    start = _first_full_row(filled)
    if start and filled[start - 1] == [1] and any(map(readings, head[start][1])):
        start -= 1  # the header of one column beside an index
    if names is not None:
        found = max(row[-1] + 1 for row in filled[start:])
        if found > len(names) or max(len(cells) for _, cells in head) < len(names):
            raise InputError(f"{source} has {found} columns, but {len(names)} names were given.")
        header = list(names)
        start += list(map(normal_name, head[start][1])) == list(map(normal_name, names))
    else:
        wanted = set(map(normal_name, expect))
        holders = (i for i, (_, cells) in enumerate(head) if wanted <= set(map(normal_name, cells)))
        start = next(holders, start) if wanted else start
        header = head[start][1]
        if not wanted:
            _refuse_data_as_header(header, source)
        start += 1
    present = set(map(normal_name, header))
    if absent := [name for name in expect if normal_name(name) not in present]:
        raise InputError(
            f"{source} has no column {listing(absent)}. "
            f"Its columns are {listing([clean(cell) for cell in header])}."
        )
    return header, chain(head[start:], rows)


def _first_full_row(filled: list[list[int]]) -> int:
    """Given which cells of each row are filled, the first row that is not a title.

    A header reaches as far right as the data, and may lack one name, above an index column.
    """
    data = filled[len(filled) // 2 :]
    count, last = median_low(map(len, data)), median_low(row[-1] for row in data)
    least = max(count - 1, min(count, 2))
    return next((i for i, row in enumerate(filled) if len(row) >= least and row[-1] >= last), 0)


def _refuse_data_as_header(header: list[str], source: str) -> None:
    numbers = [float(cell) for cell in map(clean, header) if is_plain_number(cell)]
    # Rising whole numbers are names: positions, years.
    if not all(a < b and b.is_integer() for a, b in pairwise(numbers)) or (
        len(numbers) == 1 and (len(header) == 1 or not numbers[0].is_integer())
    ):
        raise InputError(
            f"{source} seems to have no header: its first row is {listing(header, 4)}. "
            "Add a row of column names."
        )


def _check_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} is too wide: the limit is {MAX_COLUMNS:,} columns.")


def _is_comment(cells: list[str], width: int, separator: str) -> bool:
    alone = len(cells) == 1 if separator else not any(cells[1:])
    return (alone and width > 1) or (cells[0].startswith("# ") and len(cells) != width)


def _pieces(header: list[str], rows: Iterator[Row], source: str, separator: str) -> Iterator[Table]:
    width = len(header)
    kept = [i for i, name in enumerate(header) if clean(name)]
    names = tuple(map(clean, header))

    def fitted() -> Iterator[Row]:
        for line, cells in rows:
            if cells[0].startswith("#") and _is_comment(cells, width, separator):
                continue
            if len(cells) != width:
                if any(map(str.strip, cells[width:])) or len(cells) == 1 < width - 1:
                    raise InputError(
                        f"{source}, row {line} has {len(cells)} cells, but the header has {width}. "
                        f"Remove it if it is a note, or put quotes around cells that hold "
                        f"{separator!r}."
                    )
                cells = (cells + [""] * width)[:width]
            if cells != header or width == 1:  # files that were joined repeat their header
                yield line, cells

    data, size = fitted(), max(2, _CHUNK_CELLS // width)
    following, top = list(islice(data, 1)), None
    if not following:
        raise InputError(f"{source} has a header but no rows.")
    while following:
        # One flat list: keeping a list for each row would busy the garbage collector.
        lines, flat = [], []
        for line, cells in chain(following, islice(data, max(0, size - len(following)))):
            lines.append(line)
            flat += cells
        # A few last rows join this piece, so that totals have records to be compared with.
        following = list(islice(data, _LEAST_ROWS))
        if len(following) < _LEAST_ROWS:
            lines += [line for line, _ in following]
            flat += chain.from_iterable(cells for _, cells in following)
            following = []
        grid = np.fromiter(flat, object, len(flat)).reshape(-1, width)
        piece = Table(source, names, tuple(grid.T), np.array(lines), separator, top)
        if top is None:
            piece = without_units(piece)
        piece = without_totals(piece, first=top is None, last=not following)
        top = top or (piece.head if following else None)
        if len(kept) < width:  # copies, so that unnamed columns do not stay in memory
            columns = tuple(piece.columns[i].copy() for i in kept)
            piece = replace(piece, names=tuple(filter(None, names)), columns=columns)
        yield piece
