"""Writing tables in which no text can become a spreadsheet formula."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write
from chary.core.stored import protect_secret
from chary.core.tables.cells import FORMULA_STARTS, readings
from chary.core.tables.sources import XLSX_COLUMNS, XLSX_ROWS


@lru_cache(maxsize=1 << 16)
def as_text_cell(text: str) -> str:
    """`text` for a CSV cell, behind an apostrophe if it could start a formula.

    The reader takes the apostrophe off again. A number or a lone sign needs none.
    """
    risky = text.lstrip(" ").startswith(FORMULA_STARTS) and text not in "+-" and not readings(text)
    return "'" + text if risky else text


def write_table(
    path: StrPath,
    names: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    private: bool = False,
    before_publish: Callable[[], object] | None = None,
) -> None:
    """Stream rows to an xlsx, TSV or CSV file, by the ending of `path`. None and NaN are empty.

    `before_publish` runs once every row is written, and before the file takes its name.
    """
    ending = Path(path).suffix.lower()
    if ending in (".npz", ".xls", ".ods"):
        raise InputError(f"Cannot write {path}: the name must end in .csv, .tsv or .xlsx.")
    protect_secret(path)
    with atomic_write(path, secret=private, replace=True) as file:
        if ending == ".xlsx":
            file.write(_workbook(chain([names], rows)))
        else:
            # Without the byte order mark, Excel reads UTF-8 as a local code page.
            text = io.TextIOWrapper(file, "utf-8-sig", newline="")
            csv.writer(text, delimiter="\t" if ending == ".tsv" else ",").writerows(
                [as_text_cell(c) if isinstance(c, str) else c if c == c else None for c in row]
                for row in chain([names], rows)
            )
            text.detach()
        if before_publish:
            file.flush()
            before_publish()


def _workbook(rows: Iterable[Sequence[object]]) -> bytes:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    # In memory, since an archive that openpyxl fails to write would fail again when collected.
    book, archive = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet("Sheet1")
    sheet.freeze_panes = "A2"

    def stored(value: object) -> object:
        if not isinstance(value, str):
            return (
                None if value != value else value.item() if isinstance(value, np.generic) else value
            )
        if ILLEGAL_CHARACTERS_RE.search(value):
            raise InputError(f"An xlsx cell cannot hold the control character in {value[:40]!r}.")
        if not value.startswith("="):
            return value or None
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # openpyxl would store a formula
        return cell

    try:
        for number, row in enumerate(rows, 1):
            if number > XLSX_ROWS or len(row) > XLSX_COLUMNS:
                raise InputError(
                    f"An xlsx sheet holds {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns. Use CSV."
                )
            sheet.append([stored(value) for value in row])
    finally:
        book.save(archive)  # also removes openpyxl's temporary copy of the rows
    return archive.getvalue()
