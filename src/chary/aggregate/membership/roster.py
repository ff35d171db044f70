"""The roster: the public identities of all clients, and the graph that follows from them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from chary.aggregate.errors import Refused
from chary.aggregate.planning.tolerance import MAX_CLIENTS
from chary.core.errors import InputError
from chary.core.files import StrPath, open_input
from chary.core.stored import Kind, kind_of

KEY_BYTES = 32
MAX_NAME_LENGTH = 64
_HEADER_BYTES = 512


@dataclass(frozen=True)
class Member:
    """A client's public identity: its name and its Ed25519 key."""

    name: str
    key: bytes

    def __post_init__(self) -> None:
        if not (0 < len(self.name) <= MAX_NAME_LENGTH and self.name.isprintable()):
            raise InputError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters.")
        if len(self.key) != KEY_BYTES:
            raise InputError(f"The key of {self.name} is not {KEY_BYTES} bytes long.")

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.key).hexdigest()[:32]

    def verify(self, signature: bytes, statement: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.key).verify(signature, statement)
        except InvalidSignature:
            raise Refused(f"The signature of {self.name} does not hold.") from None

    def save(self, path: StrPath) -> None:
        MEMBER.save(path, self)

    @staticmethod
    def load(path: StrPath) -> "Member":
        return MEMBER.load(path)


@dataclass(frozen=True)
class Roster:
    """All members in order of name. The protocol calls a client by its position here."""

    members: tuple[Member, ...]

    def __post_init__(self) -> None:
        if not 3 <= len(self.members) <= MAX_CLIENTS:
            raise InputError(
                f"A roster holds 3 to {MAX_CLIENTS:,} members; got {len(self.members)}."
            )
        owners: dict[bytes, str] = {}
        previous = ""
        for member in self.members:
            if member.name == previous:
                raise InputError(f"Two different members are named {member.name}.")
            if member.name < previous:
                raise InputError("The roster is not in order of name. Build it with Roster.of.")
            if owners.setdefault(member.key, member.name) != member.name:
                raise InputError(f"{owners[member.key]} and {member.name} have the same key.")
            previous = member.name

    @staticmethod
    def of(members: Iterable[Member]) -> "Roster":
        """The same members give the same roster and fingerprint, in any order."""
        return Roster(tuple(sorted(set(members), key=lambda member: member.name)))

    @staticmethod
    def merge(paths: Iterable[StrPath]) -> "Roster":
        """The roster of everyone in these files, each a public identity or a roster."""
        members: list[Member] = []
        for path in paths:
            with open_input(path) as file:
                is_roster = kind_of(file.read(_HEADER_BYTES)) == ROSTER.name
            members += Roster.load(path).members if is_roster else [Member.load(path)]
        return Roster.of(members)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, client: int) -> Member:
        return self.members[client]

    @cached_property
    def fingerprint(self) -> str:
        """What the sites compare, by a channel that the coordinator does not control."""
        return hashlib.sha256(ROSTER.pack(self)).hexdigest()[:32]

    def position(self, member: Member) -> int:
        if member not in self._positions:
            raise InputError(
                f"{member.name}, with the key {member.fingerprint}, is not on the roster."
            )
        return self._positions[member]

    def neighbours(self, client: int, degree: int) -> list[int]:
        """The nearest `degree` clients on the ring, sorted. An odd one sits straight across."""
        ring, seats = self._ring
        offsets = [*range(-(degree // 2), 0), *range(1, degree // 2 + 1)]
        if degree % 2:
            offsets.append(len(ring) // 2)
        return sorted(ring[(seats[client] + offset) % len(ring)] for offset in offsets)

    def save(self, path: StrPath) -> None:
        ROSTER.save(path, self)

    @staticmethod
    def load(path: StrPath) -> "Roster":
        return ROSTER.load(path)

    @cached_property
    def _positions(self) -> dict[Member, int]:
        return {member: client for client, member in enumerate(self.members)}

    @cached_property
    def _ring(self) -> tuple[list[int], dict[int, int]]:
        """Who sits where. It follows from the keys alone, so a coordinator cannot shop for
        a weak graph by skipping rounds or rewording the plan."""
        keys = [member.key for member in self.members]
        seed = hashlib.sha256(b"chary aggregate 1 ring" + b"".join(sorted(keys))).digest()
        ring = sorted(range(len(keys)), key=lambda i: hashlib.sha256(seed + keys[i]).digest())
        return ring, {client: seat for seat, client in enumerate(ring)}


MEMBER = Kind("aggregate-member", 1, Member, max_bytes=1024)
ROSTER = Kind("aggregate-roster", 1, Roster, max_bytes=1 << 25)
