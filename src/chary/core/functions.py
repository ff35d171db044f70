"""Loading a function that the user names, which runs the user's own code."""

import importlib
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chary.core.errors import InputError


def load_function(target: str) -> Callable[..., Any]:
    """The function in "FILE.py:NAME" or "MODULE:NAME". It may import the files beside it."""
    source, _, name = target.rpartition(":")
    if not source:
        raise InputError(
            f"Give a file or module and a name, such as mine.py:function, not {target!r}."
        )
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(f"Cannot load {source}: there is no such file.")
    if (folder := str(Path(source).parent.resolve() if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)
    try:
        names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    except Exception as error:
        raise InputError(f"Cannot load {source}: {error!r}") from error
    function: Callable[..., Any] | None = names.get(name)
    if not callable(function):
        raise InputError(f"{source} has no function {name!r}.")
    return function
