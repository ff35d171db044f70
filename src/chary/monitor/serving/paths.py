"""Which requests are watched. A path must match however a framework may come to route it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.routing import Match, compile_path
from starlette.types import ASGIApp, Scope

from chary.core.checks import require
from chary.core.errors import InputError

_MAX_LAYERS = 100


class Paths:
    def __init__(self, app: ASGIApp, paths: str | Iterable[str]) -> None:
        self._paths = [paths] if isinstance(paths, str) else list(paths)
        rooted = self._paths and all(path.startswith("/") for path in self._paths)
        require(rooted, "Each of `paths` must start with /.")
        self._patterns = [compile_path(_plain(path))[0] for path in self._paths]
        self._app = app
        # FastAPI applies its own root path only once a request is inside it.
        roots = (getattr(layer, "root_path", None) for layer in _layers(app))
        self._roots = [root for root in roots if isinstance(root, str)]

    def __contains__(self, scope: Scope) -> bool:
        path, roots = scope["path"], filter(None, [scope.get("root_path"), *self._roots])
        # Litestar drops all that comes before the root path, wherever that stands.
        forms = [path, *(path.split(root.rstrip("/") or root, 1)[-1] for root in roots)]
        return any(pattern.match(_plain(form)) for form in forms for pattern in self._patterns)

    def require_served(self) -> None:
        """Refuse a path to which a Starlette or FastAPI application has no HTTP route."""
        router = next((layer for layer in _layers(self._app) if hasattr(layer, "routes")), None)
        routes = list(router.routes) if router else []
        if not routes or not all(hasattr(route, "matches") for route in routes):
            return
        for path in self._paths:
            # A template may fit any route, and a prefix may be taken off further in.
            tails = [path[slash.start() :] for slash in re.finditer("/", path)]
            probes = [
                {"type": "http", "method": "POST", "path": form, "root_path": "", "headers": []}
                for tail in tails
                for form in (_plain(tail), _plain(tail) + "/")
            ]
            served = (route.matches(probe)[0] != Match.NONE for route in routes for probe in probes)
            if "{" not in path and not any(served):
                raise InputError(
                    f"The application has no HTTP route {path}, so nothing would be watched "
                    "there. Set `paths` to the routes that give predictions."
                )


def _plain(path: str) -> str:
    """Without doubled and trailing slashes."""
    return "/" + "/".join(filter(None, path.strip().split("/")))


def _layers(app: Any) -> Iterator[Any]:
    for _ in range(_MAX_LAYERS):
        if app is None:
            return
        yield app
        app = getattr(app, "app", None)
