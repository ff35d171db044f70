"""A designed study: the sheets that the labs see, and the secret that makes sense of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.stored import Kind, Migration, Stored
from chary.core.types import Floats
from chary.covert.analysis.pipeline import analyze_study
from chary.covert.designs import coverage, drawing
from chary.covert.designs.disclosure import disclosure
from chary.covert.designs.ledger import Ledger
from chary.covert.designs.record import (
    CONTROL,
    ID_COLUMN,
    PLACE_COLUMNS,
    Design,
    row_ids,
)
from chary.covert.designs.reference import Reference
from chary.covert.options.request import Handling
from chary.covert.planning.plans import Plan
from chary.covert.sheets import reading
from chary.covert.sheets.results import Results, as_numbers
from chary.covert.sheets.writing import Sheet, lab_sheets
from chary.covert.space.bits import Packed, Term
from chary.covert.space.earlier import FactorsV1
from chary.covert.space.factors import Codes, Columns
from chary.covert.studies import folders
from chary.covert.studies.finding import Finding


class Study(Design, Stored):
    """A designed study. Keep it secret: it holds the suspects, and what each row is for.

    `design` makes one, and `load` reads one.

    Attributes:
        space: The rows that can be made.
        factors: Its factors.
        responses: The result columns. Verification is of the first.
        plan: How the question is hidden, and the options.
        cover: "uniform", "split" or "masked".
        security: The masked cover's estimated strength in bits, and otherwise None.
        labs: How many labs get a sheet.
        batches: How many times rows have gone out: 1, and one more for each `extend`.
    """

    @property
    def notes(self) -> list[str]:
        """What to know before the sheets go out: what they show, and what the study lacks."""
        return disclosure(self)

    @property
    def unchecked(self) -> str | None:
        """A warning that names each lab and batch with too few canaries or cross-checks."""
        return coverage.unchecked(self)

    @cached_property
    def sheets(self) -> list[Codes]:
        """For each lab, a matrix of rows by factors: 0 and 1, or the positions of the levels."""
        return [self.factors.unpack(self.rows[rows]) for rows in self.sheet_rows]

    @property
    def tables(self) -> list[Columns]:
        """For each lab, a dict of columns that hold the levels as they were given."""
        return list(map(self.factors.columns, self.sheets))

    @property
    def latest(self) -> list[Columns]:
        """Like `tables`, but only the rows of the last batch, with which `tables` ends."""
        last = (self.batch_rows(lab, self.batches - 1)[1] for lab in range(self.labs))
        return [self.factors.columns(self.factors.unpack(self.rows[rows])) for rows in last]

    @property
    def samples(self) -> list[Columns]:
        """For each lab, its rows' ids, plates and wells: all that a blind measurer sees."""
        found = []
        for lab, rows in enumerate(self.sheet_rows):
            batches = (self.batch_rows(lab, batch) for batch in range(self.batches))
            ids = [
                each
                for before, own in batches
                for each in row_ids(self.codes[lab], before, len(own))
            ]
            places = zip(PLACE_COLUMNS, self.places or (), strict=False)
            found.append({ID_COLUMN: np.array(ids)} | {name: cells[rows] for name, cells in places})
        return found

    @property
    def reference_rows(self) -> Codes:
        """The rows for the user to measure in private, as a matrix like those of `sheets`."""
        return self.factors.unpack(self.reference.rows)

    @property
    def reference_table(self) -> Columns:
        """The same rows as a dict of columns."""
        return self.factors.columns(self.reference_rows)

    @property
    def latest_reference(self) -> Columns:
        """Like `reference_table`, but only the rows that the last batch gave you to measure."""
        return self.factors.columns(self.reference_rows[self.to_measure(self.batches - 1)])

    def analyze(
        self,
        results: Sequence[ArrayLike] | Results,
        *,
        reference: ArrayLike | StrPath | Sequence[StrPath] | None = None,
        own: Any = None,
        plates: Sequence[ArrayLike] | None = None,
        response_range: tuple[float, float] | None = None,
        control_value: float | None = None,
    ) -> Finding:
        """Learn from the results, check the labs, and verify the model.

        Args:
            results: One array for each lab, in the order of its `tables`, with NaN for a failed
                experiment. Or one response's results from `read_sheets`.
            reference: Your own results for `reference_rows`, or for those of them that came
                without one. Or the filled reference sheet, or a list of each batch's.
            own: Rows from your own bench: `(rows, results)`, or a table or file with the
                response's column, or a list of those.
            plates: For each lab, each row's plate or batch, if not those of the design.
            response_range: It takes the place of the design's, and must be what is possible,
                not what was seen.
            control_value: The known result of the control row, to hold the controls against.

        Raises:
            Tampering: If a lab is caught cheating.
        """
        if not isinstance(results, Results):
            results = Results.from_labs(self.responses[0], self.sheet_rows, results, plates)
        study = self
        if response_range is not None:
            request = replace(self.request, response_range=response_range)
            study = replace(self, plan=replace(self.plan, request=request))
        if control_value is not None:
            control_value = checks.real(control_value, "control_value")
            checks.require((self.origins == CONTROL).any(), "This study has no controls to check.")
        parts = [] if own is None else own if isinstance(own, list) else [own]
        bench = [reading.read_measured(part, self.factors, results.response) for part in parts]
        trusted = self._reference_results(reference)
        return Finding(**vars(analyze_study(study, results, trusted, bench, control_value)))

    def find_terms(self, results: Sequence[ArrayLike]) -> dict[Term, float]:
        """`analyze(results).terms`, without the time that fitting a response surface takes.

        Args:
            results: One array for each lab.
        """
        listed = Results.from_labs(self.responses[0], self.sheet_rows, results)
        return analyze_study(self, listed, self.reference.results, (), None, smooth=False).terms

    def _reference_results(self, given: Any) -> Floats:
        results = self.reference.results.copy()
        drawn, paths = np.isnan(results), given if isinstance(given, list | tuple) else [given]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            if not drawn.any():
                raise InputError(
                    "This study drew no reference rows to measure. Leave out `reference`."
                )
            given = reading.read_reference(self, paths)[drawn]
        values = results if given is None else as_numbers(given, "reference results")
        if values.shape == results.shape:
            return values
        if values.shape != (drawn.sum(),):
            raise InputError(
                f"The study has {drawn.sum() or len(results):,} reference rows to measure, but "
                f"their results have the shape {values.shape}."
            )
        results[drawn] = values
        return results

    def analyze_sheets(
        self,
        paths: Sequence[StrPath],
        *,
        responses: Sequence[str] | None = None,
        plate: str | None = None,
        own: Sequence[StrPath] = (),
        **checked: Any,
    ) -> list[Finding]:
        """Read the filled sheets, and analyse each response.

        Args:
            paths: As for `read_sheets`.
            responses: As for `read_sheets`.
            plate: As for `read_sheets`.
            own: Files of rows from your own bench. Each serves the responses that it has.
            **checked: `reference`, `response_range` and `control_value`, for the first response.
        """
        results = self.read_sheets(paths, responses=responses, plate=plate)
        given = [name for name, value in checked.items() if value is not None]
        if given and self.responses[0] not in results:
            raise InputError(
                f"`{given[0]}` is for {self.responses[0]!r}, which `responses` leaves out. If the "
                "labs renamed that column, name it back."
            )
        serves = {path: reading.responses_in(path, list(results)) for path in own}
        return [
            self.analyze(each, own=[path for path in own if name in serves[path]], **checked)
            for name, each in results.items()
        ]

    def extend(
        self, budget: int, *, canaries: int | None = None, ledger: StrPath | None = None
    ) -> Self:
        """This study with a further batch of rows for the labs, which `latest` lists.

        The rows are drawn without regard to any result, and so hide as much as the first batch.
        Canaries and cross-lab checks take the same shares as there, or up to a third of the batch
        if a check needs that. `unchecked` says where they are still too few. `latest_reference`
        lists the new canaries, for you to measure.

        Args:
            budget: How many rows to add, over all labs.
            canaries: How many of them are canaries, over all labs.
            ledger: As for `design`.
        """
        return drawing.extend(self, Coins(), budget, canaries, Ledger(ledger))

    def write_sheets(
        self,
        folder: StrPath,
        *,
        file_type: str = "csv",
        layout: str | None = None,
        batch: int | None = None,
    ) -> list[Path]:
        """Write one batch's sheets, or those that an interrupted run left out. None is replaced.

        Args:
            folder: The folder to be sent. It may hold no study, model or ledger.
            file_type: "csv" or "xlsx".
            layout: "columns" for one a factor, "changes" for a list such as A12G; L45M, or "both".
            batch: Which batch, counted from 1. By default, the last.
        """
        sheets = self.planned_sheets(folder, file_type, layout, batch)
        for sheet in folders.unwritten(sheets):
            sheet.write()
        return [sheet.path for sheet in sheets]

    def planned_sheets(
        self, folder: StrPath, file_type: str, layout: str | None, batch: int | None
    ) -> list[Sheet]:
        folders.refuse_secrets_in(Path(folder))
        number = checks.whole(self.batches if batch is None else batch, "batch", 1, self.batches)
        return list(lab_sheets(self, Path(folder), file_type, layout, number - 1))

    def read_sheets(
        self,
        paths: Sequence[StrPath],
        *,
        responses: Sequence[str] | None = None,
        plate: str | None = None,
    ) -> dict[str, Results]:
        """Read the filled sheets: for each response, what `analyze` takes.

        Args:
            paths: The sheets of every lab and batch, in any order.
            responses: The result columns, if not those of the design.
            plate: A column that names each row's plate or batch.
        """
        return reading.read_sheets(self, paths, responses or self.responses, plate)

    def save(self, path: StrPath, *, replace: bool | None = None) -> None:
        """Write the study for its owner's eyes only, and never among its own sheets.

        Args:
            path: The file.
            replace: Whether it may take the place of a study, as after `extend`.
        """
        if not (replace and Path(path).exists()):
            folders.refuse_beside_sheets(self, path)
        super().save(path, replace=replace)


@dataclass(frozen=True, eq=False)
class _StudyV1:
    factors: FactorsV1
    responses: tuple[str, ...]
    plan: Plan
    suspects: NDArray[np.int32]
    rows: Packed
    members: NDArray[np.int32]
    order: NDArray[np.int32]
    codes: tuple[str, ...]
    reference: Reference

    def upgraded(self) -> Study:
        checks.require(self.rows.ndim == 2, "The rows do not match the factors.")
        checks.require(
            self.members.shape[2:] == (self.plan.width,), "The relations do not match the plan."
        )
        count = len(self.rows) if self.rows.size else 0
        return Study(
            self.factors.space(),
            self.responses,
            self.plan,
            Handling(),
            self.suspects,
            self.rows,
            self.members,
            np.empty((0, self.plan.width), np.int32),
            np.empty(0, np.int32),
            (np.arange(count) % self.plan.request.labs).astype(np.uint8),
            np.zeros(count, np.uint8),
            self.order,
            self.codes,
            self.reference,
            True,
        )


STUDY = Kind(
    "covert-study",
    2,
    Study,
    max_bytes=4 << 30,
    secret=True,
    earlier={1: Migration(_StudyV1, _StudyV1.upgraded)},
)
