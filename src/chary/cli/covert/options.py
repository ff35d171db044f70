"""The options that `plan`, `design` and `simulate` share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from chary.cli.common import comma_list
from chary.core.errors import InputError

if TYPE_CHECKING:
    from chary.covert.space.factors import Factors

_FACTORS = "A count, names such as A12G,L45M, or a table with the columns name, off and on."
FactorsOption = Annotated[str, typer.Option(help=_FACTORS)]
OptionalFactors = Annotated[str | None, typer.Option(help=_FACTORS)]
Levels = Annotated[
    str | None, typer.Option(metavar="OFF,ON", help="Level names, such as WT,mutant.")
]
Suspects = Annotated[
    str | None,
    typer.Option(help="The secret factors to search: names, or a table with the column name."),
]
Budget = Annotated[
    int | None, typer.Option(help="Rows over all labs. The planned budget if left out.")
]
Lowest = Annotated[bool, typer.Option("--lowest", help="A low response is the better one.")]

_REQUEST: dict[str, tuple[Any, str]] = {
    "labs": (int, "How many labs get a sheet.  [default: 1]"),
    "max_degree": (int, "The most factors in one term."),
    "max_terms": (int, "The most terms that matter."),
    "noise": (float, "The standard deviation of one measurement, if known. 0 is exact."),
    "flip_rate": (float, "The chance that a two-valued result is wrong, if known."),
    "min_effect": (float, "The smallest term worth finding, in the same units.  [default: 0.5]"),
    "cover": (str, "uniform, split or masked. Chosen for you if left out."),
    "collusion": (int, "How many labs may pool their sheets.  [default: all but one]"),
    "security": (float, "The masked cover's least strength, in bits.  [default: 128]"),
    "pivots_per_row": (int, "Fix the masked cover's relation size."),
    "probes": (str, "sparse or goldreich-levin. Chosen for you if left out."),
    "tau": (float, "Guarantee to find each term of this share of half the response's range."),
    "delta": (float, "The chance that a stated guarantee fails.  [default: 0.05]"),
    "false_alarm": (float, "The chance of accusing honest labs.  [default: 0.01]"),
    "response_range": (tuple[float, float], "The lowest and highest possible result."),
    "canaries": (int, "How many reference rows hide in the sheets."),
    "rounds": (int, "Test-or-learn rounds, for an exact response."),
    "cross_checks": (int, "Rows that both of two labs run, to expose a cheat without a reference."),
    "junta": (int, "Find the exact truth table of a response of at most this many factors."),
}


def with_request(command: Callable[..., None]) -> Callable[..., None]:
    """Add the study's options to a command, whose `**options` receives those that were given."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        unset = {name for name in _REQUEST if arguments[name] is None}
        command(**{name: value for name, value in arguments.items() if name not in unset})

    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text)],
        )
        for name, (kind, text) in _REQUEST.items()
    ]
    wrapper.__annotations__ = {each.name: each.annotation for each in [*own, *shared]}
    wrapper.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    return wrapper


def read_factors(text: str, levels: str | None = None) -> "Factors":
    from chary.covert.sheets.factor_list import read_factor_list
    from chary.covert.space.factors import Factors

    if is_file(text):
        factors = read_factor_list(text)
    else:
        factors = Factors.of(int(text) if text.strip().isdecimal() else comma_list(text))
    if levels is None:
        return factors
    pair = comma_list(levels if "," in levels else levels.replace("/", ","))
    if len(pair) != 2:
        raise InputError("--levels takes two names, such as WT,mutant.")
    return Factors.of(dict.fromkeys(factors.names, pair))


def read_suspects(text: str | None, factors: "Factors") -> list[int | str] | None:
    """Names, or positions from 0 where no factor has that number for a name."""
    from chary.covert.sheets.factor_list import read_factor_list

    if text is None:
        return None
    names = read_factor_list(text).names if is_file(text) else comma_list(text)
    return [int(n) if n.isdecimal() and factors.find(n) is None else n for n in names]


def is_file(text: str) -> bool:
    """A misspelt file name must not become the name of a factor."""
    return "," not in text and Path(text).suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx")
