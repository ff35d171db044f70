"""The stages of a round and their messages. Clients are positions on the roster.

    stage     coordinator asks with              client answers with
    keys      Invitation                         Keys
    shares    Directory of others' keys          Parcels: sealed shares
    upload    Parcels from the neighbours        Upload
    confirm   Survivors                          Parcels: confirmations
    unmask    Parcels: confirmations             Parcels: one open share per neighbour

For a curious coordinator there is no confirm stage, and unmask asks with Survivors.
"""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.aggregate.crypto.shamir import MAX_HOLDERS
from chary.aggregate.encoding.layout import check_metric_names
from chary.aggregate.errors import Refused
from chary.aggregate.membership.roster import KEY_BYTES
from chary.aggregate.models.tensors import MAX_VALUES
from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.tolerance import MAX_CLIENTS
from chary.core.errors import InputError
from chary.core.stored import Kind, Migration

SIGNATURE_BYTES = 64
TAG_BYTES = 16
SHARE_BYTES = 2 * KEY_BYTES
SEALED_BYTES = 2 * SHARE_BYTES + TAG_BYTES
MAX_SERIAL = 2**63 - 1
_MOST_CONTACTS = MAX_HOLDERS + 128  # Neighbours and partners.
MAX_SMALL_MESSAGE = 1 << 18  # Anything but an upload's two arrays.


class Stage(StrEnum):
    """The steps of a round, in order: "keys", "shares", "upload", "confirm" and "unmask"."""

    KEYS = "keys"
    SHARES = "shares"
    UPLOAD = "upload"
    CONFIRM = "confirm"
    UNMASK = "unmask"

    @property
    def rank(self) -> int:
        """Its place in that order, from 0."""
        return _RANKS[self]


_RANKS = {stage: rank for rank, stage in enumerate(Stage)}


def stages(plan: Plan) -> list[Stage]:
    lying = plan.tolerance.coordinator == "lying"
    return [stage for stage in Stage if lying or stage is not Stage.CONFIRM]


class Invitation(Struct, frozen=True):
    """`serial` names this attempt at a round. A client takes each serial once, in rising order."""

    roster: str
    plan: str
    serial: int
    round: int

    def __post_init__(self) -> None:
        if not (0 < self.serial <= MAX_SERIAL and 0 < self.round <= MAX_SERIAL):
            raise InputError("its round or serial is out of range")
        if not all(len(text) == 32 and text.isalnum() for text in (self.roster, self.plan)):
            raise InputError("its fingerprints are malformed")


class _FirstInvitation(Struct):
    roster: str
    plan: str
    serial: int


class Keys(Struct, frozen=True):
    """A client's fresh X25519 keys and a commitment to its self-mask seed, signed."""

    client: int
    seal_key: bytes
    mask_key: bytes
    seed_digest: bytes
    signature: bytes

    def __post_init__(self) -> None:
        if not 0 <= self.client < MAX_CLIENTS:
            raise InputError("its client is out of range")
        lengths = {len(self.seal_key), len(self.mask_key), len(self.seed_digest)}
        if lengths != {KEY_BYTES} or len(self.signature) != SIGNATURE_BYTES:
            raise InputError("a key or the signature has the wrong length")


class Directory(Struct, frozen=True):
    keys: tuple[Keys, ...]

    def __post_init__(self) -> None:
        _check_clients([keys.client for keys in self.keys])


class Parcels(Struct, frozen=True):
    """One item per neighbour: addressed to it when a client sends, and from it otherwise."""

    items: dict[int, bytes]

    def __post_init__(self) -> None:
        _check_clients(list(self.items))

    def sized(self, length: int) -> dict[int, bytes]:
        if not set(map(len, self.items.values())) <= {length}:
            raise Refused(f"An item of this stage must be {length} bytes long.")
        return self.items


class Upload(Struct, frozen=True):
    """The masked lanes, and a receipt for each neighbour whose shares had arrived.

    A client whose group already lacks a member sends one with nothing in it.
    """

    values: NDArray[np.uint8]
    tally: NDArray[np.uint64]
    metrics: tuple[str, ...]
    receipts: Parcels

    def __post_init__(self) -> None:
        if self.values.ndim != 1 or self.tally.ndim != 1:
            raise InputError("its lanes are not flat")
        check_metric_names(self.metrics)


class Survivors(Struct, frozen=True):
    """A bit per client in the sum, and the receipts that name the addressee."""

    bitmap: bytes
    receipts: Parcels

    def listed(self, clients: int) -> list[int]:
        bits = np.unpackbits(np.frombuffer(self.bitmap, np.uint8))
        if not clients <= len(bits) < clients + 8 or bits[clients:].any():
            raise Refused("The survivor list does not fit the roster.")
        return np.flatnonzero(bits).tolist()


def bitmap(members: Iterable[int], clients: int) -> bytes:
    bits = np.zeros(clients, np.uint8)
    bits[list(members)] = 1
    return np.packbits(bits).tobytes()


def _check_clients(clients: list[int]) -> None:
    if len(clients) > _MOST_CONTACTS or clients != sorted(set(clients)):
        raise InputError("its clients are too many, repeated or out of order")
    if clients and not (clients[0] >= 0 and clients[-1] < MAX_CLIENTS):
        raise InputError("a client is out of range")


_SMALL = MAX_SMALL_MESSAGE
INVITATION = Kind(
    "aggregate-invitation",
    2,
    Invitation,
    max_bytes=_SMALL,
    blame=Refused,
    earlier={1: Migration(_FirstInvitation, lambda i: Invitation(i.roster, i.plan, i.serial, 1))},
)
KEYS = Kind("aggregate-keys", 1, Keys, max_bytes=_SMALL, blame=Refused)
DIRECTORY = Kind("aggregate-directory", 1, Directory, max_bytes=_SMALL, blame=Refused)
PARCELS = Kind("aggregate-parcels", 1, Parcels, max_bytes=_SMALL, blame=Refused)
UPLOAD = Kind(
    "aggregate-upload",
    1,
    Upload,
    max_bytes=8 * MAX_VALUES + _SMALL,
    max_field_bytes=_SMALL,
    blame=Refused,
)
SURVIVORS = Kind("aggregate-survivors", 1, Survivors, max_bytes=_SMALL, blame=Refused)
