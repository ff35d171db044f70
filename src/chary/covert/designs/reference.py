"""Rows that the user measures in private, and which of them may hide in the sheets."""

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtrc

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert.designs.ledger import as_held_out, digests
from chary.covert.designs.uniformity import uniformity
from chary.covert.space.bits import Packed
from chary.covert.space.rules import Space

MAX_UNSENT = 1000
_SUSPICIOUS = 1e-3


@dataclass(frozen=True, eq=False)
class Reference:
    """A study's reference rows: `canaries` that are sent, then the ones that never are.

    Further batches add their canaries at the end. A result is NaN until the user has measured it.
    """

    rows: Packed = field(repr=False)
    results: NDArray[np.float64] = field(repr=False)
    canaries: int
    uniform: bool

    def __post_init__(self) -> None:
        if self.rows.ndim != 2 or self.results.shape != self.rows.shape[:1]:
            raise InputError("Every reference row needs one result.")
        if not 0 <= self.canaries <= len(self.rows) or np.isinf(self.results).any():
            raise InputError("The reference has too many canaries, or an infinite result.")

    def joined(self, later: "Reference") -> "Reference":
        rows = np.concatenate([self.rows, later.rows])
        return replace(self, rows=rows, results=np.append(self.results, later.results))


class Stock:
    """Reference rows measured before the study, less those whose digests are in `spent`.

    The rows kept back as the hold-out depend on the set of rows alone, so for an unchanged table a
    bound on the loss stands even if the ledger is lost. They are recorded too, since a changed
    table must not send what an earlier study counts on no lab seeing.
    """

    def __init__(
        self,
        rows: Packed,
        results: NDArray[np.float64],
        space: Space,
        spent: set[bytes],
        kept: bool,
    ) -> None:
        self._rows, self._results, self._spent = rows, results, spent
        self._digests = digests(rows, space)
        seen = np.array([not spent.isdisjoint(own) for own in self._digests])
        self._seen = np.flatnonzero(seen)
        width = len(space.factors)
        self.uniform = space.free and uniformity(rows, width) > _SUSPICIOUS and _spread(rows, width)
        # A row that cannot be recorded might be sent twice, so it is not sent at all.
        back = min(MAX_UNSENT, -(-len(rows) // 2)) if self.uniform and kept else len(rows)
        canonical = np.lexsort(rows.T)
        key = hashlib.sha256(rows[canonical].tobytes()).digest()
        order = canonical[Coins.from_key(key).permutation(len(rows))]
        held = np.array([not spent.isdisjoint(as_held_out(own)) for own in self._digests])
        order, back = order[np.argsort(~held[order], kind="stable")], max(back, int(held.sum()))
        usable = ~seen & ~np.isnan(results)
        self._unsent, self._sendable = (part[usable[part]] for part in np.split(order, [back]))

    @property
    def sendable(self) -> int:
        return len(self._sendable)

    def spend(self, canaries: int) -> Reference:
        """Add that many rows to `spent`, and the names that the earlier ones have now."""
        sent = self._sendable[:canaries]
        for row in [*sent, *self._seen]:
            self._spent.update(self._digests[row])
        for row in self._unsent if self.uniform else ():
            self._spent.update(as_held_out(self._digests[row]))
        chosen = np.concatenate([sent, self._unsent])
        return Reference(self._rows[chosen], self._results[chosen], len(sent), self.uniform)


def record_drawn(rows: Packed, canaries: int, space: Space, spent: set[bytes]) -> Reference:
    """Fresh rows for the user to measure, recorded in case they are passed to a later study."""
    for row, own in enumerate(digests(rows, space)):
        spent.update(own if row < canaries else as_held_out(own))
    return Reference(rows, np.full(len(rows), np.nan), canaries, True)


def check_results(results: NDArray[np.float64], span: tuple[float, float] | None) -> None:
    """The user's own results must lie in the range that the user declared."""
    low, high = span or (-1e100, 1e100)
    if (outside := (results < low) | (results > high)).any():
        raise InputError(
            f"Reference result {outside.argmax() + 1} is {results[outside.argmax()]:g}, outside "
            f"the response range of {low:g} to {high:g}."
        )


def _spread(rows: Packed, factors: int) -> bool:
    """Whether rows repeat as seldom as chance has it: replicates would stand out in a sheet."""
    repeats = len(rows) - len(np.unique(rows, axis=0))
    expected = len(rows) * (len(rows) - 1) / 2 * 2.0**-factors  # an upper bound
    return bool(repeats == 0 or pdtrc(repeats - 1, expected) > _SUSPICIOUS)
