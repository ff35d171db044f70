"""Rows of text cells out of a delimited file or a workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

from chary.core.errors import InputError

Row = tuple[int, list[str]]  # its number in the file, and its cells

MAX_LINE_CHARACTERS = 16 << 20
MAX_UNPACKED_BYTES = 4 << 30
_SAMPLE_BYTES = 1 << 20
_FIRST_CELLS = re.compile(r"(?:[^;\t|]*+[;\t|]){40}|(?:[^,]*+,){40}(?!.*[;\t|])|.*")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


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
    else:
        dialect = Detector().detect(_outline(head), delimiters=[",", ";", "\t", "|"])
        separator = (dialect and dialect.delimiter) or ","

    def rows() -> Iterator[Row]:
        reader = csv.reader(
            chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{source}, row {start}: {error}. Is a quote left open?") from None

    return separator, rows()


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


def workbook_sheets(file: BinaryIO, source: str) -> dict[str, Iterator[Row]]:
    """The rows of each visible sheet, by its title."""
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some writers state a size that is too small
        values = enumerate(sheet.iter_rows(values_only=True), 1)
        while True:
            with reading_archive(source):
                number, cells = next(values, (0, ()))
            if not number:
                return
            yield number, ["" if cell is None else str(cell) for cell in cells]

    with reading_archive(source):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    return {sheet.title: rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
