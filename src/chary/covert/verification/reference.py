"""Rows that the user measures in private, and which of them may hide in the sheets."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import pdtrc

from chary.core.envelope import Kind
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.covert import bits
from chary.covert.bits import Packed
from chary.covert.verification.uniformity import uniformity

MAX_UNSENT = 1000
_DIGEST_BYTES = 16
# With fewer factors fresh rows often equal spent ones, and leaving those out would bias the rest.
_NAMED_BY_ITS_BITS = 20
_SUSPICIOUS = 1e-3


@dataclass(frozen=True, eq=False)
class Reference:
    """A study's reference rows: `canaries` that are sent, then the ones that never are.

    A result is NaN until the user has measured it.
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

    @property
    def unmeasured(self) -> bool:
        return bool(np.isnan(self.results).any())


@dataclass(frozen=True, eq=False)
class Spent:
    """The digests of the reference rows that have been sent."""

    digests: NDArray[np.uint8] = field(repr=False)

    def __post_init__(self) -> None:
        if self.digests.shape[1:] != (_DIGEST_BYTES,):
            raise InputError(f"Each digest must have {_DIGEST_BYTES} bytes.")


LEDGER = Kind("covert-ledger", 1, Spent, max_bytes=1 << 30, secret=True)
_spent_in_this_process: set[bytes] = set()


class Stock:
    """Reference rows measured before the study, of which some may have been sent already.

    A row is sent once, ever: a lab that saw it twice would know it for a canary. The `ledger`
    file remembers beyond this process. The rows kept back as the hold-out depend on the set of
    rows alone, so a bound on the loss stands even if the ledger is lost.
    """

    def __init__(
        self, rows: Packed, results: NDArray[np.float64], factors: int, ledger: StrPath | None
    ) -> None:
        canonical = np.lexsort((results, *rows.T))
        key = hashlib.sha256(rows[canonical].tobytes()).digest()
        order = canonical[Coins.from_key(key).permutation(len(rows))]
        self._rows, self._results, self._ledger = rows[order], results[order], ledger
        names = [
            row.tobytes() if factors >= _NAMED_BY_ITS_BITS else key + place.to_bytes(8)
            for place, row in enumerate(self._rows)
        ]
        self._digests = [hashlib.sha256(name).digest()[:_DIGEST_BYTES] for name in names]
        self._recorded: set[bytes] = set()
        if ledger is not None and Path(ledger).exists():
            self._recorded = set(map(bytes, LEDGER.load(ledger).digests))
        spent = self._recorded | _spent_in_this_process
        fresh = np.flatnonzero([digest not in spent for digest in self._digests])
        self.uniform = uniformity(rows, factors) > _SUSPICIOUS and _spread(rows, factors)
        kept = min(MAX_UNSENT, -(-len(rows) // 2)) if self.uniform else len(rows)
        self._unsent, self._sendable = fresh[fresh < kept], fresh[fresh >= kept]

    @property
    def sendable(self) -> int:
        return len(self._sendable)

    def spend(self, canaries: int) -> Reference:
        """Record that many rows as sent, before anything is."""
        sent = self._sendable[:canaries]
        digests = {self._digests[place] for place in sent}
        if self._ledger is not None and digests:
            joined = b"".join(sorted(self._recorded | digests))
            record = Spent(np.frombuffer(joined, np.uint8).reshape(-1, _DIGEST_BYTES))
            LEDGER.save(self._ledger, record, replace=True)
        _spent_in_this_process.update(digests)
        chosen = np.concatenate([sent, self._unsent])
        return Reference(self._rows[chosen], self._results[chosen], len(sent), self.uniform)


def draw(coins: Coins, factors: int, canaries: int, unsent: int) -> Reference:
    """Fresh rows for one study, which the user has yet to measure."""
    count = canaries + unsent
    return Reference(bits.uniform(coins, count, factors), np.full(count, np.nan), canaries, True)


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
