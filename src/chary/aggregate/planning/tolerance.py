"""How many neighbours and shares it takes to withstand colluders and dropouts.

After Bell et al. (CCS 2020): clients sit on a ring in random order, and each has the nearest
k as neighbours. Any t of them can rebuild one of its secrets. After So et al. (AAAI 2023):
clients form fixed groups, and a sum holds all of a group or none of it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from chary.aggregate.crypto.shamir import MAX_HOLDERS
from chary.aggregate.planning.options import ADVERSARIES, Adversary, PlanOptions
from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters

MAX_CLIENTS = 100_000
COMPLETE_UP_TO = 64
LEAK_CHANCE = 2.0**-40
ABORT_CHANCE = 2.0**-20
DEFAULT_COLLUDERS = 0.05
DEFAULT_DROPOUTS = 0.10
GROUP_SIZE = 3


@dataclass(frozen=True)
class Tolerance:
    """What a round withstands, and the graph that makes it so. One that exists is safe.

    Attributes:
        clients: How many take part in a round.
        coordinator: "lying" or "curious".
        colluders: How many of those clients may be on the coordinator's side.
        dropouts: How many may vanish.
        neighbours: How many clients hold shares of each client's secrets (k).
        threshold: How many shares rebuild a secret (t).
        group_size: The fewest clients in a group. No combination of sums splits a group.
        fewest: The fewest updates in a sum that clients help to unmask.
    """

    clients: int
    coordinator: Adversary
    colluders: int
    dropouts: int
    neighbours: int
    threshold: int
    group_size: int
    fewest: int

    def __post_init__(self) -> None:
        goal = _Goal(self.clients, self.coordinator, self.colluders, self.dropouts, self.fewest)
        if not 2 <= self.neighbours <= min(self.clients - 1, MAX_HOLDERS):
            raise InputError(f"A client has 2 to {min(self.clients - 1, MAX_HOLDERS)} neighbours.")
        if self.neighbours % 2 and self.clients % 2:
            raise InputError("An odd number of clients needs an even number of neighbours.")
        if self.threshold not in goal.thresholds(self.neighbours):
            raise UnsafeParameters(
                f"A threshold of {self.threshold} among {self.neighbours} neighbours does not "
                f"withstand {self.colluders} colluders and {self.dropouts} dropouts."
            )
        if not 1 <= self.group_size <= self.clients or self.fewest > self.clients - self.dropouts:
            raise InputError("The group size or the fewest updates in a sum is out of range.")

    @property
    def complete(self) -> bool:
        """Whether every client is every other's neighbour."""
        return self.neighbours == self.clients - 1

    @property
    def partners_help(self) -> bool:
        """Whether a client still helps to unmask when its group is left out of the sum."""
        return self.complete or self.clients - self.fewest > self.dropouts

    @property
    def smallest_group(self) -> int:
        """The fewest honest clients in any sum of one round that the coordinator can learn.

        On the complete graph only one survivor list can gather t confirmations, and masks tie
        all of it together. On a ring, a liar may choose its dropouts and lists after seeing the
        graph. Still, a client's self mask comes off only if t neighbours release shares. Unless
        they do so from outside the sum, the honest ones masked with it, and hold enough
        confirmations that their own masking keys stay hidden, so they are in the same sum.
        """
        if self.complete or self.coordinator == "curious":
            return self.fewest - self.colluders
        if self.partners_help:
            return max(1, self.group_size - self.colluders)
        corrupt = _most_among(self.neighbours, self.colluders, self.clients, LEAK_CHANCE)
        return self.threshold - corrupt + 1


def group_sizes(members: int, size: int) -> list[int]:
    """As many groups of at least `size` as there can be, as even as can be, the largest first."""
    groups = max(1, members // size)
    even, spare = divmod(members, groups)
    return [even + 1] * spare + [even] * (groups - spare)


def derive(roster_size: int, options: PlanOptions, *, noisy: bool = False) -> Tolerance:
    """The cheapest safe graph, or if `noisy`, the one that needs the least noise.

    What the caller fixes is kept or refused. Unstated dropouts give way.
    """
    check_clients(roster_size)
    clients = roster_size if options.cohort is None else options.cohort
    checks.whole(clients, "cohort", 3, roster_size)
    size = min(options.group_size or GROUP_SIZE, clients)
    neighbours, threshold = options.neighbours, options.threshold
    # A curious coordinator learns one sum on any graph, so a sparse one needs no more noise.
    if neighbours is None and (
        clients <= COMPLETE_UP_TO or (noisy and options.coordinator == "lying")
    ):
        neighbours = MAX_HOLDERS if noisy else clients - 1
    if neighbours is not None:
        neighbours = min(neighbours + (neighbours % 2 and clients % 2), clients - 1)
        if not 2 <= neighbours <= MAX_HOLDERS:
            raise InputError(f"A client has 2 to {MAX_HOLDERS} neighbours; got {neighbours}.")
    complete = neighbours == clients - 1
    for goal in _goals(roster_size, clients, size, options, neighbours):
        for degree in [neighbours] if neighbours else _degrees(clients):
            safe = goal.thresholds(degree)
            if not safe or threshold not in (None, *safe):
                continue
            if clients < roster_size or (noisy and not complete):
                # A cohort may hold more than its share of colluders, and on a ring the
                # threshold is what makes a sum large.
                wanted = safe[-1]
            else:  # A majority costs a small federation nothing, and withstands more colluders.
                wanted = min(max(safe[0], degree // 2 + 1), safe[-1]) if complete else safe[0]
            counts = goal.colluders, goal.dropouts, degree, threshold or wanted, size, goal.fewest
            return Tolerance(clients, options.coordinator, *counts)
    raise UnsafeParameters(_advice(goal, size, options))


def trade_offs(
    clients: int, coordinator: Adversary = "lying", group_size: int | None = None
) -> list[Tolerance]:
    """For each number of colluders, the most dropouts that a small federation withstands.

    Args:
        clients: How many are on the roster, at most 64.
        coordinator: "lying" or "curious".
        group_size: As for `plan`.
    """
    checks.whole(clients, "clients", 3, COMPLETE_UP_TO)
    options, found = PlanOptions(coordinator, group_size=group_size), []
    for colluders in range(clients - 1):
        for dropouts in reversed(range(clients)):
            fewest = fewest_left(clients, clients, group_size or GROUP_SIZE, dropouts)
            if _Goal(clients, coordinator, colluders, dropouts, fewest).thresholds(clients - 1):
                fixed = replace(options, colluders=colluders, dropouts=dropouts)
                found.append(derive(clients, fixed))
                break
    return found


def check_clients(clients: int) -> None:
    if checks.whole(clients, "clients") < 3:
        raise UnsafeParameters(
            f"Secure aggregation needs at least 3 clients, not {clients}: "
            "a mean of two shows each the other's update."
        )
    if clients > MAX_CLIENTS:
        raise InputError(f"A roster holds at most {MAX_CLIENTS:,} clients; got {clients:,}.")


@dataclass(frozen=True)
class _Goal:
    clients: int
    coordinator: Adversary
    colluders: int
    dropouts: int
    fewest: int

    def __post_init__(self) -> None:
        checks.choice(self.coordinator, "coordinator", ADVERSARIES)
        check_clients(self.clients)
        if not (0 <= self.colluders <= self.clients and 0 <= self.dropouts <= self.clients):
            raise InputError(f"Colluders and dropouts must each number 0 to {self.clients}.")

    def thresholds(self, neighbours: int) -> range:
        """Every threshold that keeps secrets hidden and rounds alive."""
        honest = self.fewest - self.colluders
        if honest < 2 or _can_cut(self.clients, self.clients - honest, neighbours):
            return range(0)
        corrupt = _most_among(neighbours, self.colluders, self.clients, LEAK_CHANCE)
        lost = _most_among(neighbours, self.dropouts, self.clients, ABORT_CHANCE)
        # A liar asks half the honest neighbours for one secret and half for the other.
        hidden_below = (neighbours + corrupt) // 2 if self.coordinator == "lying" else corrupt
        return range(hidden_below + 1, neighbours - lost + 1)


def fewest_left(roster_size: int, clients: int, size: int, dropouts: int) -> int:
    """The updates that remain when each dropout takes one of the largest groups with it."""
    sizes = group_sizes(roster_size, size)
    cut_off = sizes[0] - 1 if clients < roster_size else 0  # A cohort may end inside a group.
    return clients - cut_off - sum(sizes[:dropouts])


def _count(amount: float, clients: int) -> int:
    if amount > clients or (amount > 1 and amount % 1):
        raise InputError(f"{amount:g} is neither a share below 1 nor a count of {clients} clients.")
    # Rounding first keeps 0.1 * 30 = 3.0000000000000004 at 3.
    return int(amount) if amount >= 1 else math.ceil(round(amount * clients, 9))


def _goals(
    roster_size: int, clients: int, size: int, options: PlanOptions, neighbours: int | None
) -> Iterator[_Goal]:
    """The colluders and dropouts to withstand, best first."""

    def goal(colluders: int, dropouts: int) -> _Goal:
        fewest = fewest_left(roster_size, clients, size, dropouts)
        return _Goal(clients, options.coordinator, colluders, dropouts, fewest)

    corrupt = _count(DEFAULT_COLLUDERS if options.colluders is None else options.colluders, clients)
    if options.dropouts is not None:
        yield goal(corrupt, _count(options.dropouts, clients))
        if options.colluders is None and clients < 5:
            yield goal(0, _count(options.dropouts, clients))
        return
    small = neighbours == clients - 1 and clients <= COMPLETE_UP_TO
    most = clients // 3 if small else _count(DEFAULT_DROPOUTS, clients)
    for step in range(32, -1, -1):
        wish = goal(corrupt, most * step // 32)
        if wish.fewest >= clients // 3 or not step:
            yield wish
            if not neighbours:
                return


def _degrees(clients: int) -> list[int]:
    sparse = list(range(2, min(clients - 1, MAX_HOLDERS + 1), 2))
    return sparse if clients - 1 > MAX_HOLDERS else [*sparse, clients - 1]


def _can_cut(clients: int, bad: int, neighbours: int) -> bool:
    """Whether two runs of k/2 bad clients, which would cut the ring, are too likely."""
    needed = neighbours - neighbours % 2
    if neighbours == clients - 1 or bad < needed:
        return False
    log_chance = _log_choose(bad, needed) - _log_choose(clients, needed) + _log_choose(clients, 2)
    return log_chance > math.log(LEAK_CHANCE)


@lru_cache(maxsize=4096)
def _most_among(neighbours: int, bad: int, clients: int, chance: float) -> int:
    """The most bad neighbours that any client has, except with probability `chance`."""
    others = clients - 1
    bad = min(bad, others)
    least = max(0, neighbours - (others - bad))
    tail = 0.0
    for count in range(min(neighbours, bad), least, -1):
        ways = _log_choose(bad, count) + _log_choose(others - bad, neighbours - count)
        tail += math.exp(ways - _log_choose(others, neighbours))
        if tail > chance / clients:
            return count
    return least


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _advice(goal: _Goal, size: int, options: PlanOptions) -> str:
    clients = goal.clients
    wish = (
        f"withstand {goal.colluders} colluding and {goal.dropouts} dropping out "
        f"under a {goal.coordinator} coordinator"
    )
    given = {"neighbours": options.neighbours, "threshold": options.threshold}
    fixed = " and ".join(f"`{name}={value}`" for name, value in given.items() if value is not None)
    for degree in [min(options.neighbours or clients, clients - 1), *_degrees(clients)]:
        if fixed and degree <= MAX_HOLDERS and (safe := goal.thresholds(degree)):
            return (
                f"With {fixed}, {clients} clients do not {wish}. {degree} neighbours and a "
                f"threshold of {safe[0]} to {safe[-1]} do; or leave both to be derived."
            )
    advice = f"{clients} clients cannot {wish}. Lower `colluders` or `dropouts`, or add clients."
    alone = replace(goal, fewest=clients - goal.dropouts)
    if size > 1 and any(map(alone.thresholds, _degrees(clients)[-1:])):
        advice += (
            f" A dropout takes its group of {size} or more out of the sum. `group_size=1` avoids "
            "that, but lets the coordinator subtract two rounds and read one client's update."
        )
    return advice
