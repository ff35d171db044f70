"""Rows of text cells out of a workbook."""

import re
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from chary.core.errors import InputError
from chary.core.tables.cells import StoredNumber
from chary.core.tables.sources import XLSX_COLUMNS, Row, reading_archive

# A formula that no value follows. The library reads such a cell as an empty one.
_UNSAVED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def workbook_sheets(file: BinaryIO, source: str) -> dict[str, Iterator[Row]]:
    """The rows of each visible sheet, by its title."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def rows(title: str) -> Iterator[Row]:
        with reading_archive(source):
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        if sheet.width > XLSX_COLUMNS:
            raise InputError(f"{source} is too wide: a sheet holds {XLSX_COLUMNS:,} columns.")
        if sheet.start is not None:
            for number, cells in enumerate(sheet.iter_rows(), 1):
                yield number, list(map(_text, cells))

    with reading_archive(source):
        _refuse_unsaved_formulas(file, source)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
    return {
        sheet.name: rows(sheet.name)
        for sheet in book.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    }


def _text(value: object) -> str:
    return StoredNumber(repr(value).removesuffix(".0")) if isinstance(value, float) else str(value)


def _refuse_unsaved_formulas(file: BinaryIO, source: str) -> None:
    archive = zipfile.ZipFile(file)
    for name in archive.namelist():
        sheet = archive.read(name) if name.startswith("xl/worksheets/") else b""
        if b"<f" in sheet and (found := _UNSAVED.search(sheet)):
            raise InputError(
                f"{source}: the formula in {found[1].decode()} has no saved value. "
                "Open the file in a spreadsheet, and save it."
            )
