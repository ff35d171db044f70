"""Long work announces its progress here, and whoever is watching draws it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Watcher = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Pass `steps` through. It costs nothing unless someone is watching."""
    watcher = _watcher.get()
    return steps if watcher is None else watcher(steps, description, total)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
