"""Writing sheets, block by block, so that a large one is never held as text."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from chary.core import checks
from chary.core.errors import CharyError, InputError
from chary.core.files import atomic_write, refuse_existing
from chary.core.progress import track
from chary.core.tables import as_text_cell, stream_table, write_table
from chary.core.tables.sources import XLSX_COLUMNS, XLSX_ROWS
from chary.core.types import Indices
from chary.covert.designs.record import ID_COLUMN, PLACE_COLUMNS, Design, row_ids
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Codes, Factors
from chary.covert.space.levels import CHANGES_COLUMN
from chary.covert.space.rules import Space

FILE_TYPES = ("csv", "xlsx")
LAYOUTS = ("columns", "changes", "both")
REFERENCE_CODE = "REF"

_BLOCK_BYTES = 1 << 22
_LONGEST_CELL = 32_767  # Excel's limit


@dataclass(frozen=True)
class Sheet:
    """Rows with their ids and places, their recipes, and empty columns for the results."""

    path: Path
    factors: Factors
    leading: dict[str, list[str]]
    rows: Packed
    responses: Sequence[str]
    layout: str | None
    """None shows no recipe."""

    @property
    def lists_changes(self) -> bool:
        return self.layout in ("changes", "both")

    @property
    def columns(self) -> int:
        return len(self.factors) if self.layout in ("columns", "both") else 0

    @property
    def header(self) -> list[str]:
        changes = [CHANGES_COLUMN] if self.lists_changes else []
        return [*self.leading, *changes, *self.factors.names[: self.columns], *self.responses]

    def blocks(self, cell_bytes: int) -> Iterator[tuple[list[list[str]], Codes]]:
        """For each row of a block, its leading cells and the levels that get a column."""
        step = max(1, _BLOCK_BYTES // (cell_bytes * len(self.factors)))
        for start in track(range(0, len(self.rows), step), "Writing a sheet"):
            levels = self.factors.unpack(self.rows[start : start + step])
            leading = [cells[start : start + step] for cells in self.leading.values()]
            if self.lists_changes:
                leading.append([self.factors.changes(row) for row in levels])
            yield list(map(list, zip(*leading, strict=True))), levels[:, : self.columns]

    def check(self) -> None:
        """Refuse a sheet that a spreadsheet could not hold."""
        factors = self.factors
        if self.lists_changes:
            words = [*factors.names, *(str(v) for each in set(factors.levels) for v in each)]
            if any(";" in word for word in words):
                raise InputError("A list of changes cannot hold a name with a ';'. Rename it.")
            fullest = factors.unpack(self.rows[np.argsort(bits.weights(self.rows))[-20:]])
            if max(len(factors.changes(row)) for row in fullest) > 0.98 * _LONGEST_CELL:
                raise InputError(
                    'A row\'s changes would not fit in one cell. Use `layout="columns"`.'
                )
        too_large = len(self.header) > XLSX_COLUMNS or len(self.rows) >= XLSX_ROWS
        if self.path.suffix == ".xlsx" and too_large:
            raise InputError(
                f"An xlsx sheet holds {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns. Use CSV."
            )

    def is_written(self) -> bool:
        """Whether the file there is this sheet, filled in or not."""
        try:
            piece = next(iter(stream_table(self.path, expect=[ID_COLUMN])))
            return not set(self.leading[ID_COLUMN]).isdisjoint(piece.text(ID_COLUMN))
        except CharyError:
            return False

    def write(self, *, private: bool = False) -> None:
        refuse_existing(self.path)  # it may have been filled in
        if self.path.suffix.lower() != ".csv" or self.factors.sizes.max() > 2:
            write_table(self.path, self.header, _cells(self), private=private)
            return
        with atomic_write(self.path, secret=private, replace=False) as file:
            file.write(codecs.BOM_UTF8 + _line(self.header) + b"\r\n")
            file.writelines(_csv_rows(self))


def usual_layout(space: Space) -> str:
    """A few mutations among many are easier to read as a list."""
    return (
        "both"
        if space.mutational and (space.changes or space.candidates is not None)
        else "columns"
    )


def lab_sheets(
    study: Design, folder: Path, file_type: str, layout: str | None, batch: int
) -> Iterator[Sheet]:
    """One batch's sheets: one for each lab, or if blind one to make from and one to measure by."""
    checks.choice(file_type, "file_type", FILE_TYPES)
    layout = checks.choice(layout or usual_layout(study.space), "layout", LAYOUTS)
    for lab in range(study.labs):
        before, numbers = study.batch_rows(lab, batch)
        leading, rows = (
            {ID_COLUMN: row_ids(study.codes[lab], before, len(numbers))},
            study.rows[numbers],
        )
        for name, column in zip(PLACE_COLUMNS, study.places or (), strict=False):
            leading[name] = column[numbers].astype(str).tolist()
        ending = f"-{lab + 1}{f'-batch-{batch + 1}' if batch else ''}.{file_type}"
        if study.handling.blind:
            yield Sheet(folder / f"make{ending}", study.factors, leading, rows, (), layout)
            yield Sheet(
                folder / f"measure{ending}", study.factors, leading, rows, study.responses, None
            )
        else:
            yield Sheet(
                folder / f"lab{ending}", study.factors, leading, rows, study.responses, layout
            )


def reference_sheet(study: Design, path: Path, layout: str | None, numbers: Indices) -> Sheet:
    """A run of the reference rows, for the user to measure."""
    rows, layout = study.reference.rows[numbers], layout or usual_layout(study.space)
    ids = {ID_COLUMN: row_ids(REFERENCE_CODE, int(numbers[0]), len(rows))}
    return Sheet(path, study.factors, ids, rows, study.responses[:1], layout)


def _cells(sheet: Sheet) -> Iterator[list[object]]:
    factors = sheet.factors
    cells = np.array([level for levels in factors.levels for level in levels], object)
    starts = factors.starts[: sheet.columns]
    for leads, levels in sheet.blocks(8):
        for lead, row in zip(leads, cells[starts + levels], strict=True):
            yield [*lead, *row, *[None] * len(sheet.responses)]


def _csv_rows(sheet: Sheet) -> Iterator[bytes]:
    """Two-level rows as CSV, by array operations: cell by cell, 400 million would take minutes."""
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
