"""A designed study: the sheets that the labs see, and the secret that makes sense of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind
from chary.covert.designs.reference import Reference
from chary.covert.planning.plans import Plan
from chary.covert.planning.request import Request
from chary.covert.sheets.results import Results
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors, check_names

if TYPE_CHECKING:
    from chary.covert.studies.finding import Finding

ID_COLUMN = "id"
CHANGES_COLUMN = "changes"
CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # no digit or vowel, so a code is no number, date or word
CODE_LENGTH = 6


@dataclass(frozen=True, eq=False)
class Study:
    """Keep it secret: it holds the suspects, and which rows belong together.

    `rows` are in the order in which they were made, and row i goes to lab i % labs:

        | learning round | ... | twins, in pairs | held-out rows | canaries or test rounds |
    """

    factors: Factors
    responses: tuple[str, ...]
    """The result columns. Verification is of the first."""
    plan: Plan = field(repr=False)
    suspects: NDArray[np.int32] = field(repr=False)
    rows: Packed = field(repr=False)
    members: NDArray[np.int32] = field(repr=False)
    """Learning rounds by relations by rows, numbered from the start of their round."""
    order: NDArray[np.int32] = field(repr=False)
    """The rows as the sheets list them, one lab after another."""
    codes: tuple[str, ...]
    """Each sheet's random code, with which its row ids begin."""
    reference: Reference = field(repr=False)

    def __post_init__(self) -> None:
        check_columns(self.factors, self.responses)
        words = bits.word_count(len(self.factors))
        spare = ~bits.mask(range(len(self.factors)), len(self.factors))[-1]
        for rows in (self.rows, self.reference.rows):
            if rows.shape[1:] != (words,) or (rows[:, -1] & spare).any():
                raise InputError("The rows do not match the factors.")
        suspects = self.suspects
        if suspects.ndim != 1 or not len(suspects) or (np.diff(suspects) <= 0).any():
            raise InputError("The suspects must be distinct and in order.")
        if suspects.min() < 0 or suspects.max() >= len(self.factors):
            raise InputError("A suspect is not a factor.")
        members = self.members
        if members.shape[2:] != (self.plan.width,) or not 0 < len(members) <= self.request.rounds:
            raise InputError("The relations do not match the plan.")
        if not 0 <= members.min(initial=0) <= members.max(initial=0) < self.plan.rows:
            raise InputError("A relation names a row that its round does not have.")
        if len(self.rows) != self.canary_rows.stop:
            raise InputError("The number of rows does not match the plan.")
        if not np.array_equal(np.sort(self.order, axis=-1), np.arange(len(self.rows))):
            raise InputError("The sheets must list every row once.")
        if (np.diff(self.order % self.labs) < 0).any() or len(self.rows) < self.labs:
            raise InputError("A row is on the wrong lab's sheet.")
        code = re.compile(f"[{CODE_LETTERS}]{{{CODE_LENGTH}}}")
        if not len(self.codes) == len(set(filter(code.fullmatch, self.codes))) == self.labs:
            raise InputError("Each lab needs a code of its own.")

    @property
    def request(self) -> Request:
        return self.plan.request

    @property
    def labs(self) -> int:
        return self.request.labs

    @property
    def cover(self) -> str:
        return self.plan.cover

    @property
    def security(self) -> float | None:
        """The masked cover's estimated strength in bits. The other covers hide perfectly."""
        return self.plan.security

    @property
    def notes(self) -> list[str]:
        """What to know before the sheets go out: what they show, and what the study lacks."""
        from chary.covert.analysis.exposure import disclosure

        return disclosure(self)

    @cached_property
    def sheets(self) -> list[NDArray[np.uint8]]:
        """One array of zeros and ones per lab, rows by factors."""
        return [bits.unpack(self.rows[rows], len(self.factors)) for rows in self.sheet_rows]

    @property
    def reference_rows(self) -> NDArray[np.uint8]:
        """The rows for the user to measure in private, as zeros and ones."""
        return bits.unpack(self.reference.rows, len(self.factors))

    @cached_property
    def sheet_rows(self) -> list[NDArray[np.int32]]:
        """For each lab, the numbers of its rows in the order of its sheet."""
        sizes = np.bincount(self.order % self.labs)
        return np.split(self.order, np.cumsum(sizes)[:-1])

    def round_rows(self, number: int) -> slice:
        return slice(number * self.plan.rows, (number + 1) * self.plan.rows)

    @property
    def twin_rows(self) -> slice:
        start = len(self.members) * self.plan.rows
        return slice(start, start + 2 * self.plan.twins)

    @property
    def held_out_rows(self) -> slice:
        return slice(self.twin_rows.stop, self.twin_rows.stop + 2 * self.plan.twins)

    @property
    def canary_rows(self) -> slice:
        return slice(self.held_out_rows.stop, self.held_out_rows.stop + self.reference.canaries)

    def analyze(
        self,
        results: Sequence[ArrayLike] | Results,
        *,
        reference: ArrayLike | None = None,
        plates: Sequence[ArrayLike] | None = None,
        response_range: tuple[float, float] | None = None,
    ) -> "Finding":
        """Learn from one array of results per lab, in which NaN is a failed experiment.

        `reference` holds the user's own results for `reference_rows`, and `plates` each row's
        plate or batch. `response_range` takes the place of the design's, and must be what is
        possible, not what was seen. Raises `Tampering` if a lab is caught cheating.
        """
        from chary.covert.analysis.pipeline import analyze

        if not isinstance(results, Results):
            results = Results.from_labs(self.responses[0], self.sheet_rows, results, plates)
        study = self
        if response_range is not None:
            span = Request.of({"response_range": response_range}).response_range
            request = replace(self.request, response_range=span)
            study = replace(self, plan=replace(self.plan, request=request))
        return analyze(study, results, reference)

    def write_sheets(
        self, folder: StrPath, *, file_type: str = "csv", layout: str = "columns"
    ) -> list[Path]:
        """Write one sheet per lab, with a column per factor, a list of `changes`, or `both`."""
        from chary.covert.sheets.writing import write_sheets

        return write_sheets(self, Path(folder), file_type, layout)

    def read_sheets(
        self,
        paths: Sequence[StrPath],
        *,
        responses: Sequence[str] | None = None,
        plate: str | None = None,
    ) -> dict[str, Results]:
        """Read the filled sheets, in any order: for each response, what `analyze` takes."""
        from chary.covert.sheets.reading import read_sheets

        return read_sheets(self, paths, responses or self.responses, plate)

    def save(self, path: StrPath) -> None:
        """Write the study for its owner's eyes only. An existing file is never replaced."""
        STUDY.save(path, self)

    @staticmethod
    def load(path: StrPath) -> "Study":
        return STUDY.load(path)


def check_columns(factors: Factors, responses: Sequence[str]) -> None:
    """The columns of a sheet need names that differ."""
    if not responses:
        raise InputError("A study needs at least one response.")
    others = [ID_COLUMN, CHANGES_COLUMN, *responses]
    check_names(others, "The column name")
    for name in others:
        if factors.find(name) is not None:
            raise InputError(f"A sheet has its own column {name!r}. Rename that factor.")


STUDY = Kind("covert-study", 1, Study, max_bytes=4 << 30, secret=True)
