"""Writing sheets, block by block, so that a large one is never held as text."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.files import atomic_write, refuse_existing
from chary.core.progress import track
from chary.core.tables import as_text_cell, write_table
from chary.core.tables.sources import XLSX_COLUMNS, XLSX_ROWS
from chary.covert.planning.request import MAX_LABS
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors
from chary.covert.studies.study import CHANGES_COLUMN, ID_COLUMN, Study

FILE_TYPES = ("csv", "xlsx")
LAYOUTS = ("columns", "changes", "both")
REFERENCE_CODE = "REF"

_BLOCK_BYTES = 1 << 22
_LONGEST_CELL = 32_767  # Excel's limit


@dataclass(frozen=True)
class Sheet:
    """Rows whose ids are `code`-1, `code`-2 and so on, with empty columns for the results."""

    factors: Factors
    code: str
    rows: Packed
    responses: Sequence[str]
    layout: str

    @property
    def header(self) -> list[str]:
        changes = [] if self.layout == "columns" else [CHANGES_COLUMN]
        columns = () if self.layout == "changes" else self.factors.names
        return [ID_COLUMN, *changes, *columns, *self.responses]

    def blocks(self, cell_bytes: int) -> Iterator[tuple[list[list[str]], NDArray[np.uint8]]]:
        """For each row of a block, its leading cells and the levels that get a column."""
        step = max(1, _BLOCK_BYTES // (cell_bytes * len(self.factors)))
        digits = len(str(len(self.rows)))
        for start in track(range(0, len(self.rows), step), "Writing a sheet"):
            levels = bits.unpack(self.rows[start : start + step], len(self.factors))
            leads = [[f"{self.code}-{start + row + 1:0{digits}}"] for row in range(len(levels))]
            if self.layout != "columns":
                for lead, row in zip(leads, levels, strict=True):
                    lead.append(self.factors.changes(np.flatnonzero(row).tolist()))
            yield leads, levels[:, : 0 if self.layout == "changes" else None]


def sheet_paths(
    factors: Factors, labs: int, folder: Path, file_type: str, layout: str
) -> list[Path]:
    """Where the sheets will go, if these factors can be written in this form."""
    if file_type not in FILE_TYPES or layout not in LAYOUTS:
        raise InputError(
            f"A sheet's format is {' or '.join(FILE_TYPES)}, and its layout {' or '.join(LAYOUTS)}."
        )
    if layout != "columns" and any(";" in name for name in factors.names):
        raise InputError("A list of changes cannot hold a factor name with a ';'. Rename it.")
    return [folder / f"lab-{lab + 1}.{file_type}" for lab in range(min(labs, MAX_LABS))]


def check_sheets(study: Study, file_type: str, layout: str) -> None:
    """Refuse sheets that a spreadsheet could not hold."""
    longest = sorted((len(name) + 2 for name in study.factors.names), reverse=True)
    if layout != "columns" and sum(longest[: bits.weights(study.rows).max()]) > _LONGEST_CELL:
        raise InputError("A row's changes would not fit in one cell. Use the columns layout.")
    columns = len(Sheet(study.factors, "", study.rows, study.responses, layout).header)
    if file_type == "xlsx" and (columns > XLSX_COLUMNS or len(study.sheet_rows[0]) >= XLSX_ROWS):
        raise InputError(
            f"An xlsx sheet holds {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns. Use CSV."
        )


def write_sheets(study: Study, folder: Path, file_type: str, layout: str) -> list[Path]:
    paths = sheet_paths(study.factors, study.labs, folder, file_type, layout)
    check_sheets(study, file_type, layout)
    for path in paths:
        refuse_existing(path)  # it may have been filled in
    for path, code, rows in zip(paths, study.codes, study.sheet_rows, strict=True):
        _write(Sheet(study.factors, code, study.rows[rows], study.responses, layout), path, False)
    return paths


def write_reference(study: Study, path: Path, layout: str) -> None:
    """Write the rows that the user measures, for the user's eyes only."""
    refuse_existing(path)
    sheet = Sheet(study.factors, REFERENCE_CODE, study.reference.rows, study.responses[:1], layout)
    _write(sheet, path, True)


def _write(sheet: Sheet, path: Path, private: bool) -> None:
    if path.suffix.lower() != ".csv":
        write_table(path, sheet.header, _cells(sheet), private=private)
        return
    with atomic_write(path, secret=private, replace=False) as file:
        file.write(codecs.BOM_UTF8 + _line(sheet.header) + b"\r\n")
        file.writelines(_csv_rows(sheet))


def _cells(sheet: Sheet) -> Iterator[list[object]]:
    names = zip(sheet.factors.off, sheet.factors.on, strict=True)
    cells = np.array([[int(n) if n in ("0", "1") else n for n in pair] for pair in names], object)
    for leads, levels in sheet.blocks(8):
        for lead, row in zip(leads, cells[np.arange(levels.shape[1]), levels], strict=True):
            yield [*lead, *row]


def _csv_rows(sheet: Sheet) -> Iterator[bytes]:
    """The rows as CSV, by array operations: cell by cell, 400 million would take minutes."""
    off, on = (
        np.array([b"," + _line([name]) for name in names])
        for names in (sheet.factors.off, sheet.factors.on)
    )
    ending = b"," * len(sheet.responses) + b"\r\n"
    size = max(off.itemsize, on.itemsize)
    off, on = (cells.astype(f"S{size}")[:, None].view(np.uint8) for cells in (off, on))
    for leads, levels in sheet.blocks(size):
        columns = levels.shape[1]
        text = np.repeat(levels, size, axis=1)
        text *= (on ^ off)[:columns].ravel()
        text ^= off[:columns].ravel()
        for lead, row in zip(leads, text, strict=True):
            yield _line(lead) + row.tobytes().replace(b"\0", b"") + ending


def _line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(map(as_text_cell, cells))
    return text.getvalue().encode()
