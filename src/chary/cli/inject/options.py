"""The options that the commands share, and the small notations for columns, decoys and designs."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import comma_list
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.core.tables import Table
    from chary.inject import Description, Design, Range, Sizes

COLUMN = "NAME[=VALUES]"
VALUES_HELP = "VALUES is a,b,c or @FILE with one category a line, or LOW..HIGH[:STEP]."
DESIGNS = (
    "warner(P), forced_response(YES,NO), unrelated_question(P,PREVALENCE) or crosswise(PREVALENCE)"
)

TableFile = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, xlsx or npz file.")]
OptionalTable = Annotated[
    Path | None, typer.Argument(metavar="[TABLE]", help="Take the sizes from this table.")
]
OptionalColumn = Annotated[
    str | None, typer.Option("--column", metavar=COLUMN, help=f"The column. {VALUES_HELP}")
]
Header = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Column names, for a table that has none.")
]
Genuine = Annotated[float | None, typer.Option(help="The share of records that are genuine, α.")]
Epsilon = Annotated[float | None, typer.Option(help="The local privacy level, in place of α.")]
Lookalike = Annotated[
    bool, typer.Option("--lookalike", help="With --epsilon: every report is a possible answer.")
]
Records = Annotated[int | None, typer.Option(help="The number of records.")]
CategoryCount = Annotated[
    int | None, typer.Option("--categories", help="For the shares of this many categories.")
]
Span = Annotated[
    str | None, typer.Option("--range", metavar="LOW..HIGH", help="For a mean in this range.")
]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw a PNG, SVG or PDF plot.")]
Page = Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML page.")]


def parse_column(text: str) -> tuple[str, "list[str] | Range | None"]:
    name, declared, values = text.partition("=")
    return name.strip(), _parse_values(values.strip()) if declared else None


def _parse_values(text: str) -> "list[str] | Range":
    from chary.core.files import open_input
    from chary.core.tables.sources import text_lines

    if text.startswith("@"):
        with open_input(text[1:]) as file:
            return list(filter(None, map(str.strip, text_lines(file, text[1:]))))
    if ".." in text and "," not in text:
        return parse_range(text)
    return list(filter(None, _items(text)))


def _items(text: str) -> list[str]:
    """Items between commas. One that holds a comma goes in double quotes."""
    return [
        item.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for item in row
    ]


def parse_range(text: str) -> "Range":
    from chary.inject import Range

    with suppress(ValueError):
        if parts := re.fullmatch(r"(.+?)\.\.([^:]+)(?::(.+))?", text):
            return Range(float(parts[1]), float(parts[2]), float(parts[3]) if parts[3] else None)
    raise InputError(
        f"{text!r} is not a range. Write it like 18..99, or 1.2..2.2:0.01 with a step."
    )


def parse_decoys(text: str) -> Any:
    from chary.core.tables import read_table

    if text in ("auto", "uniform", "unknown"):
        return None if text == "unknown" else text
    if Path(text).is_file():
        return read_table(text)
    with suppress(ValueError, TypeError):
        if call := re.fullmatch(r"(\w+)\((.*)\)", text.strip()):
            return _called(call[1], [float(number) for number in comma_list(call[2])])
        if "=" in text:
            pairs = (item.rpartition("=") for item in _items(text))
            return {name.strip(): float(chance) for name, _, chance in pairs}
        return float(text)
    raise InputError(
        f"--decoys {text!r} is neither a file nor a distribution. Write uniform, unknown, "
        "yes=0.8,no=0.2, a mean, a scipy.stats name such as norm(3,1), or line(A,B,...)."
    )


def _called(name: str, arguments: list[float]) -> Any:
    import scipy

    from chary.inject import DecoyLine

    if name == "line":
        return DecoyLine(arguments)
    if name == "uniform":  # scipy.stats would take the second number for the width
        low, high = arguments
        return scipy.stats.uniform(low, high - low)
    family = getattr(scipy.stats, name, None)
    if not isinstance(family, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise ValueError(name)
    return family(*arguments)


def parse_design(text: str) -> "Design":
    from chary import inject

    call = re.fullmatch(r"([\w-]+)\((.*)\)", text.strip())
    name = call[1].lower().replace("-", "_") if call else ""
    with suppress(ValueError, TypeError, ZeroDivisionError):
        if call and name in ("warner", "forced_response", "unrelated_question", "crosswise"):
            items = [item.rpartition("=") for item in comma_list(call[2])]
            placed = [float(Fraction(value)) for key, _, value in items if not key]
            named = {key.strip(): float(Fraction(value)) for key, _, value in items if key}
            design: Design = getattr(inject, name)(*placed, **named)
            return design
    raise InputError(f"--design {text!r} is not {DESIGNS}.")


def described(
    result: Any, plot: Path | None, page: Path | None, top: int | None = None
) -> "Description":
    """The result laid out, with its plot and its page written if they were asked for."""
    from chary import inject

    description = inject.describe(result, top=top)
    if plot:
        description.plot(plot)
    if page:
        description.report(page)
    return description


def load_table(path: Path, expect: Sequence[str], header: str | None) -> "Table":
    from chary.core.tables import read_table

    return read_table(path, expect=expect, names=None if header is None else _items(header))


def find_sizes(
    path: Path | None, column: str | None, header: str | None, count: int | None, span: str | None
) -> "Sizes":
    from chary import inject

    if path is None and column is None:
        return inject.Sizes(count, None if span is None else parse_range(span))
    if path is None or column is None or count is not None or span is not None:
        raise InputError("Give a table and its --column, or else --categories or --range.")
    name, values = parse_column(column)
    table = load_table(path, [name], header)
    return inject.sizes(table, name, values, recipe=inject.Recipe.beside(path))
