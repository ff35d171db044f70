"""Progress bars, on standard error and only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from chary.core.printable import printable
from chary.core.progress import watching


def progress_bars() -> AbstractContextManager[None]:
    return watching(_Bar().draw) if sys.stderr.isatty() else nullcontext()


class _Bar:
    """Draws the outermost piece of work; what runs inside it would only flicker."""

    def __init__(self) -> None:
        self._busy = False

    def draw(self, steps: Iterable[Any], description: str, total: int | None) -> Iterator[Any]:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        if self._busy:
            yield from steps
            return
        self._busy = True
        try:
            with Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            ) as bar:
                yield from bar.track(steps, total, description=escape(printable(description)))
        finally:
            self._busy = False
