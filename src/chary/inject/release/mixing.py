"""Adding decoys to a table, so that nothing but chance tells them from the genuine records."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.tables import Table, as_table, write_table
from chary.core.tables.reading import MAX_CELLS
from chary.core.types import Indices
from chary.inject.domains import arguments
from chary.inject.domains.columns import as_spreadsheet_cells
from chary.inject.domains.declared import Domain, Range, as_domain
from chary.inject.mechanisms.questionnaires import (
    NOT_ASKED,
    Questionnaire,
    questionnaire,
    with_gaps,
)
from chary.inject.mechanisms.schemes import Scheme, advice, direct_scheme, marked
from chary.inject.release.decoys import Decoys
from chary.inject.release.exposure import measure_exposure
from chary.inject.release.giveaways import refuse_copies, refuse_round_numbers
from chary.inject.release.recipe import MixedColumn, Recipe, digest_of, recipe_beside

_ONE_EACH = (
    "Epsilon is divided among the columns. If nobody needs to relate them to each other, a release "
    "with `one_each=True` is more accurate."
)


@dataclass(frozen=True)
class Mixed:
    """A table to release, and what to know about it.

    Args:
        columns: The table, in a secret random order. A question that was not asked holds None.
        recipe: How it was made. It goes with the table.
        unprotected: Columns that are released as they were.
        dropped: Columns that were left out.
        exposure: After appending, the genuine share among the densest rows, which an attacker
            would take for genuine. Perfect decoys keep it at α.
        notes: Which other release would be more accurate.
    """

    columns: dict[str, NDArray[Any]] = field(repr=False)
    recipe: Recipe
    unprotected: tuple[str, ...]
    dropped: tuple[str, ...]
    exposure: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def epsilon(self) -> float | None:
        """The local differential privacy of one row's protected values, if they have one."""
        return self.recipe.epsilon

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def save(self, path: StrPath) -> Path:
        """Write the table, and its recipe beside it. Return the recipe's path, `path`.recipe.

        A scheme's reports are written as r46, so that nobody takes one for an age of 46.

        Args:
            path: A CSV, TSV or xlsx file.
        """
        reported = {column.name for column in self.recipe.columns if column.spread}
        columns = [
            marked(column) if name in reported else column.tolist()
            for name, column in self.columns.items()
        ]
        if Path(path).suffix.lower() == ".xlsx":
            columns = list(map(as_spreadsheet_cells, columns))
        beside, rows = recipe_beside(path), zip(*columns, strict=True)
        # The recipe goes first: a new one refuses the old table, but an old one may not be bound.
        write_table(path, list(self.columns), rows, before_publish=lambda: self.recipe.save(beside))
        return beside


def mix(
    table: Any,
    columns: Mapping[str, Domain | int | Iterable[Any]],
    *,
    genuine: float | None = None,
    epsilon: float | None = None,
    replace: bool = False,
    lookalike: bool = False,
    one_each: bool = False,
    decoys: str = "uniform",
    like: Any = None,
    drop: Iterable[str] = (),
    keep: Iterable[str] = (),
    allow_exposed: bool = False,
) -> Mixed:
    """Make a table to release, by appending decoy rows or by overwriting values with decoys.

    With `replace` and an `epsilon`, each column gets its most accurate scheme. It may then hold
    reports, whole numbers that `estimate` reads with the recipe.

    Args:
        table: A data frame, or a mapping from names to columns.
        columns: For each column to protect, its categories, their number, or a `Range`. Take them
            from the questionnaire: reading them off the data would reveal which values occur.
        genuine: The share of genuine records. Give this or `epsilon`.
        epsilon: With `replace`, the local differential privacy of a row's protected values.
        replace: Overwrite values, and release the other columns as they are. Appending leaves
            them out, since they would mark the genuine rows.
        lookalike: With `epsilon`, every cell must hold a possible answer, at a cost in accuracy.
        one_each: With `epsilon`, each row reports on one random column, if that is more accurate
            than a part of ε for each. The columns can then never be related to each other.
        decoys: "uniform", or "mimic" for decoys that look like data.
        like: A table that mimics are drawn from. By default they mirror each column.
        drop: Columns to leave out.
        keep: Columns to release even if they give a protected one away.
        allow_exposed: Append even if the genuine rows can be picked out.
    """
    table, coins = as_table(table), Coins()
    if recipe_beside(table.source).exists():
        raise InputError(
            f"{table.source} was mixed already, and a second recipe would not tell of the first. "
            f"Mix the original, with all its columns at once, or remove {table.source}.recipe."
        )
    uniform = checks.choice(decoys, "decoys", ["uniform", "mimic"]) == "uniform"
    if uniform and like is not None:
        raise InputError("A table to be `like` is for mimic decoys. Add `decoys='mimic'`.")
    if (genuine is None) == (epsilon is None):
        raise InputError("Give either the `genuine` share or an `epsilon`.")
    if epsilon is not None and not (replace and uniform):
        raise UnsafeParameters(
            "Only replacing by uniform decoys has an epsilon; appended rows and mimics have none. "
            "Use `replace=True` without mimics, or give `genuine`."
        )
    domains = _domains(table, columns)
    form = _form(table, domains, genuine, epsilon, lookalike, one_each)
    others, dropped, vouched = _other_columns(table, domains, replace, drop, keep)
    schemes = form.schemes
    truth = {name: scheme.read_values(table, name) for name, scheme in schemes.items()}
    for name, scheme in schemes.items():
        if isinstance(scheme.domain, Range) and epsilon is None:
            refuse_round_numbers(name, scheme.domain, truth[name])
    source = Decoys(uniform, None if like is None else as_table(like), coins)

    exposure = None
    if replace:
        refuse_copies(table, [n for n in others if n not in vouched], domains, truth, coins)
        mixed = {name: source.replaced(name, schemes[name], truth[name]) for name in schemes}
        # The rows may well be sorted by the very column that they should hide.
        mixed = _shuffled(form.withhold(mixed, coins) | others, coins)
    else:
        assert genuine is not None
        rows = len(table) + _rows_to_append(len(table), genuine, len(schemes))
        schemes = {name: Scheme(each.domain, len(table) / rows) for name, each in schemes.items()}
        order, grids = coins.permutation(rows), [each.domain for each in schemes.values()]
        mixed = {n: c[order] for n, c in source.appended(schemes, truth, rows).items()}
        exposure = measure_exposure(
            list(mixed.values()), grids, order < len(table), uniform, refuse=not allow_exposed
        )

    asked = {n: mixed[n][mixed[n] != NOT_ASKED] if form.one_each else mixed[n] for n in schemes}
    described = tuple(
        MixedColumn(name, each.domain, each.genuine, each.spread, digest_of(asked[name]))
        for name, each in schemes.items()
    )
    recipe = Recipe(described, bool(replace), uniform, form.one_each)
    released = {
        name: _cells(schemes[name], mixed[name], form.one_each) if name in schemes else mixed[name]
        for name in table.names
        if name not in dropped
    }
    notes = tuple(
        f"{name}: {note}"
        for name, scheme in schemes.items()
        if recipe.private
        for note in advice(scheme, max(1, len(asked[name])))
    )
    divided = epsilon is not None and len(domains) > 1 and not (one_each or lookalike)
    if divided and epsilon and questionnaire(domains, epsilon).one_each:
        notes += (_ONE_EACH,)
    return Mixed(released, recipe, tuple(others), dropped, exposure, notes)


def _form(
    table: Table,
    domains: dict[str, Domain],
    genuine: float | None,
    epsilon: float | None,
    lookalike: bool,
    one_each: bool,
) -> Questionnaire:
    if epsilon is not None and not lookalike:
        return questionnaire(domains, epsilon, split=not one_each)
    if one_each:
        raise InputError("`one_each` needs an `epsilon`, and cannot be a `lookalike`.")
    grids = {
        name: each.on_grid(each.read(table, name)) if isinstance(each, Range) else each
        for name, each in domains.items()
    }
    if genuine is None:
        part = checks.positive(epsilon, "epsilon") / len(grids)
        return Questionnaire({name: direct_scheme(grids[name], part) for name in grids}, False)
    if arguments.share(genuine) == 1:
        raise UnsafeParameters("A genuine share of 1 adds no decoys, and protects nothing.")
    return Questionnaire({name: Scheme(grids[name], float(genuine)) for name in grids}, False)


def _cells(scheme: Scheme, codes: Indices, gaps: bool) -> NDArray[Any]:
    cells: NDArray[Any] = codes if scheme.spread else scheme.domain.decode(codes)
    return with_gaps(cells, codes) if gaps else cells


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
    return domains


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
    dotted = column.dtype == object and re.search("[.,]", "".join(map(str, column.tolist())))
    commas = dotted and table.has_decimal_commas(name) and table.is_numeric(name)
    return table.numbers(name) if commas else column


def _rows_to_append(records: int, genuine: float, width: int) -> int:
    if records / genuine * width > MAX_CELLS:
        raise InputError(f"The mixed table would be too large: the limit is {MAX_CELLS:,} cells.")
    count = round(records * (1 - genuine) / genuine)
    if count == 0:
        raise UnsafeParameters(f"A genuine share of {genuine:g} adds no decoy to {records} rows.")
    return count
