"""Factors from a user's table: one that lists them, or one whose rows use them."""

import re
from collections.abc import Sequence

import numpy as np

from chary.core.categories import distinct, holds_numbers, spelling
from chary.core.errors import InputError, listing
from chary.core.files import StrPath
from chary.core.tables import Table, normal_name, read_table
from chary.core.tables.cells import readings
from chary.core.types import Indices
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import MAX_LEVELS, OFF_WORDS, Factors, Level, Ordered, Range
from chary.covert.space.levels import CHANGES_COLUMNS, NO_CHANGES, NO_LEVEL, split_changes
from chary.covert.space.mutations import mutation

_FORMS = (("levels",), ("off", "on"), ("low", "high"))
_KNOWN = ("name", "levels", "off", "on", "low", "high", "step", "type", "unit", "notes")
_TYPES = ("", "categorical", "ordered", "range")
_BOOKKEEPING = ("", "id", "unnamed: 0", "plate", "well")


def read_factors(path: StrPath) -> Factors:
    """Read a factor table, which has one row a factor.

    Args:
        path: A table with the column `name`. A row gives its levels as `levels` (XPhos; SPhos),
            as `off` and `on`, or as `low`, `high` and `step`; with none, they are 0 and 1.
            `type` may say `ordered`. The columns `unit` and `notes` are for people.
    """
    table = read_table(path, expect=["name"])
    if unknown := [name for name in table.names if name and normal_name(name) not in _KNOWN]:
        raise InputError(
            f"{path} has the column {unknown[0]!r}, which is not understood. A factor table has "
            f"the columns {listing(_KNOWN)}. List three or more levels in 'levels', as a; b; c."
        )
    for form in _FORMS[1:]:
        if (form[0] in table) != (form[1] in table):
            raise InputError(f"{path} needs both of the columns {listing(form)}, or neither.")
    cells = {name: table.text(name) if name in table else [""] * len(table) for name in _KNOWN}
    spec: dict[str, Sequence[Level] | Range | Ordered] = {}
    for row, name in enumerate(cells["name"]):
        try:
            if not name or name in spec:
                raise InputError(f"{name!r} is used twice." if name else "the factor has no name.")
            spec[name] = _row_levels(table, {key: column[row] for key, column in cells.items()})
        except InputError as error:
            raise InputError(f"{table.where(row)}: {error}") from None
    return Factors.of(spec)


def _row_levels(table: Table, row: dict[str, str]) -> Sequence[Level] | Range | Ordered:
    forms = [form for form in _FORMS if any(row[name] for name in form)]
    kind = row["type"].casefold()
    if kind not in _TYPES:
        raise InputError(f"'type' must be one of {listing(_TYPES[1:])}, not {row['type']!r}.")
    if len(forms) > 1 or (row["step"] and forms != [_FORMS[2]]):
        raise InputError("give 'levels', or 'off' and 'on', or 'low', 'high' and 'step'.")
    if not forms:
        return 0, 1
    if not all(texts := [row[name] for name in forms[0]]):
        raise InputError(f"give both {listing(forms[0])}, or neither.")
    if forms[0] == ("levels",):
        mark = next((mark for mark in (";", "|", ", ") if mark in texts[0]), ",")
        texts = [text.strip() for text in texts[0].split(mark) if text.strip()]
    step = [row["step"]] if row["step"] else []
    numbers = _numbers(table, texts + step) if kind != "categorical" else None
    if forms[0] == ("low", "high") and numbers:
        return Range(*numbers)
    if step or kind == "range":
        raise InputError("a range needs numbers in 'low' and 'high'.")
    return Ordered(texts) if kind == "ordered" and not numbers else numbers or texts


def _numbers(table: Table, texts: list[str]) -> list[float] | None:
    if not all(re.fullmatch(r"[-+−\d., e]+", text, re.I) and readings(text) for text in texts):
        return None
    cells = np.array(texts, object)
    listed = Table("", ("levels",), (cells,), np.arange(1, len(cells) + 1), table.separator)
    return _plain(listed.numbers("levels").tolist())


def _plain(numbers: list[float]) -> list[float]:
    whole = all(number.is_integer() and abs(number) < 2**53 for number in numbers)
    return [int(number) for number in numbers] if whole else numbers


def infer_factors(table: Table, ignored: Sequence[str], *, labels: bool) -> tuple[Factors, Packed]:
    """The factors that a table's columns show, and its rows.

    Without `labels`, a column of text that differs in every row only names the rows.
    """
    skipped = {normal_name(name) for name in (*ignored, *_BOOKKEEPING)}
    names = [name for name in table.names if normal_name(name) not in skipped]
    for name in names:
        if normal_name(name) in CHANGES_COLUMNS and (found := _mutations(table, name)):
            if others := [other for other in names if other != name and _varies(table, other)]:
                raise InputError(
                    f"{table.source} lists mutations in {name!r}, and also has the column "
                    f"{others[0]!r}. Remove that, or name it as a response."
                )
            return found
    columns = {name: _column(table, name) for name in names}
    if not labels and len(columns) > 1:
        columns = {
            name: (levels, codes)
            for name, (levels, codes) in columns.items()
            if len(levels) < max(len(table), 3) or not isinstance(levels[0], str)
        }
    if not any(len(levels) > 1 for levels, _ in columns.values()):
        raise InputError(f"{table.source} has no column that varies, to take as a factor.")
    factors = Factors(tuple(columns), tuple(levels for levels, _ in columns.values()))
    codes = np.column_stack([codes.astype(factors.code_type) for _, codes in columns.values()])
    return factors, factors.pack(codes)


def _varies(table: Table, name: str) -> bool:
    return len(set(table.text(name))) > 1


def _column(table: Table, name: str) -> tuple[tuple[Level, ...], Indices]:
    """A column's levels, and each row's code. Numbers are sorted, and "off" comes first."""
    raw = table.raw(name)
    cells, which = distinct(raw)
    if raw.dtype.kind == "b":
        return tuple(cells), which
    levels: list[Level]
    if raw.dtype != object or (holds_numbers(cells) and "none" not in map(normal_name, cells)):
        numbers = table.numbers(name)
        for row in np.flatnonzero(np.isnan(numbers))[:1]:
            raise InputError(f"{table.where(row)}: the factor {name!r} has no value.")
        values, codes = np.unique(numbers, return_inverse=True)
        levels = [*_plain(values.tolist())]
    else:
        usual: dict[str, str] = {}
        texts = [usual.setdefault(_key(text), text) for text in map(_level_name, cells)]
        first = sorted(usual.values(), key=lambda text: normal_name(text) not in OFF_WORDS)
        code = {text: at for at, text in enumerate(first)}
        levels, codes = [*first], np.array([code[text] for text in texts])[which]
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{table.source}: the column {name!r} has {len(levels):,} different values, and a "
            f"factor may have {MAX_LEVELS:,}. Round them, or remove the column."
        )
    return tuple(levels), codes


def _level_name(cell: object) -> str:
    return spelling(cell) or NO_LEVEL


def _key(text: str) -> str:
    """Words match in any case. Formulas do not: CO is not Co, nor c1ccccc1 C1CCCCC1."""
    name = normal_name(text).rstrip(".")
    is_word = name in OFF_WORDS or (len(name) > 2 and name.replace(" ", "").isalpha())
    return name if is_word else text


def _mutations(table: Table, column: str) -> tuple[Factors, Packed] | None:
    """A column of lists such as "A12G; L45M" as one factor a mutation, if it is such a column."""
    code: dict[str, int] = {}
    parts: dict[str, list[int]] = {}
    rows, found = [], []
    for row, cell in enumerate(table.text(column)):
        for item in cell.split(";"):
            if item not in parts:
                names = [item.strip()] if mutation(item) else split_changes(item)
                names = [] if normal_name(item) in NO_CHANGES else names
                if wrong := [name for name in names if not mutation(name)]:
                    if not code and normal_name(column) != "changes":
                        return None
                    if code and all(map(mutation, code)):
                        raise InputError(
                            f"{table.where(row)}: {wrong[0][:40]!r} is not a mutation such as A12G."
                        )
                    names = [item.strip()]
                parts[item] = [code.setdefault(name, len(code)) for name in names]
            found += parts[item]
            rows += [row] * len(parts[item])
    if not code:
        return None
    ordered = sorted(code, key=lambda name: tuple(mutation(name) or (name, 0)))
    place = np.argsort([code[name] for name in ordered])[found].astype(np.uint64)
    packed = np.zeros((len(table), bits.word_count(len(code))), np.uint64)
    np.bitwise_or.at(
        packed, (np.array(rows), (place >> 6).astype(np.intp)), np.uint64(1) << (place & 63)
    )
    return Factors.of(ordered), packed
