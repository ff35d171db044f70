"""What every command shares: the --json flag, printing, and the example in its help."""

import dataclasses
import functools
import inspect
import json
import math
import os
import re
import sys
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from chary.core import decimals
from chary.core.errors import InputError
from chary.core.options import Options
from chary.core.printable import printable
from chary.core.rounding import rounded

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

Command = Callable[..., None]

_QUOTES = "'\""
INTERRUPTED, CLOSED_PIPE = 130, 141  # a shell's exit codes for SIGINT and SIGPIPE

#: The flags of the command that is running, by the argument that each stands for.
running_flags: dict[str, str] = {}


def example(*commands: str) -> str:
    """The `epilog` of a command."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def with_options(options: type[Options], *names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of these `options`, or for all. Its `**keywords` gets them."""
    hints = typing.get_type_hints(options)
    flags = []
    for each in dataclasses.fields(options):
        if each.name in names or not names:
            spelled = [f"--{each.name.replace('_', '-')}"] if each.default is False else []
            flag = typer.Option(*spelled, help=each.metadata["help"])
            flags.append(_parameter(each.name, each.default, Annotated[hints[each.name], flag]))

    def decorate(command: Command) -> Command:
        return _with_parameters(command, flags, command)

    return decorate


def reads_tables(command: Command) -> Command:
    """Give a command the flag --decimal."""

    def run(*, decimal_mark: str | None = None, **arguments: Any) -> None:
        with decimals.decimal_mark(decimal_mark):
            command(**arguments)

    flag = typer.Option(
        "--decimal", metavar=".|,", help="The tables' decimal mark, if they do not show it."
    )
    return _with_parameters(
        command, [_parameter("decimal_mark", None, Annotated[str | None, flag])], run
    )


def _parameter(name: str, default: object, annotation: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _with_parameters(command: Command, added: list[inspect.Parameter], run: Command) -> Command:
    """`run` under the name of `command`, with the signature from which Typer makes the flags."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        run(**arguments)

    own = inspect.signature(command).parameters.values()
    parameters = [*(each for each in own if each.kind != each.VAR_KEYWORD), *added]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    return wrapper


def as_flags(text: str, flags: Mapping[str, str]) -> str:
    """A library's message, with each `argument` or `argument=value` as the command's own flag."""

    def flag(named: re.Match[str]) -> str:
        name, value = named[1], named[2]
        if name not in flags:
            return named[0]
        return flags[name] if value in (None, "True") else f"{flags[name]} {value.strip(_QUOTES)}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", flag, text)


def emit(result: Mapping[str, object], text: str | Iterable[str], as_json: bool) -> None:
    """Print a command's result: one line of JSON for programs, or lines of text for people."""
    if as_json:
        show(json.dumps(_plain(result), allow_nan=False))
    else:
        show(as_flags(text if isinstance(text, str) else "\n".join(text), running_flags))


def show(text: str) -> None:
    """Print to standard output, and end quietly if its reader has gone."""
    try:
        print(printable(text), flush=True)
    except OSError as error:
        # Python would fail again as it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(CLOSED_PIPE)  # Typer would exit with 1, which here means that a peer cheated
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def note(text: str) -> None:
    """Tell the user something that is not the result."""
    print(printable(as_flags(text, running_flags)), file=sys.stderr, flush=True)


def aligned(names: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a small table. Floats show four significant digits."""
    cells = [list(names)]
    cells += [[rounded(c) if isinstance(c, float) else str(c) for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def comma_list(text: str) -> list[str]:
    """The items of an option such as "age, hours"."""
    return [item.strip() for item in text.split(",") if item.strip()]


def _plain(value: object) -> object:
    """`value` in JSON's own types. JSON has no NaN or infinity, so those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if dataclasses.is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
