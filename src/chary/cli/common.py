"""What every command shares: the --json flag, printing, and the example in its help."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import typer

from chary.core.rounding import rounded

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

INTERRUPTED, CLOSED_PIPE = 130, 141  # a shell's exit codes for SIGINT and SIGPIPE

# Names from a file must not steer the terminal.
_CONTROLS = {code: "\ufffd" for code in [*range(32), *range(127, 160)] if chr(code) not in "\n\t"}


def example(*commands: str) -> str:
    """The `epilog` of a command."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def emit(result: Mapping[str, object], text: str | Iterable[str], as_json: bool) -> None:
    """Print a command's result: one line of JSON for programs, or lines of text for people."""
    if as_json:
        show(json.dumps(_plain(result), allow_nan=False))
    else:
        show(text if isinstance(text, str) else "\n".join(text))


def show(text: str) -> None:
    """Print to standard output, and end quietly if its reader has gone."""
    try:
        print(printable(text), flush=True)
    except BrokenPipeError:
        # Typer would exit with 1, which here means that a peer cheated.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)


def note(text: str) -> None:
    """Tell the user something that is not the result."""
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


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
