"""Who takes part in a round, and who works with whom. Clients are positions on the roster."""

import hashlib
from collections.abc import Container
from functools import cached_property, lru_cache

from chary.aggregate.membership.groups import Group
from chary.aggregate.membership.roster import Roster
from chary.aggregate.planning.plans import Plan
from chary.aggregate.planning.tolerance import Tolerance
from chary.core import checks
from chary.core.errors import InputError

_Positions = tuple[int, ...]


class Seating:
    """A round's cohort, its groups, and its graphs. Every party works out the same.

    Attributes:
        clients: The cohort, group after group.
        groups: Its groups. One that the cohort's end cuts off is not among them.
    """

    def __init__(self, roster: Roster, tolerance: Tolerance, first_group: int) -> None:
        self._roster, self._tolerance = roster, tolerance
        everyone = _groups(roster, tolerance.group_size)
        self.clients: list[int] = []
        self.groups: list[_Positions] = []
        for group in everyone[first_group:] + everyone[:first_group]:
            room = tolerance.clients - len(self.clients)
            self.clients += group[:room]
            if room < len(group):
                break
            self.groups.append(group)
        self._number = {client: n for n, group in enumerate(self.groups) for client in group}
        self._present = sorted(self.clients)
        # Any c + 1 members of a group include an honest one, and partners all share masks. So
        # on the complete graph that many can mask for their whole group, whoever colludes.
        few = tolerance.complete and tolerance.colluders < tolerance.group_size
        self._enough = tolerance.colluders + 1 if few else None

    def __contains__(self, client: int) -> bool:
        return client in self._ring[1]

    def group(self, client: int) -> _Positions:
        """The client and its partners, or nobody if its group is cut off."""
        return self.groups[self._number[client]] if client in self._number else ()

    def whole(self, clients: Container[int]) -> list[int]:
        """Those of `clients` whose whole group is among them, sorted."""
        present = clients.__contains__
        return sorted(c for group in self.groups if all(map(present, group)) for c in group)

    def neighbours(self, client: int) -> list[int]:
        """The holders of its shares: the nearest on the ring, and if odd, one straight across."""
        if self._tolerance.complete:
            return [peer for peer in self._present if peer != client]
        (ring, seats), degree = self._ring, self._tolerance.neighbours
        offsets = [*range(-(degree // 2), 0), *range(1, degree // 2 + 1)]
        if degree % 2:
            offsets.append(len(ring) // 2)
        return sorted(ring[(seats[client] + offset) % len(ring)] for offset in offsets)

    def has_self_mask(self, client: int) -> bool:
        """Whether it adds a mask of its own, which hides its group's sum if that is left out."""
        return client in self.group(client)[: self._enough]

    def mask_peers(self, client: int) -> list[int]:
        """The neighbours in other groups with which it shares a mask.

        Where few are enough, that many disjoint pairs tie each two groups together.
        """
        own = self.group(client)
        if self._enough is None:
            return [peer for peer in self.neighbours(client) if peer not in own]
        return sorted(
            other[turn % len(other)]
            for first, other in enumerate(self.groups if own else [], self._number.get(client, 0))
            if other is not own
            for turn in range(first, first + self._enough)
            if own[turn % len(own)] == client
        )

    @cached_property
    def _ring(self) -> tuple[list[int], dict[int, int]]:
        """Who sits where. It follows from the keys alone, so a coordinator cannot shop for
        a weak graph by skipping rounds or rewording the plan."""
        members = self._roster.members
        keys = sorted(members[client].key for client in self.clients)
        seed = hashlib.sha256(b"chary aggregate 1 ring" + b"".join(keys)).digest()
        ring = sorted(self.clients, key=lambda c: hashlib.sha256(seed + members[c].key).digest())
        return ring, {client: seat for seat, client in enumerate(ring)}


def seating(roster: Roster, plan: Plan, number: int) -> Seating:
    """The seating of round `number`. Cohorts take turns, in the order of the groups."""
    check_fit(roster, plan)
    first = 0
    if plan.has_cohorts:
        groups = _groups(roster, plan.tolerance.group_size)
        # A step this short leaves no group out, wherever a cohort ends.
        step = max(1, plan.tolerance.clients - max(map(len, groups)) + 1)
        seat = (number - 1) * step % len(roster)
        while seat >= len(groups[first]):
            seat -= len(groups[first])
            first += 1
    return _seating(roster, plan.tolerance, first)


def cohort(roster: Roster, plan: Plan, round: int) -> list[int]:
    """The positions on the roster of the clients whose turn it is. The schedule is public.

    Args:
        roster: The federation's roster.
        plan: Its plan. Without cohorts, every round is everyone's turn.
        round: The round's number, from 1.
    """
    return sorted(seating(roster, plan, checks.whole(round, "round", 1)).clients)


def group_of(roster: Roster, size: int, name: str) -> Group:
    """The names in a member's group."""
    client = roster.positions[name]
    return tuple(
        roster[c].name for group in _groups(roster, size) if client in group for c in group
    )


def check_fit(roster: Roster, plan: Plan) -> None:
    if len(roster) != plan.roster_size:
        raise InputError(
            f"The plan is for {plan.roster_size} clients, and the roster has {len(roster)}. "
            "Make the plan again for that number."
        )


_seating = lru_cache(maxsize=4)(Seating)


@lru_cache(maxsize=4)
def _groups(roster: Roster, size: int) -> list[_Positions]:
    return [tuple(roster.positions[name] for name in group) for group in roster.groups(size)]
