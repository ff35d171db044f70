"""Libraries that not every installation has."""

from collections.abc import Iterator
from contextlib import contextmanager

from chary.core.errors import InputError


class MissingLibrary(InputError, ImportError):
    """A feature needs a library that is not installed."""


@contextmanager
def needing(feature: str, *, extra: str | None = None, advice: str = "") -> Iterator[None]:
    """Put around the imports of `feature`, so that a missing library says how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        mend = advice or f'In a clone of Chary, run: pip install ".[{extra}]"'
        raise MissingLibrary(f"{feature} needs {error.name}, which is missing. {mend}") from None
