"""`chary demo`: each tool's real commands, on data that ships with its dependencies."""

import importlib
import tempfile
from contextlib import ExitStack, chdir
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from chary.cli.common import JsonFlag, emit
from chary.cli.demo.stage import Demo
from chary.core.errors import InputError


class Tool(StrEnum):
    """In the order of the demo: the quickest first, so that a result shows early."""

    INJECT = "inject"
    AGGREGATE = "aggregate"
    COVERT = "covert"
    MONITOR = "monitor"
    CERTIFY = "certify"


def demo(
    tool: Annotated[Tool | None, typer.Argument(help="One tool. All five if left out.")] = None,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the inputs and results in DIR/TOOL.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run each tool on real data, showing its commands."""
    tools = list(Tool) if tool is None else [tool]
    steps = {}
    with ExitStack() as stack:
        root = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chary-")))
        for name in tools:
            if any((root / name).glob("*")):
                raise InputError(f"{root / name} is not empty. Give --keep a new folder.")
        for name in tools:
            (root / name).mkdir(parents=True, exist_ok=True)
            stage = Demo(quiet=as_json)
            stage.heading(f"chary {name}")
            with chdir(root / name):
                importlib.import_module(f"chary.cli.demo.{name}").run(stage)
            steps[name.value] = stage.steps
    ending = f"The files are in {keep}." if keep else "Add --keep DIR to keep and edit the files."
    emit({"steps": steps, "kept": keep}, ["", ending], as_json)
