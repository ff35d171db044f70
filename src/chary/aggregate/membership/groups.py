"""Groups: clients that are in a sum together or not at all (So et al., AAAI 2023).

They follow from the members' names, so a new key changes nothing. When members join or leave,
the groups stay as they are as far as they can.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from chary.aggregate.planning.tolerance import group_sizes

Group = tuple[str, ...]
# A group as its pieces. The members of a piece have always been together, so a group can be
# split between its pieces without showing anything new.
_Pieces = list[list[str]]


@dataclass(frozen=True)
class Change:
    """Who joined, who left and who got a new key, from one roster to the next."""

    joined: tuple[str, ...]
    left: tuple[str, ...]
    rekeyed: tuple[str, ...]


def history(founders: set[str], changes: Sequence[Change], size: int) -> Iterator[list[Group]]:
    """The groups of the first roster, and of each later one."""
    groups = _dealt(founders, size)
    for change in (None, *changes):
        groups = _revised(groups, change, size) if change else groups
        yield [tuple(sorted(chain(*pieces))) for pieces in groups]


def exposed(earlier: Iterable[Group], current: Iterable[Group], size: int) -> list[Group]:
    """The sets of fewer than `size` members that sums over the current groups may newly isolate.

    Members that have always shared a group have equal factors in any combination of sums.
    """
    known = set(earlier)
    return sorted(
        part
        for part in _inseparable(known | set(current)) - _inseparable(known)
        if len(part) < size
    )


def in_words(parts: Sequence[Group], most: int = 6) -> str:
    """Such as "the update of west, and the sum of east and north"."""
    shown = [
        f"the {'update' if len(part) == 1 else 'sum'} of {' and '.join(part)}"
        for part in sorted(parts, key=len)[:most]
    ]
    return ", and ".join(shown + [f"{len(parts) - most} more"] * (len(parts) > most))


def _inseparable(groups: set[Group]) -> set[Group]:
    seen_in = defaultdict(list)
    for number, group in enumerate(groups):
        for name in group:
            seen_in[name].append(number)
    parts = defaultdict(list)
    for name in sorted(seen_in):
        parts[tuple(seen_in[name])].append(name)
    return set(map(tuple, parts.values()))


def _dealt(names: Iterable[str], size: int) -> list[_Pieces]:
    ordered = sorted(names)
    seed = hashlib.sha256("\n".join(["chary aggregate groups", *ordered]).encode()).digest()
    deck = iter(sorted(ordered, key=lambda name: hashlib.sha256(seed + name.encode()).digest()))
    return [[list(islice(deck, count))] for count in group_sizes(len(ordered), size)]


def _revised(groups: list[_Pieces], change: Change, size: int) -> list[_Pieces]:
    left, whole, loose = set(change.left), [], []
    for pieces in [*groups, *_dealt(change.joined, size)]:
        staying = [rest for piece in pieces if (rest := [n for n in piece if n not in left])]
        if _count(staying) >= size:
            whole.append(staying)
        else:
            loose += staying
    if _count(loose) < size and loose and whole:
        host = min(whole, key=_count)
        whole.remove(host)
        loose = host + loose
    whole += _bundled(loose, size)
    if len(whole) == 1 and _count(whole[0]) >= 2 * size:
        # One group withstands no dropout. Dealing in turn spreads the newcomers among the others.
        names = list(chain(*whole[0]))
        count = len(names) // size
        return [[names[start::count]] for start in range(count)]
    return whole


def _bundled(pieces: _Pieces, size: int) -> list[_Pieces]:
    """As many groups as these pieces make in their order."""
    groups: list[_Pieces] = []
    remaining = _count(pieces)
    for piece in pieces:
        if not groups or (_count(groups[-1]) >= size and remaining >= size):
            groups.append([])
        groups[-1].append(piece)
        remaining -= len(piece)
    return groups


def _count(pieces: _Pieces) -> int:
    return sum(map(len, pieces))
