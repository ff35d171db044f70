"""From what a user says can be made to a space."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.categories import spelling
from chary.core.errors import InputError, listing
from chary.core.tables import Table, read_table
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factor_table import infer_factors, read_factors
from chary.covert.space.factors import Factors, FactorSpec, Range
from chary.covert.space.levels import Lookup, locate, pieces
from chary.covert.space.mutations import sites, usual_case
from chary.covert.space.rules import Space
from chary.covert.space.sampling import Rule

SpaceSpec = FactorSpec | Factors | Space | os.PathLike[str] | None
Forbidden = Iterable[Mapping[str, Any] | Sequence[str] | os.PathLike[str]] | None
Changes = int | tuple[int, int] | None

MAX_CANDIDATES = 10_000_000
_BLOCK_CELLS = 1 << 24


def define(
    factors: SpaceSpec = None,
    *,
    forbid: Forbidden = None,
    changes: Changes = None,
    candidates: Any = None,
    responses: Sequence[str] = (),
) -> Space:
    """Say which rows can be made. `plan`, `design`, `fit` and `simulate` take the same arguments.

    Args:
        factors: A count, names, a mapping of each name to its levels, a `Range` or an `Ordered`,
            or the `Path` of a factor table. Names such as A12G and A12V exclude each other.
        forbid: Combinations that cannot be made. Each maps factors to a level, a list of levels
            or a `Range`, or lists factors that may not all be on, or is the `Path` of a table
            with one combination a row.
        changes: The least and most factors that a row moves from their first level, or one
            exact count.
        candidates: The only rows that can be made: a data frame, a dict of columns, a list of
            variants or a file. Without `factors`, each of its columns is a factor.
        responses: Columns of `candidates` that are not factors.
    """
    if isinstance(factors, Space):
        if forbid is None and changes is None and candidates is None:
            return factors
        raise InputError("A space already has its rules. Give `forbid` and the others to `define`.")
    rows = None
    if factors is not None:
        named = read_factors(factors) if isinstance(factors, os.PathLike) else Factors.of(factors)
        if candidates is not None:
            rows = named.pack(locate(named, candidates))
    elif candidates is not None:
        table = Table.join(list(pieces(candidates, source="`candidates`")))
        named, rows = infer_factors(table, responses, labels=True)
    else:
        raise InputError("Give `factors`, or a list of `candidates`.")
    space = Space(named, _rules(named, forbid), _alternatives(named), _changes(changes))
    if rows is not None:
        return replace(space, candidates=_makeable(space, rows))
    if not space.free and not len(space.examples):
        raise InputError("No row can be made: together, the rules of `forbid` leave none.")
    return space


def _alternatives(factors: Factors) -> tuple[tuple[int, ...], ...]:
    groups = (
        tuple(factor for factor in group if factors.sizes[factor] == 2)
        for group in sites(list(map(usual_case, factors.names))).values()
    )
    return tuple(group for group in groups if len(group) > 1)


def _changes(given: Any) -> tuple[int, int] | None:
    if given is None:
        return None
    ends = list(given) if isinstance(given, tuple | list) else [given, given]
    checks.require(len(ends) == 2, "`changes` must be a count, or the least and the most.")
    return checks.whole(ends[0], "changes"), checks.whole(ends[1], "changes")


def _makeable(space: Space, rows: Packed) -> Packed:
    if not 0 < len(rows) <= MAX_CANDIDATES:
        raise InputError(f"`candidates` must have 1 to {MAX_CANDIDATES:,} rows, not {len(rows):,}.")
    rows, step = bits.distinct(rows), max(1, _BLOCK_CELLS // len(space.factors))
    blocks = (space.factors.unpack(rows[at : at + step]) for at in range(0, len(rows), step))
    allowed = np.concatenate(list(map(space.allows, blocks)))
    if not allowed.any():
        raise InputError("No row can be made: `forbid` or `changes` rules out every candidate.")
    return np.asarray(rows[allowed])


def _rules(factors: Factors, forbid: Any) -> tuple[Rule, ...]:
    listed: list[Mapping[str, Any]] = []
    for item in [forbid] if isinstance(forbid, Mapping | os.PathLike | str) else forbid or ():
        if isinstance(item, os.PathLike):
            table = read_table(item)
            for cells in zip(*map(table.text, table.names), strict=True):
                named = zip(table.names, cells, strict=True)
                listed.append({name: cell.split(";") for name, cell in named if cell})
        elif isinstance(item, Mapping):
            listed.append(item)
        elif isinstance(item, Iterable) and not isinstance(item, str):
            listed.append(dict.fromkeys(item, ...))
        else:
            raise InputError(f"Each entry of `forbid` must map factors to levels, not be {item!r}.")
    checks.require(all(listed), "No row can be made: an empty entry of `forbid` rules out all.")
    return tuple(tuple(_clause(factors, *each) for each in rule.items()) for rule in listed)


def _clause(factors: Factors, name: str, given: Any) -> tuple[int, tuple[int, ...]]:
    if (factor := factors.find(str(name))) is None:
        raise InputError(
            f"`forbid` names {name!r}, which is not a factor. They are {listing(factors.names)}."
        )
    levels: Sequence[Any] = factors.levels[factor]
    if given is ...:
        return factor, tuple(range(1, len(levels)))
    if isinstance(given, Range) and factors.numeric(factor):
        return factor, tuple(at for at, v in enumerate(levels) if given.low <= v <= given.high)
    lookup = Lookup(levels)
    cells = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for cell in cells:
        if lookup[cell] < 0:
            raise InputError(
                f"`forbid` names {spelling(cell)[:40]!r}, which is not a level of {name!r}. "
                f"Its levels are {listing([str(level) for level in levels])}."
            )
    return factor, tuple(sorted({lookup[cell] for cell in cells}))
