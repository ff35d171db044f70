"""The options that several commands share, and what their text stands for."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import comma_list
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.covert import Factors, Space

FactorsOption = Annotated[
    str | None, typer.Option(help="A count, names such as A12G,L45M, or a factor table.")
]
Levels = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Every factor's levels, such as WT,mutant.")
]
Forbid = Annotated[
    list[str] | None,
    typer.Option(
        help="A combination that cannot be made, such as ligand=XPhos,base=KOH, or a table with "
        "one a row. Repeat it for more."
    ),
]
Changes = Annotated[
    tuple[int, int] | None,
    typer.Option(metavar="LEAST MOST", help="How many factors a row moves from their first level."),
]
Candidates = Annotated[Path | None, typer.Option(help="A table of the only rows that can be made.")]
Suspects = Annotated[
    str | None,
    typer.Option(help="The secret factors to search: names, or a table with the column name."),
]
Budget = Annotated[
    int | None, typer.Option(help="Rows over all labs. The planned budget if left out.")
]
Lowest = Annotated[bool, typer.Option("--lowest", help="A low response is the better one.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The secret study file.")]


def named_factors(text: str | None, levels: str | None = None) -> "Factors | None":
    from chary import covert

    if text is None:
        if levels is not None:
            raise InputError("--levels goes with --factors.")
        return None
    if is_file(text):
        factors = covert.read_factors(text)
    else:
        factors = covert.Factors.of(int(text) if text.strip().isdecimal() else comma_list(text))
    if levels is None:
        return factors
    names = comma_list(levels if "," in levels else levels.replace("/", ","))
    if len(names) < 2:
        raise InputError("--levels takes at least two names, such as WT,mutant.")
    return covert.Factors.of(dict.fromkeys(factors.names, names))


def rules(
    forbid: list[str] | None, changes: tuple[int, int] | None, candidates: Path | None
) -> dict[str, Any]:
    """The keywords of `define` that say which rows can be made."""
    return {"forbid": _forbidden(forbid), "changes": changes, "candidates": candidates}


def _forbidden(texts: list[str] | None) -> list[Any] | None:
    """Each text is a table, or factors with their levels. A factor alone means that it is on."""
    found: list[Any] = []
    for text in texts or ():
        parts = [part.partition("=") for part in comma_list(text)]
        rule = {name.strip(): level.split("|") if sign else ... for name, sign, level in parts}
        found.append(Path(text) if is_file(text) else rule)
    return found or None


def suspect_names(text: str | None, space: "Space | None") -> list[int | str] | None:
    """Names, or positions from 0 where no factor has that number for a name."""
    from chary.core.tables import read_table

    if text is None:
        return None
    names = read_table(text, expect=["name"]).text("name") if is_file(text) else comma_list(text)
    return [
        int(n) if n.isdecimal() and space and space.factors.find(n) is None else n for n in names
    ]


def is_file(text: str) -> bool:
    """A misspelt file name must not become the name of a factor."""
    return "," not in text and Path(text).suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx")


def files_among(*texts: str | None) -> list[str]:
    return [text for text in texts if text and is_file(text)]
