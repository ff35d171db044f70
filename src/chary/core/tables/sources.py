"""Rows of text cells out of a delimited file or a workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

from chary.core.errors import InputError
from chary.core.tables.cells import StoredNumber

Row = tuple[int, list[str]]  # its number in the file, and its cells

MAX_LINE_CHARACTERS = 16 << 20
MAX_UNPACKED_BYTES = 4 << 30
XLSX_ROWS, XLSX_COLUMNS = 1_048_576, 16_384
_SAMPLE_BYTES = 1 << 20
_FIRST_CELLS = re.compile(r"(?:[^;\t|]*+[;\t|]){40}|(?:[^,]*+,){40}(?!.*[;\t|])|.*")
_COMMA_NUMBER = re.compile(r"\s*[+-]?[\d.]+,\d+([eE][+-]?\d+)?\s*")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


class UnsavedFormula(InputError):
    """A workbook was written by a program that does not calculate."""


def text_lines(file: BinaryIO, source: str) -> Iterator[str]:
    """The lines of a text file in UTF-8, UTF-16 or Windows-1252, each of bounded length."""
    import chardet

    sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    file.seek(0)
    text = io.TextIOWrapper(file, found["encoding"] or "utf-8", newline="")
    try:
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(f"{source} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
            if "\0" in line:
                raise UnicodeError
            yield line
    except UnicodeError:
        raise InputError(
            f"{source} is not text in one encoding. Save it as CSV UTF-8 or as xlsx."
        ) from None


def delimited_rows(file: BinaryIO, source: str) -> tuple[str, Iterator[Row]]:
    """The separator of a text table, and its rows."""
    from clevercsv import Detector

    lines = text_lines(file, source)
    head: list[str] = []
    size = 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) >= 200 or (size > 20_000 and len(head) >= 12):
            break
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):
        separator, head[0] = declared[1], "\n"
    elif _is_column_of_decimal_commas(head):
        separator = ";"
    else:
        dialect = Detector().detect(_outline(head), delimiters=[",", ";", "\t", "|"])
        separator = (dialect and dialect.delimiter) or ","

    ended = True

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in chain(head, lines):
            ended = line.endswith(("\n", "\r"))
            yield line

    def rows() -> Iterator[Row]:
        reader = csv.reader(watched(), delimiter=separator, skipinitialspace=True, strict=True)
        start, width = 1, 0
        try:
            for cells in reader:
                if not ended and len(cells) < width and any(cells) and cells[0][:1] != "#":
                    raise InputError(
                        f"{source} seems cut short: its last row, {start}, has {len(cells)} of "
                        f"{width} cells. Get the whole file, or complete or remove that row."
                    )
                yield start, cells
                start, width = reader.line_num + 1, len(cells) or width
        except csv.Error as error:
            raise InputError(f"{source}, row {start}: {error}. Is a quote left open?") from None

    return separator, rows()


def _is_column_of_decimal_commas(lines: list[str]) -> bool:
    """Whether one name stands above numbers such as 1,5, which would pass for two cells."""
    with_commas = [line for line in lines if "," in line]
    return (
        bool(with_commas)
        and all(map(_COMMA_NUMBER.fullmatch, with_commas))
        and not re.search(r"[,;\t|#]", next(filter(str.strip, lines)))
    )


def _outline(lines: list[str]) -> str:
    """The lines without quoted text and cut to 40 cells, which makes sniffing quick."""
    text = re.sub(r'"[^"]*"', "text", "".join(lines))
    starts = (_FIRST_CELLS.match(line[:2000]) for line in text.splitlines() if line.strip())
    return "\n".join(start[0] for start in starts if start)


def check_archive(file: BinaryIO, source: str) -> list[str]:
    """The names in an xlsx or npz archive, unless it would unpack to more than the limit."""
    try:
        members = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError(f"{source} is damaged or truncated: it does not open.") from None
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise InputError(f"{source} is too large: it unpacks to over {MAX_UNPACKED_BYTES:,} bytes.")
    file.seek(0)
    return [member.filename for member in members]


@contextmanager
def reading_archive(source: str) -> Iterator[None]:
    """Blame the file for whatever its parser raises: zip, zlib and XML errors share no base."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{source} is damaged, or not an xlsx or npz file: {error}") from None


def _text(value: object) -> str:
    return StoredNumber(value) if isinstance(value, float) else str(value)


def workbook_sheets(file: BinaryIO, source: str) -> dict[str, Iterator[Row]]:
    """The rows of each visible sheet, by its title."""
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL

    @cache
    def book(*, values: bool) -> Any:
        return openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)

    def stored_rows(title: str, *, values: bool) -> Iterator[tuple[int, Any]]:
        sheet = book(values=values)[title]
        sheet.reset_dimensions()  # some writers state a size that is too small
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > XLSX_ROWS:
                raise InputError(f"{source} is too long: a sheet holds {XLSX_ROWS:,} rows.")
            if cells:
                yield number, cells

    def rows(title: str) -> Iterator[Row]:
        # Only a second reading tells a formula without a value from a formatted empty cell.
        stored, formulas = stored_rows(title, values=True), stored_rows(title, values=False)
        while True:
            with reading_archive(source):
                number, cells = next(stored, (0, ()))
                if not number:
                    return
                cells = [cell for cell in cells if cell is not EMPTY_CELL]
                if blank := [c for c in cells if c.value is None and c.data_type == "n"]:
                    written = next(row for at, row in formulas if at == number)
                    for cell in blank:
                        if written[cell.column - 1].data_type == "f":
                            raise UnsavedFormula(
                                f"{source}, sheet {title!r}: the formula in {cell.coordinate} has "
                                "no saved value. Open the file in a spreadsheet, and save it."
                            )
                texts = {c.column: _text(c.value) for c in cells if c.value is not None}
            yield number, [texts.get(column + 1, "") for column in range(max(texts, default=0))]

    with reading_archive(source):
        sheets = book(values=True).worksheets
    return {sheet.title: rows(sheet.title) for sheet in sheets if sheet.sheet_state == "visible"}
