"""Writing sheets into the folder that is sent to the labs, where no secret may lie."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from chary.core.errors import InputError
from chary.core.files import StrPath, refuse_existing
from chary.core.stored import kind_of
from chary.covert.designs.record import Design
from chary.covert.sheets.writing import FILE_TYPES, Sheet, lab_sheets

_MOST_FILES = 10_000


def keep_apart(secret: StrPath, folder: StrPath) -> None:
    if Path(secret).resolve().is_relative_to(Path(folder).resolve()):
        raise InputError(
            f"{secret} is secret, and would lie inside {folder}, the folder to be sent. "
            "Choose another place for one of them."
        )


def refuse_secrets_in(folder: Path) -> None:
    files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    for path in itertools.islice(files, _MOST_FILES):
        if path.is_file() and os.access(path, os.R_OK):
            with path.open("rb") as file:
                if (kind_of(file.read(64)) or "").startswith("covert-"):
                    keep_apart(path.parent.resolve() / path.name, folder)


def refuse_beside_sheets(study: Design, path: StrPath) -> None:
    """A new study file may not go where the study's own sheets are."""
    for folder, file_type in itertools.product(Path(path).resolve().parents, FILE_TYPES):
        sheet = next(lab_sheets(study, folder, file_type, None, 0)) if _has_sheets(folder) else None
        if sheet is not None and sheet.path.exists() and sheet.is_written():
            keep_apart(path, folder)


def _has_sheets(folder: Path) -> bool:
    names = (f"{name}-1.{ending}" for name in ("lab", "make") for ending in FILE_TYPES)
    return any(os.access(folder / name, os.F_OK) for name in names)


def unwritten(sheets: Iterable[Sheet]) -> list[Sheet]:
    """The sheets that an interrupted run left out. Every refusal comes before any writing."""
    listed = list(sheets)
    missing = [sheet for sheet in listed if not os.path.lexists(sheet.path)]
    for sheet in listed:
        sheet.check()
        if os.path.lexists(sheet.path) and not (missing and sheet.is_written()):
            refuse_existing(sheet.path)
    return missing
