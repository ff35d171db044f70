"""Pick the pivots, the relation size and the probes for the fewest rows, or say what would work.

More pivots a row make the lab's search harder, and the signal weaker by the same power. More
pivots make the search harder too, but each is a row to pay for.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chary.core.errors import InputError, UnsafeParameters
from chary.covert import decoders
from chary.covert.decoders import Goal, Probing, goldreich_levin
from chary.covert.learning.budget import coarsely
from chary.covert.masked.security import estimate, security_bits
from chary.covert.options.request import MAX_CELLS, MAX_ROWS

FEWEST_PIVOTS_PER_ROW = 3  # with fewer, masked rows fall near each other for anyone to see
MOST_PIVOTS_PER_ROW = 128

_ROWS_PER_PIVOT = 4  # masked rows at most, or the pivots' own noise starts to count
_THINNEST_BUDGET = 0.25  # of the forecast, which is cautious when terms share factors
_AMPLE = 2  # times the forecast
_LOWER_SECURITIES = (256, 192, 128, 112, 96, 80, 64, 48, 40, 32, 24, 16)


class OutOfReach(UnsafeParameters):
    """One lab cannot do the job at this security within the budget."""


@dataclass(frozen=True)
class MaskedPlan:
    pivots: int
    pivots_per_row: int
    security: float
    """The estimate for this very design, in bits."""
    attack: str
    """The cheapest attack known."""
    probing: Probing
    rows_needed: int
    """The forecast for the goal, which a budget may fall short of."""

    def __post_init__(self) -> None:
        if not 1 <= self.pivots_per_row <= self.pivots:
            raise ValueError("a masked row needs at least one pivot, and no more than there are")
        if not 0 <= self.security < math.inf:
            raise ValueError("the security estimate is out of range")

    @property
    def masked_rows(self) -> int:
        return self.probing.count

    @property
    def rows(self) -> int:
        return self.pivots + self.masked_rows

    @property
    def width(self) -> int:
        """The rows in one relation, w."""
        return self.pivots_per_row + 1


@dataclass(frozen=True)
class _Request:
    factors: int
    goal: Goal
    security: float
    pivots_per_row: int | None

    @property
    def most_rows(self) -> int:
        return min(MAX_ROWS, MAX_CELLS // self.factors)

    def sizes(self) -> Iterator[tuple[int, int]]:
        """Each number of pivots a row that is worth a look, with the masked rows that it needs."""
        most = min(MOST_PIVOTS_PER_ROW, self.pivots_per_row or MOST_PIVOTS_PER_ROW)
        size = self.pivots_per_row or FEWEST_PIVOTS_PER_ROW
        while size <= most:
            needed = decoders.relations_needed(self.goal, "masked", size + 1)
            if needed > self.most_rows:
                return
            yield size, needed
            size += 1 + size // 48

    def fewest_pivots(self, size: int, rows: int, *, in_all: bool) -> int | None:
        """The fewest pivots that are secure beside `rows` masked rows, or within `rows` in all."""
        low = max(rows / (_ROWS_PER_PIVOT + in_all), 4 * size, self._pivots_for_guarantee(size))
        high = rows - 1 if in_all else self.most_rows - rows
        best = None
        # Security can dip as pivots are added, so scan, twice over, rather than bisect.
        for _ in range(2):
            if low > high:
                break
            pivots = np.ceil(np.geomspace(low, high, 20) - 1e-6)
            masked_rows = rows - pivots if in_all else rows
            secure = security_bits(self.factors, pivots, size, masked_rows) >= self.security
            if not secure.any():
                break
            first = int(secure.argmax())
            best = int(pivots[first])
            low, high = pivots[max(first - 1, 0)], best
        return best

    def _pivots_for_guarantee(self, size: int) -> float:
        if self.goal.tau is None:
            return 0
        layout = goldreich_levin.smallest_layout(self.goal, size + 1, masked=True)
        return goldreich_levin.pivots_needed(self.goal, size + 1, layout.repetitions)

    def fewest_rows(self) -> int | None:
        best = math.inf
        for size, needed in self.sizes():
            if needed >= best:
                break
            if pivots := self.fewest_pivots(size, needed, in_all=False):
                best = min(best, pivots + needed)
        # The slack covers the steps in which pivots are scanned.
        rows = coarsely(1.02 * min(best, self.most_rows))
        return rows if rows <= self.most_rows else None

    def strongest(self, budget: int) -> tuple[float, int, int] | None:
        """The secure design with the most signal: its share of the need, size and pivots."""
        best = None
        for size, needed in self.sizes():
            if best and budget / needed <= best[0]:
                break
            if pivots := self.fewest_pivots(size, budget, in_all=True):
                best = max(best or (0.0, 0, 0), ((budget - pivots) / needed, size, pivots))
                # A lone term is only assumed, and several would fade far faster with the size.
                if self.goal.max_terms is None and best[0] >= _AMPLE and 2 * pivots <= budget:
                    break
        return best


def plan(
    factors: int,
    goal: Goal,
    security: float = 128,
    budget: int | None = None,
    pivots_per_row: int | None = None,
    alternatives: Sequence[str] = (),
) -> MaskedPlan:
    """A design of at least `security` bits that uses all of `budget`, or else the fewest rows.

    If there is none, the error lists `alternatives`, then what one lab could do.
    """
    if not 0 <= security <= 1024:
        raise InputError(f"security must be between 0 and 1024 bits, not {security}")
    if pivots_per_row is not None and not (
        FEWEST_PIVOTS_PER_ROW <= pivots_per_row <= MOST_PIVOTS_PER_ROW
    ):
        raise InputError(
            f"pivots_per_row must be between {FEWEST_PIVOTS_PER_ROW} and {MOST_PIVOTS_PER_ROW}, "
            f"not {pivots_per_row}"
        )
    request = _Request(factors, goal, security, pivots_per_row)
    needed = request.fewest_rows()
    rows = needed if budget is None else budget
    best = request.strongest(rows) if rows else None
    if rows is None or best is None or best[0] < (1 if goal.tau else _THINNEST_BUDGET):
        raise OutOfReach(_refusal(request, budget, needed, alternatives))
    share, size, pivots = best
    probing = decoders.plan_probing(goal, "masked", size + 1, rows - pivots)
    assert probing is not None  # the masked cover always has a decoder
    found = estimate(factors, pivots, size, rows - pivots)
    needed = needed or math.ceil(rows / share)
    return MaskedPlan(pivots, size, found.bits, found.attack, probing, needed)


def _refusal(
    request: _Request, budget: int | None, needed: int | None, alternatives: Sequence[str]
) -> str:
    options = list(alternatives)
    if needed:
        options.append(f"a larger budget: {needed:,} rows")
    lower: dict[int, int] = {}
    for security in (bits for bits in _LOWER_SECURITIES if bits < request.security):
        weaker = _Request(request.factors, request.goal, security, request.pivots_per_row)
        if rows := weaker.fewest_rows():
            lower.setdefault(rows, security)
            if budget is None or rows <= budget:
                break
    # The strongest within reach, and the one that comes nearest to the budget.
    for rows in sorted({max(lower), min(lower)} if lower else (), reverse=True):
        options.append(
            f"a lower security, if you accept it (`security={lower[rows]}`): {rows:,} rows"
        )
    if not alternatives:
        options.append("a second lab, or fewer suspects")
    cost = f"about {needed:,}" if needed else f"more than {request.most_rows:,}"
    allowed = f", and the budget is {budget:,}" if budget else ""
    return (
        f"One lab at {request.security:g} bits of security would need {cost} rows{allowed}. "
        "What would work:" + "".join(f"\n  - {option}" for option in options)
    )
