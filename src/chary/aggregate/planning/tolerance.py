"""How many neighbours and shares it takes to withstand colluders and dropouts.

After Bell et al. (CCS 2020): clients sit on a ring in random order, and each has the nearest
k as neighbours. Any t of them can rebuild one of its secrets.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from chary.aggregate.crypto.shamir import MAX_HOLDERS
from chary.core.errors import InputError, UnsafeParameters

Adversary = Literal["lying", "curious"]

MAX_CLIENTS = 100_000
COMPLETE_UP_TO = 64
LEAK_CHANCE = 2.0**-40
ABORT_CHANCE = 2.0**-20
DEFAULT_COLLUDERS = 0.05
DEFAULT_DROPOUTS = 0.10


@dataclass(frozen=True)
class Tolerance:
    """What a round withstands, and the graph that makes it so. One that exists is safe."""

    clients: int
    coordinator: Adversary
    colluders: int
    dropouts: int
    neighbours: int
    threshold: int

    def __post_init__(self) -> None:
        _check_counts(self.clients, self.coordinator, self.colluders, self.dropouts)
        if not 2 <= self.neighbours <= min(self.clients - 1, MAX_HOLDERS):
            raise InputError(f"A client has 2 to {min(self.clients - 1, MAX_HOLDERS)} neighbours.")
        if self.neighbours % 2 and self.clients % 2:
            raise InputError("An odd number of clients needs an even number of neighbours.")
        safe = _thresholds(
            self.clients, self.coordinator, self.colluders, self.dropouts, self.neighbours
        )
        if self.threshold not in safe:
            raise UnsafeParameters(
                f"A threshold of {self.threshold} among {self.neighbours} neighbours does not "
                f"withstand {self.colluders} colluders and {self.dropouts} dropouts."
            )

    @property
    def complete(self) -> bool:
        """Whether every client is every other's neighbour."""
        return self.neighbours == self.clients - 1

    @property
    def fewest(self) -> int:
        """The fewest uploads on a survivor list that a client accepts."""
        return self.clients - self.dropouts

    @property
    def smallest_group(self) -> int:
        """The fewest honest clients in any sum that the coordinator and colluders can learn.

        On the complete graph only one survivor list can gather t confirmations, and whoever
        releases a share has masked with all of it. On a ring, a liar may choose its dropouts
        and lists after seeing the graph. Still, a client's self mask comes off only if t
        neighbours release shares. The honest ones among them masked with it, and hold enough
        confirmations that their own masking keys stay hidden, so they are in the same sum.
        """
        if self.complete or self.coordinator == "curious":
            return self.fewest - self.colluders
        corrupt = _most_among(self.neighbours, self.colluders, self.clients, LEAK_CHANCE)
        return self.threshold - corrupt + 1


def derive(
    clients: int,
    coordinator: Adversary = "lying",
    *,
    colluders: float | None = None,
    dropouts: float | None = None,
    neighbours: int | None = None,
    threshold: int | None = None,
) -> Tolerance:
    """The cheapest safe graph. `colluders` and `dropouts` are counts, or shares below 1.

    What the caller fixes is kept or refused. On a fixed graph, unstated dropouts give way.
    """
    _check_counts(clients, coordinator, 0, 0)
    if neighbours is None and clients <= COMPLETE_UP_TO:
        neighbours = clients - 1
    if neighbours is not None:
        neighbours = min(neighbours + (neighbours % 2 and clients % 2), clients - 1)
        if not 2 <= neighbours <= MAX_HOLDERS:
            raise InputError(f"A client has 2 to {MAX_HOLDERS} neighbours; got {neighbours}.")
    complete = neighbours == clients - 1
    for corrupt, lost in _wishes(clients, colluders, dropouts, neighbours):
        _check_counts(clients, coordinator, corrupt, lost)
        for degree in [neighbours] if neighbours else _degrees(clients):
            safe = _thresholds(clients, coordinator, corrupt, lost, degree)
            if safe and (threshold is None or threshold in safe):
                # A majority costs a small group nothing, and withstands more colluders.
                wanted = min(max(safe[0], degree // 2 + 1), safe[-1]) if complete else safe[0]
                return Tolerance(clients, coordinator, corrupt, lost, degree, threshold or wanted)
    raise UnsafeParameters(_advice(clients, coordinator, corrupt, lost, neighbours, threshold))


def trade_offs(clients: int, coordinator: Adversary) -> list[tuple[int, int]]:
    """For each number of colluders, the most dropouts that the complete graph withstands."""
    pairs = []
    for colluders in range(clients - 1):
        for dropouts in reversed(range(clients - colluders - 1)):
            if _thresholds(clients, coordinator, colluders, dropouts, clients - 1):
                pairs.append((colluders, dropouts))
                break
    return pairs


def check_clients(clients: int) -> None:
    if clients < 3:
        raise UnsafeParameters(
            f"Secure aggregation needs at least 3 clients, not {clients}: "
            "a mean of two shows each the other's update."
        )
    if clients > MAX_CLIENTS:
        raise InputError(f"A roster holds at most {MAX_CLIENTS:,} clients; got {clients:,}.")


def _check_counts(clients: int, coordinator: str, colluders: int, dropouts: int) -> None:
    if coordinator not in ("lying", "curious"):
        raise InputError(f"The coordinator is 'lying' or 'curious', not {coordinator!r}.")
    check_clients(clients)
    if not (0 <= colluders <= clients and 0 <= dropouts <= clients):
        raise InputError(f"Colluders and dropouts must each number 0 to {clients}.")


def _count(amount: float, clients: int) -> int:
    if not 0 <= amount <= clients or (amount > 1 and amount % 1):
        raise InputError(f"{amount} is neither a share below 1 nor a count of {clients} clients.")
    # Rounding first keeps 0.1 * 30 = 3.0000000000000004 at 3.
    return int(amount) if amount >= 1 else math.ceil(round(amount * clients, 9))


def _wishes(
    clients: int, colluders: float | None, dropouts: float | None, neighbours: int | None
) -> Iterator[tuple[int, int]]:
    """Pairs of colluders and dropouts to withstand, best first."""
    corrupt = _count(DEFAULT_COLLUDERS if colluders is None else colluders, clients)
    if dropouts is None:
        most = clients // 3 if neighbours == clients - 1 else _count(DEFAULT_DROPOUTS, clients)
        steps = range(32, -1, -1) if neighbours else [32]
        yield from ((corrupt, most * step // 32) for step in steps)
        return
    yield corrupt, _count(dropouts, clients)
    if colluders is None and clients < 5:
        yield 0, _count(dropouts, clients)


def _degrees(clients: int) -> list[int]:
    sparse = list(range(2, min(clients - 1, MAX_HOLDERS + 1), 2))
    return sparse if clients - 1 > MAX_HOLDERS else [*sparse, clients - 1]


def _thresholds(
    clients: int, coordinator: str, colluders: int, dropouts: int, neighbours: int
) -> range:
    """Every threshold that keeps secrets hidden and rounds alive."""
    if clients - colluders - dropouts < 2 or _can_cut(clients, colluders + dropouts, neighbours):
        return range(0)
    corrupt = _most_among(neighbours, colluders, clients, LEAK_CHANCE)
    lost = _most_among(neighbours, dropouts, clients, ABORT_CHANCE)
    # A liar asks half the honest neighbours for one secret and half for the other.
    hidden_below = (neighbours + corrupt) // 2 if coordinator == "lying" else corrupt
    return range(hidden_below + 1, neighbours - lost + 1)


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


def _advice(
    clients: int,
    coordinator: Adversary,
    colluders: int,
    dropouts: int,
    neighbours: int | None,
    threshold: int | None,
) -> str:
    goal = (
        f"withstand {colluders} colluding and {dropouts} dropping out "
        f"under a {coordinator} coordinator"
    )
    for degree in [neighbours or clients - 1, *_degrees(clients)]:
        if degree <= MAX_HOLDERS and (
            safe := _thresholds(clients, coordinator, colluders, dropouts, degree)
        ):
            given = {"neighbours": neighbours, "threshold": threshold}
            fixed = ", ".join(
                f"{name}={value}" for name, value in given.items() if value is not None
            )
            return (
                f"With {fixed}, {clients} clients do not {goal}. {degree} neighbours and a "
                f"threshold of {safe[0]} to {safe[-1]} do; or leave both to be derived."
            )
    return f"{clients} clients cannot {goal}. Lower one of the two, or add clients."
