"""A study on disk: the secret file, the labs' folder and the reference sheet, kept in step."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chary.core.errors import InputError
from chary.core.files import StrPath, refuse_existing
from chary.covert.designs.ledger import Ledger
from chary.covert.sheets.writing import reference_sheet
from chary.covert.space.defining import SpaceSpec
from chary.covert.studies import folders
from chary.covert.studies.designing import design
from chary.covert.studies.study import Study


@dataclass(frozen=True)
class Written:
    """A study, and the files that it now has.

    Args:
        study: The study as it was saved.
        rows: Each sheet, with its number of rows.
        reference: The sheet of the batch's reference rows that are yet to be measured.
        to_measure: Its number of rows.
        resumed: Whether an earlier, interrupted run had drawn the rows.
    """

    study: Study
    rows: dict[Path, int]
    reference: Path | None = None
    to_measure: int = 0
    resumed: bool = False


@dataclass(frozen=True)
class StudyFiles:
    """Where a study's files go. Each method can be run again to finish an interrupted run.

    Args:
        path: The secret study file.
        folder: The folder for the labs' sheets. No secret may lie in it.
        file_type: As for `Study.write_sheets`.
        layout: As for `Study.write_sheets`.
    """

    path: StrPath
    folder: StrPath
    file_type: str = "csv"
    layout: str | None = None

    def __post_init__(self) -> None:
        folders.keep_apart(self.path, self.folder)

    def design(
        self,
        factors: SpaceSpec,
        budget: int | None = None,
        *,
        dry_run: bool = False,
        **keywords: Any,
    ) -> Written:
        """Design a study, and write its files.

        Args:
            factors: As for `covert.design`.
            budget: As for `covert.design`.
            dry_run: Make every check, but write nothing and spend no reference row.
            **keywords: As for `covert.design`.
        """
        ledger, reference = Ledger(keywords.pop("ledger", None)), keywords.get("reference")
        for secret in [ledger.path] * bool(reference) + [reference]:
            if isinstance(secret, str | os.PathLike):
                folders.keep_apart(secret, self.folder)
        # Every refusal comes before the real design, which spends reference rows.
        resuming = os.path.lexists(self.path) and not dry_run
        # An interrupted run has spent its rows already, so its twin gets a ledger with none.
        record = Ledger(Path(self.path, "none") if resuming else ledger.path, dry_run=True)
        trial = design(factors, budget, ledger=record, **keywords)
        sheets = trial.planned_sheets(self.folder, self.file_type, self.layout, None)
        for sheet in sheets:
            sheet.check()
        if dry_run:
            return Written(trial, {})
        if resuming:
            return self._resume(trial)
        for path in [*(sheet.path for sheet in sheets), self._reference_path(1)]:
            refuse_existing(path)
        study = design(factors, budget, ledger=ledger, **keywords) if reference else trial
        study.save(self.path)
        return self._write(study, None)

    def _resume(self, trial: Study) -> Written:
        study = Study.load(self.path)
        sheets = study.planned_sheets(self.folder, self.file_type, self.layout, None)
        if _asked(study) != _asked(trial) or all(sheet.path.exists() for sheet in sheets):
            refuse_existing(self.path)
        return replace(self._write(study, None), resumed=True)

    def sheets(self, batch: int | None = None) -> Written:
        """Write the saved study's sheets again, or those that are missing.

        Args:
            batch: Which batch, counted from 1. By default, the last.
        """
        return self._write(Study.load(self.path), batch)

    def extend(
        self, budget: int, *, canaries: int | None = None, ledger: StrPath | None = None
    ) -> Written:
        """Add a batch to the saved study, and write its sheets.

        Args:
            budget: How many rows to add, over all labs.
            canaries: As for `Study.extend`.
            ledger: As for `Study.extend`.
        """
        study = Study.load(self.path)
        if canaries or study.reference.canaries:
            folders.keep_apart(Ledger(ledger).path, self.folder)
            refuse_existing(self._reference_path(study.batches + 1))
        study = study.extend(budget, canaries=canaries, ledger=ledger)
        folders.unwritten(study.planned_sheets(self.folder, self.file_type, self.layout, None))
        study.save(self.path, replace=True)
        try:
            return self._write(study, None)
        except InputError as error:
            raise InputError(
                f"{error} The batch is in {self.path}; write its sheets again."
            ) from None

    def _reference_path(self, batch: int) -> Path:
        path, ending = Path(self.path), f"-batch-{batch}" * (batch > 1)
        return path.with_name(f"{path.stem}-reference{ending}.{self.file_type}")

    def _write(self, study: Study, batch: int | None) -> Written:
        """The labs' sheets come last, so a run that wrote them all has finished."""
        sheets = study.planned_sheets(self.folder, self.file_type, self.layout, batch)
        batch = batch or study.batches
        numbers = study.to_measure(batch - 1)
        own = self._reference_path(batch) if len(numbers) else None
        if own is not None and not own.exists():
            reference_sheet(study, own, self.layout, numbers).write(private=True)
        for sheet in folders.unwritten(sheets):
            sheet.write()
        return Written(study, {sheet.path: len(sheet.rows) for sheet in sheets}, own, len(numbers))


def _asked(study: Study) -> tuple[object, ...]:
    """All that the arguments of `design` decide."""
    space = study.space
    listed = None if space.candidates is None else space.candidates.tobytes()
    sizes = len(study.rows), bool(len(study.reference.rows)), study.batches
    rules = space.factors, space.forbidden, space.changes, listed
    return *rules, *sizes, study.responses, study.request, study.handling, study.suspects.tolist()
