"""What a study consists of: its rows, what each is for, and where each is listed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Flags, Indices
from chary.covert.designs.reference import Reference
from chary.covert.options.request import PLATES, Handling, Request
from chary.covert.planning.plans import Plan
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors, check_distinct
from chary.covert.space.levels import CHANGES_COLUMN
from chary.covert.space.rules import Space

ID_COLUMN = "id"
PLACE_COLUMNS = ("plate", "well")
CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # no digit or vowel, so a code is no number, date or word
CODE_LENGTH = 6
NEW, CONTROL, CANARY, TWIN = -1, -2, -3, -4


@dataclass(frozen=True, eq=False)
class Design:
    """`rows` are in the order in which they were made:

    | learning round | ... | twins, in pairs | held-out rows | canaries or test rounds | later rows

    The later rows are the replicates and the controls, and then each further batch. The
    canaries of further batches are the last rows of the `reference`.
    """

    space: Space
    responses: tuple[str, ...]
    """The result columns. Verification is of the first."""
    plan: Plan = field(repr=False)
    handling: Handling = field(repr=False)
    suspects: NDArray[np.int32] = field(repr=False)
    rows: Packed = field(repr=False)
    members: NDArray[np.int32] = field(repr=False)
    """Learning rounds by relations by rows, numbered from the start of their round."""
    later_members: NDArray[np.int32] = field(repr=False)
    """The relations of further batches, by their rows' numbers."""
    origins: NDArray[np.int32] = field(repr=False)
    """For each later row: NEW, CONTROL, CANARY, TWIN, or the number of the row that it repeats."""
    lab_of: NDArray[np.uint8] = field(repr=False)
    batch_of: NDArray[np.uint8] = field(repr=False)
    order: NDArray[np.int32] = field(repr=False)
    """The rows as the sheets list them: one lab after another, and within that by batch."""
    codes: tuple[str, ...]
    """Each lab's random code, with which its row ids begin."""
    reference: Reference = field(repr=False)
    recorded: bool = field(repr=False)
    """False if no ledger could record the reference rows."""

    def __post_init__(self) -> None:
        check_columns(self.factors, self.responses, self.handling)
        if not (self.factors.holds(self.rows) and self.factors.holds(self.reference.rows)):
            raise InputError("The rows do not match the factors.")
        suspects = self.suspects
        if suspects.ndim != 1 or not len(suspects) or (np.diff(suspects) <= 0).any():
            raise InputError("The suspects must be distinct and in order.")
        if suspects.min() < 0 or suspects.max() >= len(self.factors):
            raise InputError("A suspect is not a factor.")
        members, count = self.members, len(self.rows)
        if members.shape[2:] != (self.plan.width,) or not 0 < len(members) <= self.request.rounds:
            raise InputError("The relations do not match the plan.")
        checks.shaped(self.later_members, "The later relations", None, self.plan.width)
        for listed, end in ((members, self.plan.rows), (self.later_members, count)):
            if not 0 <= listed.min(initial=0) <= listed.max(initial=0) < end:
                raise InputError("A relation names a row that its round does not have.")
        if self.origins.shape != (count - self.canary_rows.stop,):
            raise InputError("The number of rows does not match the plan.")
        if ((self.origins < TWIN) | (self.origins >= count)).any():
            raise InputError("A replicate repeats a row that the study does not have.")
        if self.order.ndim != 1 or not np.array_equal(np.sort(self.order), np.arange(count)):
            raise InputError("The sheets must list every row once.")
        checks.shaped(self.lab_of, "The rows' labs", count)
        checks.shaped(self.batch_of, "The rows' batches", count)
        sheets = (256 * self.lab_of.astype(np.int32) + self.batch_of)[self.order]
        if (np.diff(sheets) < 0).any() or np.unique(self.lab_of).tolist() != [*range(self.labs)]:
            raise InputError("A row is on the wrong lab's sheet.")
        if (
            self.unsent.stop < self.unsent.start
            or (np.bincount(self.batch_of[self.twins]) % 2).any()
        ):
            raise InputError("A canary lacks its reference row, or a twin its partner.")
        code = re.compile(f"[{CODE_LETTERS}]{{{CODE_LENGTH}}}")
        if not len(self.codes) == len(set(filter(code.fullmatch, self.codes))) == self.labs:
            raise InputError("Each lab needs a code of its own.")

    @property
    def factors(self) -> Factors:
        return self.space.factors

    @property
    def request(self) -> Request:
        return self.plan.request

    @property
    def labs(self) -> int:
        return self.request.labs

    @property
    def batches(self) -> int:
        """How many times rows have gone out: 1, and one more for each `extend`."""
        return int(self.batch_of.max()) + 1

    @property
    def cover(self) -> str:
        return self.plan.cover

    @property
    def security(self) -> float | None:
        """The masked cover's estimated strength in bits. The other covers hide perfectly."""
        return self.plan.security

    @cached_property
    def sheet_rows(self) -> list[NDArray[np.int32]]:
        """For each lab, the numbers of its rows in the order of its sheets."""
        return np.split(self.order, np.cumsum(np.bincount(self.lab_of))[:-1])

    def batch_rows(self, lab: int, batch: int) -> tuple[int, NDArray[np.int32]]:
        """How many of the lab's rows come before that batch, and the numbers of those in it."""
        batches = self.batch_of[self.sheet_rows[lab]]
        return int(np.count_nonzero(batches < batch)), self.sheet_rows[lab][batches == batch]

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

    def later_rows(self, chosen: Flags) -> Indices:
        """The numbers of the later rows for which `chosen`, a condition on `origins`, holds."""
        return np.flatnonzero(chosen) + int(self.canary_rows.stop)

    @property
    def twins(self) -> Indices:
        """The numbers of the twins of all batches, in pairs."""
        return np.append(np.r_[self.twin_rows], self.later_rows(self.origins == TWIN))

    @property
    def canaries(self) -> Indices:
        """The numbers of the canaries of all batches, in the order of the reference."""
        return np.append(np.r_[self.canary_rows], self.later_rows(self.origins == CANARY))

    @property
    def repeats(self) -> Indices:
        """The numbers of the replicates and the controls."""
        return self.later_rows((self.origins >= 0) | (self.origins == CONTROL))

    @property
    def unsent(self) -> slice:
        """The reference rows that no lab sees."""
        later = int(np.count_nonzero(self.origins == CANARY))
        return slice(self.reference.canaries, len(self.reference.rows) - later)

    def to_measure(self, batch: int) -> Indices:
        """The numbers of the reference rows that a batch leaves for the user to measure."""
        later = self.batch_of[self.later_rows(self.origins == CANARY)]
        batches = np.append(np.zeros(self.unsent.stop), later)
        return np.flatnonzero((batches == batch) & np.isnan(self.reference.results))

    def row_id(self, row: int) -> str:
        lab, (places, ends) = self.lab_of[row], self._listed
        return f"{self.codes[lab]}-{places[row]:0{len(str(ends[lab, self.batch_of[row]]))}}"

    @cached_property
    def _listed(self) -> tuple[Indices, Indices]:
        """Each row's place in its lab's sheets, and the last place of each lab's batches."""
        places, counts = (
            np.empty(len(self.rows), np.intp),
            np.zeros((self.labs, self.batches), np.intp),
        )
        for rows in self.sheet_rows:
            places[rows] = np.arange(1, len(rows) + 1)
        np.add.at(counts, (self.lab_of, self.batch_of), 1)
        return places, counts.cumsum(axis=1)

    @cached_property
    def places(self) -> tuple[Indices, NDArray[np.str_]] | None:
        """Each row's plate, counted from 1 in each lab, and its well. A batch has new plates."""
        if (wells := self.handling.wells) is None:
            return None
        plate, well = np.empty((2, len(self.rows)), np.intp)
        for lab in range(self.labs):
            first = 1
            for batch in range(self.batches):
                rows = self.batch_rows(lab, batch)[1]
                plate[rows], well[rows] = np.divmod(np.arange(len(rows)) + first * wells, wells)
                first += -(-len(rows) // wells)
        across = PLATES[wells]
        names = [f"{chr(ord('A') + at // across)}{at % across + 1:02}" for at in range(wells)]
        return plate, np.array(names)[well]


def row_ids(code: str, before: int, count: int) -> list[str]:
    digits = len(str(before + count))
    return [f"{code}-{before + place:0{digits}}" for place in range(1, count + 1)]


def check_columns(factors: Factors, responses: Sequence[str], handling: Handling) -> None:
    """The columns of a sheet need names that differ."""
    if not responses:
        raise InputError("A study needs at least one response.")
    others = [ID_COLUMN, CHANGES_COLUMN, *(PLACE_COLUMNS if handling.wells else ()), *responses]
    check_distinct(others, "The column name")
    for name in others:
        if factors.find(name) is not None:
            raise InputError(f"A sheet has its own column {name!r}. Rename that factor.")
