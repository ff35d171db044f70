"""Rows of text cells out of a delimited file, and the checks on a zip archive."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

from chary.core.errors import InputError

Row = tuple[int, list[str]]  # its number in the file, and its cells

MAX_LINE_CHARACTERS = 16 << 20
MAX_UNPACKED_BYTES = 4 << 30
XLSX_ROWS, XLSX_COLUMNS = 1_048_576, 16_384
_SAMPLE_BYTES = 1 << 20
_COMMA_NUMBER = re.compile(r"\s*[+-]?[\d.]+,\d+([eE][+-]?\d+)?\s*")


def text_lines(file: BinaryIO, source: str) -> Iterator[str]:
    """The lines of a text file, each of bounded length, in the encoding that chardet names."""
    import chardet

    blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
    first = next(blocks, b"")
    # Plain ASCII tells nothing of how the accented letters further down are written.
    sample = next((block for block in chain([first], blocks) if not block.isascii()), first)
    # Numbers and repeats drown the few words from which a code page can be told.
    words = b" ".join(dict.fromkeys(re.findall(rb"[^\d,;\t\n]+", sample)))
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(words, encoding_era=era, max_bytes=len(words) + 1, prefer_superset=True)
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
        delimiter = separator
    else:
        delimiter = _separator(head) or "\x1f"
        # A single column has no separator, but has the custom of commas if it quotes its own.
        bare_commas = any("," in line and '"' not in line for line in head[1:])
        separator = delimiter.replace("\x1f", "" if bare_commas else ",")

    ended = True

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in chain(head, lines):
            ended = line.endswith(("\n", "\r"))
            yield line

    def rows() -> Iterator[Row]:
        reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True, strict=True)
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


def _separator(lines: list[str]) -> str | None:
    """The separator that gives the most rows one width, or None if the lines are one column."""
    text = re.sub(r'"[^"]*"', "text", "".join(lines))
    rows = [row for row in text.splitlines() if row.strip() and not row.startswith("# ")]
    best, most = None, 0
    for separator in "\t;|,":  # in a tie, commas are decimal marks or belong to the text
        counts = [row.count(separator) for row in rows]
        usual, votes = max(Counter(filter(None, counts)).items(), key=_votes, default=(0, 0))
        if votes > most:
            first = counts.index(usual)
            # Below a lone name, a separator may just be part of some cells.
            table = votes > max(1, 0.75 * (len(rows) - first))
            if counts[0] or (table and not _COMMA_NUMBER.fullmatch(rows[first])):
                best, most = separator, votes
    return best


def _votes(tally: tuple[int, int]) -> tuple[int, int]:
    return tally[1], tally[0]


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
        raise InputError(f"{source} cannot be read as a workbook or an npz file: {error}") from None
