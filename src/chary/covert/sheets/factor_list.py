"""Reading a user's list of factors."""

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.tables import read_table
from chary.covert.space.factors import Factors


def read_factor_list(path: StrPath) -> Factors:
    """From a table with the column `name`, and optionally the level names `off` and `on`."""
    table = read_table(path, expect=["name"])
    if ("off" in table) != ("on" in table):
        raise InputError(f"{path} needs both of the columns 'off' and 'on', or neither.")
    names = table.text("name")
    if "" in names:
        raise InputError(f"{table.where(names.index(''))}: the factor has no name.")
    if "off" not in table:
        return Factors.of(names)
    off, on = table.text("off"), table.text("on")
    for row, levels in enumerate(zip(off, on, strict=True)):
        if levels.count("") == 1:
            raise InputError(f"{table.where(row)}: give both level names, or neither.")
    return Factors(tuple(names), tuple(n or "0" for n in off), tuple(n or "1" for n in on))
