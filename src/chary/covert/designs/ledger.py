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
from numpy.typing import NDArray
from platformdirs import user_data_path

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.stored import Kind
from chary.core.tables import normal_name
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.rules import Space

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
    """The record of the reference rows that were sent or held out.

    Args:
        path: The file. By default, the one that CHARY_COVERT_LEDGER names, or the user's own.
        dry_run: Read it, and record nothing.
    """

    def __init__(self, path: StrPath | None = None, *, dry_run: bool = False) -> None:
        self._chosen = path or os.environ.get("CHARY_COVERT_LEDGER")
        self.path = Path(
            self._chosen or user_data_path("chary", appauthor=False) / "covert-ledger.chary"
        )
        self._dry_run = dry_run

    @contextmanager
    def editing(self) -> Iterator[tuple[set[bytes], bool]]:
        """The spent digests, to add to, and whether they will be kept. Other designs must wait.

        Only the default ledger may be one that cannot be written, as where there is no home.
        """
        if self._dry_run:
            yield self._read(), True
            return
        from filelock import FileLock  # slow to import

        path, kept = self.path.resolve(), True  # a link must not be replaced by a second ledger
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(f"{path}.lock"))
            except OSError as error:
                kept = False
                if self._chosen:
                    raise InputError(
                        f"Cannot record the reference rows that are sent in {path}: "
                        f"{error.strerror}. Name another `ledger`."
                    ) from None
            spent = self._read()
            before = len(spent)
            yield spent, kept
            if kept and len(spent) > before:
                joined = np.frombuffer(b"".join(sorted(spent)), np.uint8)
                LEDGER.save(path, Spent(joined.reshape(-1, _DIGEST_BYTES)), replace=True)

    def _read(self) -> set[bytes]:
        present = os.access(self.path, os.F_OK)  # unlike Path.exists, quiet about a closed folder
        return set(map(bytes, LEDGER.load(self.path).digests)) if present else set()


def digests(rows: Packed, space: Space) -> list[set[bytes]]:
    """The names by which the ledger knows each row. It is spent if any of them is recorded."""
    factors = space.factors
    if not space.free:  # a table's own order of factors and levels must not matter
        recipes = (factors.recipe(row).split("; ") for row in factors.unpack(rows))
        return [{_digest("; ".join(sorted(recipe)).encode())} for recipe in recipes]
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
