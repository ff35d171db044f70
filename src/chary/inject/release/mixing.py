"""Adding decoys to a table, so that nothing but chance tells them from the genuine records."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath, atomic_write
from chary.core.randomness import Coins
from chary.core.tables import Table, as_table, write_table
from chary.core.tables.reading import MAX_CELLS
from chary.core.types import Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import as_spreadsheet_cells
from chary.inject.domains.declared import Domain, Range, as_domain
from chary.inject.mechanisms.direct import genuine_for, overwrite
from chary.inject.release.giveaways import refuse_copies, refuse_round_numbers
from chary.inject.release.recipe import RECIPE, MixedColumn, Recipe, recipe_beside


@dataclass(frozen=True)
class Mixed:
    columns: dict[str, NDArray[Any]] = field(repr=False)
    """The table to release, in a secret random order."""
    recipe: Recipe
    unprotected: tuple[str, ...]
    """Columns that are released as they were."""
    dropped: tuple[str, ...]

    @property
    def epsilon(self) -> float | None:
        return self.recipe.epsilon

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def save(self, path: StrPath) -> None:
        """Write the table as CSV, TSV or xlsx, and its recipe beside it as `path`.recipe."""
        columns = [column.tolist() for column in self.columns.values()]
        if Path(path).suffix.lower() == ".xlsx":
            columns = list(map(as_spreadsheet_cells, columns))
        rows = zip(*columns, strict=True)
        # Nested, so that a table that fails to be written leaves the old pair as it was.
        with atomic_write(recipe_beside(path)) as file:
            file.write(RECIPE.pack(self.recipe))
            write_table(path, list(self.columns), rows)


def mix(
    table: Any,
    columns: Mapping[str, Domain | int | Iterable[Any]],
    *,
    genuine: float | None = None,
    epsilon: float | None = None,
    replace: bool = False,
    decoys: str = "uniform",
    like: Any = None,
    drop: Iterable[str] = (),
    keep: Iterable[str] = (),
) -> Mixed:
    """Append decoy rows to `table` or, with `replace`, overwrite values with decoys.

    `columns` declares the values that each column to protect can take: a list of categories, their
    number, or a `Range`. Take them from the questionnaire. Reading them off the data would reveal
    which values occur.

    Give the `genuine` share or, for uniform replacement among categories, the total `epsilon`,
    which is split evenly over the columns. "mimic" `decoys` are drawn from the table `like`, or
    else from a mirror image of the data.

    Appending leaves out the other columns, since they would mark the genuine rows. Replacing
    releases them unprotected, except those in `drop`, and refuses one that gives a protected
    column away unless it is in `keep`.
    """
    return _mix(table, columns, genuine, epsilon, replace, decoys, like, drop, keep, Coins())


def _mix(
    data: Any,
    columns: Mapping[str, Domain | int | Iterable[Any]],
    genuine: float | None,
    epsilon: float | None,
    replace: bool,
    decoys: str,
    like: Any,
    drop: Iterable[str],
    keep: Iterable[str],
    coins: Coins,
) -> Mixed:
    table = as_table(data)
    uniform = checks.choice(decoys, "decoys", ["uniform", "mimic"]) == "uniform"
    if uniform and like is not None:
        raise InputError("A table to be like is for mimic decoys. Add `decoys='mimic'`.")
    domains = _domains(table, columns)
    shares = _shares(domains, genuine, epsilon, private=replace and uniform)
    others, dropped, vouched = _other_columns(table, domains, replace, drop, keep)
    codes = {name: domain.encode(table, name) for name, domain in domains.items()}
    for name, domain in domains.items():
        if isinstance(domain, Range):
            refuse_round_numbers(name, domain, codes[name])
    cover = None if like is None else as_table(like)

    def mimics(name: str, count: int, rows: Indices | None = None) -> Indices:
        if cover is None:
            return _mirror_image(domains[name], codes[name], count, coins)
        rows = coins.integers(len(cover), count) if rows is None else rows
        return np.asarray(domains[name].encode(cover, name)[rows])

    mixed = {}
    if replace:
        refuse_copies(table, [n for n in others if n not in vouched], domains, codes, coins)
        for name, domain in domains.items():
            if uniform:
                mixed[name] = overwrite(codes[name], domain.size, shares[name], coins)
            else:
                rows = np.flatnonzero(coins.uniform(len(table)) >= shares[name])
                mixed[name] = codes[name].astype(np.int64)
                mixed[name][rows] = mimics(name, len(rows))
    else:
        count = _rows_to_append(len(table), min(shares.values()), len(domains))
        shares = dict.fromkeys(shares, len(table) / (len(table) + count))
        models = None if cover is None else coins.integers(len(cover), count)
        for name, domain in domains.items():
            planted = coins.integers(domain.size, count) if uniform else mimics(name, count, models)
            mixed[name] = np.concatenate([codes[name], planted])

    # After replacing too: the rows may well be sorted by the very column that they should hide.
    shuffled = _shuffled(mixed | others, coins)
    released = {
        name: domains[name].decode(shuffled[name]) if name in domains else shuffled[name]
        for name in table.names
        if name not in dropped
    }
    described = tuple(MixedColumn(name, domains[name], shares[name]) for name in domains)
    return Mixed(released, Recipe(described, bool(replace), uniform), tuple(others), dropped)


def _shuffled(columns: dict[str, NDArray[Any]], coins: Coins) -> dict[str, NDArray[Any]]:
    """The rows in a random order that says nothing of their old one.

    The first column is codes, and may be overwritten.
    """
    name, codes = next(iter(columns.items()))
    code_bits = int(codes.max()).bit_length()
    if len(columns) > 1 or len(codes) << code_bits > 1 << 25:
        order = coins.permutation(len(codes))
        return {name: column[order] for name, column in columns.items()}
    # A lone column rides in the low bits of short sort keys, which is four times as fast. The few
    # keys that tie, under 1%, fall in the order of their values and not of their old places.
    keys = coins.octets(4 * len(codes)).view(np.uint32)
    keys <<= code_bits
    np.bitwise_or(keys, codes, out=keys, dtype=np.uint32, casting="unsafe")
    keys.sort()
    return {name: np.bitwise_and(keys, (1 << code_bits) - 1, out=codes)}


def _own_names(table: Table, names: Iterable[str]) -> list[str]:
    return [
        table.names[table.index(name)] for name in ([names] if isinstance(names, str) else names)
    ]


def _domains(
    table: Table, columns: Mapping[str, Domain | int | Iterable[Any]]
) -> dict[str, Domain]:
    if not isinstance(columns, Mapping) or not columns:
        raise InputError(
            "Declare at least one column and its values, such as {'smoker': ['yes', 'no']}."
        )
    domains = dict(zip(_own_names(table, columns), map(as_domain, columns.values()), strict=True))
    if len(domains) < len(columns):
        raise InputError("A column is declared twice.")
    for name, domain in domains.items():
        if isinstance(domain, Range) and domain.step is None:
            domains[name] = domain = domain.for_values(domain.read(table, name))
            if domain.step is None:
                raise InputError(
                    f"The range of {name!r} needs a step, such as {domain.low:g}..{domain.high:g}"
                    ":0.1. Values and decoys are rounded to it alike, so no digit tells them apart."
                )
    return domains


def _shares(
    domains: dict[str, Domain], genuine: float | None, epsilon: float | None, private: bool
) -> dict[str, float]:
    if genuine is not None and epsilon is None:
        if arguments.share(genuine) == 1:
            raise UnsafeParameters("A genuine share of 1 adds no decoys, and protects nothing.")
        return dict.fromkeys(domains, float(genuine))
    if genuine is not None or epsilon is None:
        raise InputError("Give either the `genuine` share or an `epsilon`.")
    if not private or any(isinstance(domain, Range) for domain in domains.values()):
        raise UnsafeParameters(
            "Only replacing categories by uniform decoys has an epsilon; appended rows, mimics and "
            "ranges have none. Use `replace=True` on categories, or give `genuine`."
        )
    each = checks.positive(epsilon, "epsilon") / len(domains)
    return {name: genuine_for(each, domain.size) for name, domain in domains.items()}


def _other_columns(
    table: Table,
    domains: dict[str, Domain],
    replace: bool,
    drop: Iterable[str],
    keep: Iterable[str],
) -> tuple[dict[str, NDArray[Any]], tuple[str, ...], list[str]]:
    """The undeclared columns to release, those to leave out, and those the user vouches for."""
    unwanted, vouched = _own_names(table, drop), _own_names(table, keep)
    named = [*domains, *dict.fromkeys(unwanted), *dict.fromkeys(vouched)]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"The column {twice[0]!r} can be only one of protected, dropped and kept.")
    if vouched and not replace:
        raise UnsafeParameters(
            f"Decoy rows would have nothing in {vouched[0]!r}, and so stand out. "
            "Declare its values, or use `replace=True`."
        )
    rest = [name for name in table.names if name not in domains]
    dropped = tuple(name for name in rest if name in unwanted or not replace)
    return {name: _portable(table, name) for name in rest if name not in dropped}, dropped, vouched


def _portable(table: Table, name: str) -> NDArray[Any]:
    """A column as written, unless its numbers would read otherwise between commas ("1.234")."""
    column = table.raw(name)
    marked = table.separator == ";" and any(mark in "".join(column) for mark in ".,")
    return table.numbers(name) if marked and table.is_numeric(name) else column


def _rows_to_append(records: int, genuine: float, width: int) -> int:
    if records / genuine * width > MAX_CELLS:
        raise InputError(f"The mixed table would be too large: the limit is {MAX_CELLS:,} cells.")
    count = round(records * (1 - genuine) / genuine)
    if count == 0:
        raise UnsafeParameters(f"A genuine share of {genuine:g} adds no decoy to {records} rows.")
    return count


def _mirror_image(domain: Domain, codes: Indices, count: int, coins: Coins) -> Indices:
    """Draws from the column's own distribution, reflected, or with categories secretly paired off.

    Mirroring twice changes nothing, so at α = ½ the truth and its image fit the result equally.
    """
    if isinstance(domain, Range):
        # Between neighbouring values, so that a decoy is no exact image of one genuine record.
        ranks = coins.uniform(count) * (len(codes) - 1)
        drawn = np.rint(np.interp(ranks, np.arange(len(codes)), np.sort(codes))).astype(np.int64)
        return domain.size - 1 - drawn
    order = coins.permutation(domain.size)
    partner = np.empty_like(order)
    partner[order] = order[::-1]
    return partner[codes[coins.integers(len(codes), count)]]
