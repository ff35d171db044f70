"""The roster: the public identities of all clients, and how they have changed."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property

import msgspec
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from chary.aggregate.errors import Refused
from chary.aggregate.membership import groups
from chary.aggregate.membership.groups import Change, Group
from chary.aggregate.planning.tolerance import GROUP_SIZE, MAX_CLIENTS
from chary.core import checks
from chary.core.errors import InputError, listing
from chary.core.files import StrPath, open_input
from chary.core.stored import Kind, Migration, Stored, kind_of

KEY_BYTES = 32
MAX_NAME_LENGTH = 64
MAX_CHANGES = 10_000
_HEADER_BYTES = 512
_MAX_BYTES = 1 << 25


@dataclass(frozen=True)
class Member(Stored):
    """A client's public identity: its name and its Ed25519 key.

    Args:
        name: The site's name, which stays the same when its key changes.
        key: The public key's 32 bytes.
    """

    name: str
    key: bytes

    def __post_init__(self) -> None:
        if not (0 < len(self.name) <= MAX_NAME_LENGTH and self.name.isprintable()):
            raise InputError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters.")
        if len(self.key) != KEY_BYTES:
            raise InputError(f"The key of {self.name} is not {KEY_BYTES} bytes long.")

    @property
    def fingerprint(self) -> str:
        """A short name for the key."""
        return hashlib.sha256(self.key).hexdigest()[:32]

    def verify(self, signature: bytes, statement: bytes) -> None:
        """Raise `Refused` unless `signature` is this member's on `statement`."""
        try:
            VerifyKey(self.key).verify(statement, signature)
        except (BadSignatureError, ValueError):
            raise Refused(f"The signature of {self.name} does not hold.") from None


@dataclass(frozen=True)
class Roster(Stored):
    """The members of a federation. The protocol calls a client by its position here.

    Make one with `Roster.of`, and each later one with `revised`.

    Attributes:
        members: All members, in order of name.
        changes: Each revision since the first roster. The groups follow from them.
    """

    members: tuple[Member, ...]
    changes: tuple[Change, ...] = ()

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
        if len(self.changes) > MAX_CHANGES:
            raise InputError(f"A roster records at most {MAX_CHANGES:,} changes.")
        _ = self._founders  # Checks the changes.

    @staticmethod
    def of(members: Iterable[Member]) -> "Roster":
        """A first roster. The same members give the same one, in any order.

        Args:
            members: Each site's public identity.
        """
        return Roster(tuple(sorted(set(members), key=lambda member: member.name)))

    @staticmethod
    def merge(paths: Iterable[StrPath]) -> "Roster":
        """The roster of everyone in these files. One that has been revised keeps its groups.

        Args:
            paths: Public identities and rosters.
        """
        revised: list[Roster] = []
        members: list[Member] = []
        for path in paths:
            with open_input(path) as file:
                is_roster = kind_of(file.read(_HEADER_BYTES)) == ROSTER.name
            roster = Roster.load(path) if is_roster else None
            members += roster.members if roster else [Member.load(path)]
            revised += [roster] if roster and roster.changes else []
        merged = Roster.of(members)
        latest = max(revised, key=lambda each: (len(each.changes), each.fingerprint), default=None)
        return latest.revised(merged.members) if latest else merged

    def revised(self, add: Iterable[Member] = (), remove: Iterable[str] = ()) -> "Roster":
        """The next roster of this federation, which keeps its groups as far as it can.

        Args:
            add: New sites. One with a member's name replaces that member's key.
            remove: The names of sites that leave.
        """
        names = {member.name for member in self.members}
        added, left = set(add), {remove} if isinstance(remove, str) else set(remove)
        if unknown := sorted(left - names):
            raise InputError(f"{listing(unknown)} cannot leave a roster that it is not on.")
        renewed = {member.name for member in added}
        kept = [member for member in self.members if member.name not in renewed]
        members = Roster.of(m for m in (*kept, *added) if m.name not in left).members
        rekeyed = {member.name for member in added - set(self.members)} & (names - left)
        change = Change(*(tuple(sorted(each)) for each in (renewed - names, left, rekeyed)))
        return Roster(members, self.changes + (change,) * any(astuple(change)))

    def groups(self, size: int = GROUP_SIZE) -> list[Group]:
        """The names in each group. A sum holds all of a group or none of it.

        Args:
            size: The plan's `group_size`.
        """
        return deque(self.history(size), maxlen=1)[0]

    def exposed(self, size: int = GROUP_SIZE) -> list[Group]:
        """The sets of names, each smaller than a group, that the latest change may expose.

        A coordinator could isolate their sum by subtracting rounds under different rosters.

        Args:
            size: The plan's `group_size`.
        """
        earlier: set[Group] = set()
        current: list[Group] = []
        for later in self.history(size):
            earlier.update(current)
            current = later
        return groups.exposed(earlier, current, size) if earlier else []

    def history(self, size: int) -> Iterator[list[Group]]:
        """The groups of the first roster, and of each revision, for a plan's group `size`."""
        return groups.history(self._founders, self.changes, checks.whole(size, "group_size", 1))

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, client: int) -> Member:
        return self.members[client]

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """What the sites compare, by a channel that the coordinator does not control."""
        members = _FIRST_ROSTER.pack(_FirstRoster(self.members))  # As sites have noted it down.
        changes = msgspec.msgpack.encode(self.changes) if self.changes else b""
        return hashlib.sha256(members + changes).hexdigest()[:32]

    def position(self, member: Member) -> int:
        """The place of a `member` on the roster, from 0."""
        client = self.positions.get(member.name)
        if client is None or self.members[client] != member:
            raise InputError(
                f"{member.name}, with the key {member.fingerprint}, is not on the roster."
            )
        return client

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each name's place on the roster."""
        return {member.name: client for client, member in enumerate(self.members)}

    @cached_property
    def _founders(self) -> set[str]:
        names = set(self.positions)
        for change in reversed(self.changes):
            listed = change.joined + change.left
            if (
                len(set(listed)) < len(listed)
                or not names.issuperset(change.joined)
                or not names.isdisjoint(change.left)
            ):
                raise InputError("The roster's changes do not lead to its members.")
            names.symmetric_difference_update(listed)
        return names


@dataclass(frozen=True)
class _FirstRoster:
    members: tuple[Member, ...]


MEMBER = Kind("aggregate-member", 1, Member, max_bytes=1024)
_FIRST_ROSTER = Kind("aggregate-roster", 1, _FirstRoster, max_bytes=_MAX_BYTES)
ROSTER = Kind(
    "aggregate-roster",
    2,
    Roster,
    max_bytes=_MAX_BYTES,
    earlier={1: Migration(_FirstRoster, lambda first: Roster(first.members))},
)
