"""The entry point, and the one place where errors become messages and exit codes."""

import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
import typer.core
import typer.main

import chary
from chary.cli.bars import progress_bars
from chary.cli.common import example, note, running_flags
from chary.cli.demo import demo
from chary.core.errors import CharyError

TOOLS = {
    "covert": "Learn through a lab that you don't trust.",
    "certify": "Get certified predictions on encrypted input.",
    "aggregate": "Average model updates that nobody may see.",
    "monitor": "Detect and audit the extraction of a model.",
    "inject": "Estimate from data with planted records.",
}

# Typer 0.20 otherwise loads Rich even for plain help, and prints its escapes: "\[default: 2]".
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Machine learning with parties you don't trust.",
    epilog=example("chary demo"),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so secrets
)
app.command(epilog=example("chary demo covert --keep my-study"))(demo)
for _name, _summary in TOOLS.items():
    _tool = importlib.import_module(f"chary.cli.{_name}").app
    app.add_typer(_tool, name=_name, help=_summary, no_args_is_help=True)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"chary {chary.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _flags(command: Any, arguments: Sequence[str]) -> dict[str, str]:
    """The flags of the command that `arguments` name, by their own names and their parameters'."""
    for word in arguments[:2]:
        command = getattr(command, "commands", {}).get(word, command)
    return {
        name: flag
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("--")
        for name in (parameter.name, flag[2:].replace("-", "_"))
    }


def invoke(arguments: Sequence[str]) -> int:
    """Run one command in this process, and return its exit code."""
    command = typer.main.get_command(app)
    running_flags.clear()
    running_flags.update(_flags(command, arguments))
    try:
        with progress_bars():
            command(list(arguments), prog_name="chary")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else int(end.code is not None)
    except CharyError as error:
        note(f"Error: {error}")
        return error.exit_code
    except OSError as error:
        note(f"Error: {error}")
        return CharyError.exit_code
    except MemoryError:
        note("Error: Out of memory. Use a smaller input, or a machine with more.")
        return CharyError.exit_code
    return 0


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show an ε
    sys.exit(invoke(sys.argv[1:]))
