"""The decimal mark that a user states for files that do not show theirs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from chary.core import checks

stated_mark: ContextVar[str | None] = ContextVar("stated_mark", default=None)


@contextmanager
def decimal_mark(mark: str | None) -> Iterator[None]:
    """Read tables with this decimal mark, "." or ",", while the block runs.

    It decides cells such as 1,234, which are refused when nothing else in the table decides them.
    """
    token = stated_mark.set(None if mark is None else checks.choice(mark, "decimal", ".,"))
    try:
        yield
    finally:
        stated_mark.reset(token)
