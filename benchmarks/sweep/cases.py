"""How a module of this package declares what the sweep times.

    @case("inject.randomize", "100,000 values")
    def randomize(scale):
        values = ...                      # set-up, not timed; the current folder is scratch
        return lambda: inject.randomize(values, ...)

`scale` is 1 or 10, and the size describes scale 1. A case may return a `Pair` instead, to time a
peer on the same input.
"""

import io
import shlex
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass

Work = Callable[[], object]


@dataclass(frozen=True)
class Pair:
    ours: Work
    peer: Work
    peer_name: str


@dataclass(frozen=True)
class Case:
    name: str
    size: str
    prepare: Callable[[int], Work | Pair]


CASES: dict[str, Case] = {}


def case(name: str, size: str):
    def register(prepare):
        CASES[name] = Case(name, size, prepare)
        return prepare

    return register


def command(line: str) -> Work:
    """The work of running `chary LINE`."""
    from chary.cli.main import invoke

    def work():
        with redirect_stdout(io.StringIO()):
            if code := invoke(shlex.split(line)):
                raise RuntimeError(f"chary {line} ended with exit code {code}")

    return work
