"""The record of the reference rows that have been sent, which holds only hashes.

A row is sent once, ever: a lab that saw it twice would know it for a canary.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_data_path

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind
from chary.core.tables import normal_name
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Factors

_DIGEST_BYTES = 16
# With fewer factors fresh rows often equal spent ones, and leaving those out would bias the rest.
_NAMED_BY_ITS_BITS = 20
_TELLING_BITS = 64


@dataclass(frozen=True, eq=False)
class Spent:
    digests: NDArray[np.uint8] = field(repr=False)

    def __post_init__(self) -> None:
        if self.digests.shape[1:] != (_DIGEST_BYTES,):
            raise InputError(f"Each digest must have {_DIGEST_BYTES} bytes.")


LEDGER = Kind("covert-ledger", 1, Spent, max_bytes=1 << 30, secret=True)


class Ledger:
    """The file at `path`, or else the user's own. A `dry_run` reads it and records nothing."""

    def __init__(self, path: StrPath | None = None, *, dry_run: bool = False) -> None:
        chosen = path or os.environ.get("CHARY_COVERT_LEDGER")
        self.path = Path(chosen or user_data_path("chary", appauthor=False) / "covert-ledger.chary")
        self._dry_run = dry_run

    @contextmanager
    def editing(self) -> Iterator[set[bytes]]:
        """The spent digests, to add to. Other designs wait until the block has ended."""
        if self._dry_run:
            yield self._read()
            return
        path = self.path.resolve()  # a link must not be replaced by a second ledger
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(f"{path}.lock"))
            except OSError as error:
                raise InputError(
                    f"Cannot record the reference rows that are sent in {path}: {error.strerror}. "
                    "Name another ledger, or have fresh reference rows drawn."
                ) from None
            spent = self._read()
            before = len(spent)
            yield spent
            if len(spent) > before:
                joined = np.frombuffer(b"".join(sorted(spent)), np.uint8)
                LEDGER.save(path, Spent(joined.reshape(-1, _DIGEST_BYTES)), replace=True)

    def _read(self) -> set[bytes]:
        return set(map(bytes, LEDGER.load(self.path).digests)) if self.path.exists() else set()


def digests(rows: Packed, factors: Factors) -> list[set[bytes]]:
    """The names by which the ledger knows each row. It is spent if any of them is recorded."""
    # The columns as given survive a renaming of the factors, and sorted by name a reordering.
    by_name = np.argsort([normal_name(name) for name in factors.names])
    orders = [rows, bits.pack(bits.unpack(rows, len(factors))[:, by_name])]
    if len(factors) >= _NAMED_BY_ITS_BITS:
        names = [[row.tobytes() for row in order] for order in orders]
    else:
        names = [_by_whole_table(order) for order in orders]
        names += [_by_rows_above(order, len(factors)) for order in orders]
    return [set(map(_digest, own)) for own in zip(*names, strict=True)]


def as_held_out(own: set[bytes]) -> set[bytes]:
    """The digests that mark a row as part of a hold-out, and so never to be sent."""
    return {_digest(b"held out" + digest) for digest in own}


def _digest(name: bytes) -> bytes:
    return hashlib.sha256(name).digest()[:_DIGEST_BYTES]


def _by_whole_table(rows: Packed) -> list[bytes]:
    """Names that last when the rows are sorted anew."""
    order = np.lexsort(rows.T)
    table = hashlib.sha256(rows[order].tobytes()).digest()
    return [b"sorted" + table + rank.to_bytes(8) for rank in np.argsort(order).tolist()]


def _by_rows_above(rows: Packed, factors: int) -> list[bytes]:
    """Names that last when rows are added at the end."""
    above = hashlib.sha256(rows[: -(-_TELLING_BITS // factors)].tobytes())
    names = []
    for row in rows:
        above.update(row.tobytes())
        names.append(b"listed" + above.digest())
    return names
